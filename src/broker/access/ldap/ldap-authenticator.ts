import { LRUCache } from 'lru-cache';
import type { Clock } from '../../../support/clock.ts';
import { DirectoryError } from '../../../support/errors.ts';
import type { Logger } from '../../../support/logger.ts';
import { isName } from '../../limits.ts';
import {
  type Authenticator,
  type Fault,
  isLogin,
  type LoginAttempt,
  type Verdict,
} from '../authenticator.ts';
import { FairQueue } from '../fair-queue.ts';
import type { ExternalUser } from '../principal.ts';
import { expandScope } from '../scopes.ts';
import { GUEST } from '../users.ts';
import { Directory, type DirectoryOptions, type DirectoryUser } from './directory.ts';
import { Servers } from './servers.ts';

export const MOST_AT_ONCE = 8;
/** A server hangs up on a large request, and would then count as failed for everyone. */
const LONGEST_PASSWORD = 1024;
const LONGEST_WAIT_MS = 10_000;
/** HTTP logs in with every request. */
export const REMEMBER_LOGIN_MS = 60_000;
/** A client that repeats a stale password is not throttled, and must not flood the directory. */
const REMEMBER_FAULT_MS = 10_000;
/** Look-ups take their turns as one address does, so that they cannot crowd out logins. */
const LOOK_UPS = 'look-ups';

type Finding = ExternalUser | Fault | undefined;

export interface LdapOptions extends DirectoryOptions {
  readonly urls: readonly string[];
  readonly ca: string | undefined;
}

/** Checks the passwords of users who are not stored against a directory, whose groups give the rights. */
export class LdapAuthenticator implements Authenticator {
  readonly isGuessable = true;
  readonly #directory: Directory;
  readonly #servers: Servers;
  readonly #clock: Clock;
  readonly #queue = new FairQueue(MOST_AT_ONCE);
  /** By the attempt's fingerprint. */
  readonly #verdicts = new LRUCache<string, { verdict: Verdict; staleAt: number }>({ max: 10_000 });
  /** By name, so that all the connections of a user share one search. */
  readonly #findings = new LRUCache<string, { finding: Promise<Finding>; staleAt: number }>({ max: 10_000 });

  constructor(options: LdapOptions, clock: Clock, logger: Logger) {
    const missing = new Set<string>();
    this.#directory = new Directory(options, (group, cause) => {
      if (!missing.has(group))
        logger.warn({ group, cause }, 'a group in ldap-groups does not exist, or cannot be read');
      missing.add(group);
    });
    this.#servers = new Servers(options.urls, options.ca, clock, logger);
    this.#clock = clock;
  }

  async authenticate(attempt: LoginAttempt): Promise<Verdict | undefined> {
    const { credentials, storedUser, fingerprint } = attempt;
    // A stored user's password is no business of the directory's, and the directory cannot take over a stored user.
    if (!('password' in credentials) || storedUser !== undefined || credentials.user === GUEST)
      return undefined;
    const { user, password } = credentials;
    if (!isName(user)) return { cause: 'no LDAP user can have such a name' };
    // A bind with no password succeeds on many servers, and a server in C may end the password at a NUL.
    if (password === '' || password.includes('\0'))
      return { cause: 'an empty password is never sent to LDAP' };
    if (password.length > LONGEST_PASSWORD)
      return { cause: `a password of over ${LONGEST_PASSWORD} characters is never sent to LDAP` };
    const remembered = this.#verdicts.get(fingerprint);
    if (remembered !== undefined && this.#clock.now() < remembered.staleAt) return remembered.verdict;
    const verdict = await this.#inTurn(attempt, () => this.#ask(user, password));
    const staleAt = this.#clock.now() + (isLogin(verdict) ? REMEMBER_LOGIN_MS : REMEMBER_FAULT_MS);
    this.#verdicts.set(fingerprint, { verdict, staleAt });
    return verdict;
  }

  async lookUp({ source, name }: ExternalUser): Promise<Finding> {
    if (source !== 'ldap' || !this.#directory.canLookUp) return undefined;
    const now = this.#clock.now();
    if (now >= (this.#findings.get(name)?.staleAt ?? 0))
      this.#findings.set(name, { finding: this.#search(name), staleAt: now + REMEMBER_LOGIN_MS });
    return this.#findings.get(name)!.finding;
  }

  close(): void {
    this.#servers.close();
  }

  #inTurn(
    { origin: { address }, checkAllowed }: LoginAttempt,
    task: () => Promise<Verdict>,
  ): Promise<Verdict> {
    const overloaded = (): Error => new DirectoryError('too many logins waiting for the LDAP directory');
    if (!this.#queue.hasRoomFor(address)) throw overloaded();
    const giveUpAt = this.#clock.now() + LONGEST_WAIT_MS;
    return this.#queue.run(address, () => {
      if (this.#clock.now() > giveUpAt) throw overloaded();
      checkAllowed();
      return task();
    });
  }

  async #ask(given: string, password: string): Promise<Verdict> {
    const found = await this.#servers.ask((client) => this.#directory.check(client, given, password));
    const user = 'cause' in found ? found : userOf(found);
    return 'cause' in user ? user : { user, method: 'ldap' };
  }

  async #search(name: string): Promise<Finding> {
    if (!this.#queue.hasRoomFor(LOOK_UPS)) return undefined;
    try {
      const found = await this.#queue.run(LOOK_UPS, () =>
        this.#servers.ask((client) => this.#directory.lookUp(client, name)),
      );
      return found === undefined || 'cause' in found ? found : userOf(found);
    } catch (error) {
      if (error instanceof DirectoryError) return undefined;
      throw error;
    }
  }
}

function userOf({ name, scopes: templates }: DirectoryUser): ExternalUser | Fault {
  const scopes = templates.flatMap((scope) => expandScope(scope, () => name) ?? []);
  if (scopes.length === 0) return { user: name, cause: 'the LDAP user is in none of the ldap-groups' };
  return { source: 'ldap', name, scopes };
}
