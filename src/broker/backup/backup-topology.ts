// The part of a topology that a backup has.
import type { LogAddress } from '../cluster/journals.ts';
import { entryOf, type TopologyEntry } from '../topology/stored-topology.ts';

/** The catalog that records a restore. */
export const RESTORE_CATALOG = 'restore';

/** An entry as the topology's map has it, and decoded. */
export interface StoredEntry {
  readonly key: string;
  readonly value: object;
  readonly entry: TopologyEntry;
}

/** Leaves out a cluster's own records, and all that a restart of a single broker would forget. */
export function lastingEntries(stored: Iterable<readonly [key: string, value: string]>): StoredEntry[] {
  const all = Array.from(stored).flatMap(([key, text]) => {
    const value = JSON.parse(text) as object;
    const entry = entryOf(value);
    return entry === undefined ? [] : { key, value, entry };
  });
  const transient = new Set(
    all.flatMap(({ entry }) => (isTransient(entry) ? (identityOf(entry) ?? []) : [])),
  );
  return all.filter(
    ({ entry }) =>
      !isTransient(entry) &&
      !(entry.kind === 'item' && entry.catalog === RESTORE_CATALOG) &&
      !referencesOf(entry).some((each) => transient.has(each)),
  );
}

/** The entry's value for the map, with its log in another journal. */
export function withJournal({ value }: StoredEntry, journalOf: (log: LogAddress) => string): object {
  const { log } = value as { log?: LogAddress };
  return log === undefined ? value : { ...value, log: { ...log, journal: journalOf(log) } };
}

export const identify = (kind: string, vhost: string, name = ''): string =>
  JSON.stringify([kind, vhost, name]);

/** What other entries call a virtual host, an exchange or a queue. */
export function identityOf(entry: TopologyEntry): string | undefined {
  if (entry.kind === 'vhost') return identify('vhost', entry.vhost);
  return entry.kind === 'queue' || entry.kind === 'exchange'
    ? identify(entry.kind, entry.vhost, entry.name)
    : undefined;
}

/** The exchanges and queues that an entry names. */
export function referencesOf(entry: TopologyEntry): string[] {
  const { vhost } = entry;
  if (entry.kind === 'binding')
    return [
      identify('exchange', vhost, entry.source),
      identify(entry.destinationType, vhost, entry.destination),
    ];
  if (entry.kind !== 'item' || entry.catalog !== 'narrowings') return [];
  return [identify('queue', vhost, (JSON.parse(entry.key) as string[])[0])];
}

function isTransient(entry: TopologyEntry): boolean {
  return entry.kind === 'queue'
    ? !entry.durable || entry.exclusive
    : entry.kind === 'exchange' && !entry.durable;
}
