import type { Act, Clocks, LeaseAnswer } from './actions.ts';
import { REVOKE_AFTER_MS } from './timing.ts';

interface Watch {
  /** The sequence number of the run's latest known renewal, and when this node learned of the renewal. */
  sequence: number;
  seenAt: number;
  isUnwanted: boolean;
  isAsking: boolean;
  isRevoked: boolean;
}

/** Revokes the leases of other runs in JetStream, each only after its last renewal has run out. */
export class Revocations {
  readonly #clocks: Clocks;
  readonly #act: Act;
  readonly #watches = new Map<string, Watch>();

  constructor(clocks: Clocks, act: Act) {
    this.#clocks = clocks;
    this.#act = act;
  }

  /** A revoked run has no lease, and can never have a lease again. */
  isRevoked(id: string): boolean {
    return this.#watchOf(id).isRevoked;
  }

  /** How long ago this node learned of the run's latest renewal. */
  sinceRenewalMs(id: string): number {
    return this.#clocks.elapsedTime() - this.#watchOf(id).seenAt;
  }

  noteRenewal(id: string, sequence: number): void {
    const watch = this.#watchOf(id);
    if (sequence > watch.sequence) Object.assign(watch, { sequence, seenAt: this.#clocks.elapsedTime() });
  }

  /**
   * Reads the run's record, and revokes the lease if it has run out and the run `isUnwanted`. Call this repeatedly until
   * `isRevoked`.
   */
  pursue(id: string, isUnwanted: boolean): void {
    const watch = this.#watchOf(id);
    watch.isUnwanted = isUnwanted;
    if (watch.isAsking || watch.isRevoked) return;
    watch.isAsking = true;
    this.#act({ kind: 'read-lease', run: id });
  }

  /** After a failure JetStream has no leader, or the run has renewed its lease after all. The next reading tells which. */
  noteAnswer(answer: LeaseAnswer): void {
    const { run } = answer;
    const watch = this.#watches.get(run);
    if (watch === undefined) return;
    watch.isAsking = false;
    if (answer.kind === 'failed') return;
    if (answer.kind === 'written' || answer.record?.state === 'revoked') return void (watch.isRevoked = true);
    this.noteRenewal(run, answer.record?.sequence ?? 0);
    if (!watch.isUnwanted || this.sinceRenewalMs(run) < REVOKE_AFTER_MS) return;
    watch.isAsking = true;
    this.#act({ kind: 'write-lease', run, state: 'revoked', after: watch.sequence });
  }

  forget(id: string): void {
    this.#watches.delete(id);
  }

  #watchOf(id: string): Watch {
    let watch = this.#watches.get(id);
    if (watch !== undefined) return watch;
    watch = { sequence: 0, seenAt: -Infinity, isUnwanted: false, isAsking: false, isRevoked: false };
    this.#watches.set(id, watch);
    return watch;
  }
}
