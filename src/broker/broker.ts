import type { Log } from '../storage/log.ts';
import type { LogKind, Storage } from '../storage/storage.ts';
import type { Clock } from '../support/clock.ts';
import { RefusedError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import { Alarms, type ResourceLimits } from './alarms.ts';
import { queueTypeOf } from './arguments/queue-arguments.ts';
import { Catalogs } from './catalog.ts';
import { checkRoom } from './limits.ts';
import { Session } from './session.ts';
import { readTopology, type TopologyEntry } from './stored-topology.ts';
import { DEFAULT_VHOST } from './topics/topic-name.ts';
import { durabilityOf, VirtualHost } from './virtual-host.ts';

const GUEST = 'guest';

export interface Credentials {
  readonly user: string;
  readonly password: string;
  readonly isFromLoopback: boolean;
}

/** What the doors lead to. */
export class Broker {
  readonly clock: Clock;
  readonly logger: Logger;
  readonly alarms: Alarms;
  readonly vhosts = new Map<string, VirtualHost>();
  readonly #storage: Storage;
  readonly #catalogs: Catalogs;

  private constructor(storage: Storage, limits: ResourceLimits, entries: readonly TopologyEntry[]) {
    this.#catalogs = new Catalogs(
      storage.topology,
      entries.filter((entry) => entry.kind === 'item'),
    );
    this.clock = storage.context.clock;
    this.logger = storage.context.logger;
    this.alarms = new Alarms(storage, limits);
    this.#storage = storage;
  }

  /** Brings back what the storage holds. The storage is the broker's to close from here on, even if this fails. */
  static async open(storage: Storage, limits: ResourceLimits): Promise<Broker> {
    const entries = [...readTopology(storage.topology)];
    const broker = new Broker(storage, limits, entries);
    try {
      await broker.#restore(entries.filter((entry) => entry.kind !== 'item'));
      await broker.alarms.check();
    } catch (error) {
      await Promise.allSettled([broker.close()]);
      throw error;
    }
    return broker;
  }

  /** Returns why the login is refused, if it is. That is for the log, not for the client. */
  checkLogin({ user, password, isFromLoopback }: Credentials): string | undefined {
    if (user !== GUEST || password !== GUEST) return 'wrong user or password';
    return isFromLoopback ? undefined : `${GUEST} may log in from loopback only`;
  }

  openSession(user: string, vhostName: string): Session {
    const vhost = this.vhosts.get(vhostName);
    if (vhost === undefined) throw new RefusedError('not-allowed', `vhost ${vhostName} not found`);
    return new Session(user, vhost);
  }

  addVirtualHost(name: string): VirtualHost {
    checkRoom('vhosts', this.vhosts.size, 'the broker');
    const vhost = VirtualHost.create(name, this.#storage, this.#catalogs);
    vhost.setServing(true);
    this.vhosts.set(name, vhost);
    return vhost;
  }

  /** Resolves when every change to the topology so far is durable. */
  synced(): Promise<void> {
    return this.#storage.topology.commit.synced();
  }

  /** Call this before closing the doors, so that their consumers' leaving deletes no queue. */
  beginStopping(): void {
    for (const vhost of this.vhosts.values()) vhost.setServing(false);
  }

  async close(): Promise<void> {
    this.alarms.stop();
    for (const vhost of this.vhosts.values()) vhost.close();
    await this.#storage.close();
  }

  async #restore(entries: readonly TopologyEntry[]): Promise<void> {
    const storage = this.#storage;
    const logs: (Log | undefined)[] = [];
    for (const entry of entries) {
      const [id, kind] = logOf(entry) ?? [];
      logs.push(id === undefined || kind === undefined ? undefined : await storage.resumeLog(id, kind));
    }
    await storage.begin();
    // In one turn, so that nothing expires into a dead-letter exchange that has yet to get its bindings back.
    entries.forEach((entry, index) => {
      if (entry.kind === 'vhost')
        this.vhosts.set(entry.vhost, new VirtualHost(entry.vhost, storage, this.#catalogs, logs[index]!));
      else this.vhosts.get(entry.vhost)!.restore(entry, logs[index]);
    });
    if (entries.length === 0) this.addVirtualHost(DEFAULT_VHOST);
    for (const vhost of this.vhosts.values()) vhost.setServing(true);
  }
}

function logOf(entry: TopologyEntry): [id: number | undefined, kind: LogKind] | undefined {
  if (entry.kind === 'binding' || entry.kind === 'item') return undefined;
  if (entry.kind !== 'queue') {
    return [entry.kind === 'vhost' ? entry.heldLog : entry.log, { durability: 'all', longLived: false }];
  }
  const type = queueTypeOf(entry.arguments, entry.name);
  return [entry.log, { durability: durabilityOf(entry, type), longLived: type === 'stream' }];
}
