import { RefusedError } from '../../support/errors.ts';
import { subscriptionsOf } from './partition-subscriptions.ts';
import type { ImportPlan } from './plan.ts';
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
  const { cluster } = broker;
  const subscriptions = new Map<string, string[]>();
  // Clients may change the broker during each wait, so the plan is made again afterwards.
  for (;;) {
    await cluster.excusePause(entries);
    const plan = planNow();
    const unasked = [...plan.models].filter(([key]) => !subscriptions.has(key));
    let preparing = cluster.placement.prepareStreams(plan.streams.size);
    if (preparing === undefined && unasked.length === 0) {
      if ([...broker.vhosts.values()].some(({ isServing }) => !isServing))
        throw new RefusedError('unavailable', 'the broker is stopping');
      for (const step of plan.steps) step(subscriptions);
      onApplied?.();
      return plan;
    }
    for (; preparing; preparing = cluster.placement.prepareStreams(plan.streams.size)) await preparing;
    for (const [key, model] of unasked) subscriptions.set(key, await subscriptionsOf(broker, model));
  }
}
