// The dry runs of actions on stored messages. Each runs on the node that has the messages.
import { isCompacted } from '../../broker/arguments/settings.ts';
import { expiresAt } from '../../broker/held/expiration.ts';
import { planFor } from '../../broker/held/replay.ts';
import {
  browseHeld,
  checkMayReplay,
  type HeldFilter,
  type HeldRequester,
  isLeftOutOfReplay,
} from '../../broker/held/requests.ts';
import { Queue } from '../../broker/queues/queue.ts';
import type { StreamQueue } from '../../broker/queues/stream-queue.ts';
import type { StreamPosition } from '../../delivery/stream.ts';
import type { Cursor } from '../../storage/log/cursor.ts';
import { preconditionFailed } from '../../support/errors.ts';
import { counting, type DryRun, type Effect } from './effect.ts';

/** The bound is the offset before which to purge. Given an earlier bound, this leaves out the newer messages. */
export function previewPurge({ log, account, type, description }: Queue, before = log.end): DryRun {
  if (type === 'stream') throw preconditionFailed(`${description} is a stream, which cannot be purged`);
  const { total, unacked, delayed, deadLettering } = account;
  const newer = log.retained.unacked.countRange(before, log.end);
  const effects = [
    ...counting('messages', Math.max(0, total - unacked - newer)),
    ...counting('retrying', delayed),
    ...counting('dead-lettering', deadLettering),
    ...counting('spared', unacked),
  ];
  return { effects, bound: before };
}

/** The bound is the offset that the position stands for now. */
export async function previewSeek(
  queue: StreamQueue,
  name: string,
  position: StreamPosition,
): Promise<DryRun> {
  const { log, stream } = queue;
  const offset = Math.max(0, Math.min(await stream.locate(position), log.end));
  const cursor = queue.cursorNamed(name);
  const { unacked } = cursor;
  const repeated = stream.visibleTo(cursor).countRange(offset, log.end) - unacked.countRange(offset, log.end);
  const effects = [
    ...counting('skipped', unacked.countRange(0, offset)),
    ...counting('repeated', Math.max(0, repeated)),
    ...consumersOf(queue, cursor),
  ];
  return { effects, bound: offset };
}

export function previewUnsubscribe(queue: StreamQueue, name: string): DryRun {
  const cursor =
    queue.stream.find(name) ??
    queue.storedOffsets.cursors.find((each) => each.name === name) ??
    queue.cursorNamed(name);
  return {
    effects: [...counting('skipped', cursor.unacked.size(queue.log.end)), ...consumersOf(queue, cursor)],
  };
}

function consumersOf({ stream }: StreamQueue, cursor: Cursor): Effect[] {
  return counting('consumers', stream.subscriptions.get(cursor)?.consumers.size ?? 0);
}

/** The bound is the arrival of the newest message that was counted, for the filter's `until`. */
export async function previewDrop(requester: HeldRequester, filter: HeldFilter): Promise<DryRun> {
  let [count, bound] = [0, 0];
  await browseHeld(requester, filter, ({ arrivedAt }) => {
    count++;
    bound = Math.max(bound, arrivedAt);
    return true;
  });
  return { effects: counting('held-messages', count), bound };
}

/** The bound is as for a drop. A queue that fills up may stop the replay sooner. */
export async function previewReplay(
  requester: HeldRequester,
  filter: HeldFilter,
  now: number,
): Promise<DryRun> {
  checkMayReplay(requester, filter);
  const { vhost } = requester;
  const [queues, compacted] = [new Set<string>(), new Set<string>()];
  let [replayed, superseding, expired, kept, bound] = [0, 0, 0, 0, 0];
  await browseHeld(requester, filter, (message, _offset, heldLog) => {
    bound = Math.max(bound, message.arrivedAt);
    const plan = planFor(vhost, heldLog, message);
    if (isLeftOutOfReplay(vhost, filter, heldLog)) kept++;
    else if (expiresAt(message) <= now) expired++;
    else if (plan === undefined) kept++;
    else {
      replayed++;
      for (const name of plan.names) queues.add(name);
      // Compaction keeps the message that arrives last, however long ago it was published.
      const streams = plan.inboxes.filter((inbox) => inbox instanceof Queue && isCompacted(inbox.settings));
      if (streams.length > 0) superseding++;
      for (const { name } of streams) compacted.add(name);
    }
    return true;
  });
  const effects = [
    ...counting('replayed', replayed, queues),
    ...counting('superseding', superseding, compacted),
    ...counting('expired', expired),
    ...counting('still-held', kept),
  ];
  return { effects, bound };
}
