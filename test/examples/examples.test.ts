// The examples import the package by its name, so they need `npm run build` to have run.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { brokerUrl } from '../support/broker.ts';

const url = await brokerUrl();

async function run(name, env = { AMQP_URL: url }) {
  const { stdout } = await promisify(execFile)(process.execPath, [`examples/${name}.js`], {
    env,
    timeout: 60_000,
  });
  return stdout.trimEnd().split('\n');
}

for (const { where, env } of [
  { where: 'a running broker', env: undefined },
  { where: 'a broker of its own', env: {} },
]) {
  test(`replay, on ${where}`, async () => {
    assert.deepEqual(await run('replay', env), [
      'From the start: placed, paid, packed, shipped, delivered',
      'From offset 3: shipped, delivered',
      'The last hour: placed, paid, packed, shipped, delivered',
      'Billing reads two and leaves: placed, paid',
      'Billing comes back: packed, shipped, delivered',
    ]);
  });
}

test('per-key-order', async () => {
  const lines = await run('per-key-order');
  assert.deepEqual([lines.length, lines[0], lines[5]], [10, 'x-dispatch: shared', 'x-dispatch: key-shared']);
  const inOrder = /^ {2}order-\d: placed (\(\w+\)), paid \1, shipped \1$/;
  for (const line of lines.slice(6)) assert.match(line, inOrder);
  assert.ok(new Set(lines.slice(6).map((line) => inOrder.exec(line)[1])).size > 1, 'one worker did it all');
});

test('spike', async () => {
  assert.deepEqual(await run('spike'), [
    'x-dispatch: shared: the order waited behind 10000 of 10000 messages',
    'x-dispatch: fair: the order waited behind 1 of 10000 messages',
  ]);
});
