import assert from 'node:assert/strict';
import { isUnacked } from '../../../src/protocols/pulsar/format/ack-sets.ts';
import { bodies, consume, range, until } from '../../support/amqp.ts';
import { DOOR_NAMES, DOORS, STREAM_READERS } from '../../support/doors/index.ts';
import { batchOf } from '../../support/raw-pulsar.ts';
import { BATCHES } from '../evidence.ts';
import { ackDurably, bodyOf, idOf, Ledger, Register } from '../ledger.ts';
import { ARCHIVED_STREAM, payloads, STREAM } from '../rig.ts';

const lagOf = async (rig, stream, name) =>
  (await rig.http('GET', `keyway/lag/%2F/${stream}`)).find(({ subscription }) => subscription === name).lag;

/** Retention takes the oldest, and an offset keeps its message for good. */
export const boundedStream = () => bounded('bounded', { 'x-max-length-bytes': 3000 });

export const archivedStream = () =>
  bounded('archived', { 'x-max-length-bytes': 12_000, 'x-local-max-bytes': 0 });

function bounded(name, limits) {
  let [next, confirmed] = [0, -1];
  return {
    declare: (channel) => channel.assertQueue(name, { arguments: { ...STREAM.arguments, ...limits } }),
    begin: (_rig, channel, random) => async () => {
      for (let count = 1 + random.below(8); count > 0; count--)
        channel.sendToQueue(name, Buffer.from(bodyOf(next++)));
      await channel.waitForConfirms();
      confirmed = next - 1;
    },
    async verify(rig) {
      const messages = await rig.browse(name);
      const ids = payloads(messages).map(idOf);
      assert.ok((ids.at(-1) ?? -1) >= confirmed, `${confirmed} was confirmed, and the stream has ${ids}`);
      messages.forEach(({ offset }, index) => assert.equal(ids[index], offset));
      // What was not stored is sent again, so a message's number is its offset.
      confirmed = (next = (ids.at(-1) ?? -1) + 1) - 1;
    },
  };
}

export function namedSubscription() {
  const unacked = new Ledger();
  const subscribe = async (channel) => {
    await channel.prefetch(10_000);
    return consume(channel, 'events', {
      arguments: { 'x-subscription': 'billing', 'x-stream-offset': 'first' },
    });
  };
  return {
    async declare(channel) {
      await channel.assertQueue('events', STREAM);
      await channel.cancel((await subscribe(channel)).tag);
    },
    begin(rig, channel, random) {
      let consumer;
      return async () => {
        consumer ??= await subscribe(channel);
        await unacked.publish(channel, '', 'events', 1 + random.below(3));
        await ackDurably(
          unacked,
          channel,
          consumer.messages.splice(0).filter(() => !random.oneIn(4)),
          'events',
        );
        if (!random.oneIn(10)) return;
        const seek = 'keyway/queues/%2F/events/subscriptions/billing/seek';
        await unacked.remove(unacked.ids, () => rig.http('POST', seek, { position: 'next' }));
        consumer = undefined;
      };
    },
    async verify(rig) {
      const channel = await rig.channel();
      const lag = await lagOf(rig, 'events', 'billing');
      unacked.verify(bodies(await (await subscribe(channel)).take(lag)));
      await channel.close();
      await until(async () => (await rig.http('GET', 'queues/%2F/events')).consumers === 0);
    },
  };
}

/** A producer that sends again whatever had no receipt, and a subscription that acks out of order. */
export function deduplicatedTopic() {
  const unacked = new Ledger();
  /** Each batch's ids. Its sequence id is its place here. */
  const batches = [];
  let receipts = 0;
  const attach = async (rig) => {
    const client = await rig.pulsar();
    return [
      await client.producer('payments', { name: 'till' }),
      await client.consumer('payments', { type: 'Shared', permits: 100_000 }),
    ];
  };
  const sendFrom = async (producer, first) => {
    for (const sequence of range(batches.length).slice(first)) {
      const answer = await producer.send(
        batchOf(batches[sequence].map((id) => ['key', bodyOf(id)])),
        sequence,
      );
      assert.equal(answer.command, 'sendReceipt');
      receipts = sequence + 1;
    }
  };
  let clients;
  return {
    async declare(_channel, rig) {
      await rig.http('POST', '/admin/v2/namespaces/public/default/deduplication', true);
      await rig.http('PUT', '/admin/v2/persistent/public/default/payments');
      await rig.http('PUT', 'policies/%2F/payments', {
        pattern: '^payments$',
        definition: { 'local-max-bytes': 0 },
      });
      await rig.http('PUT', '/admin/v2/persistent/public/default/payments/subscription/sub');
    },
    begin: (_rig, _channel, random) => async () => {
      const [producer, consumer] = clients;
      await unacked.add(1 + random.below(3), (_all, ids) => sendFrom(producer, batches.push(ids) - 1));
      const entries = (await consumer.take(consumer.waiting().length)).filter(() => !random.oneIn(5));
      if (entries.length > 0)
        await unacked.remove(
          entries.flatMap((entry) => entry.bodies.map(idOf)),
          () => consumer.ack(entries),
        );
    },
    async verify(rig) {
      const [producer, consumer] = await attach(rig);
      await sendFrom(producer, Math.max(0, receipts - 1));
      assert.deepEqual(payloads(await rig.browse('payments')).map(idOf), batches.flat());
      const backlog = await consumer.backlog();
      const delivered = () => consumer.waiting().flatMap((entry) => entry.bodies);
      await until(() => delivered().length >= backlog);
      unacked.verify(delivered());
      clients = [producer, consumer];
    },
  };
}

