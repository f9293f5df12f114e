// Reads and writes as much Markdown as the manual uses.
import { readdirSync } from 'node:fs';
import { join } from 'node:path';

const GENERATED = /^(<!-- npm run docs: ([\w-]+) -->\n).*?^(<!-- end -->)$/gms;
const FENCED = /^ *```(\w*)\n(.*?)^ *```$/gms;

/** The root's pages, and all those under docs/. */
export const listPages = () =>
  [...readdirSync('.'), ...readdirSync('docs', { recursive: true }).map((path) => join('docs', path))].filter(
    (path) => path.endsWith('.md'),
  );

export const tableNamesIn = (text) => Array.from(text.matchAll(GENERATED), ([, , name]) => name);

export const fillTables = (text, tables) =>
  text.replace(GENERATED, (_, start, name, end) => {
    if (!Object.hasOwn(tables, name)) throw new Error(`there is no generated table named '${name}'`);
    return `${start}\n${tables[name]}\n\n${end}`;
  });

export const codeBlocksIn = (text) =>
  Array.from(text.matchAll(FENCED), ([, language, code]) => ({ language, code }));

export const linksIn = (text) =>
  Array.from(text.replace(FENCED, '').matchAll(/\]\((?!https?:)([^)\s]+)\)/g), ([, target]) => target);

/** The anchors that GitHub gives the headings. */
export const anchorsIn = (text) =>
  Array.from(text.replace(FENCED, '').matchAll(/^#+ (.+)$/gm), ([, heading]) =>
    heading
      .toLowerCase()
      .replaceAll(/[^\w\- ]/g, '')
      .replaceAll(' ', '-'),
  );

export const code = (text) => `\`${text}\``;

export function table(headings, rows) {
  const line = (cells) => `| ${cells.map((cell) => cell.replaceAll('|', '\\|')).join(' | ')} |`;
  return [line(headings), `|${'---|'.repeat(headings.length)}`, ...rows.map(line)].join('\n');
}
