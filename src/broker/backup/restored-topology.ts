// What a restore asks of the cluster's topology, and of the backup's.
import type { Job } from '../../support/async/pacer.ts';
import { counted } from '../../support/counted.ts';
import { preconditionFailed } from '../../support/errors.ts';
import type { LogAddress } from '../cluster/journals.ts';
import { isEventExchange, PREDECLARED } from '../topology/built-in-exchanges.ts';
import { logOf, type TopologyEntry } from '../topology/stored-topology.ts';
import { identify, identityOf, referencesOf, STEPS_PER_ENTRY, type StoredEntry } from './backup-topology.ts';

/** The catalogs whose items would act on restored messages or queues, each with the name of an item. */
const ACTIVE_CATALOGS: Partial<Record<string, string>> = {
  policies: 'policy',
  'operator-policies': 'operator policy',
  parameters: 'parameter',
  'topic-settings': 'the settings of topic',
  schemas: 'schema',
  import: 'an unfinished import',
};

/** An empty cluster may have virtual hosts, users, permissions and limits. */
export function checkIsEmpty(entries: readonly TopologyEntry[]): void {
  const found = entries.flatMap((entry) => describeContent(entry) ?? []);
  if (found.length === 0) return;
  const more = found.length > 1 ? `, and ${counted(found.length - 1, 'other definition')}` : '';
  throw preconditionFailed(`the cluster is not empty: it has ${found[0]}${more}`);
}

function describeContent(entry: TopologyEntry): string | undefined {
  const place = entry.vhost === '' ? '' : ` in vhost '${entry.vhost}'`;
  if (entry.kind === 'vhost') return undefined;
  if (entry.kind === 'exchange' && isEventExchange(entry.vhost, entry.name)) return undefined;
  if (entry.kind === 'binding') return `a binding of exchange '${entry.source}'${place}`;
  if (entry.kind !== 'item') return `${entry.kind} '${entry.name}'${place}`;
  const what = ACTIVE_CATALOGS[entry.catalog];
  return what && `${what}${entry.key === '' ? '' : ` '${entry.key}'`}${place}`;
}

/** Every node follows the entries, and could not go on past an entry that names something missing. */
export function* checkIsWhole(
  entries: readonly StoredEntry[],
  isInstalled: (log: LogAddress) => boolean,
): Job {
  const known = new Set(entries.flatMap(({ entry }) => identityOf(entry) ?? []));
  for (const { entry } of entries)
    if (entry.kind === 'vhost')
      for (const { name } of PREDECLARED) known.add(identify('exchange', entry.vhost, name));
  known.add(identify('vhost', ''));
  for (const { key, entry } of entries) {
    const log = logOf(entry)?.address;
    const lacks = [identify('vhost', entry.vhost), ...referencesOf(entry)].some((each) => !known.has(each));
    if (lacks || (log !== undefined && !isInstalled(log)))
      throw preconditionFailed(`the backup's entry ${key} names something that is missing`);
    yield STEPS_PER_ENTRY;
  }
}

/** Policies and settings come before the queues that they apply to, and other entries after those that they name. */
export function* inLoadingOrder(entries: readonly StoredEntry[]): Job<StoredEntry[]> {
  const rankOf = ({ entry }: StoredEntry): number => {
    if (entry.kind === 'vhost') return 0;
    if (referencesOf(entry).length > 0) return entry.kind === 'binding' ? 3 : 4;
    return entry.kind === 'item' ? 1 : 2;
  };
  const ranks: StoredEntry[][] = [[], [], [], [], []];
  for (const each of entries) {
    ranks[rankOf(each)].push(each);
    yield STEPS_PER_ENTRY;
  }
  return ranks.flat();
}
