// Compaction by key against a plain model, with a table of a few keys and storage that rewrites all the time.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { NO_COMPACTION } from '../../src/delivery/compaction/compactor.ts';
import { ABSENT, KeyTable } from '../../src/delivery/compaction/key-table.ts';
import { PLAIN_RULES } from '../../src/delivery/rules.ts';
import { Stream } from '../../src/delivery/stream.ts';
import { RecordType, recordType } from '../../src/storage/log/records.ts';
import { OffsetSet } from '../../src/support/collections/offset-set.ts';
import { OpenEndedSet } from '../../src/support/collections/open-ended-set.ts';
import { range } from '../support/amqp.ts';
import { Random } from '../support/random.ts';
import { attach, Rig, TINY_SIZES } from './rig.ts';

const SEED = Number(process.env.SEED ?? 1);
const ROUNDS = Number(process.env.ROUNDS ?? 2);
const HOUR = 3_600_000;
const UNLIMITED = { maxAgeMs: Infinity, maxBytes: Infinity };
const COMPACTS = { ...NO_COMPACTION, compacts: true, tombstoneAgeMs: HOUR };
const RETRIES = { returns: 'counted', retryDelay: { afterFailure: true, minMs: 2000, maxMs: 2000 } };

async function openStream(t, settings, limits = UNLIMITED) {
  const rig = new Rig({ sizes: { ...TINY_SIZES, keyTableBytes: 200 }, longLived: true });
  const scene = { rig, clock: rig.clock, sent: [] };
  const start = async () => {
    await rig.start();
    scene.stream = new Stream(rig.log, limits, rig.host());
    scene.stream.setCompaction(settings);
  };
  const stop = () => {
    scene.stream.close();
    return rig.stop();
  };
  scene.restart = () => stop().then(start);
  scene.send = (key, body = `${key} at ${scene.sent.length}`) => {
    scene.sent.push({ key, body, offset: scene.sent.length });
    rig.publish({ key, body });
  };
  /** The offsets that a new reader is sent, once their bodies have been checked. */
  scene.read = async (readsView) => {
    const cursor = scene.stream.placeCursor('', 0, false, readsView);
    const onDelivery = (_, { offset, message }) =>
      assert.equal(String(message.body), scene.sent[offset].body);
    const reader = attach(scene.stream.open(cursor, PLAIN_RULES, rig.host(), readsView), {}, { onDelivery });
    await rig.clock.settle();
    scene.stream.drop(cursor);
    return reader.offsets;
  };
  scene.compact = () => Promise.all([scene.stream.compactor.compact(), rig.clock.settle()]);
  await start();
  t.after(stop);
  return scene;
}

const offsetsOf = (messages) => messages.map(({ offset }) => offset);

function lastOfEachKey(messages) {
  const last = new Map(messages.map(({ key, offset }) => [key, offset]));
  return messages.filter(({ key, offset }) => key === '' || last.get(key) === offset);
}

function sendSome(scene, random) {
  for (let count = random.below(40); count > 0; count--)
    scene.send(random.oneIn(20) ? '' : `key-${random.below(25)}`, random.oneIn(6) ? '' : undefined);
}

