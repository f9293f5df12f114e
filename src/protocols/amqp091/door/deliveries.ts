import { type ArgumentOptions, readConsumerArguments } from '../../../broker/arguments/consumer-arguments.ts';
import type { ChannelInfo } from '../../../broker/connections.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Delivery, Recipient } from '../../../delivery/consumer.ts';
import { Wakeup } from '../../../support/clock.ts';
import {
  ClientConsumer,
  type ConsumerDoor,
  type Holder,
  LAPSED,
  settleDelivery,
  TIMEOUT_GRAIN_MS,
  type Verdict,
} from '../../shared/client-consumer.ts';
import { Credit } from '../../shared/credit.ts';
import { Unacked, type UnackedEntry } from '../../shared/unacked.ts';
import type { Arguments } from '../codec/methods.ts';
import { toAmqp } from '../format/convert.ts';
import { headersFor } from './added-headers.ts';
import type { ConnectionContext } from './context.ts';
import { AmqpError } from './errors.ts';
import { deliveryHead } from './sender.ts';

const MOST_CONSUMERS = 65_536;

/** What flows from the broker on one channel: its consumers, its gets, and the deliveries not yet answered. */
export class Deliveries {
  readonly unacked = new Unacked<Holder>();
  readonly #context: ConnectionContext;
  readonly #channel: number;
  readonly #failChannel: (error: unknown) => void;
  readonly #consumers = new Map<string, ClientConsumer>();
  readonly #timeouts: Wakeup;
  #lastTag = 0;
  #prefetch = Infinity;
  /** The prefetch of all the channel's consumers together. Gets do not count toward this limit. */
  readonly #shared: Credit;
  #isClosed = false;

  constructor(context: ConnectionContext, channel: number, failChannel: (error: unknown) => void) {
    this.#context = context;
    this.#channel = channel;
    this.#failChannel = failChannel;
    this.#shared = new Credit(context.sender.outbox, Infinity);
    this.#timeouts = new Wakeup(context.clock, () => this.#lapseOverdue());
  }

  get hasConsumers(): boolean {
    return this.#consumers.size > 0;
  }

