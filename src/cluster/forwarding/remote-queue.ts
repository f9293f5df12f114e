import { writeConsumerArguments } from '../../broker/arguments/consumer-arguments.ts';
import type { Call } from '../../broker/cluster/node-requests.ts';
import type { ConsumeRequest } from '../../broker/consuming/consume-request.ts';
import {
  type DeleteConditions,
  type Depth,
  Queue,
  type QueueParts,
  type SubscriptionLag,
} from '../../broker/queues/queue.ts';
import { EMPTY_ACCOUNT } from '../../delivery/account.ts';
import type { ConsumerHandle, Recipient } from '../../delivery/consumer.ts';
import type { Subscription } from '../../delivery/subscription.ts';
import { encodeTable } from '../../message/field-table.ts';
import { MovedError, RefusedError, unlessMoved } from '../../support/errors.ts';
import type { QueueRequest, RelayRequest } from './relay.ts';
import { RemoteConsumer, type RemoteOptions } from './remote-consumer.ts';

/** What a remote queue uses of its `JournalForwarder`. */
export interface OwnerClient {
  readonly home: string | undefined;
  readonly leaseRenewal: Promise<unknown> | undefined;
  track<Result>(attaching: Promise<Result>): Promise<Result>;
  call<Part>(kind: string, request: Partial<QueueRequest>): Promise<Call<Part> | undefined>;
}

/** A queue whose log is on another node. Each request is passed to that node. */
export class RemoteQueue extends Queue {
  readonly account = EMPTY_ACCOUNT;
  readonly subscriptions: Subscription[] = [];
  readonly #owner: OwnerClient;
  #isDeleted = false;

  constructor(parts: QueueParts, owner: OwnerClient) {
    super(parts);
    this.#owner = owner;
  }

  refresh(): Promise<Depth> {
    return this.#ask('refresh');
  }

  purge(end?: number): Promise<number> {
    // Only the owner's API passes an end, so the queue has just moved away.
    if (end !== undefined) throw new MovedError(this.description);
    return this.#ask('purge');
  }

  /** The owner checks the conditions, so a queue whose home node is down can be deleted only unconditionally. */
  override async delete(conditions: DeleteConditions): Promise<number> {
    try {
      return await this.#ask<number>('delete', conditions);
    } catch (error) {
      const isMissing = error instanceof RefusedError && error.refusal === 'not-found';
      if (!isMissing || (!this.#isDeleted && (conditions.ifEmpty || conditions.ifUnused))) throw error;
      await this.context.remove(this);
      return 0;
    }
  }

  async consume(request: ConsumeRequest, recipient: Recipient): Promise<ConsumerHandle> {
    const consumer = this.#consumerFor(request, recipient);
    consumer.awaitedByDeliveries = () => this.#owner.leaseRenewal;
    const { priority, timeoutMs, subscription, ...rest } = request;
    const table = writeConsumerArguments({ priority, timeoutMs, subscription });
    const take = {
      autoAck: request.autoAck,
      room: consumer.tellRoom(),
      request: { ...rest, arguments: encodeTable(table) },
    };
    await this.#owner.track(this.#call('take', take).then((call) => this.#begin(consumer, call)));
    return consumer;
  }

  async get(autoAck: boolean, recipient: Recipient): Promise<boolean> {
    const consumer = this.#consumerFor({ name: '', prefetch: 1, autoAck, exclusive: false }, recipient);
    const wasServed = await this.#begin(consumer, await this.#call('take', { autoAck, room: 1 }));
    consumer.cancel();
    return wasServed;
  }

  async lag(): Promise<SubscriptionLag[]> {
    return [];
  }

  /** The owner follows the same policies, and cancels the consumers of a queue that is deleted. */
  applySettings(): void {}

  close(error?: MovedError): void {
    this.#isDeleted = error === undefined;
  }

  #consumerFor(options: RemoteOptions, recipient: Recipient): RemoteConsumer {
    // Acks that were on their way when the queue moved have no effect, so there is nothing to wait for.
    const synced = (): Promise<unknown> =>
      this.#owner
        .call('sync', {})
        .then((call) => call?.ended)
        .catch(unlessMoved);
    return new RemoteConsumer(options, recipient, { synced }, this.context.clock);
  }

  #begin(consumer: RemoteConsumer, call: Parameters<RemoteConsumer['begin']>[0]): Promise<boolean> {
    if (this.#owner.home !== undefined) call.ended.catch(() => (consumer.isLost = true));
    return consumer.begin(call);
  }

  async #ask<Answer>(kind: string, conditions?: DeleteConditions): Promise<Answer> {
    const { ended } = await this.#call(kind, conditions);
    return ended as Promise<Answer>;
  }

  async #call<Part>(
    kind: string,
    more?: DeleteConditions | Omit<RelayRequest, keyof QueueRequest>,
  ): Promise<Call<Part>> {
    const { address, description } = this;
    const call = this.#isDeleted
      ? undefined
      : await this.#owner.call<Part>(kind, { id: address.id, description, ...more });
    if (call !== undefined) return call;
    const { home } = this.#owner;
    const whenDown = `home node '${home}' of durable ${description} is down or inaccessible`;
    throw new RefusedError(
      'not-found',
      home === undefined || this.#isDeleted ? `no ${description}` : whenDown,
    );
  }
}
