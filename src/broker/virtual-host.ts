import type { Json } from '../message/field-table.ts';
import { Census } from '../routing/census/census.ts';
import type { Storage } from '../storage/storage.ts';
import { BytesMap } from '../support/bytes/bytes-map.ts';
import { describeError, MovedError, RefusedError } from '../support/errors.ts';
import { Permissions } from './access/permissions.ts';
import type { UserReference } from './access/principal.ts';
import { type QueueDefinition, type QueueType, queueTypeOf } from './arguments/queue-arguments.ts';
import type { FeatureLevels } from './cluster/feature-level.ts';
import { type JournalOwners, type LogAddress, openLog } from './cluster/journals.ts';
import type { Placement, QueueAnnouncer } from './cluster/placement.ts';
import type { TopologyLock } from './cluster/topology-lock.ts';
import type { Connection } from './connections.ts';
import { DeadLetters } from './consuming/dead-letters.ts';
import { queueOperation } from './events/actions.ts';
import { Cascade } from './events/cascade.ts';
import { type Events, THE_BROKER } from './events/events.ts';
import { HeldMessages } from './held/held-messages.ts';
import { type Capacity, checkRoom, checkRoomForQueue } from './limits.ts';
import { Narrowings } from './narrowing/narrowings.ts';
import { Policies } from './policies/policies.ts';
import { DelayedMessages } from './publishing/delayed-messages.ts';
import { Router } from './publishing/router.ts';
import { type NewQueue, openQueue, placementFor } from './queues/open-queue.ts';
import { type Owner, Queue, type QueueContext } from './queues/queue.ts';
import { addInto, type Counted, type Counters, Totals } from './statistics.ts';
import { TopicName } from './topics/topic-name.ts';
import { Topics } from './topics/topics.ts';
import { Bindings } from './topology/bindings.ts';
import {
  createDefaultExchange,
  EVENT_EXCHANGE,
  isEventExchange,
  PREDECLARED,
} from './topology/built-in-exchanges.ts';
import type { Catalog, Catalogs } from './topology/catalog.ts';
import { type Binding, DELAYED_TYPE, Exchange, type ExchangeDefinition } from './topology/exchange.ts';
import type { LogDirectory } from './topology/log-directory.ts';
import { RemovalWatches } from './topology/removal-watches.ts';
import { isDurableStream, StoredTopology } from './topology/stored-topology.ts';
import type { Transactions } from './transactions/transactions.ts';

/** How many words of routing keys the censuses of one virtual host's exchanges may hold together. */
const MOST_CENSUS_NODES = 50_000;

/** The owner of an exclusive queue whose connection is to another node, or was to an earlier run of this node. */
const ABSENT_OWNER: Owner = { exclusiveQueues: new Set() };

interface HostParts {
  readonly storage: Storage;
  readonly cluster: TopologyLock &
    FeatureLevels &
    JournalOwners & { readonly placement: Placement; readonly isShared: boolean };
  readonly capacity: Capacity;
  readonly consumerTimeoutMs: number;
  readonly logDirectory: LogDirectory<VirtualHost>;
  readonly catalogs: Catalogs;
  readonly events: Events<Queue>;
  readonly transactions: Transactions;
}

export interface HostSettings {
  readonly description?: string;
  readonly tags?: readonly string[];
  /** For a queue that is declared with no type. */
  readonly defaultQueueType?: QueueType;
  /** Whether deleting the virtual host is refused. */
  readonly isProtected?: boolean;
  /** Whether the firehose is on. */
  readonly tracing?: boolean;
  /** A negative number means no limit. */
  readonly limits: { readonly 'max-connections'?: number; readonly 'max-queues'?: number };
}

/** The settings of a shovel or of federation. */
export interface Parameter {
  readonly component: string;
  readonly name: string;
  readonly value: Json;
  /** The user who set the parameter. An imported parameter may have no user. */
  readonly user?: UserReference | undefined;
}

