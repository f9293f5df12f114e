import type { ChannelInfo } from '../../../broker/connections.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import type { Verdict } from '../../shared/client-consumer.ts';
import type { Head } from '../codec/frame-reader.ts';
import { parseDestination, TEMP_QUEUE } from '../format/destinations.ts';
import type { ConnectionContext } from './context.ts';
import { StompError } from './errors.ts';
import { invalidHeader, requiredHeader } from './headers.ts';
import {
  connectQueue,
  declareReplyQueue,
  isDurable,
  queueNameFor,
  queueToConsume,
  undeclare,
} from './queues.ts';
import { messageNotFound, Subscription, type SubscriptionOptions } from './subscription.ts';

const MOST_SUBSCRIPTIONS = 65_536;
const LONGEST_ID = 1024;

/** A connection's subscriptions, with those that its reply queues have. */
export class Subscriptions {
  readonly #context: ConnectionContext;
  readonly #byName = new Map<string, Subscription>();
  /** Also has the subscriptions that have ended, for as long as the client may answer their messages. */
  readonly #byNumber = new Map<number, Subscription>();
  #lastNumber = 0;

  constructor(context: ConnectionContext) {
    this.#context = context;
  }

  describe(): Pick<ChannelInfo, 'unacked' | 'consumers'> {
    return {
      unacked: [...this.#byNumber.values()].reduce((sum, { unacked }) => sum + unacked.size, 0),
      consumers: Array.from(this.#byName.values(), ({ consumer }) => consumer.info),
    };
  }

  /** `onStart` is called before the first delivery. */
  async subscribe(head: Head, onStart: () => void): Promise<void> {
    const { session, connection } = this.#context;
    const { headers } = head;
    const destination = parseDestination(requiredHeader(head, 'destination'));
    const name = this.#checkIsFree(nameOf(head));
    const queueName = queueNameFor(destination, head);
    const isNew = session.vhost.queues.get(queueName) === undefined;
    const queue = await queueToConsume(session, destination, queueName, head);
    const options = { id: headers.get('id'), name, isToTopic: destination.kind === 'topic', headers };
    let subscription: Subscription | undefined;
    try {
      subscription = await this.#attach(queue, options);
      await connectQueue(session, destination, queue);
    } catch (error) {
      subscription?.cancel();
      if (isNew) await undeclare(session, queue);
      throw error;
    }
    if (connection.hasBegunClosing) return;
    onStart();
    subscription.consumer.begin();
  }

  async unsubscribe(head: Head): Promise<void> {
    const { session } = this.#context;
    const name = nameOf(head);
    const subscription = this.#byName.get(name);
    if (subscription === undefined)
      throw new StompError('No subscription found', `this connection has no subscription '${name}'`);
    const { queue, options } = subscription;
    const deletes = options.isToTopic && isDurable(head);
    this.#byName.delete(name);
    subscription.cancel();
    if (deletes) await session.deleteQueue(queue.name, false, false);
    if (deletes || queue.definition.autoDelete) await session.vhost.synced();
  }

  /** The name of the queue behind `/temp-queue/NAME`, once `openReplyQueue` has made that queue. */
  replyQueueFor(tempQueue: string): string | undefined {
    return this.#byName.get(tempQueue)?.queue.name;
  }

  async openReplyQueue(tempQueue: string): Promise<void> {
    const { session, connection } = this.#context;
    const name = this.#checkIsFree(tempQueue);
    const queue = await declareReplyQueue(session);
    const { consumer } = await this.#attach(queue, { id: name, name, isToTopic: false, headers: new Map() });
    // A reply may be published on any node as soon as the request has been routed.
    await session.vhost.syncedFor(queue);
    if (!connection.hasBegunClosing) consumer.begin();
  }

  /** The delivery that an ACK or a NACK names. */
  find(head: Head): [subscription: Subscription, tag: number] {
    const { writer, sessionId } = this.#context;
    const header = writer.version === '1.2' ? 'id' : 'message-id';
    const id = requiredHeader(head, header);
    const [, session, number, tag] = /^([\w-]+)@@(\d+)@@([1-9]\d*)$/.exec(id) ?? [];
    if (session !== sessionId) throw invalidHeader(header, 'names no message of this connection');
    const subscription = this.#byNumber.get(Number(number));
    if (subscription === undefined) throw messageNotFound();
    return [subscription, Number(tag)];
  }

  /** The subscription that is woken first goes last the next time, so that no queue keeps the socket to itself. */
  wake(): void {
    for (const { consumer } of this.#byName.values()) consumer.handle?.wake();
    const [first] = this.#byName;
    if (this.#byName.size > 1 && this.#byName.delete(first[0])) this.#byName.set(...first);
  }

  close(verdict: Verdict): void {
    // Otherwise a message that one subscription gives back could go to another.
    for (const subscription of this.#byName.values()) subscription.cancel();
    for (const subscription of this.#byNumber.values()) subscription.settleAll(verdict);
    this.#byName.clear();
  }

  #checkIsFree(name: string): string {
    if (Buffer.byteLength(name) > LONGEST_ID)
      throw preconditionFailed(`the id of a subscription may have at most ${LONGEST_ID} bytes`);
    if (this.#byName.has(name))
      throw new StompError('Duplicated subscription identifier', `the subscription '${name}' exists already`);
    if (this.#byNumber.size < MOST_SUBSCRIPTIONS) return name;
    throw preconditionFailed(`the connection has reached its limit of ${MOST_SUBSCRIPTIONS} subscriptions`);
  }

  async #attach(queue: Queue, options: Omit<SubscriptionOptions, 'number'>): Promise<Subscription> {
    const number = ++this.#lastNumber;
    const subscription = new Subscription(this.#context, queue, { ...options, number }, () =>
      this.#byNumber.delete(number),
    );
    await subscription.consumer.attach();
    if (this.#context.connection.hasBegunClosing) subscription.cancel();
    this.#byName.set(options.name, subscription);
    this.#byNumber.set(number, subscription);
    return subscription;
  }
}

function nameOf(head: Head): string {
  const name = head.headers.get('id') ?? head.headers.get('destination') ?? requiredHeader(head, 'id');
  if (name.startsWith(TEMP_QUEUE)) throw invalidHeader('id', `may not begin with ${TEMP_QUEUE}`);
  return name;
}
