/** A range of a sealed segment's bytes. */
export interface SegmentRead {
  readonly from: number;
  readonly to: number;
  readonly segmentSize: number;
  /** The following bytes will be wanted next. */
  readonly isSequential: boolean;
  /** The result may lie in `scratch`, which saves allocating. */
  readonly scratch?: Buffer | undefined;
}

/** Keeps one journal's sealed segments, which are written once and never changed. A name is never used twice. */
export interface SegmentStore {
  create(name: string): Promise<SegmentWriter>;
  /** The caller verifies the bytes. */
  read(name: string, read: SegmentRead): Promise<Buffer>;
  /** The segment may be unfinished or missing. */
  remove(name: string): Promise<void>;
  /** Includes unfinished segments. */
  list(): Promise<string[]>;
  /** For a store that knows without asking anyone. */
  lacks?(name: string): boolean;
}

export interface SegmentWriter {
  /** Appends the bytes. The caller may reuse the buffer afterwards. */
  write(bytes: Buffer): Promise<void>;
  /** Resolves once the whole segment is durable. */
  finish(): Promise<void>;
  /** Gives up an unfinished segment. Never rejects. */
  abort(): Promise<void>;
}
