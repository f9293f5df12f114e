import { randomUUID } from 'node:crypto';
import type Long from 'long';
import { MalformedError } from '../../../support/errors.ts';
import type { MessageId, NewBody } from '../codec/commands.ts';
import { addChecksum, hasChecksum, isChecksumRight, type Metadata, readEntry } from '../format/entry.ts';
import type { PulsarConnection } from './connection.ts';

export interface EntryId {
  readonly ledger: number;
  readonly entry: number;
}

export const EARLIEST: EntryId = { ledger: -1, entry: -1 };

export const compareIds = (a: EntryId, b: EntryId): number => a.ledger - b.ledger || a.entry - b.entry;

export const entryIdOf = ({ ledger, entry }: Pick<MessageId, 'ledger' | 'entry'>): EntryId => ({
  ledger: ledger.toNumber(),
  entry: entry.toNumber(),
});

export interface ReceivedEntry {
  readonly id: EntryId;
  /** With a checksum. */
  readonly bytes: Buffer;
  readonly metadata: Metadata;
  /** Empty unless some of a batch's messages are acked. */
  readonly ackSet: readonly Long[];
}

/** An Exclusive consumer, which gets entries whole and in order. Close it before another on its connection receives. */
export class EntryConsumer {
  readonly #connection: PulsarConnection;
  readonly #id: number;
  /** How many messages the broker may send ahead. */
  prefetch = 1000;
  #permits = 0;

  /** Makes the subscription at `startId` unless it exists. Without a name, the consumer is a reader. */
  static async subscribe(
    connection: PulsarConnection,
    request: Pick<NewBody<'subscribe'>, 'topic' | 'subscription' | 'startId' | 'readsCompacted'>,
  ): Promise<EntryConsumer> {
    const consumer = new EntryConsumer(connection);
    const { subscription = `reader-${randomUUID()}` } = request;
    const isDurable = request.subscription !== undefined;
    const own = { subscription, isDurable, consumerId: consumer.#id, type: 0, mayCreate: false };
    await connection.request('subscribe', { startsAtEarliest: true, ...request, ...own }, 'success');
    return consumer;
  }

  private constructor(connection: PulsarConnection) {
    this.#connection = connection;
    this.#id = connection.newId();
  }

  /** `last` is undefined if the topic has no entry. */
  async bounds(): Promise<{ last: EntryId | undefined; ackedUpTo: EntryId }> {
    const answer = await this.#connection.request('lastId', { consumerId: this.#id }, 'lastIdAnswer');
    const [last, ackedUpTo] = [answer.lastId, answer.ackedUpTo].map((id) => (id ? entryIdOf(id) : EARLIEST));
    return { last: last.entry < 0 ? undefined : last, ackedUpTo };
  }

  async receive(): Promise<ReceivedEntry> {
    const connection = this.#connection;
    if (2 * this.#permits < this.prefetch) {
      connection.send('flow', { consumerId: this.#id, permits: this.prefetch - this.#permits });
      this.#permits = this.prefetch;
    }
    for (;;) {
      const { name, body, entry } = await connection.next();
      if (name !== 'message' || body.consumerId.notEquals(this.#id)) continue;
      const id = entryIdOf(body.messageId!);
      const bytes = hasChecksum(entry, 0, entry.length) ? entry : addChecksum(entry);
      if (!isChecksumRight(bytes, 0, bytes.length))
        throw new MalformedError(`the entry ${id.ledger}:${id.entry} has a wrong checksum`);
      const { metadata } = readEntry(bytes, 0, bytes.length);
      this.#permits -= metadata.batchSize ?? 1;
      return { id, bytes, metadata, ackSet: body.ackSet };
    }
  }

  /** Acks an entry, but for the messages that are unacked in `ackSet`. */
  ack(id: EntryId, ackSet: readonly Long[] = []): void {
    this.#connection.send('ack', { consumerId: this.#id, messageIds: [{ ...id, ackSet }] });
  }

  /** Keyway answers once the earlier acks, and all else that the topic has taken, are durable. */
  async synced(): Promise<void> {
    await this.#connection.request('ack', { consumerId: this.#id }, 'ackAnswer');
  }

  async close(): Promise<void> {
    await this.#connection.request('closeConsumer', { consumerId: this.#id }, 'success');
  }
}
