// Writes a message of another protocol as AMQP 1.0. docs/reference/amqp-1.0.md has the mapping.
import { type Message, MessageFlag, MessageProperty } from '../../../message/message.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { Code, countValues, MOST_VALUES } from '../codec/types.ts';
import { type Entry, Value } from '../codec/value.ts';
import { queueAddress } from './addresses.ts';
import { Amqp10Message, ENCODED_BODY, encodeAddress, LONGEST_KEY } from './amqp10-message.ts';
import { textOrBinary } from './fields.ts';
import { annotationsFor, applicationPropertiesFor, BASIC_TYPE } from './headers.ts';
import { LARGEST_METADATA, LONGEST_TTL, PropertyField, Sections } from './sections.ts';

const KEPT_FLAGS = MessageFlag.transient | MessageFlag.hasExpiration | MessageFlag.hasPriority;
/** Leaves room for the header, the properties and the note of what was left out. */
const MOST_ENTRY_BYTES = LARGEST_METADATA - (16 << 10);
/** Leaves room for the map itself, and for that note. */
const MOST_ENTRY_VALUES = MOST_VALUES - 3;
const UUID_URN = /^urn:uuid:[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** The result's sections are well formed. Its address is not among them: `writeEnvelope` adds that. */
export function toAmqp10(message: Message): Amqp10Message {
  return message instanceof Amqp10Message && message.sections.locate().fault === undefined
    ? message
    : convert(message);
}

function convert(message: Message): Amqp10Message {
  const { exchange, body, flags, priority, expiration, headers, format } = message;
  const writer = new ByteWriter();
  writer.reserve(body.length + 256);
  const write = (descriptor: number, content: Value): unknown =>
    content.describedAs(descriptor).writeTo(writer);

  const isDurable = (flags & MessageFlag.transient) === 0;
  const ttl = expiration < Infinity ? Value.uint(Math.min(expiration, LONGEST_TTL)) : undefined;
  const rank = priority === undefined ? undefined : Value.ubyte(priority);
  write(Descriptor.header, Value.list([Value.boolean(isDurable), rank, ttl]));

  const type = message.property(MessageProperty.type);
  const wanted = [annotationsFor(headers, message), applicationPropertiesFor(headers)];
  if (type !== undefined) wanted[0].unshift([Value.symbol(BASIC_TYPE), textOrBinary(type)]);
  const [annotations, applicationProperties] = entriesThatFit(wanted, `x-${format.name}-omitted-properties`);
  if (annotations.length > 0) write(Descriptor.messageAnnotations, Value.map(annotations));
  const properties = propertiesOf(message);
  if (properties.length > 0) write(Descriptor.properties, Value.list(properties));
  if (applicationProperties.length > 0)
    write(Descriptor.applicationProperties, Value.map(applicationProperties));
  if (type?.equals(ENCODED_BODY) && isEncodedBody(body)) writer.bytes(body);
  else write(Descriptor.data, Value.binary(body));

  // The key is sent as a string, and a client cannot decode a message with a string that is not UTF-8.
  const routingKey = Buffer.from(message.routingKey.toString());
  const converted = new Amqp10Message();
  converted.pointAddress(encodeAddress(exchange, routingKey.length > LONGEST_KEY ? NO_BYTES : routingKey), 0);
  converted.sections.point(writer.buffer, 0, writer.length);
  converted.flags = flags & KEPT_FLAGS;
  converted.arrivedAt = message.arrivedAt;
  return converted;
}

/** Gives the groups without the entries that are too large, too many or too deep, which the first group then counts under `note`. */
function entriesThatFit(groups: Entry[][], note: string): Entry[][] {
  let [room, valuesLeft, omitted] = [MOST_ENTRY_BYTES, MOST_ENTRY_VALUES, 0];
  const fits = ([key, value]: Entry): boolean => {
    const size = 10 + key.bytes.length + value.bytes.length;
    const values = size <= room ? valuesInEntry(value) : Infinity;
    if (values > valuesLeft) {
      omitted++;
      return false;
    }
    room -= size;
    valuesLeft -= values;
    return true;
  };
  const kept = groups.map((entries) => entries.filter(fits));
  if (omitted > 0) kept[0].push([Value.symbol(note), Value.long(omitted)]);
  return kept;
}

/** Counts the entry's key too. Gives Infinity for a value that is past a limit once it is inside a map. */
function valuesInEntry(value: Value): number {
  try {
    return value.code < Code.list8 ? 2 : countValues(Value.list([value]).encode());
  } catch {
    return Infinity;
  }
}

function propertiesOf(message: Message): (Value | undefined)[] {
  const fields: (Value | undefined)[] = [];
  const set = (
    field: keyof typeof PropertyField,
    name: MessageProperty,
    toValue: (bytes: Buffer) => Value,
  ): void => {
    const bytes = message.property(name);
    if (bytes !== undefined) fields[PropertyField[field]] = toValue(bytes);
  };
  set('message-id', MessageProperty.messageId, idOf);
  set('user-id', MessageProperty.userId, (bytes) => Value.binary(bytes));
  set('reply-to', MessageProperty.replyTo, (bytes) => Value.string(queueAddress(bytes.toString())));
  set('correlation-id', MessageProperty.correlationId, idOf);
  set('content-type', MessageProperty.contentType, (bytes) => Value.symbol(bytes));
  set('content-encoding', MessageProperty.contentEncoding, (bytes) => Value.symbol(bytes));
  set('creation-time', MessageProperty.timestamp, (bytes) =>
    Value.timestamp(bytes.readBigUInt64BE() * 1000n),
  );
  set('group-id', MessageProperty.appId, (bytes) => Value.string(bytes.toString()));
  return fields;
}

function idOf(bytes: Buffer): Value {
  const text = bytes.toString('latin1');
  if (!UUID_URN.test(text)) return textOrBinary(bytes);
  return new Value(Code.uuid, Buffer.from(text.slice('urn:uuid:'.length).replaceAll('-', ''), 'hex'));
}

function isEncodedBody(body: Buffer): boolean {
  const sections = new Sections();
  sections.point(body, 0, body.length);
  return body.length > 0 && sections.locate().fault === undefined && sections.bodyStart === 0;
}
