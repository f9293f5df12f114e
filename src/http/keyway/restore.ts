// The steps of `keyway restore`. Each may go to any node.
import { type RouteConfig, z } from '@hono/zod-openapi';
import type { Context } from 'hono';
import type { Restores } from '../../broker/backup/restore.ts';
import { SEALED_FILE, SEALED_SUFFIX } from '../../storage/journal/file/sealed-files.ts';
import { requireRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest } from '../errors.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const NOT_A_CLUSTER =
  "this broker is not in a cluster. To restore it, stop it and run 'keyway serve --data-dir BACKUP'";

const Plan = component('RestorePlan', {
  id: z.string(),
  held: z.string().describe('The journal for held messages'),
  queues: z.array(z.string()).describe('The journals for quorum queues and delayed messages'),
  streams: z.array(z.string()).describe('The journals for streams'),
  homes: z.record(z.string(), z.string()).describe("The journals for classic queues, by their nodes' names"),
});

export type RestorePlanJson = z.infer<typeof Plan>;

const bytes = (description: string): NonNullable<RouteConfig['request']>['body'] => ({
  description,
  content: { 'application/octet-stream': { schema: { type: 'string', format: 'binary' } } },
});

const STEP = {
  middleware: [requireRole('administrator'), outsideEdit],
  responses: { 204: { description: 'Done' } },
};

const BEGIN = defineRoute({
  method: 'post',
  path: '/restore',
  summary: 'Begin to load a backup into an empty cluster, in place of any restore that is under way',
  middleware: STEP.middleware,
  request: {
    body: {
      ...json(
        'The backup',
        z.object({
          highestLogId: z
            .int()
            .min(0)
            .max(2 ** 48),
        }),
      ),
      required: true,
    },
  },
  responses: { 200: json('Where logs may go', Plan) },
});

const WRITE = defineRoute({
  ...STEP,
  method: 'put',
  path: '/restore/{id}/{journal}/segments/{name}',
  summary: 'Send the next piece of a sealed segment',
  request: {
    query: z.object({ at: z.coerce.number().int().min(0) }),
    body: bytes('An empty piece finishes the segment'),
  },
});

const ADD = defineRoute({
  ...STEP,
  method: 'post',
  path: '/restore/{id}/{journal}/logs',
  summary: 'Send logs whose sealed segments have been sent',
  request: { body: bytes('The logs and their manifest, encoded as in a checkpoint') },
});

const COMMIT = defineRoute({
  ...STEP,
  method: 'put',
  path: '/restore/{id}',
  summary: "Define all of the backup's topology, which ends the restore",
  request: { body: bytes('A line for each entry: its key, a tab and its value') },
});

const ABANDON = defineRoute({
  ...STEP,
  method: 'delete',
  path: '/restore/{id}',
  summary: 'Discard what has been sent',
});

export function addRestoreRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const { restores } = broker;
  const step =
    (
      work: (
        restores: Restores,
        path: Record<string, string>,
        body: Buffer,
        c: Context<Env>,
      ) => Promise<void>,
    ) =>
    async (c: Context<Env>): Promise<never> => {
      await work(clusterRestores(), c.req.param(), Buffer.from(await c.req.arrayBuffer()), c);
      return c.body(null, 204) as never;
    };

  api.openapi(BEGIN, async (c) =>
    c.json(await clusterRestores().begin(c.req.valid('json').highestLogId), 200),
  );
  api.openapi(
    WRITE,
    step((each, { id, journal, name }, piece, c) => {
      if (!SEALED_FILE.test(name + SEALED_SUFFIX))
        throw badRequest("a sealed segment's name is 16 hex digits");
      return each.write(id, journal, name, Number(c.req.query('at')), piece);
    }),
  );
  api.openapi(
    ADD,
    step((each, { id, journal }, logs) => each.add(id, journal, logs)),
  );
  api.openapi(
    COMMIT,
    step(async (each, { id }, lines) => {
      await each.commit(id, readEntries(lines));
      broker.logger.info({}, 'restored a backup');
    }),
  );
  api.openapi(
    ABANDON,
    step((each, { id }) => each.abandon(id)),
  );

  function clusterRestores(): Restores {
    if (restores === undefined) throw badRequest(NOT_A_CLUSTER);
    return restores;
  }
}

function readEntries(body: Buffer): [key: string, value: string][] {
  return String(body)
    .split('\n')
    .map((line, index) => {
      const [, key, value] = /^(\[[^\t]*\])\t(\{.*\})$/s.exec(line) ?? [];
      if (value === undefined) throw badRequest(`line ${index + 1} is not a key, a tab and a value`);
      return [key, value];
    });
}
