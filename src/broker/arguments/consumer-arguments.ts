// A consumer's options as a table of arguments, the form in which AMQP clients give them and nodes relay them.
import { Field, type FieldTable, tableOf } from '../../message/field-table.ts';
import type {
  ConsumeRequest,
  StartPosition,
  SubscriptionOptions,
  SubscriptionRequest,
} from '../consuming/consume-request.ts';
import { checkSameArgument, checkSameSetting, parseAge } from './checks.ts';
import { checkConsumerArguments, type QueueType } from './queue-arguments.ts';
import { dispatchOf, integerOf, redeliveryOf, textOf } from './settings.ts';

/** The parts of a request that arguments stand for. */
export type ArgumentOptions = Pick<ConsumeRequest, 'priority' | 'timeoutMs' | 'subscription'>;
type Values = Record<string, Field | string | number | boolean | undefined>;

/** Times and ages are capped at this, which no message reaches and which an argument can still express. */
const LONGEST_MS = 1e15;

/** Throws for an argument that a consumer of this queue cannot have, or whose value is not valid. */
export function readConsumerArguments(
  { type, description }: { readonly type: QueueType; readonly description: string },
  table: FieldTable,
): ArgumentOptions {
  checkConsumerArguments(type, table, description);
  return {
    priority: integerOf(table, 'x-priority') ?? 0,
    timeoutMs: integerOf(table, 'x-consumer-timeout'),
    subscription: type === 'stream' ? readSubscription(table) : undefined,
  };
}

/** The inverse of `readConsumerArguments`. Options that no argument stands for, such as `keyRanges`, are left out. */
export function writeConsumerArguments({ priority, timeoutMs, subscription }: ArgumentOptions): FieldTable {
  return toTable({
    'x-priority': priority || undefined,
    'x-consumer-timeout': timeoutMs,
    'x-subscription': subscription?.name || undefined,
    'x-stream-offset': subscription && writePosition(subscription.position),
    ...(subscription && writeOptions(subscription.options)),
  });
}

/** The consumers of a subscription must agree on its dispatch and, if both leave redelivery to the broker, on all else. */
export function checkSameSubscription(
  received: SubscriptionOptions,
  current: SubscriptionOptions,
  subject: string,
): void {
  checkSameSetting('x-dispatch', received.dispatch ?? 'shared', current.dispatch ?? 'shared', subject);
  checkSameSetting(
    'allowOutOfOrderDelivery',
    received.allowsOutOfOrder === true,
    current.allowsOutOfOrder === true,
    subject,
  );
  if (received.redelivery === 'unlimited' || current.redelivery === 'unlimited') return;
  const values = writeOptions(received);
  const [receivedTable, currentTable] = [values, writeOptions(current)].map(toTable);
  for (const name of Object.keys(values))
    if (name !== 'x-dispatch') checkSameArgument(name, receivedTable, currentTable, subject);
}

function readSubscription(table: FieldTable): SubscriptionRequest {
  const name = textOf(table, 'x-subscription') ?? '';
  const filter = table.get('x-stream-filter');
  return {
    name,
    isDurable: name !== '',
    position: readPosition(table),
    options: {
      dispatch: dispatchOf(table),
      redelivery: name === '' ? 'never' : redeliveryOf(table),
      filter: filter?.asArray()?.map(({ bytes }) => bytes) ?? filter?.bytes,
      matchesUnfiltered: table.get('x-stream-match-unfiltered')?.asBoolean(),
      selector: textOf(table, 'x-selector'),
    },
  };
}

function writeOptions({
  dispatch,
  redelivery,
  filter,
  matchesUnfiltered,
  selector,
}: SubscriptionOptions): Values {
  const options = typeof redelivery === 'string' ? {} : redelivery;
  return {
    'x-dispatch': dispatch,
    'x-dead-letter-exchange': options.deadLetterExchange,
    'x-dead-letter-routing-key': options.deadLetterKey && Field.text(options.deadLetterKey),
    'x-dead-letter-strategy': options.deadLetterStrategy,
    'x-delivery-limit': options.deliveryLimit,
    'x-delayed-retry-type': options.retryType,
    'x-delayed-retry-min': options.retryMinMs,
    'x-delayed-retry-max': options.retryMaxMs,
    'x-stream-filter': Array.isArray(filter)
      ? Field.array(filter.map((value) => Field.text(value)))
      : filter && Field.text(filter),
    'x-stream-match-unfiltered': matchesUnfiltered,
    'x-selector': selector,
  };
}

function readPosition(table: FieldTable): StartPosition {
  const [offset, word] = [integerOf(table, 'x-stream-offset'), textOf(table, 'x-stream-offset')];
  const [time, ageMs] = [table.get('x-stream-offset')?.asEpochMs(), parseAge(word)];
  if (offset !== undefined) return { offset };
  if (time !== undefined) return { time: Math.min(time, LONGEST_MS) };
  if (ageMs !== undefined) return { ageMs: Math.min(ageMs, LONGEST_MS) };
  return word === 'first' || word === 'last' ? word : 'next';
}

function writePosition(position: StartPosition): Field | string | number {
  if (typeof position === 'string') return position;
  if ('offset' in position) return position.offset;
  return 'time' in position ? Field.timestamp(position.time) : `${Math.ceil(position.ageMs / 1000)}s`;
}

function toTable(values: Values): FieldTable {
  return tableOf(
    Object.fromEntries(
      Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])),
    ),
  );
}
