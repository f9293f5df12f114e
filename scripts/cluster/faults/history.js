import { once } from 'node:events';
import { createWriteStream } from 'node:fs';

/** Milliseconds on the monotonic clock, which all processes of a machine share. */
export const now = () => Number(process.hrtime.bigint() / 1000n) / 1000;

/**
 * Writes the events of a run, which ../checker/history.js describes. It also keeps what the run needs in order to
 * know when to go on; the verdict is the checker's alone.
 */
export class History {
  /** When a subscription last got a message that was new to it. */
  newsAt = 0;
  #file;
  #lanes = new Map();
  #sent = new Map();
  /** By machine, lane and door, when the latest confirmed message was sent. */
  #confirmedUpTo = new Map();
  #delivered = new Set();
  #owed = new Set();

  constructor(path) {
    this.#file = createWriteStream(path);
  }

  get owedCount() {
    return this.#owed.size;
  }

  record(type, fields) {
    const event = { at: now(), type, ...fields };
    if (this.#file.writable) this.#file.write(`${JSON.stringify(event)}\n`);
    if (type === 'lane') this.#lanes.set(event.lane, event);
    else if (type === 'send') this.#sent.set(event.id, event);
    else if (type === 'confirm') this.#noteConfirm(event);
    else if (type === 'deliver') this.#noteDelivery(event);
    return event.at;
  }

  /** The publishers, as `machine/lane/door`, that have no confirm for anything sent after `since`. */
  stalled(machines, lanes, since) {
    return machines
      .flatMap(({ name }) =>
        lanes.flatMap(({ lane, doors }) => doors.map((door) => `${name}/${lane}/${door}`)),
      )
      .filter((publisher) => !(this.#confirmedUpTo.get(publisher) > since));
  }

  async close() {
    await once(this.#file.end(), 'close');
  }

  #noteConfirm({ id }) {
    const { machine, lane, door, at } = this.#sent.get(id);
    this.#confirmedUpTo.set(`${machine}/${lane}/${door}`, at);
    for (const { name } of this.#lanes.get(lane).subscriptions) {
      const debt = this.#debt(name, id);
      if (!this.#delivered.has(debt)) this.#owed.add(debt);
    }
  }

  #noteDelivery({ subscription, id, at }) {
    const debt = this.#debt(subscription, id);
    if (!this.#delivered.has(debt)) this.newsAt = at;
    this.#delivered.add(debt);
    this.#owed.delete(debt);
  }

  /** A compacted lane owes a subscription only one message of each key. */
  #debt(subscription, id) {
    const { lane, key } = this.#sent.get(id) ?? {};
    return `${subscription} ${this.#lanes.get(lane)?.isCompacted ? key : id}`;
  }
}
