import { ByteReader } from '../support/byte-reader.ts';
import { partitionPoint } from '../support/search.ts';
import {
  endOfRecord,
  messageSet,
  messageSpan,
  RECORD_HEADER_SIZE,
  recordSize,
  RecordType,
  recordType,
} from './records.ts';

/** Shares are worked out again rather than kept for every log of a wide fan-out. */
const MOST_SHARES = 32;

/** The number of a block whose memory has been taken back. */
export const RETIRED = -1;

/**
 * A block in memory. The one being written still grows; what it already holds never changes. Between turns the
 * cache may retire it and reuse its memory, so whoever keeps one must check its number before reading again.
 */
export class Block {
  number: number;
  readonly bytes: Buffer;
  length: number;
  /** The pooled memory that `bytes` lie in, if they do. */
  readonly slab: Buffer | undefined;

  /** Where each message record begins. */
  readonly messages: number[] = [];
  /** The log ids of each set. */
  readonly sets: number[][] = [];
  #parsed = 0;
  #shares: Map<number, BlockShare> | undefined;

  constructor(number: number, bytes: Buffer, length: number, slab?: Buffer) {
    this.number = number;
    this.bytes = bytes;
    this.length = length;
    this.slab = slab;
  }

  /** Where the record is for each offset that a log has in the block. A batch is listed once for each. */
  positionsOf(logId: number): readonly number[] {
    this.#parse();
    this.#shares ??= new Map();
    let share = this.#shares.get(logId);
    if (share === undefined) {
      if (this.#shares.size === MOST_SHARES) this.#shares.clear();
      this.#shares.set(logId, (share = new BlockShare(logId)));
    }
    return share.update(this);
  }

  /** Brings `messages` and `sets` up to date. A block that nobody reads is never parsed. */
  #parse(): void {
    const { bytes, length } = this;
    for (let at = this.#parsed; at < length; at = endOfRecord(bytes, at, length)) {
      const type = recordType(bytes, at);
      if (type === RecordType.message) this.messages.push(at);
      else if (type === RecordType.set) this.sets.push(readSet(bytes, at));
    }
    this.#parsed = length;
  }
}

export function recordContents(bytes: Buffer, at: number): ByteReader {
  return new ByteReader(bytes, at + RECORD_HEADER_SIZE, at + recordSize(bytes, at));
}

export function readSet(bytes: Buffer, at: number): number[] {
  const logIds: number[] = [];
  for (const reader = recordContents(bytes, at); !reader.done;) logIds.push(reader.varint());
  return logIds;
}

/** One log's messages in one block. */
class BlockShare {
  readonly #logId: number;
  readonly #positions: number[] = [];
  readonly #isMemberOf: boolean[] = [];
  #examined = 0;

  constructor(logId: number) {
    this.#logId = logId;
  }

  /** Takes in what the block has gained since the last call. */
  update({ bytes, messages, sets }: Block): readonly number[] {
    const logId = this.#logId;
    const isMemberOf = this.#isMemberOf;
    while (isMemberOf.length < sets.length) {
      const ids = sets[isMemberOf.length];
      isMemberOf.push(ids.at(partitionPoint(0, ids.length, (index) => ids[index] < logId)) === logId);
    }
    for (let index = this.#examined; index < messages.length; index++) {
      const at = messages[index];
      if (!isMemberOf[messageSet(bytes, at)]) continue;
      for (let span = messageSpan(bytes, at); span > 0; span--) this.#positions.push(at);
    }
    this.#examined = messages.length;
    return this.#positions;
  }
}
