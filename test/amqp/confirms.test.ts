import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range, uniqueName } from '../support/amqp.ts';
import { forEachQueueType, rawChannel, setUp } from './fixture.ts';

const PERSISTENT = Buffer.of(0x10, 0x00, 2);

/** Gives `basic.ack` or `basic.nack` for each of `count` publishes, and fails if one is confirmed twice. */
async function outcomes(channel, count) {
  const results = Array(count).fill(undefined);
  while (results.includes(undefined)) {
    const { name, deliveryTag, multiple } = await channel.take('basic.ack', 'basic.nack');
    assert.ok(deliveryTag >= 1 && deliveryTag <= count, `${deliveryTag} was never published`);
    assert.equal(results[deliveryTag - 1], undefined, `${deliveryTag} is confirmed twice`);
    for (let index = multiple ? 0 : deliveryTag - 1; index < deliveryTag; index++) results[index] ??= name;
  }
  await channel.sync();
  assert.deepEqual(channel.inbox, []);
  return results;
}

forEachQueueType((type) => {
  test('confirms count from 1 at confirm.select, which may be repeated', async (t) => {
    const { newQueue, contents } = await setUp(t, type);
    const queue = await newQueue();
    const channel = await rawChannel(t);
    for (const body of ['unconfirmed', 'first']) {
      channel.publish({ routingKey: queue }, body, PERSISTENT);
      await channel.call('confirm.select');
    }
    channel.publish({ routingKey: queue }, 'second', PERSISTENT);
    assert.deepEqual(await outcomes(channel, 2), ['basic.ack', 'basic.ack']);
    assert.deepEqual(await contents(queue), ['unconfirmed', 'first', 'second']);
  });

  test('each publish is confirmed once: persistent or not, to no queue, one or several', async (t) => {
    const { channel: admin, newExchange, boundQueue } = await setUp(t, type);
    const exchange = await newExchange('fanout');
    const [queue, other] = [await boundQueue(exchange), await boundQueue(exchange)];
    const addresses = [{ exchange }, { routingKey: uniqueName() }, { routingKey: queue }];
    const channel = await rawChannel(t);
    await channel.call('confirm.select');
    for (const index of range(300))
      channel.publish(addresses[index % 3], 'a', index % 2 ? PERSISTENT : undefined);
    assert.deepEqual(await outcomes(channel, 300), Array(300).fill('basic.ack'));
    assert.equal((await admin.checkQueue(queue)).messageCount, 200);
    assert.equal((await admin.checkQueue(other)).messageCount, 100);
  });

  test('each channel counts for itself', async (t) => {
    const queue = await (await setUp(t, type)).newQueue();
    const first = await rawChannel(t);
    const channels = [first, await first.connection.openChannel()];
    for (const channel of channels) await channel.call('confirm.select');
    for (const index of range(6)) channels[index % 2].publish({ routingKey: queue }, 'a', PERSISTENT);
    for (const channel of channels) assert.deepEqual(await outcomes(channel, 3), Array(3).fill('basic.ack'));
  });

  test('when a full queue refuses a message, it is nacked and this one keeps its copy', async (t) => {
    const { channel: admin, newExchange, newQueue, boundQueue, contents, untilReady } = await setUp(t, type);
    const exchange = await newExchange('fanout');
    const roomy = await boundQueue(exchange);
    const full = await newQueue([], { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
    await admin.bindQueue(full, exchange, '');
    const channel = await rawChannel(t);
    await channel.call('confirm.select');
    channel.publish({ exchange }, 'a', PERSISTENT);
    channel.publish({ exchange }, 'b', PERSISTENT);
    channel.publish({ routingKey: roomy }, 'c', PERSISTENT);
    assert.deepEqual(await outcomes(channel, 3), ['basic.ack', 'basic.nack', 'basic.ack']);
    await untilReady(roomy, 3);
    assert.deepEqual([await contents(full), await contents(roomy)], [['a'], ['a', 'b', 'c']]);
  });
});
