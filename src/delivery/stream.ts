import { Cursor } from '../storage/log/cursor.ts';
import { offsetSince } from '../storage/log/log-search.ts';
import type { Log } from '../storage/log/log.ts';
import { fromWallTime, Wakeup } from '../support/clock.ts';
import type { OffsetSet } from '../support/collections/offset-set.ts';
import { OpenEndedSet } from '../support/collections/open-ended-set.ts';
import { RefusedError } from '../support/errors.ts';
import type { CompactedStream, CompactionHost, CompactionSettings } from './compaction/compactor.ts';
import { LogCompactor } from './compaction/log-compactor.ts';
import { ViewCompactor } from './compaction/view-compactor.ts';
import { BacklogLimits, type BacklogRules } from './limits/backlog-limits.ts';
import { Retention, type RetentionLimits } from './limits/retention.ts';
import type { RoundsHost } from './limits/rounds.ts';
import { unreadBytesOf } from './limits/unread-bytes.ts';
import type { DiscardReason, Rules } from './rules.ts';
import { writeProperties } from './subscription-properties.ts';
import { Subscription, type SubscriptionHost } from './subscription.ts';

/** How long an ephemeral cursor waits, after a seek, for its reader to come back. */
const LINGER_MS = 60_000;

/** No log gets this far, and offsets this large are still exact numbers that can be stored. */
const FURTHEST_START = 2 ** 52;

/** Where a reader begins: at the oldest message, at the newest, after the newest, at an offset or at a time. */
export type StreamPosition =
  | 'first'
  | 'last'
  | 'next'
  | { readonly offset: number }
  | { readonly time: number };

interface StreamHost extends RoundsHost, CompactionHost {
  /** A limit on the backlog has taken so many unacked messages from one subscription. */
  onEvicted(count: number, reason: DiscardReason): void;
}

/**
 * A log that keeps messages by age, size or key, with any number of cursors. The log stores a durable cursor. An
 * ephemeral cursor, which may have a name too, goes with its last consumer.
 *
 * No cursor has an offset that the log does not keep. The log's holes are journalled once, for the log, and are taken
 * out of the other cursors in memory.
 */
export class Stream {
  readonly log: Log;
  readonly retention: Retention;
  readonly compactor: LogCompactor;
  readonly viewCompactor: ViewCompactor;
  /** The cursors that read the log's compacted view, whenever there is a view, in place of the whole history. */
  readonly viewReaders = new WeakSet<Cursor>();
  /** The open subscriptions. A durable cursor needs no subscription until a consumer comes. */
  readonly subscriptions = new Map<Cursor, Subscription>();
  backlogLimits: BacklogLimits | undefined;
  isClosed = false;
  readonly #ephemeralByName = new Map<string, Cursor>();
  readonly #lingering = new Map<Cursor, number>();
  readonly #host: StreamHost;
  readonly #lingerEnd: Wakeup;
  #unreadBytesFrom: ((offset: number) => number) | undefined;

  constructor(log: Log, limits: RetentionLimits, host: StreamHost) {
    this.log = log;
    this.#host = host;
    const kept = this.#kept();
    for (const cursor of log.namedCursors) cursor.keepOnly(kept);
    const compacted: CompactedStream = {
      forget: (offsets) => this.forget(offsets),
      hide: (offsets) =>
        this.#viewSubscriptions().forEach((subscription) => subscription.removals.hide(offsets)),
      cancelViewReaders: () =>
        this.#viewSubscriptions().forEach(({ cursor }) => this.#closeSubscription(cursor)),
    };
    this.compactor = new LogCompactor(log, host, compacted);
    this.viewCompactor = new ViewCompactor(log, host, compacted);
    this.#lingerEnd = new Wakeup(host.clock, () => this.#dropAbandoned());
    this.retention = new Retention(log, limits, host, {
      truncate: (offset) => this.#truncate(offset),
      releaseAcked: (offset) => this.#releaseAcked(offset),
      // Ephemeral cursors hold messages back only in a stream that is not durable.
      floor: () => floorOf(log.durability === 'none' ? this.cursors : log.namedCursors),
    });
    log.onCursorChange = () => {
      this.retention.noteCursorChange();
      this.backlogLimits?.noteCursorChange();
    };
    log.onGrowth = () => {
      this.retention.noteGrowth();
      this.backlogLimits?.noteGrowth();
      this.compactor.noteGrowth();
      this.viewCompactor.noteGrowth();
      for (const subscription of this.subscriptions.values()) subscription.noteGrowth();
      const isCompacted = this.compactor.isAutomatic || this.viewCompactor.isAutomatic;
      const isBounded = this.retention.maxBytes < Infinity || this.backlogLimits !== undefined;
      // Retention by age or by acks has now set its timer, and unmutes the log when that has run.
      log.isMuted = this.subscriptions.size === 0 && !isCompacted && !isBounded;
    };
  }

