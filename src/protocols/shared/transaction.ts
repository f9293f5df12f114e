import type { Session } from '../../broker/session.ts';
import type { Exchange } from '../../broker/topology/exchange.ts';
import { SMALL_TRANSACTION_BYTES } from '../../broker/transactions/participant.ts';
import { PendingCommit } from '../../broker/transactions/pending-commit.ts';
import { rolledBack } from '../../broker/transactions/status.ts';
import { Consumer, type ConsumerHandle } from '../../delivery/consumer.ts';
import type { Message } from '../../message/message.ts';
import { Receipt } from '../../storage/log/destination.ts';
import type { Log } from '../../storage/log/log.ts';
import { preconditionFailed, unlessMoved } from '../../support/errors.ts';
import { type Holder, LAPSED, type Verdict } from './client-consumer.ts';
import { type HeldInput, holdBytes } from './input-limits.ts';
import type { UnackedEntry } from './unacked.ts';

/** What keeping a message costs beyond its own bytes. */
const BYTES_PER_PUBLISH = 512;

export interface PendingPublish<Kept extends Message> {
  readonly exchange: Exchange;
  readonly message: Kept;
  readonly isMandatory: boolean;
}

type TransactionContext = HeldInput & { readonly session: Session };

/** A door's side of the deliveries that a transaction has answered. */
export interface Settler {
  settle(holder: Holder, offset: number, verdict: Verdict): void;
  /** The deliveries are unacked again. */
  restore(entries: readonly UnackedEntry<Holder>[]): void;
}

type Answer = UnackedEntry<Holder> & { readonly verdict: Verdict };

/** The publishes and answers that a client has made since its last commit, for a protocol that keeps them on the connection. */
export class Transaction<Kept extends Message> {
  readonly #context: TransactionContext;
  readonly #deliveries: Settler;
  #publishes: PendingPublish<Kept>[] = [];
  #answers: Answer[] = [];
  #heldBytes = 0;

  constructor(context: TransactionContext, deliveries: Settler) {
    this.#context = context;
    this.#deliveries = deliveries;
  }

  get size(): number {
    return this.#publishes.length;
  }

  get answerCount(): number {
    return this.#answers.length;
  }

