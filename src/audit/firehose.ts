import type { Broker } from '../broker/broker.ts';
import { originalExchangeOf } from '../broker/consuming/deaths.ts';
import type { Firehose, TracedClient } from '../broker/events/events.ts';
import { EVENT_EXCHANGE, TRACE_EXCHANGE } from '../broker/topology/built-in-exchanges.ts';
import { encodeTable, Field, tableOf } from '../message/field-table.ts';
import type { Message } from '../message/message.ts';
import { toAmqp } from '../protocols/amqp091/format/convert.ts';
import { LARGEST_PROPERTIES, Properties, Property } from '../protocols/amqp091/format/properties.ts';
import { newMessage, publishAtMostOnce } from './messages.ts';

const LONGEST_KEY_BYTES = 255;
/** Tracing a copy would never end, and events are not for everyone who may read the firehose. */
const UNTRACED = new Set([TRACE_EXCHANGE, EVENT_EXCHANGE.name]);

/** Copies what is published and delivered in a virtual host to its `amq.rabbitmq.trace`, in RabbitMQ's form. */
export class TraceExchange implements Firehose {
  /** How many copies a queue has missed since the start. */
  dropped = 0;
  readonly #broker: Broker;

  constructor(broker: Broker) {
    this.#broker = broker;
  }

  published(client: TracedClient, message: Message, queues: readonly string[]): void {
    const routed = Field.array(queues.map((name) => Field.text(name)));
    this.#trace(client, message, `publish.${message.exchange}`, { routed_queues: routed });
  }

  delivered(client: TracedClient, message: Message, queue: string, isRedelivered: boolean): void {
    this.#trace(client, message, `deliver.${queue}`, { redelivered: int32(Number(isRedelivered)) });
  }

  #trace(client: TracedClient, original: Message, key: string, more: Record<string, Field>): void {
    const { vhosts, cluster, clock } = this.#broker;
    const vhost = vhosts.get(client.vhost);
    if (vhost?.exchanges.get(TRACE_EXCHANGE)?.isUnused !== false) return;
    if (UNTRACED.has(originalExchangeOf(original))) return;
    const message = toAmqp(original);
    const keys = [message.routingKey, ...message.visibleOtherKeys].map((each) => Field.text(each));
    const usual = {
      ...client,
      channel: int32(client.channel),
      node: cluster.node,
      exchange_name: message.exchange,
    };
    const large = {
      ...more,
      routing_keys: Field.array(keys),
      properties: tableOfProperties(message.properties),
    };
    const encode = (headers: Parameters<typeof tableOf>[0]): Buffer =>
      new Properties().edited({ [Property.headers]: encodeTable(tableOf(headers)) });
    const whole = encode({ ...usual, ...large });
    const parts = {
      exchange: TRACE_EXCHANGE,
      routingKey: Buffer.from(key).subarray(0, LONGEST_KEY_BYTES),
      // Properties travel in one frame, which the original's may have filled.
      properties: whole.length <= LARGEST_PROPERTIES ? whole : encode(usual),
      body: message.body,
    };
    if (!publishAtMostOnce(this.#broker, vhost, newMessage(parts, clock.now()))) this.dropped++;
  }
}

function tableOfProperties(properties: Properties): Field {
  const table = new Map<string, Field>();
  for (const [name, property] of Object.entries(Property)) {
    if (properties.has(property))
      table.set(
        name.replaceAll(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
        fieldOf(properties, property),
      );
  }
  return Field.table(table);
}

function fieldOf(properties: Properties, property: Property): Field {
  if (property === Property.headers)
    return Field.table(new Map([...properties.headers].filter(([name]) => name !== 'BCC')));
  if (property === Property.timestamp) return new Field('l', properties.raw(property)!);
  if (property === Property.deliveryMode || property === Property.priority)
    return int32(properties.number(property)!);
  return Field.text(properties.raw(property)!);
}

function int32(value: number): Field {
  const bytes = Buffer.alloc(4);
  bytes.writeInt32BE(value);
  return new Field('I', bytes);
}
