// The examples import the package by its name, so they need `npm run build` to have run.
import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { test } from 'node:test';
import { promisify } from 'node:util';
import { brokerUrl } from '../support/broker.ts';

const url = await brokerUrl();

async function run(name, env = { AMQP_URL: url }, args = []) {
  const { stdout } = await promisify(execFile)(process.execPath, [`examples/${name}.js`, ...args], {
    env,
    timeout: 120_000,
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

test('narrowing', async () => {
  const output = (await run('narrowing', {}, ['2000'])).join('\n');
  const [before, wrongOrder, rightOrder, after] = output.split(/^\d\. /m).slice(1);
  assert.match(before, /behind 2000 of a spike of 2000/);
  assert.match(before, /^catch-all: /m);

  assert.match(wrongOrder, /refused.*untagged messages still arrive, from checkout/);
  assert.match(wrongOrder, /has 0 of 1000 .*^missed: queue 'billing'.*--undo.*has 1000 of 1000 /ms);

  assert.match(rightOrder, /^kept\torder\.placed\t1000\t/m);
  assert.match(rightOrder, /^Swept (\d+) messages.*^Dropped \1 held/ms);
  assert.match(rightOrder, /\$ keyway doctor\n\n$/, 'doctor is not quiet');
  assert.doesNotMatch(rightOrder, /exit code/);

  assert.match(after, /behind 0 of a spike of 2000/);
});
