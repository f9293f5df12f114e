import { preconditionFailed } from '../support/errors.ts';
import type { Matcher, MatcherBinding } from './matcher.ts';
import { Route } from './route.ts';

/** Sends each message to one target, chosen at random from those on this node. */
export class LocalRandomMatcher implements Matcher {
  readonly choosesOne = true;
  readonly #bindings = new Set<MatcherBinding>();
  /** A queue that moves is bound afresh, which clears this. */
  #local: Route[] | undefined;

  add(binding: MatcherBinding): void {
    if (binding.key !== '')
      throw preconditionFailed(`Non empty binding '${binding.key}' key not permitted`, 'routing_key');
    this.#bindings.add(binding);
    this.#local = undefined;
  }

  remove(binding: MatcherBinding): void {
    this.#bindings.delete(binding);
    this.#local = undefined;
  }

  match(): Route {
    const local = (this.#local ??= this.#findLocal());
    return local.at(Math.floor(Math.random() * local.length)) ?? Route.NOWHERE;
  }

  #findLocal(): Route[] {
    const targets = new Set(Array.from(this.#bindings, ({ target }) => target));
    return [...targets].filter(({ isHere }) => isHere !== false).map(({ route }) => route);
  }
}
