import type { Broker } from '../../../broker/broker.ts';
import { findListener, type ListenerInfo } from '../../../broker/listeners.ts';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import { LONGEST_OPENING_MS } from '../../../broker/topics/topics.ts';
import { within } from '../../../support/async/within.ts';
import { RefusedError } from '../../../support/errors.ts';
import { authorityOf } from '../../shared/addresses.ts';
import { advertisedListeners } from '../../shared/discovery.ts';

/** Clients find the coordinators of transactions by this topic's partitions. There is one, for which every node answers. */
export const COORDINATORS_TOPIC = 'persistent://pulsar/system/transaction_coordinator_assign';

export const isCoordinator = (name: TopicName): boolean =>
  name.toString() === `${COORDINATORS_TOPIC}-partition-0`;

/** Parses a topic's name, which for a partition of a super stream is not the name of the partition's stream. */
export function topicNameIn({ vhosts }: Broker, text: string): TopicName {
  const name = TopicName.parse(text);
  return vhosts.get(name.vhost)?.topics.resolve(name) ?? name;
}

/** The listener to which a client with or without TLS is sent. */
export function pulsarListener(listeners: readonly ListenerInfo[], isSecure: boolean): ListenerInfo {
  const listener = findListener(listeners, 'pulsar', isSecure);
  if (listener === undefined)
    throw new RefusedError('unavailable', "the topic's node has its Pulsar ports off");
  return listener;
}

export const urlOf = (scheme: string, { host, port }: ListenerInfo): string =>
  `${scheme}://${authorityOf(host, port)}`;

/** The listeners of the node that serves a topic, or would serve it once made. `undefined` means this node. */
export async function findOtherNode(
  broker: Broker,
  name: TopicName,
): Promise<readonly ListenerInfo[] | undefined> {
  if (isCoordinator(name)) return undefined;
  const { vhosts, cluster, clock } = broker;
  const vhost = vhosts.get(name.vhost);
  const queue = vhost?.queues.get(vhost.topics.placeOf(name).stream);
  const node =
    queue?.type === 'stream'
      ? await within(clock, LONGEST_OPENING_MS, cluster.reach(queue.address.journal))
      : cluster.chooseNode(name.stream);
  if (node === undefined)
    throw new RefusedError('unavailable', `no node has been able to open ${name.toString()}`);
  return node === cluster.node ? undefined : advertisedListeners(broker, node);
}
