// The shovels of a migration. They hold its progress, so the command can be interrupted and run again at any point.
import { createHash, randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ShovelJson } from '../../../../http/answers.ts';
import { ApiClient, route } from '../../client/api.ts';
import type { Context } from '../../client/command.ts';
import { loginOf } from '../../client/endpoint.ts';
import { withProgress } from '../../client/progress.ts';

/** The user that owns the shovels. It can write everywhere and pass on any `user_id`. */
const MOVER = 'keyway-migration';
const MOVER_TAGS = ['administrator', 'impersonator'];
export const PREFIX = 'keyway-migration.';

/** Longer than a link takes to measure its backlog again. */
const POLL_MS = 1200;
/** A queue that still has publishers is never empty. A shovel with a backlog this small counts as keeping up. */
const CLOSE_BEHIND = 1000;

/** A queue whose messages a shovel moves. */
export interface Move {
  readonly vhost: string;
  readonly queue: string;
  readonly type: string;
  readonly messages: number | undefined;
  readonly uri: string;
  /** The queue drops unread messages, by a time to live or a length limit. */
  readonly isPerishable: boolean;
}

/** The name of a queue's shovel, and of the exchange that the shovel publishes to so that messages keep their keys. */
function nameOf({ queue }: Move): string {
  const isFit = Buffer.byteLength(PREFIX + queue) <= 255 && !/\p{Cc}/u.test(queue);
  return PREFIX + (isFit ? queue : createHash('sha256').update(queue).digest('hex'));
}

export function describe({ queue, vhost }: Pick<Move, 'queue' | 'vhost'>): string {
  return `queue '${queue}' in vhost '${vhost}'`;
}

/** Creates the shovels' user, since the operator may have no permissions in the imported virtual hosts. */
async function logInAsMover(api: ApiClient): Promise<ApiClient> {
  const password = randomBytes(24).toString('base64url');
  await api.put(route`/users/${MOVER}`, { password, tags: MOVER_TAGS });
  return new ApiClient({ ...api.endpoint, ...loginOf(MOVER, password) });
}

/** Redeclares a queue unchanged, which restarts its `x-expires`. */
async function renew(mover: ApiClient, { vhost, queue }: Move): Promise<void> {
  await mover.put(route`/permissions/${vhost}/${MOVER}`, { configure: '.*', write: '.*', read: '.*' });
  const path = route`/queues/${vhost}/${queue}`;
  await mover.put(path, await mover.get(`${path}?columns=durable,auto_delete,arguments`));
}

/** With `mayPause`, messages that have an `expiration` stay at the origin until their queue has a consumer here. */
export async function startShovels(api: ApiClient, moves: readonly Move[], mayPause = true): Promise<void> {
  const vhosts = [...new Set(moves.map(({ vhost }) => vhost))];
  const mover = await logInAsMover(api);
  for (const move of moves) if (move.isPerishable) await renew(mover, move);
  await mover.post('/keyway/definitions', {
    // An empty hash keeps anyone from logging in as this user from here on.
    users: [{ name: MOVER, password_hash: '', tags: MOVER_TAGS }],
    permissions: vhosts.map((vhost) => ({
      user: MOVER,
      vhost,
      configure: '^keyway-migration\\.',
      write: '.*',
      read: '',
    })),
    exchanges: moves.map((move) => ({ vhost: move.vhost, name: nameOf(move), type: 'fanout' })),
    bindings: moves.map((move) => ({
      vhost: move.vhost,
      source: nameOf(move),
      destination: move.queue,
      destination_type: 'queue',
    })),
    parameters: moves.map((move) => ({
      vhost: move.vhost,
      component: 'shovel',
      name: nameOf(move),
      value: {
        'src-uri': move.uri,
        'src-queue': move.queue,
        'src-predeclared': true,
        // The consumers that have yet to switch are served first.
        'src-consumer-args': move.type === 'stream' ? { 'x-stream-offset': 'first' } : { 'x-priority': -1 },
        'dest-uri': `amqp:///${encodeURIComponent(move.vhost)}`,
        'dest-exchange': nameOf(move),
        ...(mayPause &&
          move.type !== 'stream' && { 'await-consumer-of': move.queue, 'src-auto-delete': false }),
      },
    })),
  });
}

