// The steps that end every round. They use whatever chance may have left out, and then empty the broker.
import assert from 'node:assert/strict';
import { DOOR_NAMES, DOORS, STREAM_READERS, TRANSACTIONAL } from '../support/doors/index.ts';
import { answer, beginTransaction, disconnect, endTransaction, publish, read } from './client-steps.ts';
import { compact } from './operator-steps.ts';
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
  const count = async () => place.owed?.size ?? (await world.rig.http('GET', `queues/%2F/${place.name}`)).messages;
  for (let attempts = 0; (await count()) > 0; attempts++) {
    assert.ok(attempts < MOST_ATTEMPTS, `${place.name} has messages that it does not deliver`);
    if (attempts > 0) await world.pass(PATIENCE_MS);
    await world.consumers.add(door, place, PREFETCH, options);
    await answer(world, () => verdict);
    await disconnect(world);
    await world.settle();
  }
}

/** Gives the name of each step, and its function. */
export function* closingSteps(world, random) {
  const { events, latest, session, dead, services } = world;
  for (const commits of [true, false]) {
    for (const door of TRANSACTIONAL) yield [`begin by ${door}`, () => beginTransaction(world, random, door)];
    yield ['end the transactions', () => endTransactions(world, commits)];
  }
  yield ['disconnect', () => disconnect(world)];
  yield ['lift the limits of the session', () => world.rig.http('DELETE', `policies/%2F/${session.name}`)];
  for (const stream of [events, latest])
    yield [
      `publish to ${stream.name} in every way`,
      async () => {
        for (const door of DOOR_NAMES)
          for (const batch of [undefined, ...DOORS[door].batches]) await publish(world, stream, random, door, batch);
      },
    ];
  yield ['compact', () => compact(world)];
  for (let times = 0; times < 3; times++) yield ['wait', () => world.pass(PATIENCE_MS)];
  for (const stream of [events, latest])
    yield [
      `read ${stream.name} by every door`,
      () => Promise.all(STREAM_READERS.map((door) => read(world, stream, door))),
    ];
  yield ['forward events to the session', () => empty(world, events, 'amqp', 'reject', { forwardsTo: session })];
  // The services' dead letters may be waiting for room.
  for (const place of [latest, dead, session, ...services, dead])
    yield [`empty ${place.name}`, () => empty(world, place, random.pick(place.readers), 'ack')];
}
