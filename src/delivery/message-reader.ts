import { Message } from '../message/message.ts';
import type { Log } from '../storage/log.ts';
import { LogReader } from '../storage/log-reader.ts';

export interface ReadListener {
  /** What a `read` missed is in memory now. */
  onLoaded(): void;
  onReadError(error: unknown): void;
}

/** Reads a log's messages without ever waiting: one that is not in memory is fetched for a later try. */
export class MessageReader {
  readonly #reader: LogReader;
  readonly #listener: ReadListener;
  readonly #message = new Message();
  #isLoading = false;

  constructor(log: Log, listener: ReadListener) {
    this.#reader = new LogReader(log);
    this.#listener = listener;
  }

  /** The result is valid until the next call. */
  read(offset: number): Message | undefined {
    const reader = this.#reader;
    if (!reader.seek(offset)) {
      this.#load(offset);
      return undefined;
    }
    const message = this.#message;
    message.pointStored(reader.bytes, reader.start, reader.end);
    message.flags = reader.flags;
    message.arrivedAt = reader.arrivedAt;
    return message;
  }

  /** Call this at the end of a turn, so that an idle reader holds no block in memory. */
  release(): void {
    this.#reader.release();
    this.#message.clear();
  }

  #load(offset: number): void {
    if (this.#isLoading) return;
    this.#isLoading = true;
    this.#reader
      .load(offset)
      .finally(() => (this.#isLoading = false))
      .then(
        () => this.#listener.onLoaded(),
        (error: unknown) => this.#listener.onReadError(error),
      );
  }
}
