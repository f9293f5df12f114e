import assert from 'node:assert/strict';
import { test } from 'node:test';
import Long from 'long';
import { range, until } from '../support/amqp.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
// What the comparison with Pulsar cannot show: crashes, rights, batches as offsets, other protocols and the archive.
import { Code, publishFrame, RawStream, simpleEntry } from '../support/raw-stream.ts';
import { Site } from '../support/site.ts';

const T = 'persistent/public/default/t';
const SUB = `${T}/subscription/sub`;
const TOPIC_TERMINATED = 15;

/** The topic has three batches of three messages, and a subscription with no consumer. */
async function open(t, options) {
  const site = await Site.open(t, options);
  const call = (method, path, body, user) => site.admin(method, path, { body, user });
  await call('PUT', SUB, { ledgerId: -1, entryId: -1, properties: { team: 'billing' } });
  const client = await site.pulsar();
  const producer = await client.producer('t');
  let ledger;
  for (const batch of range(3))
    ({ ledger } = (
      await producer.send(batchOf(range(3, (index) => ['k', `${3 * batch + index}`])))
    ).messageId);
  const get = async (path) => (await call('GET', path)).body;
  const backlog = async () => (await get(`${T}/stats`)).subscriptions.sub.msgBacklog;
  return { site, client, producer, ledger: Number(ledger), call, get, backlog };
}

test('internal stats count a batch as deleted only once all its messages are acked', async (t) => {
  const { client, ledger, get } = await open(t);
  const consumer = await client.consumer('t');
  const [first, second, third] = await consumer.take(3);
  const ackFirstOf = ({ messageId }) =>
    consumer.ack([{ messageId: { ...messageId, ackSet: [Long.fromInt(0b110)] } }]);
  const positions = async () => {
    const { lastConfirmedEntry, cursors } = await get(`${T}/internalStats`);
    const { markDeletePosition, individuallyDeletedMessages } = cursors.sub;
    return `${lastConfirmedEntry} ${markDeletePosition} ${individuallyDeletedMessages}`.replaceAll(
      `${ledger}:`,
      '',
    );
  };
  await ackFirstOf(first);
  await ackFirstOf(third);
  assert.equal(await positions(), '6 -1 []');
  await consumer.ack([second]);
  assert.equal(await positions(), '6 -1 [(2..5]]');
  await consumer.ack([first, third]);
  assert.equal(await positions(), '6 6 []');
});

test("the id of a batch's first message that came alone names just that message", async (t) => {
  const { ledger, call, backlog } = await open(t);
  await call('POST', `${SUB}/expireMessages`, { ledgerId: ledger + 2 ** 48, entryId: 3 });
  assert.equal(await backlog(), 5);
  assert.equal(String((await call('GET', `${T}/ledger/${ledger + 2 ** 48}/entry/6`)).body), '6');
});

test('skipping counts messages, and what was skipped, expired or labelled outlives a crash', async (t) => {
  const { site, ledger, call, get, backlog } = await open(t);
  await call('POST', `${SUB}/skip/2`);
  assert.equal(await backlog(), 7);
  await call('POST', `${SUB}/expireMessages`, {
    ledgerId: ledger,
    entryId: 3,
    batchIndex: 1,
    excluded: true,
  });
  await site.crash();
  const { msgBacklog, totalMsgExpired } = (await get(`${T}/stats`)).subscriptions.sub;
  assert.deepEqual(
    [msgBacklog, totalMsgExpired, await get(`${SUB}/properties`)],
    [5, 2, { team: 'billing' }],
  );
  await call('DELETE', `${T}/truncate`);
  await site.crash();
  assert.deepEqual([await backlog(), site.vhost.queues.get('t').messageCount], [0, 0]);
});

