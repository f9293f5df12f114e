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

/**
 * Counts by key, held to limits that are for the whole cluster. Each node keeps its own counts. A slot with a limit
 * asks the other nodes for theirs, and each counts its undecided claims only if they are earlier. So claims that come
 * at once on several nodes neither pass the limit together nor refuse each other.
 */
export class SharedCounts {
  readonly #cluster: CountingCluster;
  readonly #counts = new Map<string, number>();
  readonly #undecided = new Set<Claim>();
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
    const claim = { key, time: ++this.#time, node };
    let isHeld = true;
    const release = (): void => {
      if (isHeld) this.#add(key, -1);
      isHeld = false;
      this.#undecided.delete(claim);
    };
    this.#add(key, 1);
    // A node of the first level would never answer.
    if (limit < 0 || featureLevel === FeatureLevel.first) return { admitted: undefined, release };
    const admitted = this.#countOthers(claim).then((others) => {
      if (others < room) return void this.#undecided.delete(claim);
      release();
      throw refusal();
    });
    return { admitted, release };
  }

  async #countOthers(claim: Claim): Promise<number> {
    this.#undecided.add(claim);
    const counts = await this.#cluster.requests!.askOthers<number>('count-slots', claim);
    return [...counts.values()].reduce((sum, count) => sum + count, 0);
  }

  #countBefore({ key, time, node }: Claim): number {
    const isLater = (own: Claim): boolean =>
      own.key === key && (own.time > time || (own.time === time && own.node > node));
    this.#time = Math.max(this.#time, time);
    return this.get(key) - [...this.#undecided].filter(isLater).length;
  }

  #add(key: string, change: number): void {
    const count = this.get(key) + change;
    if (count === 0) this.#counts.delete(key);
    else this.#counts.set(key, count);
  }
}
