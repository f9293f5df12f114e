// Counts as RabbitMQ's API shows them: each `x` has `x_details: {rate}` beside it.
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Counters } from '../../../broker/statistics.ts';

export const DELIVERY_COUNTERS = [
  'deliver',
  'deliver_no_ack',
  'get',
  'get_no_ack',
  'get_empty',
  'deliver_get',
  'ack',
  'redeliver',
] as const;
export const MESSAGE_COUNTERS = [
  'publish',
  'confirm',
  'drop_unroutable',
  'return_unroutable',
  ...DELIVERY_COUNTERS,
] as const;

export const OCTET_COUNTERS = ['recv_oct', 'send_oct'] as const;
export const CLIENT_CHURN = [
  'connection_created',
  'connection_closed',
  'channel_created',
  'channel_closed',
] as const;
export const QUEUE_CHURN = ['queue_declared', 'queue_created', 'queue_deleted'] as const;

export const DEPTHS_WITH_DETAILS = ['messages', 'messages_ready', 'messages_unacknowledged'] as const;

// Shared between rows, since garbage collection is most of what a long list costs other clients.
const DETAILS_NAMES: Partial<Record<string, string>> = {};
const ZERO_RATE = { rate: 0 };

type WithRates<Name extends string> = Record<Name, number> & Record<`${Name}_details`, { rate: number }>;

export function withRates<Name extends string>(
  names: readonly Name[],
  counters: Counters,
  rates: Counters,
): WithRates<Name> {
  const fields: Record<string, unknown> = {};
  for (const name of names) {
    fields[name] = counters[name] ?? 0;
    fields[(DETAILS_NAMES[name] ??= `${name}_details`)] =
      name in rates ? { rate: Math.round(10 * rates[name]) / 10 } : ZERO_RATE;
  }
  return fields as WithRates<Name>;
}

export type QueueDepth = ReturnType<typeof sumDepths>;

/** The sum of the queues' accounts. */
export function sumDepths(queues: Iterable<Queue>) {
  const depth = {
    messages: 0,
    messages_ready: 0,
    messages_unacknowledged: 0,
    messages_delayed: 0,
    messages_dlx: 0,
  };
  for (const { account } of queues) {
    depth.messages += account.total;
    depth.messages_ready += account.ready;
    depth.messages_unacknowledged += account.unacked;
    depth.messages_delayed += account.delayed;
    depth.messages_dlx += account.deadLettering;
  }
  return depth;
}

export function depthFields(depth: QueueDepth, rates: Counters) {
  return Object.assign(withRates(DEPTHS_WITH_DETAILS, depth, rates), depth);
}
