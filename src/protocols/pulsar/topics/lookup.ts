import type { Broker } from '../../../broker/broker.ts';
import type { NodeAddresses } from '../../../broker/cluster/nodes.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import { LONGEST_OPENING_MS } from '../../../broker/topics/topics.ts';
import { within } from '../../../support/async/within.ts';
import { RefusedError } from '../../../support/errors.ts';

/** The addresses of the node that serves a topic, or would serve it once made. `undefined` means this node. */
export async function findOtherNode(
  { vhosts, cluster, clock }: Broker,
  name: TopicName,
): Promise<NodeAddresses | undefined> {
  const vhost = vhosts.get(name.vhost);
  const queue = vhost?.queues.get(vhost.topics.placeOf(name).stream);
  const node =
    queue?.type === 'stream'
      ? await within(clock, LONGEST_OPENING_MS, cluster.reach(queue.address.journal))
      : cluster.chooseNode(name.stream);
  if (node === undefined)
    throw new RefusedError('unavailable', `no node has been able to open ${name.toString()}`);
  if (node === cluster.node) return undefined;
  const { addresses } = cluster.nodes.find((each) => each.name === node) ?? {};
  if (addresses === undefined)
    throw new RefusedError('unavailable', `node '${node}' is not ready for clients`);
  return addresses;
}
