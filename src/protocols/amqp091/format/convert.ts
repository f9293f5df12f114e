// Writes a message of another protocol as AMQP 0-9-1. docs/reference/pulsar.md has the mapping.
import { Field } from '../../../message/field-table.ts';
import { type Message, MessageFlag, MessageProperty } from '../../../message/message.ts';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import { AmqpMessage } from './amqp-message.ts';
import { PERSISTENT } from './flags.ts';
import { Property, type PropertyChanges } from './properties.ts';

const LONGEST_SHORT_STRING = 255;
/** Headers travel in one frame, which must fit what clients usually agree to. */
const MOST_HEADER_BYTES = 100_000;
const KEPT_FLAGS = MessageFlag.transient | MessageFlag.hasExpiration | MessageFlag.hasPriority;
const BLANK = new AmqpMessage();

export function toAmqp(message: Message): AmqpMessage {
  return message instanceof AmqpMessage ? message : convert(message);
}

function convert(message: Message): AmqpMessage {
  const { exchange, routingKey, body, flags, priority, expiration } = message;
  const changes: PropertyChanges = {};
  for (const name of Object.values(MessageProperty)) {
    const value = message.property(name);
    if (value !== undefined && value.length <= LONGEST_SHORT_STRING) changes[name] = value;
  }
  changes[Property.deliveryMode] = Buffer.of(flags & MessageFlag.transient ? 1 : PERSISTENT);
  if (priority !== undefined) changes[Property.priority] = Buffer.of(priority);
  if (expiration < Infinity) changes[Property.expiration] = Buffer.from(String(expiration));
  const longKey = routingKey.length > LONGEST_SHORT_STRING ? routingKey : undefined;
  const properties = BLANK.properties.edited(changes, headersThatFit(message, longKey));
  const converted = BLANK.copy({ exchange, routingKey: longKey ? NO_BYTES : routingKey, properties, body });
  converted.flags = flags & KEPT_FLAGS;
  converted.arrivedAt = message.arrivedAt;
  converted.recentDeaths = message.recentDeaths;
  return converted;
}

function headersThatFit({ format, headers }: Message, longKey: Buffer | undefined): Map<string, Field> {
  const wanted = [...headers];
  if (longKey !== undefined) wanted.unshift([`x-${format.name}-key`, Field.text(longKey)]);
  const kept = new Map<string, Field>();
  let [room, omitted] = [MOST_HEADER_BYTES, 0];
  for (const [name, field] of wanted) {
    const size = 6 + Buffer.byteLength(name) + field.bytes.length;
    if (Buffer.byteLength(name) > LONGEST_SHORT_STRING || size > room) omitted++;
    else {
      kept.set(name, field);
      room -= size;
    }
  }
  if (omitted > 0) kept.set(`x-${format.name}-omitted-properties`, Field.integer(omitted));
  return kept;
}
