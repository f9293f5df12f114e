// The stream protocol: its entries and batches by themselves, and whole connections to a live broker.
import assert from 'node:assert/strict';
import { MessageViews, writeRecord } from '../../src/message/formats.ts';
import { toAmqp } from '../../src/protocols/amqp091/format/convert.ts';
import { encodeAddress } from '../../src/protocols/amqp10/format/amqp10-message.ts';
import { writeMessage } from '../../src/protocols/amqp10/format/envelope.ts';
import { PublishedEntries } from '../../src/protocols/stream/codec/entries.ts';
import { RESPONSE } from '../../src/protocols/stream/codec/frames.ts';
import { Batcher, faultOf } from '../../src/protocols/stream/door/batcher.ts';
import { StreamMessage } from '../../src/protocols/stream/format/stream-message.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { consume, until } from '../support/amqp.ts';
import {
  batchEntry,
  COMPRESSORS,
  frame,
  Key,
  publishFrame,
  RawStream,
  simpleEntry,
  writeOffset,
} from '../support/raw-stream.ts';
import { passwordOf, Site } from '../support/site.ts';
import { addBystanders, checkRestarts } from './bystander.ts';
import { mutate, mutateOneIn, noise, oddText, parseAndUse, some } from './mutate.ts';

function entry(random) {
  if (random.oneIn(2))
    return random.oneIn(5) ? new ByteWriter().longBytes(noise(random)).view() : simpleEntry(noise(random));
  const compression = random.below(6);
  const compress = (plain) =>
    mutateOneIn(random, 4, (COMPRESSORS[compression - 1] ?? Buffer.from)(mutateOneIn(random, 8, plain)));
  return batchEntry(
    some(random, 5, () => noise(random)),
    compression,
    compress,
  );
}

function publish(random, publisherId) {
  const filters = random.oneIn(2) ? [undefined] : [undefined, '', 'a', 'b'];
  return publishFrame(
    publisherId,
    some(random, 6, () => [random.below(1000), entry(random), random.pick(filters)]),
  );
}

/** Whatever is taken is stored, so it must leave by any protocol, and be thinned, without an error. */
export function batches(random) {
  const bytes = mutateOneIn(random, 3, publish(random, 0));
  const [entries, records] = [new PublishedEntries(), []];
  const store = (payload) => {
    const writer = new ByteWriter();
    writeRecord(writer, payload);
    return new MessageViews(new StreamMessage()).read(writer.view(), 0);
  };
  const batcher = new Batcher({ appendBatch: (batch) => records.push(store(batch)) }, undefined, entries);
  let count = 0;
  const parse = () => {
    batcher.begin(encodeAddress('', Buffer.from('s')), Buffer.from('guest'), 0);
    for (entries.point(bytes, 9, bytes.length, bytes[7] === 2); entries.next();) {
      if (faultOf(entries, 1000) !== undefined) continue;
      count += entries.isBatch ? entries.count : 1;
      batcher.add();
    }
    batcher.flush();
  };
  return parseAndUse(parse, () => {
    assert.equal(
      records.reduce((sum, { span }) => sum + span, 0),
      count,
    );
    for (const message of records) {
      const thinned = store(message.thinned((index) => index % 2 === 0));
      for (; message.index < message.span; thinned.index = ++message.index) {
        toAmqp(message).properties.check();
        writeMessage(new ByteWriter(), message.unbatched);
        if (message.index % 2 === 0) assert.deepEqual(thinned.body, message.body);
      }
    }
    return records.some(({ fault }) => fault) ? 'unreadable' : undefined;
  });
}

const NAMES = new Map(Object.entries(Key).map(([name, key]) => [key, name]));

/** An AMQP consumer reads all that the connections manage to store in the stream `s`, which they may not delete. */
export async function conversations(random, t) {
  const site = await Site.open(t, { streamPort: 0 });
  const checkBystanders = await addBystanders(site);
  const channel = await site.channel();
  await channel.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  await channel.prefetch(60_000);
  const reader = await consume(channel, 's');
  site.addUser('fuzz', { configure: '^[^s]', write: '.*', read: '.*' });
  const answers = new Set();
  for (let connections = 0; connections < 4; connections++) {
    const client = await RawStream.dial(t, site.server.streamUrl);
    if (connections > 0) await converse(random, client);
    client.socket.end(mutate(random, step(random)));
    await until(() => client.isClosed);
    for (const { key } of client.inbox) answers.add(NAMES.get(key) ?? 'answer');
    await checkBystanders();
  }
  await until(() => reader.messages.length === site.vhost.queues.get('s').log.end);
  await checkRestarts(site);
  return [...answers];
}

async function converse(random, client) {
  await client.logIn({ user: 'fuzz', password: passwordOf('fuzz') });
  await client.enter('/');
  await client.declare(0, 's', random.pick(['', 'named']));
  for (let round = 0; round < 15 && !client.isClosed; round++) {
    for (const bytes of some(random, 12, () => step(random)))
      client.socket.write(new ByteWriter().longBytes(mutateOneIn(random, 100, bytes.subarray(4))).view());
    await client.request(Key.saslHandshake).catch(() => {});
  }
}

function step(random) {
  const id = random.below(3);
  const name = () => (random.oneIn(10) ? oddText(random) : random.pick(['s', 's', 'a', 'whole']));
  const from = () => random.pick(['first', 'last', 'next', 0, 5, -1, new Date(0), new Date(-5)]);
  const pairs = (names) =>
    Object.fromEntries(
      some(random, 4, () => [random.pick(names), random.pick(['true', 'a', '1', oddText(random)])]),
    );
  const request = (key, fill) => () => frame(key, (to) => fill(to.u32(0)));
  const properties = () =>
    random.oneIn(2)
      ? { 'single-active-consumer': 'true', name: 'g', 'super-stream': 'whole' }
      : pairs(['filter.0', 'match-unfiltered', 'name']);
  const about = [Key.delete, Key.streamStats, Key.partitions, Key.deleteSuperStream];
  return random.pick([
    () => publish(random, 0),
    () => publish(random, 0),
    () => publish(random, id),
    () => frame(Key.credit, (to) => to.u8(id).u16(random.below(5))),
    () =>
      frame(Key.storeOffset, (to) =>
        to
          .string(name())
          .string(name())
          .bigint(random.below(50) - 1),
      ),
    () =>
      frame(Key.consumerUpdate | RESPONSE, (to) => writeOffset(to.u32(1 + random.below(3)).u16(1), from())),
    request(Key.subscribe, (to) =>
      writeOffset(to.u8(id).string(name()), from()).u16(id).properties(properties()),
    ),
    request(Key.resolveOffsetSpec, (to) => writeOffset(to.string(name()), from())),
    request(random.pick([Key.unsubscribe, Key.deletePublisher]), (to) => to.u8(1 + id)),
    request(Key.declarePublisher, (to) => to.u8(id).string(name()).string(name())),
    request(random.pick([Key.queryOffset, Key.queryPublisherSequence, Key.route]), (to) =>
      to.string(name()).string(name()),
    ),
    request(random.pick(about), (to) => to.string(name())),
    request(Key.metadata, (to) => to.strings(some(random, 3, name))),
    request(Key.create, (to) =>
      to.string(name()).properties(pairs(['max-age', 'max-length-bytes', 'compact', '__proto__'])),
    ),
    request(Key.createSuperStream, (to) =>
      to.string(name()).strings([name(), 'b']).strings([name(), name()]).u32(0),
    ),
  ])();
}
