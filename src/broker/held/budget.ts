import type { Clock } from '../../support/clock.ts';
import { describeError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { HeldLog } from './held-log.ts';
import type { HeldMessages } from './held-messages.ts';

const LOG_EVERY_MS = 60_000;
const LAST_TO_GO = 2;
/** How much of the storage held messages may take, unless a limit is set. */
export const DEFAULT_HOLD_SHARE = 0.1;

export interface HoldLimits {
  readonly maxAgeMs: number;
  /** Undefined in a cluster that has no limit set, where the limit is a share of NATS's storage. */
  readonly maxBytes: number | undefined;
}

/** The evictable logs of one exchange, with their sizes. */
interface Share {
  readonly held: HeldMessages;
  readonly logs: Map<HeldLog, number>;
  bytes: number;
}

/** Expected messages are evicted first. Missed messages go next, since other queues received them. */
const rankOf = ({ isExpected, reason }: HeldLog): number =>
  isExpected ? 0 : reason === 'missed' ? 1 : LAST_TO_GO;

const bytesOf = (shares: readonly Share[]): number => shares.reduce((sum, { bytes }) => sum + bytes, 0);

/** Keeps a broker's held messages within an age and a size. Poison and undelivered messages are exempt. */
export class HoldBudget {
  readonly limits: HoldLimits;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #all: () => HeldMessages[];
  /** How many bytes can still be written to the disk before held messages must be evicted. */
  #diskRoom = Infinity;
  #storageBytes = Infinity;
  #unreported = 0;
  #reportedAt = 0;

  constructor(limits: HoldLimits, clock: Clock, logger: Logger, all: () => HeldMessages[]) {
    this.limits = limits;
    this.#clock = clock;
    this.#logger = logger;
    this.#all = all;
  }

  /** How much more could be held without evicting anything but expected and missed messages. */
  get room(): number {
    const used = bytesOf(this.#shares((heldLog) => rankOf(heldLog) === LAST_TO_GO));
    return Math.max(0, Math.min(this.#maxBytes() - used, this.#diskRoom));
  }

  /** `diskRoom` is negative when the disk has less free space than it should. `storageBytes` is NATS's size, if known. */
  enforce(diskRoom: number, storageBytes = Infinity): void {
    const now = this.#clock.now();
    const oldest = now - this.limits.maxAgeMs;
    this.#diskRoom = diskRoom;
    this.#storageBytes = storageBytes;
    let atMost = 0;
    for (const held of this.#all()) {
      for (const heldLog of held.logs) {
        if (!heldLog.isEvictable || heldLog.size === 0) continue;
        this.#count(held, heldLog, heldLog.evictRunsOlderThan(oldest));
        this.#count(held, heldLog, heldLog.evictMessagesOlderThan(oldest));
        atMost += heldLog.log.index.bytes;
      }
      held.removeEmpty();
    }
    if (atMost > this.#maxBytes() || (atMost > 0 && diskRoom < 0)) this.#shrink(-diskRoom);
    if (this.#unreported === 0 || now - this.#reportedAt < LOG_EVERY_MS) return;
    this.#logger.warn({ messages: this.#unreported }, 'evicted held messages to stay within their budget');
    this.#unreported = 0;
    this.#reportedAt = now;
  }

  #maxBytes(): number {
    return this.limits.maxBytes ?? DEFAULT_HOLD_SHARE * this.#storageBytes;
  }

  #shrink(shortfall: number): void {
    const classes = [0, 1, LAST_TO_GO].map((rank) => this.#shares((heldLog) => rankOf(heldLog) === rank));
    let excess = Math.max(bytesOf(classes.flat()) - this.#maxBytes(), shortfall);
    for (const shares of classes) if (excess > 0) excess -= this.#level(shares, excess);
  }

  /** Frees `excess` bytes by cutting the largest shares down to a common level. Returns the bytes freed. */
  #level(shares: Share[], excess: number): number {
    shares.sort((a, b) => b.bytes - a.bytes);
    let [cut, above, level] = [0, 0, 0];
    while (cut < shares.length) {
      above += shares[cut++].bytes;
      level = Math.max(0, (above - excess) / cut);
      if (level >= (shares.at(cut)?.bytes ?? 0)) break;
    }
    for (const { held, logs, bytes } of shares.slice(0, cut)) {
      for (const [heldLog, size] of logs)
        if (bytes > level) this.#count(held, heldLog, heldLog.evictBytes(size * (1 - level / bytes)));
    }
    return above - level * cut;
  }

  #shares(isCounted: (heldLog: HeldLog) => boolean): Share[] {
    return this.#all().flatMap((held) => {
      const byExchange = new Map<string, Share>();
      for (const heldLog of held.logs) {
        const bytes = heldLog.isEvictable && isCounted(heldLog) ? heldLog.bytes : 0;
        if (bytes === 0) continue;
        const share = byExchange.get(heldLog.exchange) ?? { held, logs: new Map(), bytes: 0 };
        share.logs.set(heldLog, bytes);
        share.bytes += bytes;
        byExchange.set(heldLog.exchange, share);
      }
      return [...byExchange.values()];
    });
  }

  #count(held: HeldMessages, heldLog: HeldLog, eviction: Promise<number>): void {
    eviction.then(
      (evicted) => {
        held.noteEvicted(heldLog, evicted);
        this.#unreported += evicted;
      },
      (error: unknown) => this.#logger.warn({ cause: describeError(error) }, 'cannot read held messages'),
    );
  }
}
