import type Long from 'long';
import { InequivalentError } from '../../../broker/arguments/checks.ts';
import type { ConsumerInfo } from '../../../broker/connections.ts';
import type { StartPosition, SubscriptionRequest } from '../../../broker/consuming/consume-request.ts';
import { noSuchTopic, type TopicName } from '../../../broker/topics/topic-name.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import { type HashRange, HashRanges } from '../../../delivery/dispatchers/hash-ranges.ts';
import { checkProperties } from '../../../delivery/subscription-properties.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { ArchiveError, MovedError, RefusedError } from '../../../support/errors.ts';
import type { CommandBody, NewBody } from '../codec/commands.ts';
import { recordOf } from '../codec/protobuf.ts';
import { wasAnnounced } from '../topics/announcements.ts';
import { MOST_UNACKED } from '../topics/defaults.ts';
import {
  lastAckedEntry,
  lastIdOf,
  positionAtPublishTime,
  positionInBatch,
  positionOf,
} from '../topics/positions.ts';
import { ratesOf } from '../topics/rates.ts';
import { DISPATCH_OF, SUBSCRIPTION_TYPES, type SubscriptionType } from '../topics/subscription-types.ts';
import { checkNames, type Client, UNASKED } from './client.ts';
import { findConflict } from './conflicts.ts';
import { errorFieldsOf, PulsarError, ServerError, unsupported } from './errors.ts';
import { registerSchemaFor, schemaOf } from './schemas.ts';
import { Subscriber } from './subscriber.ts';
import { ackInTransaction } from './transactional-acks.ts';

const MOST_CONSUMERS = 100_000;
const REFUSE_AFTER_ARCHIVE_ERROR_MS = 3000;

/** A connection's consumers and readers. */
export class Consuming {
  readonly #client: Client;
  readonly #subscribers = new Map<number, Subscriber>();
  /**
   * By consumer id, the oldest first. Closing a consumer gives no reason, so the reason is the answer when the consumer
   * subscribes again. That also makes the client back off, while the connection's producers go on.
   */
  readonly #archiveErrors = new Map<number, { readonly error: ArchiveError; readonly until: number }>();

  constructor(client: Client) {
    this.#client = client;
  }

