// Makes and deletes a super stream's exchange, streams and bindings in one turn, so that a refusal or a crash leaves no part.
import { Field, type FieldTable, tableOf } from '../message/field-table.ts';
import { preconditionFailed, RefusedError } from '../support/errors.ts';
import { checkQueueDefinition } from './arguments/queue-arguments.ts';
import { streamDefinition } from './arguments/stream-arguments.ts';
import { queueOperation } from './events/actions.ts';
import { checkName, checkNotReserved, checkRoom, MOST_PARTITIONS } from './limits.ts';
import type { Queue } from './queues/queue.ts';
import type { Session } from './session.ts';
import { isSuperStream, PARTITION_ORDER, SUPER_STREAM } from './topics/partitions.ts';
import { TopicName } from './topics/topic-name.ts';
import type { Exchange } from './topology/exchange.ts';

export interface NewSuperStream {
  readonly name: string;
  readonly partitions: readonly { readonly stream: string; readonly key: string }[];
  /** For each of the streams. */
  readonly arguments: FieldTable;
}

/** Refused with `in-use` if the super stream or one of its streams exists. */
export function addSuperStream(session: Session, request: NewSuperStream): Promise<void> {
  const { vhost } = session;
  const { name, partitions } = request;
  const all = new Map([['x-queue-leader-locator', Field.text('balanced')], ...request.arguments]);
  return session.edit(async () => {
    checkCanAdd(session, { ...request, arguments: all });
    for (let preparing; (preparing = vhost.placement.prepareStreams(partitions.length));) {
      await preparing;
      checkCanAdd(session, { ...request, arguments: all });
    }
    const properties = { type: 'direct', durable: true, autoDelete: false, internal: false };
    session.declareExchange({ name, ...properties, arguments: tableOf({ [SUPER_STREAM]: true }) });
    partitions.forEach(({ stream, key }, index) => {
      const queue = vhost.addQueueNow({ definition: streamDefinition(stream, all), type: 'stream' });
      session.events.record(queueOperation('queue.declare', queue));
      const order = tableOf({ [PARTITION_ORDER]: index });
      session.bind({ source: name, destinationType: 'queue', destination: stream, key, arguments: order });
    });
  });
}

/** The parts of a partitioned stream of either kind. Throws unless the user may delete them all. */
export function findSuperStream(
  { vhost, rights }: Session,
  name: string,
): { queues: Queue[]; exchange: Exchange | undefined } {
  rights.check('configure', 'exchange', name);
  const partitions = vhost.topics.partitionsNamed(name);
  const isCounted = vhost.topics.settingsOf(new TopicName(vhost.name, name)).partitions !== undefined;
  const exchange = isCounted ? undefined : vhost.exchanges.get(name);
  // Any exchange can be read as a super stream, but an ordinary exchange's streams must not go with it.
  if (partitions === undefined || !(isCounted || isSuperStream(exchange)))
    throw noSuperStream(name, vhost.name);
  for (const { stream } of partitions) rights.check('configure', 'queue', stream);
  return { queues: partitions.flatMap(({ stream }) => vhost.queues.get(stream) ?? []), exchange };
}

/** Deletes a partitioned stream of either kind, with its messages. */
export function deleteSuperStream(session: Session, name: string): Promise<void> {
  const { vhost } = session;
  return session.edit(() => {
    const { queues, exchange } = findSuperStream(session, name);
    const topic = new TopicName(vhost.name, name);
    if (exchange !== undefined) session.deleteExchange(name, false);
    // A stream that hides a super stream has the topic's name, and stays.
    if (exchange === undefined || vhost.queues.get(name) === undefined) vhost.topics.delete(topic);
    for (const queue of queues) {
      vhost.removeQueue(queue);
      session.events.record(queueOperation('queue.delete', queue));
    }
  });
}

export function noSuperStream(name: string, vhost: string): RefusedError {
  return new RefusedError('not-found', `no super stream '${name}' in vhost '${vhost}'`);
}

function checkCanAdd({ vhost, rights }: Session, { name, partitions, arguments: all }: NewSuperStream): void {
  checkName('super stream', name);
  checkNotReserved('exchange', name);
  for (const right of ['configure', 'read'] as const) rights.check(right, 'exchange', name);
  const streams = new Set(partitions.map(({ stream }) => stream));
  if (streams.size === 0 || streams.size > MOST_PARTITIONS || streams.size < partitions.length)
    throw preconditionFailed(
      `a super stream must have 1 to ${MOST_PARTITIONS} partitions, each with its own name`,
    );
  if (vhost.exchanges.get(name) !== undefined || vhost.topics.partitionsNamed(name) !== undefined)
    throw new RefusedError('in-use', `there is already an exchange or a partitioned topic named '${name}'`);
  for (const { stream, key } of partitions) {
    const description = vhost.describe('queue', stream);
    checkName('stream', stream);
    checkNotReserved('queue', stream);
    for (const right of ['configure', 'write'] as const) rights.check(right, 'queue', stream);
    if (Buffer.byteLength(key) > 255) throw preconditionFailed('a binding key may have at most 255 bytes');
    if (vhost.queues.get(stream) !== undefined)
      throw new RefusedError('in-use', `${description} already exists`);
    checkQueueDefinition(streamDefinition(stream, all), false, description);
  }
  vhost.checkRoomForQueues(streams.size, name);
  checkRoom('bindings', vhost.bindings.size + streams.size - 1, `vhost '${vhost.name}'`, vhost.capacity);
}
