import { randomBytes } from 'node:crypto';
import { EMPTY_TABLE } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import { RefusedError } from '../support/errors.ts';
import { preconditionFailed } from './arguments/checks.ts';
import { checkQueueDefinition, checkSameQueue, type QueueDefinition } from './arguments/queue-arguments.ts';
import type { Binding, Exchange, ExchangeDefinition } from './exchange.ts';
import type { Owner, Queue } from './queues/queue.ts';
import type { BindingDefinition } from './stored-topology.ts';
import type { VirtualHost } from './virtual-host.ts';

const RESERVED_PREFIX = 'amq.';

export function generateName(prefix: string): string {
  return prefix + randomBytes(16).toString('base64url');
}

/**
 * One user's use of one virtual host, for as long as a connection lasts. It checks each request. Changes take
 * effect at once, and are durable when `vhost.synced()` has resolved.
 */
export class Session implements Owner {
  readonly user: string;
  readonly vhost: VirtualHost;
  /** The virtual host keeps this up to date. */
  readonly exclusiveQueues = new Set<Queue>();

  constructor(user: string, vhost: VirtualHost) {
    this.user = user;
    this.vhost = vhost;
  }

  exchange(name: string): Exchange {
    const exchange = this.vhost.exchanges.get(name);
    if (exchange === undefined)
      throw new RefusedError('not-found', `no ${this.vhost.describe('exchange', name)}`);
    return exchange;
  }

  /** The exchange that a message is addressed to, if a client may publish to it. */
  exchangeFor(message: Message): Exchange {
    const { addressBytes, addressStart, keyStart } = message;
    const exchange =
      this.vhost.exchanges.find(addressBytes, addressStart + 1, keyStart - 1) ??
      this.exchange(message.exchange);
    if (exchange.definition.internal)
      throw new RefusedError('access-refused', `cannot publish to internal ${exchange.description}`);
    return exchange;
  }

  declareExchange(definition: ExchangeDefinition): void {
    const { name } = definition;
    checkNotDefault(name);
    const existing = this.vhost.exchanges.get(name);
    if (existing !== undefined) return existing.checkSame(definition);
    checkNotReserved('exchange', name);
    this.vhost.addExchange(definition);
  }

  deleteExchange(name: string, ifUnused: boolean): void {
    checkNotDefault(name);
    if (name.startsWith(RESERVED_PREFIX)) {
      throw new RefusedError(
        'access-refused',
        `deletion of system ${this.vhost.describe('exchange', name)} not allowed`,
      );
    }
    const exchange = this.vhost.exchanges.get(name);
    if (exchange === undefined) return;
    if (ifUnused && !exchange.isUnused) throw preconditionFailed(`${exchange.description} in use`);
    this.vhost.removeExchange(exchange);
  }

  queue(name: string): Queue {
    const queue = this.#findQueue(name);
    if (queue === undefined) throw new RefusedError('not-found', `no ${this.vhost.describe('queue', name)}`);
    return queue;
  }

  /** An empty name asks the broker to choose one. */
  async declareQueue(request: QueueDefinition): Promise<Queue> {
    const isServerNamed = request.name === '';
    const name = isServerNamed ? generateName('amq.gen-') : request.name;
    const definition = { ...request, name };
    const existing = this.#findQueue(name);
    if (existing !== undefined) {
      if (request.exclusive !== existing.definition.exclusive) throw locked(existing);
      checkSameQueue(definition, existing.definition, existing.description);
      return existing;
    }
    if (!isServerNamed) checkNotReserved('queue', name);
    const type = checkQueueDefinition(definition, isServerNamed, this.vhost.describe('queue', name));
    const queue = await this.vhost.addQueue(definition, type, request.exclusive ? this : undefined);
    return queue ?? this.declareQueue(request);
  }

  /** A queue of its own that goes with its consumer, under a name that is reserved for the door. */
  async declareTemporaryQueue(name: string): Promise<Queue> {
    const definition = { name, durable: false, exclusive: true, autoDelete: true, arguments: EMPTY_TABLE };
    return (await this.vhost.addQueue(definition, 'classic', this))!;
  }

  /** Returns how many messages it held. */
  async deleteQueue(name: string, ifUnused: boolean, ifEmpty: boolean): Promise<number> {
    await this.#findQueue(name)?.refresh();
    const queue = this.#findQueue(name);
    if (queue === undefined) return 0;
    const { messageCount } = queue;
    if (ifEmpty && messageCount > 0) throw preconditionFailed(`${queue.description} not empty`);
    if (ifUnused && queue.consumerCount > 0) throw preconditionFailed(`${queue.description} in use`);
    this.vhost.removeQueue(queue);
    return messageCount;
  }

  bind(definition: BindingDefinition): void {
    const { source, destinationType, destination } = checkBindable(definition);
    const from = this.exchange(source);
    const target = destinationType === 'queue' ? this.queue(destination) : this.exchange(destination);
    this.vhost.addBinding(bindingOf(from, target, definition));
  }

  unbind(definition: BindingDefinition): void {
    const { source, destinationType, destination } = checkBindable(definition);
    const from = this.vhost.exchanges.get(source);
    const target =
      destinationType === 'queue' ? this.#findQueue(destination) : this.vhost.exchanges.get(destination);
    if (from !== undefined && target !== undefined)
      this.vhost.removeBinding(bindingOf(from, target, definition));
  }

  close(): void {
    for (const queue of this.exclusiveQueues) this.vhost.removeQueue(queue);
  }

  #findQueue(name: string): Queue | undefined {
    const queue = this.vhost.queues.get(name);
    if (queue?.owner !== undefined && queue.owner !== this) throw locked(queue);
    return queue;
  }
}

function bindingOf(source: Exchange, target: Queue | Exchange, definition: BindingDefinition): Binding {
  return { source, target, key: definition.key, arguments: definition.arguments };
}

function checkBindable(definition: BindingDefinition): BindingDefinition {
  checkNotDefault(definition.source);
  if (definition.destinationType === 'exchange') checkNotDefault(definition.destination);
  return definition;
}

function checkNotDefault(exchange: string): void {
  if (exchange === '')
    throw new RefusedError('access-refused', 'operation not permitted on the default exchange');
}

function checkNotReserved(kind: string, name: string): void {
  if (!name.startsWith(RESERVED_PREFIX)) return;
  throw new RefusedError('access-refused', `${kind} name '${name}' contains reserved prefix 'amq.*'`);
}

function locked(queue: Queue): RefusedError {
  return new RefusedError(
    'locked',
    `cannot obtain exclusive access to locked ${queue.description}. It could be originally declared on another ` +
      'connection or the exclusive property value does not match that of the original declaration.',
  );
}
