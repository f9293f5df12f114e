// Subscriptions as bindings. Bind and unbind within an edit.
import { bindingOperation } from '../../../broker/events/actions.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import { TOPIC_EXCHANGE } from '../../../broker/topology/built-in-exchanges.ts';
import type { Binding } from '../../../broker/topology/exchange.ts';
import type { BindingDefinition } from '../../../broker/topology/stored-topology.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { EMPTY_TABLE, type FieldTable, tableOf } from '../../../message/field-table.ts';
import { LARGEST_VARINT } from '../codec/packets.ts';
import { bindingKeyOf, filterOfBinding, parseFilter, patternOf } from '../format/topics.ts';
import { ensureShareQueue, shareQueueName } from './queues.ts';
import type { SubscriptionOptions } from './records.ts';

/** A binding with no arguments, such as one that was imported from RabbitMQ, is a subscription at this QoS. */
const USUAL_QOS = 1;
/** Most subscriptions have no option but their QoS, and share these tables. */
const PLAIN_ARGUMENTS = [tableOf({ 'x-mqtt-qos': 0 }), EMPTY_TABLE, tableOf({ 'x-mqtt-qos': 2 })];

export class TopicSubscription implements SubscriptionOptions {
  readonly filter: string;
  readonly qos: number;
  readonly noLocal: boolean;
  readonly retainAsPublished: boolean;
  readonly id: number;
  /** The filter without the prefix of a shared subscription. */
  readonly topics: string;
  /** For `matches`. */
  readonly pattern: string;

  constructor(
    { filter, qos, noLocal, retainAsPublished, id }: SubscriptionOptions,
    topics = parseFilter(filter).topics,
  ) {
    this.filter = filter;
    this.qos = qos;
    this.noLocal = noLocal;
    this.retainAsPublished = retainAsPublished;
    this.id = id;
    this.topics = topics === filter ? filter : topics;
    this.pattern = patternOf(topics);
  }

  get isShared(): boolean {
    return this.topics !== this.filter;
  }

  get options(): SubscriptionOptions {
    const { filter, qos, noLocal, retainAsPublished, id } = this;
    return { filter, qos, noLocal, retainAsPublished, id };
  }
}

/** The subscriptions that a session's queue has bindings for. Anyone may bind a queue, so any binding gives a valid result. */
export function subscriptionsOf(queue: Queue): TopicSubscription[] {
  return [...queue.incoming].filter(({ source }) => source.name === TOPIC_EXCHANGE).map(subscriptionOf);
}

/** Throws unless the user may subscribe by way of the named queue. */
export function checkCanSubscribe(session: Session, queue: string, { topics }: TopicSubscription): void {
  session.rights.check('configure', 'queue', queue);
  session.rights.check('read', 'queue', queue);
  session.checkBindable(definitionOf(queue, topics, EMPTY_TABLE));
}

/** Throws unless the user's topic permissions still cover the subscription. */
export function checkCanRead(session: Session, { topics }: TopicSubscription): void {
  session.rights.checkKey('read', session.exchange(TOPIC_EXCHANGE, 'read'), bindingKeyOf(topics));
}

/** Takes the place of any subscription with the same filter. */
export function bind(session: Session, queue: Queue, subscription: TopicSubscription): void {
  const definition = definitionOf(queue.name, subscription.topics, argumentsOf(subscription));
  session.bind(definition);
  unbind(session, queue, subscription, session.vhost.bindings.find(definition));
}

/** The client has asked for the loss, so the messages that the queue misses from now on are not held. */
export function unbind(
  session: Session,
  queue: Queue,
  { filter }: TopicSubscription,
  except?: Binding,
): void {
  const key = bindingKeyOf(filter);
  const lost = [...queue.incoming].filter(
    (each) =>
      each.key === key &&
      each !== except &&
      each.source.name === TOPIC_EXCHANGE &&
      subscriptionOf(each).filter === filter,
  );
  session.vhost.bindings.replace(lost, []);
  for (const binding of lost) session.events.record(bindingOperation('binding.remove', binding));
}

/** Each member of a shared subscription has its own binding of the group's queue. */
export function joinShare(session: Session, clientId: string, { filter }: SubscriptionOptions): void {
  ensureShareQueue(session, shareQueueName(filter));
  session.bind(membershipOf(clientId, filter));
}

export function isInShare(vhost: VirtualHost, clientId: string, { filter }: SubscriptionOptions): boolean {
  return vhost.bindings.find(membershipOf(clientId, filter)) !== undefined;
}

/** The group's queue is deleted with its last member. */
export function leaveShare(vhost: VirtualHost, clientId: string, { filter }: SubscriptionOptions): void {
  const binding = vhost.bindings.find(membershipOf(clientId, filter));
  if (binding === undefined) return;
  vhost.bindings.replace([binding], []);
  const queue = binding.target as Queue;
  if (queue.incoming.size === 0) vhost.removeQueueNow(queue);
}

function membershipOf(clientId: string, filter: string): BindingDefinition {
  return definitionOf(
    shareQueueName(filter),
    parseFilter(filter).topics,
    tableOf({ 'x-mqtt-client-id': clientId }),
  );
}

function definitionOf(queue: string, topics: string, all: FieldTable): BindingDefinition {
  const key = bindingKeyOf(topics);
  return { source: TOPIC_EXCHANGE, destinationType: 'queue', destination: queue, key, arguments: all };
}

function argumentsOf({ filter, qos, noLocal, retainAsPublished, id }: TopicSubscription): FieldTable {
  const more = {
    ...(noLocal && { 'x-mqtt-no-local': true }),
    ...(retainAsPublished && { 'x-mqtt-retain-as-published': true }),
    ...(id > 0 && { 'x-mqtt-subscription-id': id }),
    // The binding's key cannot tell a level that is `*` from a `+`.
    ...(filter.includes('*') && { 'x-mqtt-filter': filter }),
  };
  return Object.keys(more).length === 0 ? PLAIN_ARGUMENTS[qos] : tableOf({ 'x-mqtt-qos': qos, ...more });
}

function subscriptionOf({ key, arguments: all }: Binding): TopicSubscription {
  const upTo = (most: number, name: string): number | undefined => {
    const value = all.get(name)?.asInteger();
    return value !== undefined && value >= 0 && value <= most ? value : undefined;
  };
  const named = all.get('x-mqtt-filter')?.asText();
  const filter = named !== undefined && bindingKeyOf(named) === key ? named : filterOfBinding(key);
  const options = {
    filter,
    qos: upTo(2, 'x-mqtt-qos') ?? USUAL_QOS,
    noLocal: all.has('x-mqtt-no-local'),
    retainAsPublished: all.has('x-mqtt-retain-as-published'),
    id: upTo(LARGEST_VARINT, 'x-mqtt-subscription-id') ?? 0,
  };
  return new TopicSubscription(options, filter);
}
