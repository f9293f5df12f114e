import type { Credentials, Origin } from '../../broker/access/authenticator.ts';
import type { Logins } from '../../broker/access/logins.ts';
import type { Principal } from '../../broker/access/principal.ts';
import { type Clock, fromWallTime, wallTime } from '../../support/clock.ts';

/** How long before the expiry a client is asked to renew. A client may answer with its old token, so it is asked again. */
const ASK_AHEAD_MS = [60_000, 20_000, 5000, 1000];
/** The machine's clock may be set meanwhile, so no wait for an expiry is longer than this. */
const LONGEST_WAIT_MS = 60_000;
/** How often a directory is asked whether a connected user still has the same rights. */
export const REVIEW_LOGIN_MS = 5 * 60_000;

/** What a login needs of its connection. */
export interface LoginHolder {
  readonly origin: Origin;
  /** The principal has been replaced, and its rights may differ. */
  onRenewed(): void;
  onExpiring(): void;
  onExpired(): void;
  /** The user's directory no longer admits the user. */
  onRevoked(refusal: unknown): void;
}

/** How a protocol answers a client that has sent new credentials. */
export interface RenewalReplies {
  accept?(): void;
  /** Ends the connection. */
  refuse(refusal: unknown): void;
}

/** A connection's principal over time: it expires, unless the client renews it, and it follows the user's directory. */
export class ConnectionLogin {
  principal: Principal;
  readonly #holder: LoginHolder;
  readonly #logins: Logins;
  readonly #clock: Clock;
  #cancelTimer: (() => void) | undefined;
  #cancelReview: (() => void) | undefined;
  #renewal: Promise<void> | undefined;
  #isStopped = false;

  constructor(principal: Principal, holder: LoginHolder, logins: Logins, clock: Clock) {
    this.principal = principal;
    this.#holder = holder;
    this.#logins = logins;
    this.#clock = clock;
    this.#watchExpiry();
    if (logins.isReviewable(principal)) this.#reviewLater();
  }

  /** Resolves when the check has begun. It may take long, so the client's other requests should go on meanwhile. */
  async renew(credentials: Credentials, replies: RenewalReplies): Promise<void> {
    await this.#renewal;
    this.#renewal = this.#logins
      .renew(this.principal, credentials, this.#holder.origin, () => !this.#isStopped)
      .then((principal) => {
        if (principal === undefined || this.#isStopped) return;
        this.principal = principal;
        this.#watchExpiry();
        this.#holder.onRenewed();
        if (!this.#isStopped) replies.accept?.();
      })
      .catch((refusal: unknown) => replies.refuse(refusal));
  }

  stop(): void {
    this.#isStopped = true;
    this.#cancelTimer?.();
    this.#cancelReview?.();
  }

  #reviewLater(): void {
    this.#cancelReview = this.#clock.after(REVIEW_LOGIN_MS, () => {
      this.#reviewLater();
      this.#review().catch((refusal: unknown) => this.#isStopped || this.#holder.onRevoked(refusal));
    });
  }

  async #review(): Promise<void> {
    const before = this.principal;
    const after = await this.#logins.review(before);
    // A renewal may have replaced the principal meanwhile.
    if (after === before || this.principal !== before || this.#isStopped) return;
    this.principal = after;
    this.#holder.onRenewed();
  }

  /** A client is asked only in the second half of its login's life, or it would fetch one short-lived token after another. */
  #watchExpiry(since = wallTime(this.#clock)): void {
    const clock = this.#clock;
    const { expiresAt } = this.principal;
    this.#cancelTimer?.();
    if (expiresAt === Infinity) return;
    const earliest = Math.max(wallTime(clock), (since + expiresAt) / 2);
    const dueAt = expiresAt - (ASK_AHEAD_MS.find((ms) => expiresAt - ms > earliest) ?? 0);
    const waitMs = Math.min(fromWallTime(clock, dueAt) - clock.now(), LONGEST_WAIT_MS);
    this.#cancelTimer = clock.after(waitMs, () => {
      const now = wallTime(clock);
      if (now >= expiresAt) return this.#holder.onExpired();
      this.#watchExpiry(since);
      if (now >= dueAt) this.#holder.onExpiring();
    });
  }
}
