// Whether a message would reach a queue without the bindings that a rebind replaces: through a further exchange, an
// alternate exchange, or an exchange that the message passes first.
import type { Message } from '../../message/message.ts';
import { type Coverage, type KeyOrShape, PatternIndex } from '../../routing/pattern-index.ts';
import type { RouteTarget } from '../../routing/route.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { Queue } from '../queues/queue.ts';
import { Exchange } from '../topology/exchange.ts';
import { MissedTarget } from '../topology/inbox.ts';

type TargetsOf = (exchange: Exchange) => readonly RouteTarget[];

export class OtherRoutes {
  readonly #findExchange: (name: string) => Exchange | undefined;
  readonly #exchange: Exchange;
  readonly #queue: Queue;
  readonly #exist: boolean;
  /** The exchanges whose bindings lead to the rebound exchange. */
  readonly #upstream: Exchange[];
  readonly #indexes = new Map<Exchange, { patterns: PatternIndex; targets: Map<string, RouteTarget[]> }>();
  #steps = 0;

  constructor(findExchange: (name: string) => Exchange | undefined, exchange: Exchange, queue: Queue) {
    this.#findExchange = findExchange;
    this.#exchange = exchange;
    this.#queue = queue;
    this.#exist = [...queue.incoming].some(({ source }) => source !== exchange);
    const feeding = new Set([exchange]);
    for (const { incoming } of feeding) for (const { source } of incoming) feeding.add(source);
    this.#upstream = [...feeding].slice(1);
  }

  /** For a message that was published to `origin`. */
  carry(origin: Exchange, message: Message): boolean {
    const targetsOf: TargetsOf = ({ matcher }) =>
      [message.routingKey, ...message.otherKeys]
        .flatMap((key) => matcher.match(key, 0, key.length, message).targets)
        .filter((target) => !(target instanceof MissedTarget));
    return this.#reaches([origin], targetsOf, targetsOf);
  }

  /** A census has neither headers nor the exchange that a message came from, so routes that depend on those give `some`. */
  shareOf(row: KeyOrShape): Coverage {
    const sure: TargetsOf = (exchange) => this.#targetsFor(exchange, row, 'all');
    const possible: TargetsOf = (exchange) => this.#targetsFor(exchange, row, 'some');
    if (this.#reaches([this.#exchange], sure, possible)) return 'all';
    return this.#reaches([this.#exchange, ...this.#upstream], possible, sure) ? 'some' : 'none';
  }

  /** A measure of the work done since the last call. */
  takeSteps(): number {
    const steps = this.#steps;
    this.#steps = 0;
    return steps;
  }

  /** An exchange's alternate is followed unless `matchedBy` gives a target. */
  #reaches(origins: readonly Exchange[], followed: TargetsOf, matchedBy: TargetsOf): boolean {
    const reached = new Set<RouteTarget>(this.#exist ? origins : []);
    for (const exchange of reached) {
      if (!(exchange instanceof Exchange)) continue;
      const stays = (target: RouteTarget): boolean => exchange !== this.#exchange || target !== this.#queue;
      for (const target of followed(exchange)) if (stays(target)) reached.add(target);
      const alternate = exchange.alternate === undefined ? undefined : this.#findExchange(exchange.alternate);
      if (alternate !== undefined && !matchedBy(exchange).some(stays)) reached.add(alternate);
    }
    this.#steps += reached.size;
    return reached.has(this.#queue);
  }

  /** The targets that get all of the row's messages or, for `some`, that may get any. */
  #targetsFor(exchange: Exchange, row: KeyOrShape, least: 'all' | 'some'): RouteTarget[] {
    if (!exchange.matchesByKey) {
      const isReached = least === 'some' || exchange.routingType === 'fanout';
      return isReached ? Array.from(exchange.outgoing, ({ target }) => target) : [];
    }
    const { patterns, targets } = this.#indexes.get(exchange) ?? this.#index(exchange);
    return patterns
      .matching(row)
      .filter((pattern) => least === 'some' || patterns.shareOf(row, [pattern]) === 'all')
      .flatMap((pattern) => targets.get(pattern)!);
  }

  #index(exchange: Exchange): { patterns: PatternIndex; targets: Map<string, RouteTarget[]> } {
    const targets = new Map<string, RouteTarget[]>();
    for (const { key, target } of exchange.outgoing) pushTo(targets, key, target);
    const index = { patterns: new PatternIndex(targets.keys(), exchange.routingType === 'topic'), targets };
    this.#indexes.set(exchange, index);
    return index;
  }
}
