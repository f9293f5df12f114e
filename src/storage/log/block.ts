import { allowSharing } from '../../support/bytes/shared-bytes.ts';
import { MalformedError } from '../../support/errors.ts';
import { BlockIndex } from '../index/block-index.ts';
import type { RunInBlock } from '../index/index-entry.ts';
import { SealedOffsets } from '../sealed/sealed-format.ts';
import { endOfRecord, messageSet, messageSpan, readSet, RecordType, recordType } from './records.ts';

/** The number of a block whose memory has been taken back. */
export const RETIRED = -1;

/**
 * A block in memory. The open block still grows, but the bytes that it has never change. Between turns the cache may
 * retire a block and reuse its memory, so whoever keeps a block must check its `number` before reading again.
 */
export class Block {
  /** The block's number in its journal, or its position in its sealed segment. */
  number: number;
  readonly bytes: Buffer;
  length: number;
  /** The pooled buffer that `bytes` lies in, if any. */
  readonly slab: Buffer | undefined;
  /** Loaded, and not read yet. Were such a block retired, readers that evict each other's blocks could reload them for ever. */
  awaitsReader = false;

  /** Built at the first read, so a block that nobody reads is never parsed. */
  #index: BlockIndex | undefined;
  #parsed = 0;
  #offsets: SealedOffsets | undefined;

  constructor(number: number, bytes: Buffer, length: number, slab?: Buffer) {
    this.number = number;
    this.bytes = bytes;
    this.length = length;
    this.slab = slab;
    allowSharing(bytes);
  }

  /** The position of the record for each offset that a log has in the block. A batch is listed once for each offset. */
  positionsOf(logId: number): readonly number[] {
    const index = (this.#index ??= new BlockIndex());
    this.#parseInto(index);
    return index.positionsOf(logId);
  }

  /** The runs that a log has in a sealed block. */
  runsOf(logId: number): readonly RunInBlock[] {
    return (this.#offsets ??= new SealedOffsets(this.bytes)).runsOf(logId);
  }

  #parseInto(index: BlockIndex): void {
    const { bytes, length } = this;
    for (let at = this.#parsed; at < length; at = endOfRecord(bytes, at, length)) {
      const type = recordType(bytes, at);
      if (type === RecordType.set) index.addSet(readSet(bytes, at));
      if (type !== RecordType.message) continue;
      const set = messageSet(bytes, at);
      if (set >= index.sets) throw new MalformedError('a message names a set that its block lacks');
      for (let span = messageSpan(bytes, at); span > 0; span--) index.addOffset(set, at);
    }
    this.#parsed = length;
  }
}
