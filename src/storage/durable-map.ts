import { Pacer } from '../support/async/pacer.ts';
import { describeError } from '../support/errors.ts';
import { MapEncoder } from '../support/map-encoder.ts';
import type { StorageContext } from './context.ts';
import { type CommitBatch, GroupCommit } from './journal/group-commit.ts';
import type { Extent, Journal } from './journal/journal.ts';

/** A key with its value as JSON text, or with `null` for a deletion. */
type Change = [key: string, value: string | null];

/** A larger map is encoded over several turns before its snapshot is taken. */
const MOST_BYTES_ENCODED_AT_ONCE = 1 << 20;

interface ForeignChange {
  readonly before: unknown;
  readonly after: unknown;
}

/**
 * A map of JSON values on its own journal. A chunk is a list of changes. Once the changes outweigh the map, a snapshot
 * chunk with every entry is appended, and the journal is trimmed to the snapshot. The changes of one turn are atomic.
 */
export class DurableMap {
  readonly commit: GroupCommit;
  /** Called before each local change. Throws if the map may not be changed now. */
  checkWritable: () => void = () => {};
  /** Called for each local change, with the values before and after. */
  onOwnChange: ((key: string, before: unknown, after: unknown) => void) | undefined;
  readonly #context: StorageContext;
  readonly #journal: Journal;
  readonly #entries = new Map<string, string>();
  readonly #listeners: (() => void)[] = [];
  readonly #followers: ((change: ForeignChange) => void)[] = [];
  #isFollowing = false;
  #changes: Change[] = [];
  #journalBytes = 0;
  #entryBytes = 0;
  #trimming = Promise.resolve();
  #encoder: MapEncoder | undefined;

  private constructor(context: StorageContext, journal: Journal) {
    this.#context = context;
    this.#journal = journal;
    this.commit = new GroupCommit(context, journal, () => this.#takeBatch());
  }

  static async open(context: StorageContext, journal: Journal): Promise<DurableMap> {
    const map = new DurableMap(context, journal);
    for await (const { bytes } of journal.scan(journal.checkpoint?.from ?? 0)) map.takeForeign(bytes);
    return map;
  }

  get size(): number {
    return this.#entries.size;
  }

  /** In the order in which their keys were first set. */
  *values(): Generator {
    for (const value of this.#entries.values()) yield JSON.parse(value);
  }

  /** Each key with its value as JSON text, in the order of `values`. */
  entries(): [key: string, value: string][] {
    return [...this.#entries];
  }

  get(key: string): unknown {
    return parse(this.#entries.get(key));
  }

  /** While a follower acts on a change, `set` and `delete` are ignored: the other writer has recorded the effects. */
  follow(follower: (change: ForeignChange) => void): void {
    this.#followers.push(follower);
  }

  /** Applies a chunk that another writer, or an earlier run, appended. */
  takeForeign(chunk: Buffer): void {
    this.#journalBytes += chunk.length;
    this.#follow(JSON.parse(chunk.toString()) as Change[]);
  }

  /** Sets entries that nothing here has acted on yet. The followers take them as they take another writer's. */
  load(entries: readonly (readonly [key: string, value: object])[]): void {
    this.checkWritable();
    const changes = entries.map(([key, value]): Change => [key, JSON.stringify(value)]);
    this.#changes = this.#changes.concat(changes);
    for (const change of changes) this.#noteOwn(change);
    this.#follow(changes);
  }

  /** The chunk that sets one key, for a writer that appends it by other means. */
  static chunkThatSets(key: string, value: object): Buffer {
    return Buffer.from(JSON.stringify([[key, JSON.stringify(value)]] satisfies Change[]));
  }

  set(key: string, value: object): void {
    this.#change([key, JSON.stringify(value)]);
  }

  delete(key: string): void {
    if (this.#entries.has(key)) this.#change([key, null]);
  }

  /** The listener is called in the middle of every change, local or foreign, so it should only schedule work. */
  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  async close(): Promise<void> {
    this.commit.beginClosing();
    await Promise.allSettled([this.commit.synced()]);
    await this.#trimming;
    await this.commit.close();
  }

  #follow(changes: readonly Change[]): void {
    this.#isFollowing = true;
    try {
      for (const [key, value] of changes) {
        const before = this.#entries.get(key);
        this.#apply([key, value]);
        if (this.#followers.length === 0 || before === (value ?? undefined)) continue;
        const change = { before: parse(before), after: parse(value) };
        for (const follower of this.#followers) follower(change);
        for (const listener of this.#listeners) listener();
      }
    } finally {
      this.#isFollowing = false;
    }
  }

  #change(change: Change): void {
    if (this.#isFollowing) return;
    this.checkWritable();
    this.#noteOwn(change);
    this.#apply(change);
    this.#changes.push(change);
    for (const listener of this.#listeners) listener();
  }

  #noteOwn([key, value]: Change): void {
    this.commit.eventually();
    this.onOwnChange?.(key, parse(this.#entries.get(key)), parse(value));
  }

  #apply([key, value]: Change): void {
    const weigh = (text?: string | null): number => (typeof text === 'string' ? key.length + text.length : 0);
    this.#entryBytes += weigh(value) - weigh(this.#entries.get(key));
    if (value === null) this.#entries.delete(key);
    else this.#entries.set(key, value);
  }

  #takeBatch(): CommitBatch {
    const changes = Buffer.from(JSON.stringify(this.#changes));
    this.#changes = [];
    this.#journalBytes += changes.length;
    const snapshot = this.#snapshotIfDue();
    if (snapshot === undefined) return { chunks: [changes], onDurable: () => {} };
    this.#journalBytes = snapshot.length;
    return { chunks: [changes, snapshot], onDurable: ([from, to]) => this.#trimTo({ from, to }) };
  }

  #snapshotIfDue(): Buffer | undefined {
    if (this.#encoder === undefined) {
      if (this.#journalBytes < 4 * this.#entryBytes + this.#context.sizes.smallestTrimBytes) return undefined;
      this.#encoder = new MapEncoder(this.#entries);
      if (this.#entryBytes > MOST_BYTES_ENCODED_AT_ONCE)
        void new Pacer(this.#context.clock).run(this.#encoder.prepare());
    }
    if (this.#encoder.isPreparing) return undefined;
    const snapshot = this.#encoder.encode();
    this.#encoder = undefined;
    return snapshot;
  }

  #trimTo(snapshot: Extent): void {
    this.#trimming = this.#trimming
      .then(() => this.#journal.trim(snapshot.from, snapshot))
      .catch((error: unknown) =>
        this.#context.logger.warn({ cause: describeError(error) }, 'could not trim'),
      );
  }
}

function parse(text: string | null | undefined): unknown {
  return typeof text === 'string' ? JSON.parse(text) : undefined;
}
