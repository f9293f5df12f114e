import { z } from '@hono/zod-openapi';
import { ERASE, type Erasure, eraseEverywhere } from '../../broker/erasure.ts';
import { wallTime } from '../../support/clock.ts';
import { counted } from '../../support/counted.ts';
import { checkRole } from '../authentication.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { component, defineRoute, type KeywayApi } from './api.ts';
import { answerJob, jobResponses } from './jobs.ts';

const Erased = component('Erased', {
  before: z.string().describe('Bodies that no queue or stream kept at this time, in ISO 8601, are gone'),
  erasedFrom: z.array(z.string()).describe('Where they are gone from'),
  notCovered: z.array(z.string()).describe('Where they may still be'),
  heldMessages: z.int().describe('Held messages are not acked, so their bodies stay'),
});

export type ErasedJson = z.infer<typeof Erased>;

const route = defineRoute({
  method: 'post',
  path: '/erase',
  middleware: [outsideEdit],
  summary: 'Rewrite storage until no acked or deleted body is left in it',
  responses: jobResponses('What was erased, and what was not', Erased),
});

export function addEraseRoute(api: KeywayApi, { broker }: HttpContext): void {
  ERASE.answerOn(broker);
  api.openapi(route, (c) => {
    checkRole(c, 'administrator');
    return answerJob<ErasedJson>(c, broker, async () => {
      const before = new Date(wallTime(broker.clock)).toISOString();
      const erasure = await eraseEverywhere(broker);
      broker.logger.info({ before }, 'erased the bodies of acked and deleted messages');
      return { before, heldMessages: erasure.heldMessages, ...scopeOf(erasure, broker.cluster.isShared) };
    });
  });
}

function scopeOf(
  { nodes, archives, heldMessages }: Erasure,
  isCluster: boolean,
): Pick<ErasedJson, 'erasedFrom' | 'notCovered'> {
  const where = (applies: boolean, ...places: string[]): string[] => (applies ? places : []);
  return {
    erasedFrom: [
      ...nodes.map((node) => `every file in the data directory of node '${node}'`),
      ...where(isCluster, 'every message that the cluster keeps in NATS'),
      ...archives.map((url) => `every object that this ${isCluster ? 'cluster' : 'broker'} owns in ${url}`),
    ],
    notCovered: [
      'messages that some queue or stream still keeps. A stream keeps a message until retention or compaction takes it, acked or not',
      ...where(
        heldMessages > 0,
        `${counted(heldMessages, 'held message')}, which 'keyway held drop' lets go of`,
      ),
      'backups, snapshots and other copies of a data directory',
      "blocks that the file system has freed, swap, and the broker's memory",
      ...where(isCluster, "the NATS servers' own files, which NATS frees in its own time"),
      ...where(
        archives.length > 0,
        'earlier versions and replicas of objects, if the bucket keeps any, and space that the store has yet to reclaim',
        'objects of another owner, such as the broker that this data was copied from',
      ),
    ],
  };
}
