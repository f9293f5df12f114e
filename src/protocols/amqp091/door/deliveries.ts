import { readConsumerArguments } from '../../../broker/arguments/consumer-arguments.ts';
import type { ChannelInfo } from '../../../broker/connections.ts';
import type { ConsumeRequest } from '../../../broker/consuming/consume-request.ts';
import { deadLetteringOf } from '../../../broker/consuming/subscription-rules.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { ConsumerHandle, Delivery, Recipient } from '../../../delivery/consumer.ts';
import { tableToJson } from '../../../message/field-table.ts';
import { Wakeup } from '../../../support/clock.ts';
import { MovedError } from '../../../support/errors.ts';
import { Credit } from '../../shared/credit.ts';
import { Unacked, type UnackedEntry } from '../../shared/unacked.ts';
import type { Arguments } from '../codec/methods.ts';
import { toAmqp } from '../format/convert.ts';
import { headersFor } from './added-headers.ts';
import { ChannelConsumer } from './channel-consumer.ts';
import type { ConnectionContext } from './context.ts';
import { AmqpError } from './errors.ts';
import { deliveryHead } from './sender.ts';

/** The least time between checks for timeouts, since a check looks at every unacked delivery. */
const TIMEOUT_GRAIN_MS = 20;
const MOST_CONSUMERS = 65_536;

/** A client's answer to a delivery. `fail` requeues the message too, but counts toward the delivery limit. */
export type Verdict = 'ack' | 'requeue' | 'fail' | 'reject';

/** Holds the tag of a delivery that timed out, so that a late answer is harmless. */
const LAPSED = new ChannelConsumer(undefined, Infinity);

