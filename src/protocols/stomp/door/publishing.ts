import type { Queue } from '../../../broker/queues/queue.ts';
import type { Frame } from '../codec/frame-reader.ts';
import { messageOf } from '../format/convert.ts';
import { type Destination, parseDestination, replyAddress, TEMP_QUEUE } from '../format/destinations.ts';
import type { ConnectionContext } from './context.ts';
import { invalidHeader, requiredHeader } from './headers.ts';
import { declareQueue } from './queues.ts';
import type { Subscriptions } from './subscriptions.ts';
import type { Transactions } from './transactions.ts';

/** Carries out a connection's SENDs. */
export class Publishing {
  hasPublished = false;
  readonly #context: ConnectionContext;
  readonly #subscriptions: Subscriptions;
  readonly #transactions: Transactions;
  /** Only the first SEND to a queue declares it. */
  readonly #declared = new WeakSet<Queue>();
  #latest: { readonly text: string; readonly destination: Destination } | undefined;

  constructor(context: ConnectionContext, subscriptions: Subscriptions, transactions: Transactions) {
    this.#context = context;
    this.#subscriptions = subscriptions;
    this.#transactions = transactions;
  }

  /** Gives a promise only if a queue must be declared first. */
  send(frame: Frame, now: number): Promise<void> | void {
    if (frame.headers.has('message-id'))
      throw invalidHeader('message-id', "is the broker's to set: use amqp-message-id");
    const destination = this.#destinationOf(requiredHeader(frame, 'destination'));
    if (!this.#isUndeclared(destination) && this.#missingReplyQueue(frame) === undefined)
      return this.#publish(frame, destination, now);
    return this.#declareAndPublish({ ...frame, body: Buffer.from(frame.body) }, destination);
  }

  #destinationOf(text: string): Destination {
    if (this.#latest?.text !== text) this.#latest = { text, destination: parseDestination(text) };
    return this.#latest.destination;
  }

  #isUndeclared({ kind, key }: Destination): boolean {
    if (kind !== 'queue') return false;
    const queue = this.#context.session.vhost.queues.get(key);
    return queue === undefined || !this.#declared.has(queue);
  }

  #missingReplyQueue({ headers }: Frame): string | undefined {
    const replyTo = headers.get('reply-to');
    const isMissing = replyTo?.startsWith(TEMP_QUEUE) && !this.#subscriptions.replyQueueFor(replyTo);
    return isMissing ? replyTo : undefined;
  }

  async #declareAndPublish(frame: Frame, destination: Destination): Promise<void> {
    const { session, connection } = this.#context;
    const tempQueue = this.#missingReplyQueue(frame);
    if (tempQueue !== undefined) await this.#subscriptions.openReplyQueue(tempQueue);
    if (this.#isUndeclared(destination)) {
      // A SEND that will be refused must not leave a queue behind.
      this.#transactions.of(frame);
      session.publisher.admit(messageOf(frame, destination, this.#replyAddressOf(frame)));
      const queue = await declareQueue(session, destination.key, frame);
      await session.vhost.syncedFor(queue);
      this.#declared.add(queue);
    }
    if (!connection.hasBegunClosing) this.#publish(frame, destination, connection.broker.clock.now());
  }

  #publish(frame: Frame, destination: Destination, now: number): void {
    const { session, receipts } = this.#context;
    const receiptId = frame.headers.get('receipt');
    const transaction = this.#transactions.of(frame);
    const message = messageOf(frame, destination, this.#replyAddressOf(frame));
    message.arrivedAt = now;
    const exchange = session.publisher.admit(message);
    this.hasPublished = true;
    if (transaction !== undefined) return transaction.addSend(exchange, message, receiptId);
    session.publisher.route(exchange, message, false, receipts.writes);
    receipts.oweForSend(receiptId);
  }

  #replyAddressOf({ headers }: Frame): string | undefined {
    const replyTo = headers.get('reply-to');
    if (replyTo === undefined) return undefined;
    return replyTo.startsWith(TEMP_QUEUE)
      ? this.#subscriptions.replyQueueFor(replyTo)
      : replyAddress(replyTo);
  }
}
