// The broker refuses a conflicting consumer in terms that suit every protocol. Pulsar's users look for Pulsar's words.
import type { SubscriptionRequest } from '../../../broker/consuming/consume-request.ts';
import type { Consumer, ConsumerOptions } from '../../../delivery/consumer.ts';
import type { HashRange } from '../../../delivery/dispatchers/hash-ranges.ts';
import type { Stream } from '../../../delivery/stream.ts';
import { SUBSCRIPTION_TYPE_OF } from '../topics/subscription-types.ts';
import { PulsarError, ServerError } from './errors.ts';

/** The refusal that Pulsar has for a consumer that does not fit its subscription, if this consumer does not. */
export function findConflict(
  stream: Stream,
  { name, isDurable, options }: SubscriptionRequest,
  { hashRanges }: ConsumerOptions,
): PulsarError | undefined {
  const cursor = stream.find(name);
  if (cursor === undefined) return undefined;
  if (cursor.isDurable !== isDurable) {
    const kind = cursor.isDurable ? 'Durable' : 'NonDurable';
    return new PulsarError(ServerError.notAllowed, `${kind} subscription with the same name already exists.`);
  }
  const open = stream.subscriptions.get(cursor);
  if (open === undefined || open.isIdle) return undefined;
  const { dispatch, allowsOutOfOrder = false } = open.rules;
  const consumers = [...open.consumers];
  if (dispatch !== options.dispatch) return differs(`its type is ${SUBSCRIPTION_TYPE_OF[dispatch]}`);
  if (dispatch === 'exclusive')
    return new PulsarError(ServerError.consumerBusy, 'Exclusive consumer is already connected');
  if (allowsOutOfOrder !== (options.allowsOutOfOrder ?? false))
    return differs(`it ${allowsOutOfOrder ? 'allows' : 'does not allow'} out of order delivery`);
  if (consumers.some((other) => (other.hashRanges === undefined) !== (hashRanges === undefined)))
    return differs(`its key_shared mode is ${hashRanges === undefined ? 'STICKY' : 'AUTO_SPLIT'}`);
  const rival = findRival(consumers, hashRanges);
  return rival && new PulsarError(ServerError.consumerAssign, `Range conflict with consumer '${rival.name}'`);
}

function differs(detail: string): PulsarError {
  return new PulsarError(ServerError.consumerBusy, `Subscription is of different type: ${detail}`);
}

/** No two of the consumers' own ranges overlap, nor do two of the wanted ranges. */
function findRival(consumers: readonly Consumer[], wanted: readonly HashRange[] = []): Consumer | undefined {
  const taken = consumers.flatMap((owner) => owner.hashRanges?.map((range) => ({ ...range, owner })) ?? []);
  const all: (HashRange & { owner?: Consumer })[] = [...taken, ...wanted].sort((a, b) => a.start - b.start);
  const at = all.findIndex(({ start }, index) => index > 0 && start <= all[index - 1].end);
  return at < 0 ? undefined : (all[at].owner ?? all[at - 1].owner);
}
