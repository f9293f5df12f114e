import { LRUCache } from 'lru-cache';
import type { Clock } from '../../support/clock.ts';
import { RefusedError } from '../../support/errors.ts';

/** Wrong guesses that are tolerated at once, and then each second: for one user from one address, and for one address. */
const PER_USER = { burst: 20, perSecond: 1 };
const PER_ADDRESS = { burst: 100, perSecond: 5 };
const REPORT_REPEATS_EVERY_MS = 1000;
/** With `max` instead, a cache would take the memory for all its entries at the start. */
const REMEMBERED = { maxSize: 100_000, sizeCalculation: () => 1 };

/** What the throttle counts of one try at logging in. */
export interface Attempt {
  readonly address: string;
  /** The address and the name of the user. */
  readonly account: string;
  /** Equal for attempts that must have the same verdict. */
  readonly fingerprint: string;
}

interface Allowance {
  readonly burst: number;
  failures: number;
  time: number;
}

/** Limits how fast an address can guess. A wrong guess counts once, since a repeat tells the client nothing new. */
export class LoginThrottle {
  readonly #clock: Clock;
  readonly #allowances = new LRUCache<string, Allowance>(REMEMBERED);
  /** The guesses that were found wrong, each with the time when it was last logged. */
  readonly #refused = new LRUCache<string, number>(REMEMBERED);

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  allows(attempt: Attempt): boolean {
    return this.#allowancesOf(attempt).every(({ failures, burst }) => failures <= burst - 1);
  }

  /** Throws `unavailable` if the attempt must not be told whether it is right. */
  check(attempt: Attempt): void {
    if (!this.allows(attempt))
      throw new RefusedError('unavailable', 'too many failed logins: try again in a few seconds');
  }

  /** Returns whether the failure is worth a line in the log, which a client that retries in a loop must not flood. */
  noteFailure(attempt: Attempt): boolean {
    const [reportedAt, now] = [this.#refused.get(guessOf(attempt)), this.#clock.now()];
    if (reportedAt !== undefined && now - reportedAt < REPORT_REPEATS_EVERY_MS) return false;
    this.charge(attempt);
    this.#refused.set(guessOf(attempt), now);
    return true;
  }

  /** Uses up one guess. Only a guess that was refused before is free: a guess with no verdict yet is charged each time. */
  charge(attempt: Attempt): void {
    if (this.#refused.has(guessOf(attempt))) return;
    for (const allowance of this.#allowancesOf(attempt))
      allowance.failures = Math.min(allowance.failures + 1, allowance.burst);
  }

  #allowancesOf({ account, address }: Attempt): Allowance[] {
    return [this.#allowance(account, PER_USER), this.#allowance(address, PER_ADDRESS)];
  }

  #allowance(key: string, { burst, perSecond }: typeof PER_USER): Allowance {
    const now = this.#clock.now();
    const allowance = this.#allowances.get(key) ?? { burst, failures: 0, time: now };
    allowance.failures = Math.max(0, allowance.failures - ((now - allowance.time) * perSecond) / 1000);
    allowance.time = now;
    this.#allowances.set(key, allowance);
    return allowance;
  }
}

function guessOf({ address, fingerprint }: Attempt): string {
  return `${address} ${fingerprint}`;
}
