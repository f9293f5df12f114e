import type { Binding, Exchange } from '../topology/exchange.ts';
import { bindingOperation, exchangeOperation } from './actions.ts';
import { type Actor, type Events, INTERNAL_USER } from './events.ts';

interface Host {
  readonly name: string;
  readonly events: Events;
  readonly exchanges: { get(name: string): Exchange | undefined };
}

/**
 * What may go together with a deleted queue, exchange or binding: its bindings, and the auto-delete exchanges that those
 * leave unused. Make this before the deletion, on the node that was asked, since every node carries the deletion out.
 */
export class Cascade {
  readonly #host: Host;
  readonly #subject: object;
  readonly #bindings: Set<Binding>;
  readonly #exchanges = new Set<Exchange>();

  constructor(host: Host, subject: object, bindings: Iterable<Binding>) {
    this.#host = host;
    this.#subject = subject;
    this.#bindings = new Set(bindings);
    for (const { source } of this.#bindings) {
      if (!source.definition.autoDelete || source === subject || this.#exchanges.has(source)) continue;
      this.#exchanges.add(source);
      for (const binding of source.incoming) this.#bindings.add(binding);
    }
  }

  /** Call this after the deletion. The bindings are only announced, since the trail's entry implies them. */
  record(actor: Actor): void {
    const { name: vhost, events, exchanges } = this.#host;
    for (const binding of events.feed?.isBound ? this.#bindings : []) {
      if (binding === this.#subject || binding.source.findBinding(binding) !== undefined) continue;
      events.announce('binding.deleted', () => ({
        ...bindingOperation('binding.remove', binding).fields,
        vhost,
        user_who_performed_action: actor.user || INTERNAL_USER,
      }));
    }
    for (const exchange of this.#exchanges) {
      if (exchanges.get(exchange.name) === exchange) continue;
      const operation = exchangeOperation('exchange.delete', exchange.definition);
      events.record(actor, { ...operation, fields: { ...operation.fields, vhost } });
    }
  }
}