/** A namespace of exchanges, queues and bindings, which it keeps consistent and stored. Sessions check the requests. */
export class VirtualHost implements Counted {
  readonly name: string;
  readonly capacity: Capacity;
  readonly topologyLock: TopologyLock;
  readonly placement: Placement;
  readonly stored: StoredTopology;
  readonly space: { readonly roomBytes: number };
  readonly exchanges = new BytesMap<Exchange>();
  readonly queues = new BytesMap<Queue>();
  readonly queueRemovals = new RemovalWatches();
  readonly bindings: Bindings;
  readonly router: Router;
  readonly held: HeldMessages;
  readonly narrowings: Narrowings;
  readonly topics: Topics;
  readonly transactions: Transactions;
  readonly permissions: Permissions;
  readonly policies: Policies;
  /** The key is the component, a space, and the name. */
  readonly parameters: Catalog<Parameter>;
  /** The connections that have a session in this virtual host. */
  readonly connections = new Set<Connection>();
  /** `totals.traffic` counts only the queues that have been deleted or have moved. `allTotals` adds the others. */
  readonly totals = new Totals();
  readonly events: Events<Queue>;
  /** `settings.tracing`, as a field that the path of a message can afford to read. */
  isTracing = false;

  readonly #logDirectory: LogDirectory<VirtualHost>;
  readonly #settings: Catalog<HostSettings>;
  readonly #featureLevels: FeatureLevels;
  readonly #context: QueueContext;
  readonly #censusBudget = { left: MOST_CENSUS_NODES };
  /** Doors make internal queues for their own use, so those count toward no limit. */
  #internalQueues = 0;
  #isServing = true;

  constructor(name: string, parts: HostParts, onPermissionsChanged: (user: string) => void) {
    const { storage, cluster, capacity, logDirectory, catalogs } = parts;
    const { clock, logger } = storage.context;
    this.name = name;
    this.capacity = capacity;
    this.events = parts.events;
    this.transactions = parts.transactions;
    this.topologyLock = cluster;
    this.#featureLevels = cluster;
    this.placement = cluster.placement;
    this.space = storage.context;
    this.#logDirectory = logDirectory;
    this.stored = new StoredTopology(storage.topology, name, cluster.isShared);
    this.bindings = new Bindings(this, clock, (exchange) => this.#uninstallExchange(exchange));
    this.held = new HeldMessages(name, cluster.placement);
    // A policy could otherwise name the event exchange for dead letters, or as an alternate, and so forge events.
    this.router = new Router(this.held, this.stored.unsyncedRemovals, clock, (exchange) =>
      isEventExchange(name, exchange) ? undefined : this.exchanges.get(exchange),
    );
    this.narrowings = new Narrowings(this, catalogs, clock);
    this.#settings = catalogs.open('settings', name);
    this.#settings.onForeignChange = () => this.#noteSettings();
    this.#noteSettings();
    this.parameters = catalogs.open('parameters', name);
    this.permissions = new Permissions(catalogs, name, onPermissionsChanged);
    this.policies = new Policies(catalogs, name, clock, () => [
      ...this.exchanges.values().filter((exchange) => exchange.name !== ''),
      ...this.queues.values().filter((queue) => !queue.definition.isInternal),
    ]);
    this.topics = new Topics(this, cluster, catalogs, clock);
    this.#context = {
      clock,
      consumerTimeoutMs: parts.consumerTimeoutMs,
      router: this.router,
      deadLetters: new DeadLetters(clock, this.router, this.held),
      retire: (queue, isStillIdle) =>
        this.removeQueueSoon(
          queue,
          () => this.#isServing && this.queues.get(queue.name) === queue && isStillIdle(),
        ),
      remove: async (queue, check) =>
        queue.isUnrecorded ? this.#removeIf(queue, check) : cluster.edit(() => this.#removeIf(queue, check)),
      ackedLimitsOf: (stream) => this.topics.ackedLimitsOf(stream),
      compactionThresholdOf: (stream) => this.topics.compactionThresholdOf(new TopicName(name, stream.name)),
      topicLimitsOf: (stream) => this.topics.limitsOf(stream),
      reportExpiry: (stream, subscription, messages) =>
        this.events.record(THE_BROKER, {
          action: 'subscription.delete',
          fields: { vhost: name, name: stream.name, subscription, messages },
        }),
      reportReadError: (subject, error) =>
        logger.error({ subject, cause: describeError(error) }, 'cannot read messages'),
    };
    this.#installExchange(createDefaultExchange(this.describe('exchange', ''), this.queues));
    for (const definition of PREDECLARED) this.#installExchange(this.#createExchange(definition));
  }