/** What flows from the broker on one channel: its consumers, its gets, and the deliveries not yet answered. */
export class Deliveries {
  readonly unacked = new Unacked<ChannelConsumer>();
  readonly #context: ConnectionContext;
  readonly #channel: number;
  readonly #failChannel: (error: unknown) => void;
  readonly #consumers = new Map<string, ChannelConsumer>();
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
      consumers: Array.from(this.#consumers.values(), ({ info }) => info!),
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
      ...readConsumerArguments(queue, options.arguments),
    };
    const receiver = new ChannelConsumer(tag, request.timeoutMs ?? queue.consumerTimeoutMs);
    receiver.arguments = options.arguments;
    const { name } = queue;
    const { subscription } = request;
    const check = (): void => {
      session.checkCanConsume(queue);
      if (subscription) session.checkDeadLettering(name, deadLetteringOf(subscription.options.redelivery));
    };
    receiver.releaseGrant = session.rights.hold(check, (error) => this.#failChannel(error));
    const consumer = await this.#attach(queue, receiver, request).catch((error: unknown) => {
      receiver.releaseGrant?.();
      throw error;
    });
    if (consumer.madeSubscription)
      session.events.record({
        action: 'subscription.create',
        fields: { name, subscription: subscription!.name },
      });
    if (this.#isClosed) {
      receiver.releaseGrant();
      return consumer.cancel();
    }
    this.#consumers.set(tag, receiver);
    session.events.announce('consumer.created', () => ({
      consumer_tag: tag,
      queue: name,
      channel: this.#channel,
      exclusive: options.exclusive,
      ack_required: !noAck,
      prefetch_count: request.prefetch === Infinity ? 0 : request.prefetch,
      arguments: tableToJson(options.arguments),
    }));
    onStart();
    this.#begin(receiver, consumer);
  }

  /** Returns the queue that the consumer had. */
  cancel(tag: string): Queue | undefined {
    const receiver = this.#consumers.get(tag);
    this.#consumers.delete(tag);
    if (receiver === undefined) return undefined;
    receiver.releaseGrant?.();
    receiver.consumer?.cancel();
    this.#context.session.events.announce('consumer.deleted', () => ({
      consumer_tag: tag,
      queue: receiver.info?.queue.name,
      channel: this.#channel,
    }));
    return receiver.info?.queue;
  }

  /** Sends `get-ok` with the message, or `get-empty`. */
  async get(queue: Queue, noAck: boolean): Promise<void> {
    const { sender, session } = this.#context;
    const receiver = new ChannelConsumer(undefined, queue.consumerTimeoutMs);
    const recipient: Recipient = {
      hasRoom: () => !this.#isClosed,
      deliver: (consumer, delivery) => {
        receiver.consumer = consumer;
        const message = toAmqp(delivery.message);
        const tag = this.#track(receiver, consumer, delivery);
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
  settle({ consumer, tag }: ChannelConsumer, offset: number, verdict: Verdict): void {
    if (consumer === undefined) return;
    if (verdict === 'ack') consumer.ack(offset);
    else if (verdict === 'reject') consumer.reject(offset);
    else consumer.requeue(offset, verdict === 'fail');
    if (tag !== undefined && this.#shared.refund()) this.wakeConsumers();
  }

  /** Puts back entries that were taken from `unacked`. Their timeouts hold as before. */
  restore(entries: readonly UnackedEntry<ChannelConsumer>[]): void {
    this.unacked.restore(entries);
    this.#timeouts.at(entries.reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity));
  }

  /** The consumer that is woken first goes last the next time, so that no queue keeps a shared limit to itself. */
  wakeConsumers(): void {
    for (const { consumer } of this.#consumers.values()) consumer?.wake();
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

  #settlerFor(verdict: Verdict): (receiver: ChannelConsumer, offset: number) => void {
    return (receiver, offset) => this.settle(receiver, offset, verdict);
  }

  /** Nothing is delivered before `#begin`. */
  async #attach(queue: Queue, receiver: ChannelConsumer, request: ConsumeRequest): Promise<ConsumerHandle> {
    const { sender, session } = this.#context;
    const { vhost } = session;
    const { autoAck } = request;
    const head = deliveryHead(request.name);
    const isStream = queue.type === 'stream';
    const recipient: Recipient = {
      hasRoom: () =>
        receiver.consumer !== undefined && (autoAck ? sender.outbox.hasRoom() : this.#shared.hasRoom()),
      sharedRoom: () => (autoAck ? Infinity : this.#shared.left),
      deliver: (consumer, delivery) => {
        const message = toAmqp(delivery.message);
        if (!autoAck) this.#shared.used++;
        if (isStream) receiver.nextOffset = Math.max(receiver.nextOffset, delivery.offset + 1);
        const tag = this.#track(receiver, consumer, delivery);
        sender.deliver(this.#channel, head, tag, delivery.redelivered, message);
        sender.content(this.#channel, message, headersFor(delivery, isStream));
        if (vhost.isTracing) session.events.traceDelivery(queue, delivery, this.#channel);
      },
      cancelled: (_consumer, error) => {
        if (error instanceof MovedError) receiver.rejoin = () => void this.#rejoin(queue, receiver, request);
        else if (error !== undefined) return this.#failChannel(error);
        this.#noteCancelled(receiver);
      },
    };
    const consumer = await queue.follow((current) => (queue = current).consume(request, recipient));
    receiver.info = { queue, consumer, arguments: receiver.arguments, timeoutMs: receiver.timeoutMs };
    return consumer;
  }

  #begin(receiver: ChannelConsumer, consumer: ConsumerHandle): void {
    receiver.consumer = consumer;
    if (consumer.isCancelled) this.#noteCancelled(receiver);
    else consumer.wake();
  }

  #noteCancelled(receiver: ChannelConsumer): void {
    if (receiver.consumer === undefined || this.#consumers.get(receiver.tag!) !== receiver) return;
    if (receiver.rejoin === undefined) this.#endConsumer(receiver);
    else receiver.rejoin();
  }

  /**
   * Attaches the consumer to its queue on the new node, unknown to the client. Unacked messages are delivered again, and
   * answers to the old deliveries do nothing. A stream's reader with no subscription goes on from its last offset.
   */
  async #rejoin(queue: Queue, old: ChannelConsumer, request: ConsumeRequest): Promise<void> {
    const { name } = request;
    const receiver = new ChannelConsumer(name, old.timeoutMs, old);
    const position = { offset: Math.max(old.nextOffset, old.consumer!.firstOffset) };
    const subscription = request.subscription && { ...request.subscription, position };
    const reclaims = this.unacked.offsetsHeldBy(({ lineage }) => lineage === old.lineage);
    this.#consumers.set(name, receiver);
    try {
      const consumer = await this.#attach(queue, receiver, { ...request, subscription, reclaims });
      if (this.#consumers.get(name) !== receiver) return consumer.cancel();
      this.#begin(receiver, consumer);
    } catch {
      // The queue was deleted meanwhile, its node is down, or another consumer has exclusive use of it.
      this.#endConsumer(receiver);
    }
  }

  /** Returns the delivery's tag. */
  #track(receiver: ChannelConsumer, consumer: ConsumerHandle, { offset, time }: Delivery): number {
    const tag = ++this.#lastTag;
    if (consumer.autoAck) return tag;
    this.unacked.add(tag, receiver, offset, time + receiver.timeoutMs);
    this.#timeouts.at(time + receiver.timeoutMs);
    return tag;
  }

  /** Tells the client that the broker has ended a consumer, unless the client has cancelled the consumer. */
  #endConsumer(receiver: ChannelConsumer): void {
    const { tag } = receiver;
    if (tag === undefined || this.#consumers.get(tag) !== receiver) return;
    this.cancel(tag);
    if (this.#context.takesCancelNotices)
      this.#context.sender.method(this.#channel, 'basic.cancel', { consumerTag: tag, noWait: true });
  }

  #lapseOverdue(): void {
    const now = this.#context.clock.now();
    const late = new Set<ChannelConsumer>();
    const next = this.unacked.lapseOverdue(now, (receiver, offset) => {
      late.add(receiver);
      this.settle(receiver, offset, 'requeue');
      return LAPSED;
    });
    this.#timeouts.at(Math.max(next, now + TIMEOUT_GRAIN_MS));
    for (const receiver of late) {
      if (receiver.tag !== undefined && this.#context.takesCancelNotices) this.#endConsumer(receiver);
      else {
        const detail = `delivery acknowledgement on channel ${this.#channel} timed out. Timeout value used: ${receiver.timeoutMs} ms`;
        return this.#failChannel(new AmqpError('PRECONDITION_FAILED', detail));
      }
    }
  }
}
