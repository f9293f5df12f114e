import type { Broker } from '../broker/broker.ts';
import { AUDIT_STREAM, type BrokerEvent, THE_BROKER, type Trail } from '../broker/events/events.ts';
import type { Queue } from '../broker/queues/queue.ts';
import { StreamQueue } from '../broker/queues/stream-queue.ts';
import { VirtualHost } from '../broker/virtual-host.ts';
import { tableOf } from '../message/field-table.ts';
import type { LogStore } from '../storage/log/log-store.ts';
import { AUDIT_LOG } from '../storage/storage.ts';
import { wallTime } from '../support/clock.ts';
import { MovedError, RefusedError } from '../support/errors.ts';
import { type AuditEntry, CATEGORIES, type Category, entryOf, SHARES } from './entry.ts';
import { EventExchange } from './event-exchange.ts';
import { TraceExchange } from './firehose.ts';
import { LocalTrail, openAuditJournal } from './local-trail.ts';
import { recordingLogins } from './logins.ts';
import { SharedTrail } from './shared-trail.ts';
import { type Excerpt, type Filter, matches, newest, TrailLog, type Usage } from './trail-log.ts';

const DEFINITION = {
  name: AUDIT_STREAM,
  durable: true,
  exclusive: false,
  autoDelete: false,
  arguments: tableOf({ 'x-queue-type': 'stream' }),
  isInternal: true,
};

export interface AuditOptions {
  /** A node that does not record still keeps and serves what has been recorded. */
  readonly isRecording: boolean;
  readonly limitBytes: number;
}

export interface AuditReport {
  readonly entries: AuditEntry[];
  readonly categories: (Usage & { readonly name: Category; readonly limitBytes: number })[];
  /** What the report may lack, and why. */
  readonly missing: string[];
}

/** Listens to a broker's events: it keeps the audit trail, and feeds RabbitMQ's event exchange and firehose. */
export class Audit implements Trail<Queue> {
  readonly feed: EventExchange;
  readonly firehose: TraceExchange;
  readonly local: LocalTrail;
  readonly #broker: Broker;
  readonly #options: AuditOptions;
  /** The trail is a stream in a virtual host that is in no list and in no topology, so nothing else can name the stream. */
  readonly #host: VirtualHost;
  readonly #logs = new WeakMap<Queue, TrailLog>();
  readonly #shared: SharedTrail | undefined;
  /** In a cluster, nobody consumes the log on the node's own disk. */
  readonly #ownReaders = { isClosed: false, forget: () => {} };

  private constructor(broker: Broker, options: AuditOptions, store: LogStore) {
    const { cluster, clock, logger, events } = broker;
    this.#broker = broker;
    this.#options = options;
    this.#host = new VirtualHost('', broker, () => {});
    this.#host.restoreQueue(DEFINITION, AUDIT_LOG);
    const own = cluster.isShared
      ? new TrailLog(store.resumeLog(AUDIT_LOG.id, 'all'), options.limitBytes, this.#ownReaders)
      : this.#streamLog();
    this.local = new LocalTrail(store, own);
    if (cluster.isShared) {
      const readOwn = (filter: Filter): Promise<Excerpt> => this.#readOwn(filter);
      this.#shared = new SharedTrail({
        cluster,
        clock,
        logger,
        own,
        readOwn,
        shared: () => this.#streamLog(),
      });
      this.local.onWritten = () => this.#shared!.moveSoon();
    }
    broker.logins.listeners.add(recordingLogins(events, clock));
    events.trail = this;
    events.feed = this.feed = new EventExchange(broker);
    events.firehose = this.firehose = new TraceExchange(broker);
    // Otherwise a restart with auditing off would leave a gap that looks like a quiet time.
    if (!options.isRecording && own.log.end > 0) {
      const actor = { ...THE_BROKER, isAdministering: true };
      this.#add({ action: 'audit.off', fields: { name: cluster.node }, actor, outcome: 'ok' });
    }
  }

  /** Call this before the broker joins its cluster, or the owner of the trail's journal would drop the log as nobody's. */
  static async open(broker: Broker, options: AuditOptions): Promise<Audit> {
    return new Audit(broker, options, await openAuditJournal(broker.storage));
  }

  get stream(): Queue {
    if (this.#shared?.isAvailable === false)
      throw new RefusedError('not-found', `${AUDIT_STREAM} cannot be consumed until every node is upgraded`);
    return this.#host.queues.get(AUDIT_STREAM)!;
  }

  record(event: BrokerEvent): void {
    if (this.#options.isRecording) this.#add(event);
  }

  synced(): Promise<unknown> | undefined {
    return this.local.synced();
  }

  /** Like `synced`, and in a cluster waits a moment for the entries to be replicated. */
  async settled(): Promise<void> {
    await this.synced();
    await this.#shared?.replicated();
  }

  /** Call this before the node leaves its cluster. */
  async flush(): Promise<void> {
    this.local.write();
    await this.#shared?.replicated();
  }

  async read(filter: Filter): Promise<AuditReport> {
    const { excerpts, missing } = (await this.#shared?.read(filter)) ?? {
      excerpts: [await this.#readOwn(filter)],
      missing: [],
    };
    if (!this.#options.isRecording)
      missing.push(`node '${this.#broker.cluster.node}' has auditing turned off`);
    for (const cause of excerpts.flatMap(({ damage }) => damage))
      missing.push(`some entries cannot be read: ${cause}`);
    const unique = new Map(excerpts.flatMap(({ entries }) => entries.map((each) => [each.id || each, each])));
    const categories = CATEGORIES.map((name) => {
      const sum = (field: keyof Usage): number =>
        excerpts.reduce((total, { usage }) => total + usage[name][field], 0);
      const limitBytes = Math.floor(SHARES[name] * this.#options.limitBytes);
      return {
        name,
        entries: sum('entries'),
        bytes: sum('bytes'),
        limitBytes,
        evicted: sum('evicted'),
        lost: sum('lost'),
      };
    });
    return { entries: newest([...unique.values()], filter), categories, missing };
  }

  /** Call this just before the broker closes. */
  close(): void {
    this.local.close();
    this.#shared?.stop();
    this.#ownReaders.isClosed = true;
    this.#host.close();
  }

  #add(event: BrokerEvent): void {
    const { clock, cluster } = this.#broker;
    this.local.add(entryOf(event, wallTime(clock), cluster.node));
  }

  async #readOwn(filter: Filter): Promise<Excerpt> {
    this.local.write();
    const unwritten = this.local.unwritten;
    const { entries, usage, damage } = await this.local.trail.search(filter);
    for (const category of CATEGORIES) usage[category].lost += unwritten.lost[category] ?? 0;
    const waiting = unwritten.entries.filter((entry) => matches(entry, filter));
    return { entries: [...entries, ...waiting], usage, damage };
  }

  /** The stream is another object each time that its journal comes to this node. */
  #streamLog(): TrailLog {
    const queue = this.#host.queues.get(AUDIT_STREAM);
    if (!(queue instanceof StreamQueue) || queue.stream.isClosed) throw new MovedError('the audit trail');
    if (!this.#logs.has(queue))
      this.#logs.set(queue, new TrailLog(queue.log, this.#options.limitBytes, queue.stream));
    return this.#logs.get(queue)!;
  }
}
