// Pulsar's compaction, which makes a view of a topic and leaves the topic itself as it is.
import { Hono } from 'hono';
import type { ViewStatus } from '../../../delivery/compaction/view-compactor.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { RefusedError } from '../../../support/errors.ts';
import { done } from './bodies.ts';
import { onPartitions } from './partitions.ts';
import type { Scope } from './scope.ts';

/** A partitioned topic has the first of these states that any of its partitions has. */
const STATUSES = { running: 'RUNNING', failed: 'ERROR', none: 'NOT_RUN', done: 'SUCCESS' } as const;

export function compactionRoutes(scope: Scope): Hono<Env> {
  const statuses = onPartitions<void, ViewStatus>(
    scope,
    'compaction-status',
    ({ queue }) => queue.stream.viewCompactor.status,
  );
  const start = onPartitions<void, void>(scope, 'compact', ({ queue }) => queue.stream.viewCompactor.start());
  const dropView = onPartitions<void, boolean>(scope, 'drop-view', async ({ queue: { log, stream } }) => {
    if (log.view === undefined) return false;
    stream.viewCompactor.dropView();
    await log.store.synced();
    return true;
  });
  return (
    new Hono<Env>()
      .put('/compaction', outsideEdit, async (c) => {
        const topics = scope.manage(c, 'configure');
        if (!scope.name(c).isPersistent)
          throw new RefusedError('not-allowed', 'a non-persistent topic keeps no messages to compact');
        if ((await statuses(c, topics)).some(({ state }) => state === 'running'))
          throw new RefusedError('in-use', 'Compaction already in progress');
        await start(c, topics);
        return done(c);
      })
      .get('/compaction', async (c) => {
        const all = await statuses(c, scope.observe(c));
        const [, status] = Object.entries(STATUSES).find(([name]) =>
          all.some(({ state }) => state === name),
        )!;
        return c.json({ status, lastError: all.find((each) => each.state === 'failed')?.cause ?? '' });
      })
      // Pulsar keeps a topic's view under this subscription. If there is no view, the name is like any other.
      .delete('/subscription/__compaction', outsideEdit, async (c, next) =>
        (await dropView(c, scope.manage(c, 'configure'))).includes(true) ? done(c) : next(),
      )
  );
}
