// Retention, seeking by time and lag, to the millisecond.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { measureLag } from '../../src/delivery/lag.ts';
import { PLAIN_RULES } from '../../src/delivery/rules.ts';
import { Stream } from '../../src/delivery/stream.ts';
import { range } from '../support/amqp.ts';
import { attach, Rig, TINY_SIZES } from './rig.ts';

const SECOND = 1000;

/** A stream that got a message every second. A second has passed since the last. */
async function openStream(t, count, limits = {}) {
  const rig = new Rig({ sizes: TINY_SIZES });
  const scene = { rig, clock: rig.clock, began: rig.clock.now() };
  scene.start = async () => {
    await rig.start();
    scene.stream = new Stream(rig.log, { maxAgeMs: Infinity, maxBytes: Infinity, ...limits }, rig.host());
  };
  scene.stop = () => {
    scene.stream.close();
    return rig.stop();
  };
  await scene.start();
  t.after(scene.stop);
  for (let i = 0; i < count; i++) {
    rig.publish({ body: 'x'.repeat(50) });
    await rig.clock.pass(SECOND);
  }
  return scene;
}

test('seeking by time finds the first message that arrived then or later, also after a restart', async (t) => {
  const scene = await openStream(t, 60);
  const locateAll = (shift) =>
    Promise.all(range(61, (i) => scene.stream.locate({ time: scene.began + i * SECOND + shift })));
  assert.deepEqual(await locateAll(0), range(61));
  await scene.stop();
  await scene.start();
  assert.deepEqual(await locateAll(0), range(61));
  assert.deepEqual(await locateAll(1), [...range(60, (i) => i + 1), 60]);
});

test('an idle stream lets each message go when it reaches the maximum age', async (t) => {
  const { rig, clock, stream } = await openStream(t, 20, { maxAgeMs: 30 * SECOND });
  await clock.pass(9 * SECOND);
  for (const offset of range(20)) {
    await clock.pass(SECOND - 1);
    assert.equal(rig.log.start, offset);
    await clock.pass(1);
    assert.equal(rig.log.start, offset + 1);
  }
  assert.equal(stream.size, 0);
});

test('time spent stopped counts toward the age, and what a cursor missed is remembered', async (t) => {
  const scene = await openStream(t, 20, { maxAgeMs: 30 * SECOND });
  const { rig, clock } = scene;
  scene.stream.placeCursor('slow', 0, true).ack(2);
  for (const [stoppedSeconds, lag] of [
    [15, { offset: 6, lag: 14, lagSeconds: 29, missed: 5 }],
    [60, { offset: 20, lag: 0, lagSeconds: 0, missed: 19 }],
  ]) {
    await scene.stop();
    await clock.pass(stoppedSeconds * SECOND);
    await scene.start();
    await clock.settle();
    assert.deepEqual(await measureLag(rig.log, rig.log.cursor('slow'), clock), lag);
  }
});

test('a reader whose place is taken by retention before it has begun starts at the oldest message', async (t) => {
  const { rig, clock, stream } = await openStream(t, 20, { maxAgeMs: 30 * SECOND });
  const cursor = stream.placeCursor('', 0, false);
  await clock.pass(25 * SECOND);
  const { offsets } = attach(stream.open(cursor, PLAIN_RULES, rig.host()));
  await clock.settle();
  assert.deepEqual(offsets, [16, 17, 18, 19]);
});

test('a held message that retention takes is missed unless it is acked, even if no answer ever comes', async (t) => {
  const scene = await openStream(t, 5, { maxAgeMs: 30 * SECOND });
  const { rig, clock, stream } = scene;
  const missed = () => rig.log.cursor('held').missed;
  const consumer = attach(stream.open(stream.placeCursor('held', 0, true), PLAIN_RULES, rig.host()));
  await clock.pass(60 * SECOND);
  assert.deepEqual([stream.size, missed()], [0, 0]);
  consumer.ack(0);
  consumer.requeue(1, false);
  consumer.reject(2);
  assert.equal(missed(), 2);
  await scene.stop();
  await scene.start();
  assert.equal(missed(), 4);
});