  async subscribe(request: CommandBody<'subscribe'>): Promise<void> {
    const client = this.#client;
    const id = request.consumerId.toNumber();
    if (this.#subscribers.has(id)) return;
    for (const [each, { until }] of this.#archiveErrors) {
      if (until > client.broker.clock.now()) break;
      this.#archiveErrors.delete(each);
    }
    if (this.#archiveErrors.has(id)) throw this.#archiveErrors.get(id)!.error;
    const type = this.#checkCanSubscribe(request);
    const details = client.detailsWith(request.properties);
    const name = client.topicName(request.topic);
    const schema = schemaOf(request.schema);
    const ranges = rangesOf(request, type);
    const properties = checkProperties(recordOf(request.subscriptionProperties));
    if (request.readsCompacted) checkCanReadCompacted(name, type);
    if (
      request.mayCreate === false &&
      client.authorizeExisting(name, 'read').vhost.topics.streamOf(name) === undefined
    )
      throw noSuchTopic(name);
    const topic = await client.topic(name, 'consumer', schema, ['read']);

    const subscriber = new Subscriber(client, id, topic, type, details, (error) =>
      this.#noteCancelled(subscriber, error),
    );
    subscriber.epoch = request.epoch;
    subscriber.requestedEntry = request.startId?.entry.toNumber();
    const options = {
      name: request.name ?? '',
      prefetch: subscriber.isShared ? MOST_UNACKED : Infinity,
      isDefaultPrefetch: true,
      autoAck: !name.isPersistent,
      priority: -(request.priorityLevel ?? 0),
      exclusive: false,
      hashRanges: type === 'Key_Shared' ? ranges : undefined,
    };
    let subscription: SubscriptionRequest | undefined;
    try {
      subscription = {
        name: request.subscription,
        isDurable: request.isDurable !== false && name.isPersistent,
        position: await this.#startOf(topic, request),
        readsCompacted: request.readsCompacted === true,
        properties,
        options: {
          dispatch: DISPATCH_OF[type],
          allowsOutOfOrder: (type === 'Key_Shared' && request.keySharing?.allowsOutOfOrder) || undefined,
          redelivery: 'unlimited',
          // On an exclusive subscription, which is what a reader has, ranges choose the keys that the consumer sees.
          keyRanges: type === 'Exclusive' ? ranges : undefined,
          partition: type === 'Failover' ? topic.partition : undefined,
        },
      };
      const consumer = await topic.queue.subscribe(subscription, options, subscriber);
      subscriber.attach(consumer);
      if (consumer.madeSubscription)
        void client.record('subscription.create', name, { subscription: subscription.name });
    } catch (error) {
      topic.release();
      const conflict =
        error instanceof RefusedError &&
        subscription &&
        findConflict(topic.queue.stream, subscription, options);
      if (conflict) throw conflict;
      if (error instanceof RefusedError && error.field === 'subscription')
        throw new PulsarError(ServerError.subscriptionNotFound, error.message);
      throw error instanceof InequivalentError
        ? new PulsarError(ServerError.consumerBusy, error.message)
        : error;
    }
    try {
      const session = client.session(name.vhost);
      const { topics } = session.vhost;
      // Only a consumer that is admitted gives its schema to a topic that has no schema.
      if (schema !== undefined && topics.schemas.currentOf(name).length === 0)
        await registerSchemaFor(client, topics, name, schema);
      // The right may have been taken away while the subscription was being saved.
      subscriber.releaseGrant = session.rights.hold(
        () => session.checkTopic(name, 'read'),
        () => this.#noteCancelled(subscriber, undefined),
      );
    } catch (error) {
      this.#remove(subscriber);
      throw error;
    }
    this.#subscribers.set(id, subscriber);
    if (client.connection.hasBegunClosing || subscriber.consumer.isCancelled) this.#remove(subscriber);
    if (!this.#subscribers.has(id))
      throw new RefusedError('unavailable', 'the subscription changed meanwhile');
  }

  flow({ consumerId, permits }: CommandBody<'flow'>): void {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) return;
    subscriber.credit.limit += permits;
    subscriber.flowedAt = this.#client.broker.clock.now();
    subscriber.consumer.wake();
    subscriber.topic.announceEnd();
  }

  /** The next command must wait for any promise that this returns. */
  ack(request: CommandBody<'ack'>): Promise<void> | void {
    const { consumerId, requestId } = request;
    const client = this.#client;
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    const refusal = subscriber === undefined ? noSuchConsumer() : findAckFault(subscriber, request);
    if (subscriber === undefined || refusal !== undefined)
      return requestId && client.send('ackAnswer', { consumerId, requestId, ...errorFieldsOf(refusal) });
    if (request.leastBits !== undefined) return ackInTransaction(client, subscriber, request);
    const acking = subscriber.ack(request.messageIds, request.isCumulative === true);
    const answer = (): void => {
      subscriber.topic.announceEnd();
      if (requestId === undefined) return;
      client.receipt.add(subscriber.topic.queue.log.store);
      client.sendWhenDurable('ackAnswer', { consumerId, requestId });
    };
    return acking === undefined ? answer() : acking.then(answer);
  }

  redeliver({ consumerId, messageIds, epoch }: CommandBody<'redeliver'>): void {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) return;
    subscriber.epoch = epoch ?? subscriber.epoch;
    subscriber.redeliver(messageIds);
  }

  /** The subscription's consumers are closed first, and subscribe again. */
  async seek({ consumerId, messageId, publishTime }: CommandBody<'seek'>): Promise<void> {
    const { topic, consumer } = this.#require(consumerId);
    const { queue } = topic;
    if (!queue.isStored) throw unsupported('seeking in a non-persistent topic');
    if ((messageId ?? publishTime) === undefined)
      throw unsupported('a seek with neither a message id nor a time');
    const position = messageId
      ? await positionInBatch(queue.log, messageId, messageId.ackSet)
      : await positionAtPublishTime(queue.log, publishTime!.toNumber());
    const { name, isDurable } = consumer.subscription.cursor;
    const offset = await queue.seek(name, position);
    const moved = queue.stream.find(name);
    if (moved && messageId) topic.soughtEntries.set(moved, messageId.entry.toNumber());
    await this.#client.record(
      'subscription.seek',
      topic.name,
      { subscription: name, position: offset },
      !isDurable,
    );
  }

  async lastId({ consumerId }: CommandBody<'lastId'>): Promise<NewBody<'lastIdAnswer'>> {
    const subscriber = this.#require(consumerId);
    const { topic, consumer } = subscriber;
    const { log, stream, isStored } = topic.queue;
    const { cursor } = consumer.subscription;
    const visible = stream.visibleTo(cursor);
    const end = isStored ? log.durableEnd : log.end;
    const lastId = await lastIdOf(log, visible, end, topic.partition, (start, span) =>
      subscriber.getsSingly(start, span),
    );
    const firstUnacked = visible.next(cursor.unacked.first());
    const entry = lastAckedEntry(firstUnacked, end, lastId);
    return { lastId, ackedUpTo: { ledger: log.id, entry } };
  }

