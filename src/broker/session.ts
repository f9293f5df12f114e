import { randomBytes } from 'node:crypto';
import { EMPTY_TABLE } from '../message/field-table.ts';
import { preconditionFailed, RefusedError } from '../support/errors.ts';
import type { Right } from './access/permissions.ts';
import type { Principal } from './access/principal.ts';
import { Rights } from './access/rights.ts';
import { hasRole, type Role } from './access/users.ts';
import {
  checkQueueDefinition,
  checkSameQueue,
  type QueueDefinition,
  type QueueType,
  withDefaultType,
} from './arguments/queue-arguments.ts';
import { deadLetterSettings, textOf } from './arguments/settings.ts';
import type { Slot } from './cluster/shared-counts.ts';
import type { Connection } from './connections.ts';
import type { DeadLetterSettings } from './consuming/dead-letters.ts';
import { bindingOperation, exchangeOperation, queueOperation } from './events/actions.ts';
import { Cascade } from './events/cascade.ts';
import { AUDIT_STREAM } from './events/events.ts';
import { SessionEvents } from './events/session-events.ts';
import { checkNotReserved, RESERVED_PREFIX } from './limits.ts';
import { Publisher } from './publishing/publisher.ts';
import type { Owner, Queue } from './queues/queue.ts';
import { addInto } from './statistics.ts';
import type { TopicName } from './topics/topic-name.ts';
import { isEventExchange } from './topology/built-in-exchanges.ts';
import type { Exchange, ExchangeDefinition } from './topology/exchange.ts';
import type { BindingDefinition } from './topology/stored-topology.ts';
import type { VirtualHost } from './virtual-host.ts';

export function generateName(prefix: string): string {
  return prefix + randomBytes(16).toString('base64url');
}

/**
 * One user's use of one virtual host, for as long as a connection or an HTTP request lasts. A session checks each request.
 * Call its synchronous methods that change the topology within `edit`. Changes are durable once `vhost.synced()` resolves.
 */
export class Session implements Owner {
  /** The principal's name. */
  readonly user: string;
  readonly vhost: VirtualHost;
  readonly connection: Connection | undefined;
  readonly rights: Rights;
  readonly publisher: Publisher;
  readonly events: SessionEvents;
  /** Kept up to date by the virtual host. */
  readonly exclusiveQueues = new Set<Queue>();
  readonly #slot: Slot | undefined;
  #isClosed = false;

  constructor(principal: Principal, vhost: VirtualHost, connection?: Connection, slot?: Slot) {
    this.#slot = slot;
    this.user = principal.name;
    this.vhost = vhost;
    this.connection = connection;
    this.rights = new Rights(principal, vhost);
    this.events = new SessionEvents(vhost.events, this.user, vhost.name, connection);
    this.publisher = new Publisher(this, vhost.totals.intakeOf(connection?.protocol.name ?? 'http'));
    if (connection === undefined) return;
    connection.sessions.add(this);
    vhost.connections.add(connection);
  }

  /** Await this before using the session. It rejects if the virtual host has too many connections in the whole cluster. */
  get admitted(): Promise<void> | undefined {
    return this.#slot?.admitted;
  }

  hasRole(role: Role): boolean {
    return hasRole(this.rights.principal, role);
  }

