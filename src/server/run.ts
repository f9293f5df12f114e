import { resolve } from 'node:path';
import { Audit } from '../audit/audit.ts';
import { GUEST } from '../broker/access/users.ts';
import { parseAge } from '../broker/arguments/checks.ts';
import { Broker } from '../broker/broker.ts';
import type { Cluster } from '../broker/cluster/cluster.ts';
import { Standalone } from '../broker/cluster/standalone.ts';
import { DEFAULT_HOLD_SHARE } from '../broker/held/budget.ts';
import type { Capacity } from '../broker/limits.ts';
import type { ClusterConnection, ClusterSettings } from '../cluster/cluster-connection.ts';
import { HttpDoor } from '../http/http-door.ts';
import { CONTROL_SOCKET, METRICS_PORT, webSocketPort } from '../http/side-doors.ts';
import { History } from '../insight/history.ts';
import { countedIn, Rates } from '../insight/rates.ts';
import { Links } from '../links/links.ts';
import { BATCH_FORMATS } from '../message/formats.ts';
import { ClientConnection } from '../protocols/shared/client-connection.ts';
import type { WebSocketDoor } from '../protocols/shared/listener.ts';
import { ProtocolDoor } from '../protocols/shared/protocol-door.ts';
import type { IoThreads } from '../protocols/shared/threads/io-threads.ts';
import { Archive } from '../storage/archive/archive.ts';
import type { ObjectStore } from '../storage/archive/object-store.ts';
import { openS3 } from '../storage/archive/s3.ts';
import { StorageContext, type StorageSizes } from '../storage/context.ts';
import type { Volume } from '../storage/journal/journal.ts';
import { Storage } from '../storage/storage.ts';
import { within } from '../support/async/within.ts';
import type { Clock } from '../support/clock.ts';
import { asDamage, describeError } from '../support/errors.ts';
import { measureFileSystem } from '../support/file-system-size.ts';
import type { Logger } from '../support/logger.ts';
import { loadAuthenticators } from './authenticators.ts';
import type { Certificates } from './certificates.ts';
import { defaultThreads } from './cores.ts';
import { chooseFirstUser } from './first-user-settings.ts';
import { Listeners } from './listeners.ts';
import { MemoryGauge } from './memory-gauge.ts';
import type { NodeSettings } from './node-settings.ts';
import { planListeners, type Ports, type Urls } from './ports.ts';
import { GUESTS, PROTOCOLS, WEB_DOORS } from './protocols.ts';
import { resumeImports } from './resume-imports.ts';
import { readTokenIssuer } from './secrets.ts';
import type { Settings } from './settings.ts';

/** A little more than the grace that a link has to stop in. */
const UNLINKING_MS = 2500;
const AUDIT_LIMIT_BYTES = { onDisk: 128 << 20, inMemory: 8 << 20 };

export interface RunParts {
  readonly volume: Volume;
  readonly objectStore: ObjectStore | undefined;
  readonly certificates: Certificates | undefined;
  readonly sizes: StorageSizes | undefined;
  readonly capacity: Capacity;
  readonly live: NodeSettings;
  readonly stopProcess: (() => void) | undefined;
  readonly logger: Logger;
  readonly clock: Clock;
  /** Called when storage or an I/O thread has failed, or the node has lost its place in the cluster. */
  readonly onFailure: (error: unknown) => void;
}

/** A broker with its doors, from opening to closing. A node that loses its place in a cluster begins another run. */
export class Run {
  broker!: Broker;
  urls!: Urls;
  /** The ports in use, where the settings may have had 0. */
  ports!: Partial<Ports>;
  readonly #settings: Settings;
  readonly #parts: RunParts;
  readonly #protocolWork: { close(): void }[] = [];
  #listeners: Listeners | undefined;
  #clusterConnection: ClusterConnection | undefined;
  #archive: Archive | undefined;
  #audit: Audit | undefined;
  #threads: IoThreads | undefined;
  #links: Links | undefined;
  #http: HttpDoor | undefined;
  #insight: { readonly rates: Rates; readonly history: History } | undefined;
  #isInterrupted = false;

  constructor(settings: Settings, parts: RunParts) {
    this.#settings = settings;
    this.#parts = parts;
  }

