// The dry runs of deleting queues, exchanges and bindings, and of setting a contract.
import { deadLetterSettings } from '../../broker/arguments/settings.ts';
import type { Broker } from '../../broker/broker.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { HeldLog } from '../../broker/held/held-log.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { Session } from '../../broker/session.ts';
import { isSuperStream } from '../../broker/topics/partitions.ts';
import { TopicName } from '../../broker/topics/topic-name.ts';
import type { Binding, Exchange } from '../../broker/topology/exchange.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { PatternIndex } from '../../routing/pattern-index.ts';
import { gatherCensus } from '../cluster-census.ts';
import { counting, type Effect, naming, sumOf } from './effect.ts';

/** What an action deletes by name. More may go with that. */
export interface Deletion {
  readonly queues?: readonly Queue[];
  readonly exchanges?: readonly Exchange[];
  readonly bindings?: readonly Binding[];
  readonly isWholeVhost?: boolean;
}

interface ContentsRequest {
  readonly vhost: string;
  readonly queues: readonly string[];
  readonly exchanges: readonly string[];
  readonly isWholeVhost: boolean;
}

/** What one node has of the queues and exchanges. */
export const CONTENTS = new ClusterQuery('dry-run-contents', ({ vhosts }, request: ContentsRequest) => {
  const vhost = vhosts.get(request.vhost);
  const queues = request.queues.flatMap((name) => vhost?.queues.get(name) ?? []);
  return {
    queues: queues
      .filter(({ isHere }) => isHere)
      .map((queue) => ({
        ...queue.account,
        isStream: queue.type === 'stream',
        consumers: queue.consumerCount,
        subscriptions: queue instanceof StreamQueue ? positionsIn(queue) : [],
      })),
    delayed: request.exchanges.flatMap((name) => vhost?.exchanges.get(name)?.delayed?.size ?? []),
    held: vhost?.held.isHere ? heldFor(vhost, queues, request) : undefined,
  };
});

function positionsIn({ log, storedOffsets }: StreamQueue): string[] {
  return [...log.namedCursors.map(({ name }) => name), ...storedOffsets.all.keys()];
}

/** A stranded message stays held, but a replay has lost its way to a queue. */
function heldFor(
  { held, narrowings }: VirtualHost,
  queues: readonly Queue[],
  request: ContentsRequest,
): Record<'destroyed' | 'stranded', number> {
  const destroyed = new Set(
    request.isWholeVhost ? held.logs : queues.flatMap((queue) => narrowings.heldLogsDeletedWith(queue)),
  );
  const [queueNames, exchangeNames] = [new Set(request.queues), new Set(request.exchanges)];
  const isStranded = ({ reason, exchange, queue }: HeldLog): boolean =>
    (queue !== undefined && queueNames.has(queue)) ||
    (reason !== 'poison' && reason !== 'undelivered' && exchangeNames.has(exchange));
  const stranded = held.logs.filter((each) => !destroyed.has(each) && isStranded(each));
  return {
    destroyed: sumOf([...destroyed], ({ size }) => size),
    stranded: sumOf(stranded, ({ size }) => size),
  };
}

export async function previewDeletion(
  broker: Broker,
  vhost: VirtualHost,
  deletion: Deletion,
): Promise<Effect[]> {
  const { queues = [], exchanges = [], isWholeVhost = false } = deletion;
  const { bindings, autoDeleted } = cascadeOf(deletion);
  const deleted = new Set([...exchanges, ...autoDeleted]);
  const contents = await previewContents(broker, vhost, queues, [...deleted], isWholeVhost);
  contents.push(...(await previewUncommitted(broker, vhost, queues)));
  if (isWholeVhost) return contents;
  const names = new Set(Array.from(deleted, ({ name }) => name));
  const isDeleted = (exchange: string | undefined): boolean => exchange !== undefined && names.has(exchange);
  const [outgoing, incoming] = [true, false].map((isOutgoing) =>
    bindings.filter(({ source }) => exchanges.includes(source) === isOutgoing),
  );
  return [
    ...contents,
    ...naming('partitioned-streams', partitionedStreamsBrokenBy(vhost, deletion, bindings)),
    ...naming(
      'bindings-to',
      outgoing.map(({ target }) => target),
    ),
    ...naming(
      'bindings-from',
      incoming.map(({ source }) => source),
    ),
    ...naming('auto-delete-exchanges', autoDeleted),
    ...naming(
      'alternate-for',
      vhost.exchanges.values().filter((each) => !deleted.has(each) && isDeleted(each.alternate)),
    ),
    ...naming(
      'dead-letters-for',
      names.size === 0
        ? []
        : vhost.queues.values().filter(({ settings }) => isDeleted(deadLetterSettings(settings).exchange)),
    ),
    ...naming(
      'policies',
      queues.flatMap(({ name }) => vhost.policies.onlyFor(name)),
    ),
  ];
}

