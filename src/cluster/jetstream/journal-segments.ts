import type { SegmentRead, SegmentStore, SegmentWriter } from '../../storage/sealed/segment-store.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { MovedError, StorageError } from '../../support/errors.ts';
import type { IsWanted } from './jetstream.ts';
import type { SegmentStream } from './segment-stream.ts';

/** Longer than several elections. A job that waited without end would keep its store from writing checkpoints. */
const PATIENCE_MS = 60_000;

/** One journal's sealed segments, for as long as this node owns the journal. */
export class JournalSegments implements SegmentStore {
  readonly #stream: SegmentStream;
  readonly #journal: string;
  readonly #pending = new Set<Pick<Deferred, 'reject'>>();
  #isClosed = false;
  readonly #isOpen = (): boolean => !this.#isClosed;

  constructor(stream: SegmentStream, journal: string) {
    this.#stream = stream;
    this.#journal = journal;
  }

  async create(name: string): Promise<SegmentWriter> {
    await this.#whileOpen(() => this.#stream.inspect(this.#isOpen));
    const writer = new SliceWriter(this.#stream, this.#keyOf(name), this.#isOpen);
    return {
      write: (bytes) => this.#whileOpen(() => writer.write(bytes)),
      finish: () => this.#whileOpen(() => writer.finish()),
      // What stays behind is listed, and so removed, when the journal is next opened.
      abort: () => this.#whileOpen(() => writer.abort()).catch(() => {}),
    };
  }

  read(name: string, read: SegmentRead): Promise<Buffer> {
    // A request goes on after `close` has failed it, by when the caller has given its scratch buffer to others.
    const unshared = { ...read, scratch: undefined };
    return this.#whileOpen(() => this.#stream.read(this.#keyOf(name), unshared, this.#isOpen));
  }

  remove(name: string): Promise<void> {
    return this.#whileOpen(() => this.#stream.remove(this.#keyOf(name), this.#isOpen));
  }

  list(): Promise<string[]> {
    return this.#whileOpen(() => this.#stream.list(this.#journal, this.#isOpen));
  }

  /** Fails every request at once with `MovedError`, so that a handover need not wait for the stream of segments. */
  close(): void {
    this.#isClosed = true;
    for (const outcome of this.#pending) outcome.reject(new MovedError(`journal ${this.#journal}`));
  }

  async #whileOpen<Result>(request: () => Promise<Result>): Promise<Result> {
    if (this.#isClosed) throw new MovedError(`journal ${this.#journal}`);
    const outcome = new Deferred<Result>();
    this.#pending.add(outcome);
    request().then(outcome.resolve, outcome.reject);
    const giveUp = (): void =>
      outcome.reject(
        new StorageError(`NATS has not answered for the sealed segments within ${PATIENCE_MS / 1000} s`),
      );
    const timer = setTimeout(giveUp, PATIENCE_MS);
    return outcome.promise.finally(() => {
      clearTimeout(timer);
      this.#pending.delete(outcome);
    });
  }

  #keyOf(name: string): string {
    return `${this.#journal}.${name}`;
  }
}

/** Keeps several slices in flight. Unlike a journal's records they need no order, since the table gives them theirs. */
class SliceWriter implements SegmentWriter {
  readonly #stream: SegmentStream;
  readonly #key: string;
  readonly #isOpen: IsWanted;
  readonly #slice: Buffer;
  readonly #sequences: Promise<number>[] = [];
  #filledBytes = 0;
  #isAborted = false;

  constructor(stream: SegmentStream, key: string, isOpen: IsWanted) {
    this.#stream = stream;
    this.#key = key;
    this.#isOpen = isOpen;
    this.#slice = Buffer.allocUnsafe(stream.sliceBytes);
  }

  async write(bytes: Buffer): Promise<void> {
    for (let at = 0; at < bytes.length;) {
      const copied = bytes.copy(this.#slice, this.#filledBytes, at);
      at += copied;
      this.#filledBytes += copied;
      if (this.#filledBytes === this.#slice.length) await this.#send();
    }
  }

  /** Reports any slice that failed. */
  async finish(): Promise<void> {
    if (this.#filledBytes > 0) await this.#send();
    await this.#stream.finish(this.#key, await Promise.all(this.#sequences), this.#isOpen);
  }

  async abort(): Promise<void> {
    this.#isAborted = true;
    await Promise.allSettled(this.#sequences);
    await this.#stream.remove(this.#key, this.#isOpen);
  }

  async #send(): Promise<void> {
    const stream = this.#stream;
    await stream.slots.acquire();
    const isWanted = (): boolean => this.#isOpen() && !this.#isAborted;
    const sequence = stream.appendSlice(this.#key, this.#slice.subarray(0, this.#filledBytes), isWanted);
    const release = (): void => stream.slots.release();
    sequence.then(release, release);
    this.#sequences.push(sequence);
    this.#filledBytes = 0;
  }
}
