import type { Json } from '../message/field-table.ts';
import type { QueueType } from './arguments/queue-arguments.ts';
import { CLUSTER_NAME } from './cluster/cluster-name.ts';
import type { Catalog } from './topology/catalog.ts';
import type { VirtualHost } from './virtual-host.ts';

/** The settings that are kept in the topology, so that every node of a cluster follows them. */
export interface StartSettings {
  readonly clusterName?: string | undefined;
  /** For each virtual host that has no default of its own. */
  readonly defaultQueueType?: QueueType | undefined;
}

interface StartingBroker {
  readonly globalParameters: Catalog<Json>;
  readonly vhosts: ReadonlyMap<string, VirtualHost>;
}

export function storeStartSettings(
  { globalParameters, vhosts }: StartingBroker,
  { clusterName, defaultQueueType }: StartSettings,
): void {
  if (clusterName !== undefined && globalParameters.get(CLUSTER_NAME) !== clusterName)
    globalParameters.set(CLUSTER_NAME, clusterName);
  if (defaultQueueType === undefined) return;
  for (const vhost of vhosts.values())
    if (vhost.settings.defaultQueueType === undefined) vhost.configure({ defaultQueueType });
}
