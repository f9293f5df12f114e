// What clients do, through each door.
import assert from 'node:assert/strict';
import { onlyArchived } from '../faults/evidence.ts';
import { range } from '../support/amqp.ts';
import { DOOR_NAMES, DOORS, STREAM_READERS, TRANSACTIONAL } from '../support/doors/index.ts';
import { idOf, recognise } from './consumers.ts';
import { SECOND } from './world.ts';

export const KINDS = ['order', 'refund', 'catalog'];
const MOST_CONSUMERS = 5;
const MOST_TRANSACTIONS = 3;

const reaches = (door, place) => DOORS[door].routes || place.type === 'stream';
const randomKey = (random, { word }) => `${random.pick(KINDS)}.${random.below(3)}.${word}`;

function compose(world, door, random, more) {
  const id = ++world.lastId;
  const body = String(id).padEnd(5 + random.below(40));
  return { id, door, body, headers: { item: `item-${random.below(8)}` }, ...more };
}

/** A service has an exchange of its own, which MQTT reaches through `amq.topic`. */
const addressOf = (world, place) => ({
  stream: place.name,
  exchange: world.services.includes(place) ? place.name : undefined,
});

/** `fields` take the place of the messages' random ones. */
export async function publish(world, place, random, door, { count = 1 + random.below(12), ...fields }) {
  const { batch } = fields;
  const messages = range(count, () =>
    compose(world, door, random, {
      key: randomKey(random, place),
      expiration: place.type !== 'stream' && random.oneIn(4) ? (2 + random.below(20)) * SECOND : undefined,
      priority: random.oneIn(8) ? random.below(9) : undefined,
      ...fields,
    }),
  );
  const outcomes = await (await world.publisher(door)).send(addressOf(world, place), messages, { batch });
  world.confirm(
    place,
    messages.filter((_, index) => outcomes[index]),
  );
  if (outcomes.includes(false)) world.evidence.note('refused');
  return { door, batch, ids: messages.map(({ id }, index) => (outcomes[index] ? id : -id)) };
}

const randomBatch = (random, door) => random.pick([undefined, ...DOORS[door].batches]);

function publishByAny(world, place, random) {
  const door = random.pick(DOOR_NAMES.filter((each) => reaches(each, place)));
  return publish(world, place, random, door, { batch: randomBatch(random, door) });
}

async function consume(world, place, random) {
  const { consumers } = world;
  if (consumers.all.length >= MOST_CONSUMERS) await consumers.close(random.pick(consumers.all));
  const door = random.pick(place.readers);
  const forwards = place.type === 'stream' && door !== 'pulsar' && random.oneIn(2);
  // A dead letter that a full queue refuses and its bystander takes has gone from the model, but was not dropped.
  const targets = world.queues.filter(({ hasBystander }) => !hasBystander);
  const forwardsTo = forwards ? random.pick(targets) : undefined;
  const consumer = await consumers.add(door, place, 1 + random.below(6), { forwardsTo });
  return { door, forwardsTo: forwardsTo?.name, ids: consumers.heldBy(consumer) };
}

/** `choose` gives the verdict, of those that the consumer's door has, or else `keep`. */
export async function answer({ consumers }, choose) {
  const answers = [];
  for (const consumer of consumers.all.filter(({ isTransactional }) => !isTransactional)) {
    const ids = consumers.heldBy(consumer);
    for (const id of ids) {
      const verdict = choose(consumer);
      if (!DOORS[consumer.door].verdicts.includes(verdict)) continue;
      answers.push(`${verdict} ${id}`);
      await consumers.answer(id, verdict);
    }
    if (ids.length > 0) await consumer.client.sync();
    if (consumer.isPaused && consumers.heldBy(consumer).length === 0) await consumers.close(consumer);
  }
  return answers;
}

