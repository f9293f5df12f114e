/** What an index says of some messages of one log, which lie between two offsets. */
export interface IndexEntry {
  readonly first: number;
  readonly end: number;
  /** How many of the offsets have a message. */
  readonly count: number;
  readonly bytes: number;
  /** The union of the messages' flags. */
  readonly flags: number;
  /** When the last message arrived. */
  readonly time: number;
}

/** Consecutive offsets of one log within a block. */
export interface RunInBlock {
  readonly first: number;
  readonly count: number;
  /** How many of the log's offsets precede the run in the block. */
  readonly skip: number;
}
