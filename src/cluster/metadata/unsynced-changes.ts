import type { LogAddress } from '../../broker/cluster/journals.ts';
import type { DurableMap } from '../../storage/durable-map.ts';
import type { TopologyOrder } from '../../storage/topology-order.ts';
import { type ClusterEntry, HELD_JOURNAL, levelOf } from './registry.ts';

/** The catalogs whose items can remove messages from the queues of their virtual host. */
const TRIMMING_CATALOGS: readonly unknown[] = ['policies', 'operator-policies', 'topic-settings'];

/** The fields of the topology's stored values that say which logs a change bears on. */
interface Stored {
  readonly kind: string;
  readonly vhost: string;
  readonly catalog?: string;
  readonly durable?: boolean;
  readonly exclusive?: boolean;
  readonly log?: LogAddress;
  readonly journal: string;
}

/** What one append to the topology changes. */
class Append {
  readonly durable: Promise<void>;
  readonly keys = new Set<string>();
  /** The logs from this id on are new. A crash could give their ids to other logs. */
  firstNewLogId = Infinity;
  readonly removedLogIds = new Set<number>();
  readonly vhosts = new Set<string>();
  readonly reassigned = new Set<string>();
  raisesLevel = false;

  constructor(durable: Promise<void>) {
    this.durable = durable;
  }
}

/**
 * This node's changes to the topology that are not durable yet. They are in force here already, so a write that rests on
 * them must wait for them. Other writes go on, even while the topology's stream has no leader.
 */
export class UnsyncedChanges implements TopologyOrder {
  /** Set once the broker has been opened. */
  vhostOf: (log: LogAddress) => string | undefined = () => undefined;
  readonly #map: DurableMap;
  /** The append that is in flight, and the next. */
  readonly #appends: Append[] = [];

  constructor(map: DurableMap) {
    this.#map = map;
    map.onOwnChange = (key, before, after) => this.#note(key, before, after);
  }

  has(key: string): boolean {
    return this.#appends.some(({ keys }) => keys.has(key));
  }

  awaitedBy(journal: string, logIds: Iterable<number>): Promise<void> | undefined {
    if (this.#appends.length === 0) return undefined;
    const ids = [...logIds];
    return this.#appends.findLast((append) => this.#bearsOn(append, journal, ids))?.durable;
  }

  synced(): Promise<void> {
    return this.#map.commit.synced();
  }

  #bearsOn(append: Append, journal: string, ids: readonly number[]): boolean {
    const { firstNewLogId, removedLogIds, vhosts } = append;
    if (append.raisesLevel || append.reassigned.has(journal)) return true;
    // The topology does not name the logs of held messages, but they go with their queues and virtual hosts.
    if (journal === HELD_JOURNAL) return removedLogIds.size + vhosts.size > 0;
    return ids.some(
      (id) =>
        id >= firstNewLogId ||
        removedLogIds.has(id) ||
        (vhosts.size > 0 && vhosts.has(this.vhostOf({ journal, id }) ?? '')),
    );
  }

  #note(key: string, before: unknown, after: unknown): void {
    const append = this.#nextAppend();
    const { kind, vhost, catalog, durable, exclusive, log, journal } = (after ?? before) as Stored;
    append.keys.add(key);
    if (kind === 'vhost' || TRIMMING_CATALOGS.includes(catalog)) append.vhosts.add(vhost);
    else if (after === undefined && log !== undefined && durable && !exclusive)
      append.removedLogIds.add(log.id);
    else if (kind === 'assignment') append.reassigned.add(journal);
    else if (kind === 'charter' && before !== undefined) {
      const [old, next] = [before, after] as ClusterEntry[];
      append.firstNewLogId = Math.min(append.firstNewLogId, old.lastLogId + 1);
      append.raisesLevel ||= levelOf(next) > levelOf(old);
    }
  }

  #nextAppend(): Append {
    const [durable, last] = [this.synced(), this.#appends.at(-1)];
    if (last?.durable === durable) return last;
    // An append that fails stays, and fails the writes that rest on it.
    durable.then(
      () => this.#appends.shift(),
      () => {},
    );
    this.#appends.push(new Append(durable));
    return this.#appends.at(-1)!;
  }
}
