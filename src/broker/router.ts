import { type Message, MessageFlag } from '../message/message.ts';
import { Route, RouteTable } from '../routing/route.ts';
import { Destination, type Receipt } from '../storage/destination.ts';
import { delayOf } from './delayed-messages.ts';
import { Exchange } from './exchange.ts';
import { Inbox } from './inbox.ts';

/** `refused` means that at least one queue was full. The others have their copy. */
export type Outcome = 'routed' | 'unroutable' | 'refused';

/** What a route amounts to, worked out once. */
export class Plan {
  readonly route: Route;
  readonly exchanges: readonly Exchange[];
  readonly inboxes: readonly Inbox[];
  readonly guarded: readonly Inbox[];
  readonly destination: Destination;

  constructor(route: Route) {
    this.route = route;
    this.exchanges = route.targets.filter((target) => target instanceof Exchange);
    this.inboxes = route.targets.filter((target) => target instanceof Inbox);
    this.guarded = this.inboxes.filter((inbox) => inbox.guard !== undefined);
    this.destination = new Destination(this.inboxes.map((inbox) => inbox.log));
  }
}

/** Takes messages from a virtual host's exchanges to its logs. */
export class Router {
  readonly routes = new RouteTable();
  readonly #findExchange: (name: string) => Exchange | undefined;
  #plans = new WeakMap<Route, Plan>();
  #latestPlan = new Plan(Route.NOWHERE);

  constructor(findExchange: (name: string) => Exchange | undefined) {
    this.#findExchange = findExchange;
  }

  /** The journals that must sync before the message is safe are added to the receipt. */
  publish(exchange: Exchange, message: Message, receipt: Receipt | undefined): Outcome {
    const outcome = this.deliver(this.resolve(exchange, message), message, receipt);
    exchange.traffic.publish_in++;
    if (outcome !== 'unroutable') exchange.traffic.publish_out++;
    return outcome;
  }

  /** For when a queue has gained or lost its guard. */
  forgetPlans(): void {
    this.#plans = new WeakMap();
    this.#latestPlan = new Plan(Route.NOWHERE);
  }

  /** Follows bindings to the queues. Each exchange is passed once, so cycles are harmless. */
  resolve(exchange: Exchange, message: Message): Plan {
    const plan = this.#planOf(this.#match(exchange, message));
    if (plan.exchanges.length === 0) return plan;
    const inboxes = [...plan.inboxes];
    const passed = new Set([exchange, ...plan.exchanges]);
    for (const next of passed) {
      if (next === exchange) continue;
      const step = this.#planOf(this.#match(next, message));
      for (const inbox of step.inboxes) inboxes.push(inbox);
      for (const further of step.exchanges) passed.add(further);
    }
    return this.planFor(inboxes);
  }

  planFor(inboxes: readonly Inbox[]): Plan {
    return this.#planOf(this.routes.of(inboxes));
  }

  deliver(plan: Plan, message: Message, receipt: Receipt | undefined): Outcome {
    if (plan.inboxes.length === 0) return 'unroutable';
    if (plan.guarded.length > 0) {
      const full = new Set(plan.guarded.filter((inbox) => !inbox.guard?.hasRoomFor(message)));
      if (full.size > 0) {
        this.planFor(plan.inboxes.filter((inbox) => !full.has(inbox))).destination.append(message, receipt);
        for (const inbox of full) inbox.guard?.refuse(message);
        return 'refused';
      }
    }
    plan.destination.append(message, receipt);
    return 'routed';
  }

  #match({ matcher, delayed, alternate }: Exchange, message: Message): Route {
    if (delayed !== undefined && delayOf(message) > 0) return delayed.route;
    let route = matcher.match(message, message.addressBytes, message.keyStart, message.addressEnd);
    if (message.flags & MessageFlag.hasCopyKeys) {
      const keys = [...message.copyKeys(false), ...message.copyKeys(true)];
      route = this.routes.union([route, ...keys.map((key) => matcher.match(message, key, 0, key.length))]);
    }
    if (route !== Route.NOWHERE || alternate === undefined) return route;
    return this.#findExchange(alternate)?.route ?? route;
  }

  #planOf(route: Route): Plan {
    if (this.#latestPlan.route === route) return this.#latestPlan;
    let plan = this.#plans.get(route);
    if (plan === undefined) this.#plans.set(route, (plan = new Plan(route)));
    return (this.#latestPlan = plan);
  }
}
