// Finds or declares the queue behind a destination.
import { createHash } from 'node:crypto';
import { checkSameArgument, checkSameSetting } from '../../../broker/arguments/checks.ts';
import { checkSameQueue, type QueueDefinition } from '../../../broker/arguments/queue-arguments.ts';
import { checkName } from '../../../broker/limits.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { generateName, type Session } from '../../../broker/session.ts';
import type { BindingDefinition } from '../../../broker/topology/stored-topology.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { Head } from '../codec/frame-reader.ts';
import type { Destination } from '../format/destinations.ts';
import { queueArgumentsOf } from './arguments.ts';
import { booleanHeader, requiredHeader } from './headers.ts';

const SUBSCRIPTION_PREFIX = 'stomp-subscription-';

/** For `/queue/NAME`. A queue that exists need only agree with the headers that are given. */
export async function declareQueue(session: Session, name: string, head: Head): Promise<Queue> {
  checkName('queue', name);
  if (session.vhost.queues.get(name) !== undefined)
    return checkAgrees(session.queue(name, 'configure'), head);
  return session.declareQueue(definitionOf(name, head, booleanHeader(head, 'durable') ?? true, false));
}

/** The name of the queue that a SUBSCRIBE consumes. */
export function queueNameFor(destination: Destination, head: Head): string {
  if (destination.exchange === '') return destination.key;
  return (
    head.headers.get('x-queue-name') ??
    (isDurable(head)
      ? durableName(destination, requiredHeader(head, 'id'))
      : generateName(SUBSCRIPTION_PREFIX))
  );
}

/** A topic's or an exchange's queue has yet to be bound. */
export async function queueToConsume(
  session: Session,
  destination: Destination,
  name: string,
  head: Head,
): Promise<Queue> {
  const { kind } = destination;
  if (kind === 'existing-queue') return checkAgrees(session.queue(name, 'read'), head);
  checkName('queue', name);
  if (kind !== 'queue') session.checkExchange(session.checkBindable(bindingOf(destination, name)).source);
  session.rights.check('read', 'queue', name);
  if (kind === 'queue') return declareQueue(session, name, head);
  return session.declareQueue(definitionOf(name, head, isDurable(head), true));
}

/** For a queue that a refused SUBSCRIBE has made. The queue stays if another client has begun to use it. */
export async function undeclare(session: Session, queue: Queue): Promise<void> {
  if (queue.incoming.size > 0) return;
  await session.deleteQueue(queue.name, true, true).catch((error: unknown) => {
    if (!(error instanceof RefusedError)) throw error;
  });
}

/** Resolves when the queue and any binding are durable, and known to every node. */
export async function connectQueue(session: Session, destination: Destination, queue: Queue): Promise<void> {
  const { vhost } = session;
  if (destination.exchange === '') return vhost.syncedFor(queue);
  const definition = bindingOf(destination, queue.name);
  if (vhost.bindings.find(definition) === undefined) await session.edit(() => session.bind(definition));
  await vhost.syncedFor(vhost.bindings.find(definition) ?? queue);
}

export function declareReplyQueue(session: Session): Promise<Queue> {
  const lifetime = { durable: false, exclusive: true, autoDelete: true };
  return session.declareQueue({ name: '', ...lifetime, arguments: EMPTY_TABLE });
}

/** `persistent` is the older name of the header. */
export function isDurable(head: Head): boolean {
  return booleanHeader(head, 'durable') ?? booleanHeader(head, 'persistent') ?? false;
}

function definitionOf(
  name: string,
  head: Head,
  durable: boolean,
  isForSubscription: boolean,
): QueueDefinition {
  return {
    name,
    durable,
    exclusive: booleanHeader(head, 'exclusive') ?? !durable,
    autoDelete: booleanHeader(head, 'auto-delete') ?? (isForSubscription || !durable),
    arguments: queueArgumentsOf(head.headers, head.headers.get('x-queue-type') === 'stream'),
  };
}

function checkAgrees(queue: Queue, head: Head): Queue {
  const { definition, description, type } = queue;
  const given = queueArgumentsOf(head.headers, type === 'stream');
  const all = new Map([...definition.arguments, ...given]);
  const durable = booleanHeader(head, 'durable') ?? definition.durable;
  const autoDelete = booleanHeader(head, 'auto-delete') ?? definition.autoDelete;
  const exclusive = booleanHeader(head, 'exclusive') ?? definition.exclusive;
  checkSameSetting('exclusive', exclusive, definition.exclusive, description);
  checkSameQueue({ ...definition, durable, autoDelete, arguments: all }, definition, description);
  // That check passes over the arguments that this type of queue cannot have.
  for (const name of given.keys())
    if (name !== 'x-queue-type' && !definition.arguments.has(name))
      checkSameArgument(name, given, definition.arguments, description);
  return queue;
}

function bindingOf({ exchange, key }: Destination, queue: string): BindingDefinition {
  return { source: exchange, destinationType: 'queue', destination: queue, key, arguments: EMPTY_TABLE };
}

/**
 * RabbitMQ hashes the pair of topic and id in Erlang's encoding. With the same name, a subscriber finds the queue that
 * an import or a migration has brought over.
 */
function durableName({ kind, exchange, key }: Destination, id: string): string {
  const [erlangVersion, tuple, string] = [131, 104, 107];
  const parts = kind === 'topic' ? [key, id] : [exchange, key, id];
  const term = new ByteWriter().u8(erlangVersion).u8(tuple).u8(parts.length);
  for (const part of parts) term.u8(string).u16(Buffer.byteLength(part)).bytes(Buffer.from(part));
  return SUBSCRIPTION_PREFIX + createHash('md5').update(term.view()).digest('base64url');
}