  /** The message must own its bytes. `doorsBytes` is what the door keeps beside the message. */
  addPublish(exchange: Exchange, message: Kept, isMandatory: boolean, doorsBytes = 0): void {
    const bytes = BYTES_PER_PUBLISH + message.storedSize + doorsBytes;
    holdBytes(this.#context, bytes);
    this.#heldBytes += bytes;
    this.#publishes.push({ exchange, message, isMandatory });
  }

  /** The door has taken the entry from its unacked deliveries. */
  addAnswer(entry: UnackedEntry<Holder>, verdict: Verdict): void {
    this.#answers.push({ ...entry, verdict });
  }

  /** Routes the publishes in this turn, and begins the next transaction. Resolves when all is durable. */
  commit(route: (publish: PendingPublish<Kept>, receipt: Receipt) => void): Promise<void> {
    const [publishes, answers] = [this.#publishes, this.#answers];
    const { rights, vhost } = this.#context.session;
    // The user's rights may have changed since the messages were published.
    for (const { exchange, message } of publishes) {
      if (rights.checkPublish(exchange)) rights.checkKeysOf(message, exchange);
    }
    if (publishes.length > 0) answers.forEach(checkIsSoleAck);
    // Nothing was written while the transaction grew, so no alarm has had the chance to stop its publishes.
    if (this.#heldBytes > Math.max(SMALL_TRANSACTION_BYTES, vhost.space.roomBytes / 2))
      throw preconditionFailed('the node is too low on disk for this transaction');
    const { transactions, placement } = vhost;
    const receipt = transactions.canSpanJournals
      ? new PendingCommit(vhost.name, placement.heldJournal)
      : new Receipt(true);
    for (const publish of publishes) route(publish, receipt);
    this.#reset();
    const answeredLog = logInSoleJournalOf(answers);
    if (receipt instanceof PendingCommit) {
      for (const answer of answers) addAck(receipt, answer);
      // An answer in another journal, even a nack, would make the acks wait for the publishes' sync.
      const acksLater = answeredLog === undefined && receipt.hasSendsAndAcks;
      if (acksLater || !transactions.isAtomicAtOnce(receipt))
        return this.#complete(answers, this.#commitAcross(answers, receipt));
      receipt.storeAtOnce();
    }
    return this.#complete(answers, receipt.take(answeredLog), receipt);
  }

  /** The messages that were answered become unacked again, and are not requeued. */
  rollBack(): void {
    if (this.#answers.length > 0) this.#deliveries.restore(this.#answers);
    this.#reset();
  }

  /** Makes the publishes and the acks together, in whichever journals they are. */
  #commitAcross(answers: readonly Answer[], pending: PendingCommit): Promise<void> {
    const { rights, vhost, connection } = this.#context.session;
    const { id: owner, name: user } = rights.principal;
    return vhost.transactions.commit({ owner, user, protocol: connection!.protocol.name }, pending, () => {
      if (answers.some(({ holder, verdict }) => verdict === 'ack' && holder.handle?.isLost))
        throw preconditionFailed("the node of an acked message's queue has been lost since the delivery");
    });
  }

  /** The answers are given to their consumers once what is `storing` is durable, or else in this turn. */
  async #complete(
    answers: readonly Answer[],
    storing: Promise<unknown> | undefined,
    receipt?: Receipt,
  ): Promise<void> {
    try {
      if (storing !== undefined) await storing;
      if (receipt?.hasRefusals) throw preconditionFailed('partial tx completion');
    } catch (error) {
      for (const { holder, offset } of answers) this.#deliveries.settle(holder, offset, 'requeue');
      throw error;
    }
    const stores = new Set<ConsumerHandle['store']>();
    for (const { holder, offset, verdict } of answers) {
      this.#deliveries.settle(holder, offset, verdict);
      // A commit across journals has made its acks durable.
      if (holder.handle !== undefined && (receipt !== undefined || verdict !== 'ack'))
        stores.add(holder.handle.store);
    }
    // Answers to deliveries from before a move do nothing, so their closed journal cannot fail the commit.
    await Promise.all(Array.from(stores, (store) => store.synced().catch(unlessMoved)));
  }

  #reset(): void {
    this.#context.uncommittedBytes -= this.#heldBytes;
    this.#heldBytes = 0;
    this.#publishes = [];
    this.#answers = [];
  }
}

/** Refuses the ack of a message for which another consumer makes the same publishes. */
function checkIsSoleAck({ holder, offset, verdict }: Answer): void {
  if (verdict !== 'ack') return;
  if (holder === LAPSED)
    throw rolledBack('an acked message had passed its consumer timeout, and is delivered again');
  if (holder.handle instanceof Consumer && holder.handle.subscription.removals.isAckedInTransaction(offset))
    throw rolledBack('an acked message has been acked in another transaction');
}

/** A passing reader's ack is stored nowhere, and so is left out. */
function addAck(pending: PendingCommit, { holder, offset, verdict }: Answer): void {
  const queue = holder.consumer?.info.queue ?? holder.fetchedFrom;
  const subscription = holder.consumer?.request.subscription;
  if (verdict === 'ack' && queue !== undefined && subscription?.isDurable !== false)
    pending.addAck(queue.address, subscription?.name ?? '', offset);
}

/** The log of the first answer, if the logs of all the answers are in one journal on this node. A late answer has no log. */
function logInSoleJournalOf(all: readonly Answer[]): Log | undefined {
  const answers = all.filter(({ holder }) => holder !== LAPSED);
  const first = answers.at(0)?.holder.handle;
  if (!(first instanceof Consumer)) return undefined;
  const { log } = first.subscription;
  return answers.every(({ holder }) => holder.handle?.store === log.store) ? log : undefined;
}
