import { createHmac, type KeyObject, randomBytes } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { type Clock, wallTime } from '../../support/clock.ts';
import { describeError, RefusedError } from '../../support/errors.ts';
import { IN_PROCESS } from '../../support/in-process.ts';
import type { Logger } from '../../support/logger.ts';
import { isPassword, NO_PASSWORD, type PasswordHash } from './passwords.ts';
import { GUEST, type User, type Users } from './users.ts';

/** Failures that are tolerated at once, and then each second: for one user from one address, and for one address. */
const PER_USER = { burst: 20, perSecond: 1 };
const PER_ADDRESS = { burst: 100, perSecond: 5 };

interface UserAndPassword {
  readonly user: string;
  readonly password: string;
}

export type Credentials = UserAndPassword | { readonly token: string };

/** What a client that gives no credentials is taken to have given. */
export const ANONYMOUS: Credentials = { user: GUEST, password: GUEST };

export interface Origin {
  readonly address: string;
  readonly isLoopback: boolean;
}

interface Allowance {
  failures: number;
  time: number;
}

/** Checks who a client is, for every door. */
export class Logins {
  readonly #users: Users;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #tokenKey: KeyObject | undefined;
  /** By a keyed hash of the password and what it was checked against, so that a repeat costs no scrypt. */
  readonly #verdicts = new LRUCache<string, Promise<boolean>>({ max: 10_000 });
  readonly #verdictKey = randomBytes(32);
  readonly #allowances = new LRUCache<string, Allowance>({ max: 100_000 });

  /** `tokenKey` verifies tokens that someone else issues. */
  constructor(users: Users, clock: Clock, logger: Logger, tokenKey: KeyObject | undefined) {
    this.#users = users;
    this.#clock = clock;
    this.#logger = logger;
    this.#tokenKey = tokenKey;
  }

  /**
   * Rejects with `access-refused`, or with `unavailable` after too many failures. Only the log says what was wrong,
   * and it names no user that does not exist, since that is where a password gets typed by mistake.
   */
  async logIn(credentials: Credentials, origin: Origin): Promise<User> {
    const name = 'user' in credentials ? credentials.user : await subjectOf(credentials.token);
    const user = this.#users.get(name);
    // A link's local end is the user who made the link, and has no password to show.
    if (origin.address === IN_PROCESS && user !== undefined) return user;
    const allowances = [
      this.#allowance(`${origin.address} ${name.slice(0, 255)}`, PER_USER),
      this.#allowance(origin.address, PER_ADDRESS),
    ];
    let fault: string | undefined = 'no such user';
    if (user?.name === GUEST && !origin.isLoopback) fault = `${GUEST} may log in from loopback only`;
    else if (user !== undefined) fault = await this.#check(user, credentials, allowances);
    // This takes as long as a wrong password does, or the timing would tell which names exist.
    else if ('user' in credentials) await this.#isPassword(credentials, NO_PASSWORD, allowances);
    // It may have been deleted, or given another password, while this one was being checked.
    if (fault === undefined && user?.tokenSecret === this.#users.get(name)?.tokenSecret) return user!;
    for (const allowance of allowances) allowance.failures++;
    this.#logger.warn({ user: user?.name, address: origin.address, cause: fault }, 'refused a login');
    throw new RefusedError('access-refused', 'the login was refused');
  }

  /** When credentials that were accepted stop being valid. */
  async expiryOf(credentials: Credentials): Promise<number> {
    return 'token' in credentials ? (await import('./tokens.ts')).readExpiry(credentials.token) : Infinity;
  }

  /** A token for Pulsar's token authentication, or for HTTP's bearer scheme. */
  async issueToken(user: User, expiresInSeconds?: number): Promise<string> {
    const { signToken } = await import('./tokens.ts');
    return signToken(user, expiresInSeconds && Math.floor(wallTime(this.#clock) / 1000) + expiresInSeconds);
  }

  async #check(user: User, credentials: Credentials, allowances: Allowance[]): Promise<string | undefined> {
    if ('token' in credentials) {
      const { verifyToken } = await import('./tokens.ts');
      return verifyToken(credentials.token, user, this.#tokenKey, wallTime(this.#clock)).then(
        () => undefined,
        describeError,
      );
    }
    return (await this.#isPassword(credentials, user.password, allowances)) ? undefined : 'wrong password';
  }

  #isPassword(
    { user, password }: UserAndPassword,
    stored: PasswordHash,
    allowances: Allowance[],
  ): Promise<boolean> {
    const key = createHmac('sha256', this.#verdictKey)
      .update(JSON.stringify([user, password, stored.algorithm, stored.hash]))
      .digest('base64');
    let verdict = this.#verdicts.get(key);
    if (verdict === undefined) {
      // A guess counts while it is being checked, or any number could be under way at once.
      for (const allowance of allowances) allowance.failures++;
      verdict = isPassword(password, stored).finally(() => {
        for (const allowance of allowances) allowance.failures--;
      });
      this.#verdicts.set(key, verdict);
    }
    return verdict;
  }

  #allowance(key: string, { burst, perSecond }: typeof PER_USER): Allowance {
    const now = this.#clock.now();
    const allowance = this.#allowances.get(key) ?? { failures: 0, time: now };
    allowance.failures = Math.max(
      0,
      allowance.failures - (Math.max(0, now - allowance.time) * perSecond) / 1000,
    );
    allowance.time = now;
    this.#allowances.set(key, allowance);
    if (allowance.failures > burst - 1)
      throw new RefusedError('unavailable', 'too many failed logins: try again in a few seconds');
    return allowance;
  }
}

async function subjectOf(token: string): Promise<string> {
  const { readSubject } = await import('./tokens.ts');
  return readSubject(token);
}
