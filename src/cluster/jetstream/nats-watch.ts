import type { JetStreamManager } from '@nats-io/jetstream';
import type { NatsConnection } from '@nats-io/transport-node';
import { REPLICAS, type Replication } from '../../broker/cluster/replication.ts';
import type { DiskSpace } from '../../storage/disk-space.ts';
import { describeError, UsageError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { ServerWatch, StreamApi } from '../transport.ts';
import type { Waiters } from '../waiters.ts';
import { TRANSFER_MS } from './leader-locator.ts';
import { NatsMonitor, type ServerReport } from './nats-monitor.ts';
import { managerFor } from './nats-streams.ts';
import { faultOf, type NodeView, ReplicaHealth, TICK_MS } from './replica-health.ts';
import { TermLead } from './term-lead.ts';

/** Writing this share of the free space also triggers a measurement, so that NATS cannot fill between polls. */
const MEASURE_EVERY_SHARE = 1 / 32;
const MEASURE_EVERY_LEAST_BYTES = 256 << 10;
/** The share of the reserve that is left for what the other nodes write between two measurements. */
const MARGIN_SHARE = 1 / 4;
const COMPLAIN_EVERY_MS = 5000;
const RECHECK_ROUTES_MS = 100;

export interface NatsWatchParts {
  readonly cluster: string;
  readonly connection: NatsConnection;
  readonly streams: Pick<StreamApi, 'stepDown'>;
  readonly monitorUrls: readonly string[];
  /** The authority that signed the certificates of `https` monitoring ports. */
  readonly ca: string | undefined;
  /** Kept up to date with the room in NATS. */
  readonly space: DiskSpace;
  readonly waiters: Waiters;
  readonly logger: Logger;
}

/**
 * Polls the NATS servers for how they sync, how full they are and which replicas they hear from. Holds back every
 * append while a server that takes part is not known to sync each write.
 */
export class NatsWatch implements ServerWatch {
  /** Set by `open`. */
  replication!: Replication;
  streams: () => ReadonlyMap<string, string> = () => new Map();
  onAssessed: () => void = () => {};
  readonly #parts: NatsWatchParts;
  readonly #manager: JetStreamManager;
  readonly #monitors: readonly NatsMonitor[];
  readonly #subject: string;
  readonly #health = new ReplicaHealth();
  readonly #termLead: TermLead;
  /** The latest report of each monitoring port that answers, and the failure of each port that does not. */
  readonly #reports = new Map<NatsMonitor, ServerReport>();
  readonly #failures = new Map<NatsMonitor, string>();
  readonly #inFlight = new Set<unknown>();
  #account: NodeView['account'];
  #writtenBytes = 0;
  readonly #openedAt = performance.now();
  /** The latest check of routes, and the check that has yet to begin. */
  #routeCheck = Promise.resolve(true);
  #nextRouteCheck: Promise<boolean> | undefined;
  #routeFault: string | undefined;

  private constructor(parts: NatsWatchParts, manager: JetStreamManager) {
    const { cluster, connection, monitorUrls, ca, waiters } = parts;
    this.#parts = parts;
    this.#manager = manager;
    this.#termLead = new TermLead(waiters.clock);
    this.#monitors = monitorUrls.map((url) => new NatsMonitor(url, ca, `${cluster}_`));
    this.#subject = `${cluster}.server-reports`;
    connection.subscribe(this.#subject, {
      callback: (error, request) => {
        const report = error
          ? undefined
          : [...this.#reports.values()].find(({ name }) => name === request.string());
        const text = report && JSON.stringify(report);
        if (text !== undefined && text.length < (connection.info?.max_payload ?? 0)) request.respond(text);
      },
    });
    const ticking = setInterval(() => {
      this.#health.tick();
      this.#assess();
      this.#measure();
    }, TICK_MS);
    waiters.signal.addEventListener('abort', () => {
      clearInterval(ticking);
      for (const monitor of this.#monitors) monitor.close();
    });
  }

  /** Refuses a server that is found unsafe, and waits for as long as some server cannot be checked. */
  static async open(parts: NatsWatchParts): Promise<NatsWatch> {
    const { connection, waiters, logger } = parts;
    const manager = await managerFor(connection);
    waiters.signal.throwIfAborted();
    const watch = new NatsWatch(parts, manager);
    const health = watch.#health;
    const findUnsafe = (): ServerReport | undefined => health.reports.find(faultOf);
    const complaining = setInterval(() => {
      const servers = watch.replication.servers.filter(({ fault }) => fault).map(({ name }) => name);
      const monitors = Array.from(watch.#failures, ([{ host }, cause]) => `${host}: ${cause}`);
      logger.warn(
        { servers, monitors },
        'waiting to check, through --nats-monitor, that every NATS server has sync_interval: always',
      );
    }, COMPLAIN_EVERY_MS);
    // Until every port has been tried, a server that nobody has mentioned yet could be missed.
    const hasTriedAll = (): boolean => watch.#reports.size + watch.#failures.size >= watch.#monitors.length;
    watch.#assess();
    watch.#measure();
    await waiters
      .until(() => findUnsafe() ?? (health.isVerified && hasTriedAll()))
      .finally(() => clearInterval(complaining));
    const unsafe = findUnsafe();
    if (unsafe !== undefined) throw new UsageError(`the NATS server '${unsafe.name}' ${faultOf(unsafe)}`);
    return watch;
  }

  beforeAppend(bytes: number, idleStream?: string): Promise<void> {
    const { space, streams, waiters } = this.#parts;
    const interval = Math.max(MEASURE_EVERY_LEAST_BYTES, MEASURE_EVERY_SHARE * space.freeBytes);
    if ((this.#writtenBytes += bytes) >= interval) this.#measure();
    const verified = (): Promise<void> => waiters.until(() => this.#health.isVerified);
    return idleStream !== undefined && this.#termLead.takeStepDown(idleStream)
      ? streams
          .stepDown(idleStream)
          .then(() => waiters.pause(TRANSFER_MS))
          .then(verified, verified)
      : verified();
  }

  /**
   * A server that is thought to be down may have come back unsafe since the last poll, and helped to acknowledge the
   * append. It would have needed a route to another server, so the acknowledgement waits for a look at the routes.
   */
  async afterAppend(): Promise<void> {
    const areAllRunning = (): boolean => this.replication.servers.every(({ isRunning }) => isRunning);
    while (!this.#health.isVerified || !(areAllRunning() || (await this.#checkRoutes())))
      await this.#parts.waiters.pause(RECHECK_ROUTES_MS);
  }

  /** Whether every route leads to a verified server. Callers share the next check, which begins after their calls. */
  #checkRoutes(): Promise<boolean> {
    this.#nextRouteCheck ??= this.#routeCheck.then(async () => {
      this.#nextRouteCheck = undefined;
      const fault = await this.#findRouteFault().catch(
        (error: unknown) => `/routez: ${describeError(error)}`,
      );
      if (fault !== undefined && fault !== this.#routeFault)
        this.#parts.logger.warn({ cause: fault }, 'holding writes until the NATS servers are verified');
      this.#routeFault = fault;
      return fault === undefined;
    });
    return (this.#routeCheck = this.#nextRouteCheck);
  }

  async #findRouteFault(): Promise<string | undefined> {
    const routes = await Promise.all(Array.from(this.#reports.keys(), (monitor) => monitor.readRoutes()));
    // A route to a dead machine lingers, so routes that are older than this run are left to the poll.
    const watchedMs = performance.now() - this.#openedAt;
    const route = routes
      .flat()
      .find((each) => each.ageMs < watchedMs && this.#health.leadsToUnverified(each));
    if (route === undefined) return undefined;
    this.#measure();
    return `server '${route.name}' has come back`;
  }

  #measure(): void {
    this.#writtenBytes = 0;
    for (const monitor of this.#monitors) this.#once(monitor, () => this.#read(monitor));
    this.#once(this.#manager, () => this.#readAccount());
    const inReach = new Set(Array.from(this.#reports.values(), ({ name }) => name));
    for (const { name, isRunning } of this.replication.servers)
      if (isRunning && !inReach.has(name)) this.#once(name, () => this.#askOtherNodes(name));
  }

  /** Each source has one request in flight, so a frozen server delays no other. Silence shows as a stale report. */
  #once(source: unknown, request: () => Promise<void>): void {
    if (this.#inFlight.has(source)) return;
    this.#inFlight.add(source);
    void request()
      .catch(() => {})
      .then(() => {
        this.#inFlight.delete(source);
        this.#assess();
      });
  }

  async #read(monitor: NatsMonitor): Promise<void> {
    try {
      const report = await monitor.read();
      this.#reports.set(monitor, report);
      this.#failures.delete(monitor);
      this.#health.noteReport(report);
    } catch (error) {
      const last = this.#reports.get(monitor);
      this.#reports.delete(monitor);
      this.#failures.set(monitor, describeError(error));
      if (last !== undefined && (error as NodeJS.ErrnoException).code === 'ECONNREFUSED')
        this.#health.noteEnd(last.name);
    }
  }

  /** A broken link between two machines must not stop a cluster whose third machine reaches both. */
  async #askOtherNodes(server: string): Promise<void> {
    const answer = await this.#parts.connection.request(this.#subject, server, { timeout: TICK_MS });
    this.#health.noteReport(answer.json());
  }

  async #readAccount(): Promise<void> {
    const info = await this.#manager.getAccountInfo();
    const tier = info.tiers?.R3;
    // Usage counts every replica. So does the account's limit, but a tier's limit does not.
    const limitBytes = tier?.limits.max_storage ?? info.limits.max_storage / REPLICAS;
    this.#account = limitBytes > 0 ? { limitBytes, usedBytes: (tier ?? info).storage / REPLICAS } : undefined;
  }

  #assess(): void {
    const { connection, waiters, space } = this.#parts;
    if (waiters.signal.aborted) return;
    const { info } = connection;
    this.replication = this.#health.assess({
      connected: info && { name: info.server_name, id: info.server_id },
      streams: this.streams(),
      account: this.#account,
    });
    this.#termLead.note(this.#health.silences);
    const { freeBytes, reserveBytes } = this.replication.space ?? space;
    Object.assign(space, { freeBytes, reserveBytes, marginBytes: MARGIN_SHARE * reserveBytes });
    this.onAssessed();
    waiters.notify();
  }
}