/** A passing reader gets all that the stream keeps, in order. */
export async function read(world, stream, door) {
  const kept = stream.log.filter((id) => !stream.removed.has(id));
  const isArchived = onlyArchived(world.rig, stream.name);
  const client = await world.connect(door);
  await client.consume(stream.name, 2000, { 'x-stream-offset': 'first' });
  const deliveries = await client.take(kept.length);
  await client.sync();
  assert.deepEqual(
    [...deliveries, ...(await client.received())].map(({ body }) => idOf(body)),
    kept,
    `by ${door}`,
  );
  for (const delivery of deliveries) {
    const { id } = recognise(world, door, delivery);
    if (isArchived(stream.log.indexOf(id))) world.evidence.note(`archive to ${door}`);
  }
  if (stream.removed.size > 0) world.evidence.note(`compacted stream to ${door}`);
  await client.close();
  return door;
}

/** Acks some messages and sends others, none of which may show until the commit. */
export async function beginTransaction(world, random, door, source) {
  source ??= random.pick(world.places.filter(({ readers }) => readers.includes(door)));
  const target = random.pick(world.places.filter((place) => reaches(door, place)));
  const consumer = await world.consumers.add(door, source, 1 + random.below(4), { isTransactional: true });
  const acks = world.consumers.heldBy(consumer).filter(() => !random.oneIn(4));
  for (const id of acks) await world.consumers.unanswered.get(id).delivery.answer('ack');
  // With one key, a full queue refuses all of the messages or none.
  const [key, batch] = [randomKey(random, target), randomBatch(random, door)];
  const messages = range(1 + random.below(4), () => compose(world, door, random, { key, batch }));
  await consumer.client.send(addressOf(world, target), messages, { batch });
  await consumer.client.sync();
  world.transactions.add({ door, consumer, acks, target, messages });
  return { door, source: source.name, acks, target: target.name, sends: messages.map(({ id }) => id) };
}

export async function endTransaction(world, transaction, commits) {
  const { consumers, evidence } = world;
  const { door, consumer, acks, target, messages } = transaction;
  const isConnected = consumers.all.includes(consumer);
  const client = isConnected
    ? consumer.client
    : Object.assign(await world.connect(door), { transaction: consumer.client.transaction });
  if (!commits) await client.abort();
  const isCommitted = commits && (await client.commit());
  world.transactions.delete(transaction);
  await (isConnected ? consumers.close(consumer) : client.close());
  if (isCommitted) {
    world.confirm(target, messages);
    for (const id of acks) consumers.noteAck(consumer.place, id);
  }
  const outcome = isCommitted ? 'commit' : commits ? 'refused commit' : 'abort';
  evidence.note(`${outcome} by ${door}`);
  if (!isConnected) evidence.note('transaction that outlived its connection');
  return { door, outcome, sends: messages.map(({ id }) => id) };
}

function endAnyTransaction(world, _, random) {
  const transaction = random.pick([...world.transactions]);
  return transaction && endTransaction(world, transaction, !random.oneIn(3));
}

export async function disconnect({ consumers }, chosen = consumers.all) {
  for (const consumer of chosen) await consumers.close(consumer);
  return chosen.map(({ door, place }) => `${door} ${place.name}`);
}

const VERDICTS = ['ack', 'fail', 'fail', 'return', 'reject', 'keep'];

export const CLIENT_STEPS = {
  publish: { weight: 9, on: 'services', run: publishByAny },
  'publish anywhere': { weight: 8, on: 'places', run: publishByAny },
  consume: { weight: 9, on: 'places', run: consume },
  'consume dead letters': { weight: 1, run: (world, _, random) => consume(world, world.dead, random) },
  answer: {
    weight: 6,
    run: (world, _, random) =>
      answer(world, ({ place }) => (place === world.dead ? 'ack' : random.pick(VERDICTS))),
  },
  read: {
    weight: 2,
    on: 'streams',
    mayLose: [],
    run: (world, stream, random) => read(world, stream, random.pick(STREAM_READERS)),
  },
  'begin a transaction': {
    weight: 3,
    run: (world, _, random) =>
      world.transactions.size < MOST_TRANSACTIONS &&
      beginTransaction(world, random, random.pick(TRANSACTIONAL)),
  },
  'end a transaction': { weight: 3, run: endAnyTransaction },
  disconnect: {
    weight: 1,
    run: (world, _, random) =>
      disconnect(
        world,
        world.consumers.all.filter(() => random.oneIn(2)),
      ),
  },
};
