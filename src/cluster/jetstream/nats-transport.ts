import { readFile } from 'node:fs/promises';
import type { NatsConnection } from '@nats-io/transport-node';
import type { DiskSpace } from '../../storage/disk-space.ts';
import { asBuffer } from '../../support/bytes/bytes.ts';
import type { Logger } from '../../support/logger.ts';
import { heartbeatSubjectOf, type ServerWatch, type StreamApi, type Transport } from '../transport.ts';
import type { Waiters } from '../waiters.ts';
import { abandonWrites, connectToServer, serversOf } from './client-internals.ts';
import { keepReturningHome, leaveLaggingServer } from './home-server.ts';
import { managerFor, NatsStreams } from './nats-streams.ts';
import { NatsWatch } from './nats-watch.ts';
import { connectToNats, type NatsSettings, type Reporting } from './nats.ts';

/** A node's connection to NATS. */
export class NatsTransport implements Transport {
  readonly maxPayloadBytes: number;
  readonly servers: readonly string[];
  readonly streams: StreamApi;
  readonly #connection: NatsConnection;
  readonly #settings: NatsSettings;
  readonly #waiters: Waiters;
  readonly #logger: Logger;

  private constructor(
    connection: NatsConnection,
    streams: StreamApi,
    settings: NatsSettings,
    waiters: Waiters,
    logger: Logger,
  ) {
    this.maxPayloadBytes = connection.info!.max_payload;
    this.servers = serversOf(connection);
    this.streams = streams;
    this.#connection = connection;
    this.#settings = settings;
    this.#waiters = waiters;
    this.#logger = logger;
  }

  /** Waits for as long as no server answers. */
  static async open(
    settings: NatsSettings,
    name: string,
    waiters: Waiters,
    reporting: Reporting,
  ): Promise<NatsTransport> {
    const connection = await connectToNats(settings, name, waiters, reporting);
    const streams = new NatsStreams(connection, await managerFor(connection));
    return new NatsTransport(connection, streams, settings, waiters, reporting.logger);
  }

  get server(): string {
    return this.#connection.getServer();
  }

  publish(subject: string, bytes: Buffer): void {
    if (!this.#connection.isClosed()) this.#connection.publish(subject, bytes);
  }

  subscribe(subject: string, onMessage: (bytes: Buffer, subject: string) => void): void {
    this.#connection.subscribe(subject, {
      callback: (error, message) => {
        if (error === null) onMessage(asBuffer(message.data), message.subject);
      },
    });
  }

  flush(): Promise<void> {
    return this.#connection.flush().catch(() => {});
  }

  async publishThrough(server: string, subject: string, bytes: Buffer): Promise<void> {
    const beside = await connectToServer(this.#connection, server);
    beside.publish(subject, bytes);
    await beside.flush().finally(() => beside.close());
  }

  changeServer(): void {
    this.#connection.reconnect().catch(() => {});
  }

  async watchServers(cluster: string, space: DiskSpace): Promise<ServerWatch> {
    const { natsCa, natsMonitor = [] } = this.#settings;
    const parts = { connection: this.#connection, waiters: this.#waiters, logger: this.#logger };
    const ca = natsCa && (await readFile(natsCa, 'utf8'));
    const watch = await NatsWatch.open({
      ...parts,
      cluster,
      streams: this.streams,
      monitorUrls: natsMonitor,
      ca,
      space,
    });
    const home = { ...parts, watch, heartbeatSubject: heartbeatSubjectOf(cluster) };
    await leaveLaggingServer(home);
    keepReturningHome(home).catch(() => {});
    return watch;
  }

  async close(): Promise<void> {
    // A turn lets the client write the last heartbeat, which saves the other nodes from waiting out a silence.
    await new Promise((resolve) => setImmediate(resolve));
    abandonWrites(this.#connection);
    await this.#connection.close();
  }
}
