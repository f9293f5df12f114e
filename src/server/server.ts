import { statfs } from 'node:fs/promises';
import type { AddressInfo } from 'node:net';
import { resolve } from 'node:path';
import { getHeapStatistics } from 'node:v8';
import { Connection } from '../amqp/connection.ts';
import { GUEST } from '../broker/access/users.ts';
import { parseAge } from '../broker/arguments/checks.ts';
import { Broker } from '../broker/broker.ts';
import { HttpDoor } from '../http/http-door.ts';
import { EVERYWHERE, Links } from '../links/links.ts';
import { StorageContext, type StorageSizes } from '../storage/context.ts';
import type { Volume } from '../storage/journal.ts';
import { MemoryVolume } from '../storage/memory-journal.ts';
import { Storage } from '../storage/storage.ts';
import type { Clock } from '../support/clock.ts';
import { Deferred } from '../support/deferred.ts';
import { describeError, StorageError } from '../support/errors.ts';
import { type Logger, SILENT } from '../support/logger.ts';
import { authorityOf } from '../wire/addresses.ts';
import { Listener, type ListenOptions } from '../wire/listener.ts';
import { readAccessSettings, readTlsSettings } from './secrets.ts';
import type { Settings } from './settings.ts';
import { SystemClock } from './system-clock.ts';

/** The share of V8's heap limit at which publishers are blocked, whatever the memory limit says. */
const HEAP_SHARE = 0.8;

/** Stand-ins for what the settings would otherwise give. */
export interface ServerParts {
  readonly volume?: Volume;
  readonly sizes?: StorageSizes;
  readonly logger?: Logger;
  readonly clock?: Clock;
}

/** A running broker with its doors. */
export class Server {
  broker!: Broker;
  amqpUrl!: string;
  pulsarUrl!: string;
  httpUrl!: string;
  readonly logger: Logger;
  readonly #stopped = new Deferred();
  /** What has been started, as the steps that undo it, last first. */
  readonly #undo: (() => unknown)[] = [];
  #isStopping = false;
  #failure: unknown;

  private constructor(logger: Logger) {
    this.logger = logger;
  }

  static async start(settings: Settings, parts: ServerParts = {}): Promise<Server> {
    const server = new Server(parts.logger ?? (await createLogger(settings.logLevel)));
    try {
      await server.#start(settings, parts);
    } catch (error) {
      await Promise.allSettled([server.close()]);
      throw withAdvice(error, settings);
    }
    return server;
  }

  /** Loads the doors' code now. Otherwise each loads at its first use, which holds up every client for a moment. */
  static async preload(): Promise<void> {
    await Promise.all([import('../pulsar/connection.ts'), import('../http/app.ts')]);
  }

  /** Settles when it has stopped. It rejects if storage failed, which stops the broker unasked. */
  get stopped(): Promise<void> {
    return this.#stopped.promise;
  }

  close(): Promise<void> {
    if (!this.#isStopping) {
      this.#isStopping = true;
      void this.#stop();
    }
    return this.stopped;
  }

