// Fault runs of several minutes. They need SeaweedFS.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { faultRun } from '../support/fault-run.ts';

const KINDS = ['isolate-machine', 'freeze-node', 'stop-node', 'kill-all'];

test('no rule is broken while machines are replaced, killed, frozen, stopped and cut off', async (t) => {
  const output = await faultRun(KINDS, 0, '--procedures=replace-machine', '--archive');
  for (const kind of [...KINDS, 'replace-machine: remove a machine'])
    assert.ok(output.includes(`| ${kind} `), kind);
  assert.match(output, /^[1-9][\d,]* bytes of the audited streams were in the archive$/m);
  t.diagnostic(output);
});

test("disks that are rolled back behind the cluster's back show as lost messages and forked offsets", async () => {
  const output = await faultRun(['roll-back-disks'], 1);
  for (const line of [/^unfinished: 0$/m, /^lost: [1-9]/m, /^forked: [1-9]/m]) assert.match(output, line);
});
