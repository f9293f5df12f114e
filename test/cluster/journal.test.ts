import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { after, test } from 'node:test';
import { jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { encodeRecord } from '../../src/cluster/jetstream/record.ts';
import { StreamJournal } from '../../src/cluster/jetstream/stream-journal.ts';
import { EjectedError, MovedError } from '../../src/support/errors.ts';
import { range, until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { jetStreamOn } from '../support/jetstream.ts';

const { natsUrls } = await startNats({ after });
const connection = await connect({ servers: natsUrls });
after(() => connection.close());
const jetStream = await jetStreamOn(connection);
const { streams } = await jetstreamManager(connection, { checkAPI: false });

let made = 0;
async function newStream() {
  const name = `journal-${++made}`;
  await jetStream.create(name);
  return name;
}

const takeOver = (name, epoch) => StreamJournal.takeOver(jetStream, name, epoch);
const texts = (...all) => all.map((text) => Buffer.from(text));

async function contents(journal, from = 0) {
  const chunks = [];
  for await (const { bytes } of journal.scan(from)) chunks.push(bytes);
  return chunks;
}

test('chunks of any size are read back by position, and by a new owner', async () => {
  const name = await newStream();
  const journal = await takeOver(name, 1);
  const chunks = [randomBytes(10), randomBytes(1_500_000), ...range(200, () => randomBytes(30))];
  const ends = [
    ...(await journal.append(chunks.slice(0, 150))),
    ...(await journal.append(chunks.slice(150))),
  ];
  for (const [first, last] of [
    [0, 0],
    [1, 1],
    [2, 70],
    [149, 150],
    [0, 201],
  ]) {
    const read = await journal.read({ from: ends[first - 1] ?? 0, to: ends[last] });
    assert.ok(read.equals(Buffer.concat(chunks.slice(first, last + 1))), `chunks ${first} to ${last}`);
  }
  assert.deepEqual(await contents(await takeOver(name, 2), ends[1]), chunks.slice(2));
});

test('neighbouring reads fetch the record that they share once', async () => {
  const journal = await takeOver(await newStream(), 1);
  const chunks = range(8, () => randomBytes(60_000));
  const ends = await journal.append(chunks);
  const before = connection.stats().inBytes;
  const read = await Promise.all(ends.map((to, index) => journal.read({ from: ends[index - 1] ?? 0, to })));
  assert.deepEqual(read, chunks);
  assert.ok(connection.stats().inBytes - before < 1.1 * 8 * 60_000);
});

test('an owner that has been fenced stores nothing more', async () => {
  const name = await newStream();
  const old = await takeOver(name, 1);
  await old.append(texts('a'));
  const next = await takeOver(name, 2);
  await assert.rejects(old.append(texts('stale')), EjectedError);
  await assert.rejects(old.trim(0, { from: 0, to: 1 }), EjectedError);
  await next.append(texts('b'));
  assert.deepEqual(await contents(await takeOver(name, 3)), texts('a', 'b'));
});

test("an earlier owner's late fence neither wins nor stops the present one", async () => {
  const name = await newStream();
  const journal = await takeOver(name, 5);
  await assert.rejects(takeOver(name, 4), MovedError);
  await journal.append(texts('a'));
  await assert.rejects(takeOver(name, 4), MovedError);
  const [, end] = await journal.append(texts('b', 'c'));
  assert.equal(String(await journal.read({ from: 0, to: end })), 'abc');
});

test('an append that its owner never finished is left out', async () => {
  const name = await newStream();
  const [start] = await (await takeOver(name, 1)).append(texts('a'));
  const pieces = [true, false].map((endsChunk) => ({ bytes: Buffer.from('torn'), endsChunk }));
  await jetStream.appendAnywhere(
    name,
    encodeRecord({ level: 1, epoch: 1, opens: true, closes: false, pieces }),
  );
  const next = await takeOver(name, 2);
  assert.deepEqual(await contents(next), texts('a'));
  const [end] = await next.append(texts('b'));
  assert.equal(String(await next.read({ from: start, to: end })), 'b');
  assert.deepEqual(await contents(await takeOver(name, 3)), texts('a', 'b'));
});

test('an append whose answer was lost is stored once', async () => {
  const name = await newStream();
  // The leader's answer for a record of the largest size is larger than NATS's `max_payload`.
  const pieces = [{ bytes: randomBytes(jetStream.recordBytes), endsChunk: true }];
  const [record, rival] = range(2, () =>
    encodeRecord({ level: 1, epoch: 1, opens: true, closes: true, pieces }),
  );
  assert.equal(await jetStream.appendAfter(name, 0, record), 'stored');
  assert.equal(await jetStream.appendAfter(name, 0, record), 'stored');
  assert.equal((await jetStream.appendAfter(name, 0, rival)).rival.epoch, 1);
  assert.equal((await streams.info(name)).state.messages, 1);
});

test("a busy journal's stream comes to be led by its owner's server, and loses no append", async () => {
  const name = await newStream();
  const near = connection.info.server_name;
  const leader = async () => (await streams.info(name).catch(() => {}))?.cluster.leader;
  if ((await until(leader)) === near) await connection.request(`$JS.API.STREAM.LEADER.STEPDOWN.${name}`);
  await until(async () => ![near, undefined].includes(await leader()), 30_000);
  const journal = await takeOver(name, 1);
  const written = [];
  await until(async () => {
    written.push(...texts(`${written.length}`));
    await journal.append(written.slice(-1));
    return (await leader()) === near;
  }, 30_000);
  await journal.append(texts('last'));
  assert.deepEqual(await contents(await takeOver(name, 2)), [...written, ...texts('last')]);
});

test('a trim frees the front, and a new owner finds its checkpoint', async () => {
  const name = await newStream();
  const journal = await takeOver(name, 1);
  const ends = [];
  for (const chunk of texts('a', 'b', 'checkpoint', 'c')) ends.push(...(await journal.append([chunk])));
  await journal.trim(ends[0], { from: ends[1], to: ends[2] });
  await takeOver(name, 2);
  const next = await takeOver(name, 3);
  assert.equal(String(await next.read(next.checkpoint)), 'checkpoint');
  assert.deepEqual(await contents(next, ends[0]), texts('b', 'checkpoint', 'c'));
  await assert.rejects(contents(next), /no longer has record 1/);
});

test('a missing record is reported, and never passed over', async () => {
  const name = await newStream();
  const journal = await takeOver(name, 1);
  for (const chunk of texts('a', 'b', 'c')) await journal.append([chunk]);
  await streams.deleteMessage(name, 3);
  await assert.rejects(contents(journal), /record 3 of .* cannot be read from any replica/);
});

test('a stream that is missing, or that could lose records, is refused', async () => {
  await assert.rejects(takeOver('never-made', 1), /NATS has lost the JetStream stream never-made/);
  const name = await newStream();
  await streams.update(name, { max_msgs: 10 });
  await assert.rejects(takeOver(name, 1), /drops records by itself/);
});
