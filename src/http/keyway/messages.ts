import { z } from '@hono/zod-openapi';
import type { Queue } from '../../broker/queues/queue.ts';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import { browse } from '../../delivery/reading/browse.ts';
import { pause } from '../../support/async/within.ts';
import type { Clock } from '../../support/clock.ts';
import type { HttpContext } from '../context.ts';
import { messageToJson, MOST_PAYLOAD_BYTES } from '../message-json.ts';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

/** A waiting request polls this often, so that a queue needs no code to wake it. */
const POLL_EVERY_MS = 20;
/** Storage keeps acked messages this long after a request, for the client's next request. */
const BETWEEN_REQUESTS_MS = 5000;
/** An acked message can be browsed for this long after its arrival. */
const ACKED_VISIBLE_MS = 60_000;

export const CountParameter = z.coerce.number().int().min(1).max(10_000).default(100);

export const BrowsedMessage = component('Message', {
  offset: z.int(),
  arrivedAt: z.number().describe('Milliseconds since the epoch'),
  acked: z
    .boolean()
    .describe('Whether the message has left the queue: acked, purged, expired or dead-lettered'),
  exchange: z.string(),
  routing_key: z.string(),
  properties: z.record(z.string(), z.unknown()),
  payload: z.string(),
  payload_encoding: z.enum(['string', 'base64']),
  payload_bytes: z.int(),
});

const Messages = z.object({
  messages: z.array(BrowsedMessage),
  next: z.int().describe('The `from` that goes on from here'),
  previous: z
    .int()
    .optional()
    .describe('The `from` of the page before. Absent if the log keeps nothing earlier'),
  missed: z
    .int()
    .describe(
      'How many offsets were passed over because their messages are gone, apart from the holes that compaction left',
    ),
});

const route = defineRoute({
  method: 'get',
  path: '/queues/{vhost}/{name}/messages',
  middleware: [onQueueNode],
  summary: 'Read a queue or a stream without changing it',
  request: {
    query: z.object({
      from: z
        .string()
        .regex(/^(first|last|next|\d{1,15})$/, 'expected first, last, next or an offset')
        .default('first'),
      count: CountParameter,
      wait: z.coerce
        .number()
        .min(0)
        .max(300)
        .default(0)
        .describe('Seconds to wait if there is no message yet'),
    }),
  },
  responses: { 200: json('Messages, oldest first', Messages) },
});

export type BrowsedMessageJson = z.infer<typeof BrowsedMessage>;
export type MessagePageJson = z.infer<typeof Messages>;

export function addMessageRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const { clock } = broker;
  api.openapi(route, async (c) => {
    const { from, count, wait } = c.req.valid('query');
    const find = (): Queue => managed.session(c).queue(c.req.param('name'), 'read');
    const queue = find();
    const { log, type } = queue;
    const start = offsetOf(queue, from);
    const deadline = clock.now() + 1000 * wait;
    if (type !== 'stream') log.watchedUntil = Math.max(log.watchedUntil, deadline + BETWEEN_REQUESTS_MS);
    const isOver = (): boolean => log.isDropped || queue.hasMoved || c.req.raw.signal.aborted;
    while (log.end <= start && clock.now() < deadline && !isOver()) await pause(clock, POLL_EVERY_MS);
    // The queue, or the right to read it, may have gone meanwhile.
    return c.json(await read(find(), start, count, clock), 200);
  });
}

function offsetOf({ log, type }: Queue, from: string): number {
  if (from === 'first') return log.start;
  if (from === 'last')
    return Math.max(
      0,
      type === 'stream' && log.start < log.end ? log.retained.unacked.previous(log.end) : log.end - 1,
    );
  return from === 'next' ? log.end : Number(from);
}

/** The offset that is `count` kept messages before `from`, or else the oldest. */
function offsetBefore({ log }: Queue, from: number, count: number): number | undefined {
  const kept = log.retained.unacked;
  let offset = Math.min(from, log.end);
  if (offset <= log.start) return undefined;
  for (let left = count; left > 0 && offset > log.start; left--) offset = kept.previous(offset);
  return Math.max(offset, log.start);
}

async function read(queue: Queue, from: number, count: number, clock: Clock): Promise<MessagePageJson> {
  const { log, type } = queue;
  const messages: BrowsedMessageJson[] = [];
  let [next, bytes] = [Math.max(from, log.end), 0];
  const ackedSince = type === 'stream' ? Infinity : clock.now() - ACKED_VISIBLE_MS;
  await browse(
    log,
    from,
    (message, offset) => {
      messages.push({
        offset,
        arrivedAt: message.arrivedAt,
        acked: !log.retained.unacked.has(offset),
        ...messageToJson(message),
      });
      // What is stored may be a whole batch, and may be compressed.
      bytes += Math.max(message.bodySize, message.storedSize / message.span);
      const hasRoom = messages.length < count && bytes < MOST_PAYLOAD_BYTES;
      if (!hasRoom) next = offset + 1;
      return hasRoom;
    },
    ackedSince,
  );
  const passed = next - from - messages.length;
  const hasHoles = queue instanceof StreamQueue && queue.stream.compactor.mayHaveRun;
  const previous = offsetBefore(queue, from, count);
  return {
    messages,
    next,
    previous,
    missed: hasHoles ? Math.min(passed, Math.max(0, log.start - from)) : passed,
  };
}
