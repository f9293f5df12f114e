import { browse } from '../delivery/browse.ts';
import { type KeyCount, KeyCounts } from '../routing/census/key-counts.ts';
import { NO_BYTES } from '../support/bytes.ts';
import type { Queue } from './queues/queue.ts';

const MOST_IDS = 32;
const SAMPLES = 200;

export interface BacklogSurvey {
  readonly messages: number;
  /** The backlog was too long to read whole, so the counts are scaled up from stretches of it. */
  readonly isEstimate: boolean;
  /** The most frequent first. */
  readonly keys: readonly (KeyCount & { readonly percent: number })[];
}

/** Which keys make up what a queue has not had acked, or what a stream keeps. It reads `most` messages at most. */
export async function surveyBacklog(queue: Queue, most: number): Promise<BacklogSurvey> {
  const { log } = queue;
  const { start, end } = log;
  const header = queue.settings.get('x-key-header')?.bytes;
  const messages = log.keeper.unacked.size(end);
  const isEstimate = messages > most;
  const stretch = isEstimate ? Math.ceil(most / SAMPLES) : Infinity;
  const counts = new KeyCounts(MOST_IDS);
  let [read, next] = [0, start];
  for (let sample = 0; sample < (isEstimate ? SAMPLES : 1); sample++) {
    let left = stretch;
    const from = isEstimate ? start + Math.floor((sample * (end - start - stretch)) / (SAMPLES - 1)) : start;
    await browse(log, Math.max(from, next), (stored, offset) => {
      const message = stored.asAmqp();
      const key = header && (message.properties.header(header)?.asKey() ?? NO_BYTES);
      if (key === undefined)
        counts.add(message.addressBytes, message.keyStart, message.addressEnd, message.bodySize);
      else counts.add(key, 0, Math.min(key.length, 255), message.bodySize);
      read++;
      next = offset + 1;
      return --left > 0 && next < end;
    });
  }
  const scale = isEstimate ? messages / read : 1;
  const keys = counts.list().map((row) => ({
    ...row,
    messages: Math.round(row.messages * scale),
    bytes: Math.round(row.bytes * scale),
    percent: (100 * row.messages) / read,
  }));
  return { messages: isEstimate ? messages : read, isEstimate, keys };
}
