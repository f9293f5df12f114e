import type { Broker } from '../../broker/broker.ts';
import { addInto, type Counters, Totals } from '../../broker/statistics.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { Pacer } from '../../support/pacer.ts';
import { depthOf } from './statistics.ts';

export interface Survey {
  readonly depth: Counters;
  readonly counters: Counters;
  readonly rates: Counters;
  readonly objects: { queues: number; exchanges: number; consumers: number };
}

/** Adds up what some virtual hosts hold and have done, letting other work run as it goes. */
export async function survey(
  broker: Broker,
  vhosts: readonly VirtualHost[],
  pacer = new Pacer(broker.clock),
): Promise<Survey> {
  const [depth, rates, totals] = [depthOf([]), {}, new Totals()];
  const objects = { queues: 0, exchanges: 0, consumers: 0 };
  for (const vhost of vhosts) {
    addInto(totals, vhost.totals);
    addInto(rates, broker.rates.of(vhost));
    objects.exchanges += vhost.exchanges.size;
    objects.queues += vhost.queues.size;
    for (const queue of vhost.queues.values()) {
      addInto(depth, depthOf([queue]));
      totals.traffic[queue.type].add(queue.traffic);
      objects.consumers += queue.consumerCount;
      if (pacer.step(20)) await pacer.pause();
    }
    if (pacer.step(200)) await pacer.pause();
  }
  return { depth, counters: totals.counters(), rates, objects };
}
