import type { Cursor } from '../storage/log/cursor.ts';
import { promptArrivalAt } from '../storage/log/log-search.ts';
import type { Log } from '../storage/log/log.ts';
import type { Clock } from '../support/clock.ts';

export interface CursorLag {
  /** The cursor's first unacked offset. */
  readonly offset: number;
  /** Messages not yet acked, whether delivered or not. */
  readonly lag: number;
  /** The age of the oldest unacked message. */
  readonly lagSeconds: number;
  /** The age may be too low, because the message is damaged, or is in an archive that is slow or down. */
  readonly isEstimate?: true;
  /** Messages that retention took before they were acked, less those that a consumer may still ack. */
  readonly missed: number;
}

export async function measureLag(log: Log, cursor: Cursor, clock: Clock): Promise<CursorLag> {
  const offset = cursor.unacked.first();
  const lag = cursor.unacked.size(log.end);
  const arrival = await promptArrivalAt(log, offset);
  const lagSeconds = arrival === undefined ? 0 : Math.max(0, clock.now() - arrival.time) / 1000;
  return { offset, lag, lagSeconds, missed: cursor.missed, ...(arrival?.isEstimate && { isEstimate: true }) };
}
