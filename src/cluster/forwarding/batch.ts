import { deadLetterSettings } from '../../broker/arguments/settings.ts';
import { ReplayReceipt } from '../../broker/held/replay-receipt.ts';
import { ExactlyOnceReceipt } from '../../broker/publishing/exactly-once-receipt.ts';
import { ResendReceipt } from '../../broker/publishing/resend-receipt.ts';
import type { Stamp } from '../../broker/publishing/stamps.ts';
import { Queue } from '../../broker/queues/queue.ts';
import type { LogDirectory, LogDirectoryEntry } from '../../broker/topology/log-directory.ts';
import { MessageViews, writeRecord } from '../../message/formats.ts';
import { type Message, MessageFlag } from '../../message/message.ts';
import { Receipt } from '../../storage/log/destination.ts';
import { messageSet, type Payload, recordSize } from '../../storage/log/records.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { borrowBuffer } from '../../support/bytes/buffer-pool.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import type { Ownership } from '../metadata/registry.ts';
import type { ForwardingHost, ForwardTarget, Refusals } from './forwarded.ts';

const SMALLEST_BUFFER_BYTES = 4 << 10;

/** Messages on their way to one journal. The batch is kept until the journal's owner has answered. */
export class ForwardBatch {
  readonly sequence: number;
  readonly writer = new ByteWriter();
  readonly sets: (readonly ForwardTarget[])[] = [];
  /** The indexes of the messages that this node keeps if they are refused. Most batches have none. */
  mustArrive: Set<number> | undefined;
  /** The indexes of the messages that are being replayed, for which no queue may drop another message. */
  replayed: Set<number> | undefined;
  /** By a message's index. */
  stamps: Map<number, Stamp> | undefined;
  /** Resolves when the messages of this batch and of every earlier batch are durable or refused. */
  readonly done = new Deferred();
  /** The owner to which the batch was last sent. */
  sentTo: Ownership | undefined;
  /** An answered batch is `settled` once its refused messages have been nacked, held or counted. */
  state: 'unanswered' | 'answered' | 'settled' = 'unanswered';
  readonly #receipts: (Receipt | undefined)[] = [];
  readonly #marks: number[] = [];

  constructor(sequence: number, expectedBytes: number) {
    this.sequence = sequence;
    this.writer.buffer = borrowBuffer(Math.max(expectedBytes, SMALLEST_BUFFER_BYTES));
  }

  /** Returns the size of the message's record. */
  add(set: number, payload: Payload, receipt: Receipt | undefined): number {
    if (receipt?.mustArrive) {
      (this.mustArrive ??= new Set()).add(this.#receipts.length);
      if (isLossless(receipt)) (this.replayed ??= new Set()).add(this.#receipts.length);
    }
    if (receipt instanceof ExactlyOnceReceipt && receipt.stamp !== undefined)
      (this.stamps ??= new Map()).set(this.#receipts.length, receipt.stamp);
    this.#receipts.push(receipt);
    this.#marks.push(receipt?.mark ?? 0);
    return writeRecord(this.writer, payload, set);
  }

  /** Call this when no more messages will be added. */
  close(): void {
    for (const index of this.mustArrive ?? []) this.#receipts[index]!.isUnderWay = true;
  }

  /** Handles the refused messages. If the journal's home node is down, every message counts as refused. */
  async settle(
    logDirectory: LogDirectory<ForwardingHost>,
    journal: string,
    refusals: Refusals | 'down',
  ): Promise<void> {
    this.state = 'answered';
    const [views, holding, bytes] = [new MessageViews(), new Receipt(), this.writer.view()];
    const isDown = refusals === 'down';
    let [at, index] = [0, 0];
    for (const [from, to, logs] of isDown ? [[0, this.#receipts.length, undefined] as const] : refusals) {
      for (; index < to; index++) {
        const targets = index < from ? [] : (logs ?? this.sets[messageSet(bytes, at)]);
        const message = views.read(bytes, at);
        at += recordSize(bytes, at);
        for (const id of targets) {
          const entry = typeof id === 'number' ? logDirectory.at({ journal, id }) : undefined;
          if (entry !== undefined) this.#turnAway(index, message, entry, isDown, holding);
        }
      }
    }
    await holding.take();
    this.state = 'settled';
  }

  /**
   * A publisher that uses confirms gets a nack. Otherwise a message that a full queue refused is treated as on a single
   * node, and a message that had to arrive, or whose queue is down, is held until the queue can take it.
   */
  #turnAway(
    index: number,
    message: Message,
    { vhost, inbox }: LogDirectoryEntry<ForwardingHost>,
    isDown: boolean,
    holding: Receipt,
  ): void {
    const receipt = this.#receipts[index];
    if (receipt instanceof ReplayReceipt && receipt.noteFull(inbox.name, this.#marks[index])) return;
    const isPersistent = (message.flags & MessageFlag.transient) === 0;
    const wasDeadLettered =
      !isDown &&
      !this.mustArrive?.has(index) &&
      inbox instanceof Queue &&
      inbox.deadLettersRefused &&
      deadLetterSettings(inbox.settings).exchange !== undefined;
    if (receipt instanceof ResendReceipt) receipt.noteRefusal(inbox.name, this.#marks[index]);
    if (receipt?.hearsRefusals) receipt.refuse(this.#marks[index]);
    else if (receipt === undefined ? isDown && isPersistent : !wasDeadLettered) {
      const [exchange, variant] = [message.exchange, isLossless(receipt) ? 'replayed' : undefined] as const;
      vhost.held.hold({ reason: 'undelivered', exchange, queue: inbox.name, variant }, message, holding);
    } else if (isDown) vhost.totals.discards.refused++;
  }
}

function isLossless(receipt: Receipt | undefined): boolean {
  return receipt instanceof ReplayReceipt && receipt.isLossless;
}
