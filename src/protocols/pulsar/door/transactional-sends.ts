import { lastSequenceOf } from '../../../broker/publishing/deduplication.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Send } from '../../../broker/transactions/operations.ts';
import type { PublishListener } from '../../../broker/transactions/part.ts';
import { describeEnd, isAbort, type TransactionStatus } from '../../../broker/transactions/status.ts';
import type { Joined } from '../../../broker/transactions/transactions.ts';
import { OWN_LOG } from '../../../storage/log/log.ts';
import { describeError, RefusedError } from '../../../support/errors.ts';
import type { CommandBody } from '../codec/commands.ts';
import type { Client } from './client.ts';
import { ServerError } from './errors.ts';
import { checkTakesTransactions, isPassing, transactionIdOf } from './transactions.ts';

/** The id in the receipt of a message that is not stored. */
export const DROPPED = { ledger: -1, entry: -1 };

/** What a send in a transaction needs of its producer. */
export interface TransactionalProducer {
  readonly topic: Topic;
  readonly onPublished: PublishListener;
  isAttached(): boolean;
  /** Closes the producer, whose client then sends again whatever has no receipt. */
  oust(reason: RefusedError): void;
}

/**
 * Stores a message with its transaction, and answers the producer. The next command must wait for any promise that this returns.
 */
export function sendInTransaction(
  client: Client,
  producer: TransactionalProducer,
  request: CommandBody<'send'>,
  send: Send,
): Promise<void> | undefined {
  const { transactions } = client.broker;
  const { producerId, sequenceId, highestSequenceId = 0 } = request;
  const [id, owner] = [transactionIdOf(request), client.connection.principal.id];
  const { queue } = producer.topic;
  const confirm = (messageId: typeof DROPPED): void =>
    client.sendWhenDurable('sendReceipt', { producerId, sequenceId, messageId, highestSequenceId });

  const store = ({ participant, part }: Joined): void => {
    if (!producer.isAttached()) return;
    const { sequence, resendKey } = send;
    const isDuplicate = (name: string): boolean =>
      [lastSequenceOf(queue.log, name), part.lastSequenceOf(queue.log.id, name)].some(
        (last) => sequenceId.toBigInt() <= last,
      );
    client.receipt.add(participant.store);
    if (part.resendKeys.has(resendKey!) || (sequence !== undefined && isDuplicate(sequence.producer)))
      confirm(DROPPED);
    else confirm({ ledger: OWN_LOG, entry: participant.send(part, send, producer.onPublished) });
  };
  // As in Pulsar, a send to a transaction that has timed out gets a receipt, and the commit fails.
  const noteStatus = (status: TransactionStatus | undefined): void => {
    if (status?.state === 'open' || !producer.isAttached()) return;
    if (isAbort(status)) confirm(DROPPED);
    else refuse(client, request, describeEnd(id, status));
  };
  const fail = (error: unknown): Promise<void> => refuseInTransaction(client, producer, request, error);

  try {
    checkTakesTransactions(producer.topic);
    const joined = transactions.findJoined(id, owner, queue.address.journal);
    if (joined === undefined)
      return transactions.join(id, owner, queue.address.journal, store).then(noteStatus, fail);
    store(joined);
    return undefined;
  } catch (error) {
    return fail(error);
  }
}

/** A transaction that lacks a send must not commit, even if its client overlooks the refusal. */
export async function refuseInTransaction(
  client: Client,
  producer: TransactionalProducer,
  request: CommandBody<'send'>,
  error: unknown,
): Promise<void> {
  const { broker, connection } = client;
  try {
    if (isPassing(error)) throw error;
    const reason = describeError(error);
    await broker.transactions.end(transactionIdOf(request), connection.principal.id, false, reason);
    if (producer.isAttached()) refuse(client, request, reason);
  } catch (cause) {
    if (!(cause instanceof RefusedError)) throw cause;
    if (producer.isAttached()) producer.oust(cause);
  }
}

/** After any other code, clients would connect again and repeat the send. */
function refuse(client: Client, { producerId, sequenceId }: CommandBody<'send'>, message: string): void {
  client.sendWhenDurable('sendError', { producerId, sequenceId, error: ServerError.notAllowed, message });
}
