import assert from 'node:assert/strict';
import { test } from 'node:test';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { range, until } from '../support/amqp.ts';
import { Random } from '../support/random.ts';
import { batchOf, batchPayload, entryOf, frame } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const [CHECKSUM_ERROR, NOT_ALLOWED] = [9, 22];
const words = (...values) => values.reduce((writer, value) => writer.u32(value), new ByteWriter()).view();
const rawCommand = (...bytes) => Buffer.concat([words(4 + bytes.length, bytes.length), Buffer.from(bytes)]);
const sendFrame = (entry, producerId = 1) => frame('send', { producerId, sequenceId: 0 }, entry);

/** `checkUnharmed` sees that another connection still works, and that the broker found no fault in itself. */
async function open(t) {
  const site = await Site.open(t, { inMemory: true, maxMessageSize: 100_000 });
  const [bystander, client] = [await site.pulsar(), await site.pulsar()];
  const [witness, consumer] = [await bystander.producer('calm'), await bystander.consumer('calm')];
  const checkUnharmed = async () => {
    await witness.send(entryOf('still here'));
    assert.deepEqual((await consumer.take(1))[0].bodies, ['still here']);
    assert.deepEqual(
      site.log.filter((line) => line.includes('    at ')),
      [],
    );
  };
  return { site, client, producer: await client.producer('t'), checkUnharmed };
}

for (const [name, bytes] of Object.entries({
  'an oversized frame': words(200_000),
  'an empty frame': words(0),
  'a command longer than its frame': words(8, 100, 0),
  'a truncated command': rawCommand(8, 5, 42, 50, 10),
  'a command without its body': rawCommand(8, 5),
  'a command without a required field': rawCommand(8, 5, 42, 0),
  'an unknown command': rawCommand(8, 120),
  'a second connect': frame('connect', { clientVersion: 'test' }),
  "a command of the broker's": frame('success', { requestId: 1 }),
  'a message from no producer': sendFrame(entryOf('m'), 99),
  'a message without metadata': sendFrame(Buffer.alloc(0)),
  'metadata longer than its message': sendFrame(words(1000, 0)),
})) {
  test(`${name} ends its connection alone`, async (t) => {
    const { site, client, checkUnharmed } = await open(t);
    client.socket.write(bytes);
    await until(() => client.isClosed);
    assert.deepEqual([client.inbox.at(-1).error, site.vhost.queues.get('t').messageCount], [NOT_ALLOWED, 0]);
    await checkUnharmed();
  });
}

test('before connect, any other command or a large frame ends the connection', async (t) => {
  const { site, checkUnharmed } = await open(t);
  for (const bytes of [frame('producer', { topic: 'early', producerId: 1, requestId: 1 }), words(70_000)]) {
    const client = await site.pulsar(false);
    client.socket.write(bytes);
    await until(() => client.isClosed);
  }
  assert.equal(site.vhost.queues.get('early'), undefined);
  await checkUnharmed();
});

test('a bad checksum, or a batch that claims too much, refuses that message alone', async (t) => {
  const { client, producer } = await open(t);
  const damaged = entryOf('damaged');
  damaged[damaged.length - 1] ^= 1;
  assert.equal((await producer.send(damaged)).error, CHECKSUM_ERROR);
  for (const claim of [
    { batchSize: 0 },
    { batchSize: -1 },
    { batchSize: 2 ** 31 - 1 },
    { batchSize: 1000 },
    { compression: 2, uncompressedSize: 2 ** 30 },
  ])
    assert.equal((await producer.send(entryOf('tiny', claim))).error, NOT_ALLOWED);
  await producer.send(entryOf('good'));
  assert.deepEqual((await (await client.consumer('t')).take(1))[0].bodies, ['good']);
});

test('a batch with fewer messages than it says does not stall a key-shared subscription', async (t) => {
  const { site, client, producer } = await open(t);
  client.socket.removeAllListeners('data').resume();
  client.send('subscribe', { topic: 't', subscription: 's', type: 3, consumerId: 7, requestId: 7 });
  client.send('flow', { consumerId: 7, permits: 100 });
  for (const entry of [entryOf(batchPayload([['k', 'a']]), { batchSize: 3 }), entryOf('next')])
    client.socket.write(sendFrame(entry, producer.id));
  await until(() => site.vhost.queues.get('t').account.unacked === 4);
});

test('commands for a consumer that is not there are refused or ignored', async (t) => {
  const { client, producer } = await open(t);
  client.send('flow', { consumerId: 99, permits: 1 });
  client.send('redeliver', { consumerId: 99 });
  for (const command of ['ack', 'seek', 'lastId', 'unsubscribe', 'consumerStats'])
    await assert.rejects(client.request(command, { consumerId: 99 }), { code: 13 });
  assert.equal((await producer.send(entryOf('m'))).command, 'sendReceipt');
});

test('conversations with a byte changed at random harm nobody else', async (t) => {
  const { site, checkUnharmed } = await open(t);
  const random = new Random(1);
  const messageId = { ledger: site.vhost.queues.get('t').log.id, entry: 0, ackSet: [1] };
  const conversation = Buffer.concat([
    frame('producer', { topic: 't', producerId: 1, requestId: 1 }),
    sendFrame(
      batchOf([
        ['k', 'a'],
        ['l', 'b'],
      ]).subarray(6),
    ),
    frame('subscribe', {
      topic: 't',
      subscription: 's',
      type: 3,
      consumerId: 1,
      requestId: 2,
      startsAtEarliest: true,
    }),
    frame('flow', { consumerId: 1, permits: 10 }),
    frame('ack', { consumerId: 1, messageIds: [messageId] }),
    frame('redeliver', { consumerId: 1, messageIds: [messageId] }),
    frame('seek', { consumerId: 1, requestId: 3, messageId }),
  ]);
  for (const _ of range(200)) {
    const [client, bytes] = [await site.pulsar(), Buffer.from(conversation)];
    bytes[random.below(bytes.length)] = random.below(256);
    client.socket.removeAllListeners('data').resume().end(bytes);
    await until(() => client.isClosed);
  }
  await checkUnharmed();
});
