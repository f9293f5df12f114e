import type { QueueAccount } from '../../delivery/account.ts';
import { Consumer, type Recipient } from '../../delivery/consumer.ts';
import { measureLag } from '../../delivery/lag.ts';
import type { Rules } from '../../delivery/rules.ts';
import { Subscription } from '../../delivery/subscription.ts';
import type { Message } from '../../message/message.ts';
import { Wakeup } from '../../support/clock.ts';
import { MovedError, RefusedError } from '../../support/errors.ts';
import { deadLetterSettings, integerOf, queueRules } from '../arguments/settings.ts';
import type { ConsumeRequest } from '../consuming/consume-request.ts';
import type { DeadLetterSettings } from '../consuming/dead-letters.ts';
import type { Guard } from '../topology/inbox.ts';
import { type Depth, Queue, type QueueParts, type Standby, type SubscriptionLag } from './queue.ts';

const EMPTY: QueueAccount = { total: 0, ready: 0, unacked: 0, delayed: 0, deadLettering: 0 };

/** A classic or quorum queue: a log with one subscription, which forgets a message once it is acked. */
export class WorkQueue extends Queue {
  /** Most of a queue's memory, so it is made only once the queue has had a message or a consumer. */
  #opened: Subscription | undefined;
  #standby: Standby | undefined;
  /** Made once the queue has `x-expires`. */
  #expiry: Wakeup | undefined;
  #deadLettering: DeadLetterSettings;
  #lastUsedAt = 0;
  #closing: { readonly error: MovedError | undefined } | undefined;

