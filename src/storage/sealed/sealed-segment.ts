import { randomBytes } from 'node:crypto';
import type { IndexEntry } from '../index/index-entry.ts';

export const NAME_BYTES = 8;

/** The messages that one log has in one of a segment's blocks, and where the block's chunk is. */
export interface PartBlock extends IndexEntry {
  readonly position: number;
  readonly size: number;
}

/**
 * All that one log has in a sealed segment. Only this summary stays in memory: the part's index, which lists its
 * blocks, is read on demand.
 */
export interface Part extends PartBlock {
  readonly segment: SealedSegment;
  readonly logId: number;
  /** These four shrink as the log lets go of the part's first blocks. */
  first: number;
  count: number;
  bytes: number;
  /** `bytes`, with each message divided among the logs that share it. */
  weight: number;
  /** Whether `position` and `size` are those of an index. A part with a single block has no index. */
  readonly isIndexed: boolean;
  /** The index, while it is cached. */
  blocks: readonly PartBlock[] | undefined;
  /** How many messages were live when the part was last measured block by block, and about their size. */
  liveCount: number;
  liveBytes: number;
}

/** A sealed segment's object in the archive. */
export interface ArchivedCopy {
  /** The broker or cluster that uploads the object, and that alone may delete it. */
  readonly owner: string;
  readonly logId: number;
  isVerified: boolean;
  /** Whether this run has seen the object in its archive, which may not be the archive that it was uploaded to. */
  isFound?: boolean;
  /** When this run first could have begun the upload. */
  waitingSince?: number;
}

/** An immutable file of messages that are grouped by log, with the indexes of its parts. */
export class SealedSegment {
  readonly name: string;
  /** The journal's block that the oldest message came in, which orders segments as their messages arrived. */
  order: number;
  size = 0;
  checksum = 0;
  /** The sums over the parts when the segment was written. */
  count = 0;
  weight = 0;
  /** Whether the segment was written with a single part. */
  isOfOneLog = false;
  /** The parts that some log still needs. */
  parts: Part[] = [];
  /** Whether any log may have let go of a message here. Until then the parts are as they were written. */
  isDirty = false;
  /** The parts as the manifest stores them, kept while the segment is not dirty. */
  encodedParts: string | undefined = undefined;
  isLocal = true;
  archived: ArchivedCopy | undefined = undefined;

  constructor(order: number, name = randomBytes(NAME_BYTES).toString('hex')) {
    this.order = order;
    this.name = name;
  }

  get archiveFolder(): string {
    const { owner, logId } = this.archived!;
    return `${owner}/${logId}/`;
  }

  /** The key of the segment's object, below the archive's prefix. */
  get archiveKey(): string {
    return `${this.archiveFolder}${this.name}.sealed`;
  }
}

/** Gives every part the same shape, which keeps the code that reads parts fast. */
export function newPart(
  segment: SealedSegment,
  logId: number,
  { first, end, count, bytes, flags, time, position, size }: PartBlock,
  weight: number,
  isIndexed: boolean,
): Part {
  return {
    segment,
    logId,
    first,
    end,
    count,
    bytes,
    flags,
    time,
    position,
    size,
    weight,
    isIndexed,
    blocks: undefined,
    liveCount: count,
    liveBytes: bytes,
  };
}

/** The blocks of a part, or `undefined` until its index has been read. They may begin before a part that has shrunk. */
export function blocksOf(part: Part): readonly PartBlock[] | undefined {
  return part.isIndexed ? part.blocks : [part];
}
