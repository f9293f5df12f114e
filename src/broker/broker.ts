import type { Json } from '../message/field-table.ts';
import { LOW_DISK_FACTOR } from '../storage/disk-space.ts';
import { LogStore } from '../storage/log/log-store.ts';
import type { Storage } from '../storage/storage.ts';
import { Pacer } from '../support/async/pacer.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import { pushTo } from '../support/collections/push-to.ts';
import { asDamage, ProtectedError, RefusedError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { Authenticator } from './access/authenticator.ts';
import { Logins } from './access/logins.ts';
import { PasswordAuthenticator } from './access/password-authenticator.ts';
import { EVERYTHING } from './access/permissions.ts';
import type { Principal, UserReference } from './access/principal.ts';
import { type TokenIssuer, Tokens } from './access/tokens.ts';
import { Users } from './access/users.ts';
import { Alarms, type ResourceLimits } from './alarms.ts';
import { DEFAULT_CONSUMER_TIMEOUT_MS } from './arguments/settings.ts';
import { Restores } from './backup/restore.ts';
import { GLOBAL_PARAMETERS } from './cluster/cluster-name.ts';
import type { Cluster } from './cluster/cluster.ts';
import type { NodeAddresses } from './cluster/nodes.ts';
import { type Connection, Connections } from './connections.ts';
import { ImportIntent } from './definitions/intent.ts';
import { Events } from './events/events.ts';
import { addFirstUser, type FirstUserOptions } from './first-user.ts';
import { HoldBudget, type HoldLimits } from './held/budget.ts';
import { heldLogsIn } from './held/held-log.ts';
import { offerUndelivered, REDELIVER_EVERY_MS } from './held/redelivery.ts';
import { type Capacity, checkName, checkRoom } from './limits.ts';
import { type LinkDirectory, NO_LINKS } from './link-status.ts';
import type { CertificateStatus, ListenerInfo } from './listeners.ts';
import type { Queue } from './queues/queue.ts';
import { StreamTracking } from './queues/stream-tracking.ts';
import { Session } from './session.ts';
import { type StartSettings, storeStartSettings } from './start-settings.ts';
import { type Counted, type Counters, Totals } from './statistics.ts';
import { type Catalog, Catalogs } from './topology/catalog.ts';
import { followTopology } from './topology/follow.ts';
import { LogDirectory } from './topology/log-directory.ts';
import { readTopology } from './topology/stored-topology.ts';
import { Transactions } from './transactions/transactions.ts';
import { VirtualHost } from './virtual-host.ts';

const EXPIRE_EVERY_MS = 60_000;

export interface BrokerConfig extends ResourceLimits, FirstUserOptions, StartSettings {
  readonly admitsRemoteGuest?: boolean;
  /** For a quorum queue and a consumer that have no timeout of their own. */
  readonly consumerTimeoutMs?: number | undefined;
  readonly capacity: Capacity;
  readonly hold: HoldLimits;
  readonly tokenIssuer?: TokenIssuer;
  /** Ways to log in besides stored users' passwords and tokens. The broker opens and closes them. */
  readonly authenticators?: readonly Authenticator[];
  /** Sets the listeners of `events`. Called once the topology is restored, before the broker changes or joins anything. */
  readonly listenTo?: (broker: Broker) => Promise<void>;
}

interface Joinable {
  /** Joins the other nodes, once the broker has restored its topology. */
  join?(broker: Broker): Promise<void>;
}

/** The root of the broker's parts. A door logs a client in through `logins`, and then works through a `Session`. */
export class Broker implements Counted {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly storage: Storage;
  readonly cluster: Cluster;
  readonly capacity: Capacity;
  readonly defaultQueueType: StartSettings['defaultQueueType'];
  readonly consumerTimeoutMs: number;
  readonly catalogs: Catalogs;
  readonly logDirectory = new LogDirectory<VirtualHost>();
  readonly events = new Events<Queue>();
  readonly startedAt: number;
  readonly alarms: Alarms;
  readonly holdBudget: HoldBudget;
  readonly vhosts = new Map<string, VirtualHost>();
  readonly users: Users;
  readonly tokens: Tokens;
  readonly logins: Logins;
  readonly connections: Connections;
  readonly globalParameters: Catalog<Json>;
  readonly importIntent: ImportIntent;
  readonly tracking: StreamTracking;
  readonly transactions: Transactions;
  /** Absent on a standalone broker, which serves a backup as it is. */
  readonly restores: Restores | undefined;
  /** Links run above the broker, so the server sets this once they have started. */
  links: LinkDirectory = NO_LINKS;
  /** Likewise the server's ports, and the certificates for those that speak TLS. */
  readonly listeners: ListenerInfo[] = [];
  /** Whether an operator has closed the ports of all but the HTTP API. */
  areListenersSuspended = false;
  /** What this node has told a cluster's other nodes of its listeners. */
  advertisement: NodeAddresses | undefined;
  certificates: readonly CertificateStatus[] = [];
  readonly #expiry: Wakeup;
  /** A standalone broker has undelivered messages only if it serves a cluster's backup. */
  readonly #redelivery: Wakeup;
  #deletedTotals = new Totals();

  private constructor(storage: Storage, cluster: Cluster, options: BrokerConfig) {
    const { clock, logger } = storage.context;
    this.clock = clock;
    this.logger = logger;
    this.storage = storage;
    this.cluster = cluster;
    this.capacity = options.capacity;
    this.defaultQueueType = options.defaultQueueType;
    this.consumerTimeoutMs = options.consumerTimeoutMs ?? DEFAULT_CONSUMER_TIMEOUT_MS;
    this.catalogs = new Catalogs(storage.topology);
    this.startedAt = clock.now();
    const heldSpace = cluster.isShared ? storage.context.replicaSpace : storage.context.space;
    this.alarms = new Alarms(storage, cluster, options, () =>
      this.holdBudget.enforce(
        heldSpace.freeBytes - LOW_DISK_FACTOR * heldSpace.reserveBytes,
        cluster.replication?.space?.limitBytes,
      ),
    );
    this.holdBudget = new HoldBudget(options.hold, clock, logger, () =>
      Array.from(this.vhosts.values(), ({ held }) => held),
    );
    this.#expiry = new Wakeup(clock, () => void this.#expireOld());
    this.#expiry.within(EXPIRE_EVERY_MS);
    this.#redelivery = new Wakeup(clock, () => {
      if (offerUndelivered(this.vhosts.values(), () => true, logger))
        this.#redelivery.within(REDELIVER_EVERY_MS);
    });
    this.users = new Users(this.catalogs, (name) => this.#noteUserChanged(name));
    this.tokens = new Tokens(this.catalogs, clock, options.tokenIssuer);
    const authenticators = [new PasswordAuthenticator(), this.tokens, ...(options.authenticators ?? [])];
    this.logins = new Logins(this.users, authenticators, clock, logger, options.admitsRemoteGuest);
    this.connections = new Connections(cluster);
    this.globalParameters = this.catalogs.open(GLOBAL_PARAMETERS);
    this.importIntent = new ImportIntent(this.catalogs, cluster, clock);
    this.tracking = new StreamTracking(this);
    this.transactions = new Transactions(this);
    this.restores = cluster.isShared ? new Restores(this) : undefined;
  }

  /** Restores what the storage holds. From this call on the broker closes the storage, even if opening fails. */
  static async open(storage: Storage, cluster: Cluster & Joinable, options: BrokerConfig): Promise<Broker> {
    const broker = new Broker(storage, cluster, options);
    try {
      broker.logins.open();
      await broker.#restore().catch((error: unknown) => {
        throw asDamage(error, 'the stored topology');
      });
      await options.listenTo?.(broker);
      await cluster.join?.(broker);
      await cluster.edit(async () => {
        await addFirstUser(broker, options);
        storeStartSettings(broker, options);
      });
      await broker.synced();
      await broker.alarms.check();
      if (!cluster.isShared) broker.#redelivery.soon();
    } catch (error) {
      await Promise.allSettled([broker.close()]);
      throw error;
    }
    return broker;
  }

  /** Includes the virtual hosts that have been deleted since the start. */
  get totals(): Totals {
    return Totals.sum([this.#deletedTotals, ...Array.from(this.vhosts.values(), (vhost) => vhost.allTotals)]);
  }

  counters(): Counters {
    const sum = Totals.sum([this.#deletedTotals]);
    for (const vhost of this.vhosts.values()) vhost.addCountersTo(sum);
    return { ...sum.counters(), ...this.connections.churn };
  }

  /** Only a session with a `connection` counts toward the virtual host's limit. */
  openSession(principal: Principal, vhostName: string, connection?: Connection): Session {
    const vhost = this.vhosts.get(vhostName);
    if (vhost === undefined) throw new RefusedError('not-allowed', `vhost ${vhostName} not found`);
    if (!principal.mayEnter(vhost))
      throw new RefusedError(
        'no-entry',
        `access to vhost '${vhostName}' refused for user '${principal.name}'`,
      );
    const limit = vhost.settings.limits['max-connections'];
    const slot = connection && this.connections.addSession(principal.name, vhostName, limit);
    return new Session(principal, vhost, connection, slot);
  }

  /** A creator who is a stored user gets every permission in the new virtual host. */
  addVirtualHost(name: string, creator?: UserReference): VirtualHost {
    checkName('vhost', name);
    checkRoom('vhosts', this.vhosts.size, 'the broker');
    const vhost = this.restoreVirtualHost(name);
    vhost.stored.saveVirtualHost();
    if (this.defaultQueueType !== undefined) vhost.configure({ defaultQueueType: this.defaultQueueType });
    if (typeof creator === 'string') vhost.permissions.set(creator, EVERYTHING);
    return vhost;
  }

  restoreVirtualHost(name: string): VirtualHost {
    const vhost = new VirtualHost(name, this, (user) => this.connections.review(user));
    this.vhosts.set(name, vhost);
    return vhost;
  }

  /** Call this when a journal has come to this node or left it, to replace the queues whose logs are there. */
  rehome(journal: string): void {
    if (journal === this.cluster.placement.heldJournal) this.#restoreHeld();
    for (const { vhost, inbox } of this.logDirectory.of(journal)) vhost.rehome(inbox);
    this.transactions.review();
  }

  /** Like `removeVirtualHost`, for a user's request, which the virtual host's protection refuses. */
  deleteVirtualHost(vhost: VirtualHost): void {
    if (vhost.settings.isProtected) throw new ProtectedError(vhost.name);
    this.removeVirtualHost(vhost);
  }

  /** Closes the virtual host's connections, and deletes everything in it. */
  removeVirtualHost(vhost: VirtualHost): void {
    this.vhosts.delete(vhost.name);
    for (const connection of vhost.connections) connection.close(`vhost '${vhost.name}' is deleted`);
    vhost.destroy();
    this.catalogs.dropAllOf(vhost.name);
    this.#deletedTotals = Totals.sum([this.#deletedTotals, vhost.totals]);
  }

  /** Resolves when every change to the topology so far is durable, and in force on every node. */
  synced(): Promise<void> {
    return this.events.syncedWith(this.cluster.synced());
  }

  /** Call this before closing the doors, so that no auto-delete queue is deleted when its consumers are disconnected. */
  beginStopping(): void {
    this.importIntent.stop();
    for (const vhost of this.vhosts.values()) vhost.stopServing();
  }

  async close(): Promise<void> {
    this.alarms.stop();
    this.logins.close();
    this.importIntent.stop();
    this.#expiry.stop();
    this.#redelivery.stop();
    this.transactions.stop();
    for (const vhost of this.vhosts.values()) vhost.close();
    await this.storage.close();
  }

  async #restore(): Promise<void> {
    const { topology } = this.storage;
    await this.cluster.placement.open(readTopology(topology));
    for (const store of this.storage.stores) await this.transactions.recover(store);
    followTopology(this, topology);
    if (!this.users.all.every((user) => Array.isArray(user.tags))) throw new Error('a user is not whole');
    this.#restoreHeld();
    this.transactions.review();
  }

  #restoreHeld(): void {
    const { placement } = this.cluster;
    const journal = placement.journal(placement.heldJournal);
    const byVhost = new Map<string, ReturnType<typeof heldLogsIn>>();
    for (const heldLog of journal instanceof LogStore ? heldLogsIn(journal) : []) {
      if (this.vhosts.has(heldLog.vhost)) pushTo(byVhost, heldLog.vhost, heldLog);
      else heldLog.log.store.dropLog(heldLog.log);
    }
    for (const { name, held, narrowings } of this.vhosts.values()) {
      held.restore(byVhost.get(name) ?? []);
      narrowings.restore();
    }
  }

  #noteUserChanged(name: string): void {
    this.connections.review(name);
    if (this.users.get(name) !== undefined) return;
    for (const { permissions } of this.vhosts.values()) {
      permissions.clear(name);
      permissions.clearOnTopic(name);
    }
  }

  /** Expires the watches on lost bindings, the keys in each census, and a restore whose client has gone. */
  async #expireOld(): Promise<void> {
    const pacer = new Pacer(this.clock);
    void this.restores?.abandonIfIdle();
    for (const vhost of this.vhosts.values()) vhost.narrowings.expire();
    for (const { census } of Array.from(this.vhosts.values(), (vhost) => vhost.exchanges.values()).flat()) {
      if (pacer.step(census.forgetOld(this.clock.now()))) await pacer.pause();
    }
    this.#expiry.within(EXPIRE_EVERY_MS);
  }
}
