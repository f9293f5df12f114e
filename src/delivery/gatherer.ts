import { Message } from '../message/message.ts';
import type { StoredMessage } from '../message/stored-message.ts';
import { ByteWriter } from '../support/byte-writer.ts';
import { getU32, putU32 } from '../support/bytes.ts';
import { OffsetSet } from '../support/offset-set.ts';
import type { Backlog } from './backlog.ts';

/** A batch is bounded both ways. */
export const MOST_GATHERED = 32_768;
const MOST_GATHERED_BYTES = 16 << 20;
/** Reading counts as scattered when this many loads in a row served, on average, fewer messages than this each. */
const LOADS_SAMPLED = 16;
const MESSAGES_PER_LOAD = 16;

/** A copy is its size (4 bytes), flags (1) and time of arrival (6), and then the message as it is stored. */
const HEADER_SIZE = 11;

/**
 * Reads a backlog in an order that jumps about the log, as fair turns and deadlines do. Once that costs about a
 * block for each message, it asks what is coming next, and copies all of that out of each block that it has to load.
 */
export class Gatherer {
  readonly #backlog: Backlog;
  readonly #upcoming: (count: number) => Iterable<number>;
  readonly #view = new Message();
  /** Those of the batch that have not been copied yet. */
  #wanted = new OffsetSet();
  readonly #places = new Map<number, number>();
  #copies = new ByteWriter();
  #loads = 0;
  #served = 0;

  /** `upcoming` gives about that many of the offsets that will be read next, in any order. */
  constructor(backlog: Backlog, upcoming: (count: number) => Iterable<number>) {
    this.#backlog = backlog;
    this.#upcoming = upcoming;
  }

  /** As `MessageReader.read`. */
  read(offset: number): StoredMessage | undefined {
    const { reader } = this.#backlog;
    if (this.#places.size > 0 && this.#places.has(offset)) return this.#takeCopy(offset);
    const message = reader.read(offset);
    if (message === undefined) return this.#noteLoad(offset);
    this.#served++;
    if (!this.#wanted.delete(offset)) return message;
    this.#copyNeighbours(offset);
    return reader.read(offset);
  }

  /** Call this at the end of a turn. It keeps the copies while any message waits. */
  release(): void {
    this.#view.clear();
    if (this.#copies.length > 0 && (this.#backlog.size === 0 || this.#places.size + this.#wanted.size === 0))
      this.#forgetBatch();
  }

  #noteLoad(offset: number): undefined {
    if (this.#wanted.has(offset) || ++this.#loads < LOADS_SAMPLED) return;
    const isScattered = this.#served < LOADS_SAMPLED * MESSAGES_PER_LOAD;
    this.#loads = this.#served = 0;
    if (!isScattered) return;
    const { bytes, count } = this.#backlog.log.runs;
    this.#forgetBatch();
    for (const each of this.#upcoming(
      Math.min(MOST_GATHERED, Math.ceil((MOST_GATHERED_BYTES * count) / bytes)),
    ))
      this.#wanted.add(each);
  }

  #copyNeighbours(offset: number): void {
    const { reader, log } = this.#backlog;
    const { first, count } = log.runs.atOrAfter(offset)!;
    for (let next; (next = this.#wanted.next(first)) < first + count;) {
      this.#wanted.delete(next);
      const message = reader.read(next);
      if (message instanceof Message) this.#copy(next, message);
    }
  }

  #copy(offset: number, message: Message): void {
    const at = this.#copies.length;
    const size = HEADER_SIZE + message.storedSize;
    if (at + size > MOST_GATHERED_BYTES) return;
    const bytes = this.#copies.reserve(size);
    putU32(bytes, at, size);
    bytes[at + 4] = message.flags;
    bytes.writeUIntBE(message.arrivedAt, at + 5, 6);
    message.writeTo(bytes, at + HEADER_SIZE);
    this.#copies.length += size;
    this.#places.set(offset, at);
  }

  #takeCopy(offset: number): Message {
    const bytes = this.#copies.buffer;
    const at = this.#places.get(offset)!;
    const view = this.#view;
    this.#places.delete(offset);
    view.pointStored(bytes, at + HEADER_SIZE, at + getU32(bytes, at));
    view.flags = bytes[at + 4];
    view.arrivedAt = bytes.readUIntBE(at + 5, 6);
    return view;
  }

  #forgetBatch(): void {
    this.#wanted = new OffsetSet();
    this.#places.clear();
    this.#copies = new ByteWriter();
  }
}
