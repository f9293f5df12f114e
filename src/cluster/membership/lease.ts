import type { Act, Clocks, LeaseAnswer } from './actions.ts';
import type { FailureDetector, MajorityEcho } from './failure-detector.ts';
import { ECHO_LASTS_MS, LISTEN_MS, OVERDUE_AFTER_MS, RENEW_EVERY_TICKS, RENEWAL_LASTS_MS } from './timing.ts';

const COMPLAIN_EVERY_MS = 10_000;

/**
 * This node's right to confirm and deliver. The lease needs both a recent echo from most nodes and a recent renewal in
 * JetStream, so the other nodes may give this node up once either has run out for good: see `Expulsions`. Echoes and
 * renewals count from when this node sent the heartbeat or the renewal.
 */
export class Lease {
  readonly #id: string;
  readonly #detector: FailureDetector;
  readonly #clocks: Clocks;
  readonly #act: Act;
  #echoedAt = -Infinity;
  /** An echo that does not count yet. */
  #pending: MajorityEcho | undefined;
  #renewedAt = -Infinity;
  /** The sequence number of this run's last record. After a failed request the record must be read again. */
  #sequence = 0;
  #isSure = false;
  /** Infinite before renewing begins, and while a request is under way. */
  #ticksToRenewal = Infinity;
  #writeSentAt = -Infinity;
  #unansweredSince = Infinity;
  #complainAt = -Infinity;

  constructor(id: string, detector: FailureDetector, clocks: Clocks, act: Act) {
    this.#id = id;
    this.#detector = detector;
    this.#clocks = clocks;
    this.#act = act;
  }

  get isHeld(): boolean {
    const endsAt = Math.min(this.#echoedAt + ECHO_LASTS_MS, this.#renewedAt + RENEWAL_LASTS_MS);
    return this.#clocks.leaseTime() < endsAt;
  }

  get isRenewed(): boolean {
    return this.#clocks.leaseTime() < this.#renewedAt + RENEWAL_LASTS_MS;
  }

  get isEchoed(): boolean {
    return this.#clocks.leaseTime() < this.#echoedAt + ECHO_LASTS_MS;
  }

  /** For how long JetStream has failed to take a renewal. */
  get overdueMs(): number {
    return Math.max(0, this.#clocks.leaseTime() - this.#unansweredSince - OVERDUE_AFTER_MS);
  }

  /**
   * An echo counts only once this node has read as much of the topology as the echo's senders, since it may be expelled
   * there.
   */
  noteEchoes(members: readonly string[]): void {
    // The oldest pending echo is kept, or a node that follows a stream of edits would never catch up with any echo.
    if (this.#pending === undefined || this.#count(this.#pending))
      this.#count(this.#detector.majorityEcho(members));
  }

  renew(): void {
    this.#ticksToRenewal = Infinity;
    this.#unansweredSince = Math.min(this.#unansweredSince, this.#clocks.leaseTime());
    if (!this.#isSure) return this.#act({ kind: 'read-lease', run: this.#id });
    this.#writeSentAt = this.#clocks.leaseTime();
    this.#act({ kind: 'write-lease', run: this.#id, state: 'renewed', after: this.#sequence });
  }

  tick(): void {
    if (--this.#ticksToRenewal === 0) this.renew();
  }

  noteAnswer(answer: LeaseAnswer): void {
    this.#isSure = answer.kind !== 'failed';
    if (answer.kind === 'written') {
      this.#sequence = answer.sequence;
      this.#renewedAt = this.#writeSentAt;
      this.#unansweredSince = Infinity;
      this.#ticksToRenewal = RENEW_EVERY_TICKS;
      this.#detector.announce('renewal', answer.sequence);
    } else if (answer.kind === 'failed') {
      this.#ticksToRenewal = 1;
      this.#complain(answer.cause);
    } else if (answer.record === undefined ? this.#sequence > 0 : answer.record.state === 'revoked') {
      this.#act({ kind: 'leave', cause: 'its lease has been revoked' });
    } else {
      // An unanswered renewal may have been stored.
      this.#sequence = answer.record?.sequence ?? 0;
      this.renew();
    }
  }

  #count(echo: MajorityEcho): boolean {
    const counts = echo.applied <= this.#detector.applied;
    this.#pending = counts ? undefined : echo;
    if (counts) this.#echoedAt = Math.max(this.#echoedAt, echo.sentAt);
    return counts;
  }

  #complain(cause: string): void {
    const now = this.#clocks.leaseTime();
    if (this.overdueMs <= LISTEN_MS || now < this.#complainAt) return;
    this.#complainAt = now + COMPLAIN_EVERY_MS;
    this.#act({ kind: 'warn', text: 'cannot renew the lease in JetStream', cause });
  }
}
