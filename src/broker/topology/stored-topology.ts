// How virtual hosts, exchanges, queues and bindings are kept in the topology's map.
import { decodeTable, encodeTable, type FieldTable, tableIdentity } from '../../message/field-table.ts';
import type { DurableMap } from '../../storage/durable-map.ts';
import type { Durability } from '../../storage/log/log.ts';
import { StorageError } from '../../support/errors.ts';
import { type QueueDefinition, type QueueType, queueTypeOf } from '../arguments/queue-arguments.ts';
import type { LogAddress } from '../cluster/journals.ts';
import type { Queue } from '../queues/queue.ts';
import type { CatalogEntry } from './catalog.ts';
import { type Binding, type BindingTarget, Exchange, type ExchangeDefinition } from './exchange.ts';
import { UnsyncedRemovals } from './unsynced-removals.ts';

export interface BindingDefinition {
  readonly source: string;
  readonly destinationType: 'queue' | 'exchange';
  readonly destination: string;
  readonly key: string;
  readonly arguments: FieldTable;
}

export type TopologyEntry = { readonly vhost: string } & (
  | CatalogEntry
  | { readonly kind: 'vhost' }
  | ({ readonly kind: 'exchange'; readonly log?: LogAddress } & ExchangeDefinition)
  | ({ readonly kind: 'queue'; readonly log: LogAddress } & QueueDefinition)
  | ({ readonly kind: 'binding' } & BindingDefinition)
);

const KINDS: readonly string[] = [
  'item',
  'vhost',
  'exchange',
  'queue',
  'binding',
] satisfies TopologyEntry['kind'][];
/** A cluster keeps its own records in the same map. */
const CLUSTER_KINDS = ['charter', 'member', 'assignment', 'pen'];

/** An entry of an unknown kind may name logs, which would be dropped if the entry were passed over. */
export function checkKind({ kind }: { readonly kind: string }): void {
  if (KINDS.includes(kind) || CLUSTER_KINDS.includes(kind)) return;
  throw new StorageError(
    `the topology has an entry of the unknown kind '${kind}': use the later Keyway that wrote it`,
  );
}

/** Entries come in the order in which they were made, so each entry follows the entries that it names. */
export function readTopology(map: DurableMap): TopologyEntry[] {
  return [...map.values()].flatMap((stored) => entryOf(stored) ?? []);
}

/** Decodes one of the map's values. Undefined for the cluster's own records. */
export function entryOf(value: unknown): TopologyEntry | undefined {
  const stored = value as { kind: string; arguments?: string };
  checkKind(stored);
  if (CLUSTER_KINDS.includes(stored.kind)) return undefined;
  return {
    ...stored,
    arguments: decodeTable(Buffer.from(stored.arguments ?? '', 'base64')),
  } as TopologyEntry;
}

export function durabilityOf({ durable, exclusive }: QueueDefinition, type: QueueType): Durability {
  if (!durable || exclusive) return 'none';
  return type === 'classic' ? 'persistent' : 'all';
}

export function isDurableStream({ durable }: QueueDefinition, type: QueueType): boolean {
  return type === 'stream' && durable;
}

/** The log of a queue, or of a delayed exchange. */
export function logOf(entry: TopologyEntry): { address: LogAddress; durability: Durability } | undefined {
  if (entry.kind === 'queue')
    return { address: entry.log, durability: durabilityOf(entry, queueTypeOf(entry.arguments, entry.name)) };
  return entry.kind === 'exchange' && entry.log ? { address: entry.log, durability: 'all' } : undefined;
}

/** One virtual host's part of the map. */
export class StoredTopology {
  readonly unsyncedRemovals = new UnsyncedRemovals();
  readonly #map: DurableMap;
  readonly #vhost: string;
  readonly #isShared: boolean;

  constructor(map: DurableMap, vhost: string, isShared: boolean) {
    this.#map = map;
    this.#vhost = vhost;
    this.#isShared = isShared;
  }

  /** A transient queue or exchange is stored only if other nodes have to know of it. */
  keeps(item: BindingTarget): boolean {
    return item.isStored || (this.#isShared && !item.isUnrecorded);
  }

  saveVirtualHost(): void {
    this.#map.set(this.#key('vhost'), { kind: 'vhost', vhost: this.#vhost });
  }

  removeVirtualHost(): void {
    this.#map.delete(this.#key('vhost'));
  }

  /** The first binding of an unrecorded queue brings the queue into the topology too. */
  save(item: Exchange | Queue | Binding): void {
    if ('source' in item && item.target.isUnrecorded) {
      item.target.isUnrecorded = false;
      this.save(item.target as Queue);
    }
    const found = this.#entryOf(item);
    if (found === undefined) return;
    const [key, entry] = found;
    const encoded = encodeTable(entry.arguments).toString('base64');
    this.#map.set(key, Object.assign(entry, { vhost: this.#vhost, arguments: encoded }));
  }

  remove(item: Exchange | Queue | Binding): void {
    const [key] = this.#entryOf(item) ?? [];
    if (key === undefined) return;
    this.#map.delete(key);
    const { name, kind, isStored } = 'source' in item ? item.target : item;
    const mayLeadToStoredQueue = kind === 'exchange' || ('source' in item && isStored);
    // On a broker of its own, every write waits for the topology anyway.
    if (this.#isShared && mayLeadToStoredQueue)
      this.unsyncedRemovals.note('source' in item ? item.source.name : name, this.#map.commit.synced());
  }

  /** The key that the item has in the map, or would have. */
  keyOf(item: Exchange | Queue | Binding): string {
    return 'source' in item
      ? this.#key('binding', ...Object.values(endsOf(item)), tableIdentity(item.arguments))
      : this.#key(item.kind, item.name);
  }

  #entryOf(item: Exchange | Queue | Binding): [key: string, entry: { arguments: FieldTable }] | undefined {
    if ('source' in item) {
      if (!this.keeps(item.source) || !this.keeps(item.target)) return undefined;
      const entry = { kind: 'binding', ...endsOf(item), arguments: item.arguments };
      return [this.keyOf(item), entry];
    }
    if (!this.keeps(item)) return undefined;
    const log = (item instanceof Exchange ? item.delayed : item)?.address;
    const entry = { kind: item.kind, ...item.definition, log };
    return [this.keyOf(item), entry];
  }

  #key(kind: string, ...names: string[]): string {
    return JSON.stringify([kind, this.#vhost, ...names]);
  }
}

function endsOf({ source, target, key }: Binding): Omit<BindingDefinition, 'arguments'> {
  return { source: source.name, destinationType: target.kind, destination: target.name, key };
}
