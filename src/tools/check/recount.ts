// A checkpoint leaves most runs to earlier checkpoints. If one of those is lost, the runs are found again by replaying
// their blocks, and get their offsets by counting back from the ends that the checkpoint gives the logs.
import type { Extent } from '../../storage/journal/journal.ts';
import type { LogStore } from '../../storage/log/log-store.ts';
import { decodeCheckpoint, encodeCheckpoint } from '../../storage/maintenance/checkpoints.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { NO_BYTES } from '../../support/bytes/bytes.ts';

export class Recount {
  /** The checkpoint without its index, so that a replay begins at its oldest block. */
  readonly checkpoint: Buffer;
  readonly earlierCheckpoints: readonly Extent[];
  /** Where the blocks end whose messages the checkpoint has counted. */
  readonly end: number;

  /** Nothing before `journalStart` is needed any longer. */
  constructor(original: Buffer, journalStart: number) {
    const checkpoint = decodeCheckpoint(original);
    let end = checkpoint.start;
    // Each block has a number, a size and an end.
    for (const reader = new ByteReader(checkpoint.blocks); !reader.done;) end = reader.varint();
    const start = Math.min(end, Math.max(checkpoint.start, journalStart));
    const index = { start, endBlock: checkpoint.firstBlock, earlier: [], blocks: NO_BYTES, runs: NO_BYTES };
    this.checkpoint = encodeCheckpoint({ ...checkpoint, ...index });
    this.earlierCheckpoints = checkpoint.earlier;
    this.end = end;
  }

  /** The replay has counted those messages a second time. */
  correct({ logs, blocks }: LogStore): void {
    for (const log of logs.values()) {
      const runs = Array.from(log.index.runs);
      const twice = runs.filter(({ block }) => blocks.table.startOf(block) < this.end);
      const shift = -twice.reduce((sum, { count }) => sum + count, 0);
      if (shift === 0) continue;
      log.index.runs.takeBelow(Infinity, 0);
      // A log that the checkpoint lacks is of a transient or deleted queue.
      if (runs[0].first + shift < 0) log.retained.ackRange(0, log.end);
      else {
        for (const run of runs)
          if (run.first + shift >= log.index.sealedEnd)
            log.index.runs.insert({ ...run, first: run.first + shift });
        log.moveEnd(shift);
      }
    }
  }
}
