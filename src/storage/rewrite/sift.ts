import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { MalformedError } from '../../support/errors.ts';
import type { BatchFormats } from '../context.ts';
import {
  endOfRecord,
  messageSet,
  messageSpan,
  RECORD_HEADER_SIZE,
  recordSize,
  RecordType,
  recordType,
} from '../log/records.ts';
import type { PartBuilder } from './part-builder.ts';
import type { RegroupBuffer } from './regroup-buffer.ts';
import { type Source, UNCLEAR } from './source.ts';

const NO_SOURCES: readonly Source[] = [];

/**
 * Copies a block's live messages into a `RegroupBuffer`. It judges a stretch of neighbouring messages for the same set
 * at once, so that a message for a hundred logs costs little more than a message for one.
 */
export class Sifter {
  readonly #buffer: RegroupBuffer;
  readonly #batches: BatchFormats | undefined;
  readonly #liveCounts: number[] = [];

  constructor(buffer: RegroupBuffer, batches: BatchFormats | undefined) {
    this.#buffer = buffer;
    this.#batches = batches;
  }

  /** `entered` gives the source of a log, if that source has entered the block. Returns the number of stretches. */
  sift(block: Buffer, entered: (logId: number) => Source | undefined): number {
    const sets: (readonly Source[])[] = [];
    const { length } = block;
    let stretches = 0;
    for (let at = 0, end; at < length; at = end) {
      end = endOfRecord(block, at, length);
      const type = recordType(block, at);
      if (type === RecordType.set)
        sets.push(sourcesIn(new ByteReader(block, at + RECORD_HEADER_SIZE, end), entered));
      if (type !== RecordType.message) continue;
      const set = messageSet(block, at);
      if (set >= sets.length) throw new MalformedError('a message names a set that its block lacks');
      let span = messageSpan(block, at);
      let records = 1;
      for (; end < length && recordType(block, end) === type && messageSet(block, end) === set; records++) {
        span += messageSpan(block, end);
        end = endOfRecord(block, end, length);
      }
      stretches += this.#siftStretch(sets[set], block, at, end, span, records);
    }
    return stretches;
  }

  #siftStretch(
    sources: readonly Source[],
    block: Buffer,
    from: number,
    to: number,
    span: number,
    records: number,
  ): number {
    const counts = this.#liveCounts;
    for (let index = 0; index < sources.length; index++) {
      const live = (counts[index] = sources[index].countLive(span));
      if (live === 0 || live === span) continue;
      if (records > 1) return this.#siftEach(sources, block, from, to);
      if (live === UNCLEAR) throw new MalformedError('a batch lies across two runs');
    }
    let claimants: PartBuilder[] | undefined;
    let thinned: Buffer | undefined;
    for (let index = 0; index < sources.length; index++) {
      const source = sources[index];
      if (counts[index] > 0) {
        if (claimants === undefined) claimants = [source.builder];
        else claimants.push(source.builder);
        source.builder.expect(source.offset, span, counts[index]);
        // A producer's batch goes to one log.
        if (counts[index] < span && sources.length === 1) thinned = this.#thin(source, block, from);
      }
      source.pass(span);
    }
    if (claimants === undefined) return Math.max(1, sources.length);
    if (thinned !== undefined) this.#buffer.add(claimants, thinned, 0, thinned.length, 1);
    else this.#buffer.add(claimants, block, from, to, records);
    return thinned === undefined ? sources.length : 10 * span;
  }

  #siftEach(sources: readonly Source[], block: Buffer, from: number, to: number): number {
    let stretches = 0;
    for (let at = from, end; at < to; at = end) {
      end = at + recordSize(block, at);
      stretches += this.#siftStretch(sources, block, at, end, messageSpan(block, at), 1);
    }
    return stretches;
  }

  #thin({ log, offset }: Source, block: Buffer, at: number): Buffer | undefined {
    return this.#batches?.thin(block, at, (index) => log.keeps(offset + index));
  }
}

function sourcesIn(logIds: ByteReader, entered: (logId: number) => Source | undefined): readonly Source[] {
  let sources: Source[] | undefined;
  while (!logIds.done) {
    const source = entered(logIds.varint());
    if (source === undefined) continue;
    if (sources === undefined) sources = [source];
    else sources.push(source);
  }
  return sources ?? NO_SOURCES;
}
