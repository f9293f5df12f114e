// Turns a queue's checked arguments into the rules and limits that delivery follows.
import type { CompactionSettings } from '../../delivery/compaction/compactor.ts';
import type { RetentionLimits } from '../../delivery/limits/retention.ts';
import { type DispatchMode, PLAIN_RULES, type Rules } from '../../delivery/rules.ts';
import type { FieldTable } from '../../message/field-table.ts';
import type { LocalLimits } from '../../storage/log/log.ts';
import type { RedeliveryOptions } from '../consuming/consume-request.ts';
import type { DeadLetterSettings } from '../consuming/dead-letters.ts';
import { deadLetteringOf, redeliveryRules, singleActiveOf } from '../consuming/subscription-rules.ts';
import { parseAge } from './checks.ts';

export const DEFAULT_CONSUMER_TIMEOUT_MS = 30 * 60_000;
const DEFAULT_LOCAL_LIMITS = { maxBytes: 1 << 30, maxAgeMs: parseAge('7D')! };
const DEFAULT_TOMBSTONE_AGE_MS = 24 * 60 * 60_000;
const QUORUM_PRIORITIES = { highest: 31, usual: 4 };

/** A 64-bit value is cut to the range in which a number is exact. */
export function integerOf(all: FieldTable, name: string): number | undefined {
  const value = all.get(name)?.asInteger();
  return value && Math.max(Number.MIN_SAFE_INTEGER, Math.min(value, Number.MAX_SAFE_INTEGER));
}

export const textOf = (all: FieldTable, name: string): string | undefined => all.get(name)?.asText();

export function queueRules(type: 'classic' | 'quorum', all: FieldTable): Rules {
  const isQuorum = type === 'quorum';
  const queueTtl = integerOf(all, 'x-message-ttl') ?? Infinity;
  const highest = integerOf(all, 'x-max-priority') ?? 0;
  const isSingleActive = all.get('x-single-active-consumer')?.asBoolean() === true;
  const dispatch = dispatchOf(all) ?? 'shared';
  // V8 gives an object that begins with a spread and then grows a hidden class of its own, which is slow and large.
  return {
    returns: PLAIN_RULES.returns,
    deliveryLimit: PLAIN_RULES.deliveryLimit,
    ...(isQuorum && redeliveryRules(redeliveryOf(all))),
    // One consumer at a time keeps every key in order already.
    dispatch: isSingleActive && dispatch === 'key-shared' ? 'shared' : dispatch,
    singleActive:
      singleActiveOf(dispatch) ??
      (isSingleActive ? { byPriority: isQuorum, awaitsCancelled: false } : undefined),
    keyHeader: all.get('x-key-header')?.bytes,
    priorities: isQuorum ? QUORUM_PRIORITIES : highest > 0 ? { highest, usual: 0 } : undefined,
    durableOnly: isQuorum,
    timeToLive: (message) => Math.min(queueTtl, message.expiration),
    allExpire: queueTtl < Infinity,
    maxLength: integerOf(all, 'x-max-length') ?? Infinity,
    maxBytes: integerOf(all, 'x-max-length-bytes') ?? Infinity,
    refusesOverflow: textOf(all, 'x-overflow')?.startsWith('reject-publish') === true,
  };
}

export function deadLetterSettings(all: FieldTable): DeadLetterSettings {
  return deadLetteringOf(redeliveryOf(all));
}

export function retentionLimits(all: FieldTable): RetentionLimits {
  return {
    maxAgeMs: parseAge(textOf(all, 'x-max-age')) ?? Infinity,
    maxBytes: integerOf(all, 'x-max-length-bytes') ?? Infinity,
  };
}

/** `fallback` has the limits that a stream with no arguments for them takes in place of the defaults. */
export function localLimits(
  all: FieldTable,
  isShortLived: boolean,
  fallback: Partial<LocalLimits>,
): LocalLimits {
  return {
    maxBytes: integerOf(all, 'x-local-max-bytes') ?? fallback.maxBytes ?? DEFAULT_LOCAL_LIMITS.maxBytes,
    maxAgeMs: parseAge(textOf(all, 'x-local-max-age')) ?? fallback.maxAgeMs ?? DEFAULT_LOCAL_LIMITS.maxAgeMs,
    isShortLived,
  };
}

export const isCompacted = (all: FieldTable): boolean => all.get('x-compact')?.asBoolean() === true;

/** Whether a stream's settings say what it keeps. If not, a topic follows Pulsar's retention. */
export function hasOwnRetention(all: FieldTable): boolean {
  const { maxAgeMs, maxBytes } = retentionLimits(all);
  return Math.min(maxAgeMs, maxBytes) < Infinity || isCompacted(all);
}

/** A threshold of 0 is none. */
export function compactionSettings(all: FieldTable, viewThreshold: number): CompactionSettings {
  return {
    keyHeader: all.get('x-key-header')?.bytes,
    compacts: isCompacted(all),
    tombstoneAgeMs: parseAge(textOf(all, 'x-tombstone-age')) ?? DEFAULT_TOMBSTONE_AGE_MS,
    viewThresholdBytes: viewThreshold || Infinity,
  };
}

export function dispatchOf(table: FieldTable): DispatchMode | undefined {
  return textOf(table, 'x-dispatch') as DispatchMode | undefined;
}

export function redeliveryOf(table: FieldTable): RedeliveryOptions {
  return {
    deliveryLimit: integerOf(table, 'x-delivery-limit'),
    retryType: textOf(table, 'x-delayed-retry-type') as RedeliveryOptions['retryType'],
    retryMinMs: integerOf(table, 'x-delayed-retry-min'),
    retryMaxMs: integerOf(table, 'x-delayed-retry-max'),
    deadLetterExchange: textOf(table, 'x-dead-letter-exchange'),
    deadLetterKey: table.get('x-dead-letter-routing-key')?.bytes,
    deadLetterStrategy: textOf(table, 'x-dead-letter-strategy') as RedeliveryOptions['deadLetterStrategy'],
  };
}
