// The series of held messages, findings, contracts and the census. After a change, run `npm run docs`.
import type { LabelledFigures, RoutingState } from './routing-state.ts';
import { counter, gauge, type Sample, type Series } from './series.ts';

// prettier-ignore
export const ROUTING_SERIES: readonly Series<RoutingState>[] = [
  gauge('keyway_held_messages', 'Messages that are held', ({ held }) => each(held, 'messages')),
  gauge('keyway_held_bytes', 'The stored size of held messages', ({ held }) => each(held, 'bytes')),
  counter('keyway_held_evicted_total', 'Held messages that the budget took', ({ held }) => each(held, 'evicted')),
  gauge('keyway_held_unexpected_messages', 'Held messages, less unheard broadcasts and keys that a rebind listed as dropped', ({ held }) => each(held, 'unexpected')),
  counter('keyway_held_unexpected_evicted_total', 'Unexpected held messages that the budget took', ({ held }) => each(held, 'evictedUnexpected')),
  counter('keyway_held_expired_total', 'Held messages that a replay or an undo discarded, as their expiration had passed', ({ held }) => each(held, 'expired')),
  gauge('keyway_findings', "The doctor's findings", ({ findings }) => findings),
  counter('keyway_contract_breaches_total', "Messages whose key is outside their exchange's contract", ({ breaches }) => breaches),
  gauge('keyway_exchange_messages_per_second', 'Messages through an exchange, over the last minute', ({ exchanges }) => each(exchanges, 'messages')),
  gauge('keyway_exchange_bytes_per_second', 'Bytes of bodies through an exchange, over the last minute', ({ exchanges }) => each(exchanges, 'bytes')),
  gauge('keyway_exchange_untagged_per_second', 'Messages with an empty routing key, over the last minute', ({ exchanges }) => each(exchanges, 'untagged')),
  gauge('keyway_exchange_unroutable_per_second', 'Messages that reached no queue, over the last minute', ({ exchanges }) => each(exchanges, 'unroutable')),
  gauge('keyway_exchange_keys', 'Routing keys and shapes seen in the last minute', ({ exchanges }) => each(exchanges, 'keys')),
];

function each<Name extends string>(rows: readonly LabelledFigures<NoInfer<Name>>[], figure: Name): Sample[] {
  return rows.map((row) => [row.labels, row[figure]]);
}
