import type { ConsumerInfo } from '../../broker/connections.ts';
import type { ConsumeRequest } from '../../broker/consuming/consume-request.ts';
import { deadLetteringOf } from '../../broker/consuming/subscription-rules.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { Session } from '../../broker/session.ts';
import type { ConsumerHandle, Delivery, Recipient } from '../../delivery/consumer.ts';
import { type FieldTable, tableToJson } from '../../message/field-table.ts';
import { MovedError } from '../../support/errors.ts';
import type { Unacked } from './unacked.ts';

/** What a door keeps with each unsettled delivery. A consumer has a new holder whenever its queue has moved. */
export interface Holder {
  /** Absent in a stand-in whose deliveries need no settling. */
  readonly handle: ConsumerHandle | undefined;
  /** Absent for a delivery that the client fetched. */
  readonly consumer: ClientConsumer | undefined;
  /** The queue of a delivery that the client fetched. */
  readonly fetchedFrom?: Queue;
  readonly timeoutMs: number;
}

/** Holds the tag of a delivery that timed out, so that a late answer is harmless. */
export const LAPSED: Holder = { handle: undefined, consumer: undefined, timeoutMs: Infinity };
/** The least time between checks for timeouts, since a check looks at every unacked delivery. */
export const TIMEOUT_GRAIN_MS = 20;

/** A client's answer to a delivery. `fail` requeues the message too, but counts toward the delivery limit. */
export type Verdict = 'ack' | 'requeue' | 'fail' | 'reject';

export function settleDelivery(handle: ConsumerHandle, offset: number, verdict: Verdict): void {
  if (verdict === 'ack') handle.ack(offset);
  else if (verdict === 'reject') handle.reject(offset);
  else handle.requeue(offset, verdict === 'fail');
}

/** A protocol's side of one consumer. */
export interface ConsumerDoor extends Pick<Recipient, 'hasRoom' | 'activated' | 'drained'> {
  readonly channel: number;
  readonly unacked: Pick<Unacked<Holder>, 'offsetsHeldBy'>;
  sharedRoom(): number;
  send(holder: Holder, delivery: Delivery): void;
  /** The consumer's queue or cursor is gone or, with `error`, its queue has failed or its user has lost the right. */
  ended(error?: unknown): void;
}

/** A client's consumer, which lasts only while its user has the right, and follows its queue from node to node. */
export class ClientConsumer {
  readonly request: ConsumeRequest;
  /** Unset until deliveries begin, and while the consumer follows its queue. */
  handle: ConsumerHandle | undefined;
  readonly #session: Session;
  readonly #door: ConsumerDoor;
  readonly #arguments: FieldTable;
  readonly #timeoutMs: number;
  #queue: Queue;
  #attached!: ConsumerHandle;
  #releaseGrant: (() => void) | undefined;
  /** In a stream, the offset after the furthest message that the consumer has been sent. */
  #nextOffset = 0;
  /** Why the broker has cancelled the attached handle, if it has. */
  #cancellation: { readonly error: unknown } | undefined;
  #isDraining = false;
  #isCancelled = false;

  /** `all` are the consumer's arguments, as the API shows them. */
  constructor(session: Session, queue: Queue, request: ConsumeRequest, all: FieldTable, door: ConsumerDoor) {
    this.request = request;
    this.#session = session;
    this.#queue = queue;
    this.#arguments = all;
    this.#door = door;
    this.#timeoutMs = request.timeoutMs ?? queue.consumerTimeoutMs;
  }

  get info(): ConsumerInfo {
    return {
      queue: this.#queue,
      consumer: this.#attached,
      arguments: this.#arguments,
      timeoutMs: this.#timeoutMs,
    };
  }

