import { arrivalAt, offsetKeeping, offsetSince } from '../../storage/log/log-search.ts';
import type { Log } from '../../storage/log/log.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { Wakeup } from '../../support/clock.ts';
import type { DiscardReason } from '../rules.ts';
import { PAUSE_MS, Rounds, type RoundsHost } from './rounds.ts';
import { unreadBytesOf } from './unread-bytes.ts';

/** As in Pulsar, an eviction leaves this share of the limit, so that the next message does not call for another. */
const SHARE_AFTER_EVICTION = 0.9;
/** How soon a round follows a seek or a new subscription, and how often a full backlog is measured unasked. */
const LOOK_AGAIN_MS = 1000;

/** The age of a backlog's oldest message, and the stored size from that message on. Either may be `Infinity`. */
export interface BacklogBounds {
  readonly ageMs: number;
  readonly bytes: number;
}

export interface BacklogRules {
  /** Past these bounds, subscriptions lose their oldest messages. */
  readonly evictsAt: BacklogBounds;
  /** Past these bounds, the backlog is full, and producers must stop. */
  readonly isFullAt: BacklogBounds;
}

interface LimitedStream {
  /** Takes the messages below `offset` from every durable subscription. */
  evictBelow(offset: number, reason: DiscardReason): void;
  /** The first offset that some durable subscription has not acked, or else the log's end. */
  floor(): number;
}

/**
 * Bounds what a stream's durable subscriptions have yet to ack. The log keeps an evicted message for as long as its
 * retention says, so readers still find the message.
 */
export class BacklogLimits {
  readonly #log: Log;
  readonly #rules: BacklogRules;
  readonly #stream: LimitedStream;
  readonly #rounds: Rounds;
  readonly #bytesFrom: (offset: number) => number;
  readonly #lookForRoom: Wakeup;
  #room: Deferred | undefined;
  /** At most the floor. Measuring from a new offset walks the index, so this moves up only when a bound seems passed. */
  #measuredFrom = 0;
  #mayHaveMovedBack = false;
  /** The messages below this offset are older than a full backlog's age. */
  #tooOldBelow = 0;
  #lastArrival: { readonly offset: number; readonly time: number } | undefined;

  constructor(log: Log, rules: BacklogRules, host: RoundsHost, stream: LimitedStream) {
    this.#log = log;
    this.#rules = rules;
    this.#stream = stream;
    this.#bytesFrom = unreadBytesOf(log);
    this.#lookForRoom = new Wakeup(host.clock, () => this.#announceRoom());
    this.#rounds = new Rounds(host, (now) => this.#enforce(now));
    this.#rounds.runWithin(0);
  }

  /** Which bound makes the backlog full, if any does. */
  fullBy(): keyof BacklogBounds | undefined {
    if (this.#isLargerThan(this.#rules.isFullAt.bytes)) return 'bytes';
    return this.#tooOldBelow > 0 && this.#stream.floor() < this.#tooOldBelow ? 'ageMs' : undefined;
  }

  /** Resolves once the backlog is not full, or these limits have been lifted. */
  untilRoom(): Promise<void> {
    this.#lookForRoom.soon();
    return (this.#room ??= new Deferred()).promise;
  }

  noteGrowth(): void {
    const { evictsAt, isFullAt } = this.#rules;
    const mayBeTooLarge = this.#log.index.bytes > evictsAt.bytes;
    this.#rounds.runWithin(mayBeTooLarge ? PAUSE_MS : Math.min(evictsAt.ageMs, isFullAt.ageMs));
  }

  noteCursorChange(): void {
    this.#mayHaveMovedBack = true;
    this.#rounds.runWithin(LOOK_AGAIN_MS);
    if (this.#room !== undefined) this.#lookForRoom.soon();
  }

  stop(): void {
    this.#rounds.stop();
    this.#lookForRoom.stop();
    this.#room?.resolve();
  }

  #announceRoom(): void {
    // A size is too high while the index of a sealed part is being read, and nothing tells of the end of that.
    if (this.#room !== undefined && this.fullBy() !== undefined)
      return this.#lookForRoom.within(LOOK_AGAIN_MS);
    this.#room?.resolve();
    this.#room = undefined;
  }

  #isLargerThan(bytes: number): boolean {
    if (bytes === Infinity) return false;
    const { end, index } = this.#log;
    if (index.bytes <= bytes) return false;
    if (this.#mayHaveMovedBack) this.#measuredFrom = Math.min(this.#measuredFrom, this.#stream.floor());
    this.#mayHaveMovedBack = false;
    if (this.#bytesFrom(this.#measuredFrom) <= bytes) return false;
    this.#measuredFrom = this.#stream.floor();
    return this.#bytesFrom(this.#measuredFrom) > bytes && this.#measuredFrom < end;
  }

  /** Returns the time at which the next round may have work. */
  async #enforce(now: number): Promise<number> {
    const { evictsAt, isFullAt } = this.#rules;
    const [log, stream] = [this.#log, this.#stream];
    const expired = await this.#findOlder(stream.floor(), evictsAt.ageMs, now);
    this.#evictBelow(expired.below, 'expired');
    if (this.#isLargerThan(evictsAt.bytes))
      this.#evictBelow(await offsetKeeping(log, SHARE_AFTER_EVICTION * evictsAt.bytes), 'maxlen');
    const tooOld = await this.#findOlder(Math.max(stream.floor(), this.#tooOldBelow), isFullAt.ageMs, now);
    this.#tooOldBelow = Math.max(this.#tooOldBelow, tooOld.below);
    return Math.min(expired.nextAt, tooOld.nextAt);
  }

  #evictBelow(offset: number, reason: DiscardReason): void {
    if (offset > 0 && !this.#rounds.isStopped)
      this.#stream.evictBelow(Math.min(offset, this.#log.durableEnd), reason);
  }

  /** If the message at `from` is older than `ageMs`, finds where such messages end. Says when to look again. */
  async #findOlder(from: number, ageMs: number, now: number): Promise<{ below: number; nextAt: number }> {
    const log = this.#log;
    const offset = log.nextKept(from);
    if (ageMs === Infinity || offset >= log.end) return { below: 0, nextAt: Infinity };
    if (this.#lastArrival?.offset !== offset)
      this.#lastArrival = { offset, time: (await arrivalAt(log, offset)) ?? 0 };
    const dueAt = this.#lastArrival.time + ageMs;
    return { below: dueAt > now ? 0 : await offsetSince(log, now - ageMs + 1), nextAt: dueAt };
  }
}
