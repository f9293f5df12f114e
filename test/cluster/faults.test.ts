import assert from 'node:assert/strict';
import { test } from 'node:test';
import { faultRun } from '../support/fault-run.ts';

test('no rule is broken for any pair of doors while machines are cut off and killed', async (t) => {
  const kinds = ['isolate-machine', 'kill-all'];
  // Other tests share the machine, so the clients go at half their usual rate.
  const output = await faultRun(kinds, 0, '--beat=800');
  for (const kind of kinds) assert.ok(output.includes(`| ${kind} `), kind);
  const rowsOfPairs = output.match(/^\| [\w .-]+( \| [1-9][\d,]* *){6} \|$/gm);
  assert.equal(rowsOfPairs?.length, 6, 'every pair of doors has carried messages');
  t.diagnostic(output);
});
