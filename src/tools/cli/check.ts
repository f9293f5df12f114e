import { existsSync, realpathSync } from 'node:fs';
import { basename, dirname, join, resolve, sep } from 'node:path';
import { Command } from 'commander';
import { UsageError } from '../../support/errors.ts';
import { configure } from './configuration.ts';

interface Flags {
  readonly dataDir?: string;
  readonly config?: string;
  readonly salvage?: string | true;
  readonly json?: boolean;
}

export function checkCommand(): Command {
  return new Command('check')
    .description('verify a data directory that no broker is using, and say what is lost')
    .argument('[directory]', "by default, the one that 'serve' would use")
    .option('--data-dir <directory>', 'the same as the argument')
    .option('--config <file>', 'a TOML file of settings')
    .option(
      '--salvage [directory]',
      'save all that can be read into a new folder (default: DIRECTORY-salvaged)',
    )
    .option('--json', 'print the report as JSON')
    .action(check);
}

async function check(given: string | undefined, { dataDir, config, salvage, json }: Flags): Promise<void> {
  if (given !== undefined && dataDir !== undefined) throw new UsageError('name the data directory only once');
  const directory = resolve(configure({ dataDir: given ?? dataDir, config }, process.env).dataDir!);
  if (!existsSync(directory)) throw new Error(`there is no directory ${directory}`);
  const salvageTo = salvage === true ? `${directory}-salvaged` : salvage && resolve(salvage);
  if (salvageTo === '') throw new UsageError('--salvage needs the name of a new folder');
  if (salvageTo !== undefined && (realPathOf(salvageTo) + sep).startsWith(realPathOf(directory) + sep))
    throw new UsageError(`${salvageTo} is within the data directory, which a check never changes`);

  const [{ checkOffline, formatReport }, { printable }] = await Promise.all([
    import('../check/index.ts'),
    import('./client/output.ts'),
  ]);
  const report = await checkOffline(directory, { salvageTo });
  console.log((json ? [JSON.stringify(report)] : formatReport(report)).map(printable).join('\n'));
  if (report.damage.length > 0 && salvageTo === undefined) process.exitCode = 1;
}

/** Like `realpath`, for a path whose last parts may not exist yet. */
function realPathOf(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(realPathOf(dirname(path)), basename(path));
}
