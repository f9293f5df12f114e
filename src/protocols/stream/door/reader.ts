import type { SubscriptionOptions } from '../../../broker/consuming/consume-request.ts';
import type { StreamQueue } from '../../../broker/queues/stream-queue.ts';
import type { ConsumerHandle, Delivery, Recipient } from '../../../delivery/consumer.ts';
import type { Message } from '../../../message/message.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { writeMessage } from '../../amqp10/format/envelope.ts';
import { Credit } from '../../shared/credit.ts';
import { Chunk, LARGEST_DELIVERY_HEADER } from '../codec/chunk.ts';
import type { OffsetSpecification } from '../codec/frames.ts';
import { Compression } from '../format/batch.ts';
import { StreamMessage } from '../format/stream-message.ts';
import type { Client } from './client.ts';

/** Only a single message or stored batch makes a larger chunk. At four bytes an entry, the count fits its 16 bits. */
const LARGEST_CHUNK = (256 << 10) - 1024;
/** A chunk has one timestamp, which is that of its first message, so its messages must have arrived close together. */
const LONGEST_CHUNK_MS = 100;
/** Past this, a connection's last credits pay for one message or batch each, so that no further chunk has to wait. */
const MOST_WAITING_BYTES = 8 << 20;

const CONVERTED = new ByteWriter();

/** Reads a stream for one subscription, and sends the messages in chunks, each of which costs one credit. */
export class Reader implements Recipient {
  readonly stream: StreamQueue;
  readonly credit: Credit;
  consumed = 0;
  /** The latest offset that was sent. */
  offset = 0;
  readonly #client: Client;
  readonly #id: number;
  readonly #largestChunk: number;
  /** If the previous chunk took the last credit, the message or batch that could not join it waits here for more. */
  readonly #chunk = new Chunk();
  /** The chunk's share of the client's `waitingBytes`. */
  #waitingBytes = 0;
  #firstArrival = 0;
  #isSealed = false;
  #consumer: ConsumerHandle | undefined;
  #isSending = false;
  #isFlushDue = false;
  #stops = 0;

  constructor(client: Client, id: number, stream: StreamQueue, credit: number) {
    this.stream = stream;
    this.credit = new Credit(client.outbox, credit);
    this.#client = client;
    this.#id = id;
    this.#largestChunk = Math.min(LARGEST_CHUNK, client.frameMax - LARGEST_DELIVERY_HEADER);
  }

  /** How many messages are left to send. */
  get lag(): number {
    const { entries, first, next } = this.#chunk;
    return (this.#consumer?.ready ?? 0) + (entries > 0 ? next - first : 0);
  }

  /** Takes a place in the stream. Nothing is sent until `beginSending`. */
  async attach(name: string, from: OffsetSpecification, options: SubscriptionOptions): Promise<void> {
    const { stream } = this;
    const stops = this.#stops;
    // As in RabbitMQ, an offset past the end stands for the next message.
    const position =
      typeof from === 'object' && 'offset' in from && from.offset > stream.log.end ? 'next' : from;
    const consumer = await stream.subscribe(
      { name: '', isDurable: false, position, options },
      { name, prefetch: Infinity, autoAck: true, priority: 0, exclusive: false },
      this,
    );
    if (stops === this.#stops) this.#consumer = consumer;
    else consumer.cancel();
  }

  beginSending(): void {
    this.#isSending = this.#consumer !== undefined;
    this.wake();
  }

  stop(): void {
    this.#stops++;
    this.#isSending = false;
    this.#consumer?.cancel();
    this.#consumer = undefined;
    this.#chunk.clear();
    this.#setWaitingBytes(0);
  }

  /** Call this when the client has given credit, or its socket has room. */
  wake(): void {
    this.#flushSoon();
    this.#consumer?.wake();
  }

  hasRoom(): boolean {
    if (!this.#isSending || !this.credit.hasRoom()) return false;
    return (
      this.#client.waitingBytes < MOST_WAITING_BYTES || this.credit.left > 1 || this.#chunk.entries === 0
    );
  }

  takeBatch(batch: Message, offset: number): boolean {
    if (!(batch instanceof StreamMessage) || this.#client.session.vhost.isTracing) return false;
    const { bytes, payloadStart, payloadEnd, span, compression } = batch;
    if (compression === Compression.none) {
      this.#chunkFor(batch, offset, payloadEnd - payloadStart).addEntries(
        bytes,
        payloadStart,
        payloadEnd,
        span,
      );
    } else {
      // The JavaScript client reads a sub-entry batch only if that is all its chunk has.
      const chunk = this.#chunkFor(batch, offset, Infinity);
      chunk.addBatch(bytes, payloadStart, payloadEnd, span, compression, batch.plainSize);
      this.#isSealed = true;
    }
    this.#noteAdded();
    return true;
  }

  deliver(_: ConsumerHandle, delivery: Delivery): void {
    const { message, offset } = delivery;
    const { session } = this.#client;
    if (session.vhost.isTracing) session.events.traceDelivery(this.stream, delivery);
    if (message instanceof StreamMessage && message.fault === undefined) {
      const { bytes, start, end } = message.sectionsAsSent();
      this.#chunkFor(message, offset, 4 + end - start).addMessage(bytes, start, end);
    } else {
      writeMessage(CONVERTED, message instanceof StreamMessage ? message.unbatched : message);
      const { buffer, length } = CONVERTED;
      this.#chunkFor(message, offset, 4 + length).addMessage(buffer, 0, length);
      CONVERTED.clear();
    }
    this.#noteAdded();
  }

  cancelled(): void {
    this.#client.lose(this.stream);
  }

  #chunkFor({ arrivedAt }: Message, offset: number, size: number): Chunk {
    const chunk = this.#chunk;
    const fits = !this.#isSealed && offset === chunk.next && chunk.size + size <= this.#largestChunk;
    if (chunk.entries > 0 && fits && arrivedAt - this.#firstArrival <= LONGEST_CHUNK_MS) return chunk;
    if (chunk.entries > 0) this.#send();
    const { clock } = this.#client.broker;
    this.#firstArrival = arrivedAt;
    this.#isSealed = false;
    chunk.begin(offset, Math.max(0, Math.round(arrivedAt + clock.skewMs)));
    this.#flushSoon();
    return chunk;
  }

  /** A full chunk goes at once, since only what is in the outbox holds back the connection's other readers. */
  #noteAdded(): void {
    const { size } = this.#chunk;
    if (this.credit.left === 0) this.#setWaitingBytes(size);
    else if (this.#isSealed || size >= this.#largestChunk) this.#send();
  }

  #setWaitingBytes(bytes: number): void {
    this.#client.waitingBytes += bytes - this.#waitingBytes;
    this.#waitingBytes = bytes;
  }

  #flushSoon(): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    queueMicrotask(this.#flush);
  }

  readonly #flush = (): void => {
    this.#isFlushDue = false;
    if (this.#chunk.entries > 0 && this.credit.left > 0) this.#send();
  };

  #send(): void {
    const { outbox, deliverVersion } = this.#client;
    const chunk = this.#chunk;
    this.#setWaitingBytes(0);
    this.credit.used++;
    this.consumed += chunk.next - chunk.first;
    this.offset = chunk.next - 1;
    outbox.needsLease = true;
    chunk.deliver(outbox, this.#id, deliverVersion, Math.max(this.offset, this.stream.log.durableEnd - 1));
  }
}
