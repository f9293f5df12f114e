import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Broker } from '../broker/broker.ts';
import { CAPACITY, type Capacity } from '../broker/limits.ts';
import type { ObjectStore } from '../storage/archive/object-store.ts';
import type { StorageSizes } from '../storage/context.ts';
import type { Volume } from '../storage/journal/journal.ts';
import { MemoryVolume } from '../storage/journal/memory-journal.ts';
import { Deferred } from '../support/async/deferred.ts';
import type { Clock } from '../support/clock.ts';
import { DamageError, describeError, EjectedError, StorageError, ThreadError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { Certificates } from './certificates.ts';
import { ClockFile } from './clock-file.ts';
import { NodeSettings } from './node-settings.ts';
import { planListeners, type Urls } from './ports.ts';
import { PROTOCOLS, registerFormats } from './protocols.ts';
import { Run, type RunParts } from './run.ts';
import { ServerLog } from './server-log.ts';
import { checkTogether, type Settings } from './settings.ts';
import { SystemClock } from './system-clock.ts';

const REJOIN_AFTER_MS = 250;

/** Stand-ins for what the settings would otherwise give. */
export interface ServerParts {
  readonly volume?: Volume;
  readonly objectStore?: ObjectStore;
  readonly sizes?: StorageSizes;
  readonly capacity?: Partial<Capacity>;
  readonly logger?: Logger;
  readonly clock?: Clock;
  /** Closes the server, even while it is still waiting to join a cluster. */
  readonly signal?: AbortSignal;
  /** Whether the process ends with the server, so that `keyway stop` may close the server. */
  readonly ownsProcess?: boolean;
  /** Warnings about the settings, with which the log begins. */
  readonly notices?: readonly string[];
}

/** A running broker with its doors. A node that loses its place in a cluster closes the doors and joins again. */
export class Server {
  readonly logger: Logger;
  /** Settles when the server has stopped. Rejects if storage or an I/O thread failed, which stops the broker unasked. */
  readonly stopped: Promise<void>;
  readonly #started = new Deferred();
  readonly #stopping = new AbortController();
  #run!: Run;

  private constructor(settings: Settings, parts: ServerParts, log: ServerLog) {
    this.logger = log;
    this.stopped = this.#serve(settings, parts, new NodeSettings(settings, log));
    this.stopped.then(
      () => this.#started.reject(this.#stopping.signal.reason),
      (error: unknown) => this.#started.reject(withAdvice(error, settings)),
    );
    if (parts.signal?.aborted) this.#stopping.abort();
    parts.signal?.addEventListener('abort', () => this.#stopping.abort());
  }

  static async start(settings: Settings, parts: ServerParts = {}): Promise<Server & Urls> {
    checkTogether(settings);
    await registerFormats();
    const logger = await ServerLog.open(settings.logLevel, parts.logger);
    for (const notice of parts.notices ?? []) logger.warn({}, notice);
    const server = new Server(settings, parts, logger);
    await server.#started.promise;
    return Object.assign(server, server.urls);
  }

  /** Loads the code of the doors that are on. Otherwise each loads at its first use, which holds up every client for a moment. */
  static async preload(settings: Settings): Promise<void> {
    const doors = new Set(planListeners(settings).map(({ door }) => door));
    const loads = PROTOCOLS.flatMap(({ name, loadHandler, admin }) => [
      doors.has(name) && loadHandler(),
      doors.has('http') && admin?.loadRoutes(),
    ]);
    await Promise.all([...loads, doors.has('http') && import('../http/app.ts')]);
  }

  /** The part of preloading that needs a running broker: builds the routes of the HTTP API, if that door is on. */
  buildRoutes(): Promise<void> {
    return this.#run.buildRoutes();
  }

  get broker(): Broker {
    return this.#run.broker;
  }

  get urls(): Urls {
    return this.#run.urls;
  }

  close(): Promise<void> {
    this.#stopping.abort();
    return this.stopped;
  }

  async #serve(settings: Settings, parts: ServerParts, live: NodeSettings): Promise<void> {
    const { logger } = this;
    const { dataDir } = settings;
    const capacity = { ...CAPACITY, ...parts.capacity };
    const clock =
      parts.clock ??
      new SystemClock(logger, dataDir === undefined ? undefined : new ClockFile(resolve(dataDir), logger));
    const { volume, close } = parts.volume
      ? { volume: parts.volume }
      : await openVolume(settings, clock, logger);
    let certificates: Certificates | undefined;
    try {
      // The certificates outlast a run, so a node that joins afresh is not stopped by a bad new file.
      if (settings.tlsCert !== undefined)
        certificates = await (
          await import('./certificates.ts')
        ).Certificates.open(settings, { clock, logger });
      while (!this.#stopping.signal.aborted) {
        const ejection = await this.#runOnce(settings, {
          volume,
          clock,
          logger,
          objectStore: parts.objectStore,
          certificates,
          sizes: parts.sizes,
          capacity,
          live,
          stopProcess: parts.ownsProcess ? () => this.#stopping.abort() : undefined,
        });
        if (ejection === undefined) return;
        logger.warn({ cause: ejection.message }, 'joining the cluster afresh');
        if (this.#run !== undefined) settings = { ...settings, ...this.#run.ports, definitions: undefined };
        await sleep(REJOIN_AFTER_MS);
      }
    } finally {
      certificates?.close();
      await close?.();
    }
  }

  /** Resolves when the run has closed, with the reason if another run should follow. */
  async #runOnce(settings: Settings, parts: Omit<RunParts, 'onFailure'>): Promise<EjectedError | undefined> {
    const { signal } = this.#stopping;
    const ending = new Deferred();
    let [failure, isOpen]: [unknown, boolean] = [undefined, false];
    const end = (): void => {
      if (!isOpen) run.interrupt();
      ending.resolve();
    };
    const onFailure = (error: unknown): void => {
      const part = error instanceof ThreadError ? 'an I/O thread' : 'storage';
      if (failure === undefined && !(error instanceof EjectedError))
        this.logger.error({ cause: describeError(error) }, `${part} has failed, so the broker is stopping`);
      failure ??= error;
      end();
    };
    const run = new Run(settings, { ...parts, onFailure });
    signal.addEventListener('abort', end);
    try {
      await run.open();
      [this.#run, isOpen] = [run, true];
      this.#started.resolve();
      await ending.promise;
    } catch (error) {
      failure ??= error;
    }
    signal.removeEventListener('abort', end);
    await run.close(!(failure instanceof StorageError)).catch((error: unknown) => (failure ??= error));
    if (failure !== undefined && !(failure instanceof EjectedError)) throw failure;
    return signal.aborted ? undefined : failure;
  }
}

/** The modules for files load native code, which a broker in memory can do without. */
async function openVolume(
  { dataDir, diskFreeLimit }: Settings,
  clock: Clock,
  logger: Logger,
): Promise<{ volume: Volume; close?: () => Promise<void> }> {
  if (dataDir === undefined) return { volume: new MemoryVolume() };
  const { openDataDirectory } = await import('./data-directory.ts');
  return openDataDirectory(resolve(dataDir), { reserveBytes: diskFreeLimit, clock, logger });
}

function withAdvice(error: unknown, { dataDir }: Settings): unknown {
  if (dataDir === undefined || !(error instanceof DamageError)) return error;
  const advice = `Run 'keyway check ${resolve(dataDir)}' to see what is lost, and add --salvage to save the rest`;
  return new DamageError(`${error.message}. ${advice}`, { cause: error });
}
