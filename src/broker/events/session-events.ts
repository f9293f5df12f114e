import type { Delivery } from '../../delivery/consumer.ts';
import type { Message } from '../../message/message.ts';
import { actorOf, type Connection, nameOf } from '../connections.ts';
import type { Queue } from '../queues/queue.ts';
import type { Operation, Fields } from './actions.ts';
import type { Cascade } from './cascade.ts';
import type { Actor, Events, TracedClient } from './events.ts';

/** Reports a session's operations and messages, with the session's user and virtual host. */
export class SessionEvents {
  /** The API sets this for a session that has no connection. */
  actor: Actor | undefined;
  readonly #events: Events;
  readonly #user: string;
  readonly #vhost: string;
  readonly #connection: Connection | undefined;

  constructor(events: Events, user: string, vhost: string, connection: Connection | undefined) {
    this.#events = events;
    this.#user = user;
    this.#vhost = vhost;
    this.#connection = connection;
    this.actor = connection && actorOf(connection);
  }

  record(operation: Operation, cascade?: Cascade): void {
    if (this.actor === undefined) return;
    this.#events.record(this.actor, this.#inVhost(operation));
    cascade?.record(this.actor);
  }

  recordRefusal(operation: Operation, error: unknown): void {
    if (this.actor !== undefined) this.#events.recordRefusal(this.actor, this.#inVhost(operation), error);
  }

  announce(routingKey: string, headers: () => Fields): void {
    this.#events.announce(routingKey, () => ({
      vhost: this.#vhost,
      user: this.#user,
      user_who_performed_action: this.#user,
      connection: this.#connection && nameOf(this.#connection),
      ...headers(),
    }));
  }

  /** Call this only while the virtual host `isTracing`. */
  tracePublish(message: Message, queues: readonly string[], channel = 0): void {
    this.#events.firehose?.published(this.#client(channel), message, queues);
  }

  /** Call this only while the virtual host `isTracing`. The audit trail is not for those who read the firehose. */
  traceDelivery({ name, definition }: Queue, { message, redelivered }: Delivery, channel = 0): void {
    if (!definition.isInternal)
      this.#events.firehose?.delivered(this.#client(channel), message, name, redelivered);
  }

  #inVhost(operation: Operation): Operation {
    return { ...operation, fields: { ...operation.fields, vhost: this.#vhost } };
  }

  #client(channel: number): TracedClient {
    const connection = this.#connection ? nameOf(this.#connection) : 'http';
    return { vhost: this.#vhost, user: this.#user, connection, channel };
  }
}
