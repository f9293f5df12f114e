// Deduplication for a publisher that numbers its messages with ids which it uses again, and whose record of those ids is in
// another journal than the messages. Each journal notes the ids that it has stored, until that record is known to be durable.
import type { LogStore } from '../../storage/log/log-store.ts';
import { type Log, OWN_LOG } from '../../storage/log/log.ts';

/** Goes with a message to each of its journals. */
export interface Stamp {
  readonly publisher: string;
  readonly id: number;
  /** Rises with each message of the publisher, from connection to connection. */
  readonly sequence: number;
  /** Only the first use of an id on a connection can be a resend. */
  readonly mayBeResend: boolean;
  /** The range of the sequence numbers that earlier connections may have stored without recording their ids. */
  readonly inDoubt: readonly [from: number, to: number];
  /** The publisher's record covers this connection's sequence numbers below this one. */
  readonly recordedBelow: number;
}

/** What one journal has stored of stamped messages. Use an instance within one turn, and `save` it in that turn. */
export class StoredStamps {
  readonly #log: Log;
  /** By publisher: the latest stamp, and each id's sequence number. */
  readonly #publishers = new Map<string, { latest: Stamp; readonly sequences: Map<number, number> }>();

  constructor(store: LogStore) {
    this.#log = store.logs.get(OWN_LOG) ?? store.resumeLog(OWN_LOG, 'all');
  }

  /** Whether an earlier connection has stored the message. */
  has(stamp: Stamp): boolean {
    return stamp.mayBeResend && (this.#sequencesFor(stamp).get(stamp.id) ?? -1) >= stamp.inDoubt[0];
  }

  /** Call this for a resend too, and not for a message that was refused. */
  add(stamp: Stamp): void {
    this.#sequencesFor(stamp).set(stamp.id, stamp.sequence);
  }

  save(): void {
    for (const [publisher, { latest, sequences }] of this.#publishers) {
      const [from, to] = latest.inDoubt;
      const needed = [...sequences].filter(
        ([, sequence]) => sequence >= latest.recordedBelow || (sequence >= from && sequence < to),
      );
      this.#log.setNote(publisher, JSON.stringify(needed));
    }
  }

  #sequencesFor(stamp: Stamp): Map<number, number> {
    const { publisher } = stamp;
    const sequences =
      this.#publishers.get(publisher)?.sequences ??
      new Map(JSON.parse(this.#log.note(publisher) ?? '[]') as [number, number][]);
    this.#publishers.set(publisher, { latest: stamp, sequences });
    return sequences;
  }
}
