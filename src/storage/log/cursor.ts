import type { ByteReader } from '../../support/bytes/byte-reader.ts';
import type { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { lastingCopy } from '../../support/bytes/bytes.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { OpenEndedSet } from '../../support/collections/open-ended-set.ts';

/** What has happened to a message that consumers gave back. */
export interface Attempts {
  readonly returns: number;
  /** The returns that count toward a delivery limit. */
  readonly failures: number;
  /** The message is not delivered again before this time. */
  readonly retryAt: number;
  /** What consumers have added to the message, as the entries of a field table. */
  readonly headers?: Buffer | undefined;
}

/** Shared by the cursors that have never had an attempt, and so always empty. */
const NO_ATTEMPTS = new Map<number, Attempts>();

const headerBytesOf = (attempts: Attempts | undefined): number => attempts?.headers?.length ?? 0;

/** A reader's place in a log: the offsets that the reader has yet to ack, and which of them were delivered before. */
export class Cursor {
  readonly name: string;
  /** Change this set only through the cursor's methods, which save the change. */
  readonly unacked: OpenEndedSet;
  /** How many messages retention took unacked, less those that a consumer may still ack. Raise it with `noteMissed`. */
  missed = 0;
  /** The offsets that consumers of the cursor that this cursor replaced may have held, and may still ack. Not saved. */
  heldBeforeSeek: { readonly from: number; readonly to: number } | undefined;

  /** Taken by retention while a consumer held them, these offsets are saved as missed: no ack can follow a restart. */
  readonly #missedUnlessAcked = new OffsetSet();
  #returned = new OffsetSet();
  #suspectBelow = 0;
  #attempts = NO_ATTEMPTS;
  #headerBytes = 0;

  readonly #onUnsaved: ((cursor: Cursor) => void) | undefined;
  #isSaved = true;
  /** The unsaved acks: the latest range, which most acks extend, and earlier ranges as pairs of from and to. */
  #ackedFrom = 0;
  #ackedTo = 0;
  #earlierAcks: number[] | undefined;
  #unsavedAttempts: Set<number> | undefined;

  /** `onUnsaved` is called at the first change after each save. A cursor without `onUnsaved` is never saved. */
  constructor(name: string, unacked: OpenEndedSet, onUnsaved?: (cursor: Cursor) => void) {
    this.name = name;
    this.unacked = unacked;
    this.#onUnsaved = onUnsaved;
  }

  static readFrom(reader: ByteReader, onUnsaved: (cursor: Cursor) => void): Cursor {
    const cursor = new Cursor(reader.longBytes().toString(), OpenEndedSet.readFrom(reader), onUnsaved);
    cursor.missed = reader.varint();
    cursor.#suspectBelow = reader.varint();
    cursor.#returned = OffsetSet.readFrom(reader);
    cursor.#readAttempts(reader);
    return cursor;
  }

  writeTo(writer: ByteWriter): void {
    this.unacked.writeTo(writer.longBytes(Buffer.from(this.name)));
    this.#returned.writeTo(writer.varint(this.#savedMissed()).varint(this.#suspectBelow));
    this.#writeAttempts(writer, this.#attempts.keys());
  }

  get isDurable(): boolean {
    return this.#onUnsaved !== undefined;
  }

  get attempts(): ReadonlyMap<number, Attempts> {
    return this.#attempts;
  }

  /** The size of the headers in all the attempts. */
  get headerBytes(): number {
    return this.#headerBytes;
  }

  ack(offset: number): void {
    if (!this.unacked.delete(offset)) return;
    if (this.#returned.delete(offset)) this.#deleteAttempts(offset);
    this.#noteAcked(offset, offset + 1);
  }

  /** Returns how many of the offsets had not been acked. */
  ackRange(from: number, to: number): number {
    const count = this.#forget(from, to);
    if (count > 0) this.#noteAcked(from, to);
    return count;
  }

  /** Lets go of messages that the log does not keep. This is not journalled, since it follows from the log's holes. */
  forgetAll(offsets: OffsetSet): void {
    this.unacked.deleteAll(offsets);
    if (this.#returned.size === 0) return;
    const returned = offsets.clone();
    returned.keepOnly(this.#returned, Infinity);
    for (const offset of returned) this.#forget(offset, offset + 1);
  }

  /** Like `forgetAll`, for every offset that `kept` lacks. */
  keepOnly(kept: OpenEndedSet): void {
    this.unacked.keepOnly(kept);
    for (const offset of this.#returned) if (!kept.has(offset)) this.#forget(offset, offset + 1);
  }

  /** Marks a message as given back. Only `attempts` are journalled: after a crash every message counts as redelivered. */
  noteReturn(offset: number, attempts?: Attempts): void {
    this.#returned.add(offset);
    if (attempts === undefined) return;
    this.#setAttempts(offset, attempts);
    if (this.#beginChange()) (this.#unsavedAttempts ??= new Set()).add(offset);
  }

  noteMissed(count: number): void {
    this.missed += count;
    if (count > 0) this.#beginChange();
  }

  noteMissedUnlessAcked(offset: number): void {
    this.#missedUnlessAcked.add(offset);
    this.#beginChange();
  }

  /** Decides whether an offset passed to `noteMissedUnlessAcked` was missed. Any other offset is ignored. */
  decideMissed(offset: number, isMissed: boolean): void {
    if (!this.#missedUnlessAcked.delete(offset)) return;
    if (isMissed) this.missed++;
    else this.#beginChange();
  }

  attemptsAt(offset: number): Attempts | undefined {
    return this.#attempts.size === 0 ? undefined : this.#attempts.get(offset);
  }

  isRedelivery(offset: number): boolean {
    return offset < this.#suspectBelow || this.#returned.has(offset);
  }

  /** No message from this offset on counts as redelivered. */
  get redeliveriesEnd(): number {
    return Math.max(this.#suspectBelow, this.#returned.previous(Infinity) + 1);
  }

  /** Deliveries are not journalled, so after a crash any message may have been delivered. */
  suspectAllBelow(end: number): void {
    this.#suspectBelow = Math.max(this.#suspectBelow, end);
  }

  /** Writes what has changed since the last call, for `replayChanges`. */
  readonly takeChanges = (writer: ByteWriter): void => {
    this.#writeAttempts(writer.varint(this.#savedMissed()), this.#unsavedAttempts);
    const acks = this.#earlierAcks;
    for (let i = 0; acks !== undefined && i < acks.length; i += 2)
      writer.varint(acks[i]).varint(acks[i + 1] - acks[i]);
    if (this.#ackedTo > this.#ackedFrom)
      writer.varint(this.#ackedFrom).varint(this.#ackedTo - this.#ackedFrom);
    this.#ackedFrom = this.#ackedTo;
    this.#earlierAcks = this.#unsavedAttempts = undefined;
    this.#isSaved = true;
  };

  replayChanges(reader: ByteReader): void {
    this.missed = reader.varint();
    this.#readAttempts(reader);
    while (!reader.done) {
      const from = reader.varint();
      this.#forget(from, from + reader.varint());
    }
  }

  #setAttempts(offset: number, attempts: Attempts): void {
    if (this.#attempts === NO_ATTEMPTS) this.#attempts = new Map();
    this.#headerBytes += headerBytesOf(attempts) - headerBytesOf(this.#attempts.get(offset));
    this.#attempts.set(offset, attempts);
  }

  #deleteAttempts(offset: number): void {
    this.#headerBytes -= headerBytesOf(this.#attempts.get(offset));
    this.#attempts.delete(offset);
  }

  #savedMissed(): number {
    return this.missed + this.#missedUnlessAcked.size;
  }

  #forget(from: number, to: number): number {
    const returned = this.#returned;
    if (this.#attempts.size > 0) {
      for (let at = returned.next(from); at < to; at = returned.next(at + 1)) this.#deleteAttempts(at);
    }
    returned.deleteRange(from, to);
    return this.unacked.deleteRange(from, to);
  }

  #noteAcked(from: number, to: number): void {
    if (!this.#beginChange()) return;
    if (from !== this.#ackedTo) {
      if (this.#ackedTo > this.#ackedFrom) (this.#earlierAcks ??= []).push(this.#ackedFrom, this.#ackedTo);
      this.#ackedFrom = from;
    }
    this.#ackedTo = to;
  }

  /** Returns whether changes are saved at all. */
  #beginChange(): boolean {
    if (this.#onUnsaved === undefined) return false;
    if (this.#isSaved) this.#onUnsaved(this);
    this.#isSaved = false;
    return true;
  }

  #writeAttempts(writer: ByteWriter, offsets: Iterable<number> | undefined): void {
    if (offsets === undefined) return void writer.varint(0);
    // A closure here would cost an allocation at every save, even with no attempts.
    const unacked = [...offsets].filter(this.#attempts.has.bind(this.#attempts));
    writer.varint(unacked.length);
    for (const offset of unacked) {
      const { returns, failures, retryAt, headers } = this.#attempts.get(offset)!;
      writer.varint(offset);
      // A message with attempts has been returned at least once, so a zero can announce the headers.
      if (headers !== undefined) writer.varint(0).longBytes(headers);
      writer.varint(returns).varint(failures).varint(retryAt);
    }
  }

  #readAttempts(reader: ByteReader): void {
    for (let count = reader.varint(); count > 0; count--) {
      const offset = reader.varint();
      const first = reader.varint();
      const headers = first === 0 ? lastingCopy(reader.longBytes()) : undefined;
      const returns = first || reader.varint();
      const attempts = {
        returns,
        failures: reader.varint(),
        retryAt: reader.varint(),
        ...(headers && { headers }),
      };
      if (!this.unacked.has(offset)) continue;
      this.#returned.add(offset);
      this.#setAttempts(offset, attempts);
    }
  }
}
