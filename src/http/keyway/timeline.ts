import { z } from '@hono/zod-openapi';
import {
  offsetSince,
  promptArrivalAt,
  roughOffsetSince,
  unlessArchiveIsSlow,
} from '../../storage/log/log-search.ts';
import type { Log } from '../../storage/log/log.ts';
import type { HttpContext } from '../context.ts';
import { badRequest, found } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { watched } from '../vhost-scope.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';

/** How far off a mark may be, as a share of the mean interval's messages. */
const TOLERANCE = 0.1;

const Mark = z.object({
  time: z.number().describe('Milliseconds since the epoch'),
  offset: z
    .int()
    .describe(
      'Where the log ended at that time, to within a tenth of an interval unless the archive is slow',
    ),
});

const Timeline = z.object({ marks: z.array(Mark) }).meta({ id: 'Timeline' });

const route = defineRoute({
  method: 'get',
  path: '/queues/{vhost}/{name}/timeline',
  middleware: [onQueueNode],
  summary: 'When the messages that a stream keeps arrived',
  request: { query: z.object({ intervals: z.coerce.number().int().min(1).max(200).default(100) }) },
  responses: {
    200: json(
      'The ends of equal intervals from its oldest message until now. An empty stream has one mark.',
      Timeline,
    ),
  },
});

export type TimelineJson = z.infer<typeof Timeline>;

export function addTimelineRoute(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(route, async (c) => {
    const { log, type, description } = found(watched.vhost(c).queues.get(c.req.param('name')));
    if (type !== 'stream') throw badRequest(`${description} is not a stream, so it has no timeline`);
    const first = (await promptArrivalAt(log, log.start))?.time;
    const now = broker.clock.now();
    const past = first === undefined ? [] : await marksOf(log, first, now, c.req.valid('query').intervals);
    return c.json({ marks: [...past, { time: now, offset: log.end }] }, 200);
  });
}

async function marksOf(
  log: Log,
  from: number,
  to: number,
  intervals: number,
): Promise<z.infer<typeof Mark>[]> {
  const tolerance = (TOLERANCE * (log.end - log.start)) / intervals;
  const marks = [];
  for (let index = 0; index < intervals; index++) {
    const time = Math.floor(from + (index * (to - from)) / intervals);
    const entry = log.index.since(time);
    const rough = roughOffsetSince(log, time);
    // In a long stream the index alone is precise enough, so no message is read.
    const offset =
      entry !== undefined && entry.end - entry.first <= tolerance
        ? rough
        : ((await unlessArchiveIsSlow(log, rough, () => offsetSince(log, time))) ?? rough);
    marks.push({ time, offset: Math.max(log.start, offset) });
  }
  return marks;
}
