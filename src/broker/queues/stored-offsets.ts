import { Cursor } from '../../storage/log/cursor.ts';
import type { Log } from '../../storage/log/log.ts';
import { OpenEndedSet } from '../../support/collections/open-ended-set.ts';
import { checkRoom } from '../limits.ts';

/** A log never forgets a note whose name begins with U+0001. */
const NOTE_PREFIX = '\x01offset ';

/**
 * The places that a stream's readers have stored under their names. Each is the last offset that its reader has handled.
 * Unlike a subscription's cursor, a stored offset is given back exactly as it was stored, and holds no message back.
 */
export class StoredOffsets {
  readonly #log: Log;
  readonly #description: string;
  readonly #offsets = new Map<string, bigint>();

  constructor(log: Log, description: string) {
    this.#log = log;
    this.#description = description;
    for (const [name, value] of log.notes)
      if (name.startsWith(NOTE_PREFIX)) this.#offsets.set(name.slice(NOTE_PREFIX.length), BigInt(value));
  }

  get all(): ReadonlyMap<string, bigint> {
    return this.#offsets;
  }

  /** For each name, what a reader that resumed from the stored offset would have to read, and would have missed. */
  get cursors(): Cursor[] {
    return Array.from(this.#offsets, ([name, offset]) => this.#cursorAfter(name, offset));
  }

  /** Like `cursors`, for the lowest offset alone. Each cursor is a copy of a compacted stream's holes. */
  get slowest(): Cursor | undefined {
    let lowest: [name: string, offset: bigint] | undefined;
    for (const entry of this.#offsets) if (lowest === undefined || entry[1] < lowest[1]) lowest = entry;
    return lowest && this.#cursorAfter(...lowest);
  }

  /**
   * A reader does not hear that `set` has refused its offset, so a name for which there is no room is refused here too.
   * Told that it has no offset, the reader would begin anew, and skip or repeat messages.
   */
  get(name: string): bigint | undefined {
    this.#checkRoomFor(name);
    return this.#offsets.get(name);
  }

  set(name: string, offset: bigint): void {
    this.#checkRoomFor(name);
    this.#offsets.set(name, offset);
    this.#log.setNoteLater(NOTE_PREFIX + name, String(offset));
  }

  /** Returns whether there was an offset. */
  delete(name: string): boolean {
    if (!this.#offsets.delete(name)) return false;
    this.#log.setNoteLater(NOTE_PREFIX + name, undefined);
    return true;
  }

  #checkRoomFor(name: string): void {
    if (!this.#offsets.has(name)) checkRoom('storedOffsets', this.#offsets.size, this.#description);
  }

  #cursorAfter(name: string, offset: bigint): Cursor {
    const { retained, start, end } = this.#log;
    const next = Math.min(Number(offset) + 1, end);
    const cursor = new Cursor(name, new OpenEndedSet(next));
    cursor.keepOnly(retained.unacked);
    cursor.noteMissed(Math.max(0, start - next));
    return cursor;
  }
}
