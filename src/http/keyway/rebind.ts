import { z } from '@hono/zod-openapi';
import { rebind } from '../../broker/narrowing/rebind.ts';
import { previewUndo, undoRebind } from '../../broker/narrowing/undo.ts';
import type { Session } from '../../broker/session.ts';
import { gatherCensus } from '../../insight/cluster-census.ts';
import type { HttpContext } from '../context.ts';
import { onHeldNode, onQueueNode } from '../owners.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, ExchangeName, json, type KeywayApi } from './api.ts';
import { describeHeld, HeldMessage, type HeldMessageJson, ReplayCounts } from './held.ts';
import { answerJob, jobResponses } from './jobs.ts';
import { WindowName } from './traffic.ts';

const SHOWN_PER_BIN = 5;
const SHOWN_BODY_BYTES = 4096;

const Names = z.array(z.string());

/** Strict, since a misspelt `dryRun` would change the bindings. */
const Request = z.strictObject({
  exchange: ExchangeName,
  patterns: Names,
  dryRun: z.boolean().optional(),
  force: z.boolean().optional().describe('Go ahead despite untagged traffic and patterns that match none'),
  sweep: z.boolean().optional().describe('Move what no longer matches from the backlog into held messages'),
});

const PreviewRow = component('PreviewRow', {
  key: z.string(),
  messages: z.int(),
  percent: z.number().describe('Of what the queue gets from the exchange now'),
  isEstimate: z.boolean().describe('The key is a shape, and perhaps only some of its keys fare this way'),
  producers: Names,
});

const Report = component('RebindReport', {
  applied: z.boolean(),
  isUndoable: z.boolean().describe('False for a sweep that changes no binding'),
  refusals: Names.describe('Why the rebind was refused, or in a dry run would be'),
  before: Names,
  after: Names,
  window: WindowName.describe('What the counts cover'),
  kept: z.array(PreviewRow),
  dropped: z.array(PreviewRow),
  gained: z.array(PreviewRow).describe('Keys that the queue did not get before'),
  keptPercent: z.number(),
  droppedPercent: z.number(),
  producersBehind: Names.describe('Producers that still send untagged messages'),
  unmatched: Names.describe('New patterns that match no key that was seen'),
  toSweep: z.object({ messages: z.int(), bytes: z.int() }).optional(),
  swept: z.int().optional(),
});

const UndoReport = ReplayCounts.extend({
  restored: Names,
  removed: Names,
  evicted: z
    .int()
    .describe(
      'Messages lost since the bindings changed: evicted, dropped, or transient and lost in a restart',
    ),
  forbidden: z
    .int()
    .optional()
    .describe('Messages that stay held, because the user lacks a right that delivering them takes'),
  unheldKeys: Names.optional().describe(
    'Keys that were never held, because an earlier release made the rebind',
  ),
  watchedUntil: z
    .number()
    .optional()
    .describe(
      'Set if the lost bindings were watched only until this time. Later messages were neither held nor counted.',
    ),
}).meta({ id: 'UndoReport' });

const replace = defineRoute({
  method: 'post',
  path: '/queues/{vhost}/{name}/rebind',
  middleware: [onQueueNode],
  summary: "Replace a queue's bindings on an exchange in one step",
  description: 'An answer in lines has {preview}, a RebindReport, before anything changes.',
  request: { body: { required: true, ...json('The new bindings', Request) } },
  responses: jobResponses('The keys kept and dropped, and whether it was done', Report),
});

const undo = defineRoute({
  method: 'post',
  path: '/queues/{vhost}/{name}/rebind/undo',
  middleware: [onHeldNode],
  summary: 'Restore the bindings that a queue last lost on an exchange, and append what it missed meanwhile',
  request: { body: { required: true, ...json('Which exchange', Request.pick({ exchange: true })) } },
  responses: jobResponses('What was given back', UndoReport),
});

const Undoable = component('Undoable', {
  exchange: z.string(),
  time: z.number().describe('When the bindings changed, in milliseconds since the epoch'),
  restores: Names,
  removes: Names,
  held: z.int().describe('Messages that are held for the queue as missed, swept or unroutable'),
  messages: z.array(HeldMessage).describe('The oldest few of each kind, with long bodies cut short'),
});

const undoable = defineRoute({
  method: 'get',
  path: '/queues/{vhost}/{name}/rebind/undo',
  middleware: [onHeldNode],
  summary: 'What an undo would do, on each exchange where the queue has lost bindings',
  responses: { 200: json('Only for the exchanges that the user may read', z.array(Undoable)) },
});

export type RebindJson = z.infer<typeof Report>;
export type UndoJson = z.infer<typeof UndoReport>;
export type UndoableJson = z.infer<typeof Undoable>;

export function addRebindRoutes(api: KeywayApi, { broker }: HttpContext): void {
  api.openapi(replace, (c) =>
    answerJob<RebindJson>(c, broker, ({ progress, tell }) =>
      rebind(
        broker,
        managed.session(c),
        { ...c.req.valid('json'), queue: c.req.param('name'), onPreview: (preview) => tell({ preview }) },
        (exchange) => gatherCensus(broker, managed.session(c).vhost, exchange, 'hour', 'day'),
        progress,
      ),
    ),
  );
  api.openapi(undoable, async (c) =>
    c.json(await listUndoable(managed.session(c), c.req.param('name')), 200),
  );
  api.openapi(undo, (c) =>
    answerJob<UndoJson>(c, broker, ({ progress }) =>
      undoRebind(managed.session(c), { ...c.req.valid('json'), queue: c.req.param('name') }, progress),
    ),
  );
}

async function listUndoable(session: Session, queue: string): Promise<UndoableJson[]> {
  const rows: UndoableJson[] = [];
  for (const exchange of session.queue(queue, 'write').narrowedOn) {
    if (
      !session.rights.allows('read', 'exchange', exchange) ||
      !session.vhost.exchanges.get(exchange)?.matchesByKey
    )
      continue;
    const messages: HeldMessageJson[] = [];
    const { step, held } = await previewUndo(
      session,
      { queue, exchange },
      SHOWN_PER_BIN,
      (message, heldLog) => messages.push(describeHeld(message, heldLog, SHOWN_BODY_BYTES)),
    );
    messages.sort((a, b) => a.arrivedAt - b.arrivedAt);
    const [restores, removes] = [step.lost.map(({ key }) => key), [...step.added]];
    rows.push({ exchange, time: step.time, restores, removes, held, messages });
  }
  return rows;
}
