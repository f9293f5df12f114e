import { DISPATCH_MODES } from '../../delivery/rules.ts';
// Which arguments each type of queue takes, on declaring and on consuming, and which values.
import type { Properties } from '../../delivery/subscription-properties.ts';
import { Field, type FieldTable } from '../../message/field-table.ts';
import { TEN_YEARS_MS } from '../../support/clock.ts';
import { preconditionFailed } from '../../support/errors.ts';
import { DEAD_LETTER_STRATEGIES, RETRY_TYPES } from '../consuming/consume-request.ts';
import {
  anything,
  boolean,
  type ArgumentCheck,
  checkSameArgument,
  checkSameSetting,
  checkValue,
  exchangeArgument,
  integer,
  oneOf,
  parseAge,
  selector,
  shortName,
  text,
} from './checks.ts';

export const QUEUE_TYPES = ['classic', 'quorum', 'stream'] as const;
export type QueueType = (typeof QUEUE_TYPES)[number];

/** A queue as it was declared. */
export interface QueueDefinition {
  readonly name: string;
  readonly durable: boolean;
  readonly exclusive: boolean;
  readonly autoDelete: boolean;
  readonly arguments: FieldTable;
  /** A stream that a Pulsar client made, which has Pulsar's retention by default. */
  readonly isTopic?: boolean;
  /** The subscriptions that a new partition begins with. They keep what arrives before the consumers have found it. */
  readonly firstSubscriptions?: readonly string[] | undefined;
  /** The properties of each of those subscriptions, if any has some. */
  readonly firstProperties?: readonly Properties[] | undefined;
  /** A queue that a door made for its own use. Neither permissions nor policies apply to such a queue. */
  readonly isInternal?: boolean;
}

/** Where an argument is allowed. `named` stands for a stream's consumer that has `x-subscription`. */
type Scope = QueueType | 'named';
/** `meaning` is for the manual. An argument without a meaning is accepted and has no effect. */
export type ArgumentTable = Record<
  string,
  readonly [scopes: readonly Scope[], check: ArgumentCheck, meaning?: string]
>;

const QUEUES: readonly Scope[] = ['classic', 'quorum'];

const deadLetterKey: ArgumentCheck = (value, all, subject) =>
  text(value, all, subject) ??
  (value.bytes.length > 255 ? '"expected at most 255 bytes"' : undefined) ??
  (all.has('x-dead-letter-exchange') ? undefined : 'routing_key_but_no_dlx_defined');

const dispatch: ArgumentCheck = (value, all, subject) =>
  oneOf(DISPATCH_MODES)(value, all, subject) ??
  (value.asText() === 'key-shared' && all.get('x-single-active-consumer')?.asBoolean()
    ? '"key-shared cannot have a single active consumer"'
    : undefined);

const retryType: ArgumentCheck = (value, all, subject) =>
  oneOf(RETRY_TYPES)(value, all, subject) ??
  (value.asText() === 'disabled' || all.has('x-delayed-retry-min')
    ? undefined
    : '"needs x-delayed-retry-min"');

const queueVersion: ArgumentCheck = (value, all, subject) =>
  integer(0)(value, all, subject) ??
  (['1', '2'].includes(value.toString()) ? undefined : `"unsupported queue version '${value.toString()}'"`);

const leaderLocator = oneOf(
  ['client-local', 'balanced', 'random', 'least-leaders', 'min-masters'],
  'invalid_queue_locator_arg',
);

const maxAge: ArgumentCheck = (value, all, subject) =>
  text(value, all, subject) ?? (parseAge(value.asText()) === undefined ? 'invalid_max_age' : undefined);

const streamOffset: ArgumentCheck = (value) => {
  const word = value.asText();
  const isPosition = word === 'first' || word === 'last' || word === 'next';
  if (isPosition || (parseAge(word) ?? value.asInteger() ?? value.asEpochMs()) !== undefined)
    return undefined;
  return `{invalid_stream_offset_arg,{${value.typeName},${word === undefined ? value.toString() : `<<"${word}">>`}}}`;
};

const streamFilter: ArgumentCheck = (value) =>
  (value.asArray() ?? [value]).every((item) => item.asText() !== undefined)
    ? undefined
    : '"expected a string or an array of strings"';

