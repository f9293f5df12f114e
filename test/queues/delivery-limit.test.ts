import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, consume, range, until } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { RETURNS } from './returns.ts';
import { deaths, header, openScene } from './scene.ts';

const url = await brokerUrl();

for (const { name, isFailure, giveBack } of RETURNS) {
  test(`${name} ${isFailure ? 'counts' : 'does not count'} as a failed delivery`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue('quorum', { 'x-delivery-limit': isFailure ? 2 : 0 });
    await scene.send(queue, ['a']);
    const deliveries = [];
    while (deliveries.length < 3) {
      const channel = await scene.newChannel();
      deliveries.push(await until(() => channel.get(queue)));
      await giveBack(channel, deliveries.at(-1));
    }
    assert.deepEqual(
      deliveries.map(({ fields }) => fields.redelivered),
      [false, true, true],
    );
    assert.deepEqual(header(deliveries, 'x-acquired-count'), [undefined, 1, 2]);
    assert.deepEqual(
      header(deliveries, 'x-delivery-count'),
      isFailure ? [undefined, 1, 2] : range(3, () => undefined),
    );
  });
}

for (const [limit, deliveries] of [
  [0, 1],
  [3, 4],
  [undefined, 21],
] as const) {
  test(`x-delivery-limit ${limit} dead-letters a message after delivery ${deliveries}`, async (t) => {
    const scene = await openScene(t, url);
    const [queue, dead] = await scene.queueWithDeadLetters('quorum', { 'x-delivery-limit': limit });
    await scene.send(queue, ['a']);
    for (let turn = 0; turn < deliveries; turn++) scene.channel.reject(await scene.next(queue), true);
    const message = await scene.next(dead);
    assert.deepEqual(deaths(message), [[queue, 'delivery_limit', 1]]);
    assert.deepEqual(header([message], 'x-delivery-count'), [undefined]);
    assert.equal(await scene.depth(queue), 0);
  });
}

for (const [type, args, count] of [
  ['quorum', { 'x-delivery-limit': -1 }, 25],
  ['classic', {}, undefined],
] as const) {
  test(`${type}: with ${JSON.stringify(args)} there is no limit`, async (t) => {
    const scene = await openScene(t, url);
    const queue = await scene.queue(type, args);
    await scene.send(queue, ['a']);
    for (let turn = 0; turn < 25; turn++) scene.channel.reject(await scene.next(queue), true);
    assert.deepEqual(header(await scene.take(queue, 1), 'x-delivery-count'), [count]);
  });
}

test('a poison message with no dead-letter exchange makes way for the next', async (t) => {
  const scene = await openScene(t, url);
  const queue = await scene.queue('quorum', { 'x-delivery-limit': 1 });
  await scene.send(queue, ['poison', 'good']);
  const worker = await scene.newChannel(1);
  const consumer = await consume(worker, queue);
  for (let turn = 0; turn < 2; turn++) worker.reject((await consumer.take(1))[0], true);
  await consumer.take(1);
  assert.deepEqual(bodies(consumer.messages), ['poison', 'poison', 'good']);
});

test('each queue counts its own copy', async (t) => {
  const scene = await openScene(t, url);
  const [one, other] = [await scene.queue('quorum'), await scene.queue('quorum')];
  await scene.send(one, ['a'], { CC: [other] });
  scene.channel.reject(await scene.next(one), true);
  assert.deepEqual(header([await scene.next(one), await scene.next(other)], 'x-delivery-count'), [
    1,
    undefined,
  ]);
});
