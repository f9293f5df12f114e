// What clients know for certain, and what a crash has left open.
import assert from 'node:assert/strict';
import { bodies, publish, range } from '../support/amqp.ts';

/** A body says which message it is, and has a length of its own. */
export const bodyOf = (id) => `${id}:`.padEnd(8 + ((id * 97) % 400), String(id % 10));

export function idOf(body) {
  const id = Number.parseInt(body);
  assert.equal(String(body), bodyOf(id), 'a body has changed');
  return id;
}

/** The messages that one place, or several together, must have and may have. */
export class Ledger {
  #next = 0;
  #certain = new Set();
  #possible = new Set();

  get size() {
    return this.#certain.size;
  }

  get ids() {
    return [...this.#certain, ...this.#possible];
  }

  /** `send` resolves once they are confirmed. */
  async add(count, send) {
    const ids = range(count, () => this.#next++);
    for (const id of ids) this.#possible.add(id);
    await send(ids.map(bodyOf), ids);
    for (const id of ids) if (this.#possible.delete(id)) this.#certain.add(id);
  }

  publish(channel, exchange, key, count, options) {
    return this.add(count, (all) => publish(channel, exchange, key, all, options));
  }

  /** `remove` resolves once their removal is durable. */
  async remove(ids, remove) {
    for (const id of ids) if (this.#certain.delete(id)) this.#possible.add(id);
    await remove();
    for (const id of ids) this.#possible.delete(id);
  }

  /** What a recovered broker has is certain from then on. */
  verify(bodies, { inOrder = true } = {}) {
    const ids = bodies.map(idOf);
    const found = new Set(ids);
    assert.deepEqual(
      [...this.#certain].filter((id) => !found.has(id)),
      [],
      'confirmed messages are lost',
    );
    assert.deepEqual(
      ids.filter((id) => !this.#certain.has(id) && !this.#possible.has(id)),
      [],
      'messages came back',
    );
    assert.equal(found.size, ids.length, `a message is there twice: ${ids}`);
    if (inOrder)
      assert.deepEqual(
        ids,
        ids.toSorted((a, b) => a - b),
        'the order has changed',
      );
    this.#certain = found;
    this.#possible.clear();
  }
}

/** One value, such as a policy, which is as it was last set or as it was being set. */
export class Register {
  value;
  #possible;

  constructor(value) {
    this.value = value;
    this.#possible = [value];
  }

  async set(value, change) {
    this.#possible = [this.value, value];
    await change();
    this.#possible = [(this.value = value)];
  }

  verify(found) {
    assert.ok(this.#possible.includes(found), `${found} is not one of ${JSON.stringify(this.#possible)}`);
    this.#possible = [(this.value = found)];
  }
}

/** An ack is durable once a later message to the same journal has been confirmed. */
export function ackDurably(ledger, channel, messages, queue) {
  return ledger.remove(bodies(messages).map(idOf), () => {
    for (const message of messages) channel.ack(message);
    return ledger.publish(channel, '', queue, 1);
  });
}

export const purge = (ledger, channel, queue) => ledger.remove(ledger.ids, () => channel.purgeQueue(queue));
