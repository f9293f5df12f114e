// Writes a message of another protocol as MQTT. docs/reference/mqtt.md has the mapping.
import type { Field } from '../../../message/field-table.ts';
import { type Message, MessageFlag, MessageProperty } from '../../../message/message.ts';
import { isText } from '../codec/packets.ts';
import { encodeProperties, type Properties } from '../codec/properties.ts';
import { MOST_PROPERTY_BYTES } from '../limits.ts';
import { CORRELATION_HEADER, MqttMessage, RESPONSE_TOPIC_HEADER } from './mqtt-message.ts';
import { keyWithValidTopic, swapSeparators } from './topics.ts';

/** Each of the content type, the response topic and the correlation data is left out if it is larger than this. */
const LARGEST_PROPERTY = 8 << 10;
/** A user property's id, and the sizes of its name and value. */
const PAIR_OVERHEAD = 5;
const OMITTED_PROPERTY = 'x-omitted-properties';

/** The result is valid for as long as `message` is. */
export function toMqtt(message: Message): MqttMessage {
  return message instanceof MqttMessage && message.hasOwnKey ? message : convert(message);
}

function convert(message: Message): MqttMessage {
  const { body, expiration, flags } = message;
  const isMqtt = message instanceof MqttMessage;
  const key = keyWithValidTopic(message.routingKey);
  const converted = new MqttMessage();
  converted.pointKey(key, 0, key.length);
  converted.pointBody(body, 0, body.length);
  converted.setProperties(isMqtt ? message.properties : propertiesOf(message));
  converted.qos = isMqtt ? message.qos : flags & MessageFlag.transient ? 0 : 1;
  converted.expirySeconds = expiration < Infinity ? Math.max(1, Math.ceil(expiration / 1000)) : 0;
  converted.arrivedAt = message.arrivedAt;
  converted.admit();
  return converted;
}

function propertiesOf(message: Message): Properties {
  const headers = new Map(message.headers);
  const take = (name: string): Buffer | undefined => {
    const value = small(headers.get(name)?.asKey());
    if (value !== undefined) headers.delete(name);
    return value;
  };
  const replyKey = take(RESPONSE_TOPIC_HEADER);
  const properties = {
    contentType: textOf(small(message.property(MessageProperty.contentType))),
    responseTopic: replyKey && swapSeparators(keyWithValidTopic(replyKey).toString()),
    correlationData: small(message.property(MessageProperty.correlationId)) ?? take(CORRELATION_HEADER),
  };
  return { ...properties, user: pairsThatFit(headers, encodeProperties(properties).length) };
}

function pairsThatFit(headers: ReadonlyMap<string, Field>, usedBytes: number): [string, string][] {
  const pairs: [string, string][] = [];
  let room = MOST_PROPERTY_BYTES - usedBytes - 2 * (PAIR_OVERHEAD + OMITTED_PROPERTY.length);
  for (const [name, field] of headers) {
    const value = 'AFV'.includes(field.tag)
      ? undefined
      : textOf('Sx'.includes(field.tag) ? field.bytes : scalarOf(field));
    const size = PAIR_OVERHEAD + Buffer.byteLength(name) + Buffer.byteLength(value ?? '');
    if (value === undefined || size > room || name.includes('\0')) continue;
    pairs.push([name, value]);
    room -= size;
  }
  if (pairs.length < headers.size) pairs.push([OMITTED_PROPERTY, String(headers.size - pairs.length)]);
  return pairs;
}

const scalarOf = (field: Field): Buffer => Buffer.from(String(field.toJSON() as string | number | boolean));

const small = (bytes: Buffer | undefined): Buffer | undefined =>
  bytes !== undefined && bytes.length <= LARGEST_PROPERTY ? bytes : undefined;

const textOf = (bytes: Buffer | undefined): string | undefined =>
  bytes !== undefined && isText(bytes) ? bytes.toString() : undefined;
