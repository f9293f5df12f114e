// An import gives a new partition the subscriptions of its topic, whose other partitions may be on other nodes.
import { RefusedError } from '../../support/errors.ts';
import { ClusterQuery } from '../cluster/cluster-query.ts';
import type { DefinedBroker } from './target.ts';

export interface StreamName {
  readonly vhost: string;
  readonly stream: string;
}

/** The names of a stream's durable subscriptions. Only the node that has the stream gives them. */
export const SUBSCRIPTION_NAMES = new ClusterQuery(
  'subscription-names',
  ({ vhosts }: DefinedBroker, { vhost, stream }: StreamName) => {
    const queue = vhosts.get(vhost)?.queues.get(stream);
    return queue?.isHere ? queue.log.namedCursors.map(({ name }) => name) : undefined;
  },
);

export async function subscriptionsOf(broker: DefinedBroker, name: StreamName): Promise<string[]> {
  const names = (await SUBSCRIPTION_NAMES.askAll(broker, name)).find((answer) => answer !== undefined);
  if (names !== undefined) return names;
  throw new RefusedError(
    'unavailable',
    `no node has '${name.stream}', whose subscriptions its new partitions need`,
  );
}
