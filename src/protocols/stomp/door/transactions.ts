import type { ChannelInfo } from '../../../broker/connections.ts';
import type { Exchange } from '../../../broker/topology/exchange.ts';
import { pushTo } from '../../../support/collections/push-to.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import type { AmqpMessage } from '../../amqp091/format/amqp-message.ts';
import type { ClientConsumer, Holder, Verdict } from '../../shared/client-consumer.ts';
import { type Settler, Transaction } from '../../shared/transaction.ts';
import type { UnackedEntry } from '../../shared/unacked.ts';
import type { Head } from '../codec/frame-reader.ts';
import type { ConnectionContext } from './context.ts';
import { StompError } from './errors.ts';
import { requiredHeader } from './headers.ts';
import type { Subscription } from './subscription.ts';

const MOST_TRANSACTIONS = 1000;

/** The SENDs, ACKs and NACKs that name one transaction. */
export class OpenTransaction implements Settler {
  readonly work: Transaction<AmqpMessage>;
  readonly #context: ConnectionContext;
  /** A SEND's receipt promises that its message is safe, so it waits for the commit. */
  readonly #receiptIds: string[] = [];
  readonly #subscriptions = new Map<ClientConsumer | undefined, Subscription>();

  constructor(context: ConnectionContext) {
    this.#context = context;
    this.work = new Transaction(context, this);
  }

  addSend(exchange: Exchange, message: AmqpMessage, receiptId: string | undefined): void {
    this.work.addPublish(exchange, message.ownBytes(), false, receiptId?.length);
    if (receiptId !== undefined) this.#receiptIds.push(ownText(receiptId));
  }

  addAnswers(subscription: Subscription, entries: readonly UnackedEntry<Holder>[], verdict: Verdict): void {
    this.#subscriptions.set(subscription.consumer, subscription);
    for (const entry of entries) this.work.addAnswer(entry, verdict);
  }

  async commit(): Promise<void> {
    const { session, receipts, connection } = this.#context;
    const now = connection.broker.clock.now();
    await this.work.commit(({ exchange, message }, receipt) => {
      message.arrivedAt = now;
      session.publisher.route(exchange, message, false, receipt);
    });
    for (const id of this.#receiptIds) receipts.owe(id);
  }

  settle(holder: Holder, offset: number, verdict: Verdict): void {
    this.#subscriptions.get(holder.consumer)?.settle(holder, offset, verdict);
  }

  restore(entries: readonly UnackedEntry<Holder>[]): void {
    const byConsumer = new Map<ClientConsumer | undefined, UnackedEntry<Holder>[]>();
    for (const entry of entries) pushTo(byConsumer, entry.holder.consumer, entry);
    for (const [consumer, own] of byConsumer) this.#subscriptions.get(consumer)?.restore(own);
  }
}

/** A connection's open transactions, by name. */
export class Transactions {
  readonly #context: ConnectionContext;
  readonly #open = new Map<string, OpenTransaction>();

  constructor(context: ConnectionContext) {
    this.#context = context;
  }

  describe(): Pick<ChannelInfo, 'isTransactional' | 'uncommitted' | 'uncommittedAcks'> {
    const all = Array.from(this.#open.values(), ({ work }) => work);
    return {
      isTransactional: all.length > 0,
      uncommitted: all.reduce((sum, { size }) => sum + size, 0),
      uncommittedAcks: all.reduce((sum, { answerCount }) => sum + answerCount, 0),
    };
  }

  /** The transaction that a frame names, if it names any. */
  of({ headers }: Head): OpenTransaction | undefined {
    const name = headers.get('transaction');
    return name === undefined ? undefined : this.#named(name);
  }

  begin(head: Head): void {
    const name = requiredHeader(head, 'transaction');
    if (this.#open.has(name)) throw new StompError('Bad transaction', `'${name}' has begun already`);
    if (this.#open.size >= MOST_TRANSACTIONS)
      throw preconditionFailed(
        `the connection has reached its limit of ${MOST_TRANSACTIONS} open transactions`,
      );
    this.#open.set(name, new OpenTransaction(this.#context));
  }

  /** A commit that is refused leaves the transaction open, so that closing the connection gives its messages back. */
  async commit(head: Head): Promise<void> {
    const name = requiredHeader(head, 'transaction');
    await this.#named(name).commit();
    this.#open.delete(name);
  }

  abort(head: Head): void {
    const name = requiredHeader(head, 'transaction');
    this.#named(name).work.rollBack();
    this.#open.delete(name);
  }

  abortAll(): void {
    for (const { work } of this.#open.values()) work.rollBack();
    this.#open.clear();
  }

  #named(name: string): OpenTransaction {
    const transaction = this.#open.get(name);
    if (transaction !== undefined) return transaction;
    throw new StompError('Bad transaction', `no transaction '${name}' is open`);
  }
}

/** A slice of a string keeps the whole of that string in memory, which here is the frame's head. */
function ownText(text: string): string {
  return Buffer.from(text).toString();
}
