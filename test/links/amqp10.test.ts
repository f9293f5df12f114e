import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bodies, drain, publish, until } from '../support/amqp.ts';
import { Client, data, texts } from '../support/amqp10.ts';
import { depthOf, isRunning, numbers, openBroker, openCable, untilDepth } from './scene.ts';

const from10 = (uri, address) => ({ 'src-protocol': 'amqp10', 'src-uri': uri, 'src-address': address });
const to10 = (uri, address) => ({ 'dest-protocol': 'amqp10', 'dest-uri': uri, 'dest-address': address });

test('between two ends of 1.0 a bare message is unchanged, and a missing queue is declared', async (t) => {
  const [near, far] = [await openBroker(t), await openBroker(t)];
  const client = await Client.open(t, near.url);
  const bare = { subject: 'kept', message_id: 7, body: { large: 'x'.repeat(300_000) } };
  await client.fill(await client.queue('quorum', {}, 'in'), [
    { ...bare, message_annotations: { 'x-cc': ['other'] } },
  ]);
  await near.shovel({
    ...from10('amqp://', '/queues/in'),
    ...to10(far.url, '/queues/out'),
    'dest-add-forward-headers': true,
  });
  const status = await near.untilShovel(({ forwarded }) => forwarded === 1);
  assert.deepEqual([status.src_protocol, status.dest_address], ['amqp10', '/queues/out']);
  const [{ message }] = await (await (await Client.open(t, far.url)).receiver('/queues/out')).take(1);
  for (const [name, value] of Object.entries(bare)) assert.deepEqual(message[name], value);
  const {
    'x-opt-shovel-name': name,
    'x-cc': keys,
    'x-original-cc': originalKeys,
  } = message.message_annotations;
  assert.deepEqual([name, keys, originalKeys], ['s', undefined, ['other']]);
  await until(() => near.vhost.queues.get('in').account.total === 0);
});

test('messages cross from 0-9-1 to 1.0 and back in order, with their properties, and a count ends the shovel', async (t) => {
  const { channel, shovel, vhost, url } = await openBroker(t);
  for (const queue of ['a', 'b', 'c']) await channel.assertQueue(queue);
  await publish(channel, '', 'a', numbers(300), { messageId: 'm', headers: { region: 'eu' } });
  await shovel({ 'src-queue': 'a', ...to10(url, '/queues/b') }, 'there');
  await shovel(
    { ...from10(url, '/queues/b'), 'dest-queue': 'c', 'src-prefetch-count': 7, 'src-delete-after': 250 },
    'back',
  );
  await until(() => vhost.parameters.items.size === 1);
  const moved = await drain(channel, 'c');
  assert.deepEqual(bodies(moved), numbers(250));
  const { messageId, deliveryMode, headers } = moved[0].properties;
  assert.deepEqual([messageId, deliveryMode, headers], ['m', 2, { region: 'eu' }]);
  await untilDepth(channel, 'b', 50);
});

test('a message that is released or rejected stays at the source until the destination takes it', async (t) => {
  const { channel, shovel, untilShovel, vhost, url } = await openBroker(t);
  await channel.assertQueue('in');
  await channel.assertQueue('small', { arguments: { 'x-max-length': 1, 'x-overflow': 'reject-publish' } });
  await publish(channel, '', 'in', numbers(3));
  await shovel({ ...from10(url, '/queues/in'), ...to10(url, '/exchanges/amq.direct/k') });
  await untilShovel(({ reason }) => reason?.includes("no route for '/exchanges/amq.direct/k'"));
  assert.equal(vhost.queues.get('in').account.total, 3);
  await channel.bindQueue('small', 'amq.direct', 'k');
  await untilShovel(({ reason }) => reason?.includes('full queue'));
  const taken = [];
  await until(async () => taken.push(...bodies(await drain(channel, 'small'))) === 3);
  assert.deepEqual(taken, numbers(3));
  await until(() => vhost.queues.get('in').account.total === 0);
});

test('a stream is read on from its place after the connection is cut', async (t) => {
  const [near, far] = [await openBroker(t), await openBroker(t)];
  const [cable, client] = [await openCable(t, far.url), await Client.open(t, far.url)];
  const address = await client.queue('stream');
  await near.shovel({ ...from10(cable.url, address), 'dest-queue': 'out' });
  await near.untilShovel(isRunning);
  await client.fill(address, ['before']);
  await near.untilShovel(({ forwarded, pending }) => forwarded === 1 && pending === 0);
  cable.cut();
  await client.fill(address, [{ body: data('while away') }]);
  await until(async () => (await depthOf(near.channel, 'out')) === 2);
  assert.deepEqual(texts(await (await (await Client.open(t, near.url)).receiver('/queues/out')).rest()), [
    'before',
    'while away',
  ]);
});

