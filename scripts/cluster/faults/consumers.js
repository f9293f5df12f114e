// AMQP consumers. Each settles its messages in order, and a little late, so that every fault finds some unacked.
import { nextBeat } from './beat.js';
import { idIn } from './bodies.js';

const PREFETCH = 200;
/** A reader that comes back reads some offsets again, which shows whether they have changed. */
const REREAD = 20;

export function consume(history, link, { lane, isReplicated }, subscription) {
  const { name, queue, isReader, isLate, isOutput, rejects } = subscription;
  let lastOffset = 0;
  void link.keepChannel({ name: `${lane}/${name}`, isReplicated }, async (channel, session, ended) => {
    const from = isReader ? Math.max(0, lastOffset - REREAD) : undefined;
    const unsettled = [];
    const settle = () => {
      for (const { id, message } of unsettled.splice(0)) {
        history.record('ack', { id, subscription: name, session });
        if (rejects) channel.reject(message, false);
        else channel.ack(message);
      }
    };
    const receive = (message) => {
      if (message === null) return;
      const id = idIn(message.content);
      const offset = isOutput ? undefined : message.properties.headers?.['x-stream-offset'];
      const { redelivered } = message.fields;
      history.record('deliver', { lane, id, subscription: name, session, offset, redelivered, from });
      lastOffset = offset;
      unsettled.push({ id, message });
    };
    await channel.prefetch(isLate ? 10 * PREFETCH : PREFETCH);
    await channel.consume(queue, receive, {
      consumerTag: link.machine,
      arguments: isReader ? { 'x-stream-offset': from } : subscription.arguments,
    });
    for (; !ended.aborted; await nextBeat()) settle();
  });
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
