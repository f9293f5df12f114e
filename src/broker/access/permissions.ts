import { LRUCache } from 'lru-cache';
import { Pattern } from '../../support/pattern.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';

export type Right = 'configure' | 'write' | 'read';

/** For each right, a pattern that a resource's name must match. An empty pattern matches nothing. */
export type Permission = Readonly<Record<Right, string>>;

/** Patterns for the routing keys that may be published to, and bound on, one topic exchange. */
type TopicPermission = Readonly<Record<'write' | 'read', string>>;

export interface KeyPattern {
  test(key: string): boolean;
}

/** What one user may do in one virtual host. */
export interface VhostAccess {
  allows(right: Right, name: string): boolean;
  /** What the user's routing keys on a topic exchange must match. Undefined if every key is allowed. */
  keyPattern(right: 'write' | 'read', exchange: string, clientId?: string): KeyPattern | undefined;
}

export const EVERYTHING: Permission = { configure: '.*', write: '.*', read: '.*' };

/** What each stored user may do in one virtual host. */
export class Permissions {
  readonly #vhost: string;
  readonly #permissions: Catalog<Permission>;
  /** By user, and then by exchange. */
  readonly #topicPermissions: Catalog<[exchange: string, TopicPermission][]>;
  readonly #onChange: (user: string) => void;
  readonly #patterns = new LRUCache<string, Pattern>({
    max: 256,
    memoMethod: (source) => new Pattern(source),
  });

  constructor(catalogs: Catalogs, vhost: string, onChange: (user: string) => void) {
    this.#vhost = vhost;
    this.#permissions = catalogs.open('permissions', vhost);
    this.#topicPermissions = catalogs.open('topic-permissions', vhost);
    this.#onChange = this.#permissions.onForeignChange = this.#topicPermissions.onForeignChange = onChange;
  }

  /** By user. */
  get all(): ReadonlyMap<string, Permission> {
    return this.#permissions.items;
  }

  get allOnTopics(): ({ user: string; exchange: string } & TopicPermission)[] {
    return [...this.#topicPermissions.items].flatMap(([user, own]) =>
      own.map(([exchange, patterns]) => ({ user, exchange, ...patterns })),
    );
  }

  /** Returns whether the user had no permissions before. */
  set(user: string, { configure, write, read }: Permission): boolean {
    for (const source of [configure, write, read]) this.#patterns.memo(source);
    const isNew = this.#permissions.set(user, { configure, write, read });
    this.#onChange(user);
    return isNew;
  }

  /** Returns whether the user had permissions. */
  clear(user: string): boolean {
    if (!this.#permissions.items.has(user)) return false;
    this.#permissions.delete(user);
    this.#onChange(user);
    return true;
  }

  /** Returns whether the user had no topic permission on the exchange before. */
  setOnTopic(user: string, exchange: string, { write, read }: TopicPermission): boolean {
    for (const source of [write, read]) this.#patterns.memo(expandTopicPattern(source, user, this.#vhost));
    const own = new Map(this.#topicPermissions.get(user));
    const isNew = !own.has(exchange);
    this.#topicPermissions.set(user, [...own.set(exchange, { write, read })]);
    this.#onChange(user);
    return isNew;
  }

  /** Without `exchange`, clears the user's topic permissions on every exchange. Returns whether any was cleared. */
  clearOnTopic(user: string, exchange?: string): boolean {
    const before = this.#topicPermissions.get(user);
    if (before === undefined) return false;
    const after = before.filter(([each]) => exchange !== undefined && each !== exchange);
    if (after.length === 0) this.#topicPermissions.delete(user);
    else this.#topicPermissions.set(user, after);
    this.#onChange(user);
    return after.length < before.length;
  }

  /** Follows later changes to the user's permissions. */
  of(user: string): VhostAccess {
    return {
      allows: (right, name) => this.#allows(user, right, name),
      keyPattern: (right, exchange, clientId) => this.#keyPattern(user, right, exchange, clientId),
    };
  }

  #allows(user: string, right: Right, name: string): boolean {
    const source = this.#permissions.get(user)?.[right] ?? '';
    return source === '.*' || (source !== '' && this.#patterns.memo(source).test(name));
  }

  #keyPattern(
    user: string,
    right: 'write' | 'read',
    exchange: string,
    clientId?: string,
  ): Pattern | undefined {
    const source = this.#topicPermissions.get(user)?.find(([each]) => each === exchange)?.[1][right];
    return source === undefined || source === '.*'
      ? undefined
      : this.#patterns.memo(expandTopicPattern(source || '^$', user, this.#vhost, clientId));
  }
}

/**
 * Fills in a topic permission's variables, escaping the names so that they match literally. A client chooses its own
 * id, so an id that could stand for a wildcard or for several words of a key is not filled in.
 */
export function expandTopicPattern(source: string, user: string, vhost: string, clientId = '*'): string {
  const values = { username: user, vhost, client_id: /[*#+./]/.test(clientId) ? '{client_id}' : clientId };
  return source.replaceAll(/\{(username|vhost|client_id)}/g, (_, variable: keyof typeof values) =>
    values[variable].replaceAll(/[\\^$.*+?()[\]{}|-]/g, '\\$&'),
  );
}
