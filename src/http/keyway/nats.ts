import { z } from '@hono/zod-openapi';
import { countJournals, lacksMajority, lacksReplica } from '../../broker/cluster/replication.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { found } from '../errors.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const Server = z.object({
  name: z.string(),
  isRunning: z.boolean(),
  fault: z.string().optional().describe('Why nothing is written while this server takes part'),
  version: z.string().optional(),
  isCurrent: z.boolean().optional().describe('Whether the server has caught up on all its streams'),
  usedBytes: z.number().optional(),
  limitBytes: z.number().optional().describe("The server's max_file_store"),
});

const Nats = component('Nats', {
  servers: z.array(Server),
  journals: z.object({ total: z.number(), lackingReplica: z.number(), lackingMajority: z.number() }),
  space: z
    .object({
      server: z.string().optional().describe("Absent if the nearest limit is the account's"),
      freeBytes: z.number(),
      reserveBytes: z.number().describe('Publishers are blocked when less than this is free'),
      limitBytes: z.number().describe('The nearest limit, a tenth of which is the default of hold-limit'),
    })
    .optional(),
  blockedReason: z.string().optional().describe('Why publishers must wait for NATS'),
});

const route = defineRoute({
  method: 'get',
  path: '/nats',
  summary: "A cluster's NATS servers and replicas, as this node sees them",
  middleware: [requireRole('monitoring')],
  responses: { 200: json('A broker on its own answers 404.', Nats) },
});

export type NatsJson = z.infer<typeof Nats>;

export function addNatsRoute(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(route, (c) => {
    const replication = found(broker.cluster.replication);
    const { servers, space, blockedReason } = replication;
    const journals = {
      total: replication.journals.size,
      lackingReplica: countJournals(replication, lacksReplica),
      lackingMajority: countJournals(replication, lacksMajority),
    };
    return c.json({ servers: [...servers], journals, space, blockedReason }, 200);
  });
}
