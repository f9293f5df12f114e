// Replaces a queue's bindings on an exchange in one step, after a preview of the effect.
import { EMPTY_TABLE } from '../../message/field-table.ts';
import { preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { Right } from '../access/permissions.ts';
import type { Rights } from '../access/rights.ts';
import { ClusterQuery, type QueryingNode } from '../cluster/cluster-query.ts';
import { isOpenHere } from '../cluster/journals.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import type { HoldBudget } from '../held/budget.ts';
import type { HeldRequester, JobProgress } from '../held/requests.ts';
import type { Queue } from '../queues/queue.ts';
import type { Bindings } from '../topology/bindings.ts';
import type { Exchange } from '../topology/exchange.ts';
import type { Narrowings } from './narrowings.ts';
import { OtherRoutes } from './other-routes.ts';
import { preview, type RebindPreview, type TrafficCensus } from './preview.ts';
import { measureSweep, sweep, type SweepSize } from './sweep.ts';

const MOST_PATTERNS = 100_000;

type RebindNode = QueryingNode & { readonly holdBudget: HoldBudget };

/** How many more bytes can be held. Only the node that has the held messages answers with more than 0. */
export const HOLD_ROOM = new ClusterQuery<void, number, RebindNode>('hold-room', ({ cluster, holdBudget }) =>
  isOpenHere(cluster, cluster.placement.heldJournal) ? holdBudget.room : 0,
);

/** The parts of a session that a rebind or an undo uses. */
export interface RebindRequester extends HeldRequester {
  readonly vhost: HeldRequester['vhost'] & {
    readonly bindings: Bindings;
    readonly narrowings: Narrowings;
    readonly topologyLock: TopologyLock;
  };
  queue(name: string, right: Right): Queue;
  exchange(name: string, right: Right): Exchange;
}

interface RebindRequest {
  readonly queue: string;
  readonly exchange: string;
  readonly patterns: readonly string[];
  readonly dryRun?: boolean;
  readonly force?: boolean;
  readonly sweep?: boolean;
  /** Called with the preview before anything changes, since a sweep may take long. */
  readonly onPreview?: (report: RebindReport) => void;
}

interface RebindReport extends RebindPreview {
  readonly before: readonly string[];
  readonly after: readonly string[];
  /** Why the rebind was refused or, in a dry run, would be. */
  readonly refusals: readonly string[];
  readonly applied: boolean;
  /** An undo takes back a change of bindings, so a sweep alone has none. */
  readonly isUndoable: boolean;
  /** With `sweep`: how much of the backlog no longer matches, and how many messages were moved. */
  readonly toSweep?: SweepSize;
  readonly swept?: number;
}

export type EndNames = Pick<RebindRequest, 'queue' | 'exchange'>;

export async function rebind(
  node: RebindNode,
  requester: RebindRequester,
  request: RebindRequest,
  readCensus: (exchange: Exchange) => Promise<TrafficCensus>,
  progress: JobProgress,
): Promise<RebindReport> {
  const { vhost } = requester;
  const { topologyLock } = vhost;
  const roomToHold = async (): Promise<number> => Math.max(...(await HOLD_ROOM.askAll(node)));
  const { queue, exchange } = findEnds(requester, request);
  const after = [...new Set(request.patterns)];
  checkRequest(requester.rights, queue, exchange, request);
  const before = queue.bindingsFrom(exchange).map(({ key }) => key);
  const toSweep = request.sweep ? await measureSweep(vhost, queue, exchange, after) : undefined;
  const otherRoutes = new OtherRoutes(vhost.router.findExchange, exchange, queue);
  const seen = await preview(await readCensus(exchange), before, after, otherRoutes, node.clock);
  const room = request.sweep ? await roomToHold() : 0;
  const refusals = request.force ? [] : reasonsToWait(seen);
  if (toSweep !== undefined && toSweep.bytes > room) {
    refusals.push(
      `the ${toSweep.messages} messages to sweep take ${toSweep.bytes} bytes, and only ${Math.floor(room)} more can be held`,
    );
  }
  const isUndoable = new Set([...before, ...after]).size > Math.min(new Set(before).size, after.length);
  const report = { ...seen, before, after, refusals, toSweep, isUndoable, applied: false };
  request.onPreview?.(report);
  if (request.dryRun || refusals.length > 0) return report;

  // The user has not agreed to miss untagged messages, or the keys of a row that is only an estimate.
  const listed = request.force
    ? []
    : seen.dropped.filter(({ key, isEstimate }) => key !== '' && !isEstimate).map(({ key }) => key);
  await topologyLock.edit(async () => {
    await topologyLock.excusePause(before.length + after.length);
    const current = queue.bindingsFrom(exchange);
    const ends = findEnds(requester, request);
    const hasSameKeys =
      current.length === before.length && current.every(({ key }, at) => key === before[at]);
    if (ends.queue !== queue || ends.exchange !== exchange || !hasSameKeys)
      throw new RefusedError('unavailable', 'the bindings changed during the preview: try again');
    const [wanted, had] = [new Set(after), new Set(before)];
    const lost = current.filter(({ key }) => !wanted.has(key));
    const added = after.filter((key) => !had.has(key));
    vhost.bindings.replace(
      lost,
      added.map((key) => ({ source: exchange, target: queue, key, arguments: EMPTY_TABLE })),
    );
    if (lost.length + added.length > 0)
      vhost.narrowings.record(queue, exchange.name, lost, { added, listed });
  });
  await topologyLock.synced();
  const swept = request.sweep ? await sweep(vhost, queue, exchange, await roomToHold(), progress) : undefined;
  return { ...report, applied: true, swept };
}

export function findEnds(requester: RebindRequester, names: EndNames): { queue: Queue; exchange: Exchange } {
  const queue = requester.queue(names.queue, 'write');
  const exchange = requester.exchange(names.exchange, 'read');
  if (exchange.matchesByKey) return { queue, exchange };
  throw preconditionFailed(
    `only a topic or direct exchange with a name has bindings that can be replaced, and ${exchange.description} is not one`,
  );
}

function checkRequest(rights: Rights, queue: Queue, exchange: Exchange, request: RebindRequest): void {
  const { patterns } = request;
  if (patterns.length === 0 || patterns.length > MOST_PATTERNS)
    throw preconditionFailed(`a rebind takes 1 to ${MOST_PATTERNS} patterns`);
  for (const pattern of patterns) {
    if (Buffer.byteLength(pattern) > 255) throw preconditionFailed('a pattern may have at most 255 bytes');
    rights.checkKey('read', exchange, pattern);
  }
  if (!request.sweep) return;
  rights.check('read', 'queue', queue.name);
  if (queue.type === 'stream')
    throw preconditionFailed(`${queue.description} is a stream, whose history cannot be swept`);
}

function reasonsToWait({ producersBehind, unmatched }: RebindPreview): string[] {
  const reasons = unmatched
    .slice(0, 20)
    .map((pattern) => `the pattern '${pattern}' matches no traffic that has been seen`);
  if (unmatched.length > reasons.length)
    reasons.push(`${unmatched.length - reasons.length} more patterns match no traffic`);
  if (producersBehind.length > 0)
    reasons.unshift(`untagged messages still arrive, from ${producersBehind.join(', ')}`);
  return reasons;
}
