import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { nameOfUser } from '../broker/access/principal.ts';
import type { TopologyLock } from '../broker/cluster/topology-lock.ts';
import type { LinkStatus } from '../broker/link-status.ts';
import { AmqpClient } from '../protocols/amqp091/client/client.ts';
import type { Amqp10Client } from '../protocols/amqp10/client/client.ts';
import { Deferred } from '../support/async/deferred.ts';
import { describeError } from '../support/errors.ts';
import { type Logger, withFields } from '../support/logger.ts';
import { destinationOn, sourceOn } from './amqp091-channels.ts';
import { destinationAt, sourceAt } from './amqp10-channels.ts';
import { type LinkBookmark, bookmarkAt, type Bookmarks } from './bookmarks.ts';
import { Connector, type EndConnection } from './connector.ts';
import { fetchDepth, readDepth } from './declarations.ts';
import type { LinkDialer, LinkConnection } from './dialer.ts';
import type { InternalQueueCleaner } from './internal-queue-cleaner.ts';
import type { SourceChannel } from './link-channels.ts';
import { type Handling, LinkConsumer } from './link-consumer.ts';
import { LinkPublisher } from './link-publisher.ts';
import type { AckMode, LinkSpec } from './link-spec.ts';
import { digestOf, findEnd, hasDiverged, isStream, resuming } from './streams.ts';

/** How often the rate and the backlog are measured, and the bookmark is saved. */
const TICK_MS = 1000;
/** A backlog of 0 that was measured longer ago than this is reported as unknown. */
const STALE_MS = 2 * TICK_MS;
/** How often a link that can pause asks `isWanted`. */
const DEMAND_MS = 50;
/** How long a link that is stopping waits for its confirms, and for its connections to close. */
const GRACE_MS = 2000;
const MOST_PREFETCH = 65_535;

export interface LinkServices {
  readonly dialer: LinkDialer;
  readonly bookmarks: Bookmarks;
  readonly cleaner: InternalQueueCleaner;
  readonly lock: TopologyLock;
  readonly logger: Logger;
}

/** Moves messages as a spec says. Each end reconnects by itself, and the source is acked as the destination confirms. */
export class Link {
  readonly spec: LinkSpec;
  readonly #services: LinkServices;
  readonly #logger: Logger;
  readonly #source: Connector;
  readonly #destination: Connector;
  readonly #publisher: LinkPublisher;
  readonly #stop = new AbortController();
  readonly #running: Promise<unknown>;
  #stopped: Promise<void> | undefined;
  /** Resolved while the destination is ready. */
  #destinationReady = new Deferred();
  #consumer: LinkConsumer | undefined;
  #bookmark: LinkBookmark = {};
  /** Advances the bookmark past the messages that the consumer has settled. */
  #advanceBookmark = (): void => {};

  #state: LinkStatus['state'] = 'starting';
  #since = Date.now();
  #lastError: LinkStatus['lastError'];
  #reason: string | undefined;
  #rate = 0;
  /** What `forwarded` will be once the last measured backlog has been moved. */
  #totalToMove: number | undefined;
  #measuredAt = 0;
  /** When a shovel with `src-delete-after-duration` is done. Set once the link consumes. */
  #endsAt: number | undefined;

