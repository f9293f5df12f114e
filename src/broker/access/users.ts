import { randomBytes } from 'node:crypto';
import { checkName, checkRoom } from '../limits.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import { isUsableHash } from './hash-formats.ts';
import type { PasswordHash } from './passwords.ts';

/** A new broker's first user, and the user of anonymous clients. Guest is admitted from loopback only. */
export const GUEST = 'guest';

export interface UserDefinition {
  readonly name: string;
  readonly password: PasswordHash;
  readonly tags: readonly string[];
  /** A negative number means no limit. */
  readonly limits: { readonly 'max-connections'?: number; readonly 'max-channels'?: number };
}

export interface User extends UserDefinition {
  /** Signs the tokens that the broker issues for the user. A new password brings a new secret, which revokes them all. */
  readonly tokenSecret: string;
}

/** For each role, the tags that grant it. */
const INCLUDED_IN = {
  management: ['management', 'policymaker', 'monitoring', 'administrator'],
  policymaker: ['policymaker', 'administrator'],
  monitoring: ['monitoring', 'administrator'],
  administrator: ['administrator'],
  impersonator: ['impersonator'],
};

export type Role = keyof typeof INCLUDED_IN;

export function hasRole(user: Pick<UserDefinition, 'tags'> | undefined, role: Role): boolean {
  return user?.tags.some((tag) => INCLUDED_IN[role].includes(tag)) === true;
}

function isAdministrator(user: UserDefinition | undefined): boolean {
  return hasRole(user, 'administrator');
}

function isAdministratorWithPassword(user: UserDefinition | undefined): boolean {
  return isAdministrator(user) && isUsableHash(user!.password);
}

export class Users {
  readonly #catalog: Catalog<User>;
  readonly #onChange: (name: string) => void;

  constructor(catalogs: Catalogs, onChange: (name: string) => void) {
    this.#catalog = catalogs.open('users');
    this.#onChange = this.#catalog.onForeignChange = onChange;
  }

  get all(): User[] {
    return [...this.#catalog.items.values()];
  }

  get(name: string): User | undefined {
    return this.#catalog.get(name);
  }

  /**
   * Returns why `changes` must be refused if together they would leave no administrator, or no administrator with a
   * password. `changes` maps a user's name to the new definition, or to `undefined` for a deletion.
   */
  findLockout(changes: ReadonlyMap<string, UserDefinition | undefined>): string | undefined {
    for (const qualifies of [isAdministratorWithPassword, isAdministrator]) {
      const last = [...changes.keys()].find((name) => qualifies(this.get(name)));
      if (last === undefined || [...changes.values()].some(qualifies)) continue;
      if (this.all.some((user) => !changes.has(user.name) && qualifies(user))) continue;
      return `user '${last}' is the last administrator that can log in: first give another user that tag and a password`;
    }
    return undefined;
  }

  /** Returns whether the user is new. */
  set({ name, password, tags, limits }: UserDefinition): boolean {
    const before = this.get(name);
    checkName('user', name);
    if (before === undefined) checkRoom('users', this.#catalog.items.size, 'the broker');
    const tokenSecret =
      before?.password.hash === password.hash ? before.tokenSecret : randomBytes(32).toString('base64');
    this.#catalog.set(name, { name, password, tags, limits, tokenSecret });
    this.#onChange(name);
    return before === undefined;
  }

  /** Also clears the user's permissions and closes the user's connections. Returns whether the user existed. */
  delete(name: string): boolean {
    const existed = this.#catalog.delete(name);
    if (existed) this.#onChange(name);
    return existed;
  }
}
