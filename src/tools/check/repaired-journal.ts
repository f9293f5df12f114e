import type { JournalChunk, Extent, Journal } from '../../storage/journal/journal.ts';
import { VIEW_CURSOR } from '../../storage/log/log.ts';
import {
  beginsBlock,
  writeNamedRecord,
  recordContents,
  recordType,
  RecordType,
} from '../../storage/log/records.ts';
import type { SegmentStore } from '../../storage/sealed/segment-store.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { StorageError } from '../../support/errors.ts';
import { BlockScan, isCheckpoint, isSideBlock, recordsOf } from './block-scan.ts';
import type { ScannedExtent, JournalScan } from './journal-scan.ts';
import { Recount } from './recount.ts';
import { RepairedBlock } from './repaired-block.ts';

/** No cursor has this name: the retained cursor's name is empty, and clients' names have no control characters. */
const NOBODY = '\0';

/**
 * A log store's journal with its damage repaired, on which the broker's own recovery can run. The original is never
 * written to: appends go to `output`, which begins where the original ends.
 */
export class RepairedJournal implements Journal {
  readonly checkpoint: Extent | undefined;
  /** The repaired blocks, by the position at which each begins. */
  readonly repaired = new Map<number, RepairedBlock>();
  /** Where the replay first met damage. From there on no offset is certain, so no ack is applied. */
  doubtFrom = Infinity;
  /** Where the replay met damage that may have held any number of messages. */
  readonly blindSpots: number[] = [];
  replayedFrom = 0;
  /** Set if the checkpoint's runs are to be found by the replay. */
  recount: Recount | undefined;
  /** Whether the replay met a checkpoint, or damage that may have been one. */
  mayHavePassedCheckpoint = false;
  output: Journal | undefined;
  /** What is left of the sealed segment that is being rewritten. Any other segment has been copied to `output`. */
  damagedSegment: Buffer | undefined;
  readonly segments: SegmentStore = {
    read: async (name, read) =>
      this.damagedSegment?.subarray(read.from, read.to) ?? this.output!.segments!.read(name, read),
    create: (name) => this.output!.segments!.create(name),
    remove: (name) => this.output!.segments!.remove(name),
    list: () => this.output!.segments!.list(),
  };

  readonly #scan: JournalScan;
  readonly #damagedCheckpoints: Extent[];

  /** Damage within `damagedCheckpoints` costs no message. `read` adds to that list, for the next attempt at recovery. */
  constructor(scan: JournalScan, checkpoint: Extent | undefined, damagedCheckpoints: Extent[]) {
    this.#scan = scan;
    this.checkpoint = checkpoint;
    this.#damagedCheckpoints = damagedCheckpoints;
  }

