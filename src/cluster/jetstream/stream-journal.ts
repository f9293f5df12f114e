import { FeatureLevel } from '../../broker/cluster/feature-level.ts';
import type { JournalChunk, Extent, Journal } from '../../storage/journal/journal.ts';
import type { SegmentStore } from '../../storage/sealed/segment-store.ts';
import { EjectedError, MovedError } from '../../support/errors.ts';
import type { JetStream } from './jetstream.ts';
import type { LeaderLocator } from './leader-locator.ts';
import { cutIntoRecords, encodeRecord, MOST_PIECES, type RecordPiece, type StreamRecord } from './record.ts';

const sequenceAt = (position: number): number => Math.max(1, Math.floor(position / MOST_PIECES));

/** The position after a record's last piece is the start of the next record. */
function positionAfter(sequence: number, index: number, pieces: readonly RecordPiece[]): number {
  return sequence * MOST_PIECES + (index + 1 === pieces.length ? MOST_PIECES : index + 1);
}

/**
 * A journal on a JetStream stream. Records are appended one at a time, each only if it directly follows the last record
 * that its writer knows of, so a writer that has been replaced can store nothing more.
 */
export class StreamJournal implements Journal {
  readonly longestReplayBytes = 16 << 20;
  checkpoint: Extent | undefined;
  /** The sequence number of the last record that this node knows of. */
  last = 0;
  /** The feature level of the next record. */
  level = (): number => this.#jetStream.level;
  readonly #jetStream: JetStream;
  readonly #name: string;
  readonly #epoch: number;
  readonly #segments: SegmentStore | undefined;
  readonly #reads = new Set<Promise<unknown>>();
  /** The position up to which chunks have been scanned or written. */
  #end = 0;
  #writing: Promise<unknown> = Promise.resolve();
  #isClosed = false;
  /** A shared journal has no owner to be near. */
  #leaderLocator: LeaderLocator | undefined;

  private constructor(jetStream: JetStream, name: string, epoch: number, segments?: SegmentStore) {
    this.#jetStream = jetStream;
    this.#name = name;
    this.#epoch = epoch;
    this.#segments = segments;
  }

  /** Fences every earlier owner. Throws `MovedError` if an owner with a higher epoch has written to the stream. */
  static async takeOver(
    jetStream: JetStream,
    name: string,
    epoch: number,
    segments?: SegmentStore,
  ): Promise<StreamJournal> {
    const journal = new StreamJournal(jetStream, name, epoch, segments);
    await jetStream.inspect(name);
    journal.last = await jetStream.appendAnywhere(name, journal.#encode([], { isFence: true }));
    for (let sequence = journal.last - 1; sequence > 0; sequence--) {
      const record = await journal.#recordAt(sequence);
      if (record.epoch > epoch) throw new MovedError(name);
      // The earlier owner may have followed the topology further than this node has.
      jetStream.noteLevel(record.level);
      journal.checkpoint = record.checkpoint;
      if (!record.isFence) break;
    }
    journal.#leaderLocator = jetStream.newLeaderLocator(name, async (task) => {
      if (!journal.#isClosed) await journal.#write(task);
    });
    return journal;
  }

