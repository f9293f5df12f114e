import type { Cluster } from '../broker/cluster/cluster.ts';
import { FeatureLevel } from '../broker/cluster/feature-level.ts';
import { NodeMethods } from '../broker/cluster/node-methods.ts';
import { AUDIT_JOURNAL } from '../storage/storage.ts';
import { within } from '../support/async/within.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import { describeError, MovedError, RefusedError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { AuditEntry } from './entry.ts';
import type { Excerpt, Filter, TrailLog } from './trail-log.ts';

const ENTRIES_PER_CALL = 500;
const RETRY_MS = 500;
/** An election takes longer, and the entries are safe on this node's disk meanwhile. */
const LONGEST_WAIT_MS = 1000;
const READ_TIMEOUT_MS = 15_000;

interface Parts {
  readonly cluster: Cluster;
  readonly clock: Clock;
  readonly logger: Logger;
  /** The log on this node's disk. */
  readonly own: TrailLog;
  readOwn(filter: Filter): Promise<Excerpt>;
  /** The replicated log. Throws `MovedError` unless this node has it. */
  shared(): TrailLog;
}

interface Methods {
  take(entries: readonly AuditEntry[]): Promise<void>;
  readOwn(filter: Filter): Promise<Excerpt>;
  readShared(filter: Filter): Promise<Excerpt>;
}

/**
 * Moves a node's entries from its own disk to the cluster's replicated log: first the durable copy, and then the ack. So
 * recording never waits for NATS, and a node that is cut off loses nothing. At feature level 1 the entries stay where
 * they are, since an owner of that level would drop the replicated log.
 */
export class SharedTrail {
  readonly #parts: Parts;
  readonly #nodes: NodeMethods<Methods>;
  readonly #wakeup: Wakeup;
  /** The offset below which the node's own entries have been moved, and the moves that callers are waiting for. */
  #movedBelow = 0;
  #waiting: { readonly end: number; readonly resolve: () => void }[] = [];
  #isMoving = false;
  /** Set once a wait has run out, so that a stalled journal delays one request and not each. */
  #isBehind = false;
  #isStopped = false;

  constructor(parts: Parts) {
    const { cluster, clock } = parts;
    this.#parts = parts;
    this.#wakeup = new Wakeup(clock, () => void this.#move());
    this.#nodes = new NodeMethods<Methods>(cluster.node, cluster.requests!, 'audit', {
      take: (entries) => refusingOnFailure(() => this.#take(entries)),
      readOwn: (filter) => refusingOnFailure(() => parts.readOwn(filter)),
      readShared: (filter) => refusingOnFailure(() => parts.shared().search(filter)),
    });
    cluster.onChange(() => this.moveSoon());
  }

  get isAvailable(): boolean {
    return this.#parts.cluster.featureLevel !== FeatureLevel.first;
  }

  moveSoon(): void {
    this.#wakeup.soon();
  }

  /** Resolves when the entries written so far are replicated, or that is taking too long. */
  async replicated(): Promise<void> {
    const { clock, own } = this.#parts;
    const { end } = own.log;
    if (!this.isAvailable || this.#isBehind || this.#movedBelow >= end) return;
    const moved = new Promise<boolean>((resolve) =>
      this.#waiting.push({ end, resolve: () => resolve(true) }),
    );
    this.moveSoon();
    if (!(await within(clock, LONGEST_WAIT_MS, moved))) this.#isBehind = true;
  }

  /** Reads the nodes' own logs first, so that an entry that moves meanwhile is found twice rather than not at all. */
  async read(filter: Filter): Promise<{ excerpts: Excerpt[]; missing: string[] }> {
    const { cluster, clock } = this.#parts;
    const missing: string[] = [];
    const ask = async (what: string, read: () => Promise<Excerpt>): Promise<Excerpt[]> => {
      const answer = await within(clock, READ_TIMEOUT_MS, read()).catch(describeError);
      if (typeof answer === 'object') return [answer];
      missing.push(`${what} cannot be read: ${answer ?? 'there was no answer in time'}`);
      return [];
    };
    const own = await Promise.all(
      cluster.nodes.map(async ({ name, isRunning, featureLevel }) => {
        const what = `any entries that node '${name}' has not passed on`;
        if (featureLevel === FeatureLevel.first)
          missing.push(`node '${name}' records nothing until it is upgraded`);
        else if (!isRunning) missing.push(`${what} cannot be read: the node is down`);
        else return ask(what, () => this.#nodes.call(name, 'readOwn', filter));
        return [];
      }),
    );
    const readShared = async (): Promise<Excerpt> =>
      this.#nodes.call(await cluster.reach(AUDIT_JOURNAL), 'readShared', filter);
    const shared = this.isAvailable ? await ask('the replicated trail', readShared) : [];
    return { excerpts: [...shared, ...own.flat()], missing };
  }

  stop(): void {
    this.#isStopped = true;
    this.#wakeup.stop();
  }

  async #move(): Promise<void> {
    const { cluster, logger, own } = this.#parts;
    if (this.#isMoving || !this.isAvailable) return;
    this.#isMoving = true;
    try {
      while (this.#movedBelow < own.log.end) {
        const { end } = own.log;
        await own.log.store.synced();
        const batch = await own.oldest(ENTRIES_PER_CALL);
        const entries = batch.map(({ entry }) => entry);
        if (entries.length > 0) await this.#nodes.call(await cluster.reach(AUDIT_JOURNAL), 'take', entries);
        if (this.#isStopped) return;
        if (entries.length > 0) own.remove(batch);
        // Damaged entries stay behind, so the log's start does not say how far the move has come.
        this.#noteMoved(entries.length < ENTRIES_PER_CALL ? end : batch.at(-1)!.offset + 1);
      }
      this.#isBehind = false;
    } catch (error) {
      logger.debug({ cause: describeError(error) }, 'cannot replicate audit entries yet');
      this.#wakeup.within(RETRY_MS);
    } finally {
      this.#isMoving = false;
    }
  }

  #noteMoved(movedBelow: number): void {
    this.#movedBelow = movedBelow;
    for (const { end, resolve } of this.#waiting) if (end <= movedBelow) resolve();
    this.#waiting = this.#waiting.filter(({ end }) => end > movedBelow);
  }

  /** A note for each run of a node says how far its entries have come, so that an entry sent again is stored once. */
  async #take(entries: readonly AuditEntry[]): Promise<void> {
    const trail = this.#parts.shared();
    const { log } = trail;
    if (log.store.context.replicaSpace.isInReserve) throw new RefusedError('unavailable', 'NATS is full');
    const latest = new Map<string, string>();
    const fresh = entries.filter(({ id }) => {
      const [run, number] = id.split('-');
      if (Number(number) <= Number(log.note(run) ?? 0)) return false;
      latest.set(run, number);
      return true;
    });
    for (const [run, number] of latest) log.setNote(run, number);
    trail.append(fresh);
    await log.store.synced();
  }
}

/** Whatever goes wrong, the asking node should try again or do without. */
async function refusingOnFailure<Result>(work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (error) {
    throw error instanceof MovedError ? error : new RefusedError('unavailable', describeError(error));
  }
}