  /** Makes recovery do without the earlier checkpoints. Call this first. */
  async beginRecount(): Promise<void> {
    this.recount = new Recount(await this.read(this.checkpoint!), this.#scan.bookmark?.start ?? 0);
    this.#damagedCheckpoints.push(...this.recount.earlierCheckpoints);
  }

  async read(extent: Extent): Promise<Buffer> {
    if (extent.from >= this.#scan.end) return this.output!.read(extent);
    if (this.recount !== undefined && extent === this.checkpoint) return this.recount.checkpoint;
    const repaired = this.repaired.get(extent.from);
    if (repaired !== undefined) return repaired.bytes;
    if (this.#scan.gapsIn(extent).length > 0) {
      // Damaged blocks of messages are repaired before they are read, so this extent is a checkpoint.
      this.#damagedCheckpoints.push(extent);
      throw new StorageError(`the checkpoint at position ${extent.from} is damaged`);
    }
    const chunks: Buffer[] = [];
    for await (const { bytes } of this.#scan.pieces(extent)) chunks.push(bytes!);
    return Buffer.concat(chunks);
  }

  /** A damaged extent and the rest of its block become a separate, repaired block. */
  async *scan(from: number): AsyncGenerator<JournalChunk> {
    this.replayedFrom = from;
    let [sound, broken]: ScannedExtent[][] = [[], []];
    for await (const piece of this.#scan.pieces({ from, to: this.#scan.end })) {
      const isRecounted = piece.from < (this.recount?.end ?? 0);
      if (isRecounted && !this.#canBeCounted(piece))
        throw new StorageError('the runs cannot be counted again');
      if (!isRecounted && piece.from !== this.checkpoint?.from)
        this.mayHavePassedCheckpoint ||= !piece.isSound || isCheckpoint(piece);
      if (piece.isSound && beginsBlock(piece.bytes!)) {
        if (broken.length > 0) yield this.#repair(sound, broken);
        [sound, broken] = [[], []];
      }
      if (!piece.isSound || broken.length > 0) broken.push(piece);
      else {
        sound.push(piece);
        const bytes = piece.from < this.doubtFrom ? piece.bytes! : withoutAcks(recordsOf(piece.bytes!));
        yield { ...piece, bytes };
      }
    }
    if (broken.length > 0) yield this.#repair(sound, broken);
  }

  append(chunks: readonly Buffer[]): Promise<number[]> {
    return this.output!.append(chunks);
  }

  trim(start: number, checkpoint: Extent): Promise<void> {
    return this.output!.trim(start, checkpoint);
  }

  async close(): Promise<void> {
    await this.output?.close();
  }

  /** Format 1's copies of messages take no offsets of their own. */
  #canBeCounted(piece: ScannedExtent): boolean {
    return piece.isSound ? !isSideBlock(piece) || isCheckpoint(piece) : this.#isInCheckpoint(piece);
  }

  #isInCheckpoint({ from, to }: Extent): boolean {
    return this.#damagedCheckpoints.some((checkpoint) => checkpoint.from <= from && to <= checkpoint.to);
  }

  #repair(sound: readonly ScannedExtent[], broken: readonly ScannedExtent[]): JournalChunk {
    const extent = { from: broken[0].from, to: broken.at(-1)!.to };
    const block = new RepairedBlock();
    this.repaired.set(extent.from, block);
    const harmful = broken.filter((piece) => !this.#isInCheckpoint(piece));
    if (harmful.length === 0) return { ...extent, bytes: block.bytes };
    this.doubtFrom = Math.min(this.doubtFrom, extent.from);

    // The block's sound part has been replayed, and is read again only for its sets.
    const blockScan = new BlockScan(false);
    for (const piece of sound)
      if (recordType(sound[0].bytes!, 0) === RecordType.block) blockScan.add(piece, true);
    blockScan.sequences[0].length = blockScan.others.length = 0;
    for (const piece of harmful) blockScan.add(piece, true);
    if (blockScan.sequences.length > 1) this.blindSpots.push(extent.from);
    for (const message of blockScan.sequences.flat()) {
      // No index can confirm a set here, and a wrong one would give messages to someone else's queue.
      if (message.isSetSound) block.add(message, message.logIds);
      else {
        block.addPlaceholders(message.span, message.logIds);
        block.unplaced.push(message);
      }
    }
    block.unplaced.push(...blockScan.withoutSet);
    return { ...extent, bytes: Buffer.concat([block.bytes, withoutAcks(blockScan.others)]) };
  }
}

/** Redirects changes of cursors to `NOBODY`, and makes each placed cursor start from the log's first message. */
function withoutAcks(records: Iterable<Buffer>): Buffer {
  return Buffer.concat(
    Array.from(records, (record) => {
      const type = recordType(record, 0);
      if (type !== RecordType.changeCursor && type !== RecordType.placeCursor) return record;
      const reader = recordContents(record, 0);
      const [logId, name] = [reader.varint(), reader.longBytes().toString()];
      // A view from offset 0 would keep messages that are gone. Compaction places the view again.
      if (name === VIEW_CURSOR) return NO_BYTES;
      return writeNamedRecord(
        new ByteWriter(),
        type,
        logId,
        type === RecordType.placeCursor ? name : NOBODY,
        (to) => to.varint(0),
      ).view();
    }),
  );
}