async function previewContents(
  broker: Broker,
  vhost: VirtualHost,
  queues: readonly Queue[],
  exchanges: readonly Exchange[],
  isWholeVhost: boolean,
): Promise<Effect[]> {
  const parts = await CONTENTS.askAll(broker, {
    vhost: vhost.name,
    queues: queues.map(({ name }) => name),
    exchanges: exchanges.map(({ name }) => name),
    isWholeVhost,
  });
  const counted = parts.flatMap((part) => part.queues);
  const workQueues = counted.filter(({ isStream }) => !isStream);
  const delayed = parts.flatMap((part) => part.delayed);
  const isDelayedCounted = delayed.length === exchanges.filter((each) => each.delayed).length;
  const held = parts.find((part) => part.held)?.held;
  const subscriptions = counted.flatMap((queue) => queue.subscriptions);
  return [
    ...counting(
      'messages',
      counted.length === queues.length ? sumOf(counted, ({ total }) => total) : undefined,
    ),
    ...counting(
      'unacked',
      sumOf(workQueues, (queue) => queue.unacked),
    ),
    ...counting(
      'retrying',
      sumOf(workQueues, (queue) => queue.delayed),
    ),
    ...counting(
      'dead-lettering',
      sumOf(workQueues, (queue) => queue.deadLettering),
    ),
    ...counting('delayed-messages', isDelayedCounted ? sumOf(delayed, (size) => size) : undefined),
    ...counting('held-messages', held?.destroyed),
    ...counting('stranded-messages', held?.stranded ?? 0),
    ...counting('subscriptions', subscriptions.length, subscriptions),
    ...counting(
      'consumers',
      sumOf(counted, ({ consumers }) => consumers),
    ),
  ];
}

async function previewUncommitted(
  { transactions }: Broker,
  vhost: VirtualHost,
  queues: readonly Queue[],
): Promise<Effect[]> {
  if (queues.length === 0) return [];
  const names = new Set(queues.map(({ name }) => name));
  const sends = (await transactions.list())
    .flatMap((each) => (each.state === 'aborting' ? [] : each.sends))
    .filter((send) => send.vhost === vhost.name && names.has(send.queue));
  return counting(
    'uncommitted',
    sumOf(sends, ({ messages }) => messages),
  );
}

/** As in `Bindings.remove`, an auto-delete exchange goes with its last binding, and takes the bindings to it along. */
function cascadeOf({ queues = [], exchanges = [], bindings = [] }: Deletion): {
  bindings: Binding[];
  autoDeleted: Exchange[];
} {
  const removed = new Set([
    ...bindings,
    ...exchanges.flatMap(({ outgoing }) => [...outgoing]),
    ...[...queues, ...exchanges].flatMap(({ incoming }) => [...incoming]),
  ]);
  const named = new Set(exchanges);
  const remaining = new Map<Exchange, number>();
  const autoDeleted: Exchange[] = [];
  for (const { source } of removed) {
    if (!source.definition.autoDelete || named.has(source)) continue;
    remaining.set(source, (remaining.get(source) ?? [...source.outgoing].length) - 1);
    if (remaining.get(source) !== 0) continue;
    autoDeleted.push(source);
    for (const binding of source.incoming) removed.add(binding);
  }
  return { bindings: [...removed], autoDeleted };
}

/** The partitioned streams that would lose some of their parts, but not all. */
function partitionedStreamsBrokenBy(
  { name: vhost, topics }: VirtualHost,
  { queues = [], exchanges = [] }: Deletion,
  bindings: readonly Binding[],
): { name: string }[] {
  const deleted = new Set(queues.map(({ name }) => name));
  const touched = new Set([
    ...[...exchanges, ...bindings.map(({ source }) => source)].filter(isSuperStream).map(({ name }) => name),
    ...queues.flatMap(({ name }) => topics.partitionedTopicOf(new TopicName(vhost, name)) ?? []),
  ]);
  return [...touched]
    .filter((name) => topics.partitionsNamed(name)?.some(({ stream }) => !deleted.has(stream)))
    .map((name) => ({ name }));
}

/** The keys of the last day that the user may read, and that the patterns do not wholly allow. */
export async function previewContract(
  broker: Broker,
  session: Session,
  name: string,
  patterns: readonly string[],
): Promise<Effect[]> {
  const census = await gatherCensus(broker, session.vhost, session.exchange(name, 'read'), 'day');
  const [legal, readable] = [new PatternIndex(patterns), session.rights.readableKeys(name)];
  const keys = census
    .rows('day', broker.clock.now())
    .filter((row) => readable?.test(row.key) !== false && legal.shareOf(row) !== 'all')
    .map(({ key }) => key);
  return counting('illegal-keys', keys.length, keys);
}
