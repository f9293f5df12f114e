const MARK = /soak#(\d+)#/g;
/** Large enough that the journals fill and are freed several times in an hour, at a modest rate of messages. */
const BODY_SIZES = [100, 200, 1000, 30_000];

/** Knows which readers each message has yet to reach. A body begins with its number, so any protocol can carry it. */
export class Ledger {
  confirmed = 0;
  arrivals = 0;
  /** Deliveries of messages whose transaction was not committed. */
  uncommittedArrivals = 0;
  #lastId = 0;
  #awaited = new Map();
  #uncommitted = new Set();

  /**
   * `publish` is given `count` bodies, and resolves when the broker has confirmed them. Resolves then too, with
   * `arrived`, a promise that every reader has had them.
   */
  async send(readers, count, publish) {
    const messages = Array.from({ length: count }, () => ({ id: ++this.#lastId, readers: new Set(readers) }));
    const arrived = Promise.all(messages.map((message) => new Promise((done) => (message.onArrived = done))));
    for (const message of messages) this.#awaited.set(message.id, message);
    await publish(messages.map(({ id }) => bodyOf(id)));
    for (const message of messages) message.isConfirmed = true;
    this.confirmed += count;
    return { arrived };
  }

  /** Like `send` to one reader, but also waits for the arrivals. */
  async roundTrip(reader, count, publish) {
    await (
      await this.send([reader], count, publish)
    ).arrived;
  }

  /** A body that must never arrive. */
  uncommittedBody() {
    this.#uncommitted.add(++this.#lastId);
    return bodyOf(this.#lastId);
  }

  /** `bytes` may hold any number of bodies, in any uncompressed encoding. */
  receive(reader, bytes) {
    for (const [, digits] of Buffer.from(bytes).toString('latin1').matchAll(MARK)) {
      const id = Number(digits);
      if (this.#uncommitted.has(id)) this.uncommittedArrivals++;
      const message = this.#awaited.get(id);
      if (!message?.readers.delete(reader)) continue;
      this.arrivals++;
      if (message.readers.size > 0) continue;
      this.#awaited.delete(id);
      message.onArrived();
    }
  }

  /** The confirmed messages that have not reached all their readers. */
  missing() {
    return [...this.#awaited.values()].filter(({ isConfirmed }) => isConfirmed);
  }
}

const bodyOf = (id) => Buffer.from(`soak#${id}#`.padEnd(BODY_SIZES[id % BODY_SIZES.length], 'x'));