export function schemas() {
  const path = '/admin/v2/schemas/public/default/typed';
  const versions = new Register(0);
  const schemaOf = (version) =>
    JSON.stringify({ type: 'record', name: 'R', fields: [{ name: `f${version}`, type: 'int', default: 0 }] });
  return {
    declare: (_channel, rig) => rig.http('PUT', '/admin/v2/persistent/public/default/typed'),
    begin: (rig) => () =>
      versions.value >= 5
        ? versions.set(0, () => rig.http('DELETE', `${path}/schema`))
        : versions.set(versions.value + 1, () =>
            rig.http('POST', `${path}/schema`, {
              type: 'AVRO',
              schema: schemaOf(versions.value),
              properties: {},
            }),
          ),
    async verify(rig) {
      const history = (await rig.http('GET', `${path}/schemas`))?.getSchemaResponses ?? [];
      versions.verify(history.length);
      assert.deepEqual(
        history.map(({ data }) => data),
        range(history.length, schemaOf),
      );
    },
  };
}

/** Each key's last confirmed value is there at its offset, and a subscription is owed what it has not acked of them. */
export function compactedStream(evidence) {
  /** By key, the number of the last message that is known to be stored. A message's number is its offset. */
  const confirmed = new Map();
  let [next, starts] = [0, 0];
  const send = async (client, keys, batch) => {
    const sent = keys.map((key) => [key, next++]);
    const messages = sent.map(([key, id]) => ({ body: bodyOf(id), key: 'latest', headers: { key } }));
    assert.ok((await client.send({ stream: 'latest' }, messages, { batch })).every(Boolean));
    for (const [key, id] of sent) confirmed.set(key, id);
  };
  return {
    async declare(channel, rig) {
      const more = { 'x-compact': true, 'x-key-header': 'key' };
      await channel.assertQueue('latest', { arguments: { ...ARCHIVED_STREAM.arguments, ...more } });
      await channel.bindQueue('latest', 'amq.topic', 'latest');
      await rig.http('PUT', '/admin/v2/persistent/public/default/latest/subscription/idle');
      // Compaction leaves one message in the middle of each kind of batch.
      for (const door of DOOR_NAMES)
        for (const batch of DOORS[door].batches)
          await send(await rig.door(door), ['key-0', `${door} ${batch}`, 'key-0'], batch);
    },
    begin(rig, _channel, random) {
      const clients = {};
      return async () => {
        const door = random.pick(DOOR_NAMES);
        const keys = range(1 + random.below(8), () => `key-${random.below(random.oneIn(4) ? 30 : 4)}`);
        await send(
          (clients[door] ??= await rig.door(door)),
          keys,
          random.pick([undefined, ...DOORS[door].batches]),
        );
        if (random.oneIn(6)) await rig.http('POST', 'keyway/queues/%2F/latest/compact');
      };
    },
    async verify(rig) {
      await rig.http('POST', 'keyway/queues/%2F/latest/compact');
      const messages = await rig.browse('latest');
      const stored = new Map(messages.map(({ properties, offset }) => [properties.headers.key, offset]));
      assert.equal(stored.size, messages.length);
      for (const { payload, offset } of messages) assert.equal(idOf(payload), offset);
      for (const [key, id] of confirmed) assert.ok(stored.get(key) >= id, `${key} has lost ${id}`);
      assert.equal(await lagOf(rig, 'latest', 'idle'), messages.length);
      const reader = await rig.door(STREAM_READERS[starts++ % STREAM_READERS.length]);
      await reader.consume('latest', 1000, { 'x-stream-offset': 'first' });
      const deliveries = await reader.take(messages.length);
      await reader.close();
      assert.deepEqual(
        deliveries.map(({ body }) => String(body)),
        payloads(messages),
      );
      for (const batch of BATCHES) if (stored.has(batch)) evidence.note(`${batch} compacted`);
      for (const [key, id] of stored) confirmed.set(key, id);
      next = (messages.at(-1)?.offset ?? -1) + 1;
    },
  };
}

/** Retention takes every message at once, so each key's last confirmed value is only in the compacted view. */
export function compactedView() {
  const path = '/admin/v2/persistent/public/default/table';
  const confirmed = new Map();
  let [next, producer] = [0, undefined];
  return {
    async declare(_channel, rig) {
      await rig.http('PUT', path);
      await rig.http('POST', `${path}/compactionThreshold`, 500);
      await rig.http('POST', `${path}/retention`, { retentionTimeInMinutes: 0, retentionSizeInMB: 0 });
    },
    begin: (_rig, _channel, random) => async () => {
      const sent = range(1 + random.below(4), () => [
        `key-${random.below(random.oneIn(4) ? 30 : 4)}`,
        next++,
      ]);
      const answer = await producer.send(batchOf(sent.map(([key, id]) => [key, `${key}=${id}`])));
      assert.equal(answer.command, 'sendReceipt');
      for (const [key, id] of sent) confirmed.set(key, id);
    },
    async verify(rig) {
      const client = await rig.pulsar();
      producer = await client.producer('table');
      const reader = await client.consumer('table', { isDurable: false, readsCompacted: true, permits: 1e6 });
      const { lastId } = await client.request('lastId', { consumerId: reader.id });
      const stored = new Map();
      for (let entry = -1; lastId.entry.greaterThan(entry);) {
        const [{ messageId, bodies: all, ackSet }] = await reader.take(1);
        entry = messageId.entry.toNumber();
        all.forEach((body, index) => {
          if (ackSet.length > 0 && !isUnacked(ackSet, index)) return;
          const [key, id] = body.split('=');
          assert.equal(Number(id), entry + index);
          stored.set(key, Number(id));
        });
      }
      await reader.close();
      for (const [key, id] of confirmed) assert.ok(stored.get(key) >= id, `${key} has lost ${id}`);
      next = Math.max(-1, ...stored.values()) + 1;
    },
  };
}
