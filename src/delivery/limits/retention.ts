import {
  arrivalAt,
  offsetKeeping,
  offsetSince,
  roughOffsetKeeping,
  roughOffsetSince,
} from '../../storage/log/log-search.ts';
import type { Log } from '../../storage/log/log.ts';
import { ArchiveError } from '../../support/errors.ts';
import { AckHistory, type AckedLimits } from './acked-retention.ts';
import { PAUSE_AFTER_ERROR_MS, PAUSE_MS, Rounds, type RoundsHost } from './rounds.ts';

export interface RetentionLimits {
  readonly maxAgeMs: number;
  /** Counts whole stored messages. The stream keeps the fewest messages that reach this size. */
  readonly maxBytes: number;
  readonly acked?: AckedLimits;
}

interface RetainedStream {
  truncate(offset: number): void;
  /** Like `truncate`, for messages that no subscription wants. The log's view keeps its own. */
  releaseAcked(offset: number): void;
  /** The first offset that some subscription has not acked, if there is any subscription. */
  floor(): number | undefined;
}

/** Trims a stream's oldest messages. An idle stream is looked at only when its oldest message is due to go. */
export class Retention {
  readonly #log: Log;
  #limits: RetentionLimits;
  readonly #host: RoundsHost;
  readonly #stream: RetainedStream;
  readonly #history = new AckHistory();
  readonly #rounds: Rounds;
  #oldest: { readonly offset: number; readonly time: number } | undefined;

  constructor(log: Log, limits: RetentionLimits, host: RoundsHost, stream: RetainedStream) {
    this.#log = log;
    this.#limits = limits;
    this.#host = host;
    this.#stream = stream;
    this.#rounds = new Rounds(host, (now) => this.#round(now));
    this.#rounds.runWithin(0);
  }

  get maxBytes(): number {
    return this.#limits.maxBytes;
  }

  setLimits(limits: RetentionLimits): void {
    this.#limits = limits;
    this.#rounds.runWithin(0);
  }

  noteGrowth(): void {
    const { maxAgeMs, maxBytes, acked } = this.#limits;
    const wait = Math.min(maxAgeMs, acked === undefined ? Infinity : AckHistory.pollMs(acked));
    this.#rounds.runWithin(Math.max(PAUSE_MS, this.#log.index.bytes > maxBytes ? 0 : wait));
  }

  noteCursorChange(): void {
    const { acked } = this.#limits;
    if (acked !== undefined) this.#rounds.runWithin(AckHistory.pollMs(acked));
  }

  stop(): void {
    this.#rounds.stop();
  }

  async #round(now: number): Promise<number> {
    this.#log.isMuted = false;
    try {
      return await this.#trim(now, false);
    } catch (error) {
      // A failing archive must not keep a stream growing, so whole parts go, by the index alone.
      if (!(error instanceof ArchiveError)) throw error;
      await this.#trim(now, true);
      return this.#host.clock.now() + PAUSE_AFTER_ERROR_MS;
    }
  }

  /** Returns the time at which the next round may have work. */
  async #trim(now: number, isRough: boolean): Promise<number> {
    const log = this.#log;
    const { maxAgeMs, maxBytes, acked } = this.#limits;
    const byAge = await this.#olderThan(maxAgeMs, now, isRough);
    const bySize = await this.#beyond(maxBytes, isRough);
    const surplus = await this.#beyond(acked?.ackedBytes ?? Infinity, isRough);
    const unwantedMs = acked && this.#stream.floor() === undefined ? acked.unsubscribedMs : Infinity;
    const unwanted = await this.#olderThan(unwantedMs, now, isRough);
    if (this.#rounds.isStopped) return Infinity;
    const floor = acked && this.#stream.floor();
    const byAcks =
      acked === undefined || floor === undefined ? unwanted : this.#history.expiredBelow(floor, now, acked);
    const byAckedSize = Math.min(surplus, floor ?? Infinity);
    const cut = Math.min(Math.max(byAge, bySize), log.durableEnd);
    if (cut > log.nextKept(0)) this.#stream.truncate(cut);
    const released = Math.min(Math.max(byAcks, byAckedSize), log.durableEnd);
    if (released > log.start) this.#stream.releaseAcked(released);
    const start = this.#start();
    if (start === log.end) return Infinity;
    let next = Infinity;
    // Nothing tells of an ephemeral cursor's acks, or of the end of whatever kept messages from being released.
    if (acked !== undefined && (log.durability === 'none' || released > start))
      next = now + AckHistory.pollMs(acked);
    else if (acked !== undefined && floor !== undefined)
      next = this.#history.nextExpiryAt(start, floor, now, acked);
    const ageMs = Math.min(maxAgeMs, unwantedMs);
    if (ageMs === Infinity || isRough) return next;
    const oldest = this.#oldest?.offset === start ? this.#oldest.time : await arrivalAt(log, start);
    return Math.min(next, (oldest ?? Infinity) + ageMs);
  }

  /** The oldest message that the limits can take. */
  #start(): number {
    return this.#limits.acked === undefined ? this.#log.nextKept(0) : this.#log.start;
  }

  /** The offset below which messages would take the stream past `bytes`. */
  async #beyond(bytes: number, isRough: boolean): Promise<number> {
    return this.#log.index.bytes > bytes
      ? (isRough ? roughOffsetKeeping : offsetKeeping)(this.#log, bytes)
      : 0;
  }

  /** The offset below which every message is older than `ageMs`. */
  async #olderThan(ageMs: number, now: number, isRough: boolean): Promise<number> {
    const log = this.#log;
    const offset = this.#start();
    if (ageMs === Infinity || offset === log.end) return 0;
    if (isRough) return roughOffsetSince(log, now - ageMs + 1);
    // Most rounds find nothing too old, and should not have to read a block to learn that.
    if (this.#oldest?.offset === offset && this.#oldest.time + ageMs > now) return 0;
    this.#oldest = { offset, time: (await arrivalAt(log, offset)) ?? 0 };
    return offsetSince(log, now - ageMs + 1);
  }
}
