import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { runNode } from '../../support/serve.ts';

test('a small heap raises the alarm before it is full', async (t) => {
  const file = fileURLToPath(new URL('small-heap.js', import.meta.url));
  const run = runNode(t, ['--max-old-space-size=160', file], { env: { NODE_TEST_CONTEXT: undefined } });
  assert.equal(await run.ended, 0, run.stdout + run.stderr);
  assert.match(run.stdout, /a shovel: waits/);
});
