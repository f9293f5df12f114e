// A topic's copy on Keyway. Each entry carries its id at the origin, so the copy itself says how far it has got.
import type { PulsarConnection } from '../../../../protocols/pulsar/client/connection.ts';
import {
  compareIds,
  EARLIEST,
  EntryConsumer,
  type EntryId,
  entryIdOf,
  type ReceivedEntry,
} from '../../../../protocols/pulsar/client/consumer.ts';
import { EntryProducer } from '../../../../protocols/pulsar/client/producer.ts';
import { readEntry, spanOf, withOrigin } from '../../../../protocols/pulsar/format/entry.ts';
import { bisect } from '../../../../support/async/bisect.ts';

/** This subscription acks nothing, so that Keyway keeps every message until the real subscriptions are placed. */
export const HOLD = 'keyway-migration';

export interface CopiedEntry {
  /** The entry's id at the origin. */
  readonly origin: EntryId;
  /** The entry's id on Keyway. */
  readonly id: EntryId;
  readonly span: number;
}

export class TopicCopy {
  readonly topic: string;
  readonly connection: PulsarConnection;
  readonly #producer: EntryProducer;
  readonly #ledger: number;
  /** The offset of the next entry. */
  #end: number;
  #last: CopiedEntry | undefined;

  static async open(connection: PulsarConnection, topic: string): Promise<TopicCopy> {
    const hold = await EntryConsumer.subscribe(connection, { topic, subscription: HOLD });
    const producer = await EntryProducer.attach(connection, topic);
    // The last id leaves out what an interrupted run sent, until that is durable.
    await hold.synced();
    const { last, ackedUpTo } = await hold.bounds();
    await hold.close();
    const copy = new TopicCopy(connection, topic, producer, ackedUpTo);
    if (last === undefined) return copy;
    const reader = await copy.#readerAt(last.entry);
    const { metadata } = await reader.receive();
    await reader.close();
    if (metadata.origin?.offset.equals(last.entry) !== true)
      throw new Error(
        'on Keyway it has other messages than the copies, or lacks some: delete it there, and run this again',
      );
    copy.#noteCopied(entryIdOf(metadata.origin), last.entry, spanOf(metadata));
    return copy;
  }

  private constructor(connection: PulsarConnection, topic: string, producer: EntryProducer, before: EntryId) {
    this.connection = connection;
    this.topic = topic;
    this.#producer = producer;
    this.#ledger = before.ledger;
    this.#end = before.entry + 1;
  }

  /** Copies what the origin has now and Keyway lacks. Resolves with the number of messages. */
  async catchUp(origin: PulsarConnection, isCompacted: boolean): Promise<number> {
    const start = this.#end;
    if (isCompacted) {
      // The compacted view has the last value of keys whose messages retention has removed from the topic itself.
      let firstRetained: EntryId | undefined;
      await this.#readOrigin(origin, false, ({ id }) => ((firstRetained = id), false));
      await this.#readOrigin(origin, true, (entry) =>
        firstRetained && compareIds(entry.id, firstRetained) >= 0 ? false : this.#append(entry),
      );
    }
    await this.#readOrigin(origin, false, (entry) => this.#append(entry));
    await this.#producer.flush();
    return this.#end - start;
  }

  /** The id on Keyway of the first copy whose origin is after `origin`, or else of the next entry to come. */
  async idAfter(origin: EntryId): Promise<EntryId> {
    const last = this.#last;
    if (last === undefined || compareIds(last.origin, origin) <= 0)
      return { ledger: this.#ledger, entry: this.#end };
    const firstFrom = async (offset: number): Promise<CopiedEntry> => {
      for await (const entry of this.entriesFrom(offset, 16)) return entry;
      return last;
    };
    const isPast = async (offset: number): Promise<boolean> =>
      compareIds((await firstFrom(offset)).origin, origin) > 0;
    return (await firstFrom(await bisect(0, last.id.entry, isPast))).id;
  }

  async *entriesFrom(offset: number, prefetch = 1000): AsyncGenerator<CopiedEntry> {
    const last = this.#last;
    if (last === undefined || offset > last.id.entry) return;
    const reader = await this.#readerAt(offset);
    reader.prefetch = prefetch;
    try {
      for (let at = -1; at < last.id.entry;) {
        const { metadata } = await reader.receive();
        // A reader that starts inside a batch gets the rest of that batch as entries that the broker has made.
        if (metadata.origin === undefined) continue;
        at = metadata.origin.offset.toNumber();
        yield {
          origin: entryIdOf(metadata.origin),
          id: { ledger: this.#ledger, entry: at },
          span: spanOf(metadata),
        };
      }
    } finally {
      await reader.close();
    }
  }

  close(): Promise<void> {
    return this.#producer.close();
  }

  /** Visits the origin's entries that come after the last copy, for as long as `visit` says true. */
  async #readOrigin(
    origin: PulsarConnection,
    readsCompacted: boolean,
    visit: (entry: ReceivedEntry) => boolean | Promise<boolean>,
  ): Promise<void> {
    const after = this.#last?.origin ?? EARLIEST;
    const reader = await EntryConsumer.subscribe(origin, {
      topic: this.topic,
      startId: after,
      readsCompacted,
    });
    const { last = EARLIEST, ackedUpTo } = await reader.bounds();
    // A reader starts past the entries that retention has removed, though the compacted view may have them.
    const isDone = (at: EntryId): boolean => compareIds(at, last) >= 0;
    if (readsCompacted || !isDone(ackedUpTo))
      for (let at = after; !isDone(at);) {
        const entry = await reader.receive();
        at = entry.id;
        if (compareIds(at, after) > 0 && !(await visit(entry))) break;
      }
    await reader.close();
  }

  async #append({ id, bytes, metadata }: ReceivedEntry): Promise<true> {
    const size = bytes.length - readEntry(bytes, 0, bytes.length).payloadStart;
    if (size > this.connection.maxMessageSize) {
      await this.#producer.flush();
      throw new Error(
        `the entry ${id.ledger}:${id.entry} has ${size} bytes: raise Keyway's max-message-size`,
      );
    }
    const offset = this.#end;
    this.#noteCopied(id, offset, spanOf(metadata));
    await this.#producer.send(withOrigin(bytes, { ...id, offset }), offset);
    return true;
  }

  #noteCopied(origin: EntryId, offset: number, span: number): void {
    this.#last = { origin, id: { ledger: this.#ledger, entry: offset }, span };
    this.#end = offset + span;
  }

  #readerAt(offset: number): Promise<EntryConsumer> {
    const startId = { ledger: this.#ledger, entry: offset };
    return EntryConsumer.subscribe(this.connection, { topic: this.topic, startId });
  }
}
