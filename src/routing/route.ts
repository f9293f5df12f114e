export interface RouteTarget {
  /** Unique among the targets of one process. */
  readonly serial: number;
  readonly name: string;
  readonly route: Route;
  readonly kind?: 'exchange' | 'queue';
  /** False for a queue that another node serves. */
  readonly isHere?: boolean;
}

/** A set of targets. Equal sets tend to be one object, so callers can cache what they work out for a route. */
export class Route {
  static readonly NOWHERE = new Route([]);

  readonly targets: readonly RouteTarget[];
  /** The unions with other routes that `RouteTable` remembers. */
  unions: Map<Route, Route> | undefined;

  constructor(targets: readonly RouteTarget[]) {
    this.targets = targets;
  }
}

/** Roughly in words of memory. A table that has spent its budget starts afresh. */
const BUDGET = 1 << 20;
const ENTRY_COST = 32;
/** Joining more routes than this pair by pair would remember too many partial unions. */
const LONGEST_CHAIN = 12;

/** Interns routes and remembers their unions, so that routing a message costs a lookup for each pattern matched. */
export class RouteTable {
  readonly #interned = new Map<string, Route>();
  #withUnions: Route[] = [];
  #spent = 0;

  of(targets: Iterable<RouteTarget>): Route {
    const sorted = [...new Set(targets)].sort((a, b) => a.serial - b.serial);
    if (sorted.length <= 1) return sorted.at(0)?.route ?? Route.NOWHERE;
    const key = sorted.map((target) => target.serial).join();
    let route = this.#interned.get(key);
    if (route === undefined) {
      this.#spend(ENTRY_COST + 4 * sorted.length);
      this.#interned.set(key, (route = new Route(sorted)));
    }
    return route;
  }

  union(routes: readonly Route[], count = routes.length): Route {
    if (count > LONGEST_CHAIN) return this.of(routes.slice(0, count).flatMap((route) => route.targets));
    let union = count === 0 ? Route.NOWHERE : routes[0];
    for (let i = 1; i < count; i++) union = union.unions?.get(routes[i]) ?? this.#join(union, routes[i]);
    return union;
  }

  /** A deleted target stays in memory for as long as a remembered route includes it. */
  clear(): void {
    for (const route of this.#withUnions) route.unions = undefined;
    this.#withUnions = [];
    this.#interned.clear();
    this.#spent = 0;
  }

  #join(a: Route, b: Route): Route {
    // Every table shares `NOWHERE`, so no table would ever forget that route's unions.
    if (a === Route.NOWHERE) return b;
    const union = this.of([...a.targets, ...b.targets]);
    this.#spend(ENTRY_COST);
    if (a.unions === undefined) this.#withUnions.push(a);
    (a.unions ??= new Map()).set(b, union);
    return union;
  }

  #spend(cost: number): void {
    if ((this.#spent += cost) >= BUDGET) this.clear();
  }
}
