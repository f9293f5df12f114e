import type Long from 'long';
import type { PulsarConnection } from '../../../../protocols/pulsar/client/connection.ts';
import {
  compareIds,
  EntryConsumer,
  type EntryId,
  type ReceivedEntry,
} from '../../../../protocols/pulsar/client/consumer.ts';
import type { TopicCopy } from './topic-copy.ts';
import type { SubscriptionState } from './topic-state.ts';

/**
 * How many messages past its last acked entry a subscription is searched for partly acked batches, which only a
 * consumer can see. This is what Pulsar lets a subscription have unacked by default.
 */
const PARTLY_ACKED_WITHIN = 200_000;

/** Makes a subscription on Keyway that has acked what the origin's subscription has. */
export async function placeSubscription(
  copy: TopicCopy,
  origin: PulsarConnection,
  { name: subscription, acked, hasConsumers }: SubscriptionState,
): Promise<void> {
  const { topic, connection } = copy;
  const startId = await copy.idAfter(acked.upTo);
  const placed = await EntryConsumer.subscribe(connection, { topic, subscription, startId });
  const backlog = hasConsumers ? undefined : new Backlog(origin, topic, subscription);
  let searched = 0;
  for await (const { origin: id, id: copyId, span } of copy.entriesFrom(startId.entry)) {
    if (compareIds(id, acked.last) > 0 && (searched += span) - span > PARTLY_ACKED_WITHIN) break;
    if (acked.has(id)) placed.ack(copyId);
    else if (span > 1) {
      const ackSet = await backlog?.ackSetOf(id);
      if (ackSet?.length) placed.ack(copyId, ackSet);
    }
  }
  await backlog?.close();
  await placed.synced();
  await placed.close();
}

/** Reads a subscription at the origin, and acks nothing. */
class Backlog {
  readonly #subscribe: () => Promise<EntryConsumer>;
  #consumer: EntryConsumer | undefined;
  #latest: ReceivedEntry | undefined;

  constructor(origin: PulsarConnection, topic: string, subscription: string) {
    this.#subscribe = () => EntryConsumer.subscribe(origin, { topic, subscription });
  }

  /** Takes the ids of unacked entries, in order. */
  async ackSetOf(id: EntryId): Promise<readonly Long[]> {
    this.#consumer ??= await this.#subscribe();
    while (this.#latest === undefined || compareIds(this.#latest.id, id) < 0)
      this.#latest = await this.#consumer.receive();
    return compareIds(this.#latest.id, id) === 0 ? this.#latest.ackSet : [];
  }

  async close(): Promise<void> {
    await this.#consumer?.close();
  }
}
