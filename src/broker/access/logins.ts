import { createHmac, randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { pause } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import {
  ANONYMOUS,
  type Authenticator,
  type BrowserLogin,
  type Credentials,
  type Fault,
  isLogin,
  type LoginAttempt,
  type Origin,
} from './authenticator.ts';
import { isJwt, readClaims } from './jwt.ts';
import { type Attempt, LoginThrottle } from './login-throttle.ts';
import { type Login, type Principal, principalOf } from './principal.ts';
import { GUEST, type Users } from './users.ts';

const RETRY_EVERY_MS = 1000;

/** The outcome of a login, or of a renewal on an open connection. It holds no secret. */
export interface LoginEvent {
  readonly origin: Origin;
  readonly isRenewal: boolean;
  /** A login is `held-back` when there have been too many failures, or too many logins wait. */
  readonly outcome: 'accepted' | 'refused' | 'held-back';
  /** Absent unless the user is known to exist. */
  readonly user: string | undefined;
  /** Present if the login was accepted. */
  readonly principal?: Principal;
  readonly cause?: string;
  /** A refusal that the log leaves out, because it repeats a recent refusal or is part of a flood. */
  readonly isRepeat?: boolean;
}

interface Refusal {
  readonly user: string | undefined;
  readonly cause: string;
  readonly isRepeat: boolean;
  readonly delayed?: Promise<unknown>;
}

/** Where every login of every door passes: asks the authenticators, limits guessing, and reports the outcome. */
export class Logins {
  /** Told of each outcome. HTTP logs in with every request. */
  readonly listeners = new Set<(event: LoginEvent) => void>();
  /** The outcomes since the start, by door. A login that was held back has failed. */
  readonly attempts = new Map<string, { succeeded: number; failed: number }>();
  readonly #users: Users;
  readonly #authenticators: readonly Authenticator[];
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #admitsRemoteGuest: boolean;
  readonly #guesses: LoginThrottle;
  /** Counts the failures that are not guesses, only to keep them from flooding the log. */
  readonly #otherFailures: LoginThrottle;
  readonly #fingerprintKey = randomBytes(32);
  /** By account, the latest attempt that is still under way. */
  readonly #latest = new Map<string, Promise<unknown>>();

  constructor(
    users: Users,
    authenticators: readonly Authenticator[],
    clock: Clock,
    logger: Logger,
    admitsRemoteGuest = false,
  ) {
    this.#admitsRemoteGuest = admitsRemoteGuest;
    this.#users = users;
    this.#authenticators = authenticators;
    this.#clock = clock;
    this.#logger = logger;
    this.#guesses = new LoginThrottle(clock);
    this.#otherFailures = new LoginThrottle(clock);
  }

  get browserLogin(): BrowserLogin | undefined {
    return this.#authenticators.find(({ browserLogin }) => browserLogin !== undefined)?.browserLogin;
  }

  /**
   * Rejects with `access-refused`, or with `unavailable` after too many failures or when too many logins wait.
   * A login may take many seconds when many users come at once, and a door must not count that time against the client.
   */
  logIn(credentials: Credentials, origin: Origin): Promise<Principal> {
    return this.#logIn(credentials, origin, undefined);
  }

  /**
   * Takes new credentials of the same user from a client that must not lose its connection to others' failed logins.
   * Waits while logins are held back, and gives up with no principal once `isWanted` is false.
   */
  async renew(
    current: Principal,
    credentials: Credentials,
    origin: Origin,
    isWanted: () => boolean,
  ): Promise<Principal | undefined> {
    while (isWanted()) {
      try {
        return await this.#logIn(credentials, origin, current);
      } catch (error) {
        if (!(error instanceof RefusedError && error.refusal === 'unavailable')) throw error;
      }
      await pause(this.#clock, RETRY_EVERY_MS);
    }
    return undefined;
  }

  /** For a login that was checked earlier: by the node that relays a request, or when a link was made. */
  resume(login: Login): Principal {
    return principalOf(login, this.#users);
  }

  /** Whether `review` can ever change the principal. */
  isReviewable({ user }: Principal): boolean {
    return typeof user === 'object' && user.source === 'ldap';
  }

  /**
   * The principal with the rights that its directory gives now, or the same principal while the directory cannot tell.
   * Rejects with `access-refused` if the directory no longer admits the user.
   */
  async review(principal: Principal): Promise<Principal> {
    const { user, method, expiresAt } = principal;
    if (typeof user === 'string') return principal;
    for (const authenticator of this.#authenticators) {
      const found = await authenticator.lookUp?.(user);
      if (found === undefined) continue;
      if ('cause' in found)
        throw new RefusedError('access-refused', `user '${user.name}' is no longer admitted: ${found.cause}`);
      return isDeepStrictEqual(found, user) ? principal : this.resume({ user: found, method, expiresAt });
    }
    return principal;
  }

  open(): void {
    for (const authenticator of this.#authenticators) authenticator.open?.();
  }

  close(): void {
    for (const authenticator of this.#authenticators) authenticator.close?.();
  }

  async #logIn(given: Credentials, origin: Origin, renewed: Principal | undefined): Promise<Principal> {
    // A protocol with no field for a token carries the token as the password, and the name beside it means nothing.
    const credentials = 'password' in given && isJwt(given.password) ? { token: given.password } : given;
    const name = claimedName(credentials);
    const stored = this.#users.get(name);
    const event = { origin, isRenewal: renewed !== undefined };
    let verdict = await this.#judge(credentials, name, origin).catch((error: unknown) => {
      if (error instanceof RefusedError)
        this.#report({ ...event, outcome: 'held-back', user: stored?.name, cause: error.message });
      throw error;
    });
    // The user may have been deleted, or given another password, while the attempt waited.
    if (this.#users.get(name)?.tokenSecret !== stored?.tokenSecret)
      return this.#logIn(given, origin, renewed);
    if ('method' in verdict) {
      const principal = this.resume(verdict);
      // A connection's sessions keep the name, for `user_id` and the audit trail, so a renamed user must connect anew.
      if (renewed === undefined || (renewed.id === principal.id && renewed.name === principal.name)) {
        this.#report({ ...event, outcome: 'accepted', user: principal.name, principal });
        return principal;
      }
      const cause = `the new credentials are those of another user, '${principal.name}'`;
      verdict = { user: renewed.name, cause, isRepeat: false };
    }
    const { user = renewed?.name, cause, isRepeat, delayed } = verdict;
    if (!isRepeat) this.#logger.warn({ user, address: origin.address, cause }, 'refused a login');
    this.#report({ ...event, outcome: 'refused', user, cause, isRepeat });
    await delayed;
    throw new RefusedError('access-refused', 'the login was refused');
  }

  async #judge(credentials: Credentials, name: string, origin: Origin): Promise<Login | Refusal> {
    const { address, isLoopback } = origin;
    const stored = this.#users.get(name);
    // A remote client must at least name guest, since Pulsar's clients and scanners send no credentials by default.
    const isAdmitted = isLoopback || (this.#admitsRemoteGuest && credentials !== ANONYMOUS);
    const isBarred = stored?.name === GUEST && !isAdmitted;
    const fingerprint = createHmac('sha256', this.#fingerprintKey)
      .update(JSON.stringify([credentials, stored?.password, isAdmitted]))
      .digest('base64');
    // A directory ignores letter case, so each spelling of a name must not get an allowance of its own.
    const counted = { address, account: `${address} ${name.slice(0, 255).toLowerCase()}`, fingerprint };
    const attempt = {
      credentials,
      origin,
      storedUser: isBarred ? undefined : stored,
      fingerprint,
      checkAllowed: () => this.#checkStillAllowed(counted),
    };
    const proven = await this.#checkProof(attempt, counted);
    if (proven !== undefined) return proven;
    const verdict = await this.#inTurn(counted, () => this.#checkGuess(attempt, counted));
    if ('method' in verdict || !isBarred) return verdict;
    const who = credentials === ANONYMOUS && this.#admitsRemoteGuest ? 'a client with no credentials' : GUEST;
    return { ...verdict, user: GUEST, cause: `${who} may log in from loopback only` };
  }

  async #checkProof(attempt: LoginAttempt, counted: Attempt): Promise<Login | Refusal | undefined> {
    for (const authenticator of this.#authenticators) {
      const verdict = authenticator.isGuessable ? undefined : await authenticator.authenticate(attempt);
      if (verdict === undefined) continue;
      if (isLogin(verdict)) return verdict;
      const isNews = this.#otherFailures.allows(counted) && this.#otherFailures.noteFailure(counted);
      return refusalOf([verdict], !isNews);
    }
    return undefined;
  }

  async #checkGuess(attempt: LoginAttempt, counted: Attempt): Promise<Login | Refusal> {
    this.#guesses.check(counted);
    const faults: Fault[] = [];
    for (const authenticator of this.#authenticators) {
      const verdict = authenticator.isGuessable ? await authenticator.authenticate(attempt) : undefined;
      if (verdict === undefined) continue;
      // Guesses at other accounts, made at the same time, may have used up the address's allowance.
      attempt.checkAllowed();
      if (isLogin(verdict)) return verdict;
      faults.push(verdict);
    }
    return refusalOf(faults, !this.#guesses.noteFailure(counted));
  }

  /** Attempts on one account go one at a time, so that each wrong guess is counted before the next is looked at. */
  #inTurn<Result>({ account }: Attempt, task: () => Promise<Result>): Promise<Result> {
    const turn = this.#latest.get(account)?.then(task, task) ?? task();
    this.#latest.set(account, turn);
    return turn.finally(() => this.#latest.get(account) === turn && this.#latest.delete(account));
  }

  /** A cut-short attempt is charged as a guess: its client has learnt that no remembered verdict accepts the password. */
  #checkStillAllowed(attempt: Attempt): void {
    try {
      this.#guesses.check(attempt);
    } catch (error) {
      this.#guesses.charge(attempt);
      throw error;
    }
  }

  #report(event: LoginEvent): void {
    const counts = this.attempts.get(event.origin.door) ?? { succeeded: 0, failed: 0 };
    counts[event.outcome === 'accepted' ? 'succeeded' : 'failed']++;
    this.attempts.set(event.origin.door, counts);
    for (const listener of this.listeners) listener(event);
  }
}

/** Unverified. Empty if the credentials name nobody. */
function claimedName(credentials: Credentials): string {
  if ('user' in credentials) return credentials.user;
  if ('certificate' in credentials) return credentials.certificate?.names[0] ?? '';
  const { sub } = readClaims(credentials.token);
  return typeof sub === 'string' ? sub : '';
}

function refusalOf(faults: readonly Fault[], isRepeat: boolean): Refusal {
  return {
    user: faults.find(({ user }) => user !== undefined)?.user,
    cause: faults.map(({ cause }) => cause).join('; ') || 'the broker takes no such credentials',
    isRepeat,
    delayed: Promise.all(faults.flatMap(({ delay }) => delay?.() ?? [])),
  };
}
