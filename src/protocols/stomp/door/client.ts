import type { ChannelInfo } from '../../../broker/connections.ts';
import type { Verdict } from '../../shared/client-consumer.ts';
import type { Frame } from '../codec/frame-reader.ts';
import type { ConnectionContext } from './context.ts';
import { StompError } from './errors.ts';
import { booleanHeader } from './headers.ts';
import { Publishing } from './publishing.ts';
import { Subscriptions } from './subscriptions.ts';
import { Transactions } from './transactions.ts';

/** A client that has connected. Passes each frame to the part that carries it out, and owes the frame's receipt. */
export class Client {
  readonly context: ConnectionContext;
  readonly subscriptions: Subscriptions;
  readonly #transactions: Transactions;
  readonly #publishing: Publishing;

  constructor(context: ConnectionContext) {
    this.context = context;
    this.subscriptions = new Subscriptions(context);
    this.#transactions = new Transactions(context);
    this.#publishing = new Publishing(context, this.subscriptions, this.#transactions);
  }

  /** The next frame must wait for any promise that this returns. */
  take(frame: Frame, now: number): Promise<void> | void {
    const { receipts } = this.context;
    const receiptId = frame.headers.get('receipt');
    switch (frame.command) {
      case 'SEND':
        return this.#publishing.send(frame, now);
      case 'ACK':
        this.#answer(frame, 'ack');
        return receipts.owe(receiptId);
      case 'NACK':
        this.#answer(frame, booleanHeader(frame, 'requeue') === false ? 'reject' : 'requeue');
        return receipts.owe(receiptId);
      case 'BEGIN':
        this.#transactions.begin(frame);
        return receipts.owe(receiptId);
      case 'ABORT':
        this.#transactions.abort(frame);
        return receipts.owe(receiptId);
      case 'COMMIT':
        return this.#transactions.commit(frame).then(() => receipts.owe(receiptId));
      case 'SUBSCRIBE':
        return this.subscriptions.subscribe(frame, () => {
          receipts.owe(receiptId);
          receipts.endBatch();
        });
      case 'UNSUBSCRIBE':
        return this.subscriptions.unsubscribe(frame).then(() => receipts.owe(receiptId));
      case 'DISCONNECT':
        return this.#disconnect(receiptId);
      default:
        throw new StompError(
          'Bad command',
          `'${frame.command.slice(0, 100)}' is no command of an open connection`,
        );
    }
  }

  describe(): ChannelInfo {
    const { unconfirmed } = this.context.receipts;
    return {
      number: 0,
      isConfirming: true,
      prefetch: 0,
      sharedPrefetch: 0,
      unconfirmed,
      hasPublished: this.#publishing.hasPublished,
      ...this.#transactions.describe(),
      ...this.subscriptions.describe(),
    };
  }

  release(verdict: Verdict): void {
    this.#transactions.abortAll();
    this.subscriptions.close(verdict);
  }

  #answer(frame: Frame, verdict: Verdict): void {
    const transaction = this.#transactions.of(frame);
    const [subscription, tag] = this.subscriptions.find(frame);
    const entries = subscription.take(tag, verdict);
    if (transaction !== undefined) return transaction.addAnswers(subscription, entries, verdict);
    for (const { holder, offset } of entries) {
      subscription.settle(holder, offset, verdict);
      if (holder.handle !== undefined) this.context.receipts.noteAnswer(holder.handle.store);
    }
  }

  async #disconnect(receiptId: string | undefined): Promise<void> {
    const { receipts, connection } = this.context;
    this.release('fail');
    await receipts.finish(receiptId);
    connection.end();
  }
}
