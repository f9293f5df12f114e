import { type Context, Hono } from 'hono';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import { entryResponse } from './entries.ts';
import type { Scope } from './scope.ts';
import { partitionedStatsOf, statsOf } from './stats.ts';

export function topicRoutes(scope: Scope): Hono<Env> {
  const checkIsNew = (c: Context): void => {
    const name = scope.name(c);
    if (scope.topics(c).partsOf(name).length > 0)
      throw new RefusedError('in-use', `${name.toString()} already exists`);
  };
  return new Hono<Env>()
    .put('/', async (c) => {
      checkIsNew(c);
      await scope.topics(c).ensure(scope.name(c));
      return scope.done(c);
    })
    .on('DELETE', ['/', '/partitions'], (c) => {
      const isUsed = scope.parts(c).some((topic) => topic.isUsed);
      if (isUsed && c.req.query('force') !== 'true')
        throw new RefusedError('precondition-failed', 'the topic has producers or consumers');
      scope.topics(c).delete(scope.name(c));
      return scope.done(c);
    })
    .get('/partitions', (c) => c.json({ partitions: scope.topics(c).partitionsOf(scope.name(c)) }))
    .on(['PUT', 'POST'], '/partitions', async (c) => {
      // The count comes alone or, from newer admin clients, in an object.
      const body = await c.req.json<number | { partitions?: unknown } | null>();
      if (scope.topics(c).partitionsOf(scope.name(c)) === 0 || c.req.method === 'PUT') checkIsNew(c);
      await scope
        .topics(c)
        .setPartitions(scope.name(c), Number(typeof body === 'object' ? body?.partitions : body));
      return scope.done(c);
    })
    .put('/unload', (c) => {
      for (const topic of scope.parts(c)) topic.dismissClients();
      return scope.done(c);
    })
    .get('/stats', (c) => c.json(statsOf([scope.topic(c)])))
    .get('/partitioned-stats', (c) => c.json(partitionedStatsOf(scope.parts(c))))
    .get('/ledger/:ledger/entry/:entry', (c) =>
      entryResponse(scope.topic(c).queue.log, Number(c.req.param('ledger')), Number(c.req.param('entry'))),
    );
}
