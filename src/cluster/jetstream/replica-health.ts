import {
  isLow,
  lacksMajority,
  type ReplicaServer,
  type ReplicaSet,
  type ReplicaSpace,
  type Replication,
} from '../../broker/cluster/replication.ts';
import { kindOfJournal } from '../metadata/registry.ts';
import { type NatsRoute, type ServerReport, SILENCE_MS, type StreamClaim } from './nats-monitor.ts';

export const TICK_MS = 500;
/** Earlier versions can ignore `sync_interval` when they compact a block. */
const OLDEST_VERSION = '2.15.1';
const VERSION_ORDER = new Intl.Collator('en', { numeric: true });
/** An election takes up to 9 s, and a split vote a little more. */
const LONGEST_ELECTION_MS = 15_000;
const RESERVE = { share: 0.1, leastBytes: 96 << 20, mostBytes: 1 << 30, mostShare: 0.2 };

const LOW_ON_SPACE = 'low on space in NATS';
const UNVERIFIED = 'cannot be checked for sync_interval: always: give its monitoring port in --nats-monitor';

export function versionFaultOf(version: string): string | undefined {
  if (VERSION_ORDER.compare(version.replace(/-.*/, ''), OLDEST_VERSION) >= 0) return undefined;
  return `is version ${version}, which can lose acknowledged writes: upgrade it to ${OLDEST_VERSION} or later`;
}

/** Why a server could lose a write that it has acknowledged. */
export function faultOf({ version, syncsAlways }: ServerReport): string | undefined {
  const lazy = 'acknowledges writes before it has synced them: give it jetstream { sync_interval: always }';
  return versionFaultOf(version) ?? (syncsAlways ? undefined : lazy);
}

interface ServerState {
  /** Dropped once it is stale, or once the server's process is known to have ended. */
  report: ServerReport | undefined;
  reportedAt: number;
  /** When another server last heard from this server. */
  heardAt: number;
  /** The id of the server's latest process that was found safe. */
  verifiedId?: string;
  /** Whether the server's process is known to have ended since its last report. */
  hasEnded?: boolean;
}

/** What the node knows apart from the servers' reports. */
export interface NodeView {
  /** The server that the node is connected to. */
  readonly connected: { readonly name: string; readonly id: string } | undefined;
  /** The name in JetStream of each replicated journal. */
  readonly streams: ReadonlyMap<string, string>;
  readonly account: { readonly usedBytes: number; readonly limitBytes: number } | undefined;
}

/**
 * Judges the NATS servers from their reports, with no I/O. Time is counted in ticks, so that a pause of this process
 * makes no server seem silent.
 */
export class ReplicaHealth {
  /** Whether every server that takes part in the cluster is known to sync each write. */
  isVerified = false;
  readonly #servers = new Map<string, ServerState>();
  /** For each journal: its members, and when it was last seen with a leader that a majority follows. */
  #led = new Map<string, { readonly members: readonly string[]; readonly at: number }>();
  #names: readonly string[] = [];
  #now = 0;
  #verifiedAt = -Infinity;

