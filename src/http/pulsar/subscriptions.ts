import { type Context, Hono } from 'hono';
import Long from 'long';
import { z } from 'zod';
import { checkName } from '../../broker/limits.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
import { positionAtPublishTime, positionOf } from '../../broker/topics/positions.ts';
import type { Log } from '../../storage/log.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { bodyOf, done } from './bodies.ts';
import { onParts } from './parts.ts';
import type { Scope } from './scope.ts';

const MESSAGE_ID = z.object({ ledgerId: z.number(), entryId: z.number() });

type Place = 'next' | { readonly time: number } | z.infer<typeof MESSAGE_ID>;
type Placing = [subscription: string, place: Place];

/** A consumer can make, move and delete its subscription, so these take the right to read. */
export function subscriptionRoutes(scope: Scope): Hono<Env> {
  const nameOf = (c: Context<Env>): string => c.req.param('subscription')!;
  const list = onParts<void, { name: string; isUsed: boolean }[]>(
    scope,
    'subscriptions',
    ({ queue: { stream } }) =>
      stream.cursors.map((cursor) => ({
        name: cursor.name,
        isUsed: Boolean(stream.subscriptions.get(cursor)?.consumers.size),
      })),
  );
  // Each of these says whether it had anything to do in that partition.
  const subscribe = onParts(scope, 'subscribe', async ({ queue }, [name, place]: Placing) => {
    if (queue.stream.find(name) !== undefined) return false;
    await queue.ensureCursor({ name, isDurable: true, position: await locate(queue.log, place) });
    return true;
  });
  const move = onParts(scope, 'seek', async ({ queue }, [name, place]: Placing) => {
    if (queue.stream.find(name) === undefined) return false;
    await queue.seek(name, await locate(queue.log, place));
    return true;
  });
  const unsubscribe = onParts(scope, 'unsubscribe', async ({ queue }, name: string) => {
    if (queue.stream.find(name) === undefined) return false;
    await queue.unsubscribe(name);
    return true;
  });
  const doneIfAny = (c: Context<Env>, outcomes: readonly boolean[]): Response => {
    if (outcomes.includes(true)) return done(c);
    throw new RefusedError('not-found', `there is no subscription '${nameOf(c)}'`);
  };
  const seek = async (c: Context<Env>, place: Place): Promise<Response> =>
    doneIfAny(c, await move(c, scope.manage(c, 'read'), [nameOf(c), place]));
  return new Hono<Env>()
    .use('/subscription/*', outsideEdit)
    .get('/subscriptions', async (c) => {
      const all = (await list(c, scope.observe(c))).flat();
      return c.json([...new Set(all.map(({ name }) => name))].filter(Boolean).sort());
    })
    .put('/subscription/:subscription', async (c) => {
      const [name, id] = [nameOf(c), await bodyOf(c, MESSAGE_ID.nullish())];
      checkName('subscription', name);
      if (!scope.name(c).isPersistent)
        throw new RefusedError('not-allowed', 'a non-persistent topic keeps no subscriptions');
      if ((await subscribe(c, scope.manage(c, 'read'), [name, id ?? 'next'])).includes(true)) return done(c);
      throw new RefusedError('in-use', `the subscription '${name}' already exists`);
    })
    .delete('/subscription/:subscription', async (c) => {
      const [name, topics] = [nameOf(c), scope.manage(c, 'read')];
      const all = c.req.query('force') === 'true' ? [] : (await list(c, topics)).flat();
      if (all.some((each) => each.name === name && each.isUsed))
        throw new RefusedError('precondition-failed', 'the subscription has consumers');
      return doneIfAny(c, await unsubscribe(c, topics, name));
    })
    .post('/subscription/:subscription/skip_all', (c) => seek(c, 'next'))
    .post('/subscription/:subscription/resetcursor/:time{\\d+}', (c) =>
      seek(c, { time: Number(c.req.param('time')) }),
    )
    .post('/subscription/:subscription/resetcursor', async (c) => {
      const id = await bodyOf(c, MESSAGE_ID);
      if (scope.streams(c, scope.manage(c, 'read')).length > 1)
        throw new RefusedError(
          'not-allowed',
          'a message id is a place in one partition: name that partition',
        );
      return seek(c, id);
    });
}

async function locate(log: Log, place: Place): Promise<StreamPosition> {
  if (place === 'next') return place;
  if ('time' in place) return positionAtPublishTime(log, place.time);
  return positionOf(log, { ledger: Long.fromNumber(place.ledgerId), entry: Long.fromNumber(place.entryId) });
}
