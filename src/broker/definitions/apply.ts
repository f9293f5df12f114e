import { RefusedError } from '../../support/errors.ts';
import { subscriptionsOf } from './partition-subscriptions.ts';
import type { ImportPlan, StreamLogs } from './plan.ts';
import type { DefinedBroker } from './target.ts';

/**
 * Runs a plan's steps and `onApplied` in one turn, and so in one append to the topology's journal: neither a client nor
 * a crash sees half of the plan. Call this within an edit. `planNow` must give a plan without faults, or throw.
 */
export async function applyPlan(
  broker: DefinedBroker,
  entries: number,
  planNow: () => ImportPlan,
  onApplied?: () => void,
): Promise<ImportPlan> {
  const streamLogs: StreamLogs = new Map();
  try {
    // Clients may change the broker while logs are made, so the plan is made again afterwards.
    for (;;) {
      await broker.cluster.excusePause(entries);
      const plan = planNow();
      if ([...plan.streams.keys()].some((key) => !streamLogs.has(key))) {
        await makeStreamLogs(plan, streamLogs);
        continue;
      }
      if ([...broker.vhosts.values()].some(({ isServing }) => !isServing))
        throw new RefusedError('unavailable', 'the broker is stopping');
      for (const step of plan.steps) step(streamLogs);
      onApplied?.();
      return plan;
    }
  } finally {
    for (const unused of streamLogs.values()) broker.cluster.placement.dropLog(unused);
  }
}

async function makeStreamLogs({ broker, streams }: ImportPlan, streamLogs: StreamLogs): Promise<void> {
  for (const [key, { model }] of streams) {
    if (streamLogs.has(key)) continue;
    const log = await broker.cluster.placement.createLongLivedLog();
    streamLogs.set(key, log);
    if (model === undefined) continue;
    // A new partition needs its subscriptions at once, to keep the messages that arrive before consumers find it.
    const names = await subscriptionsOf(broker, model);
    await broker.vhosts.get(model.vhost)?.topics.placeCursors(log, names);
  }
}
