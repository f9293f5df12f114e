// Steps in a fixed order. A script gives each step's name and its function.
import assert from 'node:assert/strict';
import { DOOR_NAMES, DOORS, STREAM_READERS, TRANSACTIONAL } from '../support/doors/index.ts';
import { answer, beginTransaction, disconnect, endTransaction, publish, read } from './client-steps.ts';
import { compact, OPERATOR_STEPS, rebind, restart, setPolicy } from './operator-steps.ts';
import { SECOND } from './world.ts';

/** Each consumer takes at most this many. */
const PREFETCH = 2000;
/** Longer than a retry waits, and than a message stays out of the archive. */
const PATIENCE_MS = 5 * SECOND;
const MOST_ATTEMPTS = 20;

async function endTransactions(world, commits) {
  for (const transaction of world.transactions) await endTransaction(world, transaction, commits);
}

/** Everything that the broker counts in a place must be deliverable. */
async function empty(world, place, door, verdict, options) {
  const count = async () =>
    place.owed?.size ?? (await world.rig.http('GET', `queues/%2F/${place.name}`)).messages;
  for (let attempts = 0; (await count()) > 0; attempts++) {
    assert.ok(attempts < MOST_ATTEMPTS, `${place.name} has messages that it does not deliver`);
    if (attempts > 0) await world.pass(PATIENCE_MS);
    await world.consumers.add(door, place, PREFETCH, options);
    await answer(world, () => verdict);
    await disconnect(world);
    await world.settle();
  }
}

/** Puts a plain world's messages in every state, and loses some by every cause. */
export function* everyState(world, random) {
  const [watched, alone] = world.services;
  const send = (service, count, more) => [
    `publish to ${service.name}`,
    () => publish(world, service, random, 'amqp', { count, key: 'order.0', expiration: undefined, ...more }),
  ];
  const limits = {
    'max-length': 4,
    'message-ttl': 4 * SECOND,
    'delayed-retry-type': 'all',
    'delayed-retry-min': SECOND,
  };
  const verdicts = ['fail', 'reject'];
  yield ['set limits', () => setPolicy(world, watched, limits)];
  yield send(watched, 6);
  yield ['consume', () => world.consumers.add('amqp', watched, 2).then(() => {})];
  yield ['answer', () => answer(world, () => verdicts.pop())];
  yield ['wait', () => world.pass(PATIENCE_MS)];
  yield [
    'dead-letter',
    () => setPolicy(world, watched, { 'max-length': 2, 'dead-letter-exchange': world.dead.name }),
  ];
  yield send(watched, 3);
  yield ['purge', () => OPERATOR_STEPS.purge.run(world, watched)];
  for (const service of [watched, alone]) {
    yield send(service, 1);
    yield ['rebind', () => rebind(world, service, { patterns: ['refund.#'], force: true, sweep: true })];
    yield send(service, 1, { expiration: SECOND });
  }
  yield ['wait', () => world.pass(PATIENCE_MS)];
  yield ['replay', () => OPERATOR_STEPS.replay.run(world)];
  yield send(alone, 80);
}

/** Sends a message by each protocol to each, in every kind of batch, through compaction, the archive and a backup. */
export function* everyPair(world, random) {
  const { events, streams, session } = world;
  const beginAll = () =>
    TRANSACTIONAL.map((door) => [`begin by ${door}`, () => beginTransaction(world, random, door)]);
  // The messages of a batch have one key, so compaction leaves a part of every batch.
  const publishInEveryWay = async (stream) => {
    for (const door of DOOR_NAMES)
      for (const batch of [undefined, ...DOORS[door].batches])
        await publish(world, stream, random, door, {
          count: 3,
          batch,
          headers: { item: `${door}-${batch}` },
        });
  };
  for (const commits of [true, false]) {
    yield* beginAll();
    yield ['end the transactions', () => endTransactions(world, commits)];
  }
  for (const stream of streams) yield [`publish to ${stream.name}`, () => publishInEveryWay(stream)];
  yield ['compact', () => compact(world)];
  yield ['stop', () => restart(world, 'stop')];
  yield ['begin by pulsar', () => beginTransaction(world, random, 'pulsar', world.latest)];
  for (let times = 0; times < 3; times++) yield ['wait', () => world.pass(PATIENCE_MS)];
  for (const how of ['crash', 'backup']) yield [how, () => restart(world, how)];
  yield ['end the transaction', () => endTransactions(world, true)];
  for (const stream of streams)
    yield [`read ${stream.name}`, () => Promise.all(STREAM_READERS.map((door) => read(world, stream, door)))];
  yield ['forward to the session', () => empty(world, events, 'amqp', 'reject', { forwardsTo: session })];
}

/** Reads the streams, and consumes all that is left. */
export function* emptying(world, random) {
  const { streams, queues, dead } = world;
  yield ['end the transactions', () => endTransactions(world, random.oneIn(2))];
  yield ['disconnect', () => disconnect(world)];
  yield ['make room for dead letters', () => world.rig.http('DELETE', `policies/%2F/${dead.name}`)];
  for (const stream of streams)
    yield [`read ${stream.name}`, () => read(world, stream, random.pick(STREAM_READERS))];
  for (const place of [...streams, ...queues, dead])
    yield [`empty ${place.name}`, () => empty(world, place, random.pick(place.readers), 'ack')];
}
