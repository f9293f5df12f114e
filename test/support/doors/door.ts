import assert from 'node:assert/strict';
import { until } from '../amqp.ts';

export const DEFAULT_EXCHANGE = 'amq.topic';

export const withoutUndefined = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined));

/** A subclass has `isClosed`, and `arrivals()`, which resolves with the deliveries since its last call. */
export class Door {
  static routes = true;
  static batches = [];
  #waiting = [];

  async received() {
    return [...this.#waiting.splice(0), ...(await this.arrivals())];
  }

  async take(count) {
    await until(async () => this.#waiting.push(...(await this.arrivals())) >= count || this.isClosed, 30_000);
    assert.ok(this.#waiting.length >= count, 'the connection has closed');
    return this.#waiting.splice(0, count);
  }
}

/** Takes the matching items out of a raw client's inbox. */
export function extract(inbox, matches) {
  const [found, others] = [inbox.filter(matches), inbox.filter((each) => !matches(each))];
  inbox.splice(0, Infinity, ...others);
  return found;
}
