import type { Slot } from '../../broker/cluster/shared-counts.ts';
import { type Connections, nameOf } from '../../broker/connections.ts';
import type { Session } from '../../broker/session.ts';

/** Counts one connection's channels against its user's limit, and tells of them on the event exchange. */
export class ChannelSlots {
  readonly #session: Session;
  readonly #connections: Connections;
  readonly #slots = new Map<number, Slot>();

  constructor(session: Session, connections: Connections) {
    this.#session = session;
    this.#connections = connections;
  }

  /** Await the result, which rejects if the user has too many channels in the whole cluster. */
  add(number: number): Promise<void> | undefined {
    const slot = this.#connections.addChannel(this.#session.rights.principal);
    this.#slots.set(number, slot);
    this.#announce('channel.created', number);
    return slot.admitted;
  }

  remove(number: number): void {
    const slot = this.#slots.get(number);
    if (slot === undefined) return;
    this.#slots.delete(number);
    this.#connections.removeChannel(slot);
    this.#announce('channel.closed', number);
  }

  #announce(routingKey: string, number: number): void {
    const { events, connection } = this.#session;
    events.announce(routingKey, () => ({ number, name: `${nameOf(connection!)} (${number})` }));
  }
}