/** A queue takes these when it is declared, and a named subscription takes them from its consumers. */
// prettier-ignore
const SUBSCRIPTION_ARGUMENTS = {
  'x-dispatch': [[...QUEUES, 'named'], dispatch, 'Who gets the next message: `shared` (the default), `exclusive`, `failover`, `key-shared` or `fair`'],
  'x-dead-letter-exchange': [[...QUEUES, 'named'], exchangeArgument('x-dead-letter-exchange'), 'Where rejected, expired and overflowing messages go'],
  'x-dead-letter-routing-key': [[...QUEUES, 'named'], deadLetterKey, "The routing key of a dead letter, in place of the message's own"],
  'x-dead-letter-strategy': [['quorum', 'named'], oneOf(DEAD_LETTER_STRATEGIES, 'invalid_dlx_strategy'), 'With `at-least-once`, a dead letter waits until its target has room'],
  'x-delivery-limit': [['quorum', 'named'], integer(), 'How often a message may fail before it is dead-lettered (default: 20)'],
  'x-delayed-retry-type': [['quorum', 'named'], retryType, 'Which requeued messages wait before their next delivery: `disabled`, `all`, `failed` or `returned`'],
  'x-delayed-retry-min': [['quorum', 'named'], integer(1, TEN_YEARS_MS), 'The shortest wait before a retry, in milliseconds'],
  'x-delayed-retry-max': [['quorum', 'named'], integer(1, TEN_YEARS_MS), 'The longest wait before a retry, in milliseconds'],
} satisfies ArgumentTable;

// prettier-ignore
export const QUEUE_ARGUMENTS: ArgumentTable = {
  'x-expires': [QUEUES, integer(1, TEN_YEARS_MS), 'Deletes the queue once it has been unused for this many milliseconds'],
  'x-message-ttl': [QUEUES, integer(0, TEN_YEARS_MS), 'How many milliseconds a message may wait'],
  ...SUBSCRIPTION_ARGUMENTS,
  'x-max-length': [QUEUES, integer(0), 'The most messages that may wait'],
  'x-max-length-bytes': [QUEUE_TYPES, integer(0), 'The most bytes that may wait, or that a stream keeps'],
  'x-overflow': [QUEUES, oneOf(['drop-head', 'reject-publish', 'reject-publish-dlx'], 'invalid_overflow'), 'What a full queue does: `drop-head` (the default), `reject-publish` or `reject-publish-dlx`'],
  'x-max-priority': [['classic'], integer(0, 255, 'max_value_exceeded'), 'The highest priority. A quorum queue always has 0 to 31'],
  'x-single-active-consumer': [QUEUES, boolean, 'Delivers to one consumer at a time'],
  'x-consumer-timeout': [['quorum'], integer(0), 'How many milliseconds a consumer may hold a message'],
  'x-key-header': [QUEUE_TYPES, shortName, "The header with a message's key, in place of the routing key"],
  'x-compact': [['stream'], boolean, 'Keeps only the last message of each key'],
  'x-tombstone-age': [['stream'], maxAge, 'How long compaction keeps the deletion of a key (default: `1D`)'],
  'x-catch-all': [QUEUE_TYPES, oneOf(['intended']), 'With `intended`, the doctor accepts that the queue is bound with `#`'],
  'x-max-age': [['stream'], maxAge, 'How long a stream keeps a message, such as `7D` (default: for ever)'],
  'x-local-max-bytes': [['stream'], integer(0), 'With an archive, how many bytes stay local (default: 1 GiB)'],
  'x-local-max-age': [['stream'], maxAge, 'With an archive, how long a message stays local (default: `7D`)'],
  'x-queue-leader-locator': [QUEUE_TYPES, leaderLocator, 'Where a cluster puts a new queue: `client-local` or `balanced`'],

  // These tune RabbitMQ's storage or replicas, and have no effect.
  'x-queue-mode': [['classic'], anything],
  'x-queue-version': [['classic'], queueVersion],
  'x-queue-master-locator': [['classic'], anything],
  'x-max-in-memory-length': [['quorum'], integer(0)],
  'x-max-in-memory-bytes': [['quorum'], integer(0)],
  'x-quorum-initial-group-size': [['quorum'], integer(1)],
  'x-consumer-disconnected-timeout': [['quorum'], integer(0)],
  'x-initial-cluster-size': [['stream'], integer(1)],
  'x-stream-max-segment-size-bytes': [['stream'], integer(0, 3e9)],
  'x-stream-filter-size-bytes': [['stream'], integer(16, 255)],
};

// prettier-ignore
export const ON_CONSUME: ArgumentTable = {
  'x-priority': [[...QUEUES, 'named'], integer(), 'A consumer with a higher priority is served first'],
  'x-consumer-timeout': [['quorum', 'named'], integer(0), 'How many milliseconds a consumer may hold a message'],
  'x-stream-offset': [['stream', 'named'], streamOffset, 'Where to start: `first`, `last`, `next` (the default), an offset, a timestamp, or an age such as `2h`'],
  'x-subscription': [['named'], shortName, 'The name of a cursor that the broker keeps'],
  'x-stream-filter': [['stream', 'named'], streamFilter, 'Only messages whose header `x-stream-filter-value` is one of these values'],
  'x-stream-match-unfiltered': [['stream', 'named'], boolean, 'Also the messages in which that header is missing or empty'],
  'x-selector': [['stream', 'named'], selector, "Only messages that meet an SQL condition, such as `region = 'eu' AND total > 100`"],
};

