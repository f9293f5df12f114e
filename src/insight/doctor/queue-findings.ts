// What is wrong with how a queue is consumed or kept.
import { indexOf } from '../../broker/narrowing/preview.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { Exchange } from '../../broker/topology/exchange.ts';
import type { Consumer } from '../../delivery/consumer.ts';
import type { Subscription } from '../../delivery/subscription.ts';
import type { KeyRow } from '../../routing/census/census.ts';
import type { KeyOrShape } from '../../routing/pattern-index.ts';
import { covers } from '../../routing/patterns.ts';
import { counted } from '../../support/counted.ts';
import { surveyBacklog } from '../backlog-survey.ts';
import type { ClusterCensus } from '../cluster-census.ts';
import { isStuck, keyAt } from '../key-holders.ts';
import { findInArchivedStream } from './archive-findings.ts';
import { command, type Finding, type HostName, policyCommand } from './finding.ts';
import { adviseOnUnreadable } from './unreadable-findings.ts';

const LAGGING_SECONDS = 5 * 60;
const SMALLEST_SPIKE = 10_000;
const DOMINANT_PERCENT = 80;
const MOST_SURVEYED = 50_000;

export interface QueueCheckContext {
  readonly vhost: HostName;
  readonly now: number;
  /** An exchange's traffic of the last hour, on all nodes. */
  readonly readCensus: (exchange: Exchange) => Promise<ClusterCensus>;
  readonly connectionOf: (consumer: Consumer) => Promise<string | undefined>;
}

type QueueFinding = Pick<Finding, 'kind' | 'detail' | 'fix'>;

export async function findInQueue(context: QueueCheckContext, queue: Queue): Promise<Finding[]> {
  const findings: QueueFinding[] = [];
  if (queue instanceof StreamQueue) findings.push(...findInArchivedStream(context.vhost, queue, context.now));
  // With an archive, keeping everything fills no disk.
  if (queue instanceof StreamQueue && queue.keepsEverything && queue.log.localLimits === undefined) {
    const fix = policyCommand(context.vhost, queue, { 'max-age': '7D' });
    findings.push({ kind: 'no-retention', detail: 'It keeps every message, and will fill the disk.', fix });
  }
  if (queue.account.total > 0) {
    try {
      findings.push(...(await findLag(context.vhost, queue)));
      for (const subscription of queue.subscriptions)
        findings.push(...(await findStuckKey(context, subscription)));
      // The survey reads the most, so it is the likeliest to fail, and comes last.
      findings.push(...(await findDominance(context, queue)));
    } catch (error) {
      findings.push(adviseOnUnreadable(context.vhost, 'messages', error));
    }
  }
  return findings.map(({ kind, ...advice }) => ({
    kind,
    subject: queue.name,
    subjectKind: 'queue',
    ...advice,
  }));
}

async function findDominance(
  { vhost, now, readCensus }: QueueCheckContext,
  queue: Queue,
): Promise<QueueFinding[]> {
  if (queue.type === 'stream' || queue.messageCount < SMALLEST_SPIKE) return [];
  if (queue.subscriptions[0].rules.dispatch !== 'shared') return [];
  const { messages, keys, leader } = await surveyBacklog(queue, MOST_SURVEYED);
  const top = leader.percent >= DOMINANT_PERCENT ? { ...leader, isShape: false } : keys.at(0);
  if (top === undefined || top.percent < DOMINANT_PERCENT) return [];
  // The census and the survey saw different messages, so a key in one may be folded into a shape in the other.
  const isOther = ({ key, isShape }: KeyOrShape): boolean =>
    top.isShape ? !covers(top.key, key) && !(isShape && covers(key, top.key)) : key !== top.key;
  if (!keys.some(isOther)) {
    // The census knows routing keys only.
    if (queue.settings.has('x-key-header')) return [];
    const exchanges = new Set(Array.from(queue.incoming, ({ source }) => source));
    const sources = await Promise.all(Array.from(exchanges, readCensus));
    const rows = sources.flatMap((source) => keysBrought(source, queue, now));
    if (!rows.some(isOther)) return [];
  }
  const subject = top.isShape ? `Keys like '${top.key}' make` : `The key '${top.key}' makes`;
  const detail = `${subject} up ${Math.floor(top.percent)}% of its ${messages} messages, and the other keys wait behind ${top.isShape ? 'them' : 'it'}.`;
  return [{ kind: 'dominated-backlog', detail, fix: policyCommand(vhost, queue, { dispatch: 'fair' }) }];
}

/** The keys that reached the queue in the last hour, and that its bindings still match. */
function keysBrought(source: ClusterCensus, queue: Queue, now: number): KeyRow[] {
  const { exchange } = source;
  const patterns = queue.bindingsFrom(exchange).map(({ key }) => key);
  const bound = exchange.matchesByKey ? indexOf(exchange, patterns) : undefined;
  return source
    .rows('hour', now)
    .filter((row) => row.queues.includes(queue.name) && bound?.shareOf(row) !== 'none');
}

/** A queue without consumers may be meant to wait, and a stream's unnamed reader may be reading history on purpose. */
async function findLag(vhost: HostName, queue: Queue): Promise<QueueFinding[]> {
  return (await queue.lag()).flatMap(({ subscription, consumers, lag, lagSeconds }): QueueFinding[] => {
    const isNamed = queue.log.namedCursors.some(({ name }) => name === subscription);
    if (lagSeconds < LAGGING_SECONDS || !(isNamed || (queue.type !== 'stream' && consumers > 0))) return [];
    const state = `${isNamed ? `Subscription '${subscription}'` : 'It'} is ${counted(lag, 'message')} behind, and the oldest is ${Math.floor(lagSeconds / 60)} minutes old.`;
    if (consumers === 0) {
      const detail = `${state} It has no consumer: start one or, if it is abandoned, delete it.`;
      return [{ kind: 'lagging', detail, fix: command(vhost, 'unsubscribe', [queue.name, subscription]) }];
    }
    const cause =
      consumers === 1 ? 'one consumer is too slow' : `${consumers} consumers are too slow or too few`;
    return [{ kind: 'lagging', detail: `${state} Its ${cause}.`, fix: command(vhost, 'list_consumers', []) }];
  });
}

async function findStuckKey(
  { vhost, now, connectionOf }: QueueCheckContext,
  subscription: Subscription,
): Promise<QueueFinding[]> {
  const stalest = subscription.ready > 0 ? subscription.stalestKeys.at(0) : undefined;
  if (stalest === undefined || !isStuck(subscription, stalest, now)) return [];
  const { holder, offset, since } = stalest;
  const key = await keyAt(subscription, offset);
  const detail = `Consumer '${holder.name}' has held the key '${key}' for ${Math.floor((now - since) / 60_000)} minutes without settling any of it.`;
  const connection = await connectionOf(holder);
  const fix =
    connection === undefined
      ? command(vhost, 'list_consumers', [])
      : command(vhost, 'close_connection', [connection, 'it holds a stuck key']);
  return [{ kind: 'stuck-key', detail, fix }];
}
