import { LRUCache } from 'lru-cache';
import type { Authenticator, LoginAttempt, Verdict } from './authenticator.ts';
import { checkRoomToHash, isPassword, isSlowHash, NO_PASSWORD, pretendToHash } from './passwords.ts';

/** Checks the passwords of stored users. */
export class PasswordAuthenticator implements Authenticator {
  readonly isGuessable = true;
  /** Whether a password was right, by the attempt's fingerprint, so that a repeat costs no scrypt. */
  readonly #verdicts = new LRUCache<string, boolean>({ max: 10_000 });

  async authenticate(attempt: LoginAttempt): Promise<Verdict | undefined> {
    const { credentials, origin, storedUser, fingerprint, checkAllowed } = attempt;
    if (!('password' in credentials)) return undefined;
    const hash = storedUser?.password ?? NO_PASSWORD;
    // Check for room first, or a full queue would let a client test guesses against the remembered verdicts for free.
    checkRoomToHash(origin.address);
    const remembered = this.#verdicts.get(fingerprint);
    const isRight =
      remembered ?? (await isPassword(credentials.password, hash, origin.address, checkAllowed));
    this.#verdicts.set(fingerprint, isRight);
    if (isRight) return { user: credentials.user, method: 'password' };
    const wasQuick = remembered === undefined && !isSlowHash(hash);
    return {
      user: storedUser?.name,
      cause: storedUser ? 'wrong password' : 'no such user',
      delay: wasQuick ? () => pretendToHash(origin.address) : undefined,
    };
  }
}
