import type { Consumer, Recipient } from '../../delivery/consumer.ts';
import { measureLag } from '../../delivery/lag.ts';
import { Stream } from '../../delivery/stream.ts';
import type { Subscription } from '../../delivery/subscription.ts';
import type { FieldTable } from '../../message/field-table.ts';
import type { Cursor } from '../../storage/cursor.ts';
import { RefusedError } from '../../support/errors.ts';
import { preconditionFailed } from '../arguments/checks.ts';
import { checkConsumerArguments, checkSameSubscription } from '../arguments/queue-arguments.ts';
import {
  integerOf,
  retentionLimits,
  streamConsumerRules,
  streamPosition,
  textOf,
} from '../arguments/settings.ts';
import { checkRoom } from '../limits.ts';
import { type ConsumeRequest, Queue, type QueueParts, type SubscriptionLag } from './queue.ts';

/** A stream as clients see it. Each consumer is a passing reader, unless it names a subscription. */
export class StreamQueue extends Queue {
  readonly stream: Stream;
  /** The consumer arguments that each open subscription was made from. */
  readonly #openedWith = new WeakMap<Subscription, FieldTable>();
  #isClosed = false;

  constructor(parts: QueueParts) {
    super(parts);
    const { clock, reportReadError } = this.surroundings;
    const onReadError = (error: unknown): void => reportReadError(this.description, error);
    this.stream = new Stream(this.log, retentionLimits(this.definition.arguments), { clock, onReadError });
  }

  get messageCount(): number {
    return this.stream.size;
  }

  get consumerCount(): number {
    return [...this.stream.subscriptions.values()].reduce(
      (count, { consumers }) => count + consumers.size,
      0,
    );
  }

  async refresh(): Promise<void> {}

  async consume(request: ConsumeRequest, recipient: Recipient): Promise<Consumer> {
    const all = request.arguments;
    checkConsumerArguments('stream', all, this.description);
    if (request.autoAck) throw this.#unsupported('automatic acknowledgement not supported by stream');
    if (!request.isBounded)
      throw preconditionFailed(`consumer prefetch count is not set for stream ${this.description}`);
    const cursor = await this.#cursorFor(all);
    if (this.#isClosed) throw new RefusedError('not-found', `no ${this.description}`);
    const options = { ...request, priority: integerOf(all, 'x-priority') ?? 0 };
    return this.#subscriptionOn(cursor, all).attach(options, recipient);
  }

  get(): never {
    throw this.#unsupported('basic.get not supported by stream queues');
  }

  consumerTimeoutMs(consumerArguments: FieldTable): number {
    return integerOf(consumerArguments, 'x-consumer-timeout') ?? Infinity;
  }

  purge(): never {
    throw this.#unsupported('queue.purge not supported by stream queues');
  }

  lag(): Promise<SubscriptionLag[]> {
    const { log, stream } = this;
    const measure = async (cursor: Cursor): Promise<SubscriptionLag> => {
      const consumers = [...(stream.subscriptions.get(cursor)?.consumers ?? [])];
      const lag = await measureLag(log, cursor, this.surroundings.clock);
      return {
        subscription: cursor.name || (consumers.at(0)?.name ?? ''),
        consumers: consumers.length,
        ...lag,
      };
    };
    return Promise.all(Array.from(new Set([...log.namedCursors, ...stream.subscriptions.keys()]), measure));
  }

  close(): void {
    this.#isClosed = true;
    this.stream.close();
  }

  async #cursorFor(all: FieldTable): Promise<Cursor> {
    const { log, stream } = this;
    const name = textOf(all, 'x-subscription');
    const offset = await stream.locate(streamPosition(all, this.surroundings.clock.now()));
    if (name === undefined) return stream.placeCursor(name, offset);
    const existing = log.cursor(name);
    if (existing !== undefined) return existing;
    checkRoom('subscriptions', log.namedCursors.length, this.description);
    const cursor = stream.placeCursor(name, offset);
    await log.store.commit.synced();
    return cursor;
  }

  /** The first consumer of an idle subscription says how it behaves. */
  #subscriptionOn(cursor: Cursor, all: FieldTable): Subscription {
    const open = this.stream.subscriptions.get(cursor);
    if (open !== undefined && !open.isIdle) {
      checkSameSubscription(
        all,
        this.#openedWith.get(open)!,
        `subscription '${cursor.name}' of ${this.description}`,
      );
      return open;
    }
    const host = this.hostFor(all, ({ consumers }) => {
      if (cursor.name === '' && consumers.size === 0) this.stream.closeSubscription(cursor);
    });
    const subscription = this.stream.open(cursor, streamConsumerRules(this.definition.arguments, all), host);
    this.#openedWith.set(subscription, all);
    return subscription;
  }

  #unsupported(what: string): RefusedError {
    return new RefusedError('not-implemented', `${what} ${this.description}`);
  }
}
