import type { Right } from '../../../broker/access/permissions.ts';
import type { Action, Operation } from '../../../broker/events/actions.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import type { Binding, Exchange } from '../../../broker/topology/exchange.ts';
import type { BindingDefinition } from '../../../broker/topology/stored-topology.ts';
import { isReplyQueue, REPLY_TO } from '../../shared/direct-reply.ts';
import type { Arguments, Method, MethodName } from '../codec/methods.ts';
import { AmqpError } from './errors.ts';

export type TopologyMethod = Method<
  | `exchange.${'declare' | 'delete' | 'bind' | 'unbind'}`
  | `queue.${'declare' | 'delete' | 'bind' | 'unbind' | 'purge'}`
>;

/** A reply waits until its subject is durable or, if it has none, until every change so far is. */
type Reply = {
  [Name in MethodName]: [name: Name, values?: Partial<Arguments<Name>>, subject?: Exchange | Queue | Binding];
}[MethodName];

/** Carries out a channel's methods on exchanges, queues and bindings. */
export class TopologyMethods {
  readonly #session: Session;
  #lastDeclared = '';

  constructor(session: Session) {
    this.#session = session;
  }

  /** An empty name stands for the queue that the channel declared last. */
  queue(name: string, right: Right): Queue {
    return this.#session.queue(this.#expand(name), right);
  }

  /** The change has taken effect when this resolves, but may not be durable yet. */
  async handle(method: TopologyMethod): Promise<Reply> {
    try {
      return await this.#carryOut(method);
    } catch (error) {
      this.#session.events.recordRefusal(operationOf(method), error);
      throw error;
    }
  }

  async #carryOut(method: TopologyMethod): Promise<Reply> {
    const session = this.#session;
    switch (method.name) {
      case 'exchange.declare': {
        const { type, durable, autoDelete, internal } = method;
        const name = withoutLineBreaks(method.exchange);
        const declare = (): boolean =>
          session.declareExchange({ name, type, durable, autoDelete, internal, arguments: method.arguments });
        if (method.passive && name !== '') session.checkExchange(name);
        else await this.#change(session.vhost.exchanges.get(name) !== undefined, declare);
        return ['exchange.declare-ok', {}, session.vhost.exchanges.get(name)];
      }
      case 'exchange.delete':
        await session.edit(() => session.deleteExchange(withoutLineBreaks(method.exchange), method.ifUnused));
        return ['exchange.delete-ok'];
      case 'exchange.bind':
      case 'exchange.unbind': {
        const binding = await this.#setBound(method.name === 'exchange.bind', {
          source: withoutLineBreaks(method.source),
          destinationType: 'exchange',
          destination: withoutLineBreaks(method.destination),
          key: method.routingKey,
          arguments: method.arguments,
        });
        return [`${method.name}-ok`, {}, binding];
      }
      case 'queue.declare': {
        const values = await this.#declareQueue(method);
        return ['queue.declare-ok', values, session.vhost.queues.get(values.queue)];
      }
      case 'queue.bind':
      case 'queue.unbind': {
        const destination = this.#expand(method.queue);
        const binding = await this.#setBound(method.name === 'queue.bind', {
          source: withoutLineBreaks(method.exchange),
          destinationType: 'queue',
          destination,
          key: method.queue === '' && method.routingKey === '' ? destination : method.routingKey,
          arguments: method.arguments,
        });
        return [`${method.name}-ok`, {}, binding];
      }
      case 'queue.purge': {
        const queue = this.queue(method.queue, 'read');
        return ['queue.purge-ok', { messageCount: await session.purge(queue) }, queue];
      }
      case 'queue.delete': {
        const { queue, ifUnused, ifEmpty } = method;
        const messageCount = await session.deleteQueue(this.#expand(queue), ifUnused, ifEmpty);
        return ['queue.delete-ok', { messageCount }];
      }
    }
  }

  async #declareQueue(method: Method<'queue.declare'>): Promise<Arguments<'queue.declare-ok'>> {
    const session = this.#session;
    const { durable, exclusive, autoDelete } = method;
    const name = withoutLineBreaks(method.queue);
    if (name === REPLY_TO || isReplyQueue(session, name))
      return { queue: name, messageCount: 0, consumerCount: 1 };
    const queue =
      method.passive || name.startsWith(`${REPLY_TO}.`)
        ? session.queue(name === '' && this.#lastDeclared !== '' ? this.#lastDeclared : name)
        : await session.declareQueue({ name, durable, exclusive, autoDelete, arguments: method.arguments });
    this.#lastDeclared = queue.name;
    const { messageCount, consumerCount } = await queue.follow((current) => current.refresh());
    return { queue: queue.name, messageCount, consumerCount };
  }

  /** Resolves with the binding, if there is any afterwards. */
  async #setBound(isBound: boolean, binding: BindingDefinition): Promise<Binding | undefined> {
    const session = this.#session;
    const { bindings } = session.vhost;
    if (isBound) await this.#change(bindings.find(binding) !== undefined, () => session.bind(binding));
    else await session.edit(() => session.unbind(binding));
    return isBound ? bindings.find(binding) : undefined;
  }

  /** Clients repeat their declarations whenever they connect. A repeat is only checked, and needs no lock on the topology. */
  async #change(isRepeat: boolean, change: () => unknown): Promise<unknown> {
    return isRepeat ? change() : this.#session.edit(change);
  }

  #expand(name: string): string {
    if (name !== '') return withoutLineBreaks(name);
    if (this.#lastDeclared === '') throw new AmqpError('NOT_FOUND', 'no previously declared queue');
    return this.#lastDeclared;
  }
}

/** What a method that has been refused was meant to do. */
function operationOf(method: TopologyMethod): Operation {
  if (!('routingKey' in method))
    return {
      action: method.name satisfies Action,
      fields: { name: 'queue' in method ? method.queue : method.exchange },
    };
  const fields =
    'queue' in method
      ? { source_name: method.exchange, destination_kind: 'queue', destination_name: method.queue }
      : { source_name: method.source, destination_kind: 'exchange', destination_name: method.destination };
  return { action: method.name.endsWith('.bind') ? 'binding.add' : 'binding.remove', fields };
}

function withoutLineBreaks(name: string): string {
  return name.replaceAll(/[\r\n]/g, '');
}
