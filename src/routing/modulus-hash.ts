import type { Message } from '../message/message.ts';
import { hashBinaries } from './erlang-hash.ts';
import type { Matcher, MatcherBinding } from './matcher.ts';
import { Route } from './route.ts';

/**
 * Sends each routing key to one binding, by its hash modulo the number of bindings. The hash and the order of the
 * bindings are RabbitMQ's, so a key keeps its queue when an application moves between the brokers.
 */
export class ModulusHashMatcher implements Matcher {
  readonly choosesOne = true;
  readonly #bindings = new Set<MatcherBinding>();
  #routes: Route[] | undefined;

  add(binding: MatcherBinding): void {
    this.#bindings.add(binding);
    this.#routes = undefined;
  }

  remove(binding: MatcherBinding): void {
    this.#bindings.delete(binding);
    this.#routes = undefined;
  }

  match(_key: Buffer, _start: number, _end: number, { routingKey, otherKeys }: Message): Route {
    const routes = (this.#routes ??= this.#sortRoutes());
    return routes.length === 0 ? Route.NOWHERE : routes[hashBinaries(routingKey, otherKeys) % routes.length];
  }

  /** Exchanges come before queues, and names are in the order of their bytes. */
  #sortRoutes(): Route[] {
    return Array.from(this.#bindings, ({ target: { kind, name, route } }) => ({
      order: Buffer.from(`${kind} ${name}`),
      route,
    }))
      .sort((a, b) => a.order.compare(b.order))
      .map(({ route }) => route);
  }
}
