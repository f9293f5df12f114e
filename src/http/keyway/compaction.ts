import { z } from '@hono/zod-openapi';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { HttpContext } from '../context.ts';
import { badRequest } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { defineRoute, type KeywayApi } from './api.ts';
import { answerJob, jobResponses } from './jobs.ts';

const Compaction = z.object({
  removed: z.int().describe('Superseded messages, and tombstones whose grace was over'),
  messages: z.int().describe('How many messages the stream keeps now'),
});

const route = defineRoute({
  method: 'post',
  path: '/queues/{vhost}/{name}/compact',
  middleware: [onQueueNode],
  summary: 'Compact a stream that has x-compact up to its last message, and free the space',
  responses: jobResponses('It is done', Compaction),
});

export type CompactionJson = z.infer<typeof Compaction>;

export function addCompactionRoute(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(route, (c) => {
    const queue = managed.session(c).queue(c.req.param('name'), 'configure');
    if (!(queue instanceof StreamQueue))
      throw badRequest(`${queue.description} is not a stream, so it cannot be compacted`);
    return answerJob<CompactionJson>(c, broker, async ({ progress }) => ({
      removed: await queue.compact(progress),
      messages: queue.account.total,
    }));
  });
}
