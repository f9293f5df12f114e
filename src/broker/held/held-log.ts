import { browse } from '../../delivery/reading/browse.ts';
import type { Message } from '../../message/message.ts';
import type { IndexEntry } from '../../storage/index/index-entry.ts';
import { findPrecisely } from '../../storage/log/log-search.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import type { Durability, Log } from '../../storage/log/log.ts';

export const HOLD_REASONS = ['unroutable', 'missed', 'swept', 'poison', 'undelivered'] as const;
export type HoldReason = (typeof HOLD_REASONS)[number];

/** Identifies a held log within its virtual host. */
export interface HeldLabel {
  readonly reason: HoldReason;
  readonly exchange: string;
  /** The only queue that the messages are meant for. Unroutable messages have none. */
  readonly queue: string | undefined;
  /**
   * Sets some messages apart from the others of their reason.
   * - `listed`: a rebind's preview listed their keys as dropped.
   * - `broadcast`: they were for whoever was listening at the time, and nobody was.
   * - `replayed`: an operator's replay left them undelivered, so they must push nothing out of their queue.
   */
  readonly variant?: 'listed' | 'broadcast' | 'replayed' | undefined;
}

interface StoredLabel {
  readonly vhost: string;
  readonly label: HeldLabel;
}

/** Told of a held message that no queue will get. */
export type LossListener = (message: Message, offset: number) => void;

/** The listeners of the narrowed queues that may have missed some of a log's messages, by queue name. */
export type FindLossListeners = (heldLog: HeldLog) => (readonly [queue: string, listener: LossListener])[];

/** The label is a note on the log, so that holding a message takes no change to the topology. */
const LABEL_NOTE = 'bin';

/** A publisher of transient messages must not wait for a sync just because some queue missed them. */
export function durabilityOfHeld({ reason }: HeldLabel): Durability {
  return reason === 'missed' ? 'persistent' : 'all';
}

/** Puts a held log into use. That drops any transient messages from before, which an undo must report as lost. */
export function resumeHeldLog(log: Log, label: HeldLabel): Log {
  const { retained, end } = log;
  const stored = retained.unacked.size(end);
  log.store.resumeLog(log.id, durabilityOfHeld(label));
  retained.noteMissed(stored - retained.unacked.size(end));
  log.isReadMerged = true;
  return log;
}

export function labelLog(log: Log, label: StoredLabel | undefined): void {
  log.setNote(LABEL_NOTE, label === undefined ? '' : JSON.stringify(label));
}

export function labelOf(log: Log): StoredLabel | undefined {
  const note = log.note(LABEL_NOTE);
  return note ? (JSON.parse(note) as StoredLabel) : undefined;
}

/** Oldest first. */
export function heldLogsIn({ logs }: LogStore): (StoredLabel & { readonly log: Log })[] {
  return [...logs.values()].flatMap((log) => {
    const label = labelOf(log);
    return label ? { ...label, log } : [];
  });
}

/** The held messages that share a label: a log with no subscription. */
export class HeldLog implements HeldLabel {
  readonly reason: HoldReason;
  readonly exchange: string;
  readonly queue: string | undefined;
  readonly variant: HeldLabel['variant'];
  readonly log: Log;
  /** How many narrowings are using the log. A pinned log is not removed when it is empty. */
  pins = 0;
  isReplaying = false;
  readonly #findListeners: FindLossListeners;
  /** No message in the log arrived before this time. */
  #oldestAt = 0;
  #isMeasuring = false;

  constructor({ reason, exchange, queue, variant }: HeldLabel, log: Log, findListeners: FindLossListeners) {
    this.reason = reason;
    this.exchange = exchange;
    this.queue = queue;
    this.variant = variant;
    this.log = log;
    this.#findListeners = findListeners;
  }

  /** Nobody is likely to want expected messages, so they are evicted first, and raise no finding or alert. */
  get isExpected(): boolean {
    return this.variant === 'listed' || this.variant === 'broadcast';
  }

