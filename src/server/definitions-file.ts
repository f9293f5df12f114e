import { createHash } from 'node:crypto';
import { readdir, readFile, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Broker } from '../broker/broker.ts';
import { type DefinitionsDocument, parseDocument } from '../broker/definitions/document.ts';
import { DefinitionsError } from '../broker/definitions/faults.ts';
import { importDefinitions } from '../broker/definitions/import.ts';
import { describeError, UsageError } from '../support/errors.ts';

/** The catalog that has, by path, the digest of each file as it was last imported. */
const IMPORTED = 'imported-files';

export interface DefinitionsFile {
  readonly path: string;
  readonly digest: string;
  readonly document: DefinitionsDocument;
}

/** Reads a file, or the `.json` files of a directory in the order of their names. */
export async function readDefinitionsFiles(path: string): Promise<DefinitionsFile[]> {
  const paths = await listFiles(path).catch(refusalOf(path));
  return Promise.all(paths.map((each) => readDefinitionsFile(each).catch(refusalOf(each))));
}

export async function importFiles(
  broker: Broker,
  files: readonly DefinitionsFile[],
  skipsUnchanged: boolean,
): Promise<void> {
  const digests = skipsUnchanged ? broker.catalogs.open<string>(IMPORTED) : undefined;
  for (const { path, digest, document } of files) {
    if (digests?.get(path) === digest) {
      broker.logger.info({ file: path }, 'skipped definitions that have not changed');
      continue;
    }
    const actor = { user: '', address: path, door: 'file', isAdministering: true };
    try {
      const { created } = await importDefinitions(broker, document, { keepsExisting: true }, actor);
      broker.logger.info({ file: path, created }, 'imported definitions');
    } catch (error) {
      if (error instanceof DefinitionsError) refusalOf(path)(error);
      throw error;
    }
    if (digests === undefined) continue;
    await broker.cluster.edit(() => digests.set(path, digest));
    await broker.synced();
  }
}

async function listFiles(path: string): Promise<string[]> {
  if (!(await stat(path)).isDirectory()) return [path];
  const names = (await readdir(path)).filter((name) => /^[^.].*\.json$/i.test(name));
  // Docker makes an empty directory in place of a mounted file that does not exist.
  if (names.length === 0) throw new Error('it is a directory with no .json file');
  return names.toSorted().map((name) => join(path, name));
}

async function readDefinitionsFile(path: string): Promise<DefinitionsFile> {
  const bytes = await readFile(path);
  return {
    path,
    digest: createHash('sha256').update(bytes).digest('base64'),
    document: parseDocument(bytes),
  };
}

function refusalOf(path: string): (cause: unknown) => never {
  return (cause) => {
    throw new UsageError(`cannot import ${path}: ${describeError(cause)}`, { cause });
  };
}
