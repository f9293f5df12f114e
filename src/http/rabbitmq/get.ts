import { z } from 'zod';
import type { Queue } from '../../broker/queues/queue.ts';
import type { Session } from '../../broker/session.ts';
import type { ConsumerHandle, Recipient } from '../../delivery/consumer.ts';
import { browse } from '../../delivery/reading/browse.ts';
import type { Message } from '../../message/message.ts';
import { toAmqp } from '../../protocols/amqp091/format/convert.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { MovedError, unlessMoved } from '../../support/errors.ts';
import { readBody } from '../body.ts';
import { found } from '../errors.ts';
import { integerShape } from '../fields.ts';
import { messageToJson, MOST_PAYLOAD_BYTES } from '../message-json.ts';
import { onQueueNode } from '../owners.ts';
import { ITEM_STEPS, streamJson } from '../stream-text.ts';
import { managed } from '../vhost-scope.ts';
import type { ManagementApi } from './api.ts';

const MOST_MESSAGES = 50_000;

const Body = z.object({
  count: integerShape.pipe(z.number().min(0)),
  ackmode: z.enum(['ack_requeue_true', 'reject_requeue_true', 'ack_requeue_false', 'reject_requeue_false']),
  encoding: z.enum(['auto', 'base64']),
  truncate: integerShape.pipe(z.number().min(0)).optional(),
});

/** The messages of one answer. */
class MessageBatch {
  readonly items: object[] = [];
  readonly #request: z.infer<typeof Body>;
  #bytes = 0;

  constructor(request: z.infer<typeof Body>) {
    this.#request = request;
  }

  get hasRoom(): boolean {
    return (
      this.items.length < Math.min(this.#request.count, MOST_MESSAGES) && this.#bytes < MOST_PAYLOAD_BYTES
    );
  }

  add(stored: Message, redelivered: boolean, remaining: number): void {
    const message = toAmqp(stored);
    const json = messageToJson(message, this.#request.encoding, this.#request.truncate);
    // Erlang writes an empty table as an array, and clients have come to expect it.
    const properties = Object.keys(json.properties).length === 0 ? [] : json.properties;
    this.items.push({ ...json, properties, redelivered, message_count: Math.max(0, remaining) });
    this.#bytes += json.payload.length + message.properties.size;
  }
}

export function addGetRoute({ routes, broker }: ManagementApi): void {
  routes.post('/queues/:vhost/:name/get', onQueueNode, async (c) => {
    const request = await readBody(c, Body);
    const session = managed.session(c);
    const queue = session.queue(found(session.vhost.queues.get(c.req.param('name'))).name, 'read');
    const [batch, pacer] = [new MessageBatch(request), new Pacer(broker.clock)];
    await queue.refresh();
    if (request.ackmode.endsWith('requeue_true')) await peek(queue, batch);
    else await take(session, queue, batch, request.ackmode === 'ack_requeue_false' ? 'ack' : 'reject', pacer);
    if (batch.items.length === 0) c.var.audit.operations = [];
    c.var.audit.noteResult({ messages: batch.items.length });
    return streamJson(c, batch.items, (item) => item, pacer);
  });
}

/** RabbitMQ takes messages and requeues them. Reading the log instead keeps their order and delivery counts. */
async function peek(queue: Queue, batch: MessageBatch): Promise<void> {
  const { log } = queue;
  const subscription = queue.type === 'stream' ? undefined : queue.subscriptions[0];
  await browse(log, 0, (message, offset) => {
    if (batch.hasRoom && subscription?.isReady(offset) !== false) {
      const redelivered = subscription?.cursor.isRedelivery(offset) ?? false;
      batch.add(message, redelivered, queue.messageCount - batch.items.length - 1);
    }
    return batch.hasRoom;
  });
}

async function take(
  session: Session,
  queue: Queue,
  batch: MessageBatch,
  verdict: 'ack' | 'reject',
  pacer: Pacer,
): Promise<void> {
  const held: [ConsumerHandle, offset: number][] = [];
  const recipient: Recipient = {
    hasRoom: () => true,
    deliver: (consumer, delivery) => {
      const { message, offset, redelivered } = delivery;
      if (session.vhost.isTracing) session.events.traceDelivery(queue, delivery);
      held.push([consumer, offset]);
      batch.add(message, redelivered, queue.messageCount);
    },
    cancelled: () => {},
  };
  try {
    while (batch.hasRoom && (await queue.get(false, recipient)))
      if (pacer.step(ITEM_STEPS)) await pacer.pause();
    // The messages can no longer be settled here, and the queue's next owner has them all.
    if (queue.hasMoved) throw new MovedError(queue.description);
  } catch (error) {
    for (const [consumer, offset] of held) consumer.requeue(offset, false);
    throw error;
  }
  for (const [consumer, offset] of held) consumer[verdict](offset);
  // The messages are gone now, so the client must have them even if the queue moves.
  await queue.refresh().catch(unlessMoved);
  await held.at(-1)?.[0].store.synced().catch(unlessMoved);
}
