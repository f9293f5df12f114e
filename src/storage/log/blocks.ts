import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { UnsyncedBytes } from '../back-pressure.ts';
import type { StorageContext } from '../context.ts';
import type { BlockTable } from '../index/block-table.ts';
import type { CommitBatch } from '../journal/group-commit.ts';
import type { Journal } from '../journal/journal.ts';
import type { BlockCache } from './block-cache.ts';
import { Block, RETIRED } from './block.ts';
import type { ReadLimit } from './read-limit.ts';
import { encodeLogRecord, type Payload, putMessage, RecordType } from './records.ts';

const BLOCK_START = encodeLogRecord(RecordType.block);
const CLOSED = new Block(RETIRED, NO_BYTES, 0);

/** A set of logs, which each block defines once, before the set's first message there. */
export interface BlockSet {
  readonly record: Buffer;
  /** The block that last defined the set, and the set's number in that block. */
  block: number;
  numberInBlock: number;
}

interface BlockChunk {
  readonly block: number;
  readonly bytes: Buffer;
}

/** One journal seen as numbered blocks. Writes fill the newest block, and reads find any block in memory or on disk. */
export class Blocks {
  readonly table: BlockTable;
  readonly unsynced: UnsyncedBytes;
  readonly #name: string;
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #cache: BlockCache;
  readonly #reads: ReadLimit;

  #next: number;
  #open = CLOSED;
  #setsInOpen = 0;
  /** How much of the open block is in chunks already. */
  #chunked = 0;
  #chunks: BlockChunk[] = [];
  #sealed: Block[] = [];
  /** Blocks that are open or not yet durable. They stay out of the cache, which might evict them. */
  readonly #unsettled = new Map<number, Block>();

  constructor(
    name: string,
    context: StorageContext,
    journal: Journal,
    cache: BlockCache,
    reads: ReadLimit,
    table: BlockTable,
  ) {
    this.unsynced = new UnsyncedBytes(context);
    this.#reads = reads;
    this.#name = name;
    this.#context = context;
    this.#journal = journal;
    this.#cache = cache;
    this.table = table;
    this.#next = table.end;
  }

  /** Every block below this number is whole and durable. */
  get settledEnd(): number {
    const [oldest = this.#next] = this.#unsettled.keys();
    return oldest;
  }

  get hasSealed(): boolean {
    return this.#sealed.length > 0;
  }

  /** Returns the number of the block that took the message. */
  addMessage(set: BlockSet, size: number, payload: Payload): number {
    if (set.block !== this.#open.number || this.#open.length + size > this.#open.bytes.length)
      this.#define(set, size);
    const block = this.#open;
    putMessage(block.bytes, block.length, size, set.numberInBlock, payload);
    block.length += size;
    this.unsynced.add(size);
    return block.number;
  }

  addRecord(record: Buffer): void {
    this.#makeRoom(record.length);
    this.#put(record);
  }

  openBlock(capacity: number): void {
    this.seal();
    this.#begin(this.#cache.allocate(this.#next, BLOCK_START.length + capacity));
    this.#put(BLOCK_START);
  }

  /** Adds a block that was built elsewhere, and returns its number. */
  addWhole(bytes: Buffer): number {
    this.seal();
    this.#begin(new Block(this.#next, bytes, bytes.length));
    this.unsynced.add(bytes.length);
    return this.seal() - 1;
  }

  /** Ends the open block, and returns the number that the next block will have. */
  seal(): number {
    if (this.#open !== CLOSED) {
      this.#cutChunk();
      this.#sealed.push(this.#open);
      this.#open = CLOSED;
    }
    return this.#next;
  }

  takeBatch(): CommitBatch {
    if (this.#open !== CLOSED) this.#cutChunk();
    const chunks = this.#chunks;
    const sealed = this.#sealed;
    this.#chunks = [];
    this.#sealed = [];
    return {
      chunks: chunks.map((chunk) => chunk.bytes),
      onDurable: (ends) => {
        chunks.forEach(({ block, bytes }, index) => {
          this.table.addChunk(block, bytes.length, ends[index]);
          this.unsynced.noteSynced(bytes.length);
        });
        for (const block of sealed) {
          this.#unsettled.delete(block.number);
          this.#cache.set(this.#key(block.number), block, this.#context.clock.now());
        }
      },
    };
  }

  find(number: number): Block | undefined {
    return this.#unsettled.get(number) ?? this.#cache.get(this.#key(number));
  }

  /** The block may have been retired again by the time that the caller goes on. */
  async load(number: number): Promise<Block> {
    const { table } = this;
    const read = (scratch?: Buffer): Promise<Buffer> => this.#journal.read(table.extentOf(number), scratch);
    return (
      this.find(number) ??
      this.#cache.load(this.#key(number), number, table.sizeOf(number), read, this.#reads)
    );
  }

  /** Starts to load a block that will soon be wanted. Returns false if the disk has enough to do. */
  prefetch(number: number): boolean {
    if (this.#reads.isBusy) return false;
    // A failure comes up again, and is reported, when the block is really read.
    if (this.find(number) === undefined) this.load(number).catch(() => {});
    return true;
  }

  trim(first: number): void {
    for (let number = this.table.first; number < first; number++) this.#cache.delete(this.#key(number));
    this.table.trim(first);
  }

  #define(set: BlockSet, messageSize: number): void {
    this.#makeRoom(messageSize, set.record.length);
    this.#put(set.record);
    set.block = this.#open.number;
    set.numberInBlock = this.#setsInOpen++;
  }

  /** A new block has room for its first set, however wide that set is, and for a whole number of such records. */
  #makeRoom(size: number, setSize = 0): void {
    if (this.#open.length + setSize + size <= this.#open.bytes.length) return;
    this.openBlock(setSize + size * Math.ceil(this.#context.sizes.blockBytes / size));
  }

  #begin(block: Block): void {
    this.#next++;
    this.#open = block;
    this.#setsInOpen = this.#chunked = 0;
    this.#unsettled.set(block.number, block);
  }

  #put(record: Buffer): void {
    this.#open.bytes.set(record, this.#open.length);
    this.#open.length += record.length;
    this.unsynced.add(record.length);
  }

  #cutChunk(): void {
    const { number, bytes, length } = this.#open;
    if (length > this.#chunked)
      this.#chunks.push({ block: number, bytes: bytes.subarray(this.#chunked, length) });
    this.#chunked = length;
  }

  #key(number: number): string {
    return `${this.#name}/${number}`;
  }
}