  async #start(settings: Settings, parts: ServerParts): Promise<void> {
    const { logger } = this;
    const access = readAccessSettings(settings);
    const tls = readTlsSettings(settings);
    const clock = parts.clock ?? new SystemClock(logger);
    const volume = parts.volume ?? (await this.#openVolume(settings, clock));
    const context = new StorageContext(clock, logger, (error) => this.#fail(error), parts.sizes);
    const broker = await Broker.open(await Storage.open(volume, context), {
      ...access,
      hold: {
        maxAgeMs: parseAge(settings.holdAge)!,
        maxBytes: settings.holdLimit ?? (await capacityOf(settings)) / 10,
      },
      diskFreeBytes: settings.diskFreeLimit,
      isMemoryLow: () => isMemoryLow(settings.memoryLimit),
    });
    this.broker = broker;
    const doors: { close(): Promise<unknown> }[] = [];
    this.#undo.push(async () => {
      broker.beginStopping();
      const goodbyes = doors.map((door) => door.close());
      await broker.close().finally(() => Promise.all(goodbyes));
    });
    if (settings.definitions !== undefined) {
      const { importDefinitionsFile } = await import('./definitions-file.ts');
      await importDefinitionsFile(broker, settings.definitions);
    }
    const { host, maxMessageSize, advertisedHost, memoryLimit, diskFreeLimit } = settings;
    const on = (port: number): ListenOptions => ({ host, port, logger, tls });
    const amqp = await Listener.open(
      on(settings.amqpPort),
      async () => (line) => new Connection(line, broker, maxMessageSize),
    );
    doors.push(amqp);
    const links = new Links({
      broker,
      dialLocal: () => amqp.dial(),
      placement: EVERYWHERE,
      changeTopology: async (change) => change(),
    });
    broker.links = links;
    this.#undo.push(() => {
      broker.beginStopping();
      return links.close();
    });
    const pulsar = await Listener.open(on(settings.pulsarPort), async () => {
      const door = await import('../pulsar/connection.ts');
      return (line) => new door.Connection(line, broker, { maxMessageSize, advertisedHost });
    });
    doors.push(pulsar);
    const isSecure = tls !== undefined;
    const http: HttpDoor = await HttpDoor.open(on(settings.httpPort), {
      broker,
      host,
      advertisedHost,
      isSecure,
      maxMessageSize,
      memoryLimit,
      diskFreeLimit,
      ports: () => ({ amqp: amqp.address.port, pulsar: pulsar.address.port, http: http.address.port }),
    });
    doors.push(http);
    const credentials = broker.users.get(GUEST) === undefined ? '' : `${GUEST}:${GUEST}@`;
    this.amqpUrl = `${isSecure ? 'amqps' : 'amqp'}://${credentials}${localAuthority(amqp.address)}`;
    this.pulsarUrl = `${isSecure ? 'pulsar+ssl' : 'pulsar'}://${localAuthority(pulsar.address)}`;
    this.httpUrl = `${isSecure ? 'https' : 'http'}://${localAuthority(http.address)}`;
  }

  /** The modules for files load native code, which a broker in memory can do without. */
  async #openVolume({ dataDir, diskFreeLimit }: Settings, clock: Clock): Promise<Volume> {
    if (dataDir === undefined) return new MemoryVolume();
    const { openDataDirectory } = await import('./data-directory.ts');
    const options = { reserveBytes: diskFreeLimit, clock, logger: this.logger };
    const { volume, close } = await openDataDirectory(resolve(dataDir), options);
    this.#undo.push(close);
    return volume;
  }

  #fail(error: unknown): void {
    this.#failure ??= error;
    this.logger.error({ cause: describeError(error) }, 'storage has failed, so the broker is stopping');
    // During the start, the same error reaches whoever awaits it.
    if (this.broker !== undefined) void this.close().catch(() => {});
  }

  async #stop(): Promise<void> {
    for (const undo of this.#undo.toReversed()) {
      try {
        await undo();
      } catch (error) {
        this.#failure ??= error;
      }
    }
    if (this.#failure === undefined) this.#stopped.resolve();
    else this.#stopped.reject(this.#failure);
  }
}

function withAdvice(error: unknown, { dataDir }: Settings): unknown {
  if (dataDir === undefined || !(error instanceof StorageError) || !/\bdamaged\b/.test(error.message))
    return error;
  const advice = `Run 'keyway check ${resolve(dataDir)}' to see what is lost, and add --salvage to save the rest`;
  return new StorageError(`${error.message}. ${advice}`, { cause: error });
}

async function createLogger(level: Settings['logLevel']): Promise<Logger> {
  if (level === 'silent') return SILENT;
  const { pino, stdTimeFunctions } = await import('pino');
  const formatters = { level: (label: string) => ({ level: label }) };
  return pino<never>(
    { level, base: undefined, timestamp: stdTimeFunctions.isoTime, formatters },
    process.stdout,
  );
}

async function capacityOf({ dataDir, memoryLimit }: Settings): Promise<number> {
  if (dataDir === undefined) return memoryLimit;
  const { blocks, bsize } = await statfs(dataDir);
  return blocks * bsize;
}

function isMemoryLow(limit: number): boolean {
  const heap = getHeapStatistics();
  return process.memoryUsage.rss() > limit || heap.used_heap_size > HEAP_SHARE * heap.heap_size_limit;
}

/** How a client on this machine reaches an address. */
function localAuthority({ address, port }: AddressInfo): string {
  return authorityOf(address === '0.0.0.0' || address === '::' ? '127.0.0.1' : address, port);
}
