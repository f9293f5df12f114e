import type { Permissions, VhostAccess } from './permissions.ts';
import { Scopes } from './scopes.ts';
import type { User, UserDefinition } from './users.ts';

/** How a client proved who it is. A `link` is a shovel's or federation's connection to its own broker, and a `listener` vouches for all its clients. */
export type LoginMethod = 'password' | 'token' | 'certificate' | 'oauth' | 'ldap' | 'link' | 'listener';

/** A user whom the broker does not store, with the rights that another system gave at the login. */
export interface ExternalUser {
  readonly source: 'oauth' | 'ldap' | 'listener';
  readonly name: string;
  /** What the source knows the user by, if `name` is only for display and need not be unique. */
  readonly subject?: string | undefined;
  /** In the grammar of `scopes.ts`. */
  readonly scopes: readonly string[];
}

/** A stored user's name, or an external user. Plain data, so it can be sent to another node or kept with a link. */
export type UserReference = string | ExternalUser;

/** What an authenticator has established. */
export interface Login {
  readonly user: UserReference;
  readonly method: LoginMethod;
  /** When the credentials stop being valid, in milliseconds by the machine's clock. */
  readonly expiresAt?: number | undefined;
}

/** What a principal needs of a virtual host. */
export interface GuardedHost {
  readonly name: string;
  readonly permissions: Permissions;
}

/** Whoever has logged in. Every door asks the principal what a client may do, and never looks a user up by name. */
export interface Principal {
  /** For people to read, and for `user_id`. Users of different sources may have the same name. */
  readonly name: string;
  /** Tells namesakes apart. A stored user's id is the name. */
  readonly id: string;
  readonly user: UserReference;
  readonly method: LoginMethod;
  readonly expiresAt: number;
  readonly tags: readonly string[];
  readonly limits: UserDefinition['limits'];
  readonly isDeleted: boolean;
  mayEnter(vhost: GuardedHost): boolean;
  /** Whether the principal could enter a virtual host of this name after making it. */
  mayEnterNew(vhost: string): boolean;
  accessTo(vhost: GuardedHost): VhostAccess;
}

interface UserStore {
  get(name: string): User | undefined;
}

export function principalOf(login: Login, users: UserStore): Principal {
  const { user } = login;
  return typeof user === 'string'
    ? new StoredPrincipal(user, login, users)
    : new ExternalPrincipal(user, login);
}

export function nameOfUser(user: UserReference): string;
export function nameOfUser(user: UserReference | undefined): string | undefined;
export function nameOfUser(user: UserReference | undefined): string | undefined {
  return typeof user === 'object' ? user.name : user;
}

/** No stored user's name has a control character, so no stored user has an external user's id. */
export function idOfUser(user: UserReference): string {
  return typeof user === 'string' ? user : `${user.source}\n${user.subject ?? user.name}`;
}

/** Reads the store at each use, so that a change to the user holds at once. */
class StoredPrincipal implements Principal {
  readonly name: string;
  readonly id: string;
  readonly user: string;
  readonly method: LoginMethod;
  readonly expiresAt: number;
  readonly #users: UserStore;

  constructor(name: string, { method, expiresAt = Infinity }: Login, users: UserStore) {
    this.name = this.id = this.user = name;
    this.method = method;
    this.expiresAt = expiresAt;
    this.#users = users;
  }

  get tags(): readonly string[] {
    return this.#users.get(this.name)?.tags ?? [];
  }

  get limits(): UserDefinition['limits'] {
    return this.#users.get(this.name)?.limits ?? {};
  }

  get isDeleted(): boolean {
    return this.#users.get(this.name) === undefined;
  }

  mayEnter({ permissions }: GuardedHost): boolean {
    return permissions.all.has(this.name);
  }

  /** A stored user gets every permission in a virtual host that the user makes. */
  mayEnterNew(): boolean {
    return true;
  }

  accessTo({ permissions }: GuardedHost): VhostAccess {
    return permissions.of(this.name);
  }
}

/** Has what its scopes grant, and nothing of a stored user of the same name. */
class ExternalPrincipal implements Principal {
  readonly name: string;
  readonly id: string;
  readonly user: ExternalUser;
  readonly method: LoginMethod;
  readonly expiresAt: number;
  readonly tags: readonly string[];
  readonly limits = {};
  readonly isDeleted = false;
  readonly #scopes: Scopes;

  constructor(user: ExternalUser, { method, expiresAt = Infinity }: Login) {
    this.name = user.name;
    this.id = idOfUser(user);
    this.user = user;
    this.method = method;
    this.expiresAt = expiresAt;
    this.#scopes = new Scopes(user.scopes);
    this.tags = this.#scopes.tags;
  }

  mayEnter({ name }: GuardedHost): boolean {
    return this.#scopes.admitsTo(name);
  }

  mayEnterNew(vhost: string): boolean {
    return this.#scopes.admitsTo(vhost);
  }

  accessTo({ name }: GuardedHost): VhostAccess {
    return this.#scopes.accessTo(name);
  }
}
