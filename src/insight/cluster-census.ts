// What the whole cluster has seen pass through an exchange. Each node keeps the census of its own publishers.
import type { Broker } from '../broker/broker.ts';
import { ClusterQuery } from '../broker/cluster/cluster-query.ts';
import type { Breach } from '../broker/publishing/contract.ts';
import type { Binding, Exchange } from '../broker/topology/exchange.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import { type KeyRow, mergeRows } from '../routing/census/census.ts';
import type { CensusWindow } from '../routing/census/key-traffic.ts';
import { matchesEverything } from '../routing/patterns.ts';
import { Pacer } from '../support/async/pacer.ts';

const STEPS_PER_ROW = 20;

interface Request {
  readonly vhost: string;
  readonly exchange: string | undefined;
  readonly windows: readonly CensusWindow[];
}

/** One node's census of one exchange. */
interface NodeCensus {
  readonly since: number;
  readonly rows: ReadonlyMap<CensusWindow, readonly KeyRow[]>;
  readonly untaggedProducers: readonly string[];
  readonly breaches: readonly Breach[];
  /** The destinations to which a catch-all binding has carried something. */
  readonly catchers: ReadonlySet<string>;
}

export const CENSUS_QUERY = new ClusterQuery(
  'sightings',
  async (broker, { vhost, exchange, windows }: Request) => {
    const { clock, startedAt, vhosts } = broker;
    const pacer = new Pacer(clock);
    const censuses = new Map<string, NodeCensus>();
    const exchanges = vhosts.get(vhost)?.exchanges;
    for (const each of (exchange === undefined ? exchanges?.values() : [exchanges?.get(exchange)]) ?? []) {
      if (each === undefined || each.traffic.publish_in + (each.contract?.total ?? 0) === 0) continue;
      const { census, contract } = each;
      const rows = new Map(windows.map((window) => [window, census.rows(window, clock.now())]));
      const bindings = [...each.outgoing];
      const caught = bindings.filter(
        (binding) => matchesEverything(binding.key) && each.hasCarriedSince(binding),
      );
      censuses.set(each.name, {
        since: census.since,
        rows,
        untaggedProducers: census.untaggedProducers(clock.now()),
        breaches: contract?.breaches ?? [],
        catchers: new Set(caught.map(({ target }) => target.name)),
      });
      const work = bindings.length + STEPS_PER_ROW * (1 + [...rows.values()].flat().length);
      if (pacer.step(work)) await pacer.pause();
    }
    // The query's name and this field's name are fixed, since nodes of other releases use them.
    return { startedAt, sightings: censuses };
  },
);

/** Asks the other nodes about one exchange or, with none named, about all. Only `windows` can then be read. */
export async function gatherCensuses(
  broker: Broker,
  vhost: VirtualHost,
  windows: readonly CensusWindow[],
  only?: Exchange,
): Promise<(exchange: Exchange) => ClusterCensus> {
  const others = await CENSUS_QUERY.askOthers(broker, { vhost: vhost.name, exchange: only?.name, windows });
  // A node's census is lost when the node stops.
  const wholeSince = broker.cluster.nodes.every(({ isRunning }) => isRunning)
    ? Math.max(0, ...others.map(({ startedAt }) => startedAt))
    : Infinity;
  const partsOf = ({ name }: Exchange): NodeCensus[] =>
    others.flatMap(({ sightings }) => sightings.get(name) ?? []);
  return (exchange) => new ClusterCensus(exchange, partsOf(exchange), wholeSince);
}

export async function gatherCensus(
  broker: Broker,
  vhost: VirtualHost,
  exchange: Exchange,
  ...windows: CensusWindow[]
): Promise<ClusterCensus> {
  return (await gatherCensuses(broker, vhost, windows, exchange))(exchange);
}

/** An exchange's census over all nodes. This node's part is live; the others' parts are as of the query. */
export class ClusterCensus {
  readonly exchange: Exchange;
  readonly #others: readonly NodeCensus[];
  readonly #wholeSince: number;

  constructor(exchange: Exchange, others: readonly NodeCensus[], wholeSince: number) {
    this.exchange = exchange;
    this.#others = others;
    this.#wholeSince = wholeSince;
  }

  get since(): number {
    return Math.min(this.exchange.census.since, ...this.#others.map(({ since }) => since));
  }

  /** The breaches of the exchange's contract, merged by producer, the latest first. */
  get breaches(): Breach[] {
    const all = [this.exchange.contract, ...this.#others].flatMap((each) => each?.breaches ?? []);
    const merged = new Map<string, Breach>();
    for (const breach of all.sort((a, b) => b.lastSeen - a.lastSeen)) {
      const later = merged.get(breach.producer);
      const keys = new Map(later?.keys);
      for (const [key, messages] of breach.keys ?? []) keys.set(key, (keys.get(key) ?? 0) + messages);
      const messages = (later?.messages ?? 0) + breach.messages;
      merged.set(breach.producer, { ...(later ?? breach), messages, keys });
    }
    return [...merged.values()];
  }

  /** The busiest key first. */
  rows(window: CensusWindow, now: number): KeyRow[] {
    const own = this.exchange.census.rows(window, now);
    if (this.#others.length === 0) return own;
    return mergeRows([own, ...this.#others.map(({ rows }) => rows.get(window)!)].flat());
  }

  untaggedProducers(now: number): string[] {
    const others = this.#others.flatMap(({ untaggedProducers }) => untaggedProducers);
    return [...new Set([...this.exchange.census.untaggedProducers(now), ...others])];
  }

  /** Whether a catch-all binding has carried a message on any node. */
  hasCaught(binding: Binding): boolean {
    return (
      this.exchange.hasCarriedSince(binding) ||
      this.#others.some(({ catchers }) => catchers.has(binding.target.name))
    );
  }

  /** The time since which every message that the binding could have matched has been counted. */
  watchedSince(binding: Binding): number {
    return Math.max(this.exchange.boundAt(binding), this.#wholeSince);
  }
}
