// What sealing does for readers and for the disk. The crash test covers what it must not do to messages.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { StorageContext } from '../../src/storage/context.ts';
import { Destination } from '../../src/storage/log/destination.ts';
import { arrivalAt, inspectAt, offsetKeeping, offsetSince } from '../../src/storage/log/log-search.ts';
import { MESSAGE_HEADER_SIZE } from '../../src/storage/log/records.ts';
import { Storage } from '../../src/storage/storage.ts';
import { SILENT } from '../../src/support/logger.ts';
import { range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { Random } from '../support/random.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';

const KIB = 1024;
const SIZES = {
  ...SMALL_SIZES,
  blockBytes: 4 * KIB,
  cacheBytes: 16 * KIB,
  checkpointEveryBytes: 64 * KIB,
  toleratedWasteBytes: 32 * KIB,
  regroupBytes: 64 * KIB,
  sealedBytes: 128 * KIB,
  mostRuns: 4096,
  mostParts: 10_000,
};
const BODY_SIZE = 100;
const RECORD_SIZE = MESSAGE_HEADER_SIZE + BODY_SIZE;

class Rig {
  clock = new ManualClock();
  disk = new SimulatedDisk();
  logs = [];
  /** By log, the number of each message at its offset. */
  sent = new Map();
  errors = [];
  #count = 0;
  #operations = 0;

  static async start(logs, sizes) {
    const rig = Object.assign(new Rig(), { sizes: { ...SIZES, ...sizes } });
    await rig.#open();
    rig.logs = range(logs, () => rig.storage.createLog('all'));
    return rig;
  }

  async restart() {
    await this.storage.close();
    await this.#open();
  }

  get store() {
    return this.logs[0].store;
  }

  get sealedFiles() {
    return [...this.disk.files('/messages')].filter(([path]) => path.endsWith('.sealed'));
  }

  get sealedBytes() {
    return this.sealedFiles.reduce((sum, [, bytes]) => sum + bytes.length, 0);
  }

  get parts() {
    return this.logs.reduce((sum, { index }) => sum + index.parts.length, 0);
  }

  append(logs, storedSize = BODY_SIZE) {
    const number = this.#count++;
    const writeTo = (target, at) => target.fill(0, at, at + storedSize).writeUInt32BE(number, at);
    new Destination(logs).append({ storedSize, flags: 0, span: 1, arrivedAt: this.clock.now(), writeTo });
    for (const { id } of logs)
      this.sent
        .set(id, this.sent.get(id) ?? [])
        .get(id)
        .push(number);
  }

  /** Lets time pass, and the disk come to rest after each second. */
  async pass(seconds) {
    await this.store.synced();
    for (; seconds > 0; seconds--) {
      this.clock.advance(1000);
      for (let quiet = 0, seen = this.#operations; quiet < 100; seen = this.#operations) {
        await nextTurn();
        quiet = seen === this.#operations ? quiet + 1 : 0;
      }
    }
  }

  /** Checks every kept message of a log, and resolves with the number of bytes that the disk was asked for. */
  async read(log) {
    const before = this.readBytes;
    for (const [offset, number] of this.sent.get(log.id).entries()) {
      const found = await inspectAt(log, offset, ({ bytes, start }) => bytes.readUInt32BE(start));
      assert.equal(found, log.keeps(offset) ? number : undefined);
    }
    return this.readBytes - before;
  }

  async readAll() {
    for (const log of this.logs) await this.read(log);
    assert.deepEqual(this.errors, []);
  }

  async #open() {
    this.readBytes = 0;
    this.disk.beforeOperation = (name, _path, _buffer, _offset, length) => {
      this.#operations++;
      if (name === 'read') this.readBytes += length;
    };
    const logger = { ...SILENT, error: ({ cause }) => this.errors.push(cause) };
    const context = new StorageContext(this.clock, logger, assert.ifError, this.sizes);
    this.storage = await Storage.open(smallVolume(this.disk), context);
    this.logs = await Promise.all(this.logs.map(({ id }) => this.storage.resumeLog(id, 'all')));
    await this.storage.begin();
  }
}

test('a queue that filled among others is read without their messages, and a start reads no sealed segment', async () => {
  const rig = await Rig.start(40);
  for (const index of range(4000)) rig.append([rig.logs[index % 40]]);
  await rig.pass(3);
  await rig.restart();
  assert.ok(rig.readBytes < (4000 * RECORD_SIZE) / 10, `a start read ${rig.readBytes} bytes`);
  assert.ok((await rig.read(rig.logs[7])) < 1.3 * 100 * RECORD_SIZE);
  assert.ok(rig.disk.usedBytes < 1.3 * 4000 * RECORD_SIZE);
  await rig.readAll();
});

test('messages that are acked promptly are never sealed', async () => {
  const rig = await Rig.start(40, { coldAfterMs: 30_000 });
  const created = [];
  const { beforeOperation } = rig.disk;
  rig.disk.beforeOperation = (name, path) => (created.push(path), beforeOperation(name, path));
  for (let round = 0; round < 8; round++) {
    const ends = rig.logs.map(({ end }) => end);
    for (const index of range(1000)) rig.append([rig.logs[index % 40]]);
    rig.logs.forEach((log, index) => log.retained.ackRange(0, ends[index]));
    await rig.pass(1);
  }
  assert.ok(rig.store.blocks.table.first > 100);
  assert.deepEqual(
    created.filter((path) => path.endsWith('.sealed')),
    [],
  );
});

