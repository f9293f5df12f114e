import type { ByteReader } from '../../support/bytes/byte-reader.ts';
import type { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { OpenEndedSet } from '../../support/collections/open-ended-set.ts';
import type { StorageContext } from '../context.ts';
import { LogIndex } from '../index/log-index.ts';
import type { GroupCommit } from '../journal/group-commit.ts';
import type { SealedBlocks } from '../sealed/sealed-blocks.ts';
import type { Blocks } from './blocks.ts';
import { Cursor } from './cursor.ts';
import type { Writable } from './destination.ts';
import { RecordType, TRANSIENT } from './records.ts';

/** Which of a log's messages outlive a restart. */
export type Durability = 'none' | 'persistent' | 'all';

/** The id of each journal's own log, which belongs to no queue. It has transactions, and how far forwarded batches are stored. */
export const OWN_LOG = 0;
/** The name of the cursor that says what the log still keeps. */
const RETAINED_CURSOR = '';
/** No subscription's name may begin with U+0001. */
export const VIEW_CURSOR = '\x01view';
/** Past this, the note that was set longest ago is forgotten, unless its name begins with U+0001. */
const MOST_NOTES = 10_000;
const MOST_NOTES_OF_OWN_LOG = 100_000;

/** How much of an archived log also stays local. */
export interface LocalLimits {
  readonly maxBytes: number;
  readonly maxAgeMs: number;
  /** Most of the log's messages will be gone before they reach a limit, so none is uploaded ahead of need. */
  readonly isShortLived: boolean;
  /** An operator has asked that the messages below this offset be only in the archive. */
  readonly offloadedBelow?: number;
}

/** The store that a log is in, as the log and its readers see it. */
export interface LogHost extends Writable {
  readonly name: string;
  readonly context: StorageContext;
  readonly commit: GroupCommit;
  readonly blocks: Blocks;
  readonly sealed: SealedBlocks;
  /** False in a cluster until every node can read sealed segments. */
  readonly canRewrite: boolean;
  readonly logs: ReadonlyMap<number, Log>;
  /** Flushing brings every log's end and runs up to date with what has been appended. */
  readonly tally: { flush(): void };
  /** What deliveries must wait for, if another node may be delivering from these logs or just has been. */
  awaitedByDeliveries(keepOrder: boolean): Promise<unknown> | undefined;
  /** Journals a record about one of a log's cursors or notes. */
  write(log: Log, type: RecordType, name: string, fill?: (writer: ByteWriter) => void): void;
  /** Journals the cursor's changes with the next append. */
  saveLater(log: Log, cursor: Cursor): void;
  /** Journals the note, as it is by then, with the next append. */
  saveNoteLater(log: Log, name: string): void;
  resumeLog(id: number, durability: Durability): Log;
  dropLog(log: Log): void;
  /** Rewrites until no body is left that a log has let go of. With a log, only that log's sealed segments are rewritten. */
  erase(log?: Log): Promise<void>;
  /** Call this when a log's local limits have changed. */
  reclaimSoon(): void;
}

/** Shared by the logs that have never had a note, and so always empty. */
const NO_NOTES = new Map<string, string>();
const NOTHING = (): void => {};

let serials = 0;

/** A sequence of messages, numbered by offsets that never change, and the cursors on it. */
export class Log {
  readonly id: number;
  /** Unique in the process, whereas `id` is unique only in one broker. */
  readonly serial = ++serials;
  readonly store: LogHost;
  readonly index = new LogIndex();
  durability: Durability = 'persistent';
  /** Every offset below `durableEnd` has been synced. */
  durableEnd = 0;
  /** The union of the flags of the log's messages since the broker started. */
  flags = 0;
  /** When the newest message arrived, if that was since the broker started. */
  lastArrival = 0;
  /** Until this time someone is watching the log, so its newest messages are not reclaimed even if they are acked. */
  watchedUntil = 0;
  /** The first offset that is spared for a watcher, as of the last `measureLiveness`. */
  sparedFrom = Infinity;
  /** Set for a log whose sealed segments go to the archive, if there is an archive. */
  localLimits: LocalLimits | undefined = undefined;
  /** Set for logs that are read together in the order of arrival, which regrouping must therefore keep. */
  isReadMerged = false;
  /** Whether `end` has moved since the store last took a batch. */
  hasGrown = false;
  /** Called when `end` or `durableEnd` has moved. The callback must not write. */
  onGrowth: () => void = NOTHING;
  /** Called soon after a durable cursor has acked, and when one is placed or dropped. The callback must not write. */
  onCursorChange: () => void = NOTHING;
  /**
   * Set by a listener that has nothing to do until a consumer comes or a new flag is seen, to stop the calls. Where thousands
   * of logs are written in turn, the calls would cost more in cache misses than the messages do.
   */
  isMuted = false;

  #end = 0;
  #retained!: Cursor;
  #view: Cursor | undefined;
  readonly #cursors = new Map<string, Cursor>();
  #notes = NO_NOTES;
  #pendingAcks: Map<string, OffsetSet> | undefined;

  constructor(id: number, store: LogHost) {
    this.id = id;
    this.store = store;
    this.setCursor(RETAINED_CURSOR, 0);
  }

  /** The offset that the next message will get. */
  get end(): number {
    this.store.tally.flush();
    return this.#end;
  }

  /** A message is kept until this cursor acks it. A queue's consumers move the cursor, or a stream's retention does. */
  get retained(): Cursor {
    return this.#retained;
  }

  /** The messages of a compacted view, which the log keeps even below `start`. From `start` on, all of them are retained too. */
  get view(): Cursor | undefined {
    return this.#view;
  }

  /** The oldest offset that is kept, or `end`. */
  get start(): number {
    return this.retained.unacked.first();
  }

  get isDropped(): boolean {
    return this.store.logs.get(this.id) !== this;
  }

  get namedCursors(): Cursor[] {
    return [...this.#cursors.values()].filter((cursor) => cursor !== this.#retained && cursor !== this.#view);
  }

  keeps(offset: number): boolean {
    return this.#retained.unacked.has(offset) || this.#view?.unacked.has(offset) === true;
  }

  /** The lowest offset from `from` on that the log keeps, or will keep. */
  nextKept(from: number): number {
    const retained = this.#retained.unacked.next(from);
    return this.#view === undefined ? retained : Math.min(retained, this.#view.unacked.next(from));
  }

  /** The view begins as a copy of `retained`, whose acks are journalled first so that a replay makes the same copy. */
  placeView(): Cursor {
    this.store.write(this, RecordType.changeCursor, RETAINED_CURSOR, this.#retained.takeChanges);
    return this.placeCursor(VIEW_CURSOR, this.start);
  }

  dropView(): void {
    this.dropCursor(VIEW_CURSOR);
  }

  /** Makes a durable cursor that has acked every offset below `offset`, in place of any cursor with that name. */
  placeCursor(name: string, offset: number): Cursor {
    this.store.write(this, RecordType.placeCursor, name, (to) => to.varint(offset));
    this.onCursorChange();
    return this.setCursor(name, offset);
  }

  dropCursor(name: string): void {
    this.store.write(this, RecordType.dropCursor, name);
    this.unsetCursor(name);
    this.onCursorChange();
  }

  /** Forgets every message below `offset`. Each named cursor counts those that it had not acked as missed. */
  truncate(offset: number): void {
    this.retained.ackRange(0, offset);
    for (const cursor of this.namedCursors) cursor.noteMissed(cursor.ackRange(0, offset));
  }

  /** The offsets that open transactions have acked for the durable cursor with this name. The transactions store them. */
  pendingAcks(name: string): OffsetSet | undefined {
    return this.#pendingAcks?.get(name);
  }

  addPendingAcks(name: string, offsets: OffsetSet): void {
    const pending = this.pendingAcks(name) ?? new OffsetSet();
    pending.addAll(offsets);
    (this.#pendingAcks ??= new Map()).set(name, pending);
  }

  deletePendingAcks(name: string, offsets: OffsetSet): void {
    const pending = this.pendingAcks(name);
    pending?.deleteAll(offsets);
    if (pending?.size === 0) this.#pendingAcks!.delete(name);
  }

  get notes(): ReadonlyMap<string, string> {
    return this.#notes;
  }

  note(name: string): string | undefined {
    return this.#notes.get(name);
  }

  /** Stores a small named value, which survives a crash together with the messages of the same turn, or not at all. */
  setNote(name: string, value: string): void {
    this.store.write(this, RecordType.note, name, (to) => to.longBytes(Buffer.from(value)));
    this.keepNote(name, value);
  }

  /** For a note that clients can change while the disk is full: only its latest value is journalled. `undefined` deletes it. */
  setNoteLater(name: string, value: string | undefined): void {
    this.store.saveNoteLater(this, name);
    this.keepNote(name, value);
  }

  // The rest is for storage's own use.

  keepNote(name: string, value: string | undefined): void {
    const notes = this.#ownNotes();
    notes.delete(name);
    if (value === undefined) return;
    notes.set(name, value);
    if (notes.size <= (this.id === OWN_LOG ? MOST_NOTES_OF_OWN_LOG : MOST_NOTES)) return;
    for (const oldest of notes.keys()) if (!oldest.startsWith('\x01')) return void notes.delete(oldest);
  }

  /** How many offsets in a range are kept, or spared for a watcher. */
  countLive(from: number, to: number): number {
    if (to > this.sparedFrom)
      return from >= this.sparedFrom
        ? to - from
        : this.countLive(from, this.sparedFrom) + to - this.sparedFrom;
    const retained = this.#retained.unacked.countRange(from, to);
    const view = this.#view;
    return view === undefined || from >= this.start
      ? retained
      : retained + view.unacked.countRange(from, Math.min(to, this.start));
  }

  extend(count: number, block: number, bytes: number, flags: number, time: number): void {
    const kept = this.durability === 'persistent' ? flags : flags & ~TRANSIENT;
    this.index.runs.append(this.#end, count, block, bytes, kept, time);
    if (flags & ~this.flags) this.isMuted = false;
    this.flags |= flags;
    this.lastArrival = time;
    this.#end += count;
  }

  /** For a salvage, which may learn that its replay has miscounted the log's offsets. */
  moveEnd(count: number): void {
    this.#end += count;
  }

  cursor(name: string): Cursor | undefined {
    return this.#cursors.get(name);
  }

  setCursor(name: string, offset: number): Cursor {
    const unacked = name === VIEW_CURSOR ? this.#retained.unacked.clone() : new OpenEndedSet(offset);
    return this.#addCursor(new Cursor(name, unacked, this.#saveLater));
  }

  unsetCursor(name: string): void {
    this.#cursors.delete(name);
    if (name === VIEW_CURSOR) this.#view = undefined;
  }

  /** Puts a log that was found at start back into use. */
  resume(durability: Durability, afterCrash: boolean): void {
    this.durability = durability;
    this.durableEnd = this.#end;
    if (afterCrash) for (const cursor of this.#cursors.values()) cursor.suspectAllBelow(this.#end);
    if (durability !== 'persistent') return;
    for (const [from, to] of this.index.transientRanges()) this.retained.ackRange(from, to);
  }

  /** Writes everything but the index, which checkpoints save apart. */
  writeTo(writer: ByteWriter): void {
    writer.varint(this.end).varint(this.#cursors.size);
    for (const cursor of this.#cursors.values()) cursor.writeTo(writer);
    writer.varint(this.#notes.size);
    for (const [name, value] of this.#notes)
      writer.longBytes(Buffer.from(name)).longBytes(Buffer.from(value));
  }

  readFrom(reader: ByteReader): void {
    this.#end = reader.varint();
    for (let count = reader.varint(); count > 0; count--)
      this.#addCursor(Cursor.readFrom(reader, this.#saveLater));
    for (let count = reader.varint(); count > 0; count--)
      this.#ownNotes().set(reader.longBytes().toString(), reader.longBytes().toString());
  }

  #ownNotes(): Map<string, string> {
    return this.#notes === NO_NOTES ? (this.#notes = new Map()) : this.#notes;
  }

  #addCursor(cursor: Cursor): Cursor {
    this.#cursors.set(cursor.name, cursor);
    if (cursor.name === RETAINED_CURSOR) this.#retained = cursor;
    else if (cursor.name === VIEW_CURSOR) this.#view = cursor;
    return cursor;
  }

  readonly #saveLater = (cursor: Cursor): void => this.store.saveLater(this, cursor);
}
