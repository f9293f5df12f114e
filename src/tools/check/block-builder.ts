import {
  encodeLogRecord,
  encodeSet,
  putMessageSet,
  recordSize,
  RecordType,
} from '../../storage/log/records.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';

/** Builds a block from existing message records, and defines each set before the set's first message. */
export class BlockBuilder {
  readonly #writer = new ByteWriter().bytes(encodeLogRecord(RecordType.block));
  readonly #sets = new Map<number | string, number>();

  /** Valid until more is added. */
  get bytes(): Buffer {
    return this.#writer.view();
  }

  /** Copies the record at `source[at]`, as a message for these logs. */
  addMessage(source: Buffer, at: number, logIds: readonly number[]): void {
    const set = this.#numberOfSet(logIds);
    const size = recordSize(source, at);
    const { buffer, length } = this.#writer.bytes(source, at, at + size);
    putMessageSet(buffer, length - size, set);
  }

  #numberOfSet(logIds: readonly number[]): number {
    const key = logIds.length === 1 ? logIds[0] : logIds.join();
    if (!this.#sets.has(key)) {
      this.#sets.set(key, this.#sets.size);
      this.#writer.bytes(encodeSet(logIds));
    }
    return this.#sets.get(key)!;
  }
}