  describe(): Pick<ChannelInfo, 'prefetch' | 'sharedPrefetch' | 'unacked' | 'consumers'> {
    const shown = (limit: number): number => (limit === Infinity ? 0 : limit);
    return {
      prefetch: shown(this.#prefetch),
      sharedPrefetch: shown(this.#shared.limit),
      unacked: this.unacked.size,
      consumers: Array.from(this.#consumers.values(), ({ info }) => info),
    };
  }

  checkTagIsFree(tag: string): void {
    if (this.#consumers.has(tag))
      throw new AmqpError('NOT_ALLOWED', `attempt to reuse consumer tag '${tag}'`);
    if (this.#consumers.size < MOST_CONSUMERS) return;
    throw new AmqpError('NOT_ALLOWED', `reached maximum (${MOST_CONSUMERS}) of consumers per channel`);
  }

  /** Limits each consumer that starts from now on or, if `isShared`, all consumers together. 0 is no limit. */
  setPrefetch(count: number, isShared: boolean): void {
    if (isShared) this.#shared.limit = count || Infinity;
    else this.#prefetch = count || Infinity;
    this.wakeConsumers();
  }

  /** `onStart` is called before the first delivery. */
  async consume(queue: Queue, options: Arguments<'basic.consume'>, onStart: () => void): Promise<void> {
    const { consumerTag: tag, noAck } = options;
    const { session } = this.#context;
    const request = {
      name: tag,
      prefetch: noAck ? Infinity : this.#prefetch,
      isBounded: Math.min(this.#prefetch, this.#shared.limit) < Infinity,
      autoAck: noAck,
      exclusive: options.exclusive,
      ...readArguments(queue, options.arguments),
    };
    const door = this.#doorFor(tag, noAck, queue.type === 'stream', () => this.#endConsumer(consumer));
    const consumer = new ClientConsumer(session, queue, request, options.arguments, door);
    await consumer.attach();
    if (this.#isClosed) return consumer.cancel();
    this.#consumers.set(tag, consumer);
    onStart();
    consumer.begin();
  }

  /** Returns the queue that the consumer had. */
  cancel(tag: string): Queue | undefined {
    const consumer = this.#consumers.get(tag);
    this.#consumers.delete(tag);
    consumer?.cancel();
    return consumer?.info.queue;
  }

  /** Sends `get-ok` with the message, or `get-empty`. */
  async get(queue: Queue, noAck: boolean): Promise<void> {
    const { sender, session } = this.#context;
    const recipient: Recipient = {
      hasRoom: () => !this.#isClosed,
      deliver: (consumer, delivery) => {
        const message = toAmqp(delivery.message);
        const tag = this.#track(
          { handle: consumer, consumer: undefined, fetchedFrom: queue, timeoutMs: queue.consumerTimeoutMs },
          delivery,
        );
        sender.getOk(this.#channel, tag, delivery.redelivered, message, consumer.ready);
        sender.content(this.#channel, message, headersFor(delivery, false));
        if (session.vhost.isTracing) session.events.traceDelivery(queue, delivery, this.#channel);
      },
      cancelled: () => {},
    };
    const wasServed = await queue.follow((current) => current.get(noAck, recipient));
    if (!wasServed && !this.#isClosed) sender.method(this.#channel, 'basic.get-empty');
  }

  /** Settles the delivery with this tag or, with `multiple`, all up to the tag, where 0 means every delivery. */
  answer(tag: number, multiple: boolean, verdict: Verdict): void {
    this.unacked.take(tag, multiple, verdict === 'ack' ? this.#ack : this.#settlerFor(verdict));
  }

  /** For an entry that has been taken from `unacked`. */
  settle({ handle, consumer }: Holder, offset: number, verdict: Verdict): void {
    if (handle === undefined) return;
    settleDelivery(handle, offset, verdict);
    if (consumer !== undefined && this.#shared.refund()) this.wakeConsumers();
  }

  /** Puts back entries that were taken from `unacked`. Their timeouts hold as before. */
  restore(entries: readonly UnackedEntry<Holder>[]): void {
    this.unacked.restore(entries);
    this.#timeouts.at(entries.reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity));
  }

  /** The consumer that is woken first goes last the next time, so that no queue keeps a shared limit to itself. */
  wakeConsumers(): void {
    for (const { handle } of this.#consumers.values()) handle?.wake();
    const [first] = this.#consumers;
    if (this.#consumers.size > 1 && this.#consumers.delete(first[0])) this.#consumers.set(...first);
  }

  /** Cancels the consumers and gives back all that is unacked. */
  close(verdict: 'requeue' | 'fail'): void {
    this.#isClosed = true;
    this.#timeouts.stop();
    for (const tag of this.#consumers.keys()) this.cancel(tag);
    this.answer(0, true, verdict);
  }

  /** Made once, so that an ack allocates nothing. */
  readonly #ack = this.#settlerFor('ack');

  #settlerFor(verdict: Verdict): (holder: Holder, offset: number) => void {
    return (holder, offset) => this.settle(holder, offset, verdict);
  }

  #doorFor(name: string, autoAck: boolean, isStream: boolean, onGone: () => void): ConsumerDoor {
    const { sender } = this.#context;
    const head = deliveryHead(name);
    return {
      channel: this.#channel,
      unacked: this.unacked,
      hasRoom: () => (autoAck ? sender.outbox.hasRoom() : this.#shared.hasRoom()),
      sharedRoom: () => (autoAck ? Infinity : this.#shared.left),
      send: (holder, delivery) => {
        const message = toAmqp(delivery.message);
        if (!autoAck) this.#shared.used++;
        sender.deliver(this.#channel, head, this.#track(holder, delivery), delivery.redelivered, message);
        sender.content(this.#channel, message, headersFor(delivery, isStream));
      },
      ended: (error) => (error === undefined ? onGone() : this.#failChannel(error)),
    };
  }

  /** Returns the delivery's tag. */
  #track(holder: Holder, { offset, time }: Delivery): number {
    const tag = ++this.#lastTag;
    if (holder.handle!.autoAck) return tag;
    this.unacked.add(tag, holder, offset, time + holder.timeoutMs);
    this.#timeouts.at(time + holder.timeoutMs);
    return tag;
  }

  /** Tells the client that the broker has ended a consumer, unless the client has cancelled the consumer. */
  #endConsumer(consumer: ClientConsumer): void {
    const tag = consumer.request.name;
    if (this.#consumers.get(tag) !== consumer) return;
    this.cancel(tag);
    if (this.#context.takesCancelNotices)
      this.#context.sender.method(this.#channel, 'basic.cancel', { consumerTag: tag, noWait: true });
  }

  #lapseOverdue(): void {
    const now = this.#context.clock.now();
    const late = new Set<Holder>();
    const next = this.unacked.lapseOverdue(now, (holder, offset) => {
      late.add(holder);
      this.settle(holder, offset, 'requeue');
      return LAPSED;
    });
    this.#timeouts.at(Math.max(next, now + TIMEOUT_GRAIN_MS));
    for (const holder of late) {
      if (holder.consumer !== undefined && this.#context.takesCancelNotices)
        this.#endConsumer(holder.consumer);
      else {
        const detail = `delivery acknowledgement on channel ${this.#channel} timed out. Timeout value used: ${holder.timeoutMs} ms`;
        return this.#failChannel(new AmqpError('PRECONDITION_FAILED', detail));
      }
    }
  }
}

/** A shovel gives an offset to learn whether a queue is a stream. The answer is no `RefusedError`, which would be audited. */
function readArguments(queue: Queue, all: Arguments<'basic.consume'>['arguments']): ArgumentOptions {
  try {
    return readConsumerArguments(queue, all);
  } catch (error) {
    throw queue.type !== 'stream' && all.has('x-stream-offset') ? AmqpError.from(error) : error;
  }
}
