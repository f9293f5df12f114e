import type { Broker } from '../broker/broker.ts';
import { Queue } from '../broker/queues/queue.ts';
import { Message, MessageFlag } from '../message/message.ts';
import { Receipt } from '../storage/destination.ts';
import { messageSet, type Payload } from '../storage/records.ts';
import { ByteWriter } from '../support/byte-writer.ts';
import { Deferred } from '../support/deferred.ts';
import type { Refusals, Target } from './forwarded.ts';
import { pointAtMessage, writeMessage } from './message-bytes.ts';
import type { Tenure } from './registry.ts';

/** Messages on their way to one journal, which are kept until its owner has answered for them. */
export class Batch {
  readonly sequence: number;
  readonly writer = new ByteWriter();
  readonly sets: (readonly Target[])[] = [];
  /** Resolves when its messages, and those of every batch before it, are durable or refused. */
  readonly done = new Deferred();
  /** To whom it was last sent. */
  sentTo: Tenure | undefined;
  /** It is `settled` once what was refused has been seen to. */
  state: 'unanswered' | 'answered' | 'settled' = 'unanswered';
  readonly #receipts: (Receipt | undefined)[] = [];
  readonly #marks: number[] = [];

  constructor(sequence: number, expectedBytes: number) {
    this.sequence = sequence;
    this.writer.reserve(expectedBytes);
  }

  /** Returns how many bytes it took. */
  add(set: number, payload: Payload, receipt: Receipt | undefined): number {
    this.#receipts.push(receipt);
    this.#marks.push(receipt?.mark ?? 0);
    return writeMessage(this.writer, payload, set);
  }

  /**
   * A publisher that is listening is told of a refusal. Otherwise a message that a full queue turned away goes as it
   * would on one node, and one that had to arrive, or whose queue is down, is held until the queue can take it.
   */
  async settle({ residents }: Broker, journal: string, refusals: Refusals | 'down'): Promise<void> {
    this.state = 'answered';
    const [message, held, bytes] = [new Message(), new Receipt(), this.writer.view()];
    const isAllRefused = typeof refusals === 'string';
    for (let [at, index] = [0, 0]; at < bytes.length && (isAllRefused || refusals.size > 0); index++) {
      const targets = isAllRefused ? this.sets[messageSet(bytes, at)] : (refusals.get(index) ?? []);
      const receipt = this.#receipts[index];
      at = pointAtMessage(message, bytes, at);
      for (const { vhost, inbox } of targets.flatMap(
        (id) => (typeof id === 'number' && residents.at({ journal, id })) || [],
      )) {
        if (receipt?.hearsRefusals) receipt.refuse(this.#marks[index]);
        else if (refusals !== 'down' && inbox instanceof Queue && inbox.deadLettersRefused) continue;
        else if (
          receipt !== undefined ||
          (refusals === 'down' && (message.flags & MessageFlag.transient) === 0)
        )
          vhost.held.hold(
            { reason: 'undelivered', exchange: message.exchange, queue: inbox.name },
            message,
            held,
          );
        else if (refusals === 'down') vhost.totals.discards.refused++;
      }
    }
    await held.take();
    this.state = 'settled';
  }
}
