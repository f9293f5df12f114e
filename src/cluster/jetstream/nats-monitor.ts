// Reads a NATS server's HTTP monitoring port, the only place where an ordinary account can see how the server syncs.
import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { json } from 'node:stream/consumers';
import type { ClusterInfo, PeerInfo } from '@nats-io/jetstream';
import type { ReplicaSet } from '../../broker/cluster/replication.ts';

const TIMEOUT_MS = 2000;
const HEALTH_EVERY_MS = 2000;
/** A stream's leader hears from each follower every second. */
export const SILENCE_MS = 3000;
/** Under load a sound follower is always a few entries behind. */
const TOLERATED_LAG = 256;

/** What one server says of itself and its peers. Nodes send reports to each other as JSON. */
export interface ServerReport {
  /** New each time that the server starts. */
  readonly id: string;
  readonly name: string;
  readonly version: string;
  readonly syncsAlways: boolean;
  /** Whether the server has caught up on all its streams. Absent if it does not say. */
  readonly isCurrent?: boolean;
  readonly usedBytes: number;
  readonly limitBytes: number;
  /** The other servers of its cluster, each with how long ago this server heard from it, if it ever has. */
  readonly peers: readonly { readonly name: string; readonly silentMs?: number }[];
  /** The streams that this server leads. */
  readonly streams: readonly StreamClaim[];
}

/** What a stream's leader says of the stream's replicas. */
export interface StreamClaim extends ReplicaSet {
  readonly name: string;
  /** The members that the leader does not hear. */
  readonly silent: readonly string[];
}

interface Varz {
  readonly server_id: string;
  readonly server_name: string;
  readonly version: string;
}

interface Jsz {
  readonly server_id: string;
  readonly disabled?: boolean;
  readonly storage: number;
  readonly config: { readonly sync_always?: boolean; readonly max_storage: number };
  readonly meta_cluster?: ClusterInfo;
  readonly account_details?: { readonly stream_detail?: { name: string; cluster?: ClusterInfo }[] }[];
}

interface Routez {
  readonly now: string;
  readonly routes: readonly { remote_id: string; remote_name: string; start: string }[];
}

/** A route from the monitored server to the server that `id` and `name` describe. */
export interface NatsRoute {
  readonly id: string;
  readonly name: string;
  readonly ageMs: number;
}

export class NatsMonitor {
  /** Safe to log, unlike the URL, which may have a password. */
  readonly host: string;
  readonly #url: URL;
  readonly #agent: http.Agent;
  readonly #streamPrefix: string;
  #identity: Varz | undefined;
  #health: { readonly id: string; readonly askedAt: number; isCurrent: boolean | undefined } | undefined;

  /** Only the streams whose names have the prefix are reported. */
  constructor(url: string, ca: string | undefined, streamPrefix: string) {
    this.#url = new URL(url.replace(/\/?$/, '/'));
    this.host = this.#url.host;
    this.#agent = new (this.#url.protocol === 'https:' ? https : http).Agent({ keepAlive: true, ca });
    this.#streamPrefix = streamPrefix;
  }

  async read(): Promise<ServerReport> {
    const jsz = await this.#get<Jsz>('jsz?streams=true&stream-leader-only=true');
    if (jsz.disabled) throw new Error('JetStream is not running');
    if (this.#identity?.server_id !== jsz.server_id) this.#identity = await this.#get<Varz>('varz');
    const { server_id: id, server_name: name, version } = this.#identity;
    if (id !== jsz.server_id) throw new Error('the URL does not always lead to the same server');
    // Only the first report waits for the server's health, since writes may be waiting for any later report.
    const isFirst = this.#health === undefined;
    const checking = this.#checkHealth(id);
    if (isFirst) await checking;
    const othersIn = (group?: ClusterInfo): PeerInfo[] =>
      group?.replicas?.filter((peer) => peer.name !== name) ?? [];
    return {
      id,
      name,
      version,
      syncsAlways: jsz.config.sync_always === true,
      isCurrent: this.#health!.isCurrent,
      usedBytes: jsz.storage,
      limitBytes: jsz.config.max_storage,
      peers: othersIn(jsz.meta_cluster).map((peer) => ({ name: peer.name, silentMs: silenceOf(peer) })),
      streams: (jsz.account_details ?? [])
        .flatMap((account) => account.stream_detail ?? [])
        .filter((stream) => stream.name.startsWith(this.#streamPrefix))
        .map((stream) => ({ name: stream.name, ...replicasOf(name, othersIn(stream.cluster)) })),
    };
  }

  async readRoutes(): Promise<NatsRoute[]> {
    const { now, routes } = await this.#get<Routez>('routez');
    return routes.map(({ remote_id: id, remote_name: name, start }) => ({
      id,
      name,
      ageMs: Date.parse(now) - Date.parse(start),
    }));
  }

  close(): void {
    this.#agent.destroy();
  }

  /** A leader's `/jsz` shows no lag for a replica that has the Raft log but is still copying the stream. */
  async #checkHealth(id: string): Promise<void> {
    const [last, askedAt] = [this.#health?.id === id ? this.#health : undefined, performance.now()];
    if (last !== undefined && askedAt < last.askedAt + HEALTH_EVERY_MS) return;
    const health = (this.#health = { id, askedAt, isCurrent: last ? last.isCurrent : false });
    const response = await this.#request('healthz').catch(() => undefined);
    const status = response?.resume().statusCode;
    // A proxy may keep the path to itself.
    health.isCurrent = status === 403 || status === 404 ? undefined : status === 200;
  }

  async #request(path: string): Promise<IncomingMessage> {
    const options = { agent: this.#agent, signal: AbortSignal.timeout(TIMEOUT_MS) };
    const request = http.get(new URL(path, this.#url), options).on('error', () => {});
    const [response] = (await once(request, 'response')) as [IncomingMessage];
    return response;
  }

  async #get<Body>(path: string): Promise<Body> {
    const response = await this.#request(path);
    if (response.statusCode === 200) return json(response) as Promise<Body>;
    response.resume();
    throw new Error(`it answers with status ${response.statusCode}`);
  }
}

/** NATS gives nanoseconds, and 0 for a peer that it has never heard from. */
const silenceOf = ({ active }: PeerInfo): number | undefined => (active > 0 ? active / 1e6 : undefined);

function replicasOf(leader: string, followers: readonly PeerInfo[]): Omit<StreamClaim, 'name'> {
  const isSilent = (peer: PeerInfo): boolean => (silenceOf(peer) ?? Infinity) > SILENCE_MS;
  const keepsUp = (peer: PeerInfo): boolean =>
    !peer.offline && !isSilent(peer) && !(peer.lag > TOLERATED_LAG);
  const named = (peers: readonly PeerInfo[]): string[] => peers.map(({ name }) => name);
  return {
    members: [leader, ...named(followers)].sort(),
    online: [leader, ...named(followers.filter(keepsUp))].sort(),
    silent: named(followers.filter(isSilent)),
  };
}
