// How virtual hosts, exchanges, queues and bindings are kept in the topology's map.
import { decodeTable, encodeTable, type FieldTable, tableIdentity } from '../message/field-table.ts';
import type { DurableMap } from '../storage/durable-map.ts';
import type { Durability, Log } from '../storage/log.ts';
import type { Storage } from '../storage/storage.ts';
import { type QueueDefinition, type QueueType, queueTypeOf } from './arguments/queue-arguments.ts';
import type { CatalogEntry } from './catalog.ts';
import { type Binding, Exchange, type ExchangeDefinition } from './exchange.ts';
import { type Bin, type BinLabel, durabilityOfBin } from './held/bin.ts';
import type { Queue } from './queues/queue.ts';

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
  | ({ readonly kind: 'bin'; readonly log: number } & BinLabel)
  | ({ readonly kind: 'exchange'; readonly log?: number } & ExchangeDefinition)
  | ({ readonly kind: 'queue'; readonly log: number } & QueueDefinition)
  | ({ readonly kind: 'binding' } & BindingDefinition)
);

/** Entries come in the order in which they were made, so each follows those that it names. */
export function* readTopology(map: DurableMap): Generator<TopologyEntry> {
  for (const stored of map.values() as Iterable<{ arguments?: string }>) {
    yield {
      ...stored,
      arguments: decodeTable(Buffer.from(stored.arguments ?? '', 'base64')),
    } as TopologyEntry;
  }
}

export function durabilityOf({ durable, exclusive }: QueueDefinition, type: QueueType): Durability {
  if (!durable || exclusive) return 'none';
  return type === 'classic' ? 'persistent' : 'all';
}

/** Takes up the log that each entry names, if it names one. */
export async function resumeLogs(
  storage: Storage,
  entries: readonly TopologyEntry[],
): Promise<(Log | undefined)[]> {
  const logs: (Log | undefined)[] = [];
  for (const entry of entries) {
    const id = 'log' in entry ? entry.log : undefined;
    const type = entry.kind === 'queue' ? queueTypeOf(entry.arguments, entry.name) : undefined;
    const durability =
      entry.kind === 'queue'
        ? durabilityOf(entry, type!)
        : entry.kind === 'bin'
          ? durabilityOfBin(entry)
          : 'all';
    logs.push(
      id === undefined
        ? undefined
        : await storage.resumeLog(id, { durability, longLived: type === 'stream' }),
    );
  }
  return logs;
}

/** One virtual host's part of the map. It passes over whatever is not to outlive a restart. */
export class StoredTopology {
  readonly #map: DurableMap;
  readonly #vhost: string;

  constructor(map: DurableMap, vhost: string) {
    this.#map = map;
    this.#vhost = vhost;
  }

  saveVirtualHost(): void {
    this.#map.set(this.#key('vhost'), { kind: 'vhost', vhost: this.#vhost });
  }

  removeVirtualHost(): void {
    this.#map.delete(this.#key('vhost'));
  }

  saveBin({ reason, exchange, queue, log }: Bin): void {
    this.#map.set(this.#key('bin', String(log.id)), {
      kind: 'bin',
      vhost: this.#vhost,
      reason,
      exchange,
      queue,
      log: log.id,
    });
  }

  removeBin({ log }: Bin): void {
    this.#map.delete(this.#key('bin', String(log.id)));
  }

  save(item: Exchange | Queue | Binding): void {
    const found = this.#entryOf(item);
    if (found === undefined) return;
    const [key, entry] = found;
    this.#map.set(key, {
      ...entry,
      vhost: this.#vhost,
      arguments: encodeTable(entry.arguments).toString('base64'),
    });
  }

  remove(item: Exchange | Queue | Binding): void {
    const [key] = this.#entryOf(item) ?? [];
    if (key !== undefined) this.#map.delete(key);
  }

  #entryOf(item: Exchange | Queue | Binding): [key: string, entry: { arguments: FieldTable }] | undefined {
    if ('source' in item) {
      const { source, target, key } = item;
      if (!source.isStored || !target.isStored) return undefined;
      const ends = { source: source.name, destinationType: kindOf(target), destination: target.name, key };
      const entry = { kind: 'binding', ...ends, arguments: item.arguments };
      return [this.#key('binding', ...Object.values(ends), tableIdentity(item.arguments)), entry];
    }
    if (!item.isStored) return undefined;
    const entry = {
      kind: kindOf(item),
      ...item.definition,
      log: (item instanceof Exchange ? item.delayed : item)?.log.id,
    };
    return [this.#key(entry.kind, item.name), entry];
  }

  #key(kind: string, ...names: string[]): string {
    return JSON.stringify([kind, this.#vhost, ...names]);
  }
}

function kindOf(item: Exchange | Queue): 'exchange' | 'queue' {
  return item instanceof Exchange ? 'exchange' : 'queue';
}
