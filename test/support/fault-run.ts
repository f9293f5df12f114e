// The fault run needs network namespaces, and fails with the reason if it has none.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { MAIN } from './cluster.ts';

/** The folder with the history and the logs stays if the outcome is not the expected one. */
export async function faultRun(kinds, expectedCode, ...more) {
  const out = await mkdtemp(join(tmpdir(), 'keyway-faults-'));
  const flags = [`--kinds=${kinds.join(',')}`, `--main=${MAIN}`, `--out=${out}`, ...more];
  const { code, output } = await new Promise((resolve) => {
    execFile(process.execPath, ['scripts/cluster-faults.js', ...flags], (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, output: stderr + stdout }),
    );
  });
  assert.equal(code, expectedCode, output);
  await rm(out, { recursive: true });
  return output;
}
