import { checkFeatureLevel, FeatureLevel } from '../../broker/cluster/feature-level.ts';
import { checkKind } from '../../broker/topology/stored-topology.ts';
import type { DurableMap } from '../../storage/durable-map.ts';
import { AUDIT_JOURNAL } from '../../storage/storage.ts';

export const HELD_JOURNAL = 'held';
const HOME_PREFIX = 'node:';
/** How the names of the replicated journals begin. A dedicated journal has one stream that was made at feature level 1. */
const PREFIXES = {
  held: HELD_JOURNAL,
  audit: AUDIT_JOURNAL,
  'queue-shard': 'shard-',
  'stream-shard': 'streams-',
  dedicated: 'log-',
};
export type JournalKind = keyof typeof PREFIXES;
export const JOURNAL_KINDS = Object.keys(PREFIXES) as JournalKind[];

/** The journal on a node's own disk, which has its classic and transient queues. */
export const homeJournalOf = (node: string): string => HOME_PREFIX + node;
/** The inverse of `homeJournalOf`. A replicated journal has no home node. */
export const homeOf = (journal: string): string | undefined =>
  journal.startsWith(HOME_PREFIX) ? journal.slice(HOME_PREFIX.length) : undefined;
export const kindOfJournal = (journal: string): JournalKind | undefined =>
  JOURNAL_KINDS.find((kind) => journal.startsWith(PREFIXES[kind]));
/** The names of `count` shards for queues, and of as many for streams. */
export const shardJournals = (count: number): string[] =>
  [PREFIXES['queue-shard'], PREFIXES['stream-shard']].flatMap((prefix) =>
    Array.from({ length: count }, (_, index) => prefix + index),
  );

export interface ClusterEntry {
  readonly kind: 'charter';
  /** Part of the name of every stream but the topology's, so that no stream name is ever used twice. */
  readonly clusterId: string;
  readonly lastLogId: number;
  /** A restore may bring logs with ids up to this, which therefore no node takes from a block that it had before. */
  readonly lastRestoredLogId?: number;
  readonly shards: number;
  /** The cluster's feature level, which never falls. Read it with `levelOf`. */
  readonly level?: number;
}

/** One run's ownership of a journal. Each new ownership is a new object, so ownerships are compared by identity. */
export interface Ownership {
  /** The id of the node's run. */
  readonly owner: string;
  readonly epoch: number;
}

/** Names a journal in a request, with the epoch of the owner for whom the request is meant. */
export interface JournalEpoch {
  readonly journal: string;
  readonly epoch: number;
}

export interface Assignment extends Ownership {
  readonly kind: 'assignment';
  readonly journal: string;
}

export interface ClusterMember {
  readonly kind: 'member';
  readonly name: string;
  /** Tells the node's data directory from any other directory, but not from a copy. */
  readonly directoryId: string;
  /** The `lockIdOf` the node's latest run. Earlier releases leave it out. */
  readonly lockId?: string | undefined;
  /** The highest feature level that the node's latest run reads. Each run writes its entry afresh as it joins. */
  readonly level?: number;
  /** The node's present run, as the owner of the node's own journal. A node that is down has no run. */
  readonly run: Ownership | undefined;
  readonly isDrained: boolean;
  /** The node's present run is to be given up as soon as its lease has lapsed. */
  readonly isExpelled?: true;
}

export type RunningMember = ClusterMember & { readonly run: Ownership };

type Entry = ClusterEntry | Assignment | ClusterMember;

export const levelOf = (entry: ClusterEntry | ClusterMember | undefined): number =>
  entry?.level ?? FeatureLevel.first;

/** What the topology says of the cluster itself: its nodes, and which of them owns each journal. */
export class ClusterRegistry {
  cluster: ClusterEntry | undefined;
  readonly members = new Map<string, ClusterMember>();
  readonly assignments = new Map<string, Assignment>();
  /** Called within each change, whichever node made it, with an assignment's journal or with `undefined` for a member. */
  onChange: (journal: string | undefined) => void = () => {};
  /** Called within the change that raises the feature level, whichever node made it. */
  onLevel: (level: number) => void = () => {};
  readonly #map: DurableMap;
  #running: readonly RunningMember[] | undefined;

  constructor(map: DurableMap) {
    this.#map = map;
    for (const value of map.values()) this.#note(value as Entry, true);
    map.follow(({ before, after }) => this.#note((after ?? before) as Entry, after !== undefined));
  }

  get level(): number {
    return levelOf(this.cluster);
  }

  /** The running nodes, in the order of their names. */
  get running(): readonly RunningMember[] {
    return (this.#running ??= [...this.members.values()]
      .filter((member): member is RunningMember => member.run !== undefined)
      .sort((a, b) => (a.name < b.name ? -1 : 1)));
  }

  /** The nodes that should own replicated journals. */
  get eligible(): readonly RunningMember[] {
    const { running } = this;
    const undrained = running.filter(({ isDrained }) => !isDrained);
    return undrained.length > 0 ? undrained : running;
  }

  get runningIds(): string[] {
    return this.running.map(({ run }) => run.owner);
  }

  nameOf(id: string): string | undefined {
    for (const { name, run } of this.members.values()) if (run?.owner === id) return name;
    return undefined;
  }

  /** A journal has no owner once it has been deleted, or while its home node is down. */
  ownershipOf(journal: string): Ownership | undefined {
    const home = homeOf(journal);
    return home === undefined ? this.assignments.get(journal) : this.members.get(home)?.run;
  }

  assignmentsOf(kind: JournalKind): Assignment[] {
    return [...this.assignments.values()].filter(({ journal }) => journal.startsWith(PREFIXES[kind]));
  }

  /** Returns the first of `count` consecutive ids. */
  takeLogIds(count = 1): number {
    const { lastLogId } = this.cluster!;
    this.set({ ...this.cluster!, lastLogId: lastLogId + count });
    return lastLogId + 1;
  }

  assign(journal: string, owner: string): void {
    this.set({ kind: 'assignment', journal, owner, epoch: 1 + (this.assignments.get(journal)?.epoch ?? 0) });
  }

  set(entry: Entry): void {
    this.#map.set(keyOf(entry), entry);
    this.#note(entry, true);
  }

  delete(entry: Assignment | ClusterMember): void {
    this.#map.delete(keyOf(entry));
    this.#note(entry, false);
  }

  #note(entry: Entry, exists: boolean): void {
    const put = <Value>(map: Map<string, Value>, key: string, value: Value): unknown =>
      exists ? map.set(key, value) : map.delete(key);
    checkKind(entry);
    if (entry.kind === 'charter') {
      const { level } = this;
      checkFeatureLevel(levelOf(entry));
      this.cluster = entry;
      if (this.level > level) this.onLevel(this.level);
    } else if (entry.kind === 'assignment') {
      put(this.assignments, entry.journal, entry);
      this.onChange(entry.journal);
    } else if (entry.kind === 'member') {
      // A run that goes on stays the same object.
      const { run } = this.members.get(entry.name) ?? {};
      put(this.members, entry.name, run?.owner === entry.run?.owner ? { ...entry, run } : entry);
      this.#running = undefined;
      this.onChange(undefined);
    }
  }
}

function keyOf(entry: Entry): string {
  if (entry.kind === 'charter') return '["charter"]';
  return JSON.stringify([entry.kind, entry.kind === 'member' ? entry.name : entry.journal]);
}
