import { getHeapStatistics } from 'node:v8';
import { dropIdleBuffers, dropSpareBuffers, LONGEST_IDLE_MS } from '../support/bytes/buffer-pool.ts';
import { collectGarbage } from '../support/collect-garbage.ts';
import { isOutOfDescriptors } from '../support/errors.ts';
import { heapLimitBytes } from '../support/heap-limit.ts';

/** The share of V8's heap limit at which publishers are blocked, whatever the memory limit says. */
const HEAP_SHARE = 0.8;
const MOST_HEAP_BYTES = HEAP_SHARE * heapLimitBytes();
/** A collection stops every client, so the next waits this many times as long as the last one took. */
const REST_FACTOR = 20;
const SHORTEST_REST_MS = 1000;

/**
 * Says whether memory is low. V8 collects garbage only as more is allocated, and blocking publishers stops that,
 * so the gauge forces collections for as long as memory is low.
 */
export class MemoryGauge {
  limitBytes: number;
  #restUntil = 0;
  #residentBytes = 0;
  #nextDropAt = 0;

  constructor(limitBytes: number) {
    this.limitBytes = limitBytes;
  }

  isLow(): boolean {
    const startedAt = performance.now();
    if (startedAt >= this.#nextDropAt) {
      this.#nextDropAt = startedAt + LONGEST_IDLE_MS;
      dropIdleBuffers();
    }
    if (!this.#isOverLimit()) return false;
    if (startedAt < this.#restUntil) return true;
    dropSpareBuffers();
    collectGarbage();
    const endedAt = performance.now();
    this.#restUntil = endedAt + Math.max(SHORTEST_REST_MS, REST_FACTOR * (endedAt - startedAt));
    return this.#isOverLimit();
  }

  #isOverLimit(): boolean {
    try {
      this.#residentBytes = process.memoryUsage.rss();
    } catch (error) {
      // Linux gives the figure in a file. Without a descriptor to read the file, the last figure stands.
      if (!isOutOfDescriptors(error)) throw error;
    }
    return this.#residentBytes > this.limitBytes || getHeapStatistics().used_heap_size > MOST_HEAP_BYTES;
  }
}