  /** Nothing is delivered before `begin`. Once this has resolved, `cancel` must follow in the end. */
  async attach(): Promise<void> {
    const [session, queue, { request }] = [this.#session, this.#queue, this];
    const { subscription } = request;
    const check = (): void => {
      session.checkCanConsume(queue);
      if (subscription)
        session.checkDeadLettering(queue.name, deadLetteringOf(subscription.options.redelivery));
    };
    this.#releaseGrant = session.rights.hold(check, (error) => this.#door.ended(error));
    await this.#attach(request).catch((error: unknown) => {
      this.#releaseGrant!();
      throw error;
    });
    if (this.#attached.madeSubscription)
      session.events.record({
        action: 'subscription.create',
        fields: { name: queue.name, subscription: subscription!.name },
      });
    this.#announce('consumer.created', () => ({
      exclusive: request.exclusive,
      ack_required: !request.autoAck,
      prefetch_count: request.prefetch === Infinity ? 0 : request.prefetch,
      arguments: tableToJson(this.#arguments),
    }));
  }

  begin(): void {
    this.handle = this.#attached;
    if (this.handle.isCancelled) return this.#noteCancelled();
    this.handle.wake();
    if (this.#isDraining) this.handle.drain();
  }

  /** The door's `drained` is called once the queue has nothing more for the consumer. */
  drain(): void {
    this.#isDraining = true;
    this.handle?.drain();
  }

  cancel(): void {
    if (this.#isCancelled) return;
    this.#isCancelled = true;
    this.#releaseGrant!();
    this.#attached.cancel();
    this.#announce('consumer.deleted', () => ({}));
  }

  async #attach(request: ConsumeRequest): Promise<void> {
    const [door, { vhost, events }] = [this.#door, this.#session];
    const isStream = this.#queue.type === 'stream';
    const holder = {
      handle: undefined as ConsumerHandle | undefined,
      consumer: this,
      timeoutMs: this.#timeoutMs,
    };
    const recipient: Recipient = {
      hasRoom: () => this.handle !== undefined && door.hasRoom(),
      sharedRoom: () => door.sharedRoom(),
      deliver: (_handle, delivery) => {
        if (isStream) this.#nextOffset = Math.max(this.#nextOffset, delivery.offset + 1);
        door.send(holder, delivery);
        if (vhost.isTracing) events.traceDelivery(this.#queue, delivery, door.channel);
      },
      activated: (isActive) => door.activated?.(isActive),
      drained: () => {
        this.#isDraining = false;
        door.drained?.();
      },
      cancelled: (_handle, error) => {
        this.#cancellation = { error };
        if (this.handle !== undefined) this.#noteCancelled();
      },
    };
    this.#cancellation = undefined;
    holder.handle = this.#attached = await this.#queue.follow((current) =>
      (this.#queue = current).consume(request, recipient),
    );
  }

  #noteCancelled(): void {
    if (this.#isCancelled) return;
    const error = this.#cancellation?.error;
    if (error instanceof MovedError) void this.#rejoin();
    else this.#door.ended(error);
  }

  /**
   * Attaches the consumer to its queue on the new node, unknown to the client. Unacked messages are delivered again, and
   * answers to the old deliveries do nothing. A stream's reader with no subscription goes on from its last offset.
   */
  async #rejoin(): Promise<void> {
    const { request } = this;
    const position = { offset: Math.max(this.#nextOffset, this.#attached.firstOffset) };
    const subscription = request.subscription && { ...request.subscription, position };
    const reclaims = this.#door.unacked.offsetsHeldBy(({ consumer }) => consumer === this);
    this.handle = undefined;
    try {
      await this.#attach({ ...request, subscription, reclaims });
      if (this.#isCancelled) this.#attached.cancel();
      else this.begin();
    } catch {
      // The queue was deleted meanwhile, its node is down, or another consumer has exclusive use of it.
      if (!this.#isCancelled) this.#door.ended();
    }
  }

  #announce(routingKey: string, more: () => object): void {
    this.#session.events.announce(routingKey, () => ({
      consumer_tag: this.request.name,
      queue: this.#queue.name,
      channel: this.#door.channel,
      ...more(),
    }));
  }
}
