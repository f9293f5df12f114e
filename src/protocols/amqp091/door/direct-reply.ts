import type { Queue } from '../../../broker/queues/queue.ts';
import { generateName, type Session } from '../../../broker/session.ts';
import { REPLY_TO } from '../../shared/direct-reply.ts';
import type { AmqpMessage } from '../format/amqp-message.ts';
import { Property } from '../format/properties.ts';
import { AmqpError } from './errors.ts';

const REPLY_TO_BYTES = Buffer.from(REPLY_TO);

/** A channel's direct reply-to. Behind the well-known name stands a temporary queue with a name of its own. */
export class DirectReply {
  readonly #session: Session;
  #queue: Queue | undefined;

  constructor(session: Session) {
    this.#session = session;
  }

  /** The queue is deleted when the consumer that `consume` starts has ended, or at once if `consume` fails. */
  async open(noAck: boolean, consume: (queue: Queue) => Promise<void>): Promise<void> {
    if (this.#isOpen()) throw new AmqpError('PRECONDITION_FAILED', 'reply consumer already set');
    if (!noAck) throw new AmqpError('PRECONDITION_FAILED', 'reply consumer cannot acknowledge');
    const queue = (this.#queue = await this.#session.declareTemporaryQueue(generateName(`${REPLY_TO}.`)));
    try {
      // A reply may be published on any node as soon as the client has been answered.
      await this.#session.vhost.syncedFor(queue);
      await consume(queue);
    } catch (error) {
      this.#session.vhost.removeQueueSoon(queue);
      throw error;
    }
  }

  /** Puts the queue's own name into a request that asks for a direct reply. */
  address(message: AmqpMessage): AmqpMessage {
    if (!message.properties.raw(Property.replyTo)?.equals(REPLY_TO_BYTES)) return message;
    if (!this.#isOpen()) throw new AmqpError('PRECONDITION_FAILED', 'fast reply consumer does not exist');
    return message.copy({
      properties: message.properties.edited({ [Property.replyTo]: Buffer.from(this.#queue!.name) }),
    });
  }

  #isOpen(): boolean {
    return (this.#queue?.consumerCount ?? 0) > 0;
  }
}
