import { z } from '@hono/zod-openapi';
import { onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';

const Purged = z.object({ messages: z.int() });

const route = defineRoute({
  method: 'delete',
  path: '/queues/{vhost}/{name}/contents',
  middleware: [onQueueNode],
  summary: 'Purge the messages that a dry run counted, and keep those that have come since',
  request: { query: z.strictObject({ before: z.coerce.number().int().min(0).describe('An offset') }) },
  responses: { 200: json('How many messages were destroyed', Purged) },
});

export type PurgedJson = z.infer<typeof Purged>;

export function addPurgeRoute(api: KeywayApi): void {
  api.openapi(route, async (c) => {
    const queue = managed.session(c).queue(c.req.param('name'), 'read');
    const result = { messages: await queue.purge(c.req.valid('query').before) };
    c.var.audit.noteResult(result);
    return c.json(result, 200);
  });
}
