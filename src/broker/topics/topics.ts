import type { AckedLimits } from '../../delivery/limits/acked-retention.ts';
import { readProperties } from '../../delivery/subscription-properties.ts';
import { tableOf } from '../../message/field-table.ts';
import type { Log } from '../../storage/log/log.ts';
import { within } from '../../support/async/within.ts';
import { type Clock, Wakeup } from '../../support/clock.ts';
import { MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { JournalOwners } from '../cluster/journals.ts';
import type { Placement } from '../cluster/placement.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import { checkName, checkNotReserved, MOST_PARTITIONS } from '../limits.ts';
import type { NewQueue } from '../queues/open-queue.ts';
import type { Queue } from '../queues/queue.ts';
import { StreamQueue } from '../queues/stream-queue.ts';
import { LIMIT_SETTINGS } from '../queues/topic-limits.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import type { Exchange } from '../topology/exchange.ts';
import { boundPartitions, countedPartitions, isSuperStream, type Partition } from './partitions.ts';
import { Schemas } from './schemas.ts';
import type { TopicSettings } from './settings.ts';
import { noSuchTopic, TopicName } from './topic-name.ts';
import { TopicWatches } from './topic-watches.ts';
import { Topic } from './topic.ts';

const MINUTE_MS = 60_000;
/** Longer than a failover takes, and shorter than clients wait for an answer. */
export const LONGEST_OPENING_MS = 20_000;
const DEFAULT_RETENTION: AckedLimits = {
  afterAckMs: 60 * MINUTE_MS,
  ackedBytes: Infinity,
  unsubscribedMs: 3 * 24 * 60 * MINUTE_MS,
};
const NO_RETENTION: AckedLimits = { afterAckMs: 0, ackedBytes: Infinity, unsubscribedMs: 0 };
const STREAM_ARGUMENTS = tableOf({ 'x-queue-type': 'stream' });
/** The catalog's key for the settings that every topic in the namespace inherits. */
const WHOLE_NAMESPACE = '';
/** The settings that a stream follows whatever protocol uses it. */
const STREAM_SETTINGS = ['retention', 'compactionThreshold', ...LIMIT_SETTINGS] as const;

/** What `Topics` needs of its virtual host. */
interface Namespace {
  readonly name: string;
  readonly queues: { get(name: string): Queue | undefined; values(): Queue[] };
  readonly exchanges: { get(name: string): Exchange | undefined; values(): Exchange[] };
  readonly topologyLock: TopologyLock;
  readonly placement: Placement;
  checkRoomForQueues(count: number, name: string): void;
  addQueueNow(request: NewQueue): void;
  removeQueue(queue: Queue): void;
  removeExchange(exchange: Exchange): void;
}

/** A virtual host as a Pulsar namespace: its streams as topics, with their partitions, settings and schemas. */
export class Topics {
  readonly schemas: Schemas;
  readonly watches = new TopicWatches();
  readonly #vhost: Namespace;
  readonly #owners: JournalOwners;
  readonly #clock: Clock;
  readonly #settings: Catalog<TopicSettings>;
  readonly #open = new Map<Queue, Topic>();

  constructor(vhost: Namespace, owners: JournalOwners, catalogs: Catalogs, clock: Clock) {
    this.#vhost = vhost;
    this.#owners = owners;
    this.#clock = clock;
    this.#settings = catalogs.open('topic-settings', vhost.name);
    const applying = new Wakeup(clock, () => this.applySettings());
    this.#settings.onForeignChange = () => applying.soon();
    this.schemas = new Schemas(
      catalogs.open('schemas', vhost.name),
      (name) => this.appliedTo(name).compatibility ?? 'FULL',
    );
  }

  /** Every stream but the broker's own, whichever protocol made it. A partitioned topic appears as its partitions. */
  list(): TopicName[] {
    const streams = this.#vhost.queues.values().filter(isTopicStream);
    return streams
      .map((queue) => queue.name)
      .sort()
      .map((name) => new TopicName(this.#vhost.name, name));
  }

  listPartitioned(): TopicName[] {
    const exchanges = this.#vhost.exchanges.values().filter(isSuperStream);
    const names = new Set([...this.#settings.items.keys(), ...exchanges.map(({ name }) => name)]);
    return Array.from(names, (name) => new TopicName(this.#vhost.name, name)).filter(
      (name) => this.partitionsOf(name) > 0,
    );
  }

  /** The partitions of a partitioned topic or of a super stream, in order. */
  partitionsNamed(stream: string): Partition[] | undefined {
    const name = new TopicName(this.#vhost.name, stream);
    const count = this.settingsOf(name).partitions;
    if (count !== undefined) return countedPartitions(name, count);
    const exchange = this.#vhost.exchanges.get(stream);
    const bound = exchange && boundPartitions(exchange);
    return bound?.length || isSuperStream(exchange) ? bound : undefined;
  }

  /** The exchange, if the topic is a super stream. A stream or a partitioned topic of the same name hides a super stream. */
  superStreamOf(name: TopicName): Exchange | undefined {
    const exchange = this.#vhost.exchanges.get(name.stream);
    const isHidden = (): boolean =>
      this.#vhost.queues.get(name.stream) !== undefined || this.settingsOf(name).partitions !== undefined;
    return isSuperStream(exchange) && !isHidden() ? exchange : undefined;
  }

  /** A super stream's partition answers to its stream's name and, as Pulsar's clients expect, to `WHOLE-partition-N`. */
  resolve(name: TopicName): TopicName {
    const { partition, whole } = name;
    if (partition !== undefined && this.settingsOf(whole).partitions !== undefined) return name;
    const queue = this.#vhost.queues.get(name.stream);
    if (queue === undefined)
      return (
        (partition !== undefined && this.superStreamOf(whole) && this.namesOf(whole).at(partition)) || name
      );
    const wholes = Array.from(queue.incoming, ({ source }) => new TopicName(name.vhost, source.name));
    const bound = wholes.find((each) => this.superStreamOf(each));
    return (bound && this.namesOf(bound).find(({ stream }) => stream === name.stream)) ?? name;
  }

  /** The name of the partitioned topic that counts this stream among its partitions. */
  partitionedTopicOf({ partition = Infinity, whole }: TopicName): string | undefined {
    return partition < (this.settingsOf(whole).partitions ?? 0) ? whole.stream : undefined;
  }

  /** The names of a topic's partitions, or else its own name. */
  namesOf(whole: TopicName): TopicName[] {
    if (this.partitionsOf(whole) === 0) return [whole];
    const isBound = this.superStreamOf(whole) !== undefined;
    return this.partitionsNamed(whole.stream)!.map(({ stream }, index) => {
      const own = new TopicName(whole.vhost, stream);
      // A stream's messages name versions of its schemas, so a binding must not give it those of the super stream.
      return isBound && !this.schemas.has(own) ? new TopicName(whole.vhost, stream, { whole, index }) : own;
    });
  }

  /** 0 for a topic that is not partitioned. */
  partitionsOf(name: TopicName): number {
    const exchange = this.superStreamOf(name);
    return exchange ? boundPartitions(exchange).length : (this.settingsOf(name).partitions ?? 0);
  }

  /** The stream behind a topic, on whichever node it is. */
  streamOf(name: TopicName): Queue | undefined {
    const queue = this.#vhost.queues.get(name.stream);
    if (queue?.definition.isInternal)
      throw new RefusedError('not-allowed', `'${queue.name}' is the broker's own, and no topic`);
    if (queue === undefined || queue.type === 'stream') return queue;
    throw new RefusedError(
      'not-allowed',
      `${queue.description} is a ${queue.type} queue, and only a stream can be a topic`,
    );
  }

  /** The streams that a topic has: its partitions, or itself. */
  streamsOf(name: TopicName): Queue[] {
    return this.namesOf(name).flatMap((each) => this.streamOf(each) ?? []);
  }

  /** Throws unless the topic, or one of its partitions, is on some node. */
  checkExists(name: TopicName): void {
    if (this.streamsOf(name).length === 0) throw noSuchTopic(name);
  }

  /** Throws `MovedError` for a topic that is on another node. */
  find(name: TopicName): Topic | undefined {
    const queue = this.streamOf(name);
    if (queue === undefined) return undefined;
    if (!(queue instanceof StreamQueue)) throw new MovedError(name.toString());
    let topic = this.#open.get(queue);
    if (topic === undefined) {
      let latest: number | undefined;
      const epoch = {
        get: () => latest ?? this.settingsOf(name).epoch,
        set: (value: number) => {
          latest = value;
          this.#vhost.topologyLock.editSoon(
            () => !queue.log.isDropped && this.storeSettings(name, { epoch: value }),
          );
        },
      };
      this.#open.set(queue, (topic = new Topic(name, queue, epoch, (each) => this.#release(each))));
      topic.isDeduplicated = this.appliedTo(name).deduplication === true;
    }
    return topic;
  }

  /** Finds the topic, or makes it on this node and waits for `onMade`. */
  async ensure(name: TopicName, onMade?: () => Promise<unknown> | undefined): Promise<Topic> {
    const existing = this.find(name);
    if (existing !== undefined) return existing;
    const isMade = await this.#vhost.topologyLock.edit(() => this.create(name, true));
    await Promise.all([this.#vhost.topologyLock.synced(), isMade ? onMade?.() : undefined]);
    // The topic's shard may be on its way to this node.
    const made = this.streamOf(name);
    if (made?.isStored)
      await within(this.#clock, LONGEST_OPENING_MS, this.#owners.reach(made.address.journal));
    return this.ensure(name, onMade);
  }

  /** Makes the topic unless it exists, and says whether it did. Call this within an edit and, for a partition, on the node of its model. */
  async create(name: TopicName, staysHere?: boolean): Promise<boolean> {
    if (this.streamOf(name) !== undefined) return false;
    if (this.partitionsOf(name) > 0)
      throw new RefusedError('not-allowed', `${name.toString()} is partitioned: use its partitions`);
    if ((name.partition ?? -1) >= (this.partitionsOf(name.whole) || Infinity)) {
      throw new RefusedError('not-found', `${name.whole.toString()} has no partition ${name.partition}`);
    }
    checkStreamName(name);
    const preparing = this.#vhost.placement.prepareStreams(Number(name.isPersistent));
    if (preparing !== undefined) return preparing.then(() => this.create(name, staysHere));
    this.#add([name], staysHere);
    return true;
  }

  /** The topic whose node serves `name`: that topic itself or, for a missing partition, the partition's model. */
  placeOf(name: TopicName): TopicName {
    const isMissingPartition =
      name.partition !== undefined && this.#vhost.queues.get(name.stream) === undefined;
    return (isMissingPartition ? this.modelFor(name) : undefined) ?? name;
  }

  /** The model of a partitioned topic is its first partition, whose subscriptions every new partition copies. */
  modelFor({ whole }: TopicName): TopicName | undefined {
    if (this.partitionsOf(whole) === 0) return undefined;
    return this.namesOf(whole).find(({ stream }) => this.#vhost.queues.get(stream)?.type === 'stream');
  }

  /**
   * Makes a partitioned topic, or adds partitions. Call this within an edit, on the node of the topic's model. The
   * partitions appear in one turn with the count, so a failure changes nothing.
   */
  async setPartitions(name: TopicName, partitions: number): Promise<void> {
    const before = this.partitionsOf(name);
    for (;;) {
      const missing = this.#planPartitions(name, partitions);
      const preparing = this.#vhost.placement.prepareStreams(name.isPersistent ? missing.length : 0);
      if (preparing === undefined) {
        this.#add(missing);
        return this.storeSettings(name, { partitions });
      }
      await preparing;
      if (this.partitionsOf(name) !== before)
        throw new RefusedError('in-use', `${name.toString()} was changed meanwhile`);
    }
  }

  /** The topic, or its partitions, as far as they are on this node. */
  partitionsHere(name: TopicName): Topic[] {
    return this.namesOf(name).flatMap((each) => (this.streamOf(each)?.isHere ? this.find(each)! : []));
  }

  delete(name: TopicName): void {
    const [queues, exchange] = [this.streamsOf(name), this.superStreamOf(name)];
    if (exchange !== undefined) this.#vhost.removeExchange(exchange);
    for (const queue of queues) this.#vhost.removeQueue(queue);
    this.#forget(name);
  }

  /** A topic's own settings or, with no name, the namespace's. */
  settingsOf(name: TopicName | undefined): TopicSettings {
    return this.#settings.get(name?.stream ?? WHOLE_NAMESPACE) ?? {};
  }

  configure(name: TopicName | undefined, changes: Omit<TopicSettings, 'partitions' | 'epoch'>): void {
    const reachesStreams = STREAM_SETTINGS.some((key) => changes[key] !== undefined);
    // Whoever may bind a stream could otherwise have its messages deleted or held up.
    if (name && this.superStreamOf(name) && reachesStreams)
      throw new RefusedError(
        'not-allowed',
        `${name.toString()} is a super stream: set this on each of its streams`,
      );
    this.storeSettings(name, changes);
    this.applySettings();
  }

  /** By stream. The namespace's settings are under the empty name. */
  get allSettings(): ReadonlyMap<string, TopicSettings> {
    return this.#settings.items;
  }

  /** Stores changes that have been checked. New streams follow them at once, and the others after `applySettings`. */
  storeSettings(name: TopicName | undefined, changes: TopicSettings): void {
    this.#settings.set(name?.stream ?? WHOLE_NAMESPACE, { ...this.settingsOf(name), ...changes });
  }

  applySettings(): void {
    for (const topic of this.#open.values())
      topic.isDeduplicated = this.appliedTo(topic.name).deduplication === true;
    for (const queue of this.#vhost.queues.values()) if (queue instanceof StreamQueue) queue.applySettings();
  }

  /** What a stream keeps of acked messages. A stream that AMQP declared keeps all, unless it has its own retention. */
  ackedLimitsOf(queue: Queue): AckedLimits | undefined {
    const name = new TopicName(this.#vhost.name, queue.name);
    if (!queue.isStored) return NO_RETENTION;
    const retention = queue.definition.isTopic
      ? this.appliedTo(name).retention
      : this.settingsOf(name).retention;
    if (retention === undefined) return queue.definition.isTopic ? DEFAULT_RETENTION : undefined;
    const afterAckMs = retention.minutes < 0 ? Infinity : retention.minutes * MINUTE_MS;
    return {
      afterAckMs,
      ackedBytes: retention.megabytes < 0 ? Infinity : retention.megabytes * 2 ** 20,
      unsubscribedMs: afterAckMs,
    };
  }

  /** The settings that limit a stream, if it has any. */
  limitsOf({ name, definition }: Queue): TopicSettings | undefined {
    if (this.#settings.items.size === 0) return undefined;
    const settings = this.appliedTo(new TopicName(this.#vhost.name, name), definition.isTopic === true);
    const keys = LIMIT_SETTINGS.filter((key) => settings[key] !== undefined);
    return keys.length === 0 ? undefined : Object.fromEntries(keys.map((key) => [key, settings[key]]));
  }

  /**
   * Each setting of the topic itself, or else of its partitioned topic, or else of its namespace. As with retention, a
   * stream that another protocol declared inherits no limit.
   */
  appliedTo(
    name: TopicName,
    inheritsLimits = true,
    settingsOf = this.settingsOf.bind(this),
  ): Omit<TopicSettings, 'partitions' | 'epoch'> {
    const isPartition = name.boundAs !== undefined || settingsOf(name.whole).partitions !== undefined;
    const inherited = (isPartition ? [undefined, name.whole] : [undefined])
      .flatMap((each) => Object.entries(settingsOf(each)))
      .filter(([key]) => inheritsLimits || !LIMIT_SETTINGS.some((limit) => limit === key));
    const all = [...inherited, ...Object.entries(settingsOf(name))];
    return Object.fromEntries(all.filter(([, value]) => value !== undefined));
  }

  compactionThresholdOf(name: TopicName): number {
    return this.appliedTo(name).compactionThreshold ?? 0;
  }

  /** Deletes a non-persistent topic that has lost its last client. */
  #release(topic: Topic): void {
    const isIdle = (): boolean => !topic.isUsed && this.partitionsOf(topic.name.whole) === 0;
    if (!topic.queue.isStored && isIdle())
      this.#vhost.topologyLock.editSoon(() => isIdle() && this.#vhost.removeQueue(topic.queue));
  }

  /** Call this when a queue has been made on any node. */
  noteAdded(queue: Queue): void {
    if (isTopicStream(queue)) this.watches.noteAdded(new TopicName(this.#vhost.name, queue.name));
  }

  noteRemoved(queue: Queue): void {
    if (queue.type !== 'stream') return;
    this.noteClosed(queue, new RefusedError('not-found', 'the topic was deleted'));
    const name = new TopicName(this.#vhost.name, queue.name);
    this.#forget(name);
    this.watches.noteDeleted(name);
  }

  noteClosed(queue: Queue, reason: RefusedError): void {
    this.#open.get(queue)?.producers.oustAll(reason);
    this.#open.delete(queue);
  }

  /** Throws unless the topic can have so many partitions. Returns the partitions that lack a stream. */
  #planPartitions(name: TopicName, partitions: number): TopicName[] {
    if (this.superStreamOf(name))
      throw new RefusedError(
        'in-use',
        `${name.toString()} is a super stream, whose bindings are its partitions`,
      );
    checkPartitionCount(name, partitions, Math.max(1, this.partitionsOf(name)));
    const all = Array.from({ length: partitions }, (_, index) => name.partitionAt(index));
    const added = all.slice(this.partitionsOf(name));
    for (const each of added) checkStreamName(each);
    // Taking over a partition's name would give that stream to every user with a right to the whole topic.
    const taken = (this.partitionsOf(name) === 0 ? [name, ...added] : added).find(
      ({ stream }) => this.#vhost.queues.get(stream) !== undefined,
    );
    if (taken !== undefined) throw new RefusedError('in-use', `${taken.toString()} already exists`);
    const missing = all.filter((each) => this.streamOf(each) === undefined);
    this.#vhost.checkRoomForQueues(missing.length, name.stream);
    return missing;
  }

  /** Adds streams of one topic. A partition gets the subscriptions of the topic's model. */
  #add(names: readonly TopicName[], staysHere?: boolean): void {
    const model =
      names.at(0)?.isPersistent && names[0].partition !== undefined ? this.modelFor(names[0]) : undefined;
    const modelLog = model && this.find(model)?.queue.log;
    for (const name of names) this.#vhost.addQueueNow({ ...newStream(name, modelLog), staysHere });
  }

  #forget(name: TopicName): void {
    this.#settings.delete(name.stream);
    if (name.partition === undefined) this.schemas.drop(name);
  }
}

function newStream({ stream, isPersistent }: TopicName, model: Log | undefined): NewQueue {
  const firstSubscriptions = model?.namedCursors.map(({ name }) => name);
  const properties = firstSubscriptions?.map((name) => readProperties(model!, name));
  const definition = {
    name: stream,
    durable: isPersistent,
    exclusive: false,
    autoDelete: false,
    arguments: STREAM_ARGUMENTS,
    isTopic: true,
    firstSubscriptions,
    firstProperties: properties?.some((each) => Object.keys(each).length > 0) ? properties : undefined,
  };
  return { definition, type: 'stream' };
}

export function checkPartitionCount(name: TopicName, partitions: number, fewest = 1): void {
  const isInRange = Number.isInteger(partitions) && partitions >= fewest && partitions <= MOST_PARTITIONS;
  if (isInRange && name.partition === undefined) return;
  throw preconditionFailed(
    `${name.toString()} can have ${fewest} to ${MOST_PARTITIONS} partitions, and no name that ends like a partition's`,
  );
}

export function checkStreamName({ stream }: TopicName): void {
  checkName('topic', stream);
  checkNotReserved('queue', stream);
}

function isTopicStream({ type, definition }: Queue): boolean {
  return type === 'stream' && !definition.isInternal;
}