  /** Runs `change` once this node may change the topology, unless the session has ended by then. */
  edit<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    return this.vhost.topologyLock.edit(() => {
      this.#checkIsOpen();
      return change();
    });
  }

  /** Without `right`, any right on the name is enough. */
  exchange(name: string, right?: Right): Exchange {
    this.rights.check(right, 'exchange', name);
    const exchange = this.vhost.exchanges.get(name);
    if (exchange === undefined)
      throw new RefusedError('not-found', `no ${this.vhost.describe('exchange', name)}`);
    return exchange;
  }

  /** For a client that only asks whether the exchange exists, as the event exchange does even before its first use. */
  checkExchange(name: string): void {
    if (isEventExchange(this.vhost.name, name)) this.rights.check(undefined, 'exchange', name);
    else this.exchange(name);
  }

  /** Returns whether the exchange is new. */
  declareExchange(definition: ExchangeDefinition): boolean {
    const { name } = definition;
    checkNotDefault(name);
    this.rights.check('configure', 'exchange', name);
    if (isEventExchange(this.vhost.name, name)) this.vhost.ensureEventExchange();
    const existing = this.vhost.exchanges.get(name);
    existing?.checkSame(definition);
    if (existing !== undefined) return false;
    checkNotReserved('exchange', name);
    this.#checkCanForward('exchange', name, textOf(definition.arguments, 'alternate-exchange'));
    this.vhost.addExchange(definition);
    this.events.record(exchangeOperation('exchange.declare', definition));
    return true;
  }

  /** Throws unless the user may delete an exchange of this name. */
  checkCanDeleteExchange(name: string): void {
    checkNotDefault(name);
    if (name.startsWith(RESERVED_PREFIX)) {
      throw new RefusedError(
        'access-refused',
        `deletion of system ${this.vhost.describe('exchange', name)} not allowed`,
      );
    }
    this.rights.check('configure', 'exchange', name);
  }

  deleteExchange(name: string, ifUnused: boolean): void {
    this.checkCanDeleteExchange(name);
    const exchange = this.vhost.exchanges.get(name);
    if (exchange === undefined) return;
    if (ifUnused && !exchange.isUnused) throw preconditionFailed(`${exchange.description} in use`);
    const cascade = new Cascade(this.vhost, exchange, [...exchange.outgoing, ...exchange.incoming]);
    this.vhost.removeExchange(exchange);
    this.events.record(exchangeOperation('exchange.delete', exchange.definition), cascade);
  }

  /** Without `right`, any right on the name is enough. */
  queue(name: string, right?: Right): Queue {
    const queue = this.#findQueue(name, right);
    if (queue === undefined) throw new RefusedError('not-found', `no ${this.vhost.describe('queue', name)}`);
    return queue;
  }

  /** An empty name asks the broker to generate a name, which begins with `prefix`. */
  async declareQueue(request: QueueDefinition, prefix = 'amq.gen-'): Promise<Queue> {
    const isServerNamed = request.name === '';
    const name = isServerNamed ? generateName(prefix) : request.name;
    const existing = this.#findQueue(name, 'configure');
    const definition = isServerNamed
      ? { ...request, name }
      : withDefaultType(request, this.vhost.settings.defaultQueueType, existing?.type);
    this.vhost.totals.churn.queue_declared++;
    if (existing !== undefined) {
      if (request.exclusive !== existing.definition.exclusive) throw locked(existing);
      checkSameQueue(definition, existing.definition, existing.description);
      return existing;
    }
    if (!isServerNamed) checkNotReserved('queue', name);
    const type = checkQueueDefinition(definition, isServerNamed, this.vhost.describe('queue', name));
    this.checkDeadLettering(name, deadLetterSettings(definition.arguments));
    const queue = await this.#addQueue(definition, type);
    if (queue !== undefined) this.events.record(queueOperation('queue.declare', queue));
    return queue ?? this.declareQueue(request, prefix);
  }

  /** Declares an exclusive, auto-delete queue under a name that is reserved for the door. No right is needed. */
  async declareTemporaryQueue(name: string): Promise<Queue> {
    const definition = {
      name,
      durable: false,
      exclusive: true,
      autoDelete: true,
      arguments: EMPTY_TABLE,
      isInternal: true,
    };
    return (await this.#addQueue(definition, 'classic')) ?? this.declareTemporaryQueue(name);
  }

  /** Resolves with how many messages the queue held. */
  async deleteQueue(name: string, ifUnused: boolean, ifEmpty: boolean): Promise<number> {
    const queue = this.#findQueue(name, 'configure');
    if (queue === undefined) return 0;
    const cascade = new Cascade(this.vhost, queue, queue.incoming);
    const messages = await queue.follow((current) => current.delete({ ifUnused, ifEmpty }));
    this.events.record(queueOperation('queue.delete', queue, { messages }), cascade);
    return messages;
  }

  /** For a queue that was found with the right to read. Resolves with how many messages were removed. */
  async purge(queue: Queue): Promise<number> {
    const messages = await queue.follow((current) => current.purge());
    this.events.record(queueOperation('queue.purge', queue, { messages }));
    return messages;
  }

  /** Throws unless the user may consume the queue now. A door's own exclusive queue takes no right. */
  checkCanConsume({ name, definition }: Queue): void {
    if (name === AUDIT_STREAM) this.#checkCanAudit('read');
    else if (!(definition.isInternal && definition.exclusive)) this.rights.check('read', 'queue', name);
  }

  /** Naming a dead-letter exchange, on a queue or on a consumer, is a way to publish to that exchange. */
  checkDeadLettering(queue: string, { exchange }: DeadLetterSettings): void {
    this.#checkCanForward('queue', queue, exchange);
  }

  /** Throws unless the user may add or remove the binding. */
  checkBindable(definition: BindingDefinition): BindingDefinition {
    const { source, destinationType, destination, key } = definition;
    checkNotDefault(source);
    if (destinationType === 'exchange') checkNotDefault(destination);
    this.rights.check('write', destinationType, destination);
    this.rights.check('read', 'exchange', source);
    const from = this.vhost.exchanges.get(source);
    if (from !== undefined) this.rights.checkKey('read', from, key);
    return definition;
  }

  bind(definition: BindingDefinition): void {
    const { source, destinationType, destination } = this.checkBindable(definition);
    if (isEventExchange(this.vhost.name, source)) this.vhost.ensureEventExchange();
    const from = this.exchange(source, 'read');
    const target =
      destinationType === 'queue' ? this.queue(destination, 'write') : this.exchange(destination, 'write');
    if (this.vhost.bindings.find(definition) !== undefined) return;
    const binding = { source: from, target, key: definition.key, arguments: definition.arguments };
    this.vhost.bindings.add(binding);
    this.events.record(bindingOperation('binding.add', binding));
  }

  unbind(definition: BindingDefinition): void {
    const { destinationType, destination } = this.checkBindable(definition);
    // Another connection's exclusive queue is refused, bound or not.
    if (destinationType === 'queue') this.#findQueue(destination, 'write');
    const binding = this.vhost.bindings.find(definition);
    if (binding === undefined) return;
    const cascade = new Cascade(this.vhost, binding, [binding]);
    this.vhost.bindings.remove([binding]);
    this.events.record(bindingOperation('binding.remove', binding), cascade);
  }

  /**
   * A topic has the permissions of its stream, and a right to a partitioned topic holds for its partitions. Any stream can
   * be bound to a super stream, so that takes the right to each of its streams.
   */
  checkTopic(name: TopicName, right?: Right): void {
    const { topics } = this.vhost;
    const subject = `topic ${name.toString()}`;
    if (name.boundAs !== undefined || topics.superStreamOf(name) !== undefined) {
      if (name.boundAs === undefined && right === 'configure')
        this.rights.check(right, 'exchange', name.stream, subject);
      for (const { stream } of topics.namesOf(name)) this.rights.check(right, 'queue', stream);
      return;
    }
    const rights = right === undefined ? (['read', 'write', 'configure'] as const) : [right];
    const isPartition = (name.partition ?? Infinity) < (topics.settingsOf(name.whole).partitions ?? 0);
    if (!isPartition || !rights.some((each) => this.rights.allows(each, 'queue', name.whole.stream)))
      this.rights.check(right, 'queue', name.stream, subject);
  }

  close(): void {
    if (this.connection !== undefined && this.vhost.connections.delete(this.connection))
      addInto(this.vhost.totals.octets, this.connection.counters());
    this.publisher.close();
    this.#isClosed = true;
    this.#slot?.release();
    for (const queue of this.exclusiveQueues) this.vhost.removeQueueSoon(queue, undefined, this.events.actor);
  }

  #checkIsOpen(): void {
    if (this.#isClosed || !this.vhost.isServing)
      throw new RefusedError('not-allowed', `vhost '${this.vhost.name}' is stopping`);
  }

  /** Resolves with `undefined` if another queue took the name meanwhile. */
  #addQueue(definition: QueueDefinition, type: QueueType): Promise<Queue | undefined> {
    const { vhost } = this;
    const request = { definition, type, owner: definition.exclusive ? this : undefined };
    // The policies of an earlier queue of this name may still await their edit, which must come first.
    const needsEdit = !definition.exclusive || vhost.policies.onlyFor(definition.name).length > 0;
    const announcer = needsEdit ? undefined : vhost.placement.announcer;
    this.#checkIsOpen();
    const address = announcer?.newAddress();
    return address
      ? vhost.claimQueue(request, announcer!, address)
      : this.edit(() => vhost.addQueue(request));
  }

  /** The audit trail covers every virtual host, so it takes the tag and no permission. Nobody may change it. */
  #checkCanAudit(right: Right = 'read'): void {
    if (right === 'read' && this.hasRole('administrator')) return;
    throw new RefusedError(
      'access-refused',
      `${right} access to the audit trail refused for user '${this.user}'`,
    );
  }

  #checkCanForward(kind: 'queue' | 'exchange', name: string, toExchange: string | undefined): void {
    if (toExchange === undefined) return;
    this.rights.check('read', kind, name);
    this.rights.check('write', 'exchange', toExchange);
  }

  #findQueue(name: string, right: Right | undefined): Queue | undefined {
    if (name === AUDIT_STREAM) {
      this.#checkCanAudit(right);
      return this.vhost.events.trail?.stream;
    }
    this.rights.check(right, 'queue', name);
    const queue = this.vhost.queues.get(name);
    if (queue?.owner !== undefined && queue.owner !== this) throw locked(queue);
    return queue;
  }
}

function checkNotDefault(exchange: string): void {
  if (exchange === '')
    throw new RefusedError('access-refused', 'operation not permitted on the default exchange');
}

function locked(queue: Queue): RefusedError {
  return new RefusedError(
    'locked',
    `cannot obtain exclusive access to locked ${queue.description}. It could be originally declared on another ` +
      'connection or the exclusive property value does not match that of the original declaration.',
  );
}
