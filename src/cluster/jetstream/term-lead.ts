import type { Clock } from '../../support/clock.ts';

/** A cut-off replica begins a new term at most every 4 s. */
const STEP_DOWN_EVERY_MS = 3000;
/** The server may be gone for good. The lead that has been gained by then lasts for about as long again. */
const LONGEST_MS = 10 * 60_000;

/**
 * Tells when a stream's leader should step down, to keep the stream's Raft term ahead of a cut-off replica's. JetStream
 * has no pre-vote, so that replica raises its term with each election that it holds alone. If the replica came back with
 * the higher term, it would depose the leader, and the stream would have none for up to 9 s. A step-down raises the term
 * too, and takes milliseconds.
 */
export class TermLead {
  /** For each stream that has a silent replica. */
  readonly #silences = new Map<string, { readonly since: number; dueAt: number }>();
  readonly #clock: Pick<Clock, 'now'>;

  constructor(clock: Pick<Clock, 'now'>) {
    this.#clock = clock;
  }

  /** `isSilent` has, for each stream whose leader is known, whether a replica may be cut off. */
  note(isSilent: ReadonlyMap<string, boolean>): void {
    const now = this.#clock.now();
    for (const [stream, hasSilent] of isSilent) {
      if (!hasSilent) this.#silences.delete(stream);
      else if (!this.#silences.has(stream)) this.#silences.set(stream, { since: now, dueAt: now });
    }
  }

  /** Once this returns true, the step-down counts as made. */
  takeStepDown(stream: string): boolean {
    const silence = this.#silences.get(stream);
    if (silence === undefined) return false;
    const now = this.#clock.now();
    if (now < silence.dueAt || now > silence.since + LONGEST_MS) return false;
    silence.dueAt = now + STEP_DOWN_EVERY_MS;
    return true;
  }
}