/** How many of the migration's shovels are connected to the origin. */
export async function countRunningShovels(api: ApiClient): Promise<number> {
  const all = await api.get<ShovelJson[]>('/shovels?columns=name,state');
  return all.filter(({ name, state }) => name.startsWith(PREFIX) && ['running', 'blocked'].includes(state))
    .length;
}

/**
 * Waits until every shovel is close behind its source or, for `empty`, has nothing left, and `findLeft` finds nothing
 * more at the origin. Returns how many messages the shovels moved.
 */
export async function awaitShovels(
  { api, out }: Context,
  moves: readonly Move[],
  goal: 'close' | 'empty',
  findLeft: (() => Promise<string[]>) | undefined,
): Promise<number> {
  // These figures only draw the progress bar.
  const total = moves.reduce((sum, { messages = 0 }) => sum + messages, 0);
  const patienceMs = api.endpoint.timeoutSeconds * 1000;
  /** For each queue, the messages forwarded plus the backlog when its shovel was first seen. */
  const targets = new Map<Move, number>();
  const warned = new Set<Move>();
  return withProgress(out, { label: 'Moving messages', total }, async (setDone) => {
    let [movedBefore, movedAt, wasDone] = [-1, Date.now(), false];
    for (; ; await sleep(POLL_MS)) {
      const all = await api.get<ShovelJson[]>(
        '/shovels?columns=vhost,name,state,reason,forwarded,backlog,paused',
      );
      const byName = new Map(all.map((status) => [JSON.stringify([status.vhost, status.name]), status]));
      const [late, paused]: [string[], Move[]] = [[], []];
      let [moved, left] = [0, 0];
      for (const move of moves) {
        const status = byName.get(JSON.stringify([move.vhost, nameOf(move)]));
        const { state = 'missing', reason, forwarded = 0, backlog = null } = status ?? {};
        if (backlog !== null && !targets.has(move)) targets.set(move, forwarded + backlog);
        moved += forwarded;
        left += backlog ?? move.messages ?? 0;
        if (state === 'terminated' && !warned.has(move)) out.warn(`${describe(move)}: ${reason}`);
        if (state === 'terminated') warned.add(move);
        if (status?.paused) paused.push(move);
        if (status?.paused && goal === 'close') continue;
        const keepsUp = goal === 'close' && forwarded >= (targets.get(move) ?? Infinity);
        if (state === 'running' && backlog !== null && backlog <= (keepsUp ? CLOSE_BEHIND : 0)) continue;
        const why =
          reason ?? (backlog ? `${backlog} left, and its shovel is ${state}` : `its shovel is ${state}`);
        late.push(`${describe(move)}: ${why}`);
      }
      if (late.length === 0 && findLeft !== undefined) late.push(...(await findLeft()));
      // At the end no consumer is left at the origin. Only a paused shovel is replaced, since it has nothing in flight.
      if (goal === 'empty' && paused.length > 0) await startShovels(api, paused, false);
      else if (late.length === 0)
        for (const move of paused)
          out.say(
            `Messages in ${describe(move)} have an expiration, so they move once it has a consumer here.`,
          );
      // A reported backlog is up to a second old, so it must be seen empty twice.
      if (late.length === 0 && (goal === 'close' || (wasDone && moved === movedBefore))) return moved;
      wasDone = late.length === 0;
      setDone(Math.max(0, total - left));
      if (moved !== movedBefore) {
        if (!process.stderr.isTTY && left > 0) out.say(`Moved ${moved}; ${left} to go.`);
        [movedBefore, movedAt] = [moved, Date.now()];
      } else if (Date.now() - movedAt > patienceMs) {
        for (const line of late) out.warn(line);
        throw new Error(
          `nothing has moved for ${patienceMs / 1000} s. The shovels keep trying: run this again to go on`,
        );
      }
    }
  });
}

export async function removeShovels(api: ApiClient): Promise<void> {
  const ours = async (path: string): Promise<{ vhost: string; name: string }[]> =>
    (await api.get<{ vhost: string; name: string }[]>(path)).filter(({ name }) => name.startsWith(PREFIX));
  for (const { vhost, name } of await ours('/parameters/shovel'))
    await api.delete(route`/parameters/shovel/${vhost}/${name}`);
  const mover = await logInAsMover(api);
  for (const { vhost, name } of await ours('/exchanges?columns=vhost,name'))
    await mover.delete(route`/exchanges/${vhost}/${name}`);
  await api.delete(route`/users/${MOVER}`);
}
