import { z } from '@hono/zod-openapi';
import { expiresAt } from '../../broker/held/expiration.ts';
import { type HeldLog, HOLD_REASONS } from '../../broker/held/held-log.ts';
import { dropHeld, type HeldFilter, listHeld, replayHeld, browseHeld } from '../../broker/held/requests.ts';
import type { Session } from '../../broker/session.ts';
import type { Message } from '../../message/message.ts';
import type { HttpContext } from '../context.ts';
import { shortTextShape } from '../fields.ts';
import { messageToJson, MOST_PAYLOAD_BYTES } from '../message-json.ts';
import { onHeldNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, ExchangeName, type KeywayApi } from './api.ts';
import { answerJob, jobResponses } from './jobs.ts';
import { BrowsedMessage, CountParameter } from './messages.ts';

const Reason = z.enum(HOLD_REASONS);
const MeantFor = z
  .string()
  .optional()
  .describe('The queue that the message is meant for. An unroutable message has none');

/** Strict, since a misspelt filter would match every message. */
export const HeldFilterQuery = z.strictObject({
  exchange: ExchangeName.optional(),
  key: shortTextShape.optional().describe('A topic pattern. The empty one chooses untagged messages.'),
  queue: z.string().optional(),
  reason: Reason.optional(),
  until: z.coerce.number().optional().describe('The latest arrival, in milliseconds since the epoch'),
});

const Row = component('HeldRow', {
  exchange: z.string(),
  routingKey: z.string(),
  reason: Reason,
  queue: MeantFor,
  messages: z.int(),
  bytes: z.int().describe('The size of the bodies'),
  isShape: z.boolean().describe('The routing key is a pattern that stands for many'),
});

export const HeldMessage = component('HeldMessage', {
  ...BrowsedMessage.omit({ offset: true, acked: true }).shape,
  reason: Reason,
  queue: MeantFor,
  isExpired: z.boolean().describe('The expiration has passed, so a replay would discard the message'),
});

const Page = z.object({ messages: z.array(HeldMessage), hasMore: z.boolean() });

export const ReplayCounts = z.object({
  replayed: z.int(),
  kept: z.int().describe('Messages that still have nowhere to go'),
  expired: z.int().describe('Messages whose expiration had passed, and which were discarded'),
  deadLettered: z
    .int()
    .optional()
    .describe("Messages whose expiration had passed, and which went to their queue's dead-letter exchange"),
  notDue: z
    .int()
    .optional()
    .describe(
      'Those that stay held until their x-delay has passed, as they lead to a queue with a length limit',
    ),
  full: z
    .array(z.string())
    .describe(
      'Queues that were full, each of which stopped a replay so that nothing is dropped or overtaken',
    ),
});

const ReplayReport = ReplayCounts.extend({
  skippedExchanges: z
    .array(z.string())
    .optional()
    .describe('Exchanges whose unheard broadcasts stay held until `exchange` names them'),
  skippedStreams: z
    .array(z.string())
    .optional()
    .describe(
      'Streams whose poison messages stay held until `queue` names them, as every reader would get them again',
    ),
});

const Dropped = z.object({ dropped: z.int() });

const request = { query: HeldFilterQuery };

const list = defineRoute({
  method: 'get',
  path: '/held/{vhost}',
  middleware: [onHeldNode],
  summary: 'Count held messages by exchange, key, reason and queue',
  request,
  responses: jobResponses('Only for the exchanges that the user may read', z.array(Row)),
});

const show = defineRoute({
  method: 'get',
  path: '/held/{vhost}/messages',
  middleware: [onHeldNode],
  summary: 'Read held messages without changing them',
  request: { query: HeldFilterQuery.extend({ count: CountParameter }) },
  responses: jobResponses('Oldest first within each exchange, reason and queue', Page),
});

const replay = defineRoute({
  method: 'post',
  path: '/held/{vhost}/replay',
  middleware: [onHeldNode],
  summary: 'Route held messages again, in order and once, and keep those that still match nothing',
  request,
  responses: jobResponses('What became of the messages', ReplayReport),
});

const drop = defineRoute({
  method: 'delete',
  path: '/held/{vhost}',
  middleware: [onHeldNode],
  summary: 'Discard held messages. With no filter, that is all that the user may read.',
  request,
  responses: jobResponses('How many messages were dropped', Dropped),
});

export type HeldRowJson = z.infer<typeof Row>;
export type HeldMessageJson = z.infer<typeof HeldMessage>;
export type HeldPageJson = z.infer<typeof Page>;
export type ReplayJson = z.infer<typeof ReplayReport>;
export type DroppedJson = z.infer<typeof Dropped>;

export function addHeldRoutes(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(list, (c) =>
    answerJob<HeldRowJson[]>(c, broker, () => listHeld(managed.session(c), c.req.valid('query'))),
  );
  api.openapi(show, (c) =>
    answerJob<HeldPageJson>(c, broker, () => read(managed.session(c), c.req.valid('query'))),
  );
  api.openapi(replay, (c) =>
    answerJob<ReplayJson>(c, broker, ({ progress }) =>
      replayHeld(managed.session(c), c.req.valid('query'), progress),
    ),
  );
  api.openapi(drop, (c) =>
    answerJob<DroppedJson>(c, broker, async () => ({
      dropped: await dropHeld(managed.session(c), c.req.valid('query')),
    })),
  );
}

/** `truncate` limits the bytes of the body that are included. */
export function describeHeld(
  message: Message,
  { reason, queue, log }: HeldLog,
  truncate?: number,
): HeldMessageJson {
  const isExpired = expiresAt(message) <= log.store.context.clock.now();
  return {
    arrivedAt: message.arrivedAt,
    reason,
    queue,
    isExpired,
    ...messageToJson(message, 'auto', truncate),
  };
}

async function read(
  session: Session,
  { count, ...filter }: HeldFilter & { count: number },
): Promise<HeldPageJson> {
  const messages: HeldMessageJson[] = [];
  let [bytes, hasMore] = [0, false];
  await browseHeld(session, filter, (message, _offset, heldLog) => {
    hasMore = messages.length >= count || bytes >= MOST_PAYLOAD_BYTES;
    if (hasMore) return false;
    messages.push(describeHeld(message, heldLog));
    bytes += message.storedSize;
    return true;
  });
  return { messages, hasMore };
}
