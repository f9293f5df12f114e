// Consumers. Each settles its messages in order, and a little late, so that every fault finds some unacked.
import { nextBeat } from './beat.js';
import { idIn } from './bodies.js';

const PREFETCH = 200;
/** A reader that comes back reads some offsets again, which shows whether they have changed. */
const REREAD = 20;

/** Resolves when the consumer has first subscribed. */
export function consume(history, link, { lane, isReplicated }, subscription) {
  const { name, isReader, isLate, isOutput, rejects, roams } = subscription;
  let lastOffset = 0;
  let onSubscribed;
  void link.keepChannel({ name: `${lane}/${name}`, isReplicated, roams }, async (channel, session, ended) => {
    const from = isReader ? Math.max(0, lastOffset - REREAD) : undefined;
    const unsettled = [];
    const settle = () => {
      for (const { id, delivery } of unsettled.splice(0)) {
        history.record('ack', { id, subscription: name, session });
        if (rejects) delivery.reject();
        else delivery.ack?.();
      }
    };
    const receive = (delivery) => {
      const { body, redelivered } = delivery;
      const id = idIn(body);
      const offset = isOutput ? undefined : delivery.offset;
      history.record('deliver', { lane, id, subscription: name, session, offset, redelivered, from });
      lastOffset = offset;
      unsettled.push({ id, delivery });
      // A client that acks by itself is about to.
      if (delivery.ack === undefined) settle();
    };
    const options = {
      prefetch: isLate ? 10 * PREFETCH : PREFETCH,
      arguments: isReader ? { 'x-stream-offset': from } : subscription.arguments,
    };
    await channel.consume(subscription, options, receive);
    onSubscribed();
    for (; !ended.aborted; await nextBeat()) settle();
  });
  return new Promise((resolve) => (onSubscribed = resolve));
}

/** Looks for each queue that was declared during the run, and takes its message. */
export async function visit(history, connection, queues) {
  let channel;
  for (const queue of queues) {
    channel ??= (await connection.createChannel()).on('error', () => {});
    const deliver = (lane, subscription, id) =>
      history.record('deliver', { lane, id, subscription, session: 'visitor' });
    try {
      const message = await channel.get(queue, { noAck: true });
      deliver('declares', 'exists', queue);
      if (message) deliver('bound', 'bound', idIn(message.content));
    } catch (error) {
      if (error.code !== 404) throw error;
      channel = undefined;
    }
  }
}
