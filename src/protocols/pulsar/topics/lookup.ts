import type { Broker } from '../../../broker/broker.ts';
import { listenersIn } from '../../../broker/cluster/nodes.ts';
import { findListener, isAnyAddress, type ListenerInfo } from '../../../broker/listeners.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import { LONGEST_OPENING_MS } from '../../../broker/topics/topics.ts';
import { within } from '../../../support/async/within.ts';
import { RefusedError } from '../../../support/errors.ts';
import { authorityOf } from '../../shared/addresses.ts';

/** This node's listeners, as a client that has dialled `dialledHost` can reach them. */
export function ownListeners(
  { listeners }: Broker,
  advertisedHost: string | undefined,
  dialledHost: string,
  door: string,
): ListenerInfo[] {
  const dialled = listeners.filter((each) => each.door === door).map(({ host }) => host);
  const isAsDialled = (host: string): boolean => isAnyAddress(host) || dialled.every((each) => each === host);
  return listeners.map((each) => ({
    ...each,
    host: advertisedHost ?? (isAsDialled(each.host) ? dialledHost : each.host),
  }));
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
  { vhosts, cluster, clock, listeners }: Broker,
  name: TopicName,
): Promise<readonly ListenerInfo[] | undefined> {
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
  return listenersIn(addresses, listeners);
}