test("a stream's place is kept at a source that names no distribution mode", async (t) => {
  const [near, far] = [await openBroker(t), await openBroker(t)];
  const [cable, client] = [await openCable(t, far.url), await Client.open(t, far.url)];
  cable.filter = (bytes) => Buffer.from(bytes.toString('latin1').replace('\x04copy', '\x04none'), 'latin1');
  const address = await client.queue('stream');
  await near.shovel({ ...from10(cable.url, address), 'dest-queue': 'out', 'src-prefetch-count': 1 });
  await near.untilShovel(isRunning);
  await client.fill(address, ['before']);
  await near.untilShovel(({ forwarded }) => forwarded === 1);
  cable.isSilent = true;
  await client.fill(address, ['while away', 'later']);
  cable.cut();
  cable.isSilent = false;
  await untilDepth(near.channel, 'out', 3);
  assert.deepEqual(bodies(await drain(near.channel, 'out')), ['before', 'while away', 'later']);
  // The links that checked the stream must not stay behind as lagging readers.
  await client.fill(address, ['last']);
  await until(() => far.vhost.queues.get(address.split('/').at(-1)).subscriptions.length === 1);
});

for (const length of [0, 1, 5])
  test(`a stream that is declared again, and has ${length} messages by the next connection, is read afresh`, async (t) => {
    const [near, far] = [await openBroker(t), await openBroker(t)];
    const cable = await openCable(t, far.url);
    const declare = () => far.channel.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
    await declare();
    await near.shovel({ ...from10(cable.url, '/queues/s'), 'src-predeclared': true, 'dest-queue': 'out' });
    await near.untilShovel(isRunning);
    await publish(far.channel, '', 's', numbers(3));
    await near.untilShovel(({ forwarded }) => forwarded === 3);
    cable.isSilent = true;
    await far.channel.deleteQueue('s');
    await declare();
    if (length > 0) await publish(far.channel, '', 's', numbers(length, 3));
    cable.cut();
    cable.isSilent = false;
    await near.untilShovel(
      (status) => isRunning(status) && far.vhost.queues.get('s').subscriptions.length > 0,
    );
    await untilDepth(near.channel, 'out', 3 + length);
    await publish(far.channel, '', 's', numbers(1, 3 + length));
    await untilDepth(near.channel, 'out', 4 + length);
    assert.deepEqual(bodies(await drain(near.channel, 'out')), numbers(4 + length));
  });

test('a stream that is read by 0-9-1 and written by 1.0 is not repeated after a cut', async (t) => {
  const [near, far] = [await openBroker(t), await openBroker(t)];
  const cable = await openCable(t, far.url);
  await far.channel.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  await publish(far.channel, '', 's', numbers(3));
  const source = {
    'src-uri': cable.url,
    'src-queue': 's',
    'src-consumer-args': { 'x-stream-offset': 'first' },
  };
  await near.shovel({ ...source, ...to10('amqp://', '/queues/out') });
  await near.untilShovel(({ forwarded }) => forwarded === 3);
  cable.cut();
  await publish(far.channel, '', 's', numbers(1, 3));
  await near.untilShovel(({ forwarded }) => forwarded >= 4);
  assert.deepEqual(bodies(await drain(near.channel, 'out')), numbers(4));
});

test('a shovel is blocked while its destination withholds credit', async (t) => {
  const [near, far] = [await openBroker(t), await openBroker(t)];
  const setAlarm = (reason) => {
    far.server.broker.cluster.blockedReason = reason;
    far.server.broker.alarms.review();
  };
  await far.channel.assertQueue('out');
  await near.channel.assertQueue('in');
  await publish(near.channel, '', 'in', numbers(3));
  setAlarm('a test');
  await near.shovel({ 'src-queue': 'in', ...to10(far.url, '/queues/out') });
  await near.untilShovel(({ reason }) => reason?.includes('the destination blocks publishers'));
  setAlarm(undefined);
  await near.untilShovel((status) => isRunning(status) && status.forwarded === 3);
});

test("an end's refusal is the shovel's reason", async (t) => {
  const { shovel, untilShovel, url } = await openBroker(t);
  await shovel({ ...from10(url, '/queues/absent'), 'src-predeclared': true, 'dest-queue': 'out' });
  await untilShovel(({ reason }) => /source: .*amqp:not-found no queue 'absent'/.test(reason));
  await shovel({ ...from10(url.replace(':guest@', ':wrong@'), '/queues/absent'), 'dest-queue': 'out' });
  await untilShovel(({ reason }) => /source: .*refused the login/.test(reason));
});
