import type Long from 'long';
import type { ConsumerInfo } from '../broker/connections.ts';
import type { Behaviour } from '../broker/queues/stream-queue.ts';
import { lastIdOf, positionAtPublishTime, positionInBatch, positionOf } from '../broker/topics/positions.ts';
import type { Topic } from '../broker/topics/topic.ts';
import { TopicName } from '../broker/topics/topic-name.ts';
import { type HashRange, HashRanges } from '../delivery/dispatchers/hash-ranges.ts';
import type { DispatchMode } from '../delivery/rules.ts';
import type { StreamPosition } from '../delivery/stream.ts';
import { EMPTY_TABLE, tableOf } from '../message/field-table.ts';
import { hashKey, NO_KEY } from '../message/message.ts';
import { MovedError, RefusedError } from '../support/errors.ts';
import { wallTime } from '../support/clock.ts';
import type { Body, NewBody } from '../wire/pulsar/commands.ts';
import { checkNames, type Client, UNASKED } from './client.ts';
import { failureOf, PulsarError, ServerError, unsupported } from './errors.ts';
import { schemaOf } from './schemas.ts';
import { Subscriber, SUBSCRIPTION_TYPES, type SubscriptionType } from './subscriber.ts';

const MOST_CONSUMERS = 100_000;
/** Pulsar's own limit on what a consumer of a shared subscription may hold. */
const MOST_UNACKED = 50_000;
const HASH_OF_NO_KEY = hashKey('NONE_KEY');

const DISPATCH: Record<SubscriptionType, DispatchMode> = {
  Exclusive: 'exclusive',
  Shared: 'shared',
  Failover: 'failover',
  Key_Shared: 'key-shared',
};

/** A connection's consumers and readers. */
export class Consuming {
  readonly #client: Client;
  readonly #subscribers = new Map<number, Subscriber>();
  #isClosed = false;

  constructor(client: Client) {
    this.#client = client;
  }

  async subscribe(request: Body<'subscribe'>): Promise<void> {
    const client = this.#client;
    const id = request.consumerId.toNumber();
    if (this.#subscribers.has(id)) return;
    const type = this.#checkCanSubscribe(request);
    const details = client.detailsWith(request.properties);
    const name = TopicName.parse(request.topic);
    const session = client.authorize(name, 'read');
    const { vhost } = session;
    const schema = schemaOf(request.schema);
    if (request.mayCreate === false && vhost.topics.streamOf(name) === undefined) {
      throw new RefusedError('not-found', `there is no topic ${name.toString()}`);
    }
    const topic = await client.topic(name);
    if (schema !== undefined)
      await vhost.topics.schemas.admitConsumer(name, schema, client.broker.clock.now(), () =>
        vhost.topics.checkExists(name),
      );

    const subscriber = new Subscriber(client, id, topic, type, (error) =>
      this.#noteCancelled(subscriber, error),
    );
    subscriber.epoch = request.epoch;
    subscriber.requestedEntry = request.startId?.entry.toNumber();
    const ranges = request.keySharing?.isSticky ? request.keySharing.ranges : undefined;
    const cursor = {
      name: request.subscription,
      isDurable: request.isDurable !== false && name.isPersistent,
      position: this.#startOf(topic, request),
    };
    const options = {
      name: request.name ?? '',
      prefetch: subscriber.isShared ? MOST_UNACKED : Infinity,
      autoAck: !name.isPersistent,
      priority: -(request.priorityLevel ?? 0),
      exclusive: false,
      hashRanges: type === 'Key_Shared' ? ranges : undefined,
    };
    try {
      subscriber.consumer = await topic.queue.subscribe(
        cursor,
        behaviourOf(request, type, topic, ranges),
        options,
        subscriber,
      );
    } catch (error) {
      topic.release();
      const isOfAnotherType = error instanceof RefusedError && error.message.startsWith('inequivalent');
      throw isOfAnotherType ? new PulsarError(ServerError.consumerBusy, error.message) : error;
    }
    topic.clients.set(subscriber.consumer, details);
    this.#subscribers.set(id, subscriber);
    try {
      subscriber.releaseGrant = session.rights.hold(
        () => session.checkTopic(name, 'read'),
        () => this.#noteCancelled(subscriber, undefined),
      );
    } catch (error) {
      // The right was taken away while the subscription was being saved.
      this.#remove(subscriber);
      throw error;
    }
    if (this.#isClosed || subscriber.consumer.isCancelled) this.#remove(subscriber);
    if (!this.#subscribers.has(id))
      throw new RefusedError('unavailable', 'the subscription changed meanwhile');
  }

  flow({ consumerId, permits }: Body<'flow'>): void {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) return;
    subscriber.permits += permits;
    subscriber.consumer.wake();
  }

  /** If it returns a promise, the next command must wait for that. */
  ack(request: Body<'ack'>): Promise<void> | void {
    const { consumerId, requestId } = request;
    const client = this.#client;
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined || request.transaction !== undefined) {
      const failure = failureOf(subscriber === undefined ? noSuchConsumer() : unsupported('transactions'));
      return requestId && client.send('ackAnswer', { consumerId, requestId, ...failure });
    }
    const lookups = request.messageIds.flatMap(
      (id) => subscriber.ack(id, request.isCumulative === true) ?? [],
    );
    const answer = (): void => {
      if (requestId === undefined) return;
      client.receipt.add(subscriber.topic.queue.log.store);
      client.sendWhenDurable('ackAnswer', { consumerId, requestId });
    };
    return lookups.length === 0 ? answer() : Promise.all(lookups).then(answer);
  }

  redeliver({ consumerId, messageIds, epoch }: Body<'redeliver'>): void {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) return;
    subscriber.epoch = epoch ?? subscriber.epoch;
    subscriber.redeliver(messageIds);
  }

