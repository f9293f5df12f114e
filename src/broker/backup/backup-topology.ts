// The part of a topology that a backup has.
import type { Job } from '../../support/async/pacer.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { LogAddress } from '../cluster/journals.ts';
import { topicOfSchema } from '../topics/schemas.ts';
import { entryOf, type TopologyEntry } from '../topology/stored-topology.ts';

/** The catalog that records a restore. */
export const RESTORE_CATALOG = 'restore';
/** What decoding or encoding an entry costs a `Pacer`. */
export const STEPS_PER_ENTRY = 20;

type MapEntry = readonly [key: string, value: string];

/** An entry as the topology's map has it, and decoded. */
export interface StoredEntry {
  readonly key: string;
  readonly value: object;
  readonly entry: TopologyEntry;
}

/** Leaves out a cluster's own records, and all that a restart of a single broker would forget. */
export function* lastingEntries(stored: Iterable<MapEntry>): Job<StoredEntry[]> {
  const [durable, transient] = [[] as StoredEntry[], new Set<string | undefined>()];
  for (const [key, text] of stored) {
    const value = JSON.parse(text) as object;
    const entry = entryOf(value);
    if (entry === undefined || isItemOf(RESTORE_CATALOG, entry)) continue;
    if (isTransient(entry)) transient.add(identityOf(entry));
    else durable.push({ key, value, entry });
    yield STEPS_PER_ENTRY;
  }
  const lasting: StoredEntry[] = [];
  for (const each of durable) {
    if (!referencesOf(each.entry).some((name) => transient.has(name))) lasting.push(each);
    yield STEPS_PER_ENTRY;
  }
  return lasting;
}

/** The versions of schemas that the topics in `entries` have gained in a `later` state of the topology. */
export function* schemasGained(
  entries: readonly StoredEntry[],
  later: Iterable<MapEntry>,
): Job<StoredEntry[]> {
  const [topics, known] = [new Set<string>(), new Set<string>()];
  for (const { key, entry } of entries) {
    if (isItemOf('schemas', entry)) known.add(key);
    // A partitioned topic has settings, and no queue of its own name.
    else if (isItemOf('topic-settings', entry)) topics.add(identify('queue', entry.vhost, entry.key));
    else if (entry.kind === 'queue') topics.add(identityOf(entry)!);
    yield STEPS_PER_ENTRY;
  }
  const candidates: MapEntry[] = [];
  for (const [key, text] of later) {
    if (key.includes('"schemas"') && !known.has(key)) candidates.push([key, text]);
    yield 1;
  }
  return (yield* lastingEntries(candidates)).filter(
    ({ entry }) =>
      isItemOf('schemas', entry) && topics.has(identify('queue', entry.vhost, topicOfSchema(entry.key))),
  );
}

/** The chunk that gives an empty map these entries, each with its log in another journal. */
export function* encodeEntries(
  entries: readonly StoredEntry[],
  journalOf: (log: LogAddress) => string,
): Job<Buffer> {
  const writer = new ByteWriter().bytes(Buffer.from('['));
  for (const [index, each] of entries.entries()) {
    const change = JSON.stringify([each.key, JSON.stringify(withJournal(each, journalOf))]);
    writer.bytes(Buffer.from(index === 0 ? change : `,${change}`));
    yield STEPS_PER_ENTRY;
  }
  return writer.bytes(Buffer.from(']')).view();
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
  if (!isItemOf('narrowings', entry)) return [];
  return [identify('queue', vhost, (JSON.parse(entry.key) as string[])[0])];
}

function isItemOf<Name extends string>(
  catalog: Name,
  entry: TopologyEntry,
): entry is TopologyEntry & { readonly kind: 'item'; readonly catalog: Name } {
  return entry.kind === 'item' && entry.catalog === catalog;
}

function isTransient(entry: TopologyEntry): boolean {
  return entry.kind === 'queue'
    ? !entry.durable || entry.exclusive
    : entry.kind === 'exchange' && !entry.durable;
}
