import { isDeepStrictEqual } from 'node:util';
import type { QueueAccount } from '../../delivery/account.ts';
import type { ProgressListener } from '../../delivery/compaction/compactor.ts';
import type { Consumer, ConsumerOptions, Recipient } from '../../delivery/consumer.ts';
import { measureLag } from '../../delivery/lag.ts';
import type { RetentionLimits } from '../../delivery/limits/retention.ts';
import type { DiscardReason, Rules } from '../../delivery/rules.ts';
import { Stream, type StreamPosition } from '../../delivery/stream.ts';
import { writeProperties } from '../../delivery/subscription-properties.ts';
import type { Subscription } from '../../delivery/subscription.ts';
import type { Message } from '../../message/message.ts';
import type { Cursor } from '../../storage/log/cursor.ts';
import { MESSAGE_HEADER_SIZE } from '../../storage/log/records.ts';
import { wallTime } from '../../support/clock.ts';
import { MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import { checkSameSetting } from '../arguments/checks.ts';
import { checkSameSubscription } from '../arguments/consumer-arguments.ts';
import { compactionSettings, hasOwnRetention, localLimits, retentionLimits } from '../arguments/settings.ts';
import type {
  ConsumeRequest,
  CursorRequest,
  SubscriptionOptions,
  SubscriptionRequest,
} from '../consuming/consume-request.ts';
import { deadLetteringOf, subscriptionRules } from '../consuming/subscription-rules.ts';
import { checkRoom } from '../limits.ts';
import { RETAINED_STREAM } from '../topology/built-in-exchanges.ts';
import { type Depth, Queue, type QueueParts, type SubscriptionLag } from './queue.ts';
import { StoredOffsets } from './stored-offsets.ts';
import { SubscriptionExpiry } from './subscription-expiry.ts';
import { backlogRulesOf, offloadLimitsOf, TopicLimits } from './topic-limits.ts';

/** A Pulsar topic keeps its acked messages for this long by default. */
const SHORT_LIFE_MS = 3_600_000;
/** Set with the definition's `firstSubscriptions`, so that a subscription that has been deleted since does not return. */
const SUBSCRIBED_NOTE = '\x01subscribed';
const TERMINATED_NOTE = '\x01terminated';
const OFFLOADED_NOTE = '\x01offloaded';

/** A stream as clients see it. Each consumer is a passing reader, unless it names a subscription. */
export class StreamQueue extends Queue {
  readonly stream: Stream;
  /** Called when the stream has been deleted, or has left this node. */
  readonly closeListeners = new Set<() => void>();
  isTerminated = false;
  /** Set while a policy of Pulsar limits the stream. */
  limits: TopicLimits | undefined;
  #subscriptionExpiry: SubscriptionExpiry | undefined;
  #storedOffsets: StoredOffsets | undefined;
  readonly #options = new WeakMap<Subscription, SubscriptionOptions>();

  constructor(parts: QueueParts) {
    super(parts);
    this.#placeFirstSubscriptions();
    const { clock, reportReadError } = this.context;
    const onReadError = (error: unknown): void => reportReadError(this.description, error);
    const onCompacted = (count: number): void => void (this.counts.compacted += count);
    const onEvicted = (count: number, reason: DiscardReason): void =>
      void (this.counts.dropped[reason] += count);
    this.stream = new Stream(this.log, this.#retentionLimits(), {
      clock,
      onReadError,
      onCompacted,
      onEvicted,
    });
    this.#applyCompaction();
    this.#applyTermination();
    this.#applyTopicLimits();
    this.#applyLocalLimits();
  }

  /** A stream keeps the messages that are unacked or waiting too, and a message counts once for each subscription. */
  get account(): QueueAccount {
    const { size } = this.stream;
    const sum = { total: size, ready: size, unacked: 0, delayed: 0, deadLettering: 0 };
    for (const { account } of this.stream.subscriptions.values()) {
      sum.unacked += account.unacked;
      sum.delayed += account.delayed;
      sum.deadLettering += account.deadLettering;
    }
    return sum;
  }

  get subscriptions(): Subscription[] {
    return [...this.stream.subscriptions.values()];
  }

  get storedOffsets(): StoredOffsets {
    return (this.#storedOffsets ??= new StoredOffsets(this.log, this.description));
  }

  /** The furthest offset that `offloadBelow` has been given. */
  get offloadedBelow(): number | undefined {
    const note = this.log.note(OFFLOADED_NOTE);
    return note === undefined ? undefined : Number(note);
  }

  get keepsEverything(): boolean {
    return !hasOwnRetention(this.settings) && this.#retentionLimits().acked === undefined;
  }

  override fitsWithoutLoss(message: Message): boolean {
    return this.hasRoomFor(message) && this.stream.keepsUnreadWith(MESSAGE_HEADER_SIZE + message.storedSize);
  }

  async refresh(): Promise<Depth> {
    return this;
  }

  applySettings(): void {
    this.stream.retention.setLimits(this.#retentionLimits());
    this.#applyCompaction();
    const hasNewLimits = this.#applyTopicLimits();
    this.#applyLocalLimits();
    for (const subscription of this.subscriptions) {
      const rules = this.#rulesFor(subscription.cursor, this.#options.get(subscription)!);
      if (hasNewLimits || String(rules.keyHeader) !== String(subscription.rules.keyHeader))
        subscription.setRules(rules);
    }
  }

  async consume(request: ConsumeRequest, recipient: Recipient): Promise<Consumer> {
    if (request.autoAck && !request.takesCredit)
      throw this.#unsupported('automatic acknowledgement not supported by stream');
    if (!request.isBounded)
      throw preconditionFailed(`consumer prefetch count is not set for stream ${this.description}`);
    return this.subscribe(request.subscription!, request, recipient);
  }

  /** Like `consume`, for a door that has flow control of its own and so needs no acks or prefetch limit. */
  async subscribe(
    request: SubscriptionRequest,
    consumer: ConsumerOptions,
    recipient: Recipient,
  ): Promise<Consumer> {
    let cursor: Cursor;
    let madeSubscription = false;
    const onMade = (): void => void (madeSubscription = request.isDurable);
    this.limits?.checkConsumer(request);
    // The cursor may have been moved or dropped while it was being saved.
    do cursor = await this.ensureCursor(request, onMade);
    while (cursor.name !== '' && this.stream.find(cursor.name) !== cursor);
    const subscription = this.#subscriptionOn(cursor, request);
    try {
      // Other consumers may have come meanwhile.
      this.limits?.checkConsumer(request);
      return Object.assign(subscription.attach(consumer, recipient), { madeSubscription });
    } finally {
      this.#dropIfDeserted(subscription);
    }
  }

  /** A new durable cursor has been synced when this resolves. */
  async ensureCursor(
    { name, isDurable, position, readsCompacted, properties }: CursorRequest,
    onMade?: () => void,
  ): Promise<Cursor> {
    const { log, stream } = this;
    // The log's own cursors have such names, and a new cursor takes the place of any cursor with its name.
    if (name.startsWith('\x01'))
      throw preconditionFailed('the name of a subscription must not begin with U+0001');
    if (isDurable && this.definition.isInternal)
      throw preconditionFailed(`${this.name} has no named subscriptions: resume with x-stream-offset`);
    const isAge = typeof position === 'object' && 'ageMs' in position;
    const offset = await stream.locate(
      isAge ? { time: wallTime(this.context.clock) - position.ageMs } : position,
    );
    this.checkStillThere();
    const existing = stream.find(name);
    if (existing?.isDurable === !isDurable) {
      throw new RefusedError(
        'not-allowed',
        `subscription '${name}' of ${this.description} is ${isDurable ? 'not ' : ''}durable`,
      );
    }
    if (existing !== undefined) return existing;
    if (isDurable) this.limits?.checkNewSubscription();
    if (isDurable) checkRoom('subscriptions', log.namedCursors.length, this.description);
    const cursor = stream.placeCursor(name, offset, isDurable, readsCompacted);
    if (isDurable) writeProperties(log, name, properties);
    onMade?.();
    if (isDurable) await log.store.commit.synced();
    this.checkStillThere();
    return cursor;
  }

  /** Moves a named cursor, and cancels its consumers so that they start again from there. Resolves with the new offset. */
  async seek(name: string, position: StreamPosition): Promise<number> {
    const offset = await this.stream.locate(position);
    this.stream.seek(this.cursorNamed(name), offset);
    const placed = this.cursorNamed(name).unacked.first();
    await this.log.store.commit.synced();
    return placed;
  }

  /** Deletes a named cursor and cancels its consumers or, if there is no such cursor, deletes a stored offset. */
  async unsubscribe(name: string): Promise<void> {
    this.checkStillThere();
    if (this.stream.find(name) !== undefined || !this.storedOffsets.delete(name))
      this.stream.drop(this.cursorNamed(name));
    await this.log.store.commit.synced();
  }

  /** Compacts up to the last message, and frees the space. Resolves with how many messages were removed. */
  async compact(onProgress: ProgressListener): Promise<number> {
    this.checkStillThere();
    if (!this.stream.compactor.isAutomatic)
      throw preconditionFailed(
        `${this.description} keeps its whole history: compaction needs the argument x-compact or the policy key compact`,
      );
    return this.stream.compactor.compact(onProgress);
  }

  /** Refuses every later message, by any protocol and for good. */
  async terminate(): Promise<void> {
    this.checkStillThere();
    this.log.setNoteLater(TERMINATED_NOTE, '');
    this.#applyTermination();
    await this.log.store.synced();
  }

  /** Has the messages below `offset` moved to the archive, whatever the local limits. */
  async offloadBelow(offset: number): Promise<void> {
    this.checkStillThere();
    this.log.setNoteLater(OFFLOADED_NOTE, String(Math.max(offset, this.offloadedBelow ?? 0)));
    this.#applyLocalLimits();
    await this.log.store.synced();
  }

  checkStillThere(): void {
    if (this.hasMoved) throw new MovedError(this.description);
    if (this.stream.isClosed) throw new RefusedError('not-found', `no ${this.description}`);
  }

  cursorNamed(name: string): Cursor {
    this.checkStillThere();
    const cursor = this.stream.find(name);
    if (cursor === undefined)
      throw new RefusedError('not-found', `no subscription '${name}' of ${this.description}`);
    return cursor;
  }

  get(): never {
    throw this.#unsupported('basic.get not supported by stream queues');
  }

  purge(): never {
    throw this.#unsupported('queue.purge not supported by stream queues');
  }

  lag(): Promise<SubscriptionLag[]> {
    const { log, stream } = this;
    const measure = async (cursor: Cursor): Promise<SubscriptionLag> => {
      const consumers = [...(stream.subscriptions.get(cursor)?.consumers ?? [])];
      const lag = await measureLag(log, cursor, this.context.clock);
      const subscription = cursor.name || (consumers.at(0)?.name ?? '');
      return { subscription, consumers: consumers.length, ...lag };
    };
    // A passing reader that stores its offset is as far behind as that offset, since it would resume from there.
    const readers = new Map(Array.from(this.storedOffsets.all.keys(), (name) => [name, 0]));
    const others = stream.cursors.filter((cursor) => {
      const [reader] = cursor.name === '' ? stream.subscriptions.get(cursor)!.consumers : [];
      if (reader === undefined || !readers.has(reader.name)) return true;
      readers.set(reader.name, readers.get(reader.name)! + 1);
      return false;
    });
    const stored = this.storedOffsets.cursors.map(async (cursor) => ({
      ...(await measure(cursor)),
      consumers: readers.get(cursor.name)!,
    }));
    return Promise.all([...others.map(measure), ...stored]);
  }

  close(error?: MovedError): void {
    this.stream.close(error);
    this.limits?.close();
    this.#subscriptionExpiry?.stop();
    for (const listener of this.closeListeners) listener();
  }

  /** Whichever node first opens the log does this, so in the journal the cursors come before any message. */
  #placeFirstSubscriptions(): void {
    const { log, definition } = this;
    if (!definition.firstSubscriptions?.length || log.note(SUBSCRIBED_NOTE) !== undefined) return;
    for (const [index, name] of definition.firstSubscriptions.entries()) {
      if (log.cursor(name) !== undefined) continue;
      log.placeCursor(name, log.start);
      writeProperties(log, name, definition.firstProperties?.[index]);
    }
    log.setNote(SUBSCRIBED_NOTE, '');
  }

  #retentionLimits(): RetentionLimits {
    const acked =
      hasOwnRetention(this.settings) && this.isStored ? undefined : this.context.ackedLimitsOf(this);
    return { ...retentionLimits(this.settings), acked };
  }

  #applyCompaction(): void {
    if (!this.isStored) return;
    const settings = compactionSettings(this.settings, this.context.compactionThresholdOf(this));
    // Other streams take no notice of a message's expiration, as in RabbitMQ.
    this.stream.setCompaction({ ...settings, removesExpired: this.name === RETAINED_STREAM });
  }

  #applyTermination(): void {
    this.isTerminated = this.log.note(TERMINATED_NOTE) !== undefined;
    if (this.isTerminated) this.#applyGuard();
  }

  #applyGuard(): void {
    const { limits, isTerminated } = this;
    const hasRoomFor = (): boolean => !isTerminated && limits!.exceededQuota() === undefined;
    this.guard =
      isTerminated || limits?.canFill ? { hasRoomFor, refuse: () => this.counts.refused++ } : undefined;
    this.context.router.forgetPlans();
  }

  /** Returns whether the limits have changed. */
  #applyTopicLimits(): boolean {
    const { stream, context } = this;
    const settings = context.topicLimitsOf(this);
    if (isDeepStrictEqual(settings, this.limits?.settings)) return false;
    this.limits?.close();
    this.limits = settings && new TopicLimits(settings, stream, context.clock, `topic '${this.name}'`);
    stream.limitBacklog(settings && backlogRulesOf(settings));
    this.#applyGuard();
    this.#expireSubscriptionsAfter(60_000 * (settings?.subscriptionExpiryMinutes ?? 0));
    return true;
  }

  /** 0 is never. */
  #expireSubscriptionsAfter(ms: number): void {
    const { stream, context, log } = this;
    if (ms === this.#subscriptionExpiry?.afterMs) return;
    const expire = (cursor: Cursor): void => {
      const messages = cursor.unacked.size(log.end);
      stream.drop(cursor);
      this.counts.dropped.expired += messages;
      context.reportExpiry(this, cursor.name, messages);
    };
    this.#subscriptionExpiry?.stop();
    this.#subscriptionExpiry = ms > 0 ? new SubscriptionExpiry(stream, ms, context.clock, expire) : undefined;
  }

  #applyLocalLimits(): void {
    const { log } = this;
    if (!this.isStored || this.definition.isInternal || log.store.context.archive === undefined) return;
    const { maxAgeMs, acked } = this.#retentionLimits();
    const isShortLived = Math.min(maxAgeMs, acked?.afterAckMs ?? Infinity) <= SHORT_LIFE_MS;
    const limits = {
      ...localLimits(this.settings, isShortLived, offloadLimitsOf(this.limits?.settings)),
      offloadedBelow: this.offloadedBelow,
    };
    if (isDeepStrictEqual(limits, log.localLimits)) return;
    log.localLimits = limits;
    log.store.reclaimSoon();
  }

  #rulesFor({ name }: Cursor, options: SubscriptionOptions): Rules {
    const keyHeader = this.settings.get('x-key-header')?.bytes;
    const rules = subscriptionRules(options);
    return {
      ...rules,
      keyHeader,
      durableOnly: this.isStored,
      dispatchLimits: this.limits?.dispatchLimitsFor(name, rules),
    };
  }

  /** The first consumer of an idle subscription sets its options. */
  #subscriptionOn(cursor: Cursor, { options, readsCompacted = false }: SubscriptionRequest): Subscription {
    const { viewReaders } = this.stream;
    const open = this.stream.subscriptions.get(cursor);
    if (open !== undefined) {
      const current = this.#options.get(open)!;
      const readsView = viewReaders.has(cursor);
      if (!open.isIdle) {
        const subject = `subscription '${cursor.name}' of ${this.description}`;
        checkSameSubscription(options, current, subject);
        // A consumer that wants the whole history must never be given the view.
        if (readsView && this.log.view) checkSameSetting('readCompacted', readsCompacted, true, subject);
        else if (!readsCompacted) viewReaders.delete(cursor);
        return open;
      }
      if (!readsView && !readsCompacted && isDeepStrictEqual(options, current)) return open;
    }
    const deadLettering = deadLetteringOf(options.redelivery);
    const host = this.hostFor(
      () => deadLettering,
      (subscription) => {
        this.#subscriptionExpiry?.noteUse(cursor);
        this.#dropIfDeserted(subscription);
      },
    );
    const subscription = this.stream.open(cursor, this.#rulesFor(cursor, options), host, readsCompacted);
    this.#options.set(subscription, options);
    return subscription;
  }

  #dropIfDeserted({ cursor, consumers }: Subscription): void {
    if (!cursor.isDurable && consumers.size === 0) this.stream.drop(cursor);
  }

  #unsupported(what: string): RefusedError {
    return new RefusedError('not-implemented', `${what} ${this.description}`);
  }
}