  constructor(parts: QueueParts) {
    super(parts);
    const { log } = this;
    this.#deadLettering = deadLetterSettings(this.settings);
    if (log.start < log.end) this.#subscription();
    log.isMuted = false;
    log.onGrowth = () => {
      const subscription = this.#subscription();
      subscription.noteGrowth();
      log.isMuted = subscription.isDormant;
      if (this.#standby !== undefined) this.#callStandby(this.#standby);
    };
    this.guard = this.#createGuard();
    this.#noteUse();
  }

  get account(): QueueAccount {
    return this.log.start < this.log.end || this.#opened ? this.#subscription().account : EMPTY;
  }

  get subscriptions(): Subscription[] {
    return [this.#subscription()];
  }

  override get consumerCount(): number {
    return (this.#opened?.consumers.size ?? 0) + Number(this.#standby !== undefined);
  }

  override fitsWithoutLoss(message: Message): boolean {
    return this.#subscription().fitsWithoutLoss(message);
  }

  override standBy(standby: Standby): boolean {
    const { log } = this;
    if (log.start < log.end || (this.#opened ?? this.#standby ?? this.#closing) !== undefined) return false;
    this.#standby = standby;
    return true;
  }

  override standDown(standby: Standby): void {
    if (this.#standby !== standby) return;
    this.#standby = undefined;
    this.#noteConsumers();
  }

  applySettings(): void {
    this.#deadLettering = deadLetterSettings(this.settings);
    this.#opened?.setRules(this.#rules());
    this.guard = this.#createGuard();
    this.context.router.forgetPlans();
    this.#noteUse();
  }

  async refresh(): Promise<Depth> {
    const { log } = this;
    this.#noteUse();
    if (log.durableEnd < log.end && this.#subscription().rules.durableOnly) await log.store.commit.synced();
    if (this.hasMoved) throw new MovedError(this.description);
    this.#opened?.run();
    return this;
  }

  async consume(request: ConsumeRequest, recipient: Recipient): Promise<Consumer> {
    if (request.exclusive && this.#hasSingleActiveConsumer) {
      throw new RefusedError('in-use', `${this.description} in exclusive use`);
    }
    return this.#subscription().attach(request, recipient);
  }

  async get(autoAck: boolean, recipient: Recipient): Promise<boolean> {
    const subscription = this.#subscription();
    const { dispatch } = subscription.rules;
    // The other modes promise an order, which a get beside the consumers would break.
    if (dispatch !== 'shared' && dispatch !== 'fair') throw this.#noGet(`queues with ${dispatch} dispatch`);
    if (this.type === 'quorum' && this.#hasSingleActiveConsumer) {
      throw this.#noGet('<<"quorum">> queues with single active consumer');
    }
    this.#noteUse();
    const options = { name: '', prefetch: 1, autoAck, priority: 0, exclusive: false };
    return subscription.fetch(new Consumer(subscription, options, recipient));
  }

  async purge(end = Infinity): Promise<number> {
    await this.refresh();
    const count = this.#subscription().removals.purge(Math.min(end, this.log.end));
    if (count > 0 && this.isStored) await this.log.store.commit.synced();
    return count;
  }

  async lag(): Promise<SubscriptionLag[]> {
    const lag = await measureLag(this.log, this.log.retained, this.context.clock);
    return [{ subscription: '', consumers: this.consumerCount, ...lag }];
  }

  close(error?: MovedError): void {
    this.#closing = { error };
    this.#expiry?.stop();
    this.#opened?.close(error);
    if (this.#standby !== undefined) this.#callStandby(this.#standby);
  }

  get #hasSingleActiveConsumer(): boolean {
    return this.settings.get('x-single-active-consumer')?.asBoolean() === true;
  }

  get #expiresMs(): number {
    return integerOf(this.settings, 'x-expires') ?? Infinity;
  }

  #subscription(): Subscription {
    // A flush may call `onGrowth`, which must not find the subscription half made.
    if (this.#opened === undefined) this.log.store.tally.flush();
    return (this.#opened ??= this.#subscribe());
  }

  #callStandby(standby: Standby): void {
    this.#standby = undefined;
    queueMicrotask(() => standby.onNeeded());
  }

  #subscribe(): Subscription {
    const host = this.hostFor(
      () => this.#deadLettering,
      () => this.#noteConsumers(),
    );
    const subscription = new Subscription(this.log, this.log.retained, this.#rules(), host);
    if (this.#closing !== undefined) subscription.close(this.#closing.error);
    return subscription;
  }

  #rules(): Rules {
    return queueRules(this.type === 'quorum' ? 'quorum' : 'classic', this.settings);
  }

  #createGuard(): Guard | undefined {
    if (!(this.#opened?.rules ?? this.#rules()).refusesOverflow) return undefined;
    const settings = { ...this.#deadLettering, atLeastOnce: false };
    const { deadLettersRefused } = this;
    return {
      hasRoomFor: (message) => this.#subscription().hasRoomFor(message),
      refuse: (message) => {
        this.counts.refused++;
        if (deadLettersRefused) this.context.deadLetters.sendRefused(this, settings, message);
      },
    };
  }

  #noteConsumers(): void {
    this.#noteUse();
    const isDeserted = (): boolean => this.consumerCount === 0;
    if (this.definition.autoDelete && isDeserted()) this.context.retire(this, isDeserted);
  }

  #noteUse(): void {
    this.#lastUsedAt = this.context.clock.now();
    const expiresAt = this.#lastUsedAt + this.#expiresMs;
    if (expiresAt === Infinity || this.#closing !== undefined) return;
    (this.#expiry ??= new Wakeup(this.context.clock, this.#expireIfUnused.bind(this))).at(expiresAt);
  }

  #expireIfUnused(): void {
    if (this.consumerCount > 0) return;
    const lastUsedAt = this.#lastUsedAt;
    const expiresAt = lastUsedAt + this.#expiresMs;
    if (this.context.clock.now() < expiresAt) this.#expiry!.at(expiresAt);
    else this.context.retire(this, () => this.#lastUsedAt === lastUsedAt);
  }

  #noGet(kind: string): RefusedError {
    const detail = `cannot obtain access to locked ${this.description}. basic.get operations are not supported by ${kind}`;
    return new RefusedError('locked', detail);
  }
}