test('a stream keeps the last message of each key, whatever its subscriptions hold', async (t) => {
  for (const seed of range(ROUNDS, (round) => SEED + round)) {
    const random = new Random(seed);
    const scene = await openStream(t, COMPACTS);
    const workers = ['shared', 'key-shared', 'fair'].map((dispatch) => ({ dispatch, acked: new Set() }));
    const join = () => {
      for (const worker of workers) {
        const { dispatch } = worker;
        const cursor = scene.stream.find(dispatch) ?? scene.stream.placeCursor(dispatch, 0, true);
        const subscription = scene.stream.open(
          cursor,
          { ...PLAIN_RULES, ...RETRIES, dispatch },
          scene.rig.host(),
        );
        const consumers = range(2, (index) => attach(subscription, { name: `c${index}`, prefetch: 4 }));
        Object.assign(worker, { subscription, consumers });
      }
    };
    const settleSome = async (nacks) => {
      for (const { consumers, acked } of workers) {
        for (const consumer of consumers) {
          for (const offset of consumer.offsets.splice(0, nacks ? random.below(4) : 4)) {
            if (nacks && random.oneIn(3)) consumer.requeue(offset, true);
            else consumer.ack(offset, acked.add(offset));
          }
        }
      }
      await scene.clock.pass(nacks ? 700 : 2000);
    };
    join();
    for (let step = 0; step < 12; step++) {
      sendSome(scene, random);
      await scene.clock.settle();
      for (let count = random.below(4); count > 0; count--) await settleSome(true);
      if (random.oneIn(4)) await scene.restart().then(join);
      await scene.compact();
      const kept = offsetsOf(lastOfEachKey(scene.sent));
      assert.deepEqual(await scene.read(), kept, `seed ${seed}`);
      for (const { subscription, acked } of workers) {
        const { total, ready, unacked, delayed } = subscription.account;
        assert.equal(total, kept.filter((offset) => !acked.has(offset)).length, `seed ${seed}`);
        assert.equal(ready + unacked + delayed, total, `seed ${seed}`);
        assert.equal(subscription.cursor.missed, 0);
      }
    }
    for (let count = 0; count < 40; count++) await settleSome(false);
    const kept = lastOfEachKey(scene.sent);
    for (const { acked } of workers)
      assert.ok(
        kept.every(({ offset }) => acked.has(offset)),
        `seed ${seed}`,
      );
    await scene.clock.pass(1.1 * HOUR);
    assert.deepEqual(
      await scene.read(),
      offsetsOf(kept.filter(({ key, body }) => key === '' || body !== '')),
    );
  }
});

test('the view has the last value of each key and then the tail, whatever retention has taken', async (t) => {
  for (const seed of range(ROUNDS, (round) => SEED + round)) {
    const random = new Random(seed);
    const acked = { afterAckMs: 0, ackedBytes: Infinity, unsubscribedMs: 3000 };
    const scene = await openStream(t, { ...NO_COMPACTION, viewThresholdBytes: 1e9 }, { ...UNLIMITED, acked });
    let [view, end] = [[], 0];
    for (let step = 0; step < 12; step++) {
      sendSome(scene, random);
      await scene.clock.pass(1 + random.below(4000));
      if (random.oneIn(4)) await scene.restart();
      if (random.oneIn(2)) {
        const history = await scene.read();
        scene.stream.viewCompactor.start();
        await scene.clock.settle();
        assert.equal(scene.stream.viewCompactor.status.state, 'done');
        assert.deepEqual(await scene.read(), history);
        [view, end] = [lastOfEachKey(scene.sent).filter(({ key, body }) => key && body), scene.sent.length];
        await scene.rig.log.store.erase(scene.rig.log);
      }
      assert.deepEqual(
        await scene.read(true),
        offsetsOf([...view, ...scene.sent.slice(end)]),
        `seed ${seed}`,
      );
    }
    await scene.clock.pass(5000);
    assert.deepEqual(await scene.read(), []);
    scene.stream.retention.setLimits({ ...UNLIMITED, maxAgeMs: HOUR });
    await scene.clock.pass(1000);
    assert.deepEqual(await scene.read(true), offsetsOf([...view, ...scene.sent.slice(end)]));
    await scene.clock.pass(HOUR);
    assert.deepEqual(await scene.read(true), []);
  }
});

test('an idle stream is compacted by itself, but not in its first seconds', async (t) => {
  const scene = await openStream(t, COMPACTS);
  for (const key of 'abcdefa') scene.send(key);
  await scene.clock.pass(3000);
  scene.send('b');
  assert.deepEqual(await scene.read(), range(8));
  await scene.clock.pass(2500);
  assert.deepEqual(await scene.read(), [1, 2, 3, 4, 5, 6, 7]);
  await scene.clock.pass(15_000);
  assert.deepEqual(await scene.read(), [2, 3, 4, 5, 6, 7]);
});

test('a message that was too new for a due compaction does not wait out the patience again', async (t) => {
  const scene = await openStream(t, COMPACTS);
  for (const key of 'abc') scene.send(key);
  await scene.clock.pass(60_000);
  scene.send('a');
  await scene.clock.pass(60_000);
  // This sets the timer, which then finds the next message one second old.
  scene.stream.setCompaction(COMPACTS);
  await scene.clock.pass(4000);
  scene.send('b');
  await scene.clock.pass(7000);
  assert.deepEqual(await scene.read(), [2, 3, 4]);
});

