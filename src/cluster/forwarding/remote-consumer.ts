import type { Call } from '../../broker/cluster/node-requests.ts';
import type { ConsumeRequest } from '../../broker/consuming/consume-request.ts';
import { type ConsumerHandle, Delivery, type Recipient } from '../../delivery/consumer.ts';
import { encodeTable, type FieldTable } from '../../message/field-table.ts';
import { MessageViews } from '../../message/formats.ts';
import { recordSize } from '../../storage/log/records.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { Clock } from '../../support/clock.ts';
import {
  type ConsumerUpdate,
  DeliveryFlag,
  type OwnerUpdate,
  Settlement,
  WINDOW_BYTES,
  WITH_HEADERS,
} from './relay.ts';

/** Freed bytes are returned to the owner's window once they add up to this, so a lone delivery needs no update. */
const LEAST_CREDIT_BYTES = WINDOW_BYTES / 8;

export type RemoteOptions = Pick<ConsumeRequest, 'name' | 'prefetch' | 'autoAck' | 'exclusive'>;

/** A consumer on this node of a queue on another node. Its acks reach only the owner that sent the deliveries. */
export class RemoteConsumer implements ConsumerHandle {
  readonly name: string;
  readonly prefetch: number;
  readonly autoAck: boolean;
  readonly exclusive: boolean;
  readonly store: ConsumerHandle['store'];
  unacked = 0;
  isCancelled = false;
  isActive: boolean | undefined;
  takesTurns = false;
  firstOffset = 0;
  madeSubscription = false;
  ready = 0;
  isLost = false;
  /** While this returns a promise, deliveries wait on this node, and count as neither acked nor passed on. */
  awaitedByDeliveries: () => Promise<unknown> | undefined = () => undefined;

  readonly #recipient: Recipient;
  readonly #clock: Clock;
  readonly #views = new MessageViews();
  readonly #delivery = new Delivery();
  /** Deliveries for which the recipient has had no room yet. */
  readonly #waiting: ByteReader[] = [];
  readonly #answers = new ByteWriter();
  #call: Call<OwnerUpdate | ConsumerUpdate> | undefined;
  #awaited: Promise<unknown> | undefined;
  #passed = 0;
  #credit = 0;
  #toldRoom = Infinity;
  #drains = 0;
  /** The owner has nothing more, which the recipient hears once it has had the waiting deliveries. */
  #isDrained = false;
  #drained = 0;
  #isFlushDue = false;

  constructor(options: RemoteOptions, recipient: Recipient, store: ConsumerHandle['store'], clock: Clock) {
    this.name = options.name;
    this.prefetch = options.prefetch;
    this.autoAck = options.autoAck;
    this.exclusive = options.exclusive;
    this.store = store;
    this.#recipient = recipient;
    this.#clock = clock;
  }

  /** Returns the recipient's room, which the caller must send to the owner. */
  tellRoom(): number {
    return (this.#toldRoom = this.#room());
  }

  /** Resolves with whether the owner has accepted the consumer. For a `get`, that is whether there was a message. */
  begin(call: Call<OwnerUpdate | ConsumerUpdate>): Promise<boolean> {
    const begun = new Deferred<boolean>();
    let hasBegun = false;
    this.#call = call;
    call.onPart = (part, deliveries) => {
      const { isCancelled, drained = 0, ...state } = part as OwnerUpdate;
      begun.resolve((hasBegun = true));
      const wasActive = this.isActive;
      Object.assign(this, state);
      if (this.takesTurns && this.isActive !== wasActive) this.#recipient.activated?.(this.isActive === true);
      if (drained > this.#drained) {
        this.#isDrained = drained === this.#drains;
        this.#flushSoon();
      }
      this.#drained = drained;
      if (deliveries.length > 0 && !this.isCancelled) this.#waiting.push(new ByteReader(deliveries));
      this.wake();
      if (isCancelled) this.#end(undefined);
    };
    call.ended.then(
      () => begun.resolve(false),
      (error: unknown) => (hasBegun ? this.#end(error) : begun.reject(error)),
    );
    return begun.promise;
  }

  wake(): void {
    if (this.#room() !== this.#toldRoom) this.#flushSoon();
    if (this.#waiting.length > 0 && !this.#isHeldUp()) this.#passOn();
    if (!this.#isDrained || this.#waiting.length > 0) return;
    this.#isDrained = false;
    this.#recipient.drained?.();
  }

  drain(): void {
    this.#drains++;
    this.#isDrained = false;
    this.#flushSoon();
  }

  ack(offset: number): void {
    this.#answer(Settlement.ack, offset);
  }

  requeue(offset: number, isFailure: boolean, headers?: FieldTable): void {
    this.#answer(isFailure ? Settlement.fail : Settlement.requeue, offset, headers);
  }

  reject(offset: number, headers?: FieldTable): void {
    this.#answer(Settlement.reject, offset, headers);
  }

  cancel(): void {
    this.isCancelled = true;
    this.#waiting.length = 0;
    this.#flushSoon();
  }

  #passOn(): void {
    const [delivery, waiting] = [this.#delivery, this.#waiting];
    delivery.time = this.#clock.now();
    while (waiting.length > 0 && this.#recipient.hasRoom()) {
      const reader = waiting[0];
      const offset = (delivery.offset = reader.varint());
      const flags = reader.u8();
      delivery.redelivered = (flags & DeliveryFlag.redelivered) !== 0;
      delivery.attempts =
        flags & DeliveryFlag.hasAttempts
          ? { returns: reader.varint(), failures: reader.varint(), retryAt: 0 }
          : undefined;
      delivery.message = this.#views.read(reader.buffer, reader.position);
      reader.position += recordSize(reader.buffer, reader.position);
      if (reader.done) {
        this.#credit += waiting.shift()!.buffer.length;
        // With limited room, the owner counts each delivery against that room until it hears of the delivery.
        if (this.#credit >= LEAST_CREDIT_BYTES || this.#toldRoom < Infinity) this.#flushSoon();
      }
      this.#passed++;
      this.unacked++;
      this.#recipient.deliver(this, delivery);
      if (this.autoAck) this.ack(offset);
    }
    this.#views.clear();
  }

  #room(): number {
    return this.#recipient.sharedRoom?.() ?? Infinity;
  }

  #isHeldUp(): boolean {
    const awaited = this.awaitedByDeliveries();
    if (awaited !== this.#awaited) void awaited?.then(() => this.wake());
    return (this.#awaited = awaited) !== undefined;
  }

  #end(error: unknown): void {
    if (this.isCancelled) return;
    this.cancel();
    this.#recipient.cancelled(this, error);
  }

  #answer(settlement: number, offset: number, headers?: FieldTable): void {
    this.unacked--;
    this.#answers.u8(headers === undefined ? settlement : settlement | WITH_HEADERS).varint(offset);
    if (headers !== undefined) this.#answers.longBytes(encodeTable(headers));
    this.#flushSoon();
  }

  #flushSoon(): void {
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    queueMicrotask(() => this.#flush());
  }

  #flush(): void {
    const { isCancelled } = this;
    const credit = this.#credit < LEAST_CREDIT_BYTES ? 0 : this.#credit;
    this.#call!.send(
      { passed: this.#passed, credit, room: this.tellRoom(), isCancelled, drains: this.#drains },
      this.#answers.view(),
    );
    this.#answers.clear();
    this.#passed = 0;
    this.#credit -= credit;
    this.#isFlushDue = false;
    if (isCancelled && this.unacked === 0) this.#call!.hangUp();
  }
}