test('a terminated topic takes no message by any protocol, also after a crash', async (t) => {
  const { site, call, backlog } = await open(t, { streamPort: 0 });
  assert.equal((await call('POST', `${T}/terminate`)).body.entryId, 6);
  await site.crash();
  await assert.rejects((await site.pulsar()).producer('t'), { code: TOPIC_TERMINATED });
  const channel = await (await site.amqp()).createConfirmChannel();
  channel.sendToQueue('t', Buffer.from('late'));
  await assert.rejects(channel.waitForConfirms(), /nack/);
  const stream = await RawStream.open(t, site.server.streamUrl);
  await stream.declare(0, 't');
  stream.socket.write(publishFrame(0, [[1n, simpleEntry('late')]]));
  assert.deepEqual(await stream.takeErrors(), [[1, Code.preconditionFailed]]);
  assert.equal(await backlog(), 9);
});

test('bad input and missing rights change nothing', async (t) => {
  const { site, ledger, call, backlog } = await open(t);
  site.addUser('reader', { tags: ['management'], configure: '', write: '' });
  site.addUser('writer', { tags: ['management'], configure: '', read: '' });
  for (const [status, method, path, body, user] of [
    [412, 'POST', `${SUB}/skip/-1`],
    [412, 'POST', `${SUB}/expireMessages/soon`],
    [412, 'POST', `${SUB}/expireMessages`, { ledgerId: ledger + 1, entryId: 0 }],
    [412, 'GET', `${SUB}/position/0`],
    [412, 'GET', `${SUB}/position/100001`],
    [404, 'GET', `${T}/examinemessage?messagePosition=4`],
    [412, 'PUT', `${SUB}/properties`, { long: 'x'.repeat(4096) }],
    [412, 'PUT', `${T}/offload`, { ledgerId: ledger, entryId: 3 }],
    [403, 'POST', `${T}/terminate`, undefined, 'reader'],
    [403, 'DELETE', `${T}/truncate`, undefined, 'reader'],
    [403, 'PUT', `${T}2/subscription/sub`, undefined, 'reader'],
    [403, 'GET', `${SUB}/position/1`, undefined, 'writer'],
    [403, 'POST', `${SUB}/skip/1`, undefined, 'writer'],
    [403, 'POST', 'namespaces/public/default/clearBacklog', undefined, 'writer'],
  ])
    assert.equal((await call(method, path, body, user)).status, status, JSON.stringify([method, path]));
  assert.deepEqual([await backlog(), site.vhost.queues.size], [9, 1]);
});

test('an entry with a key and a time that no header can hold is still shown', async (t) => {
  const { site, producer } = await open(t);
  await producer.send(entryOf('odd', { key: 'a\r\nb', producerName: '\n', eventTime: 2 ** 60 }));
  const response = await fetch(`${site.server.httpUrl}/admin/v2/${T}/examinemessage`);
  assert.deepEqual(
    [await response.text(), atob(response.headers.get('x-pulsar-partition-key'))],
    ['odd', 'a\r\nb'],
  );
});

test('an offload moves messages to the archive, from where they are read', async (t) => {
  const objectStore = new MemoryObjects();
  const { site, ledger, call, get } = await open(t, { objectStore });
  assert.equal((await get(`${T}/offload`)).status, 'NOT_RUN');
  await call('PUT', `${T}/offload`, { ledgerId: ledger, entryId: 0 });
  await until(async () => (await get(`${T}/offload`)).status === 'SUCCESS');
  await until(() => site.vhost.queues.get('t').log.index.parts.every(({ segment }) => !segment.isLocal));
  await site.restart();
  const [{ offloaded }] = (await get(`${T}/internalStats`)).ledgers;
  const entries = await (await (await site.pulsar()).consumer('t')).take(3);
  assert.deepEqual(
    [offloaded, objectStore.objects.size > 0, entries.flatMap(({ bodies }) => bodies).join('')],
    [true, true, '012345678'],
  );
});

test("a namespace's offload threshold bounds what its topics keep local", async (t) => {
  const objectStore = new MemoryObjects();
  const { site, producer, call, get } = await open(t, { objectStore });
  await call('PUT', 'namespaces/public/default/offloadThreshold', 1000);
  await producer.send(entryOf('x'.repeat(1 << 20)));
  const { parts } = site.vhost.queues.get('t').log.index;
  await until(() => parts.length > 0 && parts.every(({ segment }) => !segment.isLocal));
  assert.equal(await get('namespaces/public/default/offloadThreshold'), 1000);
});
