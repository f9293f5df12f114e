// For protocols whose clients ask where a stream is, and connect there.
import type { Broker } from '../../broker/broker.ts';
import { listenersIn } from '../../broker/cluster/nodes.ts';
import { isAnyAddress, type ListenerInfo } from '../../broker/listeners.ts';
import { RefusedError } from '../../support/errors.ts';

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

/** The listeners that a node of a cluster has told the other nodes of. */
export function advertisedListeners(broker: Broker, node: string): readonly ListenerInfo[] {
  const { cluster, listeners, advertisement } = broker;
  const addresses =
    node === cluster.node ? advertisement : cluster.nodes.find((each) => each.name === node)?.addresses;
  if (addresses === undefined)
    throw new RefusedError('unavailable', `node '${node}' is not ready for clients`);
  return listenersIn(addresses, listeners);
}
