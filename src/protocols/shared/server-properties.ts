import { clusterNameOf } from '../../broker/cluster/cluster-name.ts';
import { VERSION } from '../../support/version.ts';
import type { ClientConnection } from './client-connection.ts';

/** What the clients of RabbitMQ's protocols are told of the broker. */
export function serverProperties({ broker, protocol, settings }: ClientConnection): Record<string, string> {
  return {
    copyright: 'The Keyway authors',
    information: `Keyway ${VERSION}, speaking ${protocol.title} as RabbitMQ 4.3 does`,
    platform: `Node.js ${process.versions.node}`,
    product: settings.productName,
    // Clients such as Celery switch features on by version, so this is the version of RabbitMQ that Keyway follows.
    version: '4.3.0',
    cluster_name: clusterNameOf(broker),
  };
}
