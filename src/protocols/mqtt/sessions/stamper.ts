import type { Stamp } from '../../../broker/publishing/stamps.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';

/** A connection cannot have more unrecorded messages than there are packet ids. */
const MOST_UNRECORDED = 0x10000;

/**
 * Stamps one connection's QoS 2 messages. In a cluster a message is stored before its packet id, and a node may be lost
 * between the two. The stamps let the message's journals recognize the resend.
 */
export class Stamper {
  /** The sequence number of the next stamp. */
  next: number;
  /** The session's durable packet ids cover this connection's sequence numbers below this one. */
  recordedBelow: number;
  readonly #publisher: string;
  readonly #inDoubt: Stamp['inDoubt'];
  readonly #usedIds = new OffsetSet();

  /** `recordedBelow` is what the session has stored. The time puts this connection past any that stored nothing. */
  constructor(publisher: string, recordedBelow: number, now: number) {
    this.next = this.recordedBelow = Math.max(recordedBelow + MOST_UNRECORDED, 1000 * Math.floor(now));
    this.#publisher = publisher;
    this.#inDoubt = [recordedBelow, this.next];
  }

  stamp(id: number): Stamp {
    const mayBeResend = !this.#usedIds.has(id);
    const { recordedBelow } = this;
    this.noteUsed(id);
    return {
      publisher: this.#publisher,
      id,
      sequence: this.next++,
      mayBeResend,
      inDoubt: this.#inDoubt,
      recordedBelow,
    };
  }

  /** The next message with this id is a new one. */
  noteUsed(id: number): void {
    this.#usedIds.add(id);
  }
}
