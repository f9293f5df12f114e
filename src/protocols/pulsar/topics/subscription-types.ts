import type { DispatchMode } from '../../../delivery/rules.ts';

/** A type's index is Pulsar's number for the type. */
export const SUBSCRIPTION_TYPES = ['Exclusive', 'Shared', 'Failover', 'Key_Shared'] as const;
export type SubscriptionType = (typeof SUBSCRIPTION_TYPES)[number];

export const DISPATCH_OF: Record<SubscriptionType, DispatchMode> = {
  Exclusive: 'exclusive',
  Shared: 'shared',
  Failover: 'failover',
  Key_Shared: 'key-shared',
};

export const SUBSCRIPTION_TYPE_OF: Record<DispatchMode, SubscriptionType> = {
  exclusive: 'Exclusive',
  failover: 'Failover',
  shared: 'Shared',
  fair: 'Shared',
  'key-shared': 'Key_Shared',
};