  /** Call `close` afterwards, even if this fails. */
  async open(): Promise<void> {
    const settings = this.#settings;
    const tokenIssuer = readTokenIssuer(settings);
    const holdShare = DEFAULT_HOLD_SHARE * (await storageBytesOf(settings));
    const files = settings.definitions === undefined ? undefined : await import('./definitions-file.ts');
    const definitions = (await files?.readDefinitionsFiles(settings.definitions!)) ?? [];
    const importedUsers = definitions.flatMap(({ document }) => document.users);
    const firstUser = chooseFirstUser(settings, importedUsers, this.#parts.logger);
    const authenticators = await loadAuthenticators(settings, this.#parts);
    const { storage, cluster } = await this.#openStorage();
    const { live } = this.#parts;
    const memory = new MemoryGauge(live.current.memoryLimit);
    this.broker = await Broker.open(storage, cluster, {
      ...firstUser,
      tokenIssuer,
      authenticators,
      capacity: this.#parts.capacity,
      admitsRemoteGuest: settings.remoteGuest,
      defaultQueueType: settings.defaultQueueType,
      clusterName: settings.clusterName,
      consumerTimeoutMs: settings.consumerTimeout,
      hold: {
        maxAgeMs: parseAge(settings.holdAge)!,
        maxBytes: settings.holdLimit ?? (cluster.isShared ? undefined : holdShare),
      },
      diskFreeBytes: settings.diskFreeLimit,
      isMemoryLow: () => memory.isLow(),
      listenTo: (broker) => this.#openAudit(broker),
    });
    await resumeImports(this.broker);
    await files?.importFiles(this.broker, definitions, settings.definitionsSkipUnchanged);
    if (settings.remoteGuest && this.broker.users.get(GUEST) !== undefined)
      this.#parts.logger.warn(
        {},
        `${GUEST} may log in from any address: change its usual password, or set remote-guest to off`,
      );
    await this.#startThreads();
    await this.#openDoors();
    await live.follow(async ({ memoryLimit, diskFreeLimit, areListenersSuspended }) => {
      memory.limitBytes = memoryLimit;
      this.broker.alarms.applyLimits(diskFreeLimit);
      await this.#listeners!.setSuspended(areListenersSuspended);
    });
  }

  async buildRoutes(): Promise<void> {
    if (this.broker.listeners.some(({ door }) => door === 'http')) await this.#http!.load();
  }

  /** Makes an `open` that is waiting for the cluster, or for a large import, fail. */
  interrupt(): void {
    this.#isInterrupted = true;
    (this.broker as Broker | undefined)?.importIntent.stop();
    void this.#clusterConnection?.close();
  }

  /** A node that `isWell` first hands its queues to the other nodes. */
  async close(isWell: boolean): Promise<void> {
    const broker = this.broker as Broker | undefined;
    broker?.beginStopping();
    // Nothing that follows may wait for a store that hangs.
    this.#archive?.close();
    for (const work of this.#protocolWork) work.close();
    this.#insight?.rates.stop();
    this.#insight?.history.stop();
    const unlinking = this.#links?.close();
    // On a node that is cut off, a link waits to save its bookmark until the cluster connection is closed.
    if (isWell && unlinking !== undefined) await within(this.#parts.clock, UNLINKING_MS, unlinking);
    const goodbyes = Promise.allSettled([unlinking, this.#listeners?.close()]).finally(() =>
      this.#threads?.close(),
    );
    // What this node has recorded must not wait on its disk for the node's return.
    if (isWell) await this.#audit?.flush();
    const leaving = await Promise.allSettled([isWell && broker?.cluster.control?.leave()]);
    await this.#clusterConnection?.close();
    this.#audit?.close();
    for (const step of [...leaving, ...(await Promise.allSettled([broker?.close()])), ...(await goodbyes)])
      if (step.status === 'rejected') throw step.reason;
  }

  async #openStorage(): Promise<{ storage: Storage; cluster: Cluster }> {
    const { volume, clock, logger, onFailure, sizes } = this.#parts;
    const { nats, cluster, node, dataDir, archive, archiveEndpoint } = this.#settings;
    const context = new StorageContext(clock, logger, onFailure, sizes);
    const objects = this.#parts.objectStore ?? (archive && (await openS3(archive, archiveEndpoint)));
    if (objects) context.archive = this.#archive = new Archive(objects, clock, logger);
    context.batches = BATCH_FORMATS;
    if (nats === undefined) {
      const storage = await Storage.open(volume, context);
      return { storage, cluster: new Standalone(storage) };
    }
    const { ClusterConnection } = await import('../cluster/cluster-connection.ts');
    const { NatsTransport } = await import('../cluster/jetstream/nats-transport.ts');
    const { lockIdOf } = await import('../cluster/joining/identity.ts');
    const settings: ClusterSettings = {
      cluster,
      node: node!,
      lockId: await lockIdOf(dataDir),
      connect: (waiters) =>
        NatsTransport.open({ ...this.#settings, nats }, `keyway ${node}`, waiters, context),
    };
    this.#clusterConnection = new ClusterConnection(clock);
    if (this.#isInterrupted) this.interrupt();
    return this.#clusterConnection.open(settings, volume, context);
  }

  async #openAudit(broker: Broker): Promise<void> {
    const { audit, auditLimit, dataDir } = this.#settings;
    const limitBytes = auditLimit ?? AUDIT_LIMIT_BYTES[dataDir === undefined ? 'inMemory' : 'onDisk'];
    this.#audit = await Audit.open(broker, { isRecording: audit, limitBytes }).catch((error: unknown) => {
      throw asDamage(error, 'the audit trail');
    });
  }

  async #startThreads(): Promise<void> {
    const { threads, nats } = this.#settings;
    // A node checks its lease at each write to a socket, and an I/O thread cannot.
    if (threads === 'auto' && nats !== undefined) return;
    const count = (threads === 'auto' ? defaultThreads() : threads) - 1;
    if (count < 1) return;
    const { IoThreads } = await import('../protocols/shared/threads/io-threads.ts');
    try {
      this.#threads = await IoThreads.start(count, this.#parts.onFailure);
    } catch (error) {
      const cause = describeError(error);
      if (threads !== 'auto') throw new Error(`cannot start ${threads} threads: ${cause}`, { cause: error });
      this.#parts.logger.warn({ cause }, 'cannot start I/O threads, so the main thread does their work');
    }
  }

  async #openDoors(): Promise<void> {
    const { broker } = this;
    const settings = this.#settings;
    const { maxMessageSize, advertisedHost } = settings;
    const { certificates, live, stopProcess } = this.#parts;
    broker.certificates = certificates?.files ?? [];
    broker.areListenersSuspended = live.current.areListenersSuspended;
    const listeners = (this.#listeners = new Listeners(settings, broker, certificates));
    const webSocketDoors = new Map<string, WebSocketDoor>();
    for (const protocol of PROTOCOLS) {
      const guests = GUESTS.filter(({ host }) => host === protocol.name);
      const door = new ProtocolDoor(
        async () => {
          const Handler = await protocol.loadHandler();
          return (socket) => new ClientConnection(protocol, Handler, socket, broker, settings, guests);
        },
        broker.logger,
        this.#threads,
      );
      const isListening = planListeners(settings).some((listener) => listener.door === protocol.name);
      const work = await protocol.start?.(broker, isListening);
      if (work !== undefined) this.#protocolWork.push(work);
      await listeners.add(protocol.name, door);
      if (protocol.webSocket && isListening)
        webSocketDoors.set(protocol.name, { ...protocol.webSocket, door });
      if (protocol.name === 'amqp')
        broker.links = this.#links = new Links({ broker, dialLocal: (user) => door.dial(user) });
    }
    const rates = new Rates(broker.clock, () => countedIn(broker, broker.vhosts.values()));
    this.#insight = { rates, history: new History(broker.clock, rates, broker.vhosts) };
    const context = {
      broker,
      audit: this.#audit!,
      ...this.#insight,
      advertisedHost,
      maxMessageSize,
      dataDir: settings.dataDir && resolve(settings.dataDir),
      live,
      stopProcess,
      protocols: [...PROTOCOLS, ...GUESTS],
    };
    // The HTTP port must be no way round a protocol's demand for a certificate.
    const onHttpPort = PROTOCOLS.filter(({ name }) => !settings.tlsClientRequired.includes(name));
    const http = new HttpDoor(
      context,
      onHttpPort.flatMap(({ name }) => webSocketDoors.get(name) ?? []),
    );
    this.#http = http;
    await listeners.add('http', http);
    await listeners.add('metrics', http.sideDoor(METRICS_PORT));
    for (const { name, carries } of WEB_DOORS)
      await listeners.add(name, http.sideDoor(webSocketPort(webSocketDoors.get(carries))));
    if (broker.cluster.isShared) await http.load();
    broker.advertisement = listeners.advertisement;
    broker.cluster.control?.advertise(broker.advertisement);
    if (settings.controlSocket !== undefined)
      await listeners.addControlSocket(settings.controlSocket, http.sideDoor(CONTROL_SOCKET));
    this.ports = listeners.ports;
    this.urls = listeners.urls;
  }
}

async function storageBytesOf({ dataDir, memoryLimit }: Settings): Promise<number> {
  if (dataDir === undefined) return memoryLimit;
  return (await measureFileSystem(dataDir)).totalBytes;
}
