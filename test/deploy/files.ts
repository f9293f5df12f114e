import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { temporaryDirectory } from '../support/serve.ts';

/** Writes each file under its path. An object is written as JSON. */
export function directoryWith(files, directory = temporaryDirectory()) {
  for (const [name, contents] of Object.entries(files)) {
    const path = join(directory, name);
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(
      path,
      typeof contents === 'string' || Buffer.isBuffer(contents) ? contents : JSON.stringify(contents),
    );
  }
  return directory;
}
