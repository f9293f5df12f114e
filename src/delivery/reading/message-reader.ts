import { loadFormat, MessageViews } from '../../message/formats.ts';
import type { Message } from '../../message/message.ts';
import { LogReader } from '../../storage/log/log-reader.ts';
import type { Log } from '../../storage/log/log.ts';

export interface ReadListener {
  /** The message that a `read` missed is in memory now. */
  onLoaded(): void;
  onReadError(error: unknown): void;
}

/** A few kilobytes can decompress to many megabytes, so the reader yields after decompressing this much. */
const MOST_DECOMPRESSED_BYTES = 16 << 20;

/** Reads a log's messages without waiting. A message that is not in memory is loaded for a later try. */
export class MessageReader {
  readonly #log: Log;
  readonly #reader: LogReader;
  readonly #listener: ReadListener;
  readonly #views = new MessageViews();
  #isLoading = false;
  /** The offset of the furthest record read since `release`. Reading a record up to there never yields. */
  #furthestRecord = -1;

  constructor(log: Log, listener: ReadListener) {
    this.#log = log;
    this.#reader = new LogReader(log);
    this.#listener = listener;
  }

  get isLoading(): boolean {
    return this.#isLoading;
  }

  /** The result is valid until the next call. */
  read(offset: number): Message | undefined {
    const reader = this.#reader;
    if (!reader.seek(offset)) return this.#load(offset);
    const { bytes, start } = reader;
    const message = this.#views.of(bytes[start]);
    if (message === undefined) return this.#loadFormat(bytes[start]);
    const first = reader.firstOfRecord(offset);
    if (first > this.#furthestRecord) {
      if (message.decompressedBytes > MOST_DECOMPRESSED_BYTES) return this.#await(this.#rest);
      this.#furthestRecord = first;
    }
    message.pointStored(bytes, start, reader.end, this.#log.serial, first);
    message.flags = reader.flags;
    message.arrivedAt = reader.arrivedAt;
    message.span = reader.span;
    message.index = offset - first;
    return message;
  }

  /** The offsets around the latest message that can be read without a load. */
  get atHand(): [from: number, to: number] {
    return this.#reader.atHand;
  }

  /** Whether this reader's latest message arrived before the other reader's, in the same journal. */
  isBefore(other: MessageReader): boolean {
    return this.#reader.isBefore(other.#reader);
  }

  /** Call this at the end of a time slice, so that an idle reader holds no block in memory. */
  release(): void {
    this.#reader.release();
    this.#views.clear();
    this.#furthestRecord = -1;
  }

  // A closure in `read` itself would cost an allocation for each message.
  #load(offset: number): undefined {
    return this.#await(() => this.#reader.load(offset));
  }

  #loadFormat(id: number): undefined {
    return this.#await(() => loadFormat(id));
  }

  readonly #rest = async (): Promise<void> => {
    await new Promise<void>((resolve) => this.#log.store.context.clock.defer(resolve));
    this.#views.clear();
  };

  #await(load: () => Promise<unknown>): undefined {
    if (this.#isLoading) return;
    this.#isLoading = true;
    load()
      .finally(() => (this.#isLoading = false))
      .then(
        () => this.#listener.onLoaded(),
        (error: unknown) => this.#listener.onReadError(error),
      );
  }
}
