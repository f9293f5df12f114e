import assert from 'node:assert/strict';
import { test } from 'node:test';
import { uniqueName } from '../support/amqp.ts';
import { methodFrame } from '../support/raw-amqp.ts';
import { Q, rawChannel, setUp } from './fixture.ts';

const failingMethod = (queue = uniqueName()) => ['queue.declare', { queue, passive: true }];

test('a reply text is cut to 255 bytes, ending in dots', async (t) => {
  const queue = uniqueName().padEnd(255, 'q');
  const detail = `${`no ${Q(queue)}`.slice(0, 252 - 'NOT_FOUND - '.length)}...`;
  await (await rawChannel(t)).refuses(...failingMethod(queue), 404, detail);
});

test('a failed channel is ignored until close-ok, and its number can then be used again', async (t) => {
  const { newQueue, contents } = await setUp(t);
  const queue = await newQueue(['kept']);
  const channel = await rawChannel(t);
  const sibling = await channel.connection.openChannel();
  await channel.refuses(...failingMethod(), 404);
  channel.send('queue.purge', { queue });
  channel.publish({ routingKey: queue }, 'ignored');
  await sibling.sync();
  channel.send('channel.close-ok');
  await channel.call('channel.open');
  await channel.sync();
  assert.deepEqual(channel.inbox, []);
  assert.deepEqual(await contents(queue), ['kept']);
});

test('a close that crosses the close of the broker is answered', async (t) => {
  const channel = await rawChannel(t);
  await channel.refuses(...failingMethod(), 404);
  await channel.call('channel.close');
  channel.send('channel.close-ok');
  await (await channel.connection.openChannel()).sync();
  assert.deepEqual(channel.connection.inbox, []);
});

test('methods sent without waiting are answered in order', async (t) => {
  const { queueName, exchangeName } = await setUp(t);
  const [queue, exchange] = [queueName(), exchangeName()];
  const channel = await rawChannel(t);
  const methods = [
    ['exchange.declare', { exchange, type: 'direct', durable: true }],
    ['basic.qos', {}],
    ['queue.declare', { queue, durable: true }],
    ['queue.bind', { queue, exchange }],
    ['queue.purge', { queue }],
    ['queue.delete', { queue }],
  ] as const;
  channel.connection.write(Buffer.concat(methods.map((method) => methodFrame(1, ...method))));
  await channel.call('channel.close');
  assert.deepEqual(
    channel.inbox.map(({ name }) => name),
    methods.map(([name]) => `${name}-ok`),
  );
});

test('no-wait methods take effect and get no reply', async (t) => {
  const { queueName, exchangeName, exists } = await setUp(t);
  const [queue, exchange] = [queueName(), exchangeName()];
  const channel = await rawChannel(t);
  const send = (name, values) => channel.send(name, { ...values, noWait: true });
  const link = { source: 'amq.direct', destination: exchange, routingKey: queue };
  send('exchange.declare', { exchange, type: 'fanout' });
  send('queue.declare', { queue, durable: true });
  send('queue.bind', { queue, exchange });
  send('exchange.bind', link);
  send('queue.purge', { queue });
  send('basic.consume', { queue, consumerTag: 'tag', noAck: true });
  channel.publish({ exchange: 'amq.direct', routingKey: queue }, 'routed');
  assert.equal(String((await channel.take('basic.deliver')).content), 'routed');
  send('basic.cancel', { consumerTag: 'tag' });
  send('confirm.select');
  send('exchange.unbind', link);
  send('queue.delete', { queue });
  send('exchange.delete', { exchange });
  await channel.call('basic.qos');
  assert.deepEqual(channel.inbox, []);
  assert.deepEqual([await exists('Queue', queue), await exists('Exchange', exchange)], [false, false]);
});

test('channel.flow with active=true is answered', async (t) => {
  assert.equal((await (await rawChannel(t)).call('channel.flow', { active: true })).active, true);
});

for (const [name, values, detail] of [
  ['basic.publish', { immediate: true }, 'immediate=true'],
  ['basic.qos', { prefetchSize: 10 }, 'prefetch_size!=0 (10)'],
  ['basic.recover', { requeue: false }, 'requeue=false'],
  ['channel.flow', { active: false }, 'active=false'],
] as const) {
  test(`${name} with ${detail} closes the connection`, async (t) => {
    const channel = await rawChannel(t);
    if (name === 'basic.publish') channel.publish(values);
    else channel.send(name, values);
    await channel.connection.closedWith(540, detail, name);
  });
}
