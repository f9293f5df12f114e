import { messageSpan, type Payload } from '../../storage/log/records.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { type Ack, isSend, type Operation, type Send } from './operations.ts';

/** What keeping an operation costs beyond its own bytes. */
const BYTES_PER_OPERATION = 256;
const BYTES_PER_TARGET = 16;

export type PublishListener = (message: Payload) => void;

/** What one journal has of a transaction. The messages themselves are only in the journal. */
export class Part {
  readonly id: number;
  /** The offsets of the operations in the journal's own log. */
  readonly operations = new OffsetSet();
  /** By the id of each log, how many messages are sent to that log. */
  readonly sent = new Map<number, number>();
  readonly resendKeys = new Set<string>();
  /** By the offset of a send. Listeners do not outlive a restart or a move. */
  readonly listeners = new Map<number, PublishListener>();
  /** By the id of a log that has acks. */
  readonly ackListeners = new Map<number, () => void>();
  bytes = 0;
  /** Set once the coordinator has said that the transaction is open, and whose it is. */
  owner: string | undefined;
  /** The user against whose limit the operations count. It is unknown just after the journal has been opened. */
  chargedTo: string | undefined;
  /** Set from the moment that the part takes no more operations. */
  ending: Promise<void> | undefined;
  /** By a log's id and a producer's name. */
  readonly #sequences = new Map<string, bigint>();
  readonly #acks = new Map<string, Ack>();

  constructor(id: number) {
    this.id = id;
  }

  /** All that is acked, with one element for each cursor. */
  get acks(): Ack[] {
    return [...this.#acks.values()];
  }

  ackedIn(logId: number, cursor: string): OffsetSet {
    const key = `${logId} ${cursor}`;
    if (!this.#acks.has(key)) this.#acks.set(key, { logId, cursor, offsets: new OffsetSet() });
    return this.#acks.get(key)!.offsets;
  }

  /** -1 if the part has no sequence id from that producer. */
  lastSequenceOf(logId: number, producer: string): bigint {
    return this.#sequences.get(`${logId} ${producer}`) ?? -1n;
  }

  add(operation: Operation, offset: number): void {
    this.operations.add(offset);
    this.bytes += sizeOf(operation);
    if (!isSend(operation)) return this.ackedIn(operation.logId, operation.cursor).addAll(operation.offsets);
    const { targets, record, resendKey, sequence } = operation;
    if (resendKey !== undefined) this.resendKeys.add(resendKey);
    for (const logId of targets.filter((target) => typeof target === 'number')) {
      this.sent.set(logId, (this.sent.get(logId) ?? 0) + messageSpan(record, 0));
      if (sequence !== undefined && BigInt(sequence.last) > this.lastSequenceOf(logId, sequence.producer))
        this.#sequences.set(`${logId} ${sequence.producer}`, BigInt(sequence.last));
    }
  }
}

export function sizeOf(operation: Operation): number {
  return BYTES_PER_OPERATION + (isSend(operation) ? operation.record.length + sizeOfTargets(operation) : 0);
}

/** Each send is stored with its own list of targets. The first target is part of any operation's cost. */
export function sizeOfTargets({ targets }: Send): number {
  return BYTES_PER_TARGET * (targets.length - 1);
}
