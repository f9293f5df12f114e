import type { ConsumerOptions } from '../../delivery/consumer.ts';
import type { HashRange } from '../../delivery/dispatchers/hash-ranges.ts';
import type { DispatchMode } from '../../delivery/rules.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
// What a consumer asks for, whatever its protocol. These are plain data; an absent option has its default.
import type { Properties } from '../../delivery/subscription-properties.ts';

export interface ConsumeRequest extends ConsumerOptions {
  /** Whether any limit, the consumer's own or a shared one, bounds what the consumer holds unacked. */
  readonly isBounded: boolean;
  /** The client asks for each message with a credit, so a stream cannot flood it even if it sends no acks. */
  readonly takesCredit?: boolean;
  /** How long the consumer may hold a message, in place of the queue's timeout. The door enforces it. */
  readonly timeoutMs?: number;
  /** Required for a stream, and absent for other queues. */
  readonly subscription?: SubscriptionRequest;
}

export type StartPosition = StreamPosition | { readonly ageMs: number };

export interface CursorRequest {
  /** Empty for a passing reader, which no other consumer can join. */
  readonly name: string;
  readonly isDurable: boolean;
  /** Where the cursor begins, if it is new. */
  readonly position: StartPosition;
  /** Asks for the stream's compacted view, in place of its whole history. */
  readonly readsCompacted?: boolean;
  /** For a durable cursor that is new. */
  readonly properties?: Properties;
}

export interface SubscriptionRequest extends CursorRequest {
  /** The first consumer of an idle subscription sets these, and later consumers must agree. */
  readonly options: SubscriptionOptions;
}

export interface SubscriptionOptions {
  readonly dispatch?: DispatchMode;
  /**
   * What becomes of a message that a consumer gives back. With `never` it is forgotten. With `unlimited` it always
   * comes again, for clients that count the deliveries and send their own dead letters.
   */
  readonly redelivery: 'never' | 'unlimited' | RedeliveryOptions;
  /** Delivers only the messages whose filter value is this one, or among these. */
  readonly filter?: Buffer | Buffer[];
  /** Also delivers the messages that have no filter value. */
  readonly matchesUnfiltered?: boolean;
  /** Delivers only the messages that meet this SQL condition. */
  readonly selector?: string;
  /** Delivers only the messages whose keys hash into these ranges. */
  readonly keyRanges?: readonly HashRange[];
  /** Under key-shared dispatch, a key that moves goes to its new owner without waiting for the old owner's acks. */
  readonly allowsOutOfOrder?: boolean;
  /** Chooses among a failover subscription's consumers, so that a topic's partitions spread over them. */
  readonly partition?: number;
}

export const RETRY_TYPES = ['disabled', 'all', 'failed', 'returned'] as const;
export const DEAD_LETTER_STRATEGIES = ['at-most-once', 'at-least-once'] as const;

/** How the broker retries a message, and where the message goes when the broker gives up. */
export interface RedeliveryOptions {
  /** Negative for no limit. */
  readonly deliveryLimit?: number;
  readonly retryType?: (typeof RETRY_TYPES)[number];
  readonly retryMinMs?: number;
  readonly retryMaxMs?: number;
  readonly deadLetterExchange?: string;
  readonly deadLetterKey?: Buffer;
  readonly deadLetterStrategy?: (typeof DEAD_LETTER_STRATEGIES)[number];
}
