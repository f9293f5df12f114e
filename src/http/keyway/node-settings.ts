import { z } from '@hono/zod-openapi';
import type { LiveValues } from '../../broker/live-settings.ts';
import { LOG_LEVELS } from '../../support/logger.ts';
import { machineMemoryBytes } from '../../support/machine-memory.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { badRequest } from '../errors.ts';
import { onNamedNode } from '../owners.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const PATH = '/nodes/{node}/settings';

const Current = component('NodeSettings', {
  log_level: z.enum(LOG_LEVELS),
  memory_limit: z.int().min(0).describe('Publishers are blocked above this many bytes of resident memory'),
  disk_free_limit: z.int().min(0).describe('Publishers are blocked below this many bytes of free disk'),
  listeners_suspended: z.boolean().describe('Whether the node takes no new clients, except on the HTTP API'),
});

const Changes = z
  .strictObject({
    ...Current.shape,
    memory_limit: sizeOrShare(1),
    disk_free_limit: sizeOrShare(1000),
  })
  .partial();

export type NodeSettingsJson = z.infer<typeof Current>;
export type NodeChangesJson = z.input<typeof Changes>;

const ownRoute = defineRoute({
  method: 'get',
  path: '/node',
  summary: 'The name of the node that answers, which needs no other node',
  responses: { 200: json('The name', z.object({ node: z.string() })) },
});

const readRoute = defineRoute({
  method: 'get',
  path: PATH,
  summary: 'The settings of a node that can be changed while it runs',
  middleware: [requireRole('monitoring'), onNamedNode],
  responses: { 200: json('The settings in force', Current) },
});

const changeRoute = defineRoute({
  method: 'put',
  path: PATH,
  summary: 'Change some settings of one node, until the node restarts',
  middleware: [requireRole('administrator'), onNamedNode],
  request: { body: { ...json('The settings to change', Changes), required: true } },
  responses: { 200: json('The settings in force', Current) },
});

export function addNodeSettingsRoutes(api: KeywayApi, { broker, live }: HttpContext): void {
  api.openapi(ownRoute, (c) => c.json({ node: broker.cluster.node }, 200));
  api.openapi(readRoute, (c) => c.json(describe(live.current), 200));
  api.openapi(changeRoute, async (c) => {
    const body = c.req.valid('json');
    if (body.disk_free_limit !== undefined && (await broker.storage.freeBytes().catch(() => 0)) === Infinity)
      throw badRequest('this node keeps its messages in memory, so a limit on free disk would do nothing');
    const changes: Partial<LiveValues> = {
      logLevel: body.log_level,
      memoryLimit: body.memory_limit,
      diskFreeLimit: body.disk_free_limit,
      areListenersSuspended: body.listeners_suspended,
    };
    await live.change(Object.fromEntries(Object.entries(changes).filter(([, value]) => value !== undefined)));
    broker.logger.warn(
      { ...body, user: c.var.principal.name },
      'settings are changed until the node restarts',
    );
    return c.json(describe(live.current), 200);
  });
}

/** Only the node knows how much memory its machine has. */
function sizeOrShare(largestShare: number): z.ZodType<number, number | { relative: number }> {
  const share = z.strictObject({
    relative: z.number().min(0).max(largestShare).describe("A multiple of the machine's memory"),
  });
  return z
    .union([z.int().min(0), share], `expected a number of bytes, or {"relative": 0 to ${largestShare}}`)
    .transform((size) =>
      typeof size === 'number' ? size : Math.floor(size.relative * machineMemoryBytes()),
    );
}

function describe(values: LiveValues): NodeSettingsJson {
  return {
    log_level: values.logLevel,
    memory_limit: values.memoryLimit,
    disk_free_limit: values.diskFreeLimit,
    listeners_suspended: values.areListenersSuspended,
  };
}
