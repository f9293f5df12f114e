import { Receipt } from '../../../storage/log/destination.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import { encode } from '../codec/performatives.ts';
import { Value } from '../codec/value.ts';
import type { SessionContext } from './context.ts';
import { Amqp10Error } from './errors.ts';

const QUEUE_IS_FULL = encode('rejected', {
  error: new Amqp10Error('resource-limit-exceeded', 'a queue has reached its maximum length').toValue(
    Value.record({ reason: Value.symbol('maxlen') }),
  ),
});

/** The outcomes of one link's messages. A run of messages that are safe costs one frame, and a batch one promise. */
export class Confirms {
  /** Set its mark to the delivery id, pass it with the publish, and then call `add`. */
  readonly receipt = new Receipt(true);
  unconfirmed = 0;
  readonly #session: SessionContext;
  readonly #batches: ConfirmQueue;
  /** The first and the last id of each run in the open batch. */
  #runs: number[] = [];
  #batched = 0;

  constructor(session: SessionContext) {
    this.#session = session;
    this.#batches = new ConfirmQueue(session.writer.outbox, (error) => session.fail(error));
  }

  add(id: number): void {
    const runs = this.#runs;
    if (runs.length > 0 && runs[runs.length - 1] === id - 1) runs[runs.length - 1] = id;
    else runs.push(id, id);
    this.#batched++;
    this.unconfirmed++;
  }

  /** For a message that was not stored, and so has nothing to wait for. */
  settleNow(id: number, state: Value): void {
    this.#session.writer.frame('disposition', { isReceiver: true, first: id, settled: true, state });
  }

  /** `afterwards` is called once every outcome so far has been sent. */
  endBatch(afterwards?: () => void): void {
    const [runs, count] = [this.#runs, this.#batched];
    if (count === 0 && afterwards === undefined) return;
    const { intake } = this.#session.context.host.publisher;
    this.#runs = [];
    this.#batched = 0;
    intake.publish_confirm += count;
    this.#batches.add(this.receipt, () => {
      for (let at = 0; at < runs.length; at += 2) this.#send(runs[at], runs[at + 1]);
      this.unconfirmed -= count;
      intake.confirm += count;
      afterwards?.();
    });
  }

  /** Drops the outcomes that have not been sent. */
  close(): void {
    this.#batches.clear();
    this.#runs = [];
    this.#batched = this.unconfirmed = 0;
  }

  #send(first: number, last: number): void {
    const { writer } = this.#session;
    for (let id = first; id <= last && this.receipt.hasRefusals; id++) {
      if (!this.receipt.wasRefused(id)) continue;
      if (id > first) writer.accept(first, id - 1);
      this.settleNow(id, QUEUE_IS_FULL);
      first = id + 1;
    }
    if (first <= last) writer.accept(first, last);
  }
}
