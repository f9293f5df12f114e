// What an import changes and an export reads.
import type { Json } from '../../message/field-table.ts';
import type { Logger } from '../../support/logger.ts';
import type { Permissions } from '../access/permissions.ts';
import type { Users } from '../access/users.ts';
import type { QueryingNode } from '../cluster/cluster-query.ts';
import type { Placement } from '../cluster/placement.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import type { Events } from '../events/events.ts';
import type { Capacity } from '../limits.ts';
import type { PolicyHost } from '../policies/preview.ts';
import type { NewQueue } from '../queues/open-queue.ts';
import type { Topics } from '../topics/topics.ts';
import type { Bindings } from '../topology/bindings.ts';
import type { Catalog } from '../topology/catalog.ts';
import type { ExchangeDefinition } from '../topology/exchange.ts';
import type { HostSettings, Parameter } from '../virtual-host.ts';
import type { ImportIntent } from './intent.ts';

export interface DefinedHost extends PolicyHost {
  readonly name: string;
  readonly settings: HostSettings;
  readonly isServing: boolean;
  readonly declaredQueueCount: number;
  readonly bindings: Bindings;
  readonly topics: Topics;
  readonly permissions: Permissions;
  readonly parameters: Catalog<Parameter>;
  configure(settings: HostSettings): void;
  addExchange(definition: ExchangeDefinition): void;
  ensureEventExchange(): void;
  addQueueNow(request: NewQueue): unknown;
}

export interface DefinedBroker extends QueryingNode {
  readonly logger: Logger;
  readonly events: Events;
  readonly importIntent: ImportIntent;
  readonly cluster: QueryingNode['cluster'] & TopologyLock & { readonly placement: Placement };
  readonly vhosts: ReadonlyMap<string, DefinedHost>;
  readonly capacity: Capacity;
  readonly defaultQueueType: HostSettings['defaultQueueType'];
  readonly users: Users;
  readonly globalParameters: Catalog<Json>;
  addVirtualHost(name: string): unknown;
  synced(): Promise<unknown>;
}
