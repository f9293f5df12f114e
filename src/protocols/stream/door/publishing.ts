import type { StreamUse } from '../../../broker/connections.ts';
import { lastSequenceOf, recordSequence } from '../../../broker/publishing/deduplication.ts';
import type { StreamQueue } from '../../../broker/queues/stream-queue.ts';
import { lastingCopy, NO_BYTES, putU32, wordsOf } from '../../../support/bytes/bytes.ts';
import { MalformedError, preconditionFailed } from '../../../support/errors.ts';
import { encodeAddress } from '../../amqp10/format/amqp10-message.ts';
import { PublishedEntries } from '../codec/entries.ts';
import { Code, Key } from '../codec/frames.ts';
import { Batcher, faultOf } from './batcher.ts';
import { checkReference, type Client } from './client.ts';
import { StreamError } from './errors.ts';

interface StreamPublisher {
  readonly id: number;
  /** Empty for a publisher whose messages are not deduplicated. */
  readonly reference: string;
  readonly stream: StreamQueue;
  readonly address: Buffer;
  readonly release: () => void;
  /** These count entries, each of which has one publishing id. */
  readonly counts: { published: number; confirmed: number; errored: number };
  /** The confirms that have been written since the last `endOfInput`. */
  unflushed: number;
}

/** A connection's publishers. */
export class Publishing {
  readonly #client: Client;
  readonly #publishers = new Map<number, StreamPublisher>();
  readonly #entries = new PublishedEntries();
  readonly #batcher: Batcher;
  readonly #user: Buffer;
  #active: StreamPublisher[] = [];

  constructor(client: Client) {
    this.#client = client;
    this.#user = lastingCopy(Buffer.from(client.session.user));
    this.#batcher = new Batcher(client.session.publisher, client.receipt, this.#entries);
  }

