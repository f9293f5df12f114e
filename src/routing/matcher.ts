import type { FieldTable } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import type { Route, RouteTable, RouteTarget } from './route.ts';

export interface MatcherBinding {
  readonly target: RouteTarget;
  readonly key: string;
  readonly arguments: FieldTable;
}

/** An exchange type. A matcher holds bindings, and says where a message goes. */
export interface Matcher {
  /** The matcher chooses one target for a whole message, so it is not asked about the message's other keys. */
  readonly choosesOne?: boolean;
  /** Throws `RefusedError` for a binding that this type cannot take. */
  add(binding: MatcherBinding): void;
  remove(binding: MatcherBinding): void;
  /** The key to match is `key[start, end)`: the message's routing key, or one of its other keys. */
  match(key: Buffer, start: number, end: number, message: Message): Route;
}

/** Bindings that match the same messages. */
export class BindingGroup {
  readonly #routes: RouteTable;
  readonly #bindings = new Set<MatcherBinding>();
  #route: Route | undefined;

  constructor(routes: RouteTable) {
    this.#routes = routes;
  }

  get isEmpty(): boolean {
    return this.#bindings.size === 0;
  }

  get route(): Route {
    return (this.#route ??= this.#routes.of(Array.from(this.#bindings, (binding) => binding.target)));
  }

  add(binding: MatcherBinding): void {
    this.#bindings.add(binding);
    this.#route = undefined;
  }

  remove(binding: MatcherBinding): void {
    this.#bindings.delete(binding);
    this.#route = undefined;
  }
}
