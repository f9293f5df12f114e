import { readConsumerArguments } from '../../../broker/arguments/consumer-arguments.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Delivery } from '../../../delivery/consumer.ts';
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
import { Unacked, type UnackedEntry } from '../../shared/unacked.ts';
import type { Headers } from '../codec/versions.ts';
import { addHeadersOf } from '../format/convert.ts';
import { formatDestination } from '../format/destinations.ts';
import { consumerArgumentsOf } from './arguments.ts';
import type { ConnectionContext } from './context.ts';
import { StompError } from './errors.ts';
import { invalidHeader } from './headers.ts';

const ACK_MODES = ['auto', 'client', 'client-individual'];

export interface SubscriptionOptions {
  /** Counts the connection's subscriptions. A client may use an id again, while messages of its first use are unacked. */
  readonly number: number;
  /** Version 1.0 may leave out the id, and the destination then names the subscription. */
  readonly id: string | undefined;
  readonly name: string;
  readonly isToTopic: boolean;
  readonly headers: Headers;
}

/** One SUBSCRIBE: its consumer, and the deliveries that the client has yet to answer. */
export class Subscription implements ConsumerDoor {
  readonly channel = 0;
  readonly unacked = new Unacked<Holder>();
  readonly options: SubscriptionOptions;
  readonly queue: Queue;
  readonly consumer: ClientConsumer;
  readonly #context: ConnectionContext;
  readonly #isCumulative: boolean;
  readonly #timeouts: Wakeup;
  readonly #onFinished: () => void;
  #lastTag = 0;
  /** The unacked deliveries, and those whose answers wait in a transaction. */
  #unsettled = 0;
  #isCancelled = false;

  /** `onFinished` is called once the subscription has been cancelled, and all of its deliveries have been settled. */
  constructor(
    context: ConnectionContext,
    queue: Queue,
    options: SubscriptionOptions,
    onFinished: () => void,
  ) {
    const { headers, name } = options;
    this.#context = context;
    this.queue = queue;
    this.options = options;
    this.#onFinished = onFinished;
    const ackMode = headers.get('ack') ?? 'auto';
    if (!ACK_MODES.includes(ackMode)) throw invalidHeader('ack', `must be one of ${ACK_MODES.join(', ')}`);
    this.#isCumulative = ackMode === 'client';
    const autoAck = ackMode === 'auto';
    const prefetch = autoAck ? Infinity : prefetchOf(headers);
    const all = consumerArgumentsOf(headers, queue.type === 'stream');
    const request = {
      name,
      prefetch,
      isBounded: prefetch < Infinity,
      autoAck,
      exclusive: false,
      ...readConsumerArguments(queue, all),
    };
    this.consumer = new ClientConsumer(context.session, queue, request, all, this);
    this.#timeouts = new Wakeup(context.connection.broker.clock, () => this.#lapseOverdue());
  }

  hasRoom(): boolean {
    return this.#context.writer.outbox.hasRoom();
  }

  sharedRoom(): number {
    return Infinity;
  }

  send(holder: Holder, { offset, message, redelivered, attempts, time }: Delivery): void {
    const { writer, sessionId } = this.#context;
    const { number, id } = this.options;
    const { name: queue, type } = this.queue;
    const { exchange } = message;
    const key = message.routingKey.toString();
    const tag = ++this.#lastTag;
    const messageId = `${sessionId}@@${number}@@${tag}`;
    const headers = new Map<string, string>();
    if (id !== undefined) headers.set('subscription', id);
    headers.set('destination', formatDestination(exchange, exchange === '' ? queue : key));
    headers.set('message-id', messageId).set('redelivered', String(redelivered));
    if (!holder.handle!.autoAck) {
      if (writer.version === '1.2') headers.set('ack', messageId);
      this.#unsettled++;
      this.unacked.add(tag, holder, offset, time + holder.timeoutMs);
      this.#timeouts.at(time + holder.timeoutMs);
    }
    // A Pulsar producer's key names no queue, so the destination cannot show it.
    if (exchange === '' && key !== queue && key !== '') headers.set('x-routing-key', key);
    if (type === 'stream') headers.set('x-stream-offset', String(offset));
    if (attempts !== undefined) headers.set('x-acquired-count', String(attempts.returns));
    if (attempts?.failures) headers.set('x-delivery-count', String(attempts.failures));
    addHeadersOf(message, headers);
    writer.outbox.needsLease = true;
    writer.frame('MESSAGE', headers, message.body);
  }

  ended(error?: unknown): void {
    const detail = `no more messages will be delivered from ${this.queue.description}`;
    const options = { headers: { subscription: this.options.name }, isBrokersFault: true };
    this.#context.connection.fail(error ?? new StompError('Server cancelled subscription', detail, options));
  }

  /**
   * Removes the deliveries that an ACK or a NACK answers. With `ack:client`, a client that works on several messages at
   * once may ack a message after a later ACK has covered it, which is harmless.
   */
  take(tag: number, verdict: Verdict): UnackedEntry<Holder>[] {
    const entries: UnackedEntry<Holder>[] = [];
    if (tag <= this.#lastTag) {
      this.unacked.takeRange(this.#isCumulative ? 0 : tag, tag, (holder, offset, ownTag, dueAt) =>
        entries.push({ tag: ownTag, holder, offset, dueAt }),
      );
      if (entries.at(-1)?.tag === tag || (this.#isCumulative && verdict === 'ack')) return entries;
      this.restore(entries);
    }
    throw messageNotFound();
  }

  /** Puts back deliveries that were taken. Their timeouts hold as before. */
  restore(entries: readonly UnackedEntry<Holder>[]): void {
    this.unacked.restore(entries);
    this.#timeouts.at(entries.reduce((first, { dueAt }) => Math.min(first, dueAt), Infinity));
  }

  /** For a delivery that has been taken. */
  settle({ handle }: Holder, offset: number, verdict: Verdict): void {
    if (handle !== undefined) settleDelivery(handle, offset, verdict);
    this.#unsettled--;
    this.#finishIfDone();
  }

  /** The messages stay unacked until the client answers them, or goes. */
  cancel(): void {
    this.#isCancelled = true;
    this.consumer.cancel();
    this.#finishIfDone();
  }

  settleAll(verdict: Verdict): void {
    this.unacked.take(0, true, (holder, offset) => this.settle(holder, offset, verdict));
  }

  #finishIfDone(): void {
    if (!this.#isCancelled || this.#unsettled > 0) return;
    this.#timeouts.stop();
    this.#onFinished();
  }

  #lapseOverdue(): void {
    const now = this.#context.connection.broker.clock.now();
    let timeoutMs: number | undefined;
    const next = this.unacked.lapseOverdue(now, (holder, offset) => {
      timeoutMs = holder.timeoutMs;
      holder.handle!.requeue(offset, false);
      return LAPSED;
    });
    if (timeoutMs === undefined) return this.#timeouts.at(Math.max(next, now + TIMEOUT_GRAIN_MS));
    const detail = `a message from ${this.queue.description} was not acknowledged within ${timeoutMs} ms`;
    this.ended(new StompError('Consumer timeout', detail, { headers: { subscription: this.options.name } }));
  }
}

export function messageNotFound(): StompError {
  return new StompError('Message not found', 'no message with this id awaits an answer on this connection');
}

function prefetchOf(headers: Headers): number {
  const text = headers.get('prefetch-count') ?? '0';
  if (!/^\d{1,9}$/.test(text)) throw invalidHeader('prefetch-count', 'must be a whole number');
  return Number(text) || Infinity;
}
