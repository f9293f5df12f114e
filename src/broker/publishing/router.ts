import { type Message, MessageFlag } from '../../message/message.ts';
import type { ProducerIdentity } from '../../routing/census/key-traffic.ts';
import { Route, RouteTable } from '../../routing/route.ts';
import { Destination, type Receipt } from '../../storage/log/destination.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import type { HeldLabel } from '../held/held-log.ts';
import type { HeldMessages } from '../held/held-messages.ts';
import { Exchange } from '../topology/exchange.ts';
import { type RouteEndpoint, Inbox, MissedTarget } from '../topology/inbox.ts';
import type { UnsyncedRemovals } from '../topology/unsynced-removals.ts';
import { delayOf } from './delay-header.ts';

/** `refused` means that at least one queue was full. The other queues have their copies. */
export type RoutingOutcome = 'routed' | 'unroutable' | 'refused';

const NO_EXCHANGES: readonly Exchange[] = [];
/** The deletions of this long share the cost of working out the routes again. */
const FORGET_DELETED_MS = 5000;

/** A route's targets, sorted by kind once for all the messages that take the route. */
export class Plan {
  readonly route: Route;
  readonly exchanges: readonly Exchange[];
  readonly inboxes: readonly Inbox[];
  readonly names: readonly string[];
  readonly guarded: readonly Inbox[];
  /** The targets of the queues that would have had the message before they were narrowed, and that now miss it. */
  readonly missedTargets: readonly MissedTarget[];
  /** The route reaches no queue, and a rebind listed the key as dropped for every queue that it used to reach. */
  readonly isListed: boolean;
  /** The logs of the inboxes and of the missed targets together, so that a missed message is a reference and not a copy. */
  readonly destination: Destination;

  constructor(route: Route) {
    const targets = new Set(route.targets);
    this.route = route;
    this.exchanges = route.targets.filter((target) => target instanceof Exchange);
    this.inboxes = route.targets.filter((target) => target instanceof Inbox);
    this.names = this.inboxes.map((inbox) => inbox.name);
    this.guarded = this.inboxes.filter((inbox) => inbox.guard !== undefined);
    this.missedTargets = route.targets
      .filter((target) => target instanceof MissedTarget)
      .filter(({ queue, forListedKeys }) => !targets.has(queue) && !targets.has(forListedKeys ?? queue));
    this.isListed =
      this.inboxes.length === 0 &&
      this.missedTargets.length > 0 &&
      this.missedTargets.every(({ forListedKeys }) => forListedKeys === undefined);
    this.destination = new Destination([...this.inboxes, ...this.missedTargets].map(({ handle }) => handle));
  }
}

/** Takes messages from a virtual host's exchanges to its logs. */
export class Router {
  readonly routes = new RouteTable();
  readonly findExchange: (name: string) => Exchange | undefined;
  readonly #held: HeldMessages;
  readonly #removals: UnsyncedRemovals;
  readonly #forgetting: Wakeup;
  #plans = new WeakMap<Route, Plan>();
  #latestPlan = new Plan(Route.NOWHERE);
  /** The further exchanges that the latest `resolve` went through. */
  #passed = NO_EXCHANGES;

