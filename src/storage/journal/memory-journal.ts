import { randomBytes } from 'node:crypto';
import { RefusedError, StorageError } from '../../support/errors.ts';
import type { SegmentRead, SegmentStore, SegmentWriter } from '../sealed/segment-store.ts';
import type { JournalChunk, Extent, Journal, Volume } from './journal.ts';

class MemorySegments implements SegmentStore {
  readonly #segments = new Map<string, Buffer>();

  async create(name: string): Promise<SegmentWriter> {
    const pieces: Buffer[] = [];
    return {
      write: async (bytes) => void pieces.push(Buffer.from(bytes)),
      finish: async () => void this.#segments.set(name, Buffer.concat(pieces)),
      abort: async () => {},
    };
  }

  async read(name: string, { from, to }: SegmentRead): Promise<Buffer> {
    const bytes = this.#segments.get(name);
    if (bytes === undefined) throw new StorageError(`sealed segment ${name} has been removed`);
    return Buffer.from(bytes.subarray(from, to));
  }

  async remove(name: string): Promise<void> {
    this.#segments.delete(name);
  }

  async list(): Promise<string[]> {
    return [...this.#segments.keys()];
  }
}

/** A journal that lasts as long as the process. A position counts chunks. */
class MemoryJournal implements Journal {
  checkpoint: Extent | undefined;
  readonly segments = new MemorySegments();
  readonly #chunks: Buffer[] = [];
  #start = 0;

  async append(chunks: readonly Buffer[]): Promise<number[]> {
    return chunks.map((chunk) => this.#start + this.#chunks.push(Buffer.from(chunk)));
  }

  async read({ from, to }: Extent): Promise<Buffer> {
    return Buffer.concat(this.#chunks.slice(from - this.#start, to - this.#start));
  }

  scan(from: number): JournalChunk[] {
    return this.#chunks
      .slice(from - this.#start)
      .map((bytes, i) => ({ from: from + i, to: from + i + 1, bytes }));
  }

  async trim(start: number, checkpoint: Extent): Promise<void> {
    this.checkpoint = checkpoint;
    this.#chunks.splice(0, start - this.#start);
    this.#start = start;
  }

  async close(): Promise<void> {}
}

export class MemoryVolume implements Volume {
  readonly #journals = new Map<string, Journal>();
  readonly #identity = randomBytes(8).toString('hex');

  async list(): Promise<string[]> {
    return [...this.#journals.keys()];
  }

  async open(name: string): Promise<Journal> {
    const journal = this.#journals.get(name) ?? new MemoryJournal();
    this.#journals.set(name, journal);
    return journal;
  }

  async remove(name: string): Promise<void> {
    this.#journals.delete(name);
  }

  async freeBytes(): Promise<number> {
    return Infinity;
  }

  async identity(): Promise<string> {
    return this.#identity;
  }

  snapshot(): never {
    throw new RefusedError(
      'not-implemented',
      'this broker runs in memory and has no data directory to back up; export its definitions instead',
    );
  }
}