test('no part of the journal claims progress without the removals, or without its view', async (t) => {
  const scene = await openStream(t, COMPACTS);
  for (const key of 'aa') scene.send(key);
  const { mock } = t.mock.method(scene.rig.log.store.blocks, 'addRecord');
  const types = [];
  mock.mockImplementation(function (record) {
    types.push(recordType(record, 0));
    Object.getPrototypeOf(this).addRecord.call(this, record);
  });
  await scene.compact();
  assert.deepEqual(types.splice(0), [RecordType.changeCursor, RecordType.note]);
  scene.stream.viewCompactor.start();
  await scene.clock.settle();
  scene.stream.viewCompactor.dropView();
  assert.deepEqual(types.slice(-2), [RecordType.note, RecordType.dropCursor]);
});

test('nothing is compacted while storage cannot be rewritten', async (t) => {
  const scene = await openStream(t, COMPACTS);
  const canRewrite = t.mock.getter(scene.rig.log.store, 'canRewrite', () => false);
  for (const key of 'aa') scene.send(key);
  await scene.clock.pass(60_000);
  await assert.rejects(scene.compact(), /until every node of the cluster is upgraded/);
  assert.throws(() => scene.stream.viewCompactor.start(), /until every node/);
  assert.deepEqual(await scene.read(), [0, 1]);
  canRewrite.mock.restore();
  await scene.clock.pass(10_000);
  assert.deepEqual(await scene.read(), [1]);
});

test("a tombstone's grace counts from its compaction, outlives a restart, and waits for a subscription", async (t) => {
  const scene = await openStream(t, NO_COMPACTION);
  scene.stream.placeCursor('slow', 3, true);
  for (const [key, body] of [
    ['a', '1'],
    ['a', ''],
    ['b', '1'],
    ['b', ''],
  ])
    scene.send(key, body);
  await scene.clock.pass(2 * HOUR);
  scene.stream.setCompaction(COMPACTS);
  await scene.clock.pass(HOUR / 2);
  await scene.restart();
  scene.stream.setCompaction(COMPACTS);
  await scene.clock.pass(HOUR / 2);
  assert.deepEqual(await scene.read(), [1, 3]);
  await scene.clock.pass(60_000);
  assert.deepEqual(await scene.read(), [3]);
  scene.stream.find('slow').ack(3);
  await scene.clock.pass(60_000);
  assert.deepEqual(await scene.read(), []);
});

test('a table of keys is exact, takes one key of any length, and says when it is full', () => {
  const table = new KeyTable(1 << 20);
  const keyOf = (index) => Buffer.from(`key-${index}`);
  let count = 0;
  while (table.set(keyOf(count), 2 ** 40 + count)) count++;
  assert.equal(count, 24_576);
  assert.ok(table.set(keyOf(0), 2 ** 40));
  for (const index of range(count)) assert.equal(table.get(keyOf(index)), 2 ** 40 + index);
  assert.equal(table.get(keyOf(count)), ABSENT);
  table.clear();
  assert.equal(table.get(keyOf(0)), ABSENT);
  assert.ok(table.set(Buffer.alloc(2 << 20), 7));
  assert.ok(!table.set(keyOf(0), 8));
  assert.equal(table.get(Buffer.alloc(2 << 20)), 7);
});

test('operations on whole sets of offsets agree with plain lists', () => {
  const [random, all] = [new Random(SEED), range(5000)];
  const anySet = () => {
    const set = new OpenEndedSet(random.below(2000));
    for (let count = random.below(30); count > 0; count--) {
      const from = random.below(3500);
      set.deleteRange(from, from + 1 + random.below(random.oneIn(8) ? 1400 : 40));
    }
    return set;
  };
  const expect = (set, isMember) => {
    assert.deepEqual([...set.below(all.length)], all.filter(isMember));
    assert.equal(set.size(all.length), all.filter(isMember).length);
  };
  for (let round = 0; round < 25; round++) {
    const [one, other, end] = [anySet(), anySet(), random.below(all.length)];
    const [some, changed] = [other.below(end), range(3, () => one.clone())];
    changed[0].keepOnly(other);
    changed[1].deleteAll(some);
    changed[2].addAll(some);
    expect(changed[0], (offset) => one.has(offset) && other.has(offset));
    expect(changed[1], (offset) => one.has(offset) && !some.has(offset));
    expect(changed[2], (offset) => one.has(offset) || some.has(offset));
    assert.deepEqual(
      [...one.among(some)],
      [...some].filter((offset) => one.has(offset)),
    );
    assert.equal(one.previous(end), all.findLast((offset) => offset < end && one.has(offset)) ?? -1);
  }
  assert.equal(new OffsetSet().previous(Infinity), -1);
});
