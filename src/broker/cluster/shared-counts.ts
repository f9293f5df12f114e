import { FeatureLevel } from './feature-level.ts';
import type { NodeRequests } from './node-requests.ts';

/** One of the things that are counted under a key, such as a user's connections. */
export interface Slot {
  /** Set while other nodes are being asked. Rejects if the cluster as a whole is at the limit. */
  readonly admitted: Promise<void> | undefined;
  release(): void;
}

export interface CountingCluster {
  readonly node: string;
  readonly featureLevel?: number;
  readonly requests?: NodeRequests;
}

/** Claims are ordered by a logical time, and then by node. */
interface Claim {
  readonly key: string;
  readonly time: number;
  readonly node: string;
}

/** Every connection has two slots for as long as it lasts, so a slot has no closures of its own. */
class HeldSlot implements Slot {
  readonly key: string;
  admitted: Promise<void> | undefined;
  #onRelease: ((slot: HeldSlot) => void) | undefined;

  constructor(key: string, onRelease: (slot: HeldSlot) => void) {
    this.key = key;
    this.#onRelease = onRelease;
  }

  release(): void {
    this.#onRelease?.(this);
    this.#onRelease = undefined;
  }
}

/**
 * Counts by key, held to limits that are for the whole cluster. Each node keeps its own counts. A slot with a limit
 * asks the other nodes for theirs, and each counts its undecided claims only if they are earlier. So claims that come
 * at once on several nodes neither pass the limit together nor refuse each other.
 */
export class SharedCounts {
  readonly #cluster: CountingCluster;
  readonly #counts = new Map<string, number>();
  readonly #undecided = new Map<Slot, Claim>();
  #time = 0;

  constructor(cluster: CountingCluster) {
    this.#cluster = cluster;
    cluster.requests?.answer('count-slots', (claim: Claim) => this.#countBefore(claim));
  }

  /** This node's count. */
  get(key: string): number {
    return this.#counts.get(key) ?? 0;
  }

  /** A negative limit is none. Throws at once if this node alone is at the limit. */
  take(key: string, limit: number, refusal: () => Error): Slot {
    const { node, featureLevel = FeatureLevel.first } = this.#cluster;
    const room = limit < 0 ? Infinity : limit - this.get(key);
    if (room <= 0) throw refusal();
    const slot = new HeldSlot(key, this.#release);
    this.#add(key, 1);
    // A node of the first level would never answer.
    if (limit < 0 || featureLevel === FeatureLevel.first) return slot;
    slot.admitted = this.#countOthers(slot, { key, time: ++this.#time, node }).then((others) => {
      if (others < room) return void this.#undecided.delete(slot);
      slot.release();
      throw refusal();
    });
    return slot;
  }

  readonly #release = (slot: HeldSlot): void => {
    this.#add(slot.key, -1);
    this.#undecided.delete(slot);
  };

  async #countOthers(slot: Slot, claim: Claim): Promise<number> {
    this.#undecided.set(slot, claim);
    const counts = await this.#cluster.requests!.askOthers<number>('count-slots', claim);
    return [...counts.values()].reduce((sum, count) => sum + count, 0);
  }

  #countBefore({ key, time, node }: Claim): number {
    const isLater = (own: Claim): boolean =>
      own.key === key && (own.time > time || (own.time === time && own.node > node));
    this.#time = Math.max(this.#time, time);
    return this.get(key) - [...this.#undecided.values()].filter(isLater).length;
  }

  #add(key: string, change: number): void {
    const count = this.get(key) + change;
    if (count === 0) this.#counts.delete(key);
    else this.#counts.set(key, count);
  }
}
