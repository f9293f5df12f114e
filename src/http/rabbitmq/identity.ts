import { hostname } from 'node:os';
import type { Broker } from '../../broker/broker.ts';

export const NODE = `keyway@${hostname().split('.')[0]}`;

/** The version whose API this is. Clients choose routes and fields by it. */
export const RABBITMQ_VERSION = '4.3.0';

export const CLUSTER_NAME = 'cluster_name';

export function clusterNameOf(broker: Broker): string {
  const name = broker.globalParameters.get(CLUSTER_NAME);
  return typeof name === 'string' ? name : 'keyway';
}
