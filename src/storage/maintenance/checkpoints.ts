import { Pacer } from '../../support/async/pacer.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { BlockTable } from '../index/block-table.ts';
import type { OffsetRun } from '../index/run-page.ts';
import type { Extent, Journal } from '../journal/journal.ts';
import type { Log, LogHost } from '../log/log.ts';
import { encodeLogRecord, RECORD_HEADER_SIZE, RecordType } from '../log/records.ts';
import type { Manifest } from '../sealed/manifest.ts';
import type { TopologyOrder } from '../topology-order.ts';
import type { StorePins } from './store-pins.ts';

/** Sealing that has fallen behind leaves a long chain of checkpoints, and in a cluster each read is a round trip. */
const READ_AT_ONCE = 16;

interface CheckpointedStore extends Pick<LogHost, 'blocks' | 'commit' | 'context' | 'logs' | 'tally'> {
  readonly manifest: Manifest;
  readonly pins: StorePins;
  readonly topology: TopologyOrder | undefined;
  highestLogId: number;
  log(id: number): Log;
}

/** A checkpoint, and the block at which its part of the index ends. */
export interface CheckpointLink extends Extent {
  readonly endBlock: number;
}

interface Checkpoint {
  /** Written by a clean stop, after the last delivery. */
  readonly isFinal: boolean;
  readonly highestLogId: number;
  /** The oldest block that is still needed, and its position. */
  readonly firstBlock: number;
  readonly start: number;
  /** Replay begins here. */
  readonly endBlock: number;
  /** The earlier checkpoints whose parts of the index are still needed. */
  readonly earlier: readonly CheckpointLink[];
  /** Each log's end and cursors. */
  readonly logs: Buffer;
  /** The sizes and positions of the blocks since the previous checkpoint. */
  readonly blocks: Buffer;
  /** The runs in those blocks. */
  readonly runs: Buffer;
  readonly manifest: Buffer;
}

/**
 * Writes and restores a store's checkpoints. A checkpoint holds every cursor and the manifest, but only the new runs.
 * Those lie after the blocks that they describe, so trimming the journal's front never takes a run that is needed.
 */
export class Checkpoints {
  size = 0;
  /** Set as soon as the checkpoint is durable, before anything that it no longer needs is freed. */
  latest: CheckpointLink | undefined;
  readonly #store: CheckpointedStore;
  readonly #journal: Journal;
  #chain: readonly CheckpointLink[] = [];

  constructor(store: CheckpointedStore, journal: Journal) {
    this.#store = store;
    this.#journal = journal;
  }

  /** The first block that a restart would replay. */
  get endBlock(): number {
    return this.#chain.at(-1)?.endBlock ?? 0;
  }

  /** Writes a checkpoint, and then trims the blocks that no log has a run in. */
  async write(isFinal: boolean): Promise<void> {
    const { blocks, commit, context, pins, topology, highestLogId } = this.#store;
    const endBlock = blocks.seal();
    const logs = this.#encodeLogs();
    const { runs, firstBlock } = await this.#encodeRuns(this.endBlock, endBlock);
    const manifest = await this.#encodeManifest();
    // The checkpoint leaves out the logs that have been dropped, so their queues must be gone for good.
    await Promise.all([commit.flush(), topology?.synced()]);

    const start = blocks.table.startOf(firstBlock);
    const earlier = this.#chain.filter((link) => link.endBlock > firstBlock);
    const newBlocks = encodeBlocks(blocks.table, Math.max(firstBlock, this.endBlock), endBlock);
    const bytes = encodeCheckpoint({
      isFinal,
      highestLogId,
      firstBlock,
      start,
      endBlock,
      earlier,
      logs,
      blocks: newBlocks,
      runs,
      manifest,
    });
    if (firstBlock === endBlock && context.space.isInReserve) this.#journal.beginFile?.();
    const number = blocks.addWhole(bytes);
    await commit.flush();

    const extent = blocks.table.extentOf(number);
    const keptBlock = pins.isJournalPinned ? blocks.table.first : firstBlock;
    this.latest = { ...extent, endBlock };
    await this.#journal.trim(blocks.table.startOf(keptBlock), extent);
    blocks.trim(keptBlock);
    this.#chain = [...earlier, this.latest];
    this.size = bytes.length;
  }

