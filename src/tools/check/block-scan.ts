// Finds the messages in a block that has lost some of its bytes.
import {
  beginsBlock,
  endOfRecord,
  messageSet,
  messageSpan,
  readSet,
  RECORD_HEADER_SIZE,
  recordSize,
  recordType,
  RecordType,
} from '../../storage/log/records.ts';
import { MalformedError } from '../../support/errors.ts';
import type { ScannedExtent } from './journal-scan.ts';

/** A message record that is sound, or of which only the header can be made out. */
export interface FoundMessage {
  /** Empty if the message's set is lost. */
  readonly logIds: readonly number[];
  readonly span: number;
  readonly size: number;
  /** Set only if the record is sound. */
  readonly record: Buffer | undefined;
  readonly isSetSound: boolean;
}

type Sets = Map<number, { readonly logIds: readonly number[]; readonly isSound: boolean }>;

export function* recordsOf(bytes: Buffer): Generator<Buffer> {
  for (let at = 0; at < bytes.length;) yield bytes.subarray(at, (at = endOfRecord(bytes, at, bytes.length)));
}

export function isSideBlock({ isSound, bytes }: ScannedExtent): boolean {
  return isSound && recordType(bytes!, 0) === RecordType.sideBlock;
}

export function isCheckpoint(piece: ScannedExtent): boolean {
  return isSideBlock(piece) && recordSize(piece.bytes!, 0) > RECORD_HEADER_SIZE;
}

/**
 * A message stores no offset, but takes the next offset of each of its logs. So the messages are grouped in sequences:
 * within a sequence offsets can be counted off, and between sequences any number of messages may be missing.
 */
export class BlockScan {
  readonly sequences: FoundMessage[][] = [[]];
  /** Sound messages whose set is lost. */
  readonly withoutSet: FoundMessage[] = [];
  /** Sound records about cursors and notes. */
  readonly others: Buffer[] = [];
  readonly #isOneBlock: boolean;
  #sets: Sets = new Map();

  /** Unless the pieces are known to be of one block, a set's number means nothing after a gap. */
  constructor(isOneBlock: boolean) {
    this.#isOneBlock = isOneBlock;
  }

  /** Most damage is in a body, and leaves the records' headers lined up. With `usesOutlines`, such records are counted. */
  add({ bytes, isSound }: ScannedExtent, usesOutlines: boolean): void {
    if (isSound) return this.#read(bytes!, true);
    if (usesOutlines && bytes !== undefined && this.#hasOutline(bytes)) return this.#read(bytes, false);
    this.sequences.push([]);
    if (!this.#isOneBlock) this.#sets.clear();
  }

  #hasOutline(bytes: Buffer): boolean {
    const trial = new BlockScan(this.#isOneBlock);
    trial.#sets = new Map(this.#sets);
    try {
      trial.#read(bytes, false);
    } catch (error) {
      if (error instanceof MalformedError) return false;
      throw error;
    }
    return trial.sequences.length === 1;
  }

  #read(bytes: Buffer, isSound: boolean): void {
    let newSet: number[] | undefined;
    let isFirst = true;
    for (const record of recordsOf(bytes)) {
      const type = recordType(record, 0);
      const isEmpty = record.length === RECORD_HEADER_SIZE;
      const mayBeginBlock =
        type === RecordType.block || ((isSound || this.#isOneBlock) && beginsBlock(record));
      if (isFirst && isEmpty && mayBeginBlock) this.#sets.clear();
      else if (type === RecordType.message) {
        // A set comes just before its first message, so that message gives the set's number.
        if (newSet !== undefined) this.#sets.set(messageSet(record, 0), { logIds: newSet, isSound });
        this.#addMessage(record, isSound);
      } else if (isEmpty || !isPartOfBlock(type))
        throw new MalformedError(`a record of type ${type} is out of place`);
      else if (isSound && type !== RecordType.set) this.others.push(record);
      newSet = type === RecordType.set ? readSet(record, 0) : undefined;
      isFirst = false;
    }
  }

  #addMessage(record: Buffer, isSound: boolean): void {
    const set = this.#sets.get(messageSet(record, 0));
    const message = {
      logIds: set?.logIds ?? [],
      span: messageSpan(record, 0),
      size: record.length,
      record: isSound ? Buffer.from(record) : undefined,
      isSetSound: set?.isSound ?? false,
    };
    if (set !== undefined && message.span > 0) this.sequences.at(-1)!.push(message);
    else {
      if (isSound) this.withoutSet.push(message);
      this.sequences.push([]);
    }
  }
}

function isPartOfBlock(type: number): boolean {
  return type > RecordType.sideBlock && Object.values<number>(RecordType).includes(type);
}
