import { type Context, Hono } from 'hono';
import Long from 'long';
import { z } from 'zod';
import { checkName } from '../../broker/limits.ts';
import type { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
import { positionAtPublishTime, positionOf } from '../../broker/topics/positions.ts';
import type { Log } from '../../storage/log.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { bodyOf, done } from './bodies.ts';
import type { Scope } from './scope.ts';

const MESSAGE_ID = z.object({ ledgerId: z.number(), entryId: z.number() }).transform((id) => ({
  ledger: Long.fromNumber(id.ledgerId),
  entry: Long.fromNumber(id.entryId),
}));

/** A consumer can make, move and delete its subscription, so these take the right to read. */
export function subscriptionRoutes(scope: Scope): Hono<Env> {
  const nameOf = (c: Context<Env>): string => c.req.param('subscription')!;
  const streams = (c: Context<Env>): StreamQueue[] =>
    scope.parts(c, scope.manage(c, 'read')).map(({ queue }) => queue);
  const holders = (c: Context<Env>): StreamQueue[] => {
    const found = streams(c).filter(({ stream }) => stream.find(nameOf(c)) !== undefined);
    if (found.length === 0) throw new RefusedError('not-found', `there is no subscription '${nameOf(c)}'`);
    return found;
  };
  const seek = async (
    c: Context<Env>,
    locate: (log: Log) => StreamPosition | Promise<StreamPosition>,
  ): Promise<Response> => {
    await Promise.all(holders(c).map(async (queue) => queue.seek(nameOf(c), await locate(queue.log))));
    return done(c);
  };
  return new Hono<Env>()
    .use('/subscription/*', outsideEdit)
    .get('/subscriptions', (c) => {
      const cursors = scope.parts(c, scope.observe(c)).flatMap(({ queue }) => queue.stream.cursors);
      return c.json([...new Set(cursors.map(({ name }) => name))].filter(Boolean).sort());
    })
    .put('/subscription/:subscription', async (c) => {
      const [name, id] = [nameOf(c), await bodyOf(c, MESSAGE_ID.nullish())];
      checkName('subscription', name);
      if (!scope.name(c).isPersistent)
        throw new RefusedError('not-allowed', 'a non-persistent topic keeps no subscriptions');
      const lacking = streams(c).filter(({ stream }) => stream.find(name) === undefined);
      if (lacking.length === 0) throw new RefusedError('in-use', `the subscription '${name}' already exists`);
      await Promise.all(
        lacking.map((queue) =>
          queue.ensureCursor({ name, isDurable: true, position: id ? positionOf(queue.log, id) : 'next' }),
        ),
      );
      return done(c);
    })
    .delete('/subscription/:subscription', async (c) => {
      const [name, queues] = [nameOf(c), holders(c)];
      const isUsed = queues.some(
        (queue) => queue.stream.subscriptions.get(queue.cursorNamed(name))?.consumers.size,
      );
      if (isUsed && c.req.query('force') !== 'true')
        throw new RefusedError('precondition-failed', 'the subscription has consumers');
      await Promise.all(queues.map((queue) => queue.unsubscribe(name)));
      return done(c);
    })
    .post('/subscription/:subscription/skip_all', (c) => seek(c, () => 'next'))
    .post('/subscription/:subscription/resetcursor/:time{\\d+}', (c) =>
      seek(c, (log) => positionAtPublishTime(log, Number(c.req.param('time')))),
    )
    .post('/subscription/:subscription/resetcursor', async (c) => {
      const id = await bodyOf(c, MESSAGE_ID);
      if (streams(c).length > 1)
        throw new RefusedError(
          'not-allowed',
          'a message id is a place in one partition: name that partition',
        );
      return seek(c, (log) => positionOf(log, id));
    });
}
