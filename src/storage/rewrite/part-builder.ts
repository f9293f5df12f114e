import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { Log } from '../log/log.ts';
import { beginRecord, endRecord, RecordType } from '../log/records.ts';
import { type ChunkPlace, writePartBlock } from '../sealed/sealed-format.ts';
import { newPart, type Part, type PartBlock, type SealedSegment } from '../sealed/sealed-segment.ts';

/** Some messages that have gone into the open block. */
export class Totals {
  span = 0;
  bytes = 0;
  flags = 0;
  time = 0;

  add(span: number, bytes: number, flags: number, time: number): void {
    this.span += span;
    this.bytes += bytes;
    this.flags |= flags;
    if (time > this.time) this.time = time;
  }

  clear(): void {
    this.span = this.bytes = this.flags = this.time = 0;
  }
}

/** One log's part of a sealed segment that is being written. */
export class PartBuilder {
  readonly log: Log;
  /** What the log has in the open block. */
  readonly inBlock = new Totals();
  weight = 0;
  /** The offsets of the messages that wait for a block, as triples: the first offset, the span, and how many are live. */
  #waiting: number[] = [];
  #next = 0;
  #index: ByteWriter | undefined;
  #blocks = 0;
  /** The open block, and the totals of the blocks before it at the place of the first. */
  readonly #block = new GrowingBlock();
  readonly #whole = new GrowingBlock();

  constructor(log: Log) {
    this.log = log;
  }

  get isEmpty(): boolean {
    return this.#blocks === 0;
  }

  /** Only a batch can have fewer `live` offsets than its span. */
  expect(first: number, span: number, live: number): void {
    const waiting = this.#waiting;
    const last = waiting.length - 3;
    if (
      last < 0 ||
      live < span ||
      waiting[last + 2] < waiting[last + 1] ||
      waiting[last] + waiting[last + 1] < first
    )
      waiting.push(first, span, live);
    else waiting[last + 1] = waiting[last + 2] += span;
  }

  /** Ends the open block's contents with the offsets of the log's messages there. */
  writeOffsets(writer: ByteWriter): void {
    const waiting = this.#waiting;
    const start = beginRecord(writer, RecordType.offsets);
    const offsets = this.#block;
    offsets.first = waiting[this.#next];
    offsets.end = offsets.count = 0;
    writer.varint(this.log.id);
    for (let left = this.inBlock.span; left > 0;) {
      const at = this.#next;
      const span = Math.min(left, waiting[at + 1]);
      writer.varint(waiting[at] - offsets.end).varint(span);
      offsets.end = waiting[at] += span;
      offsets.count += Math.min(span, waiting[at + 2]);
      waiting[at + 2] -= span;
      if ((waiting[at + 1] -= span) === 0) this.#next += 3;
      left -= span;
    }
    if (this.#next === waiting.length) [this.#waiting, this.#next] = [[], 0];
    endRecord(writer, start);
  }

  endBlock(position: number, size: number): void {
    const [block, whole] = [this.#block, this.#whole];
    block.bytes = this.inBlock.bytes;
    block.flags = this.inBlock.flags;
    block.time = this.inBlock.time;
    block.position = position;
    block.size = size;
    this.inBlock.clear();
    if (++this.#blocks === 1) {
      whole.first = block.first;
      whole.position = position;
      whole.size = size;
    } else {
      if (this.#index === undefined) writePartBlock((this.#index = new ByteWriter()), whole);
      writePartBlock(this.#index, block);
    }
    whole.end = block.end;
    whole.count += block.count;
    whole.bytes += block.bytes;
    whole.flags |= block.flags;
    whole.time = Math.max(whole.time, block.time);
  }

  writeIndex(writer: ByteWriter): void {
    const start = beginRecord(writer, RecordType.partIndex);
    endRecord(writer.bytes(this.#index!.buffer, 0, this.#index!.length), start);
  }

  get needsIndex(): boolean {
    return this.#blocks > 1;
  }

  /** `index` is where the index was written. */
  finish(segment: SealedSegment, index: ChunkPlace | undefined): Part {
    const whole = this.#whole;
    whole.position = (index ?? whole).position;
    whole.size = (index ?? whole).size;
    return newPart(segment, this.log.id, whole, Math.ceil(this.weight), index !== undefined);
  }
}

class GrowingBlock implements PartBlock {
  first = 0;
  end = 0;
  count = 0;
  bytes = 0;
  flags = 0;
  time = 0;
  position = 0;
  size = 0;
}