  get unconfirmed(): number {
    const counts = Array.from(this.#publishers.values(), (publisher) => publisher.counts);
    return counts.reduce(
      (sum, { published, confirmed, errored }) => sum + published - confirmed - errored,
      0,
    );
  }

  describe(): StreamUse[] {
    return Array.from(this.#publishers.values(), ({ id, reference, stream, counts }) => ({
      stream: stream.name,
      fields: { publisher_id: id, reference, ...counts },
    }));
  }

  declare(id: number, reference: string, name: string): void {
    const client = this.#client;
    const stream = client.streamHere(name, 'write');
    if (reference !== '') checkReference(reference);
    if (this.#publishers.has(id)) throw preconditionFailed(`the connection already has a publisher ${id}`);
    for (const other of this.#publishers.values())
      if (reference !== '' && other.reference === reference && other.stream === stream)
        throw preconditionFailed(
          `the connection already has a publisher '${reference}' on ${stream.description}`,
        );
    this.#publishers.set(id, {
      id,
      reference,
      stream,
      address: lastingCopy(encodeAddress('', Buffer.from(name))),
      release: client.use(stream, 'write', () => this.delete(id)),
      counts: { published: 0, confirmed: 0, errored: 0 },
      unflushed: 0,
    });
  }

  delete(id: number): void {
    const publisher = this.#publishers.get(id);
    if (publisher === undefined)
      throw new StreamError(Code.publisherDoesNotExist, `there is no publisher ${id}`);
    this.#publishers.delete(id);
    publisher.release();
  }

  /** The command's fields are `bytes[start, end)`, which this overwrites. */
  publish(version: number, bytes: Buffer, start: number, end: number, now: number): void {
    if (start + 5 > end) throw new MalformedError('a publish has no list of messages');
    const entries = this.#entries;
    const id = bytes[start];
    const publisher = this.#publishers.get(id);
    entries.point(bytes, start + 1, end, version === 2);
    if (publisher !== undefined) return this.#store(publisher, now);
    const refused: bigint[] = [];
    while (entries.next()) refused.push(bytes.readBigUInt64BE(entries.idAt));
    this.#refuse(id, refused, Code.publisherDoesNotExist);
  }

  endOfInput(): void {
    this.#entries.bytes = NO_BYTES;
    if (this.#active.length === 0) return;
    const { intake } = this.#client.session.publisher;
    this.#batcher.clear();
    for (const publisher of this.#active) {
      const { counts, unflushed } = publisher;
      publisher.unflushed = 0;
      intake.publish_confirm += unflushed;
      this.#client.afterOrdered(() => {
        counts.confirmed += unflushed;
        intake.confirm += unflushed;
      });
    }
    this.#active = [];
  }

  /** As in RabbitMQ, a named publisher's message whose id is not above the highest stored is confirmed and dropped. */
  #store(publisher: StreamPublisher, now: number): void {
    const { ordered, receipt, connection, session } = this.#client;
    const { reference, counts } = publisher;
    const { log } = publisher.stream;
    const { maxMessageSize } = connection.settings;
    const [entries, batcher] = [this.#entries, this.#batcher];
    const isNamed = reference !== '';
    const stored = isNamed ? lastSequenceOf(log, reference) : -1n;
    const frameStart = ordered.length;
    const idsStart = ordered.begin(Key.publishConfirm).u8(publisher.id).u32(0).length;
    const output = wordsOf(ordered.reserve(8 * entries.left));
    const input = wordsOf(entries.bytes);
    let [idsEnd, highest] = [idsStart, stored];
    let refused: bigint[] | undefined;
    const { limits } = publisher.stream;
    const quota = limits?.exceededQuota();
    const overQuota = quota?.policy === 'producer_exception' ? limits!.explain(quota) : undefined;
    const faultOfAll = publisher.stream.isTerminated ? 'the stream is a terminated topic' : overQuota;
    let [messages, bytes] = [0, 0];
    counts.published += entries.left;
    batcher.begin(publisher.address, session.hasRole('impersonator') ? NO_BYTES : this.#user, now);
    try {
      while (entries.next()) {
        const { idAt } = entries;
        const sequence = isNamed ? input.getBigUint64(idAt) : undefined;
        // The refusal of a message that is stored would make its publisher send the message again under a new id.
        const isStored = sequence !== undefined && sequence <= highest;
        const fault = (isStored ? undefined : faultOfAll) ?? faultOf(entries, maxMessageSize);
        if (fault !== undefined) {
          if (refused === undefined) this.#client.refusalCode('publish', preconditionFailed(fault));
          (refused ??= []).push(input.getBigUint64(idAt));
          continue;
        }
        output.setInt32(idsEnd, input.getInt32(idAt));
        output.setInt32(idsEnd + 4, input.getInt32(idAt + 4));
        idsEnd += 8;
        if (isStored) continue;
        highest = sequence ?? highest;
        if (limits !== undefined) {
          messages += entries.isBatch ? entries.count : 1;
          bytes += entries.end - entries.start;
        }
        batcher.add();
      }
    } finally {
      // The messages before a malformed entry are stored too, so that the sequence stays true.
      batcher.flush();
      if (highest > stored) recordSequence(log, reference, highest);
    }
    // A duplicate's first copy may not be durable yet.
    receipt.add(log.store);
    const confirms = (idsEnd - idsStart) / 8;
    putU32(ordered.buffer, idsStart - 4, confirms);
    ordered.length = idsEnd;
    ordered.end();
    if (confirms === 0) ordered.length = frameStart;
    else if ((publisher.unflushed += confirms) === confirms) this.#active.push(publisher);
    connection.waitForLimit(limits?.pauseAfter(messages, bytes, now));
    if (refused === undefined) return;
    counts.errored += refused.length;
    this.#refuse(publisher.id, refused, Code.preconditionFailed);
  }

  #refuse(publisherId: number, ids: readonly bigint[], code: number): void {
    const { ordered } = this.#client;
    ordered
      .begin(Key.publishError)
      .u8(publisherId)
      .list(ids, (id) => ordered.bigint(id).u16(code))
      .end();
  }
}
