// Middleware that relays a request to the node that it is about, or that owns its queue or journal. Such a route does not run within an edit.
import type { Context, MiddlewareHandler, Next } from 'hono';
import { isOpenHere } from '../broker/cluster/journals.ts';
import type { NodeList } from '../broker/cluster/nodes.ts';
import { pause, within } from '../support/async/within.ts';
import { MovedError, RefusedError } from '../support/errors.ts';
import type { Env } from './context.ts';
import { exemptFromEdit } from './edits.ts';
import { MISDIRECTED, relay } from './relay.ts';

/** Longer than a failover takes. */
const LONGEST_SEARCH_MS = 20_000;
const BETWEEN_TRIES_MS = 50;

/** Returns undefined if the subject does not exist, and leaves the 404 to the route. */
type JournalOf = (c: Context<Env>) => string | undefined;

/** Runs the route on the node that has the queue named in the path. */
export const onQueueNode = onOwnerOf((c) => {
  const { vhost, name, queue = name } = c.req.param();
  return c.env.broker.vhosts.get(vhost)?.queues.get(queue)?.address.journal;
});

export const onHeldNode = onOwnerOf((c) => c.env.broker.cluster.placement.heldJournal);

/** Runs the route on the node that the path's `node` names. */
export const onNamedNode = exemptFromEdit(async (c, next) => {
  const { cluster } = c.env.broker;
  const node = c.req.param('node')!;
  if (node === cluster.node) return next();
  checkRunning(cluster, node);
  return relay(c, node);
});

export function checkRunning({ nodes }: NodeList, name: string): void {
  const node = nodes.find((each) => each.name === name);
  if (node === undefined) throw new RefusedError('not-found', `there is no node '${name}'`);
  if (!node.isRunning) throw new RefusedError('unavailable', `node '${name}' is down`);
}

export function onOwnerOf(journalOf: JournalOf): MiddlewareHandler<Env> {
  return exemptFromEdit((c, next) => {
    if (!c.env.broker.cluster.isShared) return next();
    return c.env.relayedFor === undefined ? send(c, next, journalOf) : receive(c, next, journalOf(c));
  });
}

async function send(c: Context<Env>, next: Next, journalOf: JournalOf): Promise<Response | void> {
  const { cluster, clock } = c.env.broker;
  const deadline = clock.now() + LONGEST_SEARCH_MS;
  for (; clock.now() < deadline; await pause(clock, BETWEEN_TRIES_MS)) {
    const journal = journalOf(c);
    if (journal === undefined) return next();
    if (cluster.ownerOf(journal) === undefined) return serveWithout(c, next, cluster.homeOf(journal)!);
    const node = await within(clock, deadline - clock.now(), cluster.reach(journal)).catch(unlessRefused);
    const response = node && (await relay(c, node).catch((error: unknown) => unlessRepeatable(c, error)));
    if (response && response.status !== MISDIRECTED) return response;
  }
  throw new RefusedError('unavailable', 'no node has been able to open the journal that this needs');
}

async function receive(c: Context<Env>, next: Next, journal: string | undefined): Promise<Response | void> {
  const misdirected = new Response(null, { status: MISDIRECTED });
  if (journal !== undefined && !isOpenHere(c.env.broker.cluster, journal)) return misdirected;
  await next();
  if (c.error instanceof MovedError && isRepeatable(c)) c.res = misdirected;
}

/** For a queue whose home node is down. The route still checks rights, and answers what it can from the topology. */
async function serveWithout(c: Context<Env>, next: Next, home: string): Promise<void> {
  await next();
  if (c.error instanceof MovedError)
    throw new RefusedError('unavailable', `the queue's home node '${home}' is down`);
}

/** A POST may have consumed messages already, so repeating it could lose them. */
function isRepeatable(c: Context): boolean {
  return c.req.method !== 'POST';
}

function unlessRepeatable(c: Context, error: unknown): undefined {
  if (!(error instanceof MovedError)) throw error;
  if (isRepeatable(c)) return undefined;
  throw new RefusedError('unavailable', `${error.message}, and may or may not have done this`);
}

function unlessRefused(error: unknown): undefined {
  if (error instanceof RefusedError) return undefined;
  throw error;
}