  /** The link starts once `ready` resolves, so that the link which it replaces can stop first. */
  constructor(spec: LinkSpec, services: LinkServices, ready: Promise<unknown>) {
    this.spec = spec;
    this.#services = services;
    this.#logger = withFields(services.logger, {
      vhost: spec.vhost,
      [spec.kind]: spec.name,
      id: spec.id,
    });
    this.#source = new Connector(services.dialer, spec, 'source');
    this.#destination = new Connector(services.dialer, spec, 'destination');
    this.#publisher = new LinkPublisher(() => this.#noteProgress());
    this.#running = ready.then(
      () => this.#run(),
      (error: unknown) => {
        this.#source.fault = describeError(error);
        this.#updateState();
      },
    );
  }

  get status(): LinkStatus {
    const { id, vhost, kind, name, user, source, destination } = this.spec;
    const { uris: _from, isPredeclared: _fromExists, ...from } = source;
    const { uris: _to, isPredeclared: _toExists, ...to } = destination;
    return {
      id,
      vhost,
      kind,
      name,
      user: nameOfUser(user),
      source: { ...from, uri: this.#source.uri.shown },
      destination: { ...to, uri: this.#destination.uri.shown },
      state: this.#state,
      since: this.#since,
      reason: this.#reason,
      lastError: this.#lastError,
      forwarded: this.#publisher.confirmed,
      rate: this.#rate,
      pending: this.#pending(),
      backlog: this.#backlog(),
      isPaused: this.#consumer?.isWanted === false,
    };
  }

  /** Taken from the source, and not yet confirmed by the destination. */
  #pending(): number {
    return this.#publisher.pending + (this.#consumer?.declinedCount ?? 0);
  }

  #backlog(): number | undefined {
    if (this.#totalToMove === undefined) return undefined;
    const backlog = Math.max(this.#pending(), this.#totalToMove - this.#publisher.confirmed);
    return backlog === 0 && performance.now() - this.#measuredAt > STALE_MS ? undefined : backlog;
  }

  /** Never rejects. */
  stop(): Promise<void> {
    return (this.#stopped ??= this.#shutDown());
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    const onChange = (): void => this.#updateState();
    this.#bookmark = this.#services.bookmarks.read(this.spec);
    await Promise.all([
      this.#source.stayConnected(signal, (connection) => this.#openSource(connection), onChange),
      this.#destination.stayConnected(signal, (connection) => this.#openDestination(connection), onChange),
      this.#tick(signal),
    ]);
    await this.#services.bookmarks.save(this.spec, this.#bookmark);
  }

  async #openDestination({ client, signal }: EndConnection): Promise<void> {
    const [{ spec }, publisher] = [this, this.#publisher];
    if (client instanceof AmqpClient) {
      await spec.prepareDestination?.(client);
      publisher.attach(
        await destinationOn(await client.openChannel(), !spec.holdsUnroutable, publisher),
        signal,
      );
    } else
      publisher.attach(
        await destinationAt(client, spec.destination, `${spec.kind} ${spec.name}`, publisher),
        signal,
      );
    this.#destinationReady.resolve();
    signal.addEventListener('abort', () => (this.#destinationReady = new Deferred()));
  }

  #openSource(connection: EndConnection): Promise<void> {
    const { client } = connection;
    return client instanceof AmqpClient
      ? this.#openQueue({ ...connection, client })
      : this.#openAddress({ ...connection, client });
  }

  async #openAddress(connection: LinkConnection<Amqp10Client>): Promise<void> {
    const { spec } = this;
    const after = spec.completion?.after;
    const limit = typeof after === 'number' ? (this.#bookmark.remaining ??= after) : Infinity;
    const options = {
      name: `${spec.kind} ${spec.name}`,
      prefetch: spec.prefetch || MOST_PREFETCH,
      limit,
      bookmark: this.#bookmark,
    };
    const attachedAt = Date.now();
    const [channel, isFromStream] = await sourceAt(connection.client, spec.source, options);
    if (isFromStream) this.#bookmark.startedAt ??= attachedAt;
    await this.#awaitDestination(connection.signal);
    const ackMode = spec.ackMode === 'no-ack' ? 'on-publish' : spec.ackMode;
    const handling = { rewrite: spec.rewriterFor!(connection.uri) };
    await this.#consume(connection, channel, handling, { ackMode, isFromStream, limit });
  }

  /** Consuming starts only once there is a destination to publish to. */
  async #awaitDestination(signal: AbortSignal): Promise<void> {
    this.#source.fault = undefined;
    await Promise.race([this.#destinationReady.promise, once(signal, 'abort')]);
  }

  async #openQueue(connection: LinkConnection): Promise<void> {
    const { client, signal } = connection;
    await this.#services.cleaner.register(this.spec, connection);
    const consumeSpec = await this.spec.openSource(connection);
    const { queue, mayBeStream = false } = consumeSpec;
    const isFromStream = mayBeStream && (await isStream(client, queue));
    if (isFromStream) await this.#checkBookmark(connection, queue);
    void this.#measureBacklog(connection, queue, isFromStream);
    await this.#awaitDestination(signal);
    const limit = await this.#findLimit(client, queue, isFromStream);
    const channel = await client.openChannel();
    await channel.call('basic.qos', {
      prefetchCount: Math.min(this.spec.prefetch || MOST_PREFETCH, limit),
    });
    // Keyway writes plain acks lazily, so a crash of the source would repeat many messages of a fast link.
    const commitsAcks = isKeyway(client) && this.spec.ackMode === 'on-confirm';
    if (commitsAcks) await channel.call('tx.select');
    const { ackMode } = this.spec;
    const all = isFromStream ? resuming(consumeSpec.arguments, this.#bookmark) : consumeSpec.arguments;
    const consume = {
      queue,
      consumerTag: consumeSpec.consumerTag,
      noAck: ackMode === 'no-ack' && !isFromStream,
      arguments: all,
    };
    const source = sourceOn(channel, consume, { isStream: isFromStream, commitsAcks });
    await this.#consume(connection, source, consumeSpec, { ackMode, isFromStream, limit });
  }

  async #consume(
    { signal, fail }: EndConnection,
    channel: SourceChannel,
    handling: Handling,
    { ackMode, isFromStream, limit }: { ackMode: AckMode; isFromStream: boolean; limit: number },
  ): Promise<void> {
    signal.throwIfAborted();
    if (this.#stopped !== undefined) return;
    this.#endsAt ??= performance.now() + 1000 * (this.spec.completion?.seconds ?? Infinity);
    const bookmark = this.#bookmark;
    const consumer = (this.#consumer = new LinkConsumer(channel, handling, this.#publisher, {
      // A stream refuses consumers without acks, and takes an ack only as credit.
      ackMode: isFromStream ? 'on-confirm' : ackMode,
      isStream: isFromStream,
      limit,
      onError: fail,
    }));
    this.#advanceBookmark = () => {
      if (consumer.last !== undefined && consumer.position !== bookmark.offset) {
        bookmark.offset = consumer.position;
        bookmark.digest = digestOf(consumer.last);
      }
      if (bookmark.remaining !== undefined) bookmark.remaining = limit - consumer.settled;
    };
    const demand = handling.isWanted && setInterval(() => consumer.settle(), DEMAND_MS);
    signal.addEventListener('abort', () => {
      clearInterval(demand);
      this.#advanceBookmark();
      // The next connection may find that the bookmark is another stream's, and reset it.
      this.#advanceBookmark = () => {};
      consumer.abandon();
      this.#consumer = undefined;
    });
    if (isFromStream) bookmark.startedAt ??= Date.now();
    await consumer.adjust();
    await this.#services.bookmarks.save(this.spec, bookmark);
    this.#noteProgress();
  }

  /** Forgets an offset that belongs to another stream, since resuming from it would skip messages. */
  async #checkBookmark(connection: LinkConnection, queue: string): Promise<void> {
    const bookmark = bookmarkAt(connection, this.spec, this.#bookmark);
    if (await hasDiverged(connection.client, queue, bookmark)) {
      this.#logger.warn(
        { offset: bookmark.offset },
        'a stream is not the one that was read, so it is read afresh',
      );
      delete bookmark.offset;
      delete bookmark.digest;
    }
    connection.signal.throwIfAborted();
    this.#bookmark = bookmark;
  }

  /** How many messages are left to move. */
  async #findLimit(client: AmqpClient, queue: string, isFromStream: boolean): Promise<number> {
    const after = this.spec.completion?.after;
    if (after === undefined) return Infinity;
    if (after !== 'queue-length') return (this.#bookmark.remaining ??= after);
    const depth = await fetchDepth(client, queue);
    // A queue gets shorter as it is moved. A stream does not, so the bookmark counts down from its first length.
    return isFromStream ? (this.#bookmark.remaining ??= depth) : depth;
  }

  #noteProgress(): void {
    this.#consumer?.settle();
    this.#updateState();
    if (this.#consumer?.isFinished && this.#stopped === undefined) void this.#finish();
  }

  async #finish(): Promise<void> {
    await this.stop();
    this.#logger.info({}, 'a shovel has done its job');
    await this.#services.lock.edit(this.spec.completion!.remove).catch((error: unknown) => {
      this.#source.fault = `it is done, but could not be deleted: ${describeError(error)}`;
      this.#updateState();
    });
  }

  #updateState(): void {
    const fault = this.#destination.fault ?? this.#source.fault;
    const reason = fault ?? this.#publisher.blockedReason;
    let state: LinkStatus['state'] =
      this.#source.connection && this.#destination.connection ? 'running' : 'starting';
    if (reason !== undefined) state = fault === undefined ? 'blocked' : 'terminated';
    if (reason !== undefined && reason !== this.#reason) this.#lastError = { text: reason, time: Date.now() };
    this.#reason = reason;
    if (state === this.#state) return;
    this.#state = state;
    this.#since = Date.now();
    // A full queue that is being drained blocks a link many times a second.
    this.#logger[state === 'terminated' ? 'warn' : 'debug'](
      { state, cause: reason },
      'a link changed its state',
    );
  }

  async #tick(signal: AbortSignal): Promise<void> {
    for (;;) {
      const [time, count] = [performance.now(), this.#publisher.confirmed];
      if (!(await pause(TICK_MS, signal))) return;
      this.#rate = Math.round(((this.#publisher.confirmed - count) * 1000) / (performance.now() - time));
      if (performance.now() >= (this.#endsAt ?? Infinity) && this.#stopped === undefined) void this.#finish();
      // A destination that only withholds credit sends nothing that would prompt this.
      this.#updateState();
      this.#advanceBookmark();
      await this.#services.bookmarks.save(this.spec, this.#bookmark);
      // Messages may have no route because the destination queue was deleted, so declare that queue again.
      const { connection } = this.#destination;
      if (
        connection?.client instanceof AmqpClient &&
        this.#publisher.refusal !== undefined &&
        this.#rate === 0
      )
        this.spec.prepareDestination?.(connection.client).catch(connection.fail);
    }
  }

  /** Measures the backlog at every tick. If the source refuses to tell, the link runs on with no backlog figure. */
  async #measureBacklog(
    { client, signal }: LinkConnection,
    queue: string,
    isFromStream: boolean,
  ): Promise<void> {
    /** The stream's length, and how far the link had read, when the link was last found to be at the end. */
    let atEnd: string | undefined;
    const measureStream = async (length: number): Promise<number | undefined> => {
      const progress = `${length} ${this.#consumer?.taken}`;
      // The source is asked for its end, since a lack of deliveries could also mean that it has stalled.
      if (length === 0 || progress === atEnd) return 0;
      const end = await findEnd(client, queue);
      const position = this.#consumer?.position ?? this.#bookmark.offset;
      if (end === undefined || position === undefined) return undefined;
      atEnd = end <= position ? progress : undefined;
      // The offsets that are left may include holes, if the stream is compacted.
      return Math.max(0, Math.min(length, end - position) - this.#pending());
    };
    try {
      const channel = await client.openChannel(() => {});
      do {
        const depth = await readDepth(channel, queue);
        const waiting = isFromStream ? await measureStream(depth) : depth;
        // Compaction or retention may have taken some of the messages that the bookmark counts down.
        const endsAtEnd = isFromStream && this.spec.completion?.after === 'queue-length' && isKeyway(client);
        if (endsAtEnd && atEnd !== undefined && this.#pending() === 0 && this.#stopped === undefined)
          void this.#finish();
        this.#measuredAt = performance.now();
        this.#totalToMove =
          waiting === undefined ? undefined : waiting + this.#pending() + this.#publisher.confirmed;
      } while (await pause(TICK_MS, signal));
    } catch (error) {
      if (!signal.aborted)
        this.#logger.debug({ cause: describeError(error) }, "cannot measure a link's backlog");
    }
    this.#totalToMove = undefined;
  }

  async #shutDown(): Promise<void> {
    const { signal } = this.#stop;
    const deadline = setTimeout(() => this.#stop.abort(), GRACE_MS);
    await this.#consumer?.stop();
    while ((this.#publisher.isAwaiting || this.#consumer?.isCommitting) && (await pause(5, signal)));
    // A source answers `connection.close` only after it has taken the acks that came before.
    await Promise.allSettled(
      [this.#source, this.#destination].map(async ({ connection }) => connection?.client.close()),
    );
    clearTimeout(deadline);
    this.#stop.abort();
    await this.#running;
  }
}

/** An operator may have changed the `product`. */
function isKeyway(client: AmqpClient): boolean {
  return client.serverProperties.get('information')?.asText()?.startsWith('Keyway ') === true;
}

/** Resolves with false if the signal cut the wait short. */
function pause(delayMs: number, signal: AbortSignal): Promise<boolean> {
  return sleep(delayMs, true, { signal }).catch(() => false);
}
