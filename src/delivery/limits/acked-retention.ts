/** Retention that follows a stream's subscriptions, as in Pulsar. */
export interface AckedLimits {
  /** How long a message stays once every subscription has acked it. */
  readonly afterAckMs: number;
  /** Acked messages go sooner while the stream is larger than this. */
  readonly ackedBytes: number;
  /** How long a message stays while there is no subscription. */
  readonly unsubscribedMs: number;
}

const SHORTEST_POLL_MS = 250;
const LONGEST_POLL_MS = 60_000;

/**
 * Records when the floor, the first offset that some subscription has not acked, passed each point. A restart forgets
 * the history, which only keeps messages longer.
 */
export class AckHistory {
  #marks: { readonly time: number; floor: number }[] = [];

  /** How soon to call `expiredBelow` after the floor has moved, so that messages go nearly on time. */
  static pollMs({ afterAckMs }: AckedLimits): number {
    return Math.min(Math.max(afterAckMs / 60, SHORTEST_POLL_MS), LONGEST_POLL_MS);
  }

  /** Records the present floor, and returns the offset below which every message has been acked for long enough. */
  expiredBelow(floor: number, now: number, { afterAckMs }: AckedLimits): number {
    if (afterAckMs === Infinity) return 0;
    // A seek or a new subscription can move the floor back.
    for (const mark of this.#marks) mark.floor = Math.min(mark.floor, floor);
    const latest = this.#marks.at(-1);
    if (latest === undefined || (floor > latest.floor && now - latest.time >= afterAckMs / 120)) {
      this.#marks.push({ time: now, floor });
    }
    const expired = this.#marks.findLastIndex(({ time }) => time + afterAckMs <= now);
    if (expired < 0) return 0;
    this.#marks.splice(0, expired);
    return this.#marks[0].floor;
  }

  /** When `expiredBelow` may next pass `start`, if the floor stays where that last saw it. */
  nextExpiryAt(start: number, floor: number, now: number, limits: AckedLimits): number {
    if (limits.afterAckMs === Infinity || floor <= start) return Infinity;
    const poll = now + AckHistory.pollMs(limits);
    if (floor > (this.#marks.at(-1)?.floor ?? 0)) return poll;
    return Math.max(poll, this.#marks.find((mark) => mark.floor > start)!.time + limits.afterAckMs);
  }
}
