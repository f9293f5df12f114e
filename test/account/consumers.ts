// The consumers that are connected, and the deliveries that they hold.
import assert from 'node:assert/strict';

export const idOf = (body) => Number.parseInt(body);

/** The one key that a stream's subscription gives to its dead letters. */
const deadLetterKey = ({ word }) => `order.0.${word}`;

/** Checks a delivery against what was published, and returns the latter. */
export function recognise({ confirmed, evidence }, door, { body, key, headers }) {
  const sent = confirmed.get(idOf(body));
  assert.ok(sent, `message ${idOf(body)} was not confirmed, yet was delivered`);
  assert.deepEqual(
    [String(body), headers.item],
    [sent.body, sent.headers.item],
    `by ${door}, from ${sent.door}`,
  );
  // The stream protocol has no keys.
  if (door !== 'stream' && sent.door !== 'stream') assert.ok([sent.key, sent.laterKey].includes(key), key);
  evidence.note(`${sent.door} to ${door}`);
  if (sent.batch) evidence.note(`${sent.door} ${sent.batch}`);
  return sent;
}

export class Consumers {
  static SUBSCRIPTION = 'workers';
  /** By id, the `delivery` and the `consumer` of each message that a client has yet to answer. */
  unanswered = new Map();
  /** Each has its `door`, `client` and `place`. On a stream, what it rejects goes to the place `forwardsTo`. */
  #all = new Set();
  /** The places that have had a consumer since the broker started. */
  opened = new Set();
  #world;

  constructor(world) {
    this.#world = world;
  }

  get all() {
    return [...this.#all];
  }

  get clients() {
    return this.all.map(({ client }) => client);
  }

  heldBy(consumer) {
    return [...this.unanswered].filter(([, held]) => held.consumer === consumer).map(([id]) => id);
  }

  heldIn(place) {
    return this.all.flatMap((consumer) => (consumer.place === place ? this.heldBy(consumer) : []));
  }

  /** A new consumer takes about `count` messages. It goes on receiving only if its protocol cannot pause. */
  async add(door, place, count, { forwardsTo, isTransactional } = {}) {
    // A session has one connection, and a subscription's consumers must agree on its arguments.
    for (const other of this.all)
      if (other.place === place && (door === 'mqtt' || other.forwardsTo !== forwardsTo))
        await this.close(other);
    const client = await this.#world.connect(door);
    if (isTransactional) await client.begin();
    const subscription = {
      'x-subscription': Consumers.SUBSCRIPTION,
      ...(forwardsTo && {
        'x-dead-letter-exchange': 'amq.topic',
        'x-dead-letter-routing-key': deadLetterKey(forwardsTo),
      }),
    };
    await client.consume(place.name, count, place.log && subscription);
    await client.sync();
    const consumer = { door, client, place, forwardsTo, isTransactional, isPaused: false };
    this.#all.add(consumer);
    this.opened.add(place);
    await this.#world.settle();
    if (client.pause === undefined) return consumer;
    await client.pause();
    return Object.assign(consumer, { isPaused: true });
  }

  async gather() {
    const receiving = this.all.filter(({ isPaused }) => !isPaused);
    await Promise.all(receiving.map(({ client }) => client.sync()));
    for (const consumer of receiving)
      for (const delivery of await consumer.client.received()) this.#accept(consumer, delivery);
  }

  async answer(id, verdict) {
    const { consumer, delivery } = this.unanswered.get(id);
    const { place, forwardsTo } = consumer;
    await delivery.answer(verdict);
    this.unanswered.delete(id);
    if (verdict === 'ack') return this.noteAck(place, id);
    if (verdict !== 'reject' || !place.owed?.delete(id) || forwardsTo === undefined) return;
    this.#world.confirmed.get(id).laterKey = deadLetterKey(forwardsTo);
    this.#world.evidence.note('dead letter of a subscription');
  }

  /** An ack of a message that compaction has removed changes nothing. */
  noteAck(place, id) {
    if (place.owed?.delete(id) ?? true) this.#world.acked.add(id);
  }

  /** The broker takes back what the consumer has not answered. */
  async close(consumer) {
    await consumer.client.close();
    this.#forget(consumer);
  }

  forgetAll() {
    this.opened.clear();
    for (const consumer of this.all) this.#forget(consumer);
  }

  /** Only Pulsar's transactions outlive their connection. */
  #forget(consumer) {
    const { transactions } = this.#world;
    for (const id of this.heldBy(consumer)) this.unanswered.delete(id);
    this.#all.delete(consumer);
    for (const each of transactions)
      if (each.consumer === consumer && each.door !== 'pulsar') transactions.delete(each);
  }

  #accept(consumer, delivery) {
    const world = this.#world;
    const { place, door } = consumer;
    const { id, expiresAt } = recognise(world, door, delivery);
    assert.ok(!this.unanswered.has(id) && !world.acked.has(id), `message ${id} was delivered twice`);
    for (const { acks } of world.transactions)
      assert.ok(!acks.includes(id), `message ${id} is acked in a transaction`);
    assert.ok(place.owed?.has(id) ?? true, `the subscription was not owed message ${id}`);
    if (place !== world.dead) assert.ok(world.clock.now() <= expiresAt, `message ${id} had expired`);
    this.unanswered.set(id, { consumer, delivery });
  }
}