  /** Its consumers are closed first, and subscribe again. */
  async seek({ consumerId, messageId, publishTime }: Body<'seek'>): Promise<void> {
    const { topic, consumer } = this.#require(consumerId);
    const { queue } = topic;
    if (!queue.isStored) throw unsupported('seeking in a non-persistent topic');
    const position = messageId
      ? await positionInBatch(queue.log, messageId, messageId.ackSet)
      : await positionAtPublishTime(queue.log, publishTime?.toNumber() ?? 0);
    const { name } = consumer.subscription.cursor;
    await queue.seek(name, position);
    const moved = queue.stream.find(name);
    if (moved && messageId) topic.soughtEntries.set(moved, messageId.entry.toNumber());
  }

  async lastId({ consumerId }: Body<'lastId'>): Promise<NewBody<'lastIdAnswer'>> {
    const { topic, consumer, startEntry } = this.#require(consumerId);
    const { log, isStored } = topic.queue;
    const lastId = await lastIdOf(log, isStored ? log.durableEnd : log.end, topic.partition, startEntry);
    return { lastId, ackedUpTo: { ledger: log.id, entry: consumer.subscription.cursor.unacked.first() - 1 } };
  }

  stats({ consumerId }: Body<'consumerStats'>): NewBody<'consumerStatsAnswer'> {
    const { consumer, permits, type, since, topic } = this.#require(consumerId);
    return {
      name: consumer.name,
      permits: Math.max(0, permits),
      unacked: consumer.unacked,
      isBlocked: consumer.unacked >= consumer.prefetch,
      address: this.#client.transport.remote,
      connectedSince: new Date(since).toISOString(),
      type,
      backlog: consumer.subscription.cursor.unacked.size(topic.queue.log.end),
    };
  }

