// Writes a message of another protocol as a Pulsar entry. docs/reference/pulsar.md has the mapping.
import { type Message, MessageProperty } from '../../../message/message.ts';
import { getU64 } from '../../../support/bytes/bytes.ts';
import { keyFields, propertiesOf, writeEntry } from './entry.ts';
import { PulsarMessage } from './pulsar-message.ts';

/** The properties that Pulsar has no field for. Each becomes a Pulsar property, such as `amqp.content_type`. */
const TEXT_PROPERTIES = [
  ['content_type', MessageProperty.contentType],
  ['content_encoding', MessageProperty.contentEncoding],
  ['correlation_id', MessageProperty.correlationId],
  ['reply_to', MessageProperty.replyTo],
  ['message_id', MessageProperty.messageId],
  ['type', MessageProperty.type],
  ['user_id', MessageProperty.userId],
  ['app_id', MessageProperty.appId],
] as const;

/** The entry that a client gets for a message of any format. `index` picks a message out of a Pulsar batch. */
export function entryFor(message: Message, offset: number, index: number | undefined): Buffer {
  if (!(message instanceof PulsarMessage)) return toEntry(message, offset);
  return index === undefined ? message.clientEntry() : message.entryOf(index);
}

export function toEntry(message: Message, offset: number): Buffer {
  const { format, routingKey, body } = message;
  const properties = propertiesOf(message.headers).filter(({ key }) => key !== 'BCC');
  for (const [name, property] of TEXT_PROPERTIES) {
    const value = message.property(property)?.toString();
    if (value !== undefined) properties.push({ key: `${format.name}.${name}`, value });
  }
  const timestamp = message.property(MessageProperty.timestamp);
  const metadata = {
    producerName: format.name,
    sequenceId: offset,
    publishTime: message.arrivedAt,
    properties,
    uncompressedSize: body.length,
    ...(timestamp && { eventTime: getU64(timestamp, 0) * 1000 }),
    ...(routingKey.length > 0 && keyFields(routingKey)),
  };
  return writeEntry(metadata, body);
}