test('a body that many queues share stays one body, also once most of them have acked it', async () => {
  const rig = await Rig.start(20, { mostParts: 8 });
  for (let count = 0; count < 3000; count++) rig.append(rig.logs);
  await rig.pass(6);
  const { sealedBytes, sealedFiles } = rig;
  assert.ok(
    sealedBytes > 2900 * RECORD_SIZE && sealedBytes < 1.25 * 3000 * RECORD_SIZE,
    `${sealedBytes} bytes`,
  );
  for (const log of rig.logs.slice(1)) log.retained.ackRange(0, log.end);
  await rig.pass(3);
  assert.deepEqual(rig.sealedFiles, sealedFiles);
  await rig.readAll();
});

test('a queue that gets everything does not keep the others from being regrouped, unless copies would cost too much', async () => {
  const random = new Random(1);
  for (const [others, mostCopies, mostReadFactor] of [
    [(logs, index) => [logs[index % 40]], 2.5, 1.5],
    [(logs) => logs.filter(() => random.oneIn(4)), 2, Infinity],
  ]) {
    const rig = await Rig.start(41, { coldAfterMs: 1000 });
    const [audit, ...queues] = rig.logs;
    for (const index of range(2000)) rig.append([audit, ...others(queues, index)]);
    await rig.pass(4);
    await rig.restart();
    assert.ok(
      rig.sealedBytes > 1900 * RECORD_SIZE && rig.sealedBytes < mostCopies * 2000 * RECORD_SIZE,
      `${rig.sealedBytes} bytes`,
    );
    assert.ok((await rig.read(rig.logs[5])) < mostReadFactor * rig.logs[5].index.bytes);
    await rig.readAll();
  }
});

test('a few large acked messages among many small live ones are freed', async () => {
  const rig = await Rig.start(1);
  const [log] = rig.logs;
  for (const index of range(400)) rig.append([log], index % 40 === 20 ? 20 * KIB : BODY_SIZE);
  await rig.pass(6);
  assert.ok(rig.sealedBytes > 200 * KIB);
  await rig.restart();
  for (const index of range(10)) rig.logs[0].retained.ack(40 * index + 20);
  await rig.pass(3);
  assert.ok(rig.sealedBytes < 100 * KIB, `${rig.sealedBytes} bytes`);
  await rig.readAll();
});

test('small parts are merged, so the index in memory does not grow with the backlog', async () => {
  const rig = await Rig.start(100, { regroupBytes: 16 * KIB, sealedBytes: 24 * KIB, mostParts: 1500 });
  for (const index of range(6000)) rig.append([rig.logs[index % 100]]);
  await rig.pass(4);
  assert.ok(rig.parts > 0 && rig.parts <= 1500, `${rig.parts} parts`);
  assert.ok(rig.disk.usedBytes < 2 * 6000 * RECORD_SIZE);
  await rig.restart();
  await rig.readAll();
});

test('a trickle of lasting messages among passing traffic does not leave a file for each', async () => {
  const rig = await Rig.start(2, { toleratedWasteBytes: 4 * KIB });
  const [lasting, passing] = rig.logs;
  let mostFiles = 0;
  for (let round = 0; round < 100; round++) {
    rig.append([lasting]);
    for (let count = 0; count < 10; count++) rig.append([passing], 4 * KIB);
    passing.retained.ackRange(0, passing.end);
    await rig.pass(2);
    mostFiles = Math.max(mostFiles, rig.sealedFiles.length);
  }
  assert.ok(mostFiles > 16 && mostFiles <= 65, `${mostFiles} files`);
  await rig.readAll();
});

test('searches by time and by size are exact across parts, holes and the journal', async () => {
  const rig = await Rig.start(2);
  const random = new Random(2);
  const times = [];
  for (const index of range(1500)) {
    for (const log of rig.logs) rig.append([log]);
    times.push(rig.clock.now());
    if (index < 1200 && random.oneIn(5)) rig.logs[0].retained.ack(index);
    if (index === 1200) await rig.pass(6);
    else if (random.oneIn(7)) rig.clock.advance(1);
  }
  await rig.restart();
  const [log] = rig.logs;
  assert.ok(log.index.parts.length > 1 && log.index.runs.count > 0);
  const kept = range(1500).filter((offset) => log.keeps(offset));
  for (const offset of kept.filter(() => random.oneIn(20))) {
    assert.equal(await arrivalAt(log, offset), times[offset]);
    assert.equal(
      log.retained.unacked.next(await offsetSince(log, times[offset])),
      kept.find((each) => times[each] >= times[offset]),
    );
    assert.equal(await offsetKeeping(log, RECORD_SIZE * (kept.length - kept.indexOf(offset))), offset);
  }
});

test('a damaged segment fails its readers, and keeps no other segment from being freed', async () => {
  const rig = await Rig.start(1);
  const [log] = rig.logs;
  for (let count = 0; count < 4000; count++) rig.append([log]);
  await rig.pass(6);
  const [first] = log.index.parts;
  const [path, bytes] = rig.sealedFiles.find(([each]) => each.includes(first.segment.name));
  await rig.restart();
  rig.disk.put(path, Buffer.from(bytes).fill(1, 100, 101));
  await assert.rejects(arrivalAt(rig.logs[0], 0), /sealed segment \w+ is damaged in the chunk at byte 40/);
  for (const offset of range(4000))
    if (offset % (offset < first.end ? 100 : 10) > 0) rig.logs[0].retained.ack(offset);
  await rig.pass(15);
  assert.match(rig.errors.join(), /is damaged/);
  assert.ok(rig.sealedBytes < 0.7 * 4000 * RECORD_SIZE, `${rig.sealedBytes} bytes`);

  await rig.storage.close();
  rig.disk.put(path, undefined);
  await assert.rejects(rig.restart(), /sealed segment \w+ is missing/);
});
