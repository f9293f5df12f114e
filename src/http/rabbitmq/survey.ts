import type { Broker } from '../../broker/broker.ts';
import { Question } from '../../broker/question.ts';
import { addInto, type Counters, Totals } from '../../broker/statistics.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { Pacer } from '../../support/pacer.ts';
import { vhostsNamed } from '../reach.ts';
import { depthOf } from './statistics.ts';

export interface Survey {
  readonly depth: Counters;
  readonly counters: Counters;
  readonly rates: Counters;
  readonly consumers: number;
}

export const SURVEYS = new Question('surveys', async (broker, groups: string[][]) => {
  const pacer = new Pacer(broker.clock);
  const surveys: Survey[] = [];
  for (const names of groups) surveys.push(await surveyHere(broker, vhostsNamed(broker, names), pacer));
  return surveys;
});

/** Adds up what each group of virtual hosts holds and has done, on all the nodes. */
export async function survey(broker: Broker, groups: string[][]): Promise<Survey[]> {
  const [own, ...others] = await SURVEYS.askAll(broker, groups);
  for (const other of others) addInto(own, other);
  return own;
}

async function surveyHere(broker: Broker, vhosts: readonly VirtualHost[], pacer: Pacer): Promise<Survey> {
  const [depth, rates, totals] = [depthOf([]), {}, new Totals()];
  let consumers = 0;
  for (const vhost of vhosts) {
    addInto(totals, vhost.totals);
    addInto(rates, broker.rates.of(vhost));
    for (const queue of vhost.queues.values()) {
      addInto(depth, depthOf([queue]));
      totals.traffic[queue.type].add(queue.traffic);
      consumers += queue.consumerCount;
      if (pacer.step(20)) await pacer.pause();
    }
    if (pacer.step(200)) await pacer.pause();
  }
  return { depth, counters: totals.counters(), rates, consumers };
}
