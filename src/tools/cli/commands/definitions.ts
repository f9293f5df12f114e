import { readFile, writeFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import type { ImportJson } from '../../../http/answers.ts';
import { runUnpaced } from '../../../support/async/pacer.ts';
import { counted } from '../../../support/counted.ts';
import { describeError, UsageError } from '../../../support/errors.ts';
import { findingJsonFault } from '../../../support/json-fault.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { createdText, importFaultsOf } from '../client/import.ts';
import { describeLosses } from '../client/losses.ts';
import { printable } from '../client/output.ts';
import { withProgress } from '../client/progress.ts';

const STANDARD_STREAM = '-';

export const DEFINITION_COMMANDS: ClientCommand[] = [
  {
    usage: 'import_definitions [file]',
    summary: 'add all that a definitions file holds, or nothing',
    options: {
      '--dry-run':
        'check it, and say what it would create or replace, and what its policies would take out of queues',
    },
    help: "Without a file it reads standard input. With -p it takes one vhost's definitions into that vhost.",
    run: importDefinitions,
  },
  {
    usage: 'export_definitions [file]',
    summary: 'write users, vhosts, policies and topology as JSON',
    help: 'Without a file it writes to standard output. With -p it exports that vhost only.',
    async run({ api, options }, [file = STANDARD_STREAM]) {
      const definitions = await api.get(`/definitions${scopeOf(options)}`);
      const json = `${JSON.stringify(definitions, undefined, 2).replaceAll(/[^\n]+/g, printable)}\n`;
      if (file === STANDARD_STREAM) return void process.stdout.write(json);
      // The file holds password hashes.
      await writeFile(file, json, { mode: 0o600 });
      return `Exported the definitions to ${file}.`;
    },
  },
];

function scopeOf({ vhost }: Context['options']): string {
  return vhost === undefined ? '' : route`/${vhost}`;
}

async function importDefinitions(
  { api, out, options }: Context<{ dryRun?: boolean }>,
  [file = STANDARD_STREAM]: string[],
): Promise<void> {
  const { dryRun = false } = options;
  const source = file === STANDARD_STREAM ? 'standard input' : file;
  const json = await readJson(file, source);
  const report = await withProgress(out, { label: dryRun ? 'Checking' : 'Importing' }, () =>
    api.post<ImportJson>(`/keyway/definitions${scopeOf(options)}?dry-run=${dryRun}`, json),
  ).catch((error: unknown) => {
    const errors = importFaultsOf(error);
    if (out.style.isJson) out.json({ errors });
    else for (const { path, message } of errors) out.warn([source, path, message].filter(Boolean).join(': '));
    throw new Error(`nothing was imported: ${source} has ${counted(errors.length, 'error')}`);
  });
  const created = createdText(report.created) || 'nothing';
  out.report(
    report,
    dryRun
      ? `Nothing was changed. An import would create: ${created}.`
      : `Imported ${source}. Created: ${created}.`,
  );
  if (out.style.isJson) return;
  for (const { section, vhost, name, fields } of report.replaced ?? []) {
    const where = vhost === undefined ? '' : ` in vhost '${vhost}'`;
    out.line(`It would replace ${section} '${name}'${where}${fields ? `: ${fields.join(', ')}` : ''}.`);
  }
  if (dryRun) for (const line of describeLosses(report.losses)) out.line(line);
  for (const warning of report.warnings) out.warn(`warning: ${warning}`);
}

async function readJson(file: string, source: string): Promise<Buffer> {
  if (file === STANDARD_STREAM && process.stdin.isTTY) throw new UsageError('name a file, or pipe one in');
  let text: string;
  try {
    const bytes = await (file === STANDARD_STREAM ? buffer(process.stdin) : readFile(file));
    text = new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (error) {
    throw new Error(`cannot read ${source} as text in UTF-8: ${describeError(error)}`, { cause: error });
  }
  const fault = runUnpaced(findingJsonFault(text));
  if (fault !== undefined) throw new Error(`${source} is not valid JSON ${fault}`);
  return Buffer.from(text);
}