  get settings(): HostSettings {
    return this.#settings.get('') ?? { limits: {} };
  }

  get isServing(): boolean {
    return this.#isServing;
  }

  get allTotals(): Totals {
    const totals = Totals.sum([this.totals]);
    for (const queue of this.queues.values()) totals.addQueue(queue);
    return totals;
  }

  counters(): Counters {
    return this.addCountersTo(new Totals()).counters();
  }

  /** Adds what `Totals.counters` reads, and so leaves out the live queues' discards, which cost more to add. */
  addCountersTo(sum: Totals): Totals {
    addInto(sum, this.totals);
    for (const { type, traffic } of this.queues.values()) sum.traffic[type].add(traffic);
    return sum;
  }

  configure(changes: Partial<HostSettings>): void {
    this.#settings.set('', { ...this.settings, ...changes });
    this.#noteSettings();
  }

  restoreExchange(definition: ExchangeDefinition, delayLog: LogAddress | undefined): void {
    this.#installExchange(this.#createExchange(definition), delayLog);
  }

  /** An unrecorded queue of the same name is either this queue, now in the topology, or a claim that has failed. */
  restoreQueue(definition: QueueDefinition, address: LogAddress): Queue {
    const announced = this.queues.get(definition.name);
    if (announced?.address.id === address.id) return Object.assign(announced, { isUnrecorded: false });
    if (announced !== undefined) this.removeQueue(announced);
    if (definition.isInternal) this.#internalQueues++;
    const queue = this.#installQueue(definition, address, definition.exclusive ? ABSENT_OWNER : undefined);
    this.topics.noteAdded(queue);
    return queue;
  }

  /** Replaces a queue, or an exchange's delayed messages, whose journal has come to this node or left it. */
  rehome(old: Queue | DelayedMessages): void {
    this.router.noteDeletion();
    if (!(old instanceof Queue)) {
      old.close();
      return this.#installDelayed(old.exchange, old.address);
    }
    this.queues.delete(old.name);
    const queue = this.#installQueue(old.definition, old.address, old.owner);
    for (const binding of Array.from(old.incoming)) binding.source.retarget(binding, queue);
    this.narrowings.restore(old);
    this.totals.addQueue(old);
    this.topics.noteClosed(old, new MovedError(old.description));
    old.replaceWith(queue);
  }

  /** From here on no queue is added, and a queue that loses its consumers stays, since they did not leave by choice. */
  stopServing(): void {
    this.#isServing = false;
  }

  describe(kind: 'queue' | 'exchange', name: string): string {
    return `${kind} '${name}' in vhost '${this.name}'`;
  }

  /** Resolves when every change made so far is durable, and in force on every node. */
  synced(): Promise<void> {
    return this.events.syncedWith(this.topologyLock.synced());
  }

  /** Resolves when the item is durable, and known to every node. A stalled change to another item does not delay that. */
  syncedFor(item: Exchange | Queue | Binding): Promise<void> {
    return this.events.syncedWith(this.topologyLock.syncedFor(this.stored.keyOf(item)));
  }