  get size(): number {
    return this.log.retained.unacked.size(this.log.end);
  }

  get cursors(): Cursor[] {
    return [...new Set([...this.log.namedCursors, ...this.subscriptions.keys()])];
  }

  /** Whether compaction may have left holes, in the log or in its view. */
  get isCompacted(): boolean {
    return this.compactor.mayHaveRun || this.log.view !== undefined;
  }

  /** The offsets that a cursor's consumers can be sent, wherever the cursor is. */
  visibleTo(cursor: Cursor): OpenEndedSet {
    const { view, retained } = this.log;
    return ((this.viewReaders.has(cursor) && view) || retained).unacked;
  }

  setCompaction(settings: CompactionSettings): void {
    this.log.isMuted = false;
    this.compactor.setSettings(settings);
    this.viewCompactor.setSettings(settings);
  }

  limitBacklog(rules: BacklogRules | undefined): void {
    const { log } = this;
    log.isMuted = false;
    this.backlogLimits?.stop();
    this.backlogLimits =
      rules &&
      new BacklogLimits(log, rules, this.#host, {
        evictBelow: (offset, reason) =>
          log.namedCursors.forEach((cursor) => this.evict(cursor, offset, reason)),
        floor: () => Math.min(floorOf(log.namedCursors) ?? Infinity, log.end),
      });
  }

  /** Takes the messages below `offset` from one cursor, which counts them as missed. The log keeps them. */
  evict(cursor: Cursor, offset: number, reason: DiscardReason): void {
    const count = cursor.unacked.countRange(0, offset);
    if (count === 0) return;
    const subscription = this.subscriptions.get(cursor);
    if (subscription === undefined) cursor.noteMissed(cursor.ackRange(0, offset));
    else subscription.removals.loseBelow(offset);
    this.#host.onEvicted(count, reason);
  }

  /** Whether the stream can grow by `bytes` without losing an unread message. With no reader, every message is unread. */
  keepsUnreadWith(bytes: number): boolean {
    const { log, retention } = this;
    if (retention.maxBytes === Infinity) return true;
    const firstUnread = Math.max(log.start, Math.min(log.end, floorOf(this.cursors) ?? 0));
    this.#unreadBytesFrom ??= unreadBytesOf(log);
    return this.#unreadBytesFrom(firstUnread) + bytes <= retention.maxBytes;
  }

  find(name: string): Cursor | undefined {
    const { log } = this;
    const cursor = log.cursor(name) ?? this.#ephemeralByName.get(name);
    return cursor === log.retained || cursor === log.view ? undefined : cursor;
  }

  async locate(position: StreamPosition): Promise<number> {
    const { log } = this;
    if (position === 'first') return 0;
    if (position === 'last') return log.retained.unacked.previous(log.end);
    if (position === 'next') return log.end;
    return 'offset' in position
      ? position.offset
      : offsetSince(log, fromWallTime(this.#host.clock, position.time));
  }

  /** Makes a cursor at an offset, or at the oldest message if that is later. An ephemeral cursor's name may be empty. */
  placeCursor(name: string, offset: number, isDurable: boolean, readsView = false): Cursor {
    const kept = readsView ? this.#kept() : this.log.retained.unacked;
    const start = Math.min(Math.max(offset, kept.first()), FURTHEST_START);
    const cursor = isDurable ? this.log.placeCursor(name, start) : new Cursor(name, new OpenEndedSet(start));
    cursor.keepOnly(kept);
    if (readsView) this.viewReaders.add(cursor);
    if (!isDurable && name !== '') this.#ephemeralByName.set(name, cursor);
    return cursor;
  }

  /** Closes any subscription that the cursor had. */
  open(cursor: Cursor, rules: Rules, host: SubscriptionHost, readsView = false): Subscription {
    const { log } = this;
    const view = readsView ? log.view?.unacked : undefined;
    const kept = readsView ? this.#kept() : log.retained.unacked;
    this.#closeSubscription(cursor);
    this.#lingering.delete(cursor);
    // Retention has not known of an ephemeral cursor until now, and may have overtaken the cursor.
    cursor.noteMissed(cursor.ackRange(0, kept.first()));
    cursor.keepOnly(kept);
    const subscription = new Subscription(log, cursor, rules, host);
    this.subscriptions.set(cursor, subscription);
    if (readsView) this.viewReaders.add(cursor);
    else this.viewReaders.delete(cursor);
    if (view !== undefined) subscription.removals.hide(lackedBy(view, cursor.unacked.below(view.horizon)));
    return subscription;
  }

  /** Cancels the cursor's consumers, and puts a new cursor in its place for them to come back to. */
  seek(cursor: Cursor, offset: number): void {
    this.#remove(cursor);
    const { name, isDurable } = cursor;
    const moved = this.placeCursor(
      name,
      Math.min(offset, this.log.end),
      isDurable,
      this.viewReaders.has(cursor),
    );
    const from = Math.min(cursor.unacked.first(), cursor.heldBeforeSeek?.from ?? Infinity);
    moved.heldBeforeSeek = { from, to: this.log.end };
    if (isDurable) return;
    this.#lingering.set(moved, this.#host.clock.now() + LINGER_MS);
    this.#lingerEnd.within(LINGER_MS);
  }

  /** Cancels the cursor's consumers, and forgets the cursor. */
  drop(cursor: Cursor): void {
    if (cursor.isDurable && this.find(cursor.name) === cursor) writeProperties(this.log, cursor.name);
    this.#remove(cursor);
  }

  /** Acks the messages below `offset` for one cursor, whose consumers stay attached. */
  skipBelow(cursor: Cursor, offset: number): void {
    const subscription = this.subscriptions.get(cursor);
    if (subscription === undefined) cursor.ackRange(0, offset);
    else subscription.removals.skipBelow(offset);
  }

  /** Removes every message. They count as acked, not as missed. */
  clear(): void {
    const { end } = this.log;
    for (const cursor of this.cursors) this.skipBelow(cursor, end);
    this.#truncate(end);
  }

  /** Takes offsets that the log has let go of out of every cursor. */
  forget(offsets: OffsetSet): void {
    if (offsets.size === 0) return;
    for (const cursor of new Set([...this.cursors, ...this.#ephemeralByName.values()]))
      (this.subscriptions.get(cursor)?.removals ?? cursor).forgetAll(offsets);
  }

  close(error?: unknown): void {
    this.isClosed = true;
    this.retention.stop();
    this.backlogLimits?.stop();
    this.#lingerEnd.stop();
    for (const compactor of [this.compactor, this.viewCompactor])
      compactor.stop(error ?? new RefusedError('not-found', 'the stream was closed during its compaction'));
    for (const cursor of this.subscriptions.keys()) this.#closeSubscription(cursor, error);
  }

  #remove(cursor: Cursor): void {
    if (this.#ephemeralByName.get(cursor.name) === cursor) this.#ephemeralByName.delete(cursor.name);
    else if (cursor.isDurable && this.find(cursor.name) === cursor) this.log.dropCursor(cursor.name);
    this.#lingering.delete(cursor);
    this.#closeSubscription(cursor);
  }

  #closeSubscription(cursor: Cursor, error?: unknown): void {
    const subscription = this.subscriptions.get(cursor);
    this.subscriptions.delete(cursor);
    subscription?.close(error);
  }

  #dropAbandoned(): void {
    for (const [cursor, until] of this.#lingering) {
      if (until > this.#host.clock.now()) return this.#lingerEnd.at(until);
      this.drop(cursor);
    }
  }

  #truncate(offset: number): void {
    for (const subscription of this.subscriptions.values()) subscription.removals.loseBelow(offset);
    this.log.truncate(offset);
    this.log.view?.ackRange(0, offset);
  }

  /** Like `truncate`, but the view and its readers keep the view's messages. */
  #releaseAcked(offset: number): void {
    const { log, viewCompactor } = this;
    if (viewCompactor.isAutomatic && !log.store.canRewrite) return;
    const view = viewCompactor.isAutomatic ? viewCompactor.ensureView() : log.view;
    if (view === undefined) return this.#truncate(offset);
    let unkept: OffsetSet | undefined;
    for (const [cursor, subscription] of this.subscriptions) {
      if (!this.viewReaders.has(cursor)) subscription.removals.loseBelow(offset);
      else
        subscription.removals.forgetAll(
          (unkept ??= lackedBy(view.unacked, log.retained.unacked.below(offset))),
        );
    }
    log.truncate(offset);
  }

  /** The offsets that the log retains, and those that only its view keeps. The result must not be changed. */
  #kept(): OpenEndedSet {
    const { retained, view, start } = this.log;
    if (view === undefined) return retained.unacked;
    const kept = retained.unacked.clone();
    kept.addAll(view.unacked.below(start));
    return kept;
  }

  #viewSubscriptions(): Subscription[] {
    return [...this.subscriptions.values()].filter(({ cursor }) => this.viewReaders.has(cursor));
  }
}

/** Takes the view's members out of `offsets`, and returns that set. */
function lackedBy(view: OpenEndedSet, offsets: OffsetSet): OffsetSet {
  offsets.deleteAll(view.among(offsets));
  return offsets;
}

/** The first offset that some cursor has not acked, or `undefined` if there is no cursor. */
function floorOf(cursors: readonly Cursor[]): number | undefined {
  if (cursors.length === 0) return undefined;
  return cursors.reduce((floor, { unacked }) => Math.min(floor, unacked.first()), Infinity);
}
