// Retained messages. Any node appends them to a compacted stream, and the stream's node finds them for a new subscription.
import type { Queue } from '../../../broker/queues/queue.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import type { Message } from '../../../message/message.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import type { Log } from '../../../storage/log/log.ts';
import { MovedError } from '../../../support/errors.ts';
import type { MqttMessage } from '../format/mqtt-message.ts';
import { matcherOf, RetainedIndex, topicOf } from './retained-index.ts';

export function retain(
  { router }: VirtualHost,
  stream: Queue,
  message: MqttMessage,
  receipt?: Receipt,
): void {
  router.planFor([stream]).destination.append(message, receipt);
}

/** Resolves when the retained messages that this node has forwarded are in their stream. */
export async function flushRetained(vhost: VirtualHost | undefined): Promise<void> {
  const stream = vhost?.queues.get(RETAINED_STREAM);
  if (stream?.isHere === false) await stream.handle.store.synced();
}

const INDEXES = new WeakMap<Log, RetainedIndex>();

/** Copies the retained messages that match a filter into a session's queue, oldest first. Runs on the stream's node. */
export async function copyRetained(
  stream: Queue,
  vhost: VirtualHost,
  filter: string,
  queueName: string,
): Promise<void> {
  const [{ log }, { router, queues }] = [stream, vhost];
  const { clock } = log.store.context;
  if (INDEXES.get(log)?.isStale !== false) INDEXES.set(log, new RetainedIndex(log));
  const index = INDEXES.get(log)!;
  const [receipt, tag, isMatch, { end }] = [new Receipt(), Buffer.from(filter), matcherOf(filter), log];
  const queueId = queues.get(queueName)?.address.id;
  // A topic's newer message has reached the queue by its binding, and must not be followed by the older message.
  const renewed = new Set<string>();
  const watcher = (message: Message, offset: number): void => {
    if (offset >= end && isMatch(message)) renewed.add(topicOf(message));
  };
  let [from, isDone] = [0, false];
  const copy = (message: Message, offset: number): boolean => {
    const queue = queues.get(queueName);
    if (queue === undefined || queue.address.id !== queueId) return false;
    if (!index.isCurrent) return (isDone = false);
    from = offset + 1;
    const isLatest = renewed.size === 0 || !renewed.has(topicOf(message));
    const retained = isLatest ? retainedCopy(message as MqttMessage, tag, clock.now()) : undefined;
    if (retained !== undefined) router.deliver(router.planFor([queue]), retained, receipt);
    return true;
  };
  index.watchers.add(watcher);
  try {
    const offsets = await index.search(filter, end);
    while (!isDone) {
      await index.catchUp();
      isDone = true;
      await index.visit(offsets, from, end, copy);
    }
  } finally {
    index.watchers.delete(watcher);
  }
  if (stream.hasMoved) throw new MovedError(stream.description);
  await receipt.take();
}

/** Gives `undefined` for a message that has expired. */
function retainedCopy(message: MqttMessage, tag: Buffer, now: number): Message | undefined {
  const expiration = Math.ceil(message.arrivedAt + message.expiration - now);
  if (expiration <= 0) return undefined;
  const copy = Object.assign(message.copy(), { isRetainedCopy: true, tag, arrivedAt: now });
  return expiration < Infinity ? copy.annotate({ expiration }) : copy;
}
