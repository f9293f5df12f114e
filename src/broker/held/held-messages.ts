import type { Message } from '../../message/message.ts';
import { Destination, type LogHandle, type Receipt } from '../../storage/log/destination.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import type { Log } from '../../storage/log/log.ts';
import type { Journals } from '../cluster/journals.ts';
import {
  type FindLossListeners,
  type HeldLabel,
  HeldLog,
  HOLD_REASONS,
  type HoldReason,
  labelLog,
  resumeHeldLog,
} from './held-log.ts';

/** Beyond this many held logs, a new log replaces the oldest evictable log. */
const MOST_LOGS = 50_000;

const noneByReason = (): Record<HoldReason, number> =>
  Object.fromEntries(HOLD_REASONS.map((each) => [each, 0])) as Record<HoldReason, number>;

/** A virtual host's held messages. Only the node that owns their journal has the logs; other nodes forward to it. */
export class HeldMessages {
  /** How many messages the budget has evicted since the broker started. */
  readonly evicted = noneByReason();
  /** The part of `evicted` that was not expected. */
  readonly evictedUnexpected = noneByReason();
  /** How many messages replays and undos have discarded as expired since the broker started. */
  readonly expired = noneByReason();
  findLossListeners: FindLossListeners = () => [];
  readonly #vhost: string;
  readonly #journals: Journals;
  readonly #logs = new Set<HeldLog>();
  /** The newest log with each label. A cluster's backup may also have the log that the newest one replaced. */
  readonly #byLabel = new Map<string, HeldLog>();
  readonly #byQueue = new Map<string, Set<HeldLog>>();
  #latest: (HeldLabel & { readonly destination: Destination }) | undefined;

  constructor(vhost: string, journals: Journals) {
    this.#vhost = vhost;
    this.#journals = journals;
  }

  get isHere(): boolean {
    return this.#journals.journal(this.#journals.heldJournal) instanceof LogStore;
  }

  /** Oldest first. */
  get logs(): HeldLog[] {
    return [...this.#logs];
  }

  get size(): number {
    return this.logs.reduce((count, { size }) => count + size, 0);
  }

  /** Replaces all held logs with the logs that were found in the journal. */
  restore(found: readonly { label: HeldLabel; log: Log }[]): void {
    this.#logs.clear();
    this.#byLabel.clear();
    this.#byQueue.clear();
    this.#latest = undefined;
    for (const { label, log } of found) this.#install(label, log);
  }

  find(label: HeldLabel): HeldLog | undefined {
    return this.#byLabel.get(keyOf(label));
  }

  /** Only for the node that has the held messages. */
  ensure(label: HeldLabel): HeldLog {
    this.handleFor(label);
    return this.find(label)!;
  }

  /** The logs whose messages are meant for this queue alone. */
  logsOf(queue: string): HeldLog[] {
    return [...(this.#byQueue.get(queue) ?? [])];
  }

  /** Where to write messages with this label, from any node. The log is made if there is none. */
  handleFor(label: HeldLabel): LogHandle {
    const journal = this.#journals.journal(this.#journals.heldJournal);
    if (journal instanceof LogStore) return (this.find(label) ?? this.#add(label, journal)).log;
    const { variant, ...plain } = label;
    return journal.handleFor({ vhost: this.#vhost, label: plain, variant });
  }

  hold(label: HeldLabel, message: Message, receipt: Receipt | undefined): void {
    let latest = this.#latest;
    if (
      latest?.exchange !== label.exchange ||
      latest.reason !== label.reason ||
      latest.queue !== label.queue ||
      latest.variant !== label.variant
    )
      latest = this.#latest = { ...label, destination: new Destination([this.handleFor(label)]) };
    latest.destination.append(message, receipt);
  }

  noteEvicted({ reason, isExpected }: HeldLog, count: number): void {
    this.evicted[reason] += count;
    if (!isExpected) this.evictedUnexpected[reason] += count;
  }

  remove(heldLog: HeldLog): void {
    const { queue, log } = heldLog;
    if (!this.#logs.delete(heldLog)) return;
    if (this.find(heldLog) === heldLog) this.#byLabel.delete(keyOf(heldLog));
    if (queue !== undefined) {
      const siblings = this.#byQueue.get(queue)!;
      if (siblings.delete(heldLog) && siblings.size === 0) this.#byQueue.delete(queue);
    }
    this.#latest = undefined;
    labelLog(log, undefined);
    log.store.dropLog(log);
  }

  removeEmpty(): void {
    for (const heldLog of this.#logs) {
      const { reason, exchange, queue, losses, pins, size } = heldLog;
      // An undo must still be able to report that swept messages were evicted.
      const awaitsUndo = reason === 'swept' && losses > 0 && this.find({ exchange, queue, reason: 'missed' });
      if (pins === 0 && size === 0 && !heldLog.isReplaying && !awaitsUndo) this.remove(heldLog);
    }
  }

  #add(label: HeldLabel, store: LogStore): HeldLog {
    if (this.#logs.size >= MOST_LOGS) this.#evictOldestLog();
    const heldLog = this.#install(label, store.log(store.highestLogId + 1));
    labelLog(heldLog.log, { vhost: this.#vhost, label });
    return heldLog;
  }

  #install(label: HeldLabel, log: Log): HeldLog {
    const { queue } = label;
    const heldLog = new HeldLog(label, resumeHeldLog(log, label), (each) => this.findLossListeners(each));
    this.#logs.add(heldLog);
    this.#byLabel.set(keyOf(label), heldLog);
    if (queue !== undefined) this.#byQueue.set(queue, (this.#byQueue.get(queue) ?? new Set()).add(heldLog));
    return heldLog;
  }

  #evictOldestLog(): void {
    for (const heldLog of this.#logs) {
      if (!heldLog.isEvictable || heldLog.pins > 0 || heldLog.isReplaying) continue;
      this.noteEvicted(heldLog, heldLog.size);
      return this.remove(heldLog);
    }
  }
}

function keyOf({ reason, exchange, queue, variant }: HeldLabel): string {
  return JSON.stringify([reason, exchange, queue, variant]);
}
