// Between a frame's headers and a message's properties. docs/reference/stomp.md has the mapping.
import { Field } from '../../../message/field-table.ts';
import { type Message, MessageFlag, MessageProperty } from '../../../message/message.ts';
import { getU64 } from '../../../support/bytes/bytes.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { AmqpMessage } from '../../amqp091/format/amqp-message.ts';
import { PERSISTENT } from '../../amqp091/format/flags.ts';
import { Property, type PropertyChanges } from '../../amqp091/format/properties.ts';
import type { Frame } from '../codec/frame-reader.ts';
import { type Destination, replyDestination } from './destinations.ts';

const LONGEST_SHORT_STRING = 255;
const HIGHEST_PRIORITY = 255;
const BLANK = new AmqpMessage();

const TEXT_PROPERTIES = new Map<string, MessageProperty>([
  ['content-type', MessageProperty.contentType],
  ['content-encoding', MessageProperty.contentEncoding],
  ['correlation-id', MessageProperty.correlationId],
  ['expiration', MessageProperty.expiration],
  ['amqp-message-id', MessageProperty.messageId],
  ['type', MessageProperty.type],
  ['user-id', MessageProperty.userId],
  ['app-id', MessageProperty.appId],
]);

/** These belong to one frame, so they are neither stored with a message nor taken from a message's headers. */
const FRAME_HEADERS = new Set([
  'ack',
  'content-length',
  'destination',
  'message-id',
  'persistent',
  'receipt',
  'redelivered',
  'reply-to',
  'subscription',
  'transaction',
]);

/** The message of a SEND. Its body is still a view of the input. */
export function messageOf(
  { headers, body }: Frame,
  { exchange, key }: Destination,
  replyTo: string | undefined,
): AmqpMessage {
  const properties: PropertyChanges = {};
  const table = new Map<string, Field>();
  for (const [name, value] of headers) {
    const property = TEXT_PROPERTIES.get(name);
    if (property !== undefined) properties[property] = shortString(value, `the header '${name}'`);
    else if (name === 'priority' && isWholeNumber(value)) properties[Property.priority] = priorityOf(value);
    else if (name === 'timestamp' && isWholeNumber(value))
      properties[Property.timestamp] = Field.integer(Number(value)).bytes;
    else if (!FRAME_HEADERS.has(name)) {
      shortString(name, "a header's name");
      table.set(name, Field.text(value));
    }
  }
  if (replyTo !== undefined) properties[Property.replyTo] = shortString(replyTo, "the header 'reply-to'");
  if (headers.get('persistent')?.toLowerCase() === 'true')
    properties[Property.deliveryMode] = Buffer.of(PERSISTENT);
  return BLANK.copy({
    exchange,
    routingKey: Buffer.from(key),
    properties: BLANK.properties.edited(properties, table.size === 0 ? undefined : table),
    body,
  });
}

/** Adds the properties and headers of a message of any protocol to those that a MESSAGE has already. */
export function addHeadersOf(message: Message, headers: Map<string, string>): void {
  const { flags, priority } = message;
  if ((flags & MessageFlag.transient) === 0) headers.set('persistent', 'true');
  if (priority !== undefined) headers.set('priority', String(priority));
  for (const [name, property] of TEXT_PROPERTIES) {
    const value = message.property(property);
    if (value !== undefined) headers.set(name, textOf(new Field('S', value)));
  }
  const replyTo = message.property(MessageProperty.replyTo);
  if (replyTo !== undefined) headers.set('reply-to', replyDestination(replyTo.toString()));
  const timestamp = message.property(MessageProperty.timestamp);
  if (timestamp !== undefined) headers.set('timestamp', String(getU64(timestamp, 0)));
  for (const [name, field] of message.headers) {
    const hasText = !'AFV'.includes(field.tag);
    if (hasText && !headers.has(name) && !FRAME_HEADERS.has(name)) headers.set(name, textOf(field));
  }
}

/** Bytes that are not UTF-8 are in base64. */
function textOf(field: Field): string {
  return String(field.toJSON() as string | number | boolean);
}

function isWholeNumber(text: string): boolean {
  return /^\d{1,15}$/.test(text);
}

function priorityOf(digits: string): Buffer {
  if (Number(digits) <= HIGHEST_PRIORITY) return Buffer.of(Number(digits));
  throw preconditionFailed(`the header 'priority' may be at most ${HIGHEST_PRIORITY}`);
}

function shortString(text: string, subject: string): Buffer {
  const bytes = Buffer.from(text);
  if (bytes.length <= LONGEST_SHORT_STRING) return bytes;
  throw preconditionFailed(`${subject} may have at most ${LONGEST_SHORT_STRING} bytes`);
}
