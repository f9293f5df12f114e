// Short fault runs. They need network namespaces and SeaweedFS, and fail with the reason if either is missing.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { test } from 'node:test';
import { MAIN } from '../support/cluster.ts';

const KINDS = ['isolate-machine', 'freeze-node', 'stop-node', 'kill-all'];

/** The folder with the history and the logs stays if the outcome is not the expected one. */
async function faultRun(kinds, expectedCode, ...more) {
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

test('no rule is broken while machines are replaced, killed, frozen, stopped and cut off', async (t) => {
  const output = await faultRun(KINDS, 0, '--procedures=replace-machine', '--archive');
  for (const kind of [...KINDS, 'replace-machine: remove a machine'])
    assert.ok(output.includes(`| ${kind} `), kind);
  const rowsOfPairs = output.match(/^\| [\w .-]+( \| [1-9][\d,]* *){6} \|$/gm);
  assert.equal(rowsOfPairs?.length, 6, 'every pair of doors has carried messages');
  assert.match(output, /^[1-9][\d,]* bytes of the audited streams were in the archive$/m);
  t.diagnostic(output);
});

test("disks that are rolled back behind the cluster's back show as lost messages and forked offsets", async () => {
  const output = await faultRun(['roll-back-disks'], 1);
  for (const line of [/^unfinished: 0$/m, /^lost: [1-9]/m, /^forked: [1-9]/m]) assert.match(output, line);
});
