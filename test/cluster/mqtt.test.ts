import assert from 'node:assert/strict';
import { join } from 'node:path';
import { test } from 'node:test';
import { PacketIds } from '../../src/protocols/mqtt/sessions/packet-ids.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { clientOf } from '../cli/fixture.ts';
import { range, until } from '../support/amqp.ts';
import { httpRequest } from '../support/http.ts';
import { DURABLE, RawMqtt, textsOf } from '../support/raw-mqtt.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { threeNodes } from './three-nodes.ts';

test('MQTT sessions, wills and retained messages are the same on every node, and outlive their node', async (t) => {
  const [a, b, c] = await threeNodes(t, undefined, { mqttPort: 0 });
  const on = (node, clientId, options) => RawMqtt.open(t, node.server.mqttUrl, clientId, options);
  const watcher = await on(c, 'watcher');
  await watcher.subscribe('wills/#');

  await t.test('a clean session is taken over, and its will is published once', async () => {
    const first = await on(a, 'clean', { will: { topic: 'wills/clean', payload: 'taken over' } });
    await first.subscribe('x');
    const second = await on(b, 'clean');
    await second.subscribe('y');
    assert.deepEqual(
      [await first.closed(), ...textsOf(await watcher.take(1))],
      [0x8e, 'wills/clean taken over'],
    );
    assert.equal(await watcher.publish('x', ''), 0x10);
  });

  await t.test('of connections that come at once, one stays', async () => {
    const rivals = await Promise.all(
      [a, b, c].map((node) => RawMqtt.try(t, node.server.mqttUrl, 'rival', DURABLE)),
    );
    await until(() => rivals.filter(({ isClosed }) => isClosed).length === 2);
    const winner = rivals.find(({ isClosed }) => !isClosed);
    await winner.disconnect({ properties: { sessionExpiryInterval: 0 } });
  });

  await t.test('retained messages and a shared subscription reach every node', async () => {
    const members = await Promise.all([a, b, c].map((node) => on(node, `member-${node.name}`)));
    for (const member of members)
      await member.publish(`state/${members.indexOf(member)}`, 'on', { retain: true });
    for (const member of members) {
      await member.subscribe(['state/+', '$share/g/jobs/#']);
      assert.deepEqual(textsOf(await member.take(3)), ['state/0 on', 'state/1 on', 'state/2 on']);
    }
    for (const index of range(12)) await watcher.publish(`jobs/${index}`, '');
    await until(() => members.flatMap(({ inbox }) => inbox).length === 12);
    await members[1].disconnect();
    await members[2].disconnect();
    assert.equal(new Set(textsOf(await members[0].take(12))).size, 12);
  });

  await t.test(
    'a subscription gets a retained message that is still on its way to the stream',
    async (inner) => {
      const streamOn = ({ vhost }) => vhost.queues.get('amq.mqtt.retained');
      const [one, other] = [a, b, c].filter((node) => !streamOn(node).isHere);
      const [writer, reader] = [await on(one, 'early'), await on(other, 'late')];
      const [forwarder, asked] = [streamOn(one).handle.store, new Deferred()];
      const [reach, synced] = [forwarder.reach.bind(forwarder), forwarder.synced.bind(forwarder)];
      inner.mock.method(forwarder, 'reach', () => asked.promise.then(reach));
      inner.mock.method(forwarder, 'synced', () => (asked.resolve(), synced()));
      inner.after(() => asked.resolve());
      await writer.publish('slow', 'on', { qos: 0, retain: true });
      await reader.subscribe('slow');
      assert.deepEqual(textsOf(await reader.take(1)), ['slow on']);
      for (const client of [writer, reader]) await client.disconnect();
    },
  );

  await t.test('QoS 2 repeats nothing when the sessions move, and then when their node stops', async () => {
    const will = { topic: 'wills/reader', payload: 'node gone' };
    await (await on(a, 'writer', DURABLE)).disconnect();
    await (await on(a, 'reader', DURABLE)).disconnect();
    let [writer, reader] = [await on(b, 'writer', DURABLE), await on(b, 'reader', { ...DURABLE, will })];
    await reader.subscribe('pay', { qos: 2 });
    const send = async (messageId) => {
      writer.send('publish', { topic: 'pay', payload: String(messageId), qos: 2, messageId });
      await writer.next('pubrec');
    };
    for (const messageId of [1, 2]) await send(messageId);
    const [one, two] = await reader.peek(2);
    await c.broker.cluster.control.setDrained('a', true);
    reader.send('pubrec', { messageId: one.messageId });
    await reader.next('pubrel');
    await send(3);
    assert.deepEqual(textsOf(await reader.peek(1)), ['pay 3']);

    await b.stop();
    assert.deepEqual(textsOf(await watcher.take(1)), ['wills/reader node gone']);
    [writer, reader] = [await on(a, 'writer', DURABLE), await on(c, 'reader', DURABLE)];
    for (const messageId of [1, 2, 3, 4]) await send(messageId);
    assert.equal((await reader.next('pubrel')).messageId, one.messageId);
    const rest = await reader.take(3);
    assert.deepEqual([rest[0].messageId, ...textsOf(rest)], [two.messageId, 'pay 2', 'pay 3', 'pay 4']);
  });

  await t.test('a QoS 2 message that was stored without its packet id is not stored again', async (inner) => {
    const queues = { near: c, far: a };
    for (const [name, node] of Object.entries(queues)) {
      await node.declare(name, 'classic');
      await node.channel.bindQueue(name, 'amq.topic', 'ledger');
    }
    const counts = () =>
      Object.entries(queues).map(([name, { vhost }]) => vhost.queues.get(name).account.total);
    const send = (client, messageId) =>
      client.send('publish', { topic: 'ledger', payload: '', qos: 2, messageId });
    const finish = async (client, messageId) => {
      send(client, messageId);
      await client.next('pubrec');
      client.send('pubrel', { messageId });
      await client.next('pubcomp');
    };
    const first = await on(a, 'payer', DURABLE);
    await finish(first, 1);
    const lost = inner.mock.method(PacketIds.prototype, 'save', () =>
      Promise.reject(new Error('the node is lost')),
    );
    send(first, 2);
    await first.closed();
    lost.mock.restore();
    assert.deepEqual(counts(), [2, 2]);
    const second = await on(c, 'payer', DURABLE);
    await finish(second, 1);
    await finish(second, 2);
    assert.deepEqual(counts(), [3, 3]);
    await finish(second, 2);
    const third = await on(a, 'payer', DURABLE);
    await finish(third, 2);
    assert.deepEqual(counts(), [5, 5]);
    await third.disconnect({ properties: { sessionExpiryInterval: 0 } });
  });

  await t.test('any node lists and deletes a session', async () => {
    const api = (method, path) =>
      httpRequest(method, `${new URL(a.server.httpUrl).origin}/api/mqtt/sessions${path}`, {
        login: 'guest:guest',
      });
    assert.equal((await api('DELETE', '/%2F/reader')).status, 204);
    const listed = JSON.parse((await api('GET', '')).text).map(
      ({ client_id, node }) => `${client_id} ${node}`,
    );
    assert.deepEqual(listed, ['member-a a', 'watcher c', 'writer a']);
    assert.deepEqual(watcher.inbox, []);
  });

  await t.test('a backup has sessions, packet ids, wills and retained messages', async (inner) => {
    const cliOf = ({ server }) => clientOf(inner, server.httpUrl.replace('//', '//guest:guest@'));
    const directory = join(temporaryDirectory(), 'backup');
    const saved = await on(c, 'saved', { ...DURABLE, will: { topic: 'wills/saved', payload: 'restored' } });
    await saved.subscribe(['kept', 'wills/saved'], { qos: 2 });
    const send = async (client) => {
      client.send('publish', { topic: 'kept', payload: 'once', qos: 2, messageId: 9 });
      await client.next('pubrec');
    };
    await send(saved);
    const [sent] = await saved.peek(1);
    await cliOf(a).ok(['backup', directory]);

    const verify = async (node) => {
      const back = await on(node, 'saved', DURABLE);
      const [resent, will] = await back.take(2);
      assert.deepEqual(
        [back.connack.sessionPresent, resent.messageId, ...textsOf([resent, will])],
        [true, sent.messageId, 'kept once', 'wills/saved restored'],
      );
      await send(back);
      await back.subscribe('state/+');
      assert.deepEqual(textsOf(await back.take(3)), ['state/0 on', 'state/1 on', 'state/2 on']);
    };
    const [restored] = await threeNodes(inner, undefined, { mqttPort: 0 });
    await cliOf(restored).ok(['restore', directory]);
    await verify(restored);
    const server = await Server.start({ ...embeddedDefaults(), mqttPort: 0, dataDir: directory });
    await verify({ server }).finally(() => server.close());
  });
});
