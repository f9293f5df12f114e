import { z } from '@hono/zod-openapi';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { checkUpgraded } from '../../broker/cluster/feature-level.ts';
import { archiveUsageOf } from '../../storage/archive/archive-usage.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { requireRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { ITEM_STEPS } from '../stream-text.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';

const NodeArchive = component('Archive', {
  node: z.string(),
  url: z.string(),
  isUp: z.boolean().optional().describe('Absent until the archive has answered a request, or failed to'),
  faults: z.array(z.string()).describe('The kinds of request that are failing, and why'),
  damagedObjects: z.int(),
  archivedBytes: z.number().describe("Of the node's streams"),
  waitingBytes: z.number().describe('Chosen for upload, and not yet verified'),
});

const route = defineRoute({
  method: 'get',
  path: '/archive',
  summary: 'The archive, as each node sees it',
  middleware: [requireRole('monitoring')],
  responses: { 200: json('Only the running nodes that have an archive', z.array(NodeArchive)) },
});

export type ArchiveJson = z.infer<typeof NodeArchive>;

const ARCHIVES = new ClusterQuery<void, ArchiveJson[]>('archive', async (broker) => {
  const { archive } = broker.storage.context;
  if (archive === undefined) return [];
  const pacer = new Pacer(broker.clock);
  let [archivedBytes, waitingBytes] = [0, 0];
  for (const queue of [...broker.vhosts.values()].flatMap(({ queues }) => queues.values())) {
    if (queue.type !== 'stream' || !queue.isHere) continue;
    const usage = archiveUsageOf(queue.log);
    archivedBytes += usage.archivedBytes;
    waitingBytes += usage.waitingBytes;
    if (pacer.step(ITEM_STEPS)) await pacer.pause();
  }
  const { url, isUp, damaged } = archive;
  const faults = archive.faults.map(({ operation, cause }) => `${operation}: ${cause}`);
  const { node } = broker.cluster;
  return [{ node, url, isUp, faults, damagedObjects: damaged.size, archivedBytes, waitingBytes }];
});

export function addArchiveRoute(api: KeywayApi, { broker }: HttpContext): void {
  const ask = ARCHIVES.answerOn(broker);
  api.openapi(route, async (c) => {
    checkUpgraded(broker.cluster, 'asked about its archive');
    return c.json((await ask()).flat(), 200);
  });
}
