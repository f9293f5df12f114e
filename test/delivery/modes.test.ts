// Shared, fair, failover and exclusive dispatch, on queues and on named subscriptions.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openScene } from '../queues/scene.ts';
import { range, uniqueName } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { openDispatch, TYPES } from './scene.ts';

const url = await brokerUrl();
const numbered = (key, count) => range(count, (i) => `${key}#${i}`);

for (const type of TYPES) {
  test(`${type}: shared consumers take turns, whatever the keys`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'shared');
    const [a, b] = [await join('a'), await join('b')];
    await send(...numbered('k', 4));
    assert.deepEqual([...(await a.next(2)), ...(await b.next(2))], ['k#0', 'k#2', 'k#1', 'k#3']);
  });

  test(`${type}: with fair dispatch, a message behind a spike waits for one prefetch window`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'fair');
    await send(...numbered('spike', 3000));
    const worker = await join('worker', { prefetch: 10 });
    assert.deepEqual(await worker.next(10), numbered('spike', 10));
    await send('order#0', 'order#1', 'refund#0');
    worker.channel.ackAll();
    assert.deepEqual(await worker.next(6), [
      'spike#10',
      'order#0',
      'refund#0',
      'spike#11',
      'order#1',
      'spike#12',
    ]);
  });

  test(`${type}: a failover successor starts at the first unacked message`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'failover');
    const [active, standby] = [await join('z', { prefetch: 3 }), await join('a')];
    await send(...numbered('k', 5));
    active.channel.ack((await active.take(3))[1]);
    assert.deepEqual([await active.next(1), await standby.rest()], [['k#3'], []]);
    await active.channel.cancel('z');
    assert.deepEqual(await standby.rest(), []);
    await active.channel.close();
    assert.deepEqual(await standby.next(4), ['k#0', 'k#2', 'k#3', 'k#4']);
  });

  test(`${type}: a failover consumer of higher priority takes over once the active one has settled`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'failover');
    const low = await join('low');
    await send('k#0');
    await low.take(1);
    const high = await join('high', { 'x-priority': 1 });
    await send('k#1');
    assert.deepEqual([await low.rest(), await high.rest()], [[], []]);
    low.channel.ackAll();
    assert.deepEqual(await high.next(1), ['k#1']);
  });

  test(`${type}: exclusive dispatch refuses a second consumer until the first has gone`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'exclusive');
    const first = await join('first');
    await send('k#0', 'k#1');
    await assert.rejects(join('second'), /403.*in exclusive use/);
    first.channel.ack((await first.take(2))[0]);
    await first.channel.close();
    assert.deepEqual(await (await join('third')).next(1), ['k#1']);
  });
}

for (const dispatch of ['exclusive', 'failover']) {
  test(`basic.get is refused under ${dispatch} dispatch, since it would pass the one consumer`, async (t) => {
    const { scene, queue } = await openDispatch(t, url, 'classic', dispatch);
    await scene.assertRefused((channel) => channel.get(queue), 405, `${dispatch} dispatch`);
  });
}

test('fair dispatch takes turns within each priority, by the key header', async (t) => {
  const args = { 'x-max-priority': 1, 'x-key-header': 'tenant' };
  const { join, sendWith } = await openDispatch(t, url, 'classic', 'fair', args);
  for (const priority of [0, 1]) {
    for (const tenant of ['a', 'b'])
      await sendWith({ priority, headers: { tenant } }, 'same', ...numbered(tenant + priority, 2));
  }
  const order = (await (await join('worker')).next(8)).join(' ');
  assert.equal(order, 'a1#0 b1#0 a1#1 b1#1 a0#0 b0#0 a0#1 b0#1');
});

test('a full fair queue drops its oldest message, not the one whose turn it is', async (t) => {
  const { scene, queue, send } = await openDispatch(t, url, 'classic', 'fair', { 'x-max-length': 3 });
  await send('spike#0', 'spike#1', 'order#0');
  await send('spike#2', 'spike#3');
  assert.deepEqual((await scene.remaining(queue)).sort(), ['order#0', 'spike#2', 'spike#3']);
});

for (const [args, text] of [
  [{ 'x-dispatch': 'key_shared' }, "invalid arg 'x-dispatch'"],
  [{ 'x-dispatch': 3 }, "invalid arg 'x-dispatch'"],
  [{ 'x-dispatch': 'fair', 'x-queue-type': 'stream' }, "invalid arg 'x-dispatch'"],
  [{ 'x-dispatch': 'key-shared', 'x-single-active-consumer': true }, 'single active consumer'],
  [{ 'x-key-header': '' }, "invalid arg 'x-key-header'"],
]) {
  test(`declaring with ${JSON.stringify(args)} is refused`, async (t) => {
    const scene = await openScene(t, url);
    await scene.assertRefused((channel) => channel.assertQueue(uniqueName(), { arguments: args }), 406, text);
  });
}

test("a queue's dispatch is changed neither by declaring it again nor by a consumer", async (t) => {
  const { scene, queue, join } = await openDispatch(t, url, 'classic', 'fair');
  const redeclare = (channel) => channel.assertQueue(queue, { arguments: { 'x-dispatch': 'failover' } });
  await scene.assertRefused(redeclare, 406, "inequivalent arg 'x-dispatch'");
  await assert.rejects(join('worker', { 'x-dispatch': 'fair' }), /406.*invalid arg 'x-dispatch'/);
});