  constructor(
    held: HeldMessages,
    removals: UnsyncedRemovals,
    clock: Clock,
    findExchange: (name: string) => Exchange | undefined,
  ) {
    this.#held = held;
    this.#removals = removals;
    this.findExchange = findExchange;
    this.#forgetting = new Wakeup(clock, () => {
      this.routes.clear();
      this.#latestPlan = new Plan(Route.NOWHERE);
      this.#passed = NO_EXCHANGES;
    });
  }

  /** Like `resolve`, for a message that is really being routed: each exchange on the way counts the message. */
  enter(
    exchange: Exchange,
    message: Message,
    producer: ProducerIdentity,
    receipt: Receipt | undefined,
  ): Plan {
    const plan = this.resolve(exchange, message, receipt);
    exchange.count(message, producer, plan.names);
    const passed = this.#passed;
    for (let i = 0; i < passed.length; i++) passed[i].count(message, producer, plan.names);
    return plan;
  }

  /** Follows bindings to the queues. Each exchange is passed once, so cycles are harmless. */
  resolve(exchange: Exchange, message: Message, receipt?: Receipt): Plan {
    const plan = this.#planOf(this.#match(exchange, message, receipt));
    this.#passed = NO_EXCHANGES;
    if (plan.exchanges.length === 0) return plan;
    const targets = new Set(plan.route.targets).add(exchange);
    for (const next of targets) {
      if (next instanceof Exchange && next !== exchange)
        for (const target of this.#match(next, message, receipt).targets) targets.add(target);
    }
    const reached = [...targets];
    this.#passed = reached.filter(
      (target): target is Exchange => target instanceof Exchange && target !== exchange,
    );
    return this.#planOf(this.routes.of(reached.filter((target) => !(target instanceof Exchange))));
  }

  exchangesPassed(exchange: Exchange, message: Message): readonly Exchange[] {
    this.resolve(exchange, message);
    return this.#passed;
  }

  planFor(endpoints: readonly RouteEndpoint[]): Plan {
    return this.#planOf(this.routes.of(endpoints));
  }

  /** The journals that must sync before the message is safe are added to the receipt. */
  deliver(plan: Plan, message: Message, receipt: Receipt | undefined): RoutingOutcome {
    if (plan.inboxes.length === 0) return 'unroutable';
    if (plan.guarded.length > 0) {
      const full = new Set(plan.guarded.filter((inbox) => !inbox.hasRoomFor(message)));
      if (full.size > 0) {
        const takers = plan.inboxes.filter((inbox) => !full.has(inbox));
        // A message that no queue takes is sent again or set aside, and reaches the missed targets then.
        if (takers.length > 0)
          this.planFor([...takers, ...plan.missedTargets]).destination.append(message, receipt);
        for (const inbox of full) inbox.guard?.refuse(message);
        return 'refused';
      }
    }
    plan.destination.append(message, receipt);
    return 'routed';
  }

  /**
   * For a message that reached no queue, when its publisher is not told. Returns whether the message is held as unroutable.
   * Such a message is never held as missed too, or a replay and an undo would each deliver it. `evenIfTransient` is for a
   * message that was already safe whatever its flag: only the exchange's own setting then keeps it from being held.
   */
  setAside(
    exchangeName: string,
    plan: Plan | undefined,
    message: Message,
    receipt: Receipt | undefined,
    evenIfTransient: boolean,
  ): boolean {
    this.#removals.addTo(receipt, exchangeName);
    const label = this.labelIfHeld(exchangeName, plan, message, evenIfTransient);
    if (label !== undefined) this.#held.hold(label, message, receipt);
    else if (plan?.inboxes.length === 0) plan.destination.append(message, receipt);
    return label !== undefined;
  }

  /** The label under which `setAside` would hold the message. */
  labelIfHeld(
    exchangeName: string,
    plan: Plan | undefined,
    message: Message,
    evenIfTransient: boolean,
  ): HeldLabel | undefined {
    const isWorthHolding = evenIfTransient || (message.flags & MessageFlag.transient) === 0;
    const exchange = this.findExchange(exchangeName);
    if (!(exchange?.holdsUnroutable ?? isWorthHolding)) return undefined;
    // Dead letters, delayed messages and a link's messages are meant for a queue, whatever their exchange.
    const isUnheard =
      exchange?.isBroadcast && !plan?.missedTargets.length && !evenIfTransient && message.recentDeaths === 0;
    const variant = isUnheard ? 'broadcast' : plan?.isListed ? 'listed' : undefined;
    return { reason: 'unroutable', exchange: exchangeName, queue: undefined, variant };
  }

  /** Call this when a queue has gained or lost its guard. */
  forgetPlans(): void {
    this.#plans = new WeakMap();
    this.#latestPlan = new Plan(Route.NOWHERE);
  }

  /** Call this when a queue or an exchange has gone. Remembered routes would keep it in memory, with all its indexes. */
  noteDeletion(): void {
    this.#forgetting.within(FORGET_DELETED_MS);
  }

  close(): void {
    this.#forgetting.stop();
  }

  #match(exchange: Exchange, message: Message, receipt: Receipt | undefined): Route {
    const { name, matcher, delayed, alternate } = exchange;
    this.#removals.addTo(receipt, name);
    if (delayed !== undefined && delayOf(message) > 0) return delayed.route;
    let route = matcher.match(message.keyBytes, message.keyStart, message.keyEnd, message);
    const { otherKeys } = message;
    if (otherKeys.length > 0 && !matcher.choosesOne) {
      route = this.routes.union([
        route,
        ...otherKeys.map((key) => matcher.match(key, 0, key.length, message)),
      ]);
    }
    if (alternate === undefined) return route;
    const { inboxes, exchanges } = this.#planOf(route);
    if (inboxes.length + exchanges.length > 0) return route;
    const fallback = this.findExchange(alternate);
    this.#removals.addTo(receipt, alternate);
    return fallback === undefined ? route : this.routes.union([route, fallback.route]);
  }

  #planOf(route: Route): Plan {
    if (this.#latestPlan.route === route) return this.#latestPlan;
    let plan = this.#plans.get(route);
    if (plan === undefined) this.#plans.set(route, (plan = new Plan(route)));
    return (this.#latestPlan = plan);
  }
}
