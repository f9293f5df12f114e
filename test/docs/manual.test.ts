import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { anchorsIn, fillTables, linksIn, listPages, tableNamesIn } from './markdown.ts';
import { makeTables } from './tables.ts';

const read = (path) => readFileSync(path, 'utf8');
const pages = listPages();

function leadsSomewhere(page, link) {
  const [path, anchor] = link.split('#');
  const target = path === '' ? page : join(dirname(page), path);
  return existsSync(target) && (anchor === undefined || anchorsIn(read(target)).includes(anchor));
}

test('every generated table is in the manual, and is up to date', async () => {
  const tables = await makeTables();
  const used = pages.flatMap((page) => tableNamesIn(read(page)));
  assert.deepEqual(new Set(used), new Set(Object.keys(tables)));
  const stale = pages.filter((page) => fillTables(read(page), tables) !== read(page));
  assert.deepEqual(stale, [], `run \`npm run docs\` to update ${stale.join(', ')}`);
});

test('every link leads to a file, and to a heading if it names one', () => {
  const broken = pages.flatMap((page) =>
    linksIn(read(page))
      .filter((link) => !leadsSomewhere(page, link))
      .map((link) => `${page}: ${link}`),
  );
  assert.deepEqual(broken, []);
});

test('the index lists every page', () => {
  const listed = ['README.md', ...linksIn(read('docs/README.md'))].map((link) => join('docs', link));
  assert.deepEqual(
    pages.filter((page) => page.startsWith('docs') && !listed.includes(page)),
    [],
  );
});

test('every page that the source names exists', () => {
  const missing = ['deploy', 'examples', 'monitoring', 'scripts', 'src', 'test']
    .flatMap((folder) => readdirSync(folder, { recursive: true }).map((path) => join(folder, path)))
    .filter((file) => statSync(file).isFile())
    .flatMap((file) =>
      (read(file).match(/\bdocs\/[\w./-]+\.md\b/g) ?? [])
        .filter((page) => !existsSync(page))
        .map((page) => `${file}: ${page}`),
    );
  assert.deepEqual(missing, []);
});
