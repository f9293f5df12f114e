import { z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
import { type Clock, wallTime } from '../../support/clock.ts';
import type { Env, HttpContext } from '../context.ts';
import { badRequest } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';

const SUBSCRIPTION = '/queues/{vhost}/{name}/subscriptions/{subscription}';

/** A client's clock may be this far ahead. */
const MOST_SKEW_MS = 60_000;

export const Position = z.union(
  [z.enum(['first', 'last', 'next']), z.int().min(0), z.iso.datetime({ offset: true })],
  'expected first, last, next, an offset, or a time such as 2030-01-31T12:00:00Z',
);

const SeekResult = z.object({ offset: z.int() });

const seek = defineRoute({
  method: 'post',
  path: `${SUBSCRIPTION}/seek`,
  middleware: [onQueueNode],
  summary: "Move a stream's subscription, and cancel its consumers so that they start again from there",
  request: { body: { required: true, ...json('The position to move to', z.object({ position: Position })) } },
  responses: { 200: json('The new position', SeekResult) },
});

const unsubscribe = defineRoute({
  method: 'delete',
  path: SUBSCRIPTION,
  middleware: [onQueueNode],
  summary: "Delete a stream's subscription, and cancel its consumers",
  responses: { 204: { description: 'It is deleted' } },
});

export type SeekJson = z.infer<typeof SeekResult>;

export function addSubscriptionRoutes(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(seek, async (c) => {
    const position = positionOf(c.req.valid('json').position, broker.clock);
    return c.json({ offset: await streamOf(c).seek(c.req.param('subscription'), position) }, 200);
  });
  api.openapi(unsubscribe, async (c) => {
    await streamOf(c).unsubscribe(c.req.param('subscription'));
    return c.body(null, 204);
  });
}

export function streamOf(c: Context<Env>): StreamQueue {
  const queue = managed.session(c).queue(c.req.param('name')!, 'read');
  if (queue instanceof StreamQueue) return queue;
  throw badRequest(`${queue.description} is not a stream, so it has no named subscriptions`);
}

/** A time in the future is refused: it would skip every message, and is likely a mistake of date or zone. */
export function positionOf(position: string | number, clock: Clock): StreamPosition {
  if (typeof position === 'number') return { offset: position };
  if (position === 'first' || position === 'last' || position === 'next') return position;
  const time = Date.parse(position);
  if (time <= wallTime(clock) + MOST_SKEW_MS) return { time };
  throw badRequest(`the time ${position} is in the future. To skip every message, move to the end instead`);
}