  /** A checkpoint that needs no earlier checkpoint, for a copy of the store whose blocks lie as `table` says. */
  async encodeFor(table: BlockTable): Promise<Buffer> {
    const { first, end } = table;
    return encodeCheckpoint({
      isFinal: false,
      highestLogId: this.#store.highestLogId,
      firstBlock: first,
      start: table.startOf(first),
      endBlock: end,
      earlier: [],
      logs: this.#encodeLogs(),
      blocks: encodeBlocks(table, first, end),
      runs: (await this.#encodeRuns(first, end)).runs,
      manifest: await this.#encodeManifest(),
    });
  }

  async restore(): Promise<{ table: BlockTable; isFinal: boolean }> {
    const journal = this.#journal;
    if (journal.checkpoint === undefined) return { table: new BlockTable(0, 0), isFinal: false };
    const latest = decodeCheckpoint(await journal.read(journal.checkpoint));
    this.#store.highestLogId = latest.highestLogId;
    for (const reader = new ByteReader(latest.logs); !reader.done;)
      this.#store.log(reader.varint()).readFrom(reader);
    this.#store.manifest.readFrom(new ByteReader(latest.manifest), this.#store.logs);
    const table = new BlockTable(latest.firstBlock, latest.start);
    for (let first = 0; first < latest.earlier.length; first += READ_AT_ONCE) {
      const links = latest.earlier.slice(first, first + READ_AT_ONCE);
      for (const bytes of await Promise.all(links.map((link) => journal.read(link))))
        this.#restoreIndex(decodeCheckpoint(bytes), table);
    }
    this.#restoreIndex(latest, table);
    this.latest = { ...journal.checkpoint, endBlock: latest.endBlock };
    this.#chain = [...latest.earlier, this.latest];
    return { table, isFinal: latest.isFinal };
  }

  #encodeLogs(): Buffer {
    const writer = new ByteWriter();
    for (const log of this.#store.logs.values())
      if (log.durability !== 'none') log.writeTo(writer.varint(log.id));
    return writer.view();
  }

  async #encodeManifest(): Promise<Buffer> {
    const { manifest, logs, context } = this.#store;
    const writer = new ByteWriter();
    await manifest.writeTo(writer, logs, new Pacer(context.clock));
    return writer.view();
  }

  async #encodeRuns(fromBlock: number, endBlock: number): Promise<{ runs: Buffer; firstBlock: number }> {
    const { logs, tally, context } = this.#store;
    const writer = new ByteWriter();
    const pacer = new Pacer(context.clock);
    let firstBlock = endBlock;
    tally.flush();
    for (const log of logs.values()) {
      if (log.index.runs.count === 0) continue;
      firstBlock = Math.min(firstBlock, log.index.runs.lowestBlock);
      if (log.durability === 'none') continue;
      for (const run = log.index.runs.cursor(fromBlock, endBlock); run.next();) {
        if (run.block >= fromBlock && run.block < endBlock) writeRun(writer.varint(log.id), run);
        if (pacer.step()) await pacer.pause();
      }
      if (pacer.step(10)) await pacer.pause();
    }
    return { runs: writer.view(), firstBlock };
  }

  #restoreIndex({ blocks, runs }: Checkpoint, table: BlockTable): void {
    for (const reader = new ByteReader(blocks); !reader.done;) {
      const [block, size, end] = [reader.varint(), reader.varint(), reader.varint()];
      if (block >= table.first) table.addChunk(block, size, end);
    }
    for (const reader = new ByteReader(runs); !reader.done;) {
      const log = this.#store.logs.get(reader.varint());
      const run = readRun(reader);
      if (log === undefined || run.block < table.first) continue;
      if (run.first < log.index.sealedEnd || log.countLive(run.first, run.first + run.count) === 0) continue;
      log.index.runs.insert(run);
      log.flags |= run.flags;
    }
  }
}

function encodeBlocks(table: BlockTable, from: number, to: number): Buffer {
  const writer = new ByteWriter();
  for (let block = from; block < to; block++) {
    writer.varint(block).varint(table.sizeOf(block)).varint(table.extentOf(block).to);
  }
  return writer.view();
}

function writeRun(writer: ByteWriter, run: OffsetRun): void {
  writer.varint(run.first).varint(run.count).varint(run.block).varint(run.skip);
  writer.varint(run.bytes).varint(run.flags).varint(run.time);
}

function readRun(reader: ByteReader): OffsetRun {
  const next = (): number => reader.varint();
  return {
    first: next(),
    count: next(),
    block: next(),
    skip: next(),
    bytes: next(),
    flags: next(),
    time: next(),
  };
}

export function encodeCheckpoint(checkpoint: Checkpoint): Buffer {
  return encodeLogRecord(RecordType.sideBlock, (writer) => {
    writer.u8(Number(checkpoint.isFinal)).varint(checkpoint.highestLogId);
    writer.varint(checkpoint.firstBlock).varint(checkpoint.start).varint(checkpoint.endBlock);
    writer.varint(checkpoint.earlier.length);
    for (const { from, to, endBlock } of checkpoint.earlier) writer.varint(from).varint(to).varint(endBlock);
    writer
      .longBytes(checkpoint.logs)
      .longBytes(checkpoint.blocks)
      .longBytes(checkpoint.runs)
      .bytes(checkpoint.manifest);
  });
}

export function decodeCheckpoint(bytes: Buffer): Checkpoint {
  const reader = new ByteReader(bytes, RECORD_HEADER_SIZE);
  const next = (): number => reader.varint();
  return {
    isFinal: reader.u8() === 1,
    highestLogId: next(),
    firstBlock: next(),
    start: next(),
    endBlock: next(),
    earlier: Array.from({ length: next() }, () => ({ from: next(), to: next(), endBlock: next() })),
    logs: reader.longBytes(),
    blocks: reader.longBytes(),
    runs: reader.longBytes(),
    manifest: bytes.subarray(reader.position),
  };
}
