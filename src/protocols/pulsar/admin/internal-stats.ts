import { Hono } from 'hono';
import type { Topic } from '../../../broker/topics/topic.ts';
// A topic's log and cursors in the terms of Pulsar's storage. The log is the topic's only ledger.
import { readProperties } from '../../../delivery/subscription-properties.ts';
import type { Env } from '../../../http/context.ts';
import { isArchivedBelow } from '../../../storage/archive/archive-plans.ts';
import type { Cursor } from '../../../storage/log/cursor.ts';
import type { Log } from '../../../storage/log/log.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { startOfEntry } from '../topics/entries.ts';
import { onPartitions } from './partitions.ts';
import type { Scope } from './scope.ts';

export function internalStatsRoutes(scope: Scope): Hono<Env> {
  const measure = onPartitions<void, [string, object]>(scope, 'internal-stats', async (topic) => [
    topic.name.toString(),
    await internalStatsOf(topic),
  ]);
  return new Hono<Env>()
    .get('/internalStats', scope.onTopicNode(), async (c) =>
      c.json(await internalStatsOf(scope.topic(c, scope.observe(c)))),
    )
    .get('/partitioned-internalStats', async (c) => {
      const partitions = await measure(c, scope.observe(c));
      return c.json({
        metadata: { partitions: partitions.length },
        partitions: Object.fromEntries(partitions),
      });
    });
}

/** Counts of entries are counts of messages. */
async function internalStatsOf({ queue }: Topic): Promise<object> {
  const { log, stream } = queue;
  const end = queue.isStored ? log.durableEnd : log.end;
  const [entries, size] = [log.retained.unacked.countRange(0, end), log.index.bytes];
  const lastEntry = end === 0 ? -1 : await startOfEntry(log, end - 1);
  const cursors: [string, object][] = [];
  for (const cursor of stream.cursors.filter(({ name }) => name !== '')) {
    const active = Boolean(stream.subscriptions.get(cursor)?.consumers.size);
    const positions = await positionsOf(log, cursor, lastEntry, end);
    const properties = readProperties(log, cursor.name);
    cursors.push([encodeURIComponent(cursor.name), { ...positions, active, cursorProperties: properties }]);
  }
  return {
    entriesAddedCounter: end,
    numberOfEntries: entries,
    totalSize: size,
    currentLedgerEntries: entries,
    currentLedgerSize: size,
    lastConfirmedEntry: `${log.id}:${lastEntry}`,
    state: queue.isTerminated ? 'Terminated' : 'LedgerOpened',
    ledgers: [{ ledgerId: log.id, entries, size, offloaded: entries > 0 && isArchivedBelow(log, end) }],
    cursors: Object.fromEntries(cursors),
    compactedLedger: { ledgerId: log.view ? log.id : -1, entries: log.view?.unacked.size(end) ?? -1 },
  };
}

/** Only an entry whose messages are all acked counts as deleted. Each range excludes its first id and includes its last. */
async function positionsOf(log: Log, { unacked }: Cursor, lastEntry: number, end: number): Promise<object> {
  const pacer = new Pacer(log.store.context.clock);
  const snapshot = unacked.clone();
  const lastIdBelow = async (offset: number): Promise<number> =>
    offset >= end ? lastEntry : (await startOfEntry(log, offset)) - 1;
  const markDelete = await lastIdBelow(snapshot.first());
  const deleted: string[] = [];
  for (const [, from] of snapshot.ranges(end)) {
    const last = await lastIdBelow(snapshot.next(from));
    if (last >= from) deleted.push(`(${log.id}:${from - 1}..${log.id}:${last}]`);
    if (pacer.step(16)) await pacer.pause();
  }
  return {
    markDeletePosition: `${log.id}:${markDelete}`,
    individuallyDeletedMessages: `[${deleted.join(',')}]`,
    totalNonContiguousDeletedMessagesRange: deleted.length,
    messagesConsumedCounter: end - snapshot.countRange(0, end),
  };
}
