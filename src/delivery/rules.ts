import type { Message } from '../message/message.ts';
import type { Rate, RateLimit } from './limits/rate-limit.ts';

export const DISPATCH_MODES = ['shared', 'exclusive', 'failover', 'key-shared', 'fair'] as const;
export type DispatchMode = (typeof DISPATCH_MODES)[number];

/** Why a message leaves a subscription without having been acked, in the words of `x-death`. */
export type DiscardReason = 'rejected' | 'expired' | 'maxlen' | 'delivery_limit';

export interface Priorities {
  readonly highest: number;
  /** The priority of a message that sets no priority. */
  readonly usual: number;
}

export interface RetryDelay {
  readonly afterFailure: boolean;
  readonly afterReturn: boolean;
  /** The delay is `minMs` times the failures so far, at least `minMs` and at most `maxMs`. */
  readonly minMs: number;
  readonly maxMs: number;
}

/** How the next consumer takes over in a subscription with a single active consumer. */
export interface SingleActiveRules {
  /** A consumer of higher priority goes first, and displaces the active consumer once that has settled its messages. */
  readonly byPriority: boolean;
  /** Nothing is sent while a cancelled consumer still holds messages, so order is kept across the change. */
  readonly awaitsCancelled: boolean;
  /** Picks among the consumers of top priority, sorted by name, so that a topic's partitions spread over its consumers. */
  readonly slot?: number;
}

/** How fast and how far deliveries may run ahead. */
export interface DispatchRules {
  readonly rate: Rate | undefined;
  /** The rate that all of a stream's subscriptions have together. */
  readonly sharedRate: RateLimit | undefined;
  /** How many messages all consumers together may hold. */
  readonly maxUnacked: number;
  /** Caps the prefetch that a consumer asks for, and replaces a door's default. */
  readonly maxPrefetch: number | undefined;
}

/** All that distinguishes one subscription's behaviour from another's, whatever its protocol or queue type. */
export interface Rules {
  readonly dispatch: DispatchMode;
  /** Set when one consumer is served at a time. */
  readonly singleActive?: SingleActiveRules;
  /** Under key-shared dispatch, keys are not locked, so two consumers may hold messages of one key. */
  readonly allowsOutOfOrder?: boolean;
  /** The header that holds a message's key, in place of the routing key. */
  readonly keyHeader?: Buffer;
  readonly priorities?: Priorities;
  /** Messages that the filter rejects are passed over, as if acked. */
  readonly filter?: (message: Message) => boolean;
  /** A message that names a time for its delivery waits until then. */
  readonly honoursDeliveryTimes?: boolean;
  /** No message is delivered before it has been synced. */
  readonly durableOnly: boolean;

  /** How long after its arrival a message expires. If unset, no message expires. */
  readonly timeToLive?: (message: Message) => number;
  /** Whether `timeToLive` can be finite for a message that has no expiration of its own. */
  readonly allExpire?: boolean;

  readonly maxLength: number;
  readonly maxBytes: number;
  /** At a limit the new message is refused, rather than the head dropped. */
  readonly refusesOverflow?: boolean;
  readonly dispatchLimits?: DispatchRules;

  /** A message that a consumer gives back is forgotten, requeued, or requeued with its attempts counted. */
  readonly returns: 'forgotten' | 'requeued' | 'counted' | 'counted-if-failed';
  /** The failures that a message may have and still be delivered again. */
  readonly deliveryLimit: number;
  readonly retryDelay?: RetryDelay;
}

/** Whether a dispatcher that was made for one set of rules serves the other too. */
export function isSameDispatch(one: Rules, other: Rules): boolean {
  const parts = ['dispatch', 'singleActive', 'keyHeader', 'priorities'] as const;
  return parts.every((part) => JSON.stringify(one[part]) === JSON.stringify(other[part]));
}

/** First in, first out, shared among consumers, with no limits. */
export const PLAIN_RULES: Rules = {
  dispatch: 'shared',
  durableOnly: false,
  maxLength: Infinity,
  maxBytes: Infinity,
  returns: 'requeued',
  deliveryLimit: Infinity,
};

export function keepsOrder({ dispatch, singleActive }: Rules): boolean {
  return dispatch === 'key-shared' || singleActive !== undefined;
}
