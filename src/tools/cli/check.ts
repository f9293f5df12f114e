import { existsSync } from 'node:fs';
import { resolve } from 'node:path';
import { Command } from 'commander';
import { isWithin } from '../../server/backup-folder.ts';
import { UsageError } from '../../support/errors.ts';
import { configure } from './configuration.ts';

interface Flags {
  readonly dataDir?: string;
  readonly config?: string;
  readonly archive?: string;
  readonly archiveEndpoint?: string;
  readonly salvage?: string | true;
  readonly json?: boolean;
}

export function checkCommand(): Command {
  return new Command('check')
    .description('verify a data directory that no broker is using, and say what is lost')
    .argument('[directory]', "by default, the one that 'serve' would use")
    .option('--data-dir <directory>', 'the same as the argument')
    .option('--config <file>', 'a TOML file of settings')
    .option('--archive <url>', "check the directory's objects at s3://BUCKET/PREFIX too")
    .option('--archive-endpoint <url>', "the URL of an object store that is not AWS's")
    .option(
      '--salvage [directory]',
      'save all that can be read into a new folder (default: DIRECTORY-salvaged)',
    )
    .option('--json', 'print the report as JSON')
    .action(check);
}

async function check(given: string | undefined, { salvage, json, ...flags }: Flags): Promise<void> {
  const { dataDir } = flags;
  if (given !== undefined && dataDir !== undefined) throw new UsageError('name the data directory only once');
  const settings = configure({ ...flags, dataDir: given ?? dataDir }, process.env);
  const { archive, archiveEndpoint, diskFreeLimit: reserveBytes } = settings;
  if (archiveEndpoint !== undefined && archive === undefined)
    throw new UsageError('--archive-endpoint needs --archive, the bucket and prefix');
  const directory = resolve(settings.dataDir!);
  if (!existsSync(directory)) throw new Error(`there is no directory ${directory}`);
  const salvageTo = salvage === true ? `${directory}-salvaged` : salvage && resolve(salvage);
  if (salvageTo === '') throw new UsageError('--salvage needs the name of a new folder');
  if (salvageTo !== undefined && isWithin(salvageTo, directory))
    throw new UsageError(`${salvageTo} is within the data directory, which a check never changes`);

  const [{ checkOffline, formatReport, openS3 }, { printable }] = await Promise.all([
    import('../check/index.ts'),
    import('./client/output.ts'),
  ]);
  const objects = archive === undefined ? undefined : await openS3(archive, archiveEndpoint);
  const report = await checkOffline(directory, { salvageTo, objects, reserveBytes }).finally(() =>
    objects?.close(),
  );
  console.log((json ? [JSON.stringify(report)] : formatReport(report)).map(printable).join('\n'));
  if (report.damage.length > 0 && salvageTo === undefined) process.exitCode = 1;
}
