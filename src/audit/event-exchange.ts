import type { Broker } from '../broker/broker.ts';
import { ACTIONS, type Fields } from '../broker/events/actions.ts';
import { type BrokerEvent, type EventFeed, INTERNAL_USER } from '../broker/events/events.ts';
import { EVENT_EXCHANGE } from '../broker/topology/built-in-exchanges.ts';
import { encodeTable, Field, type Json, tableFromJson } from '../message/field-table.ts';
import { PERSISTENT } from '../protocols/amqp091/format/flags.ts';
import { LARGEST_PROPERTIES, Properties, Property } from '../protocols/amqp091/format/properties.ts';
import { NO_BYTES } from '../support/bytes/bytes.ts';
import { wallTime } from '../support/clock.ts';
import { MalformedError } from '../support/errors.ts';
import { DEFAULT_VHOST } from '../support/pulsar-names.ts';
import { factsOf, toSafeJson } from './entry.ts';
import { newMessage, publishAtMostOnce } from './messages.ts';

/** In characters of JSON. */
const LONGEST_HEADERS = 16_000;
const LONGEST_SHORT_VALUE = 1000;

type RabbitEvent = readonly [routingKey: string, headers: Fields];

/** Publishes events to `amq.rabbitmq.event` as RabbitMQ's plugin does: an empty body, and all else in headers. */
export class EventExchange implements EventFeed {
  /** How many events a queue has missed since the start. */
  dropped = 0;
  readonly #broker: Broker;
  #alarms: readonly string[] = [];

  constructor(broker: Broker) {
    this.#broker = broker;
    // An alarm may begin in the middle of a write.
    broker.alarms.reasonListeners.add(() => broker.clock.defer(() => this.#announceAlarms()));
  }

  get isBound(): boolean {
    const vhost = this.#broker.vhosts.get(DEFAULT_VHOST);
    return vhost?.isServing === true && vhost.exchanges.get(EVENT_EXCHANGE.name)?.isUnused === false;
  }

  record(event: BrokerEvent): void {
    for (const [routingKey, headers] of rabbitEventsOf(event)) this.publish(routingKey, headers);
  }

  publish(routingKey: string, headers: Fields, passesAlarms = false): void {
    const { clock, cluster, vhosts } = this.#broker;
    const time = Math.floor(wallTime(clock));
    const table = encodeHeaders({ node: cluster.node, ...headers, timestamp_in_ms: time });
    const properties = new Properties().edited({
      [Property.headers]: table,
      [Property.deliveryMode]: Buffer.of(PERSISTENT),
      [Property.timestamp]: Field.timestamp(time).bytes,
    });
    const address = { exchange: EVENT_EXCHANGE.name, routingKey: Buffer.from(routingKey) };
    const message = newMessage({ ...address, properties, body: NO_BYTES }, clock.now());
    if (!publishAtMostOnce(this.#broker, vhosts.get(DEFAULT_VHOST)!, message, passesAlarms)) this.dropped++;
  }

  #announceAlarms(): void {
    const before = this.#alarms;
    const now: readonly string[] = this.#broker.alarms.ownResources;
    this.#alarms = now;
    if (!this.isBound) return;
    for (const source of before) if (!now.includes(source)) this.publish('alarm.cleared', { source }, true);
    for (const source of now) if (!before.includes(source)) this.publish('alarm.set', { source }, true);
  }
}

/** If a client's tables are too large or too deep to be headers, the event has only its short values. */
function encodeHeaders(headers: Fields): Buffer {
  const text = toSafeJson(headers);
  if (text.length <= LONGEST_HEADERS) {
    try {
      const table = tableOfJson(text);
      if (table.length <= LARGEST_PROPERTIES / 2) return table;
    } catch (error) {
      if (!(error instanceof MalformedError)) throw error;
    }
  }
  const short = Object.entries(headers).filter(([, value]) =>
    typeof value === 'string' ? value.length <= LONGEST_SHORT_VALUE : typeof value !== 'object',
  );
  return tableOfJson(toSafeJson(Object.fromEntries(short)));
}

function tableOfJson(json: string): Buffer {
  return encodeTable(tableFromJson(JSON.parse(json) as Record<string, Json>));
}

function rabbitEventsOf(event: BrokerEvent): RabbitEvent[] {
  const { action, actor, fields, outcome, reason } = event;
  if (action === 'login') {
    const headers = { name: actor.user || undefined, connection_type: 'network', peer_host: actor.address };
    const key = `user.authentication.${outcome === 'ok' ? 'success' : 'failure'}`;
    return [[key, { ...headers, protocol: actor.door, error: reason }]];
  }
  if (outcome !== 'ok') return [];
  const { subject, routingKey } = ACTIONS[action];
  const names = ['vhost', ...(subject.match(/(?<={)\w+/g) ?? [])].map((name) => [name, fields[name]]);
  const who = { ...Object.fromEntries(names), user_who_performed_action: actor.user || INTERNAL_USER };
  const headers = { ...factsOf(event), ...who } as Fields;
  const limits = { ...who, name: 'limits', [String(fields.limit)]: headers.value };
  const type = (fields.type as string | undefined) ?? 'classic';
  switch (action) {
    case 'user.set':
      return userEventsOf(fields, who);
    case 'vhost.set':
      return fields.new ? [['vhost.created', headers]] : [];
    case 'vhost.limit.set':
    case 'vhost.limit.clear':
      return [[routingKey!, { ...limits, vhost: fields.name }]];
    case 'user.limit.set':
    case 'user.limit.clear':
      return [[routingKey!, { ...limits, username: fields.name }]];
    case 'queue.declare':
    case 'queue.delete':
      return [[routingKey!, { ...headers, type: `rabbit_${type}_queue` }]];
    case 'topic.create':
      return [['queue.created', { ...who, type: 'rabbit_stream_queue' }]];
    case 'topic.delete':
      return [['queue.deleted', { ...who, type: 'rabbit_stream_queue' }]];
    case 'binding.add':
    case 'binding.remove':
      return [[routingKey!, { ...headers, source_kind: 'exchange' }]];
    default:
      return routingKey === undefined ? [] : [[routingKey, headers]];
  }
}

function userEventsOf({ new: isNew, password_change: change, tags }: Fields, who: Fields): RabbitEvent[] {
  const events: RabbitEvent[] = [];
  if (isNew) events.push(['user.created', who]);
  else if (change !== undefined)
    events.push([`user.password.${change === 'set' ? 'changed' : 'cleared'}`, who]);
  if (tags !== undefined) events.push(['user.tags.set', { ...who, tags }]);
  return events;
}
