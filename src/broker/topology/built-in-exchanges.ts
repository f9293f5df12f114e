import { EMPTY_TABLE } from '../../message/field-table.ts';
import type { Matcher } from '../../routing/matcher.ts';
import { Route } from '../../routing/route.ts';
import type { BytesMap } from '../../support/bytes/bytes-map.ts';
import { DEFAULT_VHOST } from '../../support/pulsar-names.ts';
import type { Queue } from '../queues/queue.ts';
import { Exchange, type ExchangeDefinition } from './exchange.ts';

const BUILT_IN = { durable: true, autoDelete: false, internal: false, arguments: EMPTY_TABLE };

/** The exchange that every MQTT message passes through. */
export const TOPIC_EXCHANGE = 'amq.topic';
/** Keeps the last retained message of each of that exchange's topics, by compaction. Only MQTT's door writes to it. */
export const RETAINED_STREAM = 'amq.mqtt.retained';

export const TRACE_EXCHANGE = 'amq.rabbitmq.trace';

/** In the default virtual host. It is made at its first use and stored like any other, so that a node of any level knows it. */
export const EVENT_EXCHANGE: ExchangeDefinition = {
  ...BUILT_IN,
  name: 'amq.rabbitmq.event',
  type: 'topic',
  internal: true,
};

export const isEventExchange = (vhost: string, name: string): boolean =>
  name === EVENT_EXCHANGE.name && vhost === DEFAULT_VHOST;

/** The exchanges that every virtual host has, beside the default exchange. */
export const PREDECLARED: readonly ExchangeDefinition[] = Object.entries({
  'amq.direct': 'direct',
  'amq.fanout': 'fanout',
  'amq.topic': 'topic',
  'amq.headers': 'headers',
  'amq.match': 'headers',
  [TRACE_EXCHANGE]: 'topic',
}).map(([name, type]) => ({ ...BUILT_IN, name, type, internal: name === TRACE_EXCHANGE }));

/** The default exchange has no bindings, and takes a routing key for the name of a queue. */
export function createDefaultExchange(description: string, queues: BytesMap<Queue>): Exchange {
  const byQueueName: Matcher = {
    add: () => {},
    remove: () => {},
    match(key, start, end) {
      const queue = queues.find(key, start, end);
      // With the stream's name in `BCC`, a message of any key would displace that topic's retained message.
      return queue === undefined || queue.name === RETAINED_STREAM ? Route.NOWHERE : queue.route;
    },
  };
  return new Exchange({ ...BUILT_IN, name: '', type: 'direct' }, description, byQueueName);
}