  /** Opens a journal that several nodes read, and write in turns. The nodes agree on the turns through `offer`. */
  static async share(jetStream: JetStream, name: string): Promise<StreamJournal> {
    const journal = new StreamJournal(jetStream, name, 0);
    journal.last = await jetStream.inspect(name);
    if (journal.last > 0) journal.checkpoint = (await journal.#recordAt(journal.last)).checkpoint;
    return journal;
  }

  get segments(): SegmentStore | undefined {
    return this.level() >= FeatureLevel.sealedSegments ? this.#segments : undefined;
  }

  /** Resolves once no write is in flight, whether or not the writes succeeded. */
  get settled(): Promise<unknown> {
    return this.#writing;
  }

  append(chunks: readonly Buffer[]): Promise<number[]> {
    return this.#write(async () => {
      const records = cutIntoRecords(chunks, this.#jetStream.recordBytes);
      const ends: number[] = [];
      for (const pieces of records) {
        await this.#store(
          this.#encode(pieces, { opens: pieces === records[0], closes: pieces === records.at(-1) }),
        );
        pieces.forEach(
          ({ endsChunk }, index) => endsChunk && ends.push(positionAfter(this.last, index, pieces)),
        );
      }
      this.#end = ends.at(-1) ?? this.#end;
      this.#leaderLocator?.noteAppend();
      return ends;
    });
  }

  /** Tries to append a small chunk. Resolves with whether there is a record to `follow`: this node's or a rival's. */
  offer(chunk: Buffer, isWanted: () => boolean): Promise<boolean> {
    const record = this.#encode([{ bytes: chunk, endsChunk: true }], { opens: true, closes: true });
    return this.#write(
      async () =>
        (await this.#jetStream.appendAfter(this.#name, this.last, record, isWanted)) !== 'abandoned',
    );
  }

  /** The chunks that this node has not seen, up to record `last`, which must have been stored. */
  follow(last: number): AsyncIterable<JournalChunk> {
    this.last = last;
    return this.scan(this.#end);
  }

  async read({ from, to }: Extent): Promise<Buffer> {
    if (this.#isClosed) throw new MovedError(this.#name);
    const reading = (async (): Promise<Buffer> => {
      const parts: Buffer[] = [];
      for await (const { chunks } of this.#appends(from, to))
        for (const { bytes } of chunks) parts.push(bytes);
      return Buffer.concat(parts);
    })();
    this.#reads.add(reading);
    return reading.finally(() => this.#reads.delete(reading));
  }

  async *scan(from: number): AsyncGenerator<JournalChunk> {
    this.#end = from;
    for await (const { chunks, closer } of this.#appends(from, (this.last + 1) * MOST_PIECES)) {
      if (closer === undefined) return;
      this.checkpoint = closer.checkpoint;
      this.#end = chunks.at(-1)?.to ?? this.#end;
      yield* chunks;
    }
  }

  /** A purge is not fenced, so the checkpoint that makes it safe is first stored in a record, which is fenced. */
  async trim(start: number, checkpoint: Extent): Promise<void> {
    await this.#write(async () => {
      await this.#store(this.#encode([], { opens: true, closes: true, checkpoint }));
      this.checkpoint = checkpoint;
    });
    await Promise.allSettled(this.#reads);
    await this.#jetStream.purge(this.#name, Math.min(sequenceAt(start), this.last));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.allSettled([this.#writing, ...this.#reads]);
  }

  /** The appends in a range, without those that their writers never finished. The last append may be cut short. */
  async *#appends(
    from: number,
    to: number,
  ): AsyncGenerator<{ chunks: JournalChunk[]; closer: StreamRecord | undefined }> {
    let chunks: JournalChunk[] = [];
    let parts: Buffer[] = [];
    let sequence = sequenceAt(from) - 1;
    const last = Math.ceil(to / MOST_PIECES) - 1;
    for await (const record of this.#jetStream.read(this.#name, sequence + 1, last)) {
      const { opens, closes, pieces } = record;
      sequence++;
      if (opens) [chunks, parts] = [[], []];
      for (const [index, { bytes, endsChunk }] of pieces.entries()) {
        const end = positionAfter(sequence, index, pieces);
        if (end <= from || end > to) continue;
        parts.push(bytes);
        if (!endsChunk) continue;
        const whole = parts.length > 1 ? Buffer.concat(parts) : bytes;
        chunks.push({ from: chunks.at(-1)?.to ?? from, to: end, bytes: whole });
        parts = [];
      }
      if (!closes) continue;
      yield { chunks, closer: record };
      from = chunks.at(-1)?.to ?? from;
      chunks = [];
    }
    yield { chunks, closer: undefined };
  }

  async #recordAt(sequence: number): Promise<StreamRecord> {
    return (await this.#jetStream.read(this.#name, sequence, sequence).next()).value as StreamRecord;
  }

  #write<Result>(write: () => Promise<Result>): Promise<Result> {
    const written = this.#writing.then(write);
    this.#writing = written.catch(() => {});
    return written;
  }

  async #store(record: Buffer): Promise<void> {
    for (;;) {
      const outcome = await this.#jetStream.appendAfter(this.#name, this.last, record);
      // A late fence from this epoch or an earlier epoch is harmless: its writer finds this owner's epoch and writes
      // nothing more.
      if (typeof outcome === 'object' && !(outcome.rival?.isFence && outcome.rival.epoch <= this.#epoch))
        throw new EjectedError(`another node has taken over ${this.#name}`);
      this.last++;
      if (outcome === 'stored') return;
    }
  }

  #encode(pieces: readonly RecordPiece[], fields: Partial<StreamRecord>): Buffer {
    const defaults = { isFence: false, opens: false, closes: false, checkpoint: this.checkpoint };
    return encodeRecord({ ...defaults, level: this.level(), epoch: this.#epoch, pieces, ...fields });
  }
}
