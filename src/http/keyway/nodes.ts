import { createRoute } from '@hono/zod-openapi';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { FAILURES, type KeywayApi, path } from './api.ts';

export function addNodeRoutes(api: KeywayApi, { broker: { cluster } }: HttpContext): void {
  const add = (
    method: 'post' | 'delete',
    suffix: string,
    summary: string,
    change: (node: string) => Promise<void>,
  ): void => {
    const route = createRoute({
      method,
      path: `/nodes/{name}${suffix}`,
      summary,
      middleware: [requireRole('administrator'), outsideEdit],
      request: { params: path('name') },
      responses: { 204: { description: 'It is done' }, ...FAILURES },
    });
    api.openapi(route, async (c) => {
      await change(c.req.valid('param').name);
      return c.body(null, 204);
    });
  };
  add('post', '/drain', "Move a node's replicated queues to the others, and give it no more", (node) =>
    cluster.setDrained(node, true),
  );
  add('post', '/revive', 'Give a drained node its share of the replicated queues again', (node) =>
    cluster.setDrained(node, false),
  );
  add('delete', '', 'Forget a node that is down, and delete the classic queues on it', (node) =>
    cluster.forget(node),
  );
}
