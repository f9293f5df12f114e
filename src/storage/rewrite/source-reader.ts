import { borrowBuffer, giveBack } from '../../support/bytes/buffer-pool.ts';
import type { Journal } from '../journal/journal.ts';
import type { LogHost } from '../log/log.ts';
import { contentsOf, rangeOf } from '../sealed/sealed-format.ts';
import type { PartBlock, SealedSegment } from '../sealed/sealed-segment.ts';

/** Each read waits for a turn of the event loop, so with small reads a rewrite could not keep up with publishers. */
const BLOCKS_PER_READ = 16;
/** Room for the framing of a journal's chunks. */
const MARGIN = 9 / 8;

type ReadStore = Pick<LogHost, 'blocks' | 'context' | 'sealed'>;

/** Reads a journal's blocks for a rewrite, several at a time and past the cache. */
export class JournalWindow {
  readonly #store: ReadStore;
  readonly #journal: Journal;
  readonly #isLive: (block: number) => boolean;
  readonly #mostBytes: number;
  #scratch: Buffer | undefined;
  #first = 0;
  #blocks: Buffer[] = [];

  constructor(store: ReadStore, journal: Journal, isLive: (block: number) => boolean) {
    this.#store = store;
    this.#journal = journal;
    this.#isLive = isLive;
    this.#mostBytes = BLOCKS_PER_READ * store.context.sizes.blockBytes;
  }

  /** The result is valid until the next call. */
  async read(number: number): Promise<Buffer> {
    if (number >= this.#first && number < this.#first + this.#blocks.length)
      return this.#blocks[number - this.#first];
    const { table } = this.#store.blocks;
    const sizes = [table.sizeOf(number)];
    let roomBytes = this.#mostBytes - sizes[0];
    for (let next = number + 1; this.#isLive(next) && table.sizeOf(next) <= roomBytes; next++) {
      sizes.push(table.sizeOf(next));
      roomBytes -= table.sizeOf(next);
    }
    const extent = { from: table.startOf(number), to: table.startOf(number + sizes.length) };
    const bytes = await this.#journal.read(
      extent,
      (this.#scratch ??= borrowBuffer(MARGIN * this.#mostBytes)),
    );
    let at = 0;
    this.#first = number;
    // A repaired block may differ from its size in the table.
    this.#blocks = sizes.length === 1 ? [bytes] : sizes.map((size) => bytes.subarray(at, (at += size)));
    return this.#blocks[0];
  }

  close(): void {
    if (this.#scratch !== undefined) giveBack(this.#scratch);
  }
}

/** Reads the chunks of sealed segments for a rewrite, several at a time and past the cache. */
export class SegmentWindow {
  readonly #store: ReadStore;
  readonly #hasManyLogs: boolean;
  readonly #stop: AbortSignal | undefined;
  readonly #mostBytes: number;
  #scratch: Buffer | undefined;
  #held: { readonly segment: SealedSegment; readonly from: number; readonly bytes: Buffer } | undefined;

  /** For a single log, the bytes after a chunk are worth reading only if the segment has no other log. */
  constructor(store: ReadStore, hasManyLogs: boolean, stop: AbortSignal | undefined) {
    this.#store = store;
    this.#hasManyLogs = hasManyLogs;
    this.#stop = stop;
    this.#mostBytes = (BLOCKS_PER_READ / 2) * store.context.sizes.blockBytes;
  }

  /** The result is valid until the next call. */
  async read(segment: SealedSegment, chunk: PartBlock): Promise<Buffer> {
    const { from, to } = rangeOf(chunk);
    const held = this.#held;
    if (held?.segment === segment && from >= held.from && to <= held.from + held.bytes.length)
      return contentsOf(segment.name, chunk, held.bytes, from - held.from);
    const isSequential = this.#hasManyLogs || segment.isOfOneLog;
    const end = isSequential ? Math.min(segment.size, Math.max(to, from + this.#mostBytes)) : to;
    const scratch = this.#scratch ?? borrowBuffer(this.#mostBytes);
    // A read that is stopped may yet write to the buffer, so the buffer is reused only after a success.
    this.#scratch = undefined;
    const read = { from, to: end, segmentSize: segment.size, isSequential, scratch };
    const verify = (bytes: Buffer): Buffer => {
      this.#held = { segment, from, bytes };
      return contentsOf(segment.name, chunk, bytes);
    };
    const contents = await this.#store.sealed.readWith(segment, read, verify, this.#stop);
    this.#scratch = scratch;
    return contents;
  }

  close(): void {
    if (this.#scratch !== undefined) giveBack(this.#scratch);
  }
}
