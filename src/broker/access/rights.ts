import type { Message } from '../../message/message.ts';
import { RefusedError } from '../../support/errors.ts';
import { isEventExchange, RETAINED_STREAM, TOPIC_EXCHANGE } from '../topology/built-in-exchanges.ts';
import type { Exchange } from '../topology/exchange.ts';
import type { KeyPattern, Right, VhostAccess } from './permissions.ts';
import type { GuardedHost, Principal } from './principal.ts';
import { hasRole } from './users.ts';

/** The name that permissions know the default exchange by. */
const DEFAULT_EXCHANGE = 'amq.default';

/** An ongoing use, such as a consumer, that must stop as soon as the user loses the right to it. */
interface Grant {
  readonly check: () => void;
  readonly revoke: (error: unknown) => void;
}

/** What rights need of their virtual host. */
interface RightsHost extends GuardedHost {
  readonly exchanges: { get(name: string): Exchange | undefined };
  describe(kind: 'queue' | 'exchange', name: string): string;
}

/** One principal's rights in one virtual host. Each check throws `access-refused` if it fails. */
export class Rights {
  /** What `{client_id}` stands for in topic permissions. Set it before the first check. */
  clientId: string | undefined;
  #principal: Principal;
  #access: VhostAccess;
  readonly #vhost: RightsHost;
  #grants: Set<Grant> | undefined;
  // A cache for publishing: the exchange that the latest message was allowed into, and the pattern for its keys.
  #writable: Exchange | undefined;
  #keyPattern: KeyPattern | undefined;

  constructor(principal: Principal, vhost: RightsHost) {
    this.#principal = principal;
    this.#access = principal.accessTo(vhost);
    this.#vhost = vhost;
  }

  get principal(): Principal {
    return this.#principal;
  }

  allows(right: Right, kind: 'queue' | 'exchange', name: string): boolean {
    const resource = kind === 'exchange' && name === '' ? DEFAULT_EXCHANGE : name;
    // The events tell of every user and virtual host, and only the broker may publish them.
    if (kind === 'exchange' && isEventExchange(this.#vhost.name, name)) {
      if (right === 'write' || !hasRole(this.#principal, 'monitoring')) return false;
    }
    if (kind === 'queue' && name === RETAINED_STREAM && !this.#coversEveryTopic(right)) return false;
    return this.#access.allows(right, resource);
  }

  /** What the keys that the principal may see on an exchange match. Undefined if every key may be seen. */
  readableKeys(exchange: string): KeyPattern | undefined {
    const type = this.#vhost.exchanges.get(exchange)?.routingType ?? 'topic';
    return type === 'topic' ? this.#access.keyPattern('read', exchange) : undefined;
  }

  /** Without `right`, as when asking whether a queue or exchange exists, any right on the name is enough. A refusal names `subject`, if given. */
  check(right: Right | undefined, kind: 'queue' | 'exchange', name: string, subject?: string): void {
    if (right === undefined && (this.allows('read', kind, name) || this.allows('write', kind, name))) return;
    right ??= 'configure';
    if (this.allows(right, kind, name)) return;
    throw this.#refusal(
      `${right} access to ${subject ?? this.#vhost.describe(kind, name || DEFAULT_EXCHANGE)}`,
    );
  }

  /** Returns whether the message's routing keys must pass `checkKeysOf`. */
  checkPublish(exchange: Exchange): boolean {
    if (exchange !== this.#writable) {
      this.check('write', 'exchange', exchange.name);
      this.#keyPattern = this.#patternOn(exchange, 'write');
      this.#writable = exchange;
    }
    return this.#keyPattern !== undefined;
  }

  checkKeysOf(message: Message, exchange: Exchange): void {
    for (const key of [message.routingKey, ...message.otherKeys])
      this.checkKey('write', exchange, key.toString());
  }

  checkKey(right: 'write' | 'read', exchange: Exchange, key: string): void {
    const pattern =
      right === 'write' && exchange === this.#writable ? this.#keyPattern : this.#patternOn(exchange, right);
    if (pattern?.test(key) === false)
      throw this.#refusal(`${right} access to topic '${key}' in ${exchange.description}`);
  }

  /** Runs `check` now and after each change of rights, and `revoke` if it later throws. The result ends the checks. */
  hold(check: () => void, revoke: (error: unknown) => void): () => void {
    check();
    const grant = { check, revoke };
    const grants = (this.#grants ??= new Set()).add(grant);
    return () => grants.delete(grant);
  }

  /** Call this when the principal's rights may have changed, or with the new principal after a renewal. */
  review(principal = this.#principal): void {
    this.#principal = principal;
    this.#access = principal.accessTo(this.#vhost);
    this.#writable = undefined;
    for (const grant of this.#grants ?? []) {
      try {
        grant.check();
      } catch (error) {
        this.#grants!.delete(grant);
        grant.revoke(error);
      }
    }
  }

  /** The retained messages are of all topics, so reading or deleting their stream takes the right to read or write each. */
  #coversEveryTopic(right: Right): boolean {
    if (right === 'write') return false;
    return this.#access.keyPattern(right === 'read' ? 'read' : 'write', TOPIC_EXCHANGE) === undefined;
  }

  #patternOn(exchange: Exchange, right: 'write' | 'read'): KeyPattern | undefined {
    return exchange.routingType === 'topic'
      ? this.#access.keyPattern(right, exchange.name, this.clientId)
      : undefined;
  }

  #refusal(what: string): RefusedError {
    return new RefusedError('access-refused', `${what} refused for user '${this.#principal.name}'`);
  }
}
