import { type Chunk, MOST_UNFINISHED } from '../../message/message.ts';
import { NONE } from '../../support/collections/offset-set.ts';

interface Unfinished {
  readonly offsets: number[];
  /** How many different chunks have come. A producer that reconnects may send a chunk twice. */
  count: number;
  latestArrival: number;
}

/** Finds the chunks that make up whole messages, among chunks that are shown in the order of their log. */
export class ChunkAssembly {
  readonly #byGroup = new Map<string, Unfinished>();

  /** If the chunk completes a message that lacks no chunk, returns the offsets of that message. */
  add({ group, index, isLast }: Chunk, offset: number, arrivedAt: number): readonly number[] | undefined {
    const byGroup = this.#byGroup;
    const message = byGroup.get(group) ?? { offsets: [], count: 0, latestArrival: 0 };
    if (index > message.count) return undefined;
    message.offsets.push(offset);
    message.count = Math.max(message.count, index + 1);
    message.latestArrival = arrivedAt;
    if (isLast) byGroup.delete(group);
    else byGroup.set(group, message);
    if (byGroup.size > MOST_UNFINISHED) byGroup.delete(byGroup.keys().next().value!);
    return isLast ? message.offsets : undefined;
  }

  /** Where the oldest unfinished message begins that has had a chunk since `time`, or `NONE`. */
  firstUnfinishedSince(time: number): number {
    for (const { offsets, latestArrival } of this.#byGroup.values())
      if (latestArrival >= time) return offsets[0];
    return NONE;
  }
}
