// The queues behind sessions, shared subscriptions and retained messages. Make and remove them within an edit.
import { createHash } from 'node:crypto';
import type { QueueDefinition, QueueType } from '../../../broker/arguments/queue-arguments.ts';
import { queueOperation } from '../../../broker/events/actions.ts';
import { isName } from '../../../broker/limits.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { EMPTY_TABLE, type FieldTable, tableOf } from '../../../message/field-table.ts';

/** In a cluster, only a quorum queue outlives its node. */
const DURABLE = { 'x-queue-type': 'quorum', 'x-delivery-limit': -1, 'x-catch-all': 'intended' };
const SESSION_ARGUMENTS = tableOf({ ...DURABLE, 'x-queue-leader-locator': 'client-local' });
const SHARE_ARGUMENTS = tableOf({ ...DURABLE, 'x-dispatch': 'key-shared' });
/** The index needs no tombstone once the older message has gone, and each tombstone that is kept may keep a file. */
const RETAINED_ARGUMENTS = tableOf({ 'x-queue-type': 'stream', 'x-compact': true, 'x-tombstone-age': '1m' });

/** RabbitMQ's name for the queue of QoS 1, so that its users' permissions and policies apply. Here it has every QoS. */
export const sessionQueueName = (clientId: string): string => `mqtt-subscription-${clientId}qos1`;

/** `filter` has the form `$share/GROUP/TOPICS`. */
export function shareQueueName(filter: string): string {
  const name = filter.replace('$share/', 'mqtt-share-');
  return isName(name) ? name : `mqtt-share-${createHash('sha256').update(filter).digest('hex')}`;
}

/** For a session that ends with its connection. Needs no edit. */
export function declareExclusiveQueue(session: Session, name: string): Promise<Queue> {
  return session.declareQueue({
    name,
    durable: false,
    exclusive: true,
    autoDelete: false,
    arguments: EMPTY_TABLE,
  });
}

/** Takes no right, since a client that only publishes has a session too. Subscribing takes the rights to the queue. */
export function addSessionQueue(session: Session, name: string): Queue {
  return addFor(session, durable(name, SESSION_ARGUMENTS), 'quorum');
}

export function ensureShareQueue(session: Session, name: string): Queue {
  if (session.vhost.queues.get(name) !== undefined) return session.queue(name, 'configure');
  return addFor(session, durable(name, SHARE_ARGUMENTS), 'quorum');
}

export function ensureRetainedStream(vhost: VirtualHost): Queue {
  const definition = { ...durable(RETAINED_STREAM, RETAINED_ARGUMENTS), isInternal: true };
  return vhost.queues.get(RETAINED_STREAM) ?? vhost.addQueueNow({ definition, type: 'stream' });
}

function durable(name: string, all: FieldTable): QueueDefinition {
  return { name, durable: true, exclusive: false, autoDelete: false, arguments: all };
}

function addFor({ vhost, events }: Session, definition: QueueDefinition, type: QueueType): Queue {
  const queue = vhost.addQueueNow({ definition, type });
  events.record(queueOperation('queue.declare', queue));
  return queue;
}
