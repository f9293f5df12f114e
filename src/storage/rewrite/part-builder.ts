import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { Log } from '../log/log.ts';
import { beginRecord, endRecord, RecordType } from '../log/records.ts';
import { writePartBlock } from '../sealed/sealed-format.ts';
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
  #offsetsInBlock = { first: 0, end: 0, count: 0 };
  #index: ByteWriter | undefined;
  /** The totals of the blocks so far, at the place of the first block. */
  #whole: PartBlock | undefined;

  constructor(log: Log) {
    this.log = log;
  }

  get isEmpty(): boolean {
    return this.#whole === undefined;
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
    const offsets = (this.#offsetsInBlock = { first: waiting[this.#next], end: 0, count: 0 });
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
    const { first, end, count } = this.#offsetsInBlock;
    const { bytes, flags, time } = this.inBlock;
    const block = { first, end, count, bytes, flags, time, position, size };
    const whole = this.#whole;
    this.inBlock.clear();
    if (whole === undefined) return void (this.#whole = block);
    if (this.#index === undefined) writePartBlock((this.#index = new ByteWriter()), whole);
    writePartBlock(this.#index, block);
    this.#whole = {
      ...whole,
      end,
      count: whole.count + count,
      bytes: whole.bytes + bytes,
      flags: whole.flags | flags,
      time: Math.max(whole.time, time),
    };
  }

  /** `addChunk` stores what `fill` writes, and says where. */
  finish(
    segment: SealedSegment,
    addChunk: (fill: (writer: ByteWriter) => void) => Pick<Part, 'position' | 'size'>,
  ): Part {
    const index = this.#index;
    const place =
      index &&
      addChunk((writer) => {
        const start = beginRecord(writer, RecordType.partIndex);
        endRecord(writer.bytes(index.view()), start);
      });
    return newPart(
      segment,
      this.log.id,
      { ...this.#whole!, ...place },
      Math.ceil(this.weight),
      index !== undefined,
    );
  }
}