  stats({ consumerId }: CommandBody<'consumerStats'>): NewBody<'consumerStatsAnswer'> {
    const { consumer, permits, type, details, outflow, topic } = this.#require(consumerId);
    return {
      ...ratesOf(outflow, this.#client.broker.clock.now()),
      name: consumer.name,
      permits: Math.max(0, permits),
      unacked: consumer.unacked,
      isBlocked: consumer.unacked >= consumer.prefetch,
      address: details.address,
      connectedSince: details.connectedSince,
      type,
      backlog: consumer.subscription.cursor.unacked.size(topic.queue.log.end),
    };
  }

  async unsubscribe({ consumerId, isForced }: CommandBody<'unsubscribe'>): Promise<void> {
    const subscriber = this.#require(consumerId);
    const { consumers, cursor } = subscriber.consumer.subscription;
    if (consumers.size > 1 && !isForced)
      throw new PulsarError(ServerError.metadata, 'Unconnected or shared consumer attempting to unsubscribe');
    this.#subscribers.delete(subscriber.id);
    subscriber.releaseGrant();
    await subscriber.topic.queue.unsubscribe(cursor.name);
    subscriber.topic.release();
    await this.#client.record(
      'subscription.delete',
      subscriber.topic.name,
      { subscription: cursor.name },
      !cursor.isDurable,
    );
  }

  detach({ consumerId }: CommandBody<'closeConsumer'>): void {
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
    for (const subscriber of this.#subscribers.values()) this.#remove(subscriber);
  }

  #checkCanSubscribe({ type, subscription, name }: CommandBody<'subscribe'>): SubscriptionType {
    if (type < 0 || type >= SUBSCRIPTION_TYPES.length) throw unsupported(`subscription type ${type}`);
    if (subscription === '') throw unsupported('an empty subscription name');
    checkNames(subscription, name);
    if (this.#subscribers.size >= MOST_CONSUMERS)
      throw unsupported(`over ${MOST_CONSUMERS} consumers on a connection`);
    return SUBSCRIPTION_TYPES[type];
  }

  async #startOf(
    { name, queue }: Topic,
    { subscription, startId, startSecondsAgo, startsAtEarliest, mayCreate }: CommandBody<'subscribe'>,
  ): Promise<StartPosition> {
    if (!queue.isStored) return 'next';
    if (startSecondsAgo?.greaterThan(0)) return { ageMs: 1000 * startSecondsAgo.toNumber() };
    if (startId !== undefined) return positionOf(queue.log, startId);
    if (startsAtEarliest) return 'first';
    if (mayCreate !== false || queue.stream.find(subscription) !== undefined) return 'next';
    // A pattern consumer, which never makes a topic, starts a newly announced topic at the first message.
    const { broker, principal } = this.#client.connection;
    const { end } = queue.log;
    return end > 0 && (await wasAnnounced(broker, name, principal.id)) ? 'first' : { offset: end };
  }

  #require(consumerId: Long): Subscriber {
    const subscriber = this.#subscribers.get(consumerId.toNumber());
    if (subscriber === undefined) throw noSuchConsumer();
    return subscriber;
  }

  #noteCancelled(subscriber: Subscriber, error: unknown): void {
    if (this.#subscribers.get(subscriber.id) !== subscriber) return;
    if (error instanceof ArchiveError) {
      const until = this.#client.broker.clock.now() + REFUSE_AFTER_ARCHIVE_ERROR_MS;
      this.#archiveErrors.set(subscriber.id, { error, until });
    } else if (error !== undefined && !(error instanceof MovedError))
      return this.#client.connection.fail(error);
    this.#remove(subscriber);
    this.#client.send('closeConsumer', { consumerId: subscriber.id, requestId: UNASKED });
  }

  #remove(subscriber: Subscriber): void {
    this.#subscribers.delete(subscriber.id);
    subscriber.close();
    subscriber.topic.release();
  }
}

/** Throws for ranges that no subscription could take, before a topic or subscription is made. */
function rangesOf(
  { keySharing }: CommandBody<'subscribe'>,
  type: SubscriptionType,
): readonly HashRange[] | undefined {
  if (!keySharing?.isSticky || (type !== 'Key_Shared' && keySharing.ranges.length === 0)) return undefined;
  if (type === 'Shared' || type === 'Failover') throw unsupported(`hash ranges on a ${type} subscription`);
  HashRanges.check([{ hashRanges: keySharing.ranges }]);
  return keySharing.ranges;
}

function checkCanReadCompacted({ isPersistent }: TopicName, type: SubscriptionType): void {
  if (!isPersistent)
    throw new PulsarError(ServerError.notAllowed, 'readCompacted only valid on persistent topics');
  if (type !== 'Exclusive' && type !== 'Failover')
    throw new PulsarError(
      ServerError.notAllowed,
      'readCompacted only allowed on failover or exclusive subscriptions',
    );
}

function findAckFault(
  { isShared, type }: Subscriber,
  { isCumulative }: CommandBody<'ack'>,
): PulsarError | undefined {
  return isCumulative && isShared ? unsupported(`cumulative acks on a ${type} subscription`) : undefined;
}

function noSuchConsumer(): PulsarError {
  return new PulsarError(ServerError.consumerNotFound, 'the consumer is not attached');
}
