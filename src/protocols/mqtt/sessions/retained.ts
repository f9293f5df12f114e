// Retained messages. Any node appends them to a compacted stream, and the stream's node finds them for a new subscription.
import type { Queue } from '../../../broker/queues/queue.ts';
import type { VirtualHost } from '../../../broker/virtual-host.ts';
import { browse, browseAmong } from '../../../delivery/reading/browse.ts';
import type { Message } from '../../../message/message.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import type { Log } from '../../../storage/log/log.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { MovedError } from '../../../support/errors.ts';
import { heapLimitBytes } from '../../../support/heap-limit.ts';
import { MqttMessage } from '../format/mqtt-message.ts';
import { swapSeparators } from '../format/topics.ts';
import { TopicIndex } from './topic-index.ts';

/** An index that filled the heap would end the broker again at the first subscription after each start. */
const MOST_INDEX_BYTES = heapLimitBytes() / 4;

export function retain(
  { router }: VirtualHost,
  stream: Queue,
  message: MqttMessage,
  receipt?: Receipt,
): void {
  router.planFor([stream]).destination.append(message, receipt);
}

/** Each topic's latest offset in one log. It is built at the first subscription, and catches up at each later one. */
class RetainedIndex {
  readonly topics = new TopicIndex(MOST_INDEX_BYTES);
  readonly #log: Log;
  #end = 0;
  #reading: Promise<void> | undefined;

  constructor(log: Log) {
    this.#log = log;
  }

  get isCurrent(): boolean {
    return this.#end === this.#log.end;
  }

  /** Covers at least the messages that the log has now. */
  async catchUp(): Promise<void> {
    for (const { end } = this.#log; this.#end < end;)
      await (this.#reading ??= this.#read().finally(() => (this.#reading = undefined)));
  }

  async #read(): Promise<void> {
    const { end, store } = this.#log;
    let leftOut = 0;
    await browse(this.#log, this.#end, (message, offset) => {
      // Another protocol can publish to the stream by its name, and must not get past the topic permissions that way.
      if (!(message instanceof MqttMessage) || !message.hasOwnKey) return true;
      if (message.isTombstone) this.topics.delete(topicOf(message));
      else if (!this.topics.set(topicOf(message), offset)) leftOut++;
      return true;
    });
    this.#end = end;
    if (leftOut > 0)
      store.context.logger.error(
        { leftOut },
        'the index of retained MQTT messages has no room for new topics',
      );
  }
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
  if (!INDEXES.has(log)) INDEXES.set(log, new RetainedIndex(log));
  const index = INDEXES.get(log)!;
  const [offsets, receipt, tag] = [new OffsetSet(), new Receipt(), Buffer.from(filter)];
  const queueId = queues.get(queueName)?.address.id;
  await index.catchUp();
  const { end } = log;
  await new Pacer(clock).run(index.topics.match(filter, (offset) => offset < end && offsets.add(offset)));
  const kept = {
    next(from: number): number {
      let offset = offsets.next(from);
      while (offset < end && !log.keeps(offset)) offset = offsets.next(offset + 1);
      return offset;
    },
  };
  let [from, isDone] = [0, false];
  const copy = (message: Message, offset: number): boolean => {
    const queue = queues.get(queueName);
    if (queue === undefined || queue.address.id !== queueId) return false;
    // A topic's newer message has reached the queue by its binding, and must not be followed by the older message.
    if (!index.isCurrent) return (isDone = false);
    from = offset + 1;
    const isLatest = index.topics.get(topicOf(message)) === offset;
    const retained = isLatest ? retainedCopy(message as MqttMessage, tag, clock.now()) : undefined;
    if (retained !== undefined) router.deliver(router.planFor([queue]), retained, receipt);
    return true;
  };
  while (!isDone) {
    await index.catchUp();
    isDone = true;
    await browseAmong(log, kept, from, end, copy);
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

const topicOf = ({ routingKey }: Message): string => swapSeparators(routingKey.toString());
