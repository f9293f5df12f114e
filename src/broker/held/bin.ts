import { browse } from '../../delivery/browse.ts';
import type { LogStore } from '../../storage/log-store.ts';
import type { Durability, Log } from '../../storage/log.ts';

export const HOLD_REASONS = ['unroutable', 'missed', 'swept', 'poison', 'undelivered'] as const;
export type HoldReason = (typeof HOLD_REASONS)[number];

export interface BinLabel {
  readonly reason: HoldReason;
  readonly exchange: string;
  /** The one queue that its messages are meant for. Unroutable ones have none. */
  readonly queue: string | undefined;
}

/** A transient message that a queue missed makes nobody wait for a sync. */
export function durabilityOfBin({ reason }: BinLabel): Durability {
  return reason === 'missed' ? 'persistent' : 'all';
}

/** The name of the note by which a log says that it is a bin, so that making one takes no change to the topology. */
const LABEL_NOTE = 'bin';

interface FullLabel {
  readonly vhost: string;
  readonly label: BinLabel;
}

export function labelLog(log: Log, label: FullLabel | undefined): void {
  log.setNote(LABEL_NOTE, label === undefined ? '' : JSON.stringify(label));
}

export function labelOf(log: Log): FullLabel | undefined {
  const note = log.note(LABEL_NOTE);
  return note ? (JSON.parse(note) as FullLabel) : undefined;
}

/** Oldest first. */
export function binsIn({ logs }: LogStore): (FullLabel & { readonly log: Log })[] {
  return [...logs.values()].flatMap((log) => {
    const label = labelOf(log);
    return label ? { ...label, log } : [];
  });
}

/** The messages that are held for one reason from one exchange: a log with no subscription. */
export class Bin implements BinLabel {
  readonly reason: HoldReason;
  readonly exchange: string;
  readonly queue: string | undefined;
  readonly log: Log;
  /** It stays though it is empty, since routes lead to it or a job is working through it. */
  users = 0;
  isReplaying = false;
  /** No message in it arrived before this. */
  #oldestAt = 0;

  constructor({ reason, exchange, queue }: BinLabel, log: Log) {
    this.reason = reason;
    this.exchange = exchange;
    this.queue = queue;
    this.log = log;
  }

  /** Its messages did reach a queue, so no budget takes them. */
  get isSpared(): boolean {
    return this.reason === 'poison' || this.reason === 'undelivered';
  }

  get size(): number {
    return this.log.keeper.unacked.size(this.log.end);
  }

  /** As stored. Where only some of a run's messages are left, it goes by their share. */
  get bytes(): number {
    const { runs, keeper, end } = this.log;
    let bytes = 0;
    if (keeper.unacked.size(end) === 0) return bytes;
    for (const run of runs)
      bytes += (run.bytes * keeper.unacked.countRange(run.first, run.first + run.count)) / run.count;
    return bytes;
  }

  /** How many it has lost to the budget, over restarts too. */
  get evicted(): number {
    return this.log.keeper.missed;
  }

  /** Evicts its oldest messages until they come to `bytes`, and returns how many that was. */
  evictBytes(bytes: number): number {
    const { runs, keeper, end } = this.log;
    for (const run of runs) {
      const each = run.bytes / run.count;
      const kept = each * keeper.unacked.countRange(run.first, run.first + run.count);
      if (kept >= bytes) {
        let offset = run.first;
        for (; bytes > 0 && offset < end; bytes -= each) offset = keeper.unacked.next(offset) + 1;
        return this.#evictBelow(Math.min(offset, end));
      }
      bytes -= kept;
    }
    return this.#evictBelow(end);
  }

  /** Evicts the runs whose newest message arrived before `time`, and returns how many messages that was. */
  evictOlderThan(time: number): number {
    const { end, runs } = this.log;
    return this.#evictBelow(runs.since(time)?.first ?? end);
  }

  mayHaveOlderThan(time: number): boolean {
    return this.#oldestAt < time && this.size > 0;
  }

  /** Goes on from `evictOlderThan` message by message, since a trickle makes one run of many days. */
  async trimOlderThan(time: number): Promise<number> {
    let [below, oldestAt] = [0, time];
    // Nor is it asked for again while it reads, or after it has failed to.
    this.#oldestAt = Infinity;
    await browse(this.log, 0, ({ arrivedAt }, offset) => {
      if (arrivedAt < time) below = offset + 1;
      else oldestAt = arrivedAt;
      return arrivedAt < time;
    });
    this.#oldestAt = oldestAt;
    return this.#evictBelow(below);
  }

  #evictBelow(offset: number): number {
    const { keeper } = this.log;
    const count = keeper.ackRange(0, offset);
    keeper.missed += count;
    return count;
  }
}
