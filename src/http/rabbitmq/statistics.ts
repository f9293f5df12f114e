// Counts as RabbitMQ's API shows them: each `x` has `x_details: {rate}` beside it.
import type { Queue } from '../../broker/queues/queue.ts';
import type { Counters } from '../../broker/statistics.ts';

export const DELIVERY_COUNTERS = [
  'deliver',
  'deliver_no_ack',
  'get',
  'get_no_ack',
  'get_empty',
  'deliver_get',
  'ack',
  'redeliver',
];
export const MESSAGE_COUNTERS = [
  'publish',
  'confirm',
  'drop_unroutable',
  'return_unroutable',
  ...DELIVERY_COUNTERS,
];

// Shared, since what a long list costs other clients is mostly the collection of its garbage.
const DETAILS_NAMES: Partial<Record<string, string>> = {};
const STILL = { rate: 0 };

export function withRates(
  names: readonly string[],
  counters: Counters,
  rates: Counters,
): Record<string, unknown> {
  const fields: Record<string, unknown> = {};
  for (const name of names) {
    fields[name] = counters[name] ?? 0;
    fields[(DETAILS_NAMES[name] ??= `${name}_details`)] =
      name in rates ? { rate: Math.round(10 * rates[name]) / 10 } : STILL;
  }
  return fields;
}

/** What a stream's readers hold is among what it keeps, so it is not added again. */
export function depthOf(queues: Iterable<Queue>): Counters {
  const depth = { messages: 0, messages_ready: 0, messages_unacknowledged: 0 };
  for (const { type, messageCount, unackedCount } of queues) {
    depth.messages += type === 'stream' ? messageCount : messageCount + unackedCount;
    depth.messages_ready += messageCount;
    depth.messages_unacknowledged += unackedCount;
  }
  return depth;
}

/** How fast a depth changes is not measured, but some clients cannot do without the field. */
export function depthFields(depth: Counters): Record<string, unknown> {
  return withRates(Object.keys(depth), depth, {});
}
