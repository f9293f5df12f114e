import { setMaxListeners } from 'node:events';
import { isDeepStrictEqual } from 'node:util';
import type { NodeList } from '../broker/cluster/nodes.ts';
import type { TopologyLock } from '../broker/cluster/topology-lock.ts';
import type { Catalog } from '../broker/topology/catalog.ts';
import { AmqpClient } from '../protocols/amqp091/client/client.ts';
import { Backoff } from '../support/async/backoff.ts';
import type { Clock } from '../support/clock.ts';
import { describeError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import { type LinkDialer, vhostIdentityOf, type LinkConnection } from './dialer.ts';
import { InternalQueue } from './internal-queue.ts';
import { type LinkSpec, idOf } from './link-spec.ts';

/** How long an internal queue stays bound after its policy has gone, in case the policy is set again. */
export const UNCLAIMED_GRACE_MS = 3_600_000;
const TRY_TIMEOUT_MS = 5000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 300_000;
/** A source that is out of reach for so long is taken to be gone, so that its password is not kept for ever. */
const GIVE_UP_MS = 7 * 24 * 3_600_000;
const REMOVED = Symbol('removed');

/** The stored record of an internal queue: all that its removal needs once the link's parameter has gone. */
export interface InternalQueueRecord extends Pick<
  LinkSpec,
  'id' | 'vhost' | 'kind' | 'name' | 'user' | 'source'
> {
  /** The local exchange that a federation link feeds. */
  readonly fed: string | undefined;
  readonly queue: string;
  /** A hash of the queue's name and its broker's. Two upstreams that lead to one broker share a queue. */
  readonly identity: string;
  /** The link has moved on to another queue or broker. */
  readonly isReplaced?: true;
}

/**
 * - `claimed`: a policy still names the queue's upstream.
 * - `unclaimed`, `no-exchange`: the policy or the local exchange has gone, but may come back.
 * - `deleted`: the shovel or the upstream has gone.
 * - `kept`: the upstream has `resource-cleanup-mode: never`.
 */
export type QueueClaim = 'claimed' | 'unclaimed' | 'no-exchange' | 'deleted' | 'kept';

interface CleanerParts {
  readonly catalog: Catalog<InternalQueueRecord>;
  readonly cluster: TopologyLock & NodeList;
  readonly dialer: LinkDialer;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly claimOn: (record: InternalQueueRecord) => QueueClaim;
}

/** A removal that is due or being retried. A restart resets its times, which can only delay the removal. */
interface Pending {
  readonly since: number;
  retryAt: number;
  readonly backoff: Backoff;
  firstFailedAt?: number;
}

/** Removes the internal queues of links that have gone. The topology lists the queues, so a restart forgets none. */
export class InternalQueueCleaner {
  readonly #parts: CleanerParts;
  readonly #pending = new Map<string, Pending>();
  readonly #seenInUse = new Set<string>();
  /** The removals under way, by the queue's `identity`. */
  readonly #removals = new Map<string, Promise<void>>();
  readonly #stop = new AbortController();

  constructor(parts: CleanerParts) {
    this.#parts = parts;
    setMaxListeners(0, this.#stop.signal);
  }

  /** Records a link's internal queue. Call this before the link declares the queue. */
  async register(spec: LinkSpec, connection: LinkConnection): Promise<void> {
    const queue = spec.internalQueueAt?.(connection.uri).queue;
    if (queue === undefined) return;
    const { catalog, cluster } = this.#parts;
    const { id, vhost, kind, name, user, source, destination } = spec;
    const identity = idOf(...Object.values(vhostIdentityOf(connection)), queue);
    await this.#removals.get(identity);
    const key = idOf(id, source.exchange!);
    const record = { id, vhost, kind, name, user, source, fed: destination.exchange, queue, identity };
    const stored: InternalQueueRecord = JSON.parse(JSON.stringify(record));
    const earlier = catalog.get(key);
    if (isDeepStrictEqual(earlier, stored)) return;
    this.#seenInUse.add(key);
    await cluster.edit(() => {
      if (earlier !== undefined && isAnotherQueue(earlier, stored))
        catalog.set(idOf(key, earlier.identity), { ...earlier, isReplaced: true });
      catalog.set(key, stored);
    });
    await cluster.synced();
  }

  /** Starts the removals that are due. `stopped` gives a promise for a link that is still stopping. */
  review(
    desired: ReadonlyMap<string, LinkSpec>,
    stopped: (id: string) => Promise<unknown> | undefined,
  ): void {
    const { catalog, cluster, clock, claimOn } = this.#parts;
    const now = clock.now();
    const due: [string, InternalQueueRecord, boolean][] = [];
    const spared = new Set<string>();
    for (const [key, record] of catalog.items) {
      const spec = desired.get(record.id);
      const isInUse = spec?.internalQueueAt !== undefined && spec.source.exchange === record.source.exchange;
      const claim = record.isReplaced ? 'deleted' : isInUse ? 'claimed' : claimOn(record);
      if (claim === 'claimed') {
        this.#pending.delete(key);
        this.#seenInUse.add(key);
        spared.add(record.identity);
        continue;
      }
      const pending = this.#pending.get(key) ?? {
        since: now,
        retryAt: now,
        backoff: new Backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS),
      };
      this.#pending.set(key, pending);
      // A transient exchange is missing after a restart until a client declares it again.
      const mayReturn = claim === 'unclaimed' || (claim === 'no-exchange' && !this.#seenInUse.has(key));
      if (mayReturn && now - pending.since < UNCLAIMED_GRACE_MS) spared.add(record.identity);
      else if (now >= pending.retryAt) due.push([key, record, claim === 'kept']);
    }
    for (const keys of [this.#pending, this.#seenInUse])
      for (const key of keys.keys()) if (catalog.get(key) === undefined) keys.delete(key);

    for (const [key, record, isKept] of due) {
      const { id, identity } = record;
      if (this.#removals.has(identity) || cluster.chooseNode(id) !== cluster.node) continue;
      const removal = this.#tryRemoval(key, record, isKept || spared.has(identity), stopped(id));
      this.#removals.set(
        identity,
        removal.finally(() => this.#removals.delete(identity)),
      );
    }
  }

  async close(): Promise<void> {
    this.#stop.abort();
    await Promise.all(this.#removals.values());
  }

  async #tryRemoval(
    key: string,
    record: InternalQueueRecord,
    stays: boolean,
    stopped?: Promise<unknown>,
  ): Promise<void> {
    const { catalog, cluster, clock, logger } = this.#parts;
    const pending = this.#pending.get(key)!;
    const { vhost, kind, name, queue } = record;
    const warn = (error: unknown, text: string): void =>
      logger.warn({ vhost, [kind]: name, queue, cause: describeError(error) }, text);
    try {
      await stopped;
      if (!stays)
        await this.#remove(record).catch((error: unknown) => {
          if (this.#stop.signal.aborted || clock.now() - (pending.firstFailedAt ?? Infinity) < GIVE_UP_MS)
            throw error;
          warn(error, 'a former link has left its queue gathering at its source');
        });
      await cluster.edit(() => catalog.get(key) === record && catalog.delete(key));
    } catch (error) {
      if (this.#stop.signal.aborted) return;
      if (pending.firstFailedAt === undefined)
        warn(error, "cannot yet stop a former link's queue at its source");
      pending.firstFailedAt ??= clock.now();
      pending.retryAt = clock.now() + pending.backoff.next();
    }
  }

  async #remove(record: InternalQueueRecord): Promise<void> {
    const { source, queue } = record;
    let cause: unknown;
    for (const uri of source.uris) {
      this.#stop.signal.throwIfAborted();
      const attempt = new AbortController();
      const end = (): void => attempt.abort(new Error('the source did not answer in time'));
      const deadline = setTimeout(end, TRY_TIMEOUT_MS);
      this.#stop.signal.addEventListener('abort', end, { signal: attempt.signal });
      cause = await this.#parts.dialer.connect(
        record,
        uri,
        AmqpClient.open,
        attempt.signal,
        async ({ client, fail }) => {
          await new InternalQueue(source.exchange!, queue).remove(client);
          await client.close();
          fail(REMOVED);
        },
      );
      clearTimeout(deadline);
      attempt.abort();
      if (cause === REMOVED) return;
    }
    throw cause;
  }
}

/** A source that is at the same address under a new name has only been renamed. */
function isAnotherQueue(earlier: InternalQueueRecord, later: InternalQueueRecord): boolean {
  const addresses = new Set(later.source.uris.map(({ shown }) => shown));
  const hasMoved = !earlier.source.uris.some(({ shown }) => addresses.has(shown));
  return earlier.identity !== later.identity && (earlier.queue !== later.queue || hasMoved);
}
