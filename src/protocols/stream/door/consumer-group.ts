import type { StreamQueue } from '../../../broker/queues/stream-queue.ts';

export interface Member {
  activate(): void;
  /** The member stops reading at once, and calls `done` when its client has stored its place. */
  deactivate(done: () => void): void;
}

const groupsByStream = new WeakMap<StreamQueue, Map<string, ConsumerGroup>>();

/**
 * The subscriptions to one stream that share a name, of which one is active. They have no cursor in common, as a failover
 * subscription's consumers have: each client says where to begin when its turn comes. All are on the stream's own node.
 */
export class ConsumerGroup {
  readonly #members: Member[] = [];
  readonly #partition: number;
  readonly #onEmpty: () => void;
  #active: Member | undefined;
  #isHandingOver = false;

  private constructor(partition: number, onEmpty: () => void) {
    this.#partition = partition;
    this.#onEmpty = onEmpty;
  }

  /** `partition` is the stream's place in its super stream, so that the partitions spread over the members, or else 0. */
  static of(stream: StreamQueue, name: string, partition: number): ConsumerGroup {
    const groups = groupsByStream.get(stream) ?? new Map<string, ConsumerGroup>();
    const group = groups.get(name) ?? new ConsumerGroup(partition, () => groups.delete(name));
    groupsByStream.set(stream, groups.set(name, group));
    return group;
  }

  join(member: Member): void {
    this.#members.push(member);
    this.#review();
  }

  leave(member: Member): void {
    this.#members.splice(this.#members.indexOf(member), 1);
    if (this.#members.length === 0) this.#onEmpty();
    else if (member === this.#active) this.#vacate();
    else this.#review();
  }

  #vacate(): void {
    this.#active = undefined;
    this.#isHandingOver = false;
    this.#review();
  }

  #review(): void {
    const [active, chosen] = [this.#active, this.#members[this.#partition % this.#members.length]];
    if (this.#isHandingOver || chosen === active) return;
    if (active === undefined) return (this.#active = chosen).activate();
    this.#isHandingOver = true;
    active.deactivate(() => this.#vacate());
  }
}
