import type { Broker } from '../../../broker/broker.ts';
import { ClusterQuery } from '../../../broker/cluster/cluster-query.ts';
import { speaksFor } from '../../../broker/cluster/journals.ts';
import { addInto, type Counters, Totals } from '../../../broker/statistics.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import type { Rates } from '../../../insight/rates.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { vhostsNamed } from '../../vhost-scope.ts';
import { sumDepths, DEPTHS_WITH_DETAILS, type QueueDepth } from './statistics.ts';

export interface VhostFigures {
  readonly depth: QueueDepth;
  readonly counters: Counters;
  readonly rates: Counters;
  readonly consumers: number;
  /** Queues that no node serves, whose messages are therefore not counted. */
  readonly queuesDown: number;
}

/** Returns a function that adds up what each group of virtual hosts holds and has done, on all the nodes. */
export function surveyOn(broker: Broker, sampled: Rates): (groups: string[][]) => Promise<VhostFigures[]> {
  const askAll = new ClusterQuery('surveys', async (_, groups: string[][]) => {
    const pacer = new Pacer(broker.clock);
    const surveys: VhostFigures[] = [];
    for (const names of groups)
      surveys.push(await surveyHere(broker, sampled, vhostsNamed(broker, names), pacer));
    return surveys;
  }).answerOn(broker);
  return async (groups) => {
    const [own, ...others] = await askAll(groups);
    for (const other of others) addInto(own, other);
    return own;
  };
}

async function surveyHere(
  broker: Broker,
  sampled: Rates,
  vhosts: readonly VirtualHost[],
  pacer: Pacer,
): Promise<VhostFigures> {
  const [depth, rates, totals] = [sumDepths([]), {} as Record<string, number>, new Totals()];
  let [consumers, queuesDown] = [0, 0];
  for (const vhost of vhosts) {
    addInto(totals, vhost.totals);
    addInto(rates, sampled.of(vhost));
    for (const connection of vhost.connections) {
      addInto(totals.octets, connection.counters());
      addInto(rates, sampled.of(connection));
      if (pacer.step(10)) await pacer.pause();
    }
    for (const queue of vhost.queues.values()) {
      addInto(depth, sumDepths([queue]));
      totals.traffic[queue.type].add(queue.traffic);
      consumers += queue.consumerCount;
      if (!queue.isHere && speaksFor(broker.cluster, queue.address.journal)) queuesDown++;
      const own = sampled.of(queue);
      for (const name of DEPTHS_WITH_DETAILS) if (name in own) rates[name] = (rates[name] ?? 0) + own[name];
      if (pacer.step(20)) await pacer.pause();
    }
    if (pacer.step(200)) await pacer.pause();
  }
  return { depth, counters: { ...totals.counters(), ...totals.octets }, rates, consumers, queuesDown };
}
