import { findListener, type ListenerInfo } from '../../../broker/listeners.ts';
import { LONGEST_MOVE_WAIT_MS } from '../../../broker/queues/stream-tracking.ts';
import { within } from '../../../support/async/within.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { advertisedListeners, ownListeners } from '../../shared/discovery.ts';
import { Code, FrameWriter, Key, RESPONSE } from '../codec/frames.ts';
import type { Client } from './client.ts';
import { codeOf } from './errors.ts';

const NO_LEADER = 0xffff;

/**
 * Where this connection's client reaches a node. Behind a balancer, clients reconnect until a node's own word agrees with
 * the metadata, so the nodes of a cluster all give a node's advertised address.
 */
export function addressOf({ broker, settings, transport }: ClientConnection, node: string): ListenerInfo {
  const listeners = broker.cluster.isShared
    ? advertisedListeners(broker, node)
    : ownListeners(broker, settings.advertisedHost, transport.host, 'stream');
  const listener = findListener(listeners, 'stream', transport.isSecure);
  if (listener === undefined)
    throw new RefusedError('unavailable', `node '${node}' has its stream ports off`);
  return listener;
}

/** A stream's owner is its leader. It has no replicas that clients could read from. */
export async function describeStreams(
  client: Client,
  correlationId: number,
  names: readonly string[],
): Promise<FrameWriter> {
  const brokers = new Map<string, { readonly reference: number; readonly address: ListenerInfo }>();
  const errorsByCode = new Map<number, unknown>();
  const describe = async (name: string): Promise<[name: string, code: number, leader: number]> => {
    try {
      const node = await ownerOf(client, name);
      const known = brokers.get(node) ?? {
        reference: brokers.size,
        address: addressOf(client.connection, node),
      };
      brokers.set(node, known);
      return [name, Code.ok, known.reference];
    } catch (error) {
      errorsByCode.set(codeOf(error), error);
      return [name, codeOf(error), NO_LEADER];
    }
  };
  const streams = await Promise.all(names.map(describe));
  // A request can name thousands of streams, so only one refusal of each kind is logged and audited.
  for (const error of errorsByCode.values()) client.refusalCode('metadata', error);
  const frame = new FrameWriter().begin(Key.metadata | RESPONSE).u32(correlationId);
  return frame
    .list([...brokers.values()], ({ reference, address }) =>
      frame.u16(reference).string(address.host).u32(address.port),
    )
    .list(streams, ([name, code, leader]) => frame.string(name).u16(code).u16(leader).u32(0))
    .end();
}

async function ownerOf(client: Client, name: string): Promise<string> {
  const { cluster, clock } = client.broker;
  const { isHere, address, description } = client.stream(name);
  const node = isHere
    ? cluster.node
    : await within(clock, LONGEST_MOVE_WAIT_MS, cluster.reach(address.journal));
  if (node === undefined)
    throw new RefusedError('unavailable', `no node has been able to open ${description}`);
  return node;
}