  async unsubscribe({ consumerId, isForced }: Body<'unsubscribe'>): Promise<void> {
    const subscriber = this.#require(consumerId);
    const { consumers, cursor } = subscriber.consumer.subscription;
    if (consumers.size > 1 && !isForced)
      throw new RefusedError('in-use', `subscription '${cursor.name}' has other consumers`);
    this.#subscribers.delete(subscriber.id);
    subscriber.releaseGrant();
    await subscriber.topic.queue.unsubscribe(cursor.name);
    subscriber.topic.release();
  }

  detach({ consumerId }: Body<'closeConsumer'>): void {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber !== undefined) this.#remove(subscriber);
  }

  describe(): ConsumerInfo[] {
    return Array.from(this.#subscribers.values(), ({ topic, consumer }) => ({
      queue: topic.queue,
      consumer,
      arguments: EMPTY_TABLE,
      timeoutMs: Infinity,
    }));
  }

  wakeAll(): void {
    for (const { consumer } of this.#subscribers.values()) consumer.wake();
  }

  close(): void {
    this.#isClosed = true;
    for (const subscriber of this.#subscribers.values()) this.#remove(subscriber);
  }

  #checkCanSubscribe({ type, subscription, name }: Body<'subscribe'>): SubscriptionType {
    if (type < 0 || type >= SUBSCRIPTION_TYPES.length) throw unsupported(`subscription type ${type}`);
    if (subscription === '') throw unsupported('an empty subscription name');
    checkNames(subscription, name);
    if (this.#subscribers.size >= MOST_CONSUMERS)
      throw unsupported(`over ${MOST_CONSUMERS} consumers on a connection`);
    return SUBSCRIPTION_TYPES[type];
  }

  #startOf(
    { queue }: Topic,
    { startId, startSecondsAgo, startsAtEarliest }: Body<'subscribe'>,
  ): StreamPosition {
    if (!queue.isStored) return 'next';
    if (startSecondsAgo?.greaterThan(0))
      return { time: wallTime(this.#client.broker.clock) - 1000 * startSecondsAgo.toNumber() };
    if (startId !== undefined) return positionOf(queue.log, startId);
    return startsAtEarliest ? 'first' : 'next';
  }

  #require(consumerId: Long): Subscriber {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) throw noSuchConsumer();
    return subscriber;
  }

  #noteCancelled(subscriber: Subscriber, error: unknown): void {
    if (this.#subscribers.get(subscriber.id) !== subscriber) return;
    if (error !== undefined && !(error instanceof MovedError)) return this.#client.fail(error);
    this.#remove(subscriber);
    this.#client.send('closeConsumer', { consumerId: subscriber.id, requestId: UNASKED });
  }

  #remove(subscriber: Subscriber): void {
    this.#subscribers.delete(subscriber.id);
    subscriber.close();
    subscriber.topic.release();
  }
}

function behaviourOf(
  request: Body<'subscribe'>,
  type: SubscriptionType,
  topic: Topic,
  ranges?: readonly HashRange[],
): Behaviour {
  // On an exclusive subscription, which is what a reader has, ranges choose the keys that it sees.
  const chosen =
    type === 'Exclusive' && ranges?.length ? new HashRanges([{ hashRanges: ranges }]) : undefined;
  return {
    arguments: tableOf({ 'x-subscription': request.subscription, 'x-dispatch': DISPATCH[type] }),
    overrides: {
      // Clients send their own dead letters, going by the count of redeliveries.
      returns: 'counted-if-failed',
      deliveryLimit: Infinity,
      ...(type === 'Failover' && {
        succession: { byPriority: true, awaitsCancelled: true, slot: topic.partition },
      }),
      ...(chosen && {
        filter: (message) => {
          const hash = message.keyHash(undefined);
          return chosen.ownerOf(hash === NO_KEY ? HASH_OF_NO_KEY : hash) !== undefined;
        },
      }),
    },
  };
}

function noSuchConsumer(): PulsarError {
  return new PulsarError(ServerError.consumerNotFound, 'the consumer is not attached');
}
