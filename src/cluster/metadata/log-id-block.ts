import type { NodeParts } from '../parts.ts';

const BLOCK_SIZE = 1 << 16;

/** Ids for the logs that this node makes outside an edit. They are taken from the topology ahead of need. */
export class LogIdBlock {
  readonly #parts: Pick<NodeParts, 'registry' | 'topology'>;
  #next = 0;
  #end = 0;
  #isRefilling = false;

  constructor(parts: Pick<NodeParts, 'registry' | 'topology'>) {
    this.#parts = parts;
  }

  /** Undefined if the block has run out before the next was durable. */
  take(): number | undefined {
    if (this.#next <= (this.#parts.registry.cluster!.lastRestoredLogId ?? 0)) this.#next = this.#end;
    if (this.#end - this.#next < BLOCK_SIZE / 2) this.refill();
    return this.#next < this.#end ? this.#next++ : undefined;
  }

  refill(): void {
    const { registry, topology } = this.#parts;
    if (this.#isRefilling) return;
    this.#isRefilling = true;
    topology.editSoon(() => {
      const first = registry.takeLogIds(BLOCK_SIZE);
      topology.whenDurable(() => {
        [this.#next, this.#end] = [first, first + BLOCK_SIZE];
        this.#isRefilling = false;
      });
    });
  }
}