  /** Poison and undelivered messages were routed to their queue, so the budget never evicts them. */
  get isEvictable(): boolean {
    return this.reason !== 'poison' && this.reason !== 'undelivered';
  }

  get size(): number {
    return this.log.retained.unacked.size(this.log.end);
  }

  /** The stored size. An entry of the index that has lost some messages counts in proportion to those that are left. */
  get bytes(): number {
    let bytes = 0;
    if (this.size > 0) for (const entry of this.log.index) bytes += this.#bytesIn(entry);
    return bytes;
  }

  /** How many messages the log has ever lost, across restarts. */
  get losses(): number {
    return this.log.retained.missed;
  }

  /** Counts a message as lost to each queue that missed it, but for `undoneQueue`, whose undo reports it directly. */
  lossRecorder(undoneQueue?: string): LossListener {
    const listeners = this.#findListeners(this).filter(([queue]) => queue !== undoneQueue);
    return (message, offset) => {
      if (this.queue !== undoneQueue) this.log.retained.noteMissed(1);
      for (const [, listener] of listeners) listener(message, offset);
    };
  }

  /** Evicts the oldest messages until `bytes` are freed. Resolves with their number. */
  async evictBytes(bytes: number): Promise<number> {
    const { log } = this;
    const { end, retained } = log;
    let left = bytes;
    const find = (): IndexEntry | undefined => {
      left = bytes;
      for (const entry of log.index) {
        if (this.#bytesIn(entry) >= left) return entry;
        left -= this.#bytesIn(entry);
      }
      return undefined;
    };
    // The average size in a whole sealed part says too little of its first messages. Unreadable messages must go too.
    if (log.index.parts.length > 0) {
      // A call that came meanwhile would evict for the same excess.
      if (this.#isMeasuring) return 0;
      this.#isMeasuring = true;
      await findPrecisely(log, find).catch(() => {});
      this.#isMeasuring = false;
    }
    const entry = find();
    let offset = entry?.first ?? end;
    for (; left > 0 && offset < end; left -= entry!.bytes / entry!.count)
      offset = retained.unacked.next(offset) + 1;
    return this.#evictBelow(Math.min(offset, end));
  }

  /** Evicts the index's entries whose newest message arrived before `time`. Resolves with the number of messages. */
  evictRunsOlderThan(time: number): Promise<number> {
    const { end, index } = this.log;
    return this.#evictBelow(index.since(time)?.first ?? end);
  }

  /** Evicts old messages from the first entry too, since a trickle makes one entry that spans many days. */
  async evictMessagesOlderThan(time: number): Promise<number> {
    if (this.#oldestAt >= time || this.size === 0) return 0;
    let [below, oldestAt] = [0, time];
    // Keeps later calls from reading while this call does, or after its read has failed.
    this.#oldestAt = Infinity;
    await browse(this.log, 0, ({ arrivedAt }, offset) => {
      if (arrivedAt < time) below = offset + 1;
      else oldestAt = arrivedAt;
      return arrivedAt < time;
    });
    this.#oldestAt = oldestAt;
    return this.#evictBelow(below);
  }

  #bytesIn({ first, end, count, bytes }: IndexEntry): number {
    return (bytes * this.log.retained.unacked.countRange(first, end)) / count;
  }

  /** Reads the messages only if a listener must see them. Otherwise they are gone before this call returns. */
  async #evictBelow(end: number): Promise<number> {
    const { retained, start } = this.log;
    let count = 0;
    try {
      if (start < end && this.#findListeners(this).length > 0) {
        const recordLoss = this.lossRecorder();
        await browse(this.log, 0, (message, offset) => {
          if (offset >= end) return false;
          retained.ack(offset);
          recordLoss(message, offset);
          count++;
          return true;
        });
      }
    } finally {
      // Messages that cannot be read must not keep the log over its budget.
      const unread = retained.ackRange(0, end);
      retained.noteMissed(unread);
      count += unread;
    }
    return count;
  }
}