const ON_CONSUMING_A_STREAM: ArgumentTable = { ...ON_CONSUME, ...SUBSCRIPTION_ARGUMENTS };
/** As in RabbitMQ, a queue's arguments are ignored on its consumers. Only `x-dispatch` is refused, as a likely mistake. */
const ON_CONSUMING_A_QUEUE: ArgumentTable = { ...ON_CONSUME, 'x-dispatch': [[], anything] };

/** The type that the arguments ask for. */
export function queueTypeOf(all: FieldTable, subject: string): QueueType {
  const name = all.get('x-queue-type')?.toString() ?? 'classic';
  checkValue('x-queue-type', oneOf(QUEUE_TYPES, `"unsupported queue type '${name}'"`), all, subject);
  return name as QueueType;
}

/** Adds the virtual host's default type, unless the definition rules it out or a classic queue has the name. */
export function withDefaultType(
  definition: QueueDefinition,
  type: QueueType | undefined,
  existingType: QueueType | undefined,
): QueueDefinition {
  const { durable, exclusive, autoDelete, arguments: all } = definition;
  const isOpen = durable && !exclusive && !autoDelete && !all.has('x-queue-type');
  if (type === undefined || type === 'classic' || !isOpen || existingType === 'classic') return definition;
  return { ...definition, arguments: new Map(all).set('x-queue-type', Field.text(type)) };
}

/** Returns the queue's type. */
export function checkQueueDefinition(
  definition: QueueDefinition,
  isServerNamed: boolean,
  subject: string,
): QueueType {
  const type = queueTypeOf(definition.arguments, subject);
  if (type !== 'classic' && isServerNamed) {
    throw preconditionFailed(`Cannot declare a server-named queue for type rabbit_${type}_queue`);
  }
  checkArguments(QUEUE_ARGUMENTS, type, definition.arguments, subject);
  const faults = {
    'auto-delete': definition.autoDelete,
    'exclusive-owner': definition.exclusive,
    'non-durable': !definition.durable,
  };
  const [fault] = Object.entries(faults).find(([, isThere]) => isThere && type !== 'classic') ?? [];
  if (fault !== undefined) throw preconditionFailed(`invalid property '${fault}' for ${subject}`);
  return type;
}

export function checkSameQueue(received: QueueDefinition, current: QueueDefinition, subject: string): void {
  const type = queueTypeOf(current.arguments, subject);
  if (!current.exclusive) checkSameSetting('durable', received.durable, current.durable, subject);
  checkSameSetting('auto_delete', received.autoDelete, current.autoDelete, subject);
  checkSameSetting('x-queue-type', queueTypeOf(received.arguments, subject), type, subject);
  for (const [name, [scopes, check]] of Object.entries(QUEUE_ARGUMENTS)) {
    const ageOf = ({ arguments: all }: QueueDefinition): unknown => parseAge(all.get(name)?.asText());
    if (!scopes.includes(type) || (check === maxAge && ageOf(received) === ageOf(current))) continue;
    checkSameArgument(name, received.arguments, current.arguments, subject);
  }
}

export function checkConsumerArguments(type: QueueType, all: FieldTable, subject: string): void {
  if (type !== 'stream') return checkArguments(ON_CONSUMING_A_QUEUE, type, all, subject);
  if (all.has('x-subscription')) return checkArguments(ON_CONSUMING_A_STREAM, 'named', all, subject);
  for (const name of Object.keys(SUBSCRIPTION_ARGUMENTS))
    checkValue(name, () => '"needs x-subscription"', all, subject);
  checkArguments(ON_CONSUME, type, all, subject);
}

function checkArguments(table: ArgumentTable, scope: Scope, all: FieldTable, subject: string): void {
  if (all.size === 0) return;
  const known = Object.entries(table).filter(([name]) => all.has(name));
  for (const [name, [scopes, check]] of known)
    if (scopes.includes(scope)) checkValue(name, check, all, subject);
  const [misplaced] = known.find(([, [scopes]]) => !scopes.includes(scope)) ?? [];
  if (misplaced === undefined) return;
  const type = scope === 'named' ? 'stream' : scope;
  throw preconditionFailed(
    `invalid arg '${misplaced}' for ${subject} of queue type rabbit_${type}_queue`,
    misplaced,
  );
}
