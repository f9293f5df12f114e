import type { Receipt } from '../../storage/log/destination.ts';

/**
 * The exchanges that have been deleted, or have lost a binding, by a change that is not durable yet. A crash would bring
 * the old routes back, so a message that goes to such an exchange is not safe before the change is durable.
 */
export class UnsyncedRemovals {
  /** By name, since an exchange may be made again meanwhile. */
  readonly #exchanges = new Map<string, Promise<void>>();
  #latest: Promise<void> | undefined;

  note(exchange: string, durable: Promise<void>): void {
    if (this.#exchanges.get(exchange) === durable) return;
    this.#exchanges.set(exchange, (this.#latest = durable));
    // A failure is reported by the commit itself.
    durable.then(
      () => this.#exchanges.get(exchange) === durable && this.#exchanges.delete(exchange),
      () => {},
    );
  }

  addTo(receipt: Receipt | undefined, exchange: string): void {
    if (this.#exchanges.size > 0 && this.#exchanges.has(exchange)) receipt?.restOn(this.#latest!);
  }
}
