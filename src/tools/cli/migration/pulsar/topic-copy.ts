// A topic's copy on Keyway. Each entry carries its id at the origin, so the copy itself says how far it has got.
import type { PulsarConnection } from '../../../../protocols/pulsar/client/connection.ts';
import {
  compareIds,
  EntryConsumer,
  type EntryId,
  entryIdOf,
  type ReceivedEntry,
} from '../../../../protocols/pulsar/client/consumer.ts';
import { EntryProducer } from '../../../../protocols/pulsar/client/producer.ts';
import { readEntry, spanOf, withOrigin } from '../../../../protocols/pulsar/format/entry.ts';
import { bisect } from '../../../../support/async/bisect.ts';
import { visitEntries } from './origin-entries.ts';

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
  /** The id at the origin of the first copy, if an earlier run made that. */
  firstOrigin: EntryId | undefined;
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
    const { ackedUpTo } = await hold.bounds();
    await hold.close();
    const copy = new TopicCopy(connection, topic, producer, ackedUpTo);
    const ends = await copy.#readEnds();
    if (ends !== undefined) {
      copy.firstOrigin = ends.first.origin;
      copy.#noteCopied(ends.last);
    }
    return copy;
  }

  private constructor(connection: PulsarConnection, topic: string, producer: EntryProducer, before: EntryId) {
    this.connection = connection;
    this.topic = topic;
    this.#producer = producer;
    this.#ledger = before.ledger;
    this.#end = before.entry + 1;
  }

  /**
   * Copies what the origin has now and Keyway lacks. Resolves with the number of messages. Entries before `compactedBelow`
   * come from the compacted view, which has the last value of keys whose messages retention has removed.
   */
  async catchUp(origin: PulsarConnection, compactedBelow: EntryId | undefined): Promise<number> {
    const { topic } = this;
    const start = this.#end;
    if (compactedBelow !== undefined)
      await visitEntries(
        origin,
        { topic, after: this.#last?.origin, readsCompacted: true },
        (entry) => compareIds(entry.id, compactedBelow) < 0 && this.#append(entry),
      );
    await visitEntries(origin, { topic, after: this.#last?.origin }, (entry) => this.#append(entry));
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

  async *entriesFrom(offset: number, prefetch?: number): AsyncGenerator<CopiedEntry> {
    for await (const entry of this.receiveFrom(offset, prefetch)) yield this.#asCopy(entry);
  }

  async *receiveFrom(offset: number, prefetch = 1000): AsyncGenerator<ReceivedEntry> {
    const last = this.#last;
    if (last === undefined || offset > last.id.entry) return;
    const reader = await this.#readerAt(offset);
    reader.prefetch = prefetch;
    try {
      for (let at = -1; at < last.id.entry;) {
        const entry = await reader.receive();
        // A reader that starts inside a batch gets the rest of that batch as entries that the broker has made.
        if (entry.metadata.origin === undefined) continue;
        at = entry.metadata.origin.offset.toNumber();
        yield entry;
      }
    } finally {
      await reader.close();
    }
  }

  /** Throws if Keyway has lost a copy since `open`, or has taken another message. */
  async checkWhole(): Promise<void> {
    if ((await this.#readEnds())?.last.id.entry !== this.#last?.id.entry) throw notWhole();
  }

  close(): Promise<void> {
    return this.#producer.close();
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
    const isFirst = this.#last === undefined || undefined;
    this.#noteCopied({ origin: id, id: { ledger: this.#ledger, entry: offset }, span: spanOf(metadata) });
    await this.#producer.send(withOrigin(bytes, { ...id, offset, isFirst }), offset);
    return true;
  }

  #noteCopied(entry: CopiedEntry): void {
    this.#last = entry;
    this.#end = entry.id.entry + entry.span;
  }

  /** A policy removes the first copy before any other, and a message that is no copy shifts all later copies. */
  async #readEnds(): Promise<{ first: CopiedEntry; last: CopiedEntry } | undefined> {
    const reader = await this.#readerAt(0);
    const { last: lastId } = await reader.bounds();
    await reader.close();
    if (lastId === undefined) return undefined;
    const [first, last] = [await this.#entryAt(0), await this.#entryAt(lastId.entry)];
    if (first.metadata.origin?.isFirst !== true || last.metadata.origin?.offset.equals(lastId.entry) !== true)
      throw notWhole();
    return { first: this.#asCopy(first), last: this.#asCopy(last) };
  }

  async #entryAt(offset: number): Promise<ReceivedEntry> {
    const reader = await this.#readerAt(offset);
    reader.prefetch = 1;
    const entry = await reader.receive();
    await reader.close();
    return entry;
  }

  #asCopy({ metadata }: ReceivedEntry): CopiedEntry {
    const id = { ledger: this.#ledger, entry: metadata.origin!.offset.toNumber() };
    return { origin: entryIdOf(metadata.origin!), id, span: spanOf(metadata) };
  }

  #readerAt(offset: number): Promise<EntryConsumer> {
    const startId = { ledger: this.#ledger, entry: offset };
    return EntryConsumer.subscribe(this.connection, { topic: this.topic, startId });
  }
}

function notWhole(): Error {
  return new Error(
    'on Keyway it has other messages than the copies, or a policy has removed some: delete it there, and run this again',
  );
}
