// Deduplication by producer. A note on the log holds the highest sequence id of each producer's name.
import type { Log } from '../../storage/log/log.ts';

/** -1 if the log has no sequence id from that producer. */
export function lastSequenceOf(log: Log, producer: string): bigint {
  return BigInt(log.note(producer) ?? -1);
}

/**
 * True if the producer has already sent the sequence id `first`. Otherwise records `last`, if given, and the caller must
 * append the message in this turn, so that the two become durable together.
 */
export function isDuplicate(log: Log, producer: string, first: bigint, last: bigint | undefined): boolean {
  if (first <= lastSequenceOf(log, producer)) return true;
  if (last !== undefined) recordSequence(log, producer, last);
  return false;
}

/** Like `recordSequence`, but never lowers the producer's sequence id. */
export function raiseSequence(log: Log, producer: string, sequence: bigint): void {
  if (sequence > lastSequenceOf(log, producer)) recordSequence(log, producer, sequence);
}

/** Call this in the turn that appends the message. */
export function recordSequence(log: Log, producer: string, sequence: bigint): void {
  log.setNote(producer, String(sequence));
}