  get reports(): ServerReport[] {
    return [...this.#servers.values()].flatMap(({ report }) => report ?? []);
  }

  /** For each stream that has a leader, whether a replica is silent although its server may be running. */
  get silences(): Map<string, boolean> {
    const mayRun = (server: string): boolean => !this.#servers.get(server)?.hasEnded;
    return new Map(this.#claims.map(({ name, silent }) => [name, silent.some(mayRun)]));
  }

  /** A leader that is cut off goes on claiming its streams for a while, with no majority. */
  get #claims(): StreamClaim[] {
    return this.reports.flatMap(({ streams }) => streams.filter((claim) => !lacksMajority(claim)));
  }

  tick(): void {
    this.#now += TICK_MS;
    for (const server of this.#servers.values())
      if (this.#now - server.reportedAt > SILENCE_MS) server.report = undefined;
  }

  noteReport(report: ServerReport): void {
    const verifiedId = faultOf(report) === undefined ? report.id : undefined;
    Object.assign(this.#stateOf(report.name), { report, reportedAt: this.#now, verifiedId, hasEnded: false });
    for (const { name, silentMs = Infinity } of report.peers) {
      const server = this.#stateOf(name);
      server.heardAt = Math.max(server.heardAt, this.#now - silentMs);
    }
  }

  /** The server's process has ended, and its last report says nothing about its next process. */
  noteEnd(name: string): void {
    Object.assign(this.#stateOf(name), { report: undefined, reportedAt: this.#now, hasEnded: true });
  }

  /** Whether a route leads to a JetStream server whose present process has not been found safe. */
  leadsToUnverified({ id, name }: NatsRoute): boolean {
    return this.#servers.has(name) && this.#stateOf(name).verifiedId !== id;
  }

  assess({ connected, streams, account }: NodeView): Replication {
    const { reports } = this;
    // One server's list is taken, since a server that has restarted has only a placeholder for a peer that is down.
    const listed = reports.at(0)?.peers.map(({ name }) => name) ?? this.#names;
    const heard = [...this.#servers.keys()].filter((name) => this.#isRunning(name));
    this.#names = [...new Set([...listed, ...heard, ...(connected ? [connected.name] : [])])].sort();
    const servers = this.#names.map((name) => this.#describe(name, connected));
    const faulty = servers.find(({ fault }) => fault !== undefined);
    this.isVerified = faulty === undefined && reports.length > 0;
    if (this.isVerified) this.#verifiedAt = this.#now;
    const journals = this.#assessJournals(streams, servers);
    const limits = [...reports, ...(account ? [{ ...account, name: undefined }] : [])];
    const space = limits
      .map(({ name, usedBytes, limitBytes }) => spaceUnder(limitBytes, usedBytes, name))
      .sort((a, b) => a.freeBytes - a.reserveBytes - (b.freeBytes - b.reserveBytes))
      .at(0);
    const halt = this.#findHalt(faulty, journals);
    const blockedReason = space !== undefined && isLow(space) ? LOW_ON_SPACE : halt;
    return { servers, journals, space, isHalted: halt !== undefined, blockedReason };
  }

  #findHalt(
    faulty: ReplicaServer | undefined,
    journals: ReadonlyMap<string, ReplicaSet>,
  ): string | undefined {
    // A restarting server's peers may report it a moment before its own port is read. Writes wait for that, with no
    // alarm.
    if (faulty !== undefined && this.#now - this.#verifiedAt > 2 * TICK_MS)
      return `waiting for NATS server '${faulty.name}', which ${faulty.fault}`;
    // The loss of a journal of messages pauses only its own publishers.
    const isLost = [...journals].some(
      ([name, replicas]) => kindOfJournal(name) === undefined && lacksMajority(replicas),
    );
    return isLost ? 'waiting for NATS, where most replicas are offline' : undefined;
  }

  #describe(name: string, connected: NodeView['connected']): ReplicaServer {
    const { report } = this.#stateOf(name);
    const isConnected = connected?.name === name;
    if (report === undefined || (isConnected && connected.id !== report.id)) {
      const isRunning = isConnected || this.#isRunning(name);
      return { name, isRunning, fault: isRunning ? UNVERIFIED : undefined };
    }
    const { version, isCurrent, usedBytes, limitBytes } = report;
    return { name, isRunning: true, fault: faultOf(report), version, isCurrent, usedBytes, limitBytes };
  }

  /** A server with no report counts as running only if its peers heard it well after its last report. */
  #isRunning(name: string): boolean {
    const { report, reportedAt, heardAt } = this.#stateOf(name);
    return report !== undefined || (heardAt > reportedAt + 2 * TICK_MS && this.#now - heardAt <= SILENCE_MS);
  }

  #assessJournals(streams: NodeView['streams'], servers: readonly ReplicaServer[]): Map<string, ReplicaSet> {
    const running = new Set(servers.flatMap(({ name, isRunning }) => (isRunning ? name : [])));
    const claims = new Map(this.#claims.map((claim) => [claim.name, claim]));
    const before = this.#led;
    const journals = new Map<string, ReplicaSet>();
    this.#led = new Map();
    for (const [journal, stream] of streams) {
      const claim = claims.get(stream);
      const { members, at } = (claim ? undefined : before.get(journal)) ?? {
        members: claim?.members ?? [],
        at: this.#now,
      };
      const online = (claim?.online ?? members).filter((name) => running.has(name));
      this.#led.set(journal, { members, at });
      if (this.#now - at > LONGEST_ELECTION_MS) journals.set(journal, { members, online: [] });
      else if (members.length > 0) journals.set(journal, { members, online });
    }
    return journals;
  }

  #stateOf(name: string): ServerState {
    if (!this.#servers.has(name))
      this.#servers.set(name, { report: undefined, reportedAt: -Infinity, heardAt: -Infinity });
    return this.#servers.get(name)!;
  }
}

function spaceUnder(limitBytes: number, usedBytes: number, server: string | undefined): ReplicaSpace {
  const wanted = Math.max(RESERVE.leastBytes, Math.min(RESERVE.share * limitBytes, RESERVE.mostBytes));
  const reserveBytes = Math.floor(Math.min(wanted, RESERVE.mostShare * limitBytes));
  return { server, freeBytes: Math.max(0, Math.floor(limitBytes - usedBytes)), reserveBytes, limitBytes };
}