  addExchange(definition: ExchangeDefinition): void {
    checkRoom('exchanges', this.exchanges.size, `vhost '${this.name}'`);
    const exchange = this.#createExchange(definition);
    exchange.checkReadableBy(this.#featureLevels);
    const request = { name: definition.name, kind: 'queue', staysHere: false } as const;
    const delayLog = definition.type === DELAYED_TYPE ? this.placement.createLog(request) : undefined;
    this.#installExchange(exchange, delayLog);
    this.stored.save(exchange);
  }

  ensureEventExchange(): void {
    if (this.exchanges.get(EVENT_EXCHANGE.name) === undefined) this.addExchange(EVENT_EXCHANGE);
  }

  /** Resolves with `undefined` if another queue took the name while its journal was being made. */
  async addQueue(request: NewQueue): Promise<Queue | undefined> {
    const { placement } = this;
    const { definition, type } = request;
    if (!definition.isInternal) this.checkRoomForQueues(1, definition.name);
    const streams = Number(isDurableStream(definition, type));
    for (let preparing; (preparing = placement.prepareStreams(streams));) await preparing;
    return this.queues.get(definition.name) === undefined ? this.addQueueNow(request) : undefined;
  }

  /** Adds an exclusive queue with no edit, at an address from the announcer. Resolves with `undefined` if the name was contested. */
  async claimQueue(
    request: NewQueue,
    announcer: QueueAnnouncer,
    address: LogAddress,
  ): Promise<Queue | undefined> {
    const queue = this.addQueueNow(request, address);
    if (
      (await announcer.claim(this.name, queue, this.stored.keyOf(queue))) &&
      this.queues.get(queue.name) === queue
    )
      return queue;
    this.removeQueue(queue);
    await announcer.beforeRetry();
    return undefined;
  }

  /** The name must be free, and a durable stream must have been prepared for with `Placement.prepareStreams`. */
  addQueueNow(request: NewQueue, unrecordedAt?: LogAddress): Queue {
    const { placement } = this;
    const { definition, type, owner } = request;
    if (!this.#isServing) throw new RefusedError('not-allowed', `vhost '${this.name}' is stopping`);
    if (definition.isInternal) this.#internalQueues++;
    else this.checkRoomForQueues(1, definition.name);
    const { settings } = this.policies.resolve(type, definition.name, definition.arguments);
    const address = unrecordedAt ?? placement.createLog(placementFor(request, settings));
    const queue = this.#installQueue(definition, address, owner);
    queue.isUnrecorded = unrecordedAt !== undefined;
    owner?.exclusiveQueues.add(queue);
    this.stored.save(queue);
    this.topics.noteAdded(queue);
    this.totals.churn.queue_created++;
    return queue;
  }

  /** How many queues count toward limits. */
  get declaredQueueCount(): number {
    return this.queues.size - this.#internalQueues;
  }

  hasRoomForQueue({ isInternal }: Pick<QueueDefinition, 'isInternal'>): boolean {
    const maxQueues = this.settings.limits['max-queues'] ?? -1;
    return isInternal === true || maxQueues < 0 || this.declaredQueueCount < maxQueues;
  }

  checkRoomForQueues(count: number, name: string): void {
    const maxQueues = this.settings.limits['max-queues'];
    checkRoomForQueue(name, this.declaredQueueCount + count - 1, this.name, maxQueues);
  }

  removeExchange(exchange: Exchange): void {
    this.bindings.remove(this.#uninstallExchange(exchange));
  }

  removeQueue(queue: Queue): void {
    if (this.queues.get(queue.name) !== queue) return;
    this.queues.delete(queue.name);
    if (queue.definition.isInternal) this.#internalQueues--;
    queue.owner?.exclusiveQueues.delete(queue);
    this.bindings.remove([...queue.incoming]);
    this.stored.remove(queue);
    queue.close();
    this.topics.noteRemoved(queue);
    this.queueRemovals.noteRemoved(queue.name);
    this.placement.announcer?.withdraw(queue);
    const ownPolicies = this.policies.onlyFor(queue.name);
    if (!queue.isUnrecorded) this.policies.removeAll(ownPolicies);
    else if (ownPolicies.length > 0) this.topologyLock.editSoon(() => this.policies.removeAll(ownPolicies));
    this.narrowings.noteQueueRemoved(queue);
    if (queue.isHere) this.totals.churn.queue_deleted++;
    this.totals.addQueue(queue);
    this.#dropLog(queue.address);
  }

  /** Like `removeQueue`, for a queue that no client has asked to delete: the deletion is recorded here. */
  removeQueueNow(queue: Queue, actor = THE_BROKER): void {
    const operation = queueOperation('queue.delete', queue, { vhost: this.name });
    const messages = queue.isHere ? queue.account.total : undefined;
    const cascade = new Cascade(this, queue, queue.incoming);
    this.removeQueue(queue);
    if (queue.definition.isInternal) return;
    // The count is added afterwards, since a queue that ends by itself is temporary whatever it held.
    this.events.record(actor, { ...operation, fields: { ...operation.fields, messages } });
    cascade.record(actor);
  }

  /** Removes the queue, if that is still due, as soon as this node may. */
  removeQueueSoon(queue: Queue, isDue = (): boolean => true, actor = THE_BROKER): void {
    const remove = (): void => {
      if (isDue() && this.queues.get(queue.name) === queue) this.removeQueueNow(queue, actor);
    };
    if (queue.isUnrecorded) remove();
    else if (isDue()) this.topologyLock.editSoon(remove);
  }

  /** Deletes the virtual host and everything in it. */
  destroy(): void {
    this.#isServing = false;
    for (const queue of this.queues.values()) this.removeQueue(queue);
    for (const exchange of this.exchanges.values())
      if (this.exchanges.get(exchange.name) === exchange) this.removeExchange(exchange);
    this.stored.removeVirtualHost();
    for (const heldLog of this.held.logs) this.held.remove(heldLog);
    this.router.close();
  }

  close(): void {
    this.#isServing = false;
    for (const queue of this.queues.values()) queue.close();
    for (const exchange of this.exchanges.values()) exchange.delayed?.close();
    this.router.close();
  }

  #noteSettings(): void {
    this.isTracing = this.settings.tracing === true;
  }

  #createExchange(definition: ExchangeDefinition): Exchange {
    return Exchange.create(definition, this.describe('exchange', definition.name), this.router.routes);
  }

  #installExchange(exchange: Exchange, delayLog?: LogAddress): void {
    if (delayLog !== undefined) this.#installDelayed(exchange, delayLog);
    if (exchange.name !== '')
      exchange.applyPolicy(this.policies.resolve('exchange', exchange.name, exchange.definition.arguments));
    exchange.census = new Census(this.#censusBudget, this.#context.clock.now());
    this.exchanges.add(exchange.name, exchange);
    this.narrowings.noteExchange(exchange.name);
  }

  #installDelayed(exchange: Exchange, address: LogAddress): void {
    const handle = openLog(this.placement, address, this.stored.keeps(exchange) ? 'all' : 'none');
    const delayed = new DelayedMessages(exchange, address, handle, this.#context);
    exchange.delayed = delayed;
    this.#logDirectory.set(this, delayed);
  }

  /** Returns the bindings from and to the exchange, which the caller must remove. */
  #uninstallExchange(exchange: Exchange): Binding[] {
    this.exchanges.delete(exchange.name);
    this.stored.remove(exchange);
    this.narrowings.noteExchange(exchange.name);
    exchange.census.close();
    exchange.delayed?.close();
    this.#dropLog(exchange.delayed?.address);
    exchange.delayed = undefined;
    return [...exchange.outgoing, ...exchange.incoming];
  }

  #installQueue(definition: QueueDefinition, address: LogAddress, owner: Owner | undefined): Queue {
    const description = definition.isTopic
      ? `topic ${new TopicName(this.name, definition.name).toString()}`
      : this.describe('queue', definition.name);
    const type = queueTypeOf(definition.arguments, description);
    const effectivePolicy = definition.isInternal
      ? { policy: undefined, operatorPolicy: undefined, settings: definition.arguments }
      : this.policies.resolve(type, definition.name, definition.arguments);
    const parts = { definition, type, description, address, owner, effectivePolicy };
    const queue = openQueue(this.placement, { context: this.#context, ...parts });
    this.#logDirectory.set(this, queue);
    return this.queues.add(definition.name, queue);
  }

  #removeIf(queue: Queue, check?: () => void): void {
    if (queue.hasMoved) throw new MovedError(queue.description);
    if (this.queues.get(queue.name) !== queue) return;
    check?.();
    this.removeQueue(queue);
  }

  #dropLog(address: LogAddress | undefined): void {
    if (address !== undefined) {
      this.#logDirectory.delete(address);
      this.placement.dropLog(address);
    }
    this.router.noteDeletion();
  }
}
