// An ordinary ack of an id that is in doubt may settle too little, since the rest comes again. In a transaction that
// would process a message twice, so such an ack is refused as a conflict, and the client aborts.

import { addDistinct } from '../../../broker/transactions/participant.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { CommandBody, MessageId } from '../codec/commands.ts';
import { ackedOffsets } from '../format/ack-sets.ts';
import { endOfEntry } from '../topics/positions.ts';
import { acksByIndexInTransactions, acksPartsOfBatches } from './client-abilities.ts';
import type { Client } from './client.ts';
import { errorFieldsOf, PulsarError, ServerError, unsupported } from './errors.ts';
import { stepsFor, type Subscriber } from './subscriber.ts';
import { checkTakesTransactions, endedError, transactionIdOf } from './transactions.ts';

/** Never rejects. The messages leave the consumer: they wait for the transaction's end or, if it refuses them, come again. */
export async function ackInTransaction(
  client: Client,
  subscriber: Subscriber,
  request: CommandBody<'ack'>,
): Promise<void> {
  const { consumerId, requestId, leastBits, mostBits } = request;
  const taken = new OffsetSet();
  let failure;
  try {
    await storeAcks(client, subscriber, request, taken);
    client.receipt.add(subscriber.topic.queue.log.store);
  } catch (error) {
    const isConflict = error instanceof RefusedError && error.refusal === 'in-use';
    failure = errorFieldsOf(isConflict ? conflict(error.message) : error);
  }
  for (const offset of taken) subscriber.consumer.requeue(offset, false);
  if (failure === undefined) subscriber.outflow.acked.add(taken.size, 0, client.broker.clock.now());
  if (requestId !== undefined)
    client.sendWhenDurable('ackAnswer', { consumerId, requestId, leastBits, mostBits, ...failure });
}

async function storeAcks(
  { broker, connection, pacer }: Client,
  subscriber: Subscriber,
  request: CommandBody<'ack'>,
  taken: OffsetSet,
): Promise<void> {
  const { topic, consumer, details } = subscriber;
  const { log, cursor, removals } = consumer.subscription;
  const isCumulative = request.isCumulative === true;
  checkTakesTransactions(topic);
  if (!cursor.isDurable) throw unsupported('transactions on a subscription that is not durable');
  const ids = isCumulative ? request.messageIds.slice(-1) : request.messageIds;
  const isOneMessage = ({ ackSet }: MessageId): boolean =>
    ackSet.length === 0 && !isCumulative && acksByIndexInTransactions(details.clientVersion);
  // Every id's messages are taken before any id is refused, so that a refusal gives all of them back.
  const heldByIds: number[][] = [];
  for (const id of ids) {
    const isKnown = isOfTopic(subscriber, id);
    if (isKnown && isCumulative) subscriber.takeBelow(id.entry.toNumber(), (offset) => taken.add(offset));
    const held = isKnown ? subscriber.takeHeld(id, isOneMessage(id)) : [];
    for (const offset of held) taken.add(offset);
    heldByIds.push(held);
    if (pacer.step(stepsFor(id, false))) await pacer.pause();
  }
  if (isCumulative && subscriber.staleCopies?.delete(subscriber.clientKey))
    throw conflict('the ack may cover messages from an earlier delivery: abort, and ask for redelivery');
  const offsets = new OffsetSet();
  for (const [index, id] of ids.entries()) {
    if (!isOfTopic(subscriber, id)) throw conflict('the id is not that of a message of this topic');
    let named = heldByIds[index];
    if (named.length === 0) {
      named = isOneMessage(id) ? [id.entry.toNumber()] : await offsetsOf(subscriber, id);
      if (pacer.step(stepsFor(id, true) + named.length)) await pacer.pause();
    }
    // Only the last message of a cumulative ack must still be free, since the transaction may have acked earlier ones.
    addDistinct(offsets, isCumulative ? named.slice(-1) : named);
  }
  const below = isCumulative && offsets.size > 0 ? offsets.first() : 0;
  const id = transactionIdOf(request);
  const status = await broker.transactions.join(
    id,
    connection.principal.id,
    topic.queue.address.journal,
    ({ participant, part }) => {
      for (const offset of isCumulative ? taken : [])
        if (removals.isAckedInTransaction(offset))
          throw conflict('the ack covers a message that a transaction has acked since its delivery');
      participant.ack(part, { logId: log.id, cursor: cursor.name, offsets }, below);
      part.ackListeners.set(log.id, () => topic.announceEnd());
    },
  );
  if (status?.state !== 'open') throw endedError(id, status);
}

/** An entry id has 64 bits, and an `OffsetSet` cannot count past a safe integer. */
function isOfTopic(subscriber: Subscriber, id: MessageId): boolean {
  const { log } = subscriber.topic.queue;
  const entry = id.entry.toNumber();
  return (id.ledger.toNumber() === log.id || subscriber.isApart(id)) && entry >= 0 && entry < log.end;
}

/** For an id whose messages the consumer does not hold, as after it has connected again. */
async function offsetsOf(subscriber: Subscriber, { entry: wireEntry, ackSet }: MessageId): Promise<number[]> {
  const entry = wireEntry.toNumber();
  const span = ((await endOfEntry(subscriber.topic.queue.log, entry)) ?? entry + 1) - entry;
  const isPart = ackSet.some((word) => !word.isZero());
  // On Key_Shared some clients get batches that were put together for them, and a batch's first message may come alone.
  const isRenumbered =
    subscriber.type === 'Key_Shared' && !acksPartsOfBatches(subscriber.details.clientVersion);
  if (isPart ? isRenumbered : subscriber.isShared && span > 1)
    throw conflict('the message was delivered before the consumer last connected, or has been acked');
  if (span === 1 && isPart) throw unsupported('an ack of part of an encrypted batch in a transaction');
  if (ackSet.length === 0 && subscriber.getsSingly(entry, span)) return [entry];
  return [...ackedOffsets(ackSet, entry, entry + span)];
}

function conflict(reason: string): PulsarError {
  return new PulsarError(ServerError.transactionConflict, reason);
}
