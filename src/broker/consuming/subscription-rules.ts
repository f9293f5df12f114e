// Turns a subscription's options into the rules that delivery follows.
import { type HashRange, HashRanges } from '../../delivery/dispatchers/hash-ranges.ts';
import { type DispatchMode, PLAIN_RULES, type Rules, type SingleActiveRules } from '../../delivery/rules.ts';
import { Field } from '../../message/field-table.ts';
import { hashKey, NO_KEY } from '../../message/message.ts';
import { compileSelector } from '../../message/selector/selector.ts';
import type { RedeliveryOptions, SubscriptionOptions } from './consume-request.ts';
import type { DeadLetterSettings } from './dead-letters.ts';

const DEFAULT_DELIVERY_LIMIT = 20;
/** The key that Pulsar hashes for a message that has none. */
const HASH_OF_NO_KEY = hashKey('NONE_KEY');

export function subscriptionRules(options: SubscriptionOptions): Rules {
  const { dispatch = 'shared', redelivery, partition, keyRanges } = options;
  const singleActive = singleActiveOf(dispatch, partition);
  return {
    ...PLAIN_RULES,
    ...redeliveryRules(redelivery),
    dispatch,
    singleActive,
    allowsOutOfOrder: options.allowsOutOfOrder,
    filter: withSelector(
      keyRanges === undefined ? filterByValue(options) : filterByKey(keyRanges),
      options.selector,
    ),
    honoursDeliveryTimes: redelivery !== 'never' && singleActive === undefined,
  };
}

export function singleActiveOf(dispatch: DispatchMode, slot?: number): SingleActiveRules | undefined {
  const isSingle = dispatch === 'exclusive' || dispatch === 'failover';
  return isSingle ? { byPriority: true, awaitsCancelled: true, slot } : undefined;
}

export function redeliveryRules(redelivery: SubscriptionOptions['redelivery']): Partial<Rules> {
  if (redelivery === 'never') return { returns: 'forgotten' };
  if (redelivery === 'unlimited') return { returns: 'counted-if-failed' };
  const { deliveryLimit = DEFAULT_DELIVERY_LIMIT, retryType = 'disabled', retryMinMs: minMs } = redelivery;
  const retried = { afterFailure: retryType !== 'returned', afterReturn: retryType !== 'failed' };
  const isDelayed = retryType !== 'disabled' && minMs !== undefined;
  return {
    returns: 'counted',
    deliveryLimit: deliveryLimit < 0 ? Infinity : deliveryLimit,
    retryDelay: isDelayed ? { ...retried, minMs, maxMs: redelivery.retryMaxMs ?? minMs } : undefined,
  };
}

export function deadLetteringOf(redelivery: SubscriptionOptions['redelivery']): DeadLetterSettings {
  const options: RedeliveryOptions = typeof redelivery === 'string' ? {} : redelivery;
  return {
    exchange: options.deadLetterExchange,
    routingKey: options.deadLetterKey,
    atLeastOnce: options.deadLetterStrategy === 'at-least-once',
    holdsPoison: options.deliveryLimit === undefined,
  };
}

function filterByValue({ filter, matchesUnfiltered = false }: SubscriptionOptions): Rules['filter'] {
  if (filter === undefined) return undefined;
  const wanted = new Set([filter].flat().map((value) => Field.text(value).identity));
  // As in RabbitMQ, a message whose value is empty is unfiltered.
  if (matchesUnfiltered) wanted.add(Field.text('').identity);
  return (message) => {
    const value = message.filterValue;
    return value === undefined ? matchesUnfiltered : wanted.has(value.identity);
  };
}

function withSelector(filter: Rules['filter'], selector: string | undefined): Rules['filter'] {
  if (selector === undefined) return filter;
  const selects = compileSelector(selector);
  return filter === undefined ? selects : (message) => filter(message) && selects(message);
}

function filterByKey(hashRanges: readonly HashRange[]): Rules['filter'] {
  const wanted = new HashRanges([{ hashRanges }]);
  return (message) => {
    const hash = message.keyHash(undefined);
    return wanted.ownerOf(hash === NO_KEY ? HASH_OF_NO_KEY : hash) !== undefined;
  };
}
