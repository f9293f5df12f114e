// What the admin API says of a topic that is not partitioned, or of a partition.
import { createHash } from 'node:crypto';
import { compareIds, type EntryId } from '../../../../protocols/pulsar/client/consumer.ts';
import { decodeName } from '../../../../protocols/pulsar/codec/names.ts';
import { partitionPoint } from '../../../../support/collections/search.ts';
import { pathOf, type PulsarAdmin } from './admin.ts';

const COMPACTION = '__compaction';

interface Stats {
  readonly storageSize: number;
  readonly ongoingTxnCount?: number;
  readonly publishers: readonly { readonly producerName: string; readonly address?: string }[];
  readonly replication?: Record<string, { readonly inboundConnection?: string | null }>;
  readonly subscriptions: Record<
    string,
    {
      readonly isDurable: boolean;
      readonly subscriptionProperties?: Record<string, string>;
      readonly consumers: readonly { readonly consumerName: string; readonly address?: string }[];
    }
  >;
}

interface InternalStats {
  readonly state: string;
  readonly lastConfirmedEntry: string;
  readonly compactedLedger?: { readonly ledgerId: number };
  readonly cursors: Record<
    string,
    { readonly markDeletePosition: string; readonly individuallyDeletedMessages: string }
  >;
}

export interface SubscriptionState {
  readonly name: string;
  readonly properties: Record<string, string>;
  readonly hasConsumers: boolean;
  readonly acked: AckedEntries;
}

export interface TopicState {
  readonly bytes: number;
  readonly lastEntry: string;
  readonly isCompacted: boolean;
  readonly isTerminated: boolean;
  readonly subscriptions: readonly SubscriptionState[];
  /** A line for each producer and consumer, and for open transactions. */
  readonly activity: readonly string[];
}

export async function readTopicState(admin: PulsarAdmin, topic: string): Promise<TopicState> {
  const stats = await admin.get<Stats>(`${pathOf(topic)}/stats`);
  const internal = await admin.get<InternalStats>(`${pathOf(topic)}/internalStats`);
  const cursors = new Map(
    Object.entries(internal.cursors).map(([name, cursor]) => [decodeName(name), cursor]),
  );
  const own = Object.entries(stats.subscriptions).filter(([name]) => name !== COMPACTION);
  const subscriptions = own
    .filter(([, { isDurable }]) => isDurable)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, { subscriptionProperties = {}, consumers }]) => {
      const cursor = cursors.get(name);
      if (cursor === undefined)
        throw new Error(`${admin.base} gives no position for the subscription '${name}'`);
      const acked = new AckedEntries(cursor.markDeletePosition, cursor.individuallyDeletedMessages);
      return { name, properties: subscriptionProperties, hasConsumers: consumers.length > 0, acked };
    });
  const activity = [
    ...stats.publishers.map(({ producerName, address }) => `the producer '${producerName}' at ${address}`),
    // Pulsar leaves the producers of other clusters out of the publishers.
    ...Object.entries(stats.replication ?? {}).flatMap(([cluster, { inboundConnection }]) =>
      inboundConnection ? [`geo-replication from '${cluster}'`] : [],
    ),
    ...own.flatMap(([name, { consumers }]) =>
      consumers.map(({ address }) => `a consumer of '${name}' at ${address}`),
    ),
    ...(stats.ongoingTxnCount ? ['an open transaction'] : []),
  ];
  return {
    bytes: stats.storageSize,
    lastEntry: internal.lastConfirmedEntry,
    isCompacted: (internal.compactedLedger?.ledgerId ?? -1) >= 0,
    isTerminated: internal.state === 'Terminated',
    subscriptions,
    activity,
  };
}

/** Differs once a client has come, published or acked. */
export function summaryOf(state: TopicState | undefined): string {
  const acks = state?.subscriptions.map(({ name, acked }) => [name, acked.text]);
  return JSON.stringify([state?.lastEntry, state?.isCompacted, state?.activity, acks]);
}

/** Like `summaryOf`, for a namespace. */
export function digestOf(topics: ReadonlyMap<string, TopicState>): string {
  const hash = createHash('sha256');
  for (const [topic, state] of topics) hash.update(topic + summaryOf(state));
  return hash.digest('base64url');
}

/** The entries that a subscription has acked whole. */
export class AckedEntries {
  /** Every entry up to this id is acked. */
  readonly upTo: EntryId;
  /** Differs whenever the acks do. */
  readonly text: string;
  /** Pairs of an id that is left out and an id that is included, in order. */
  readonly #bounds: EntryId[];

  /** `ranges` is as in `[(3:5..3:7],(3:9..4:0]]`. */
  constructor(markDelete: string, ranges: string) {
    this.text = markDelete + ranges;
    [this.upTo] = idsIn(markDelete);
    this.#bounds = idsIn(ranges);
  }

  get last(): EntryId {
    return this.#bounds.at(-1) ?? this.upTo;
  }

  /** Whether an entry after `upTo` is acked. */
  has(id: EntryId): boolean {
    return partitionPoint(0, this.#bounds.length, (at) => compareIds(this.#bounds[at], id) < 0) % 2 === 1;
  }
}

export function idsIn(text: string): EntryId[] {
  return Array.from(text.matchAll(/(-?\d+):(-?\d+)/g), ([, ledger, entry]) => ({
    ledger: Number(ledger),
    entry: Number(entry),
  }));
}
