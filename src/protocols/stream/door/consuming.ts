import { Code, FrameWriter, Key, type OffsetSpecification, RESPONSE } from '../codec/frames.ts';
import type { Client } from './client.ts';
import { StreamError } from './errors.ts';
import { type SubscribeRequest, Subscriber } from './subscriber.ts';

/** A connection's subscriptions. */
export class Consuming {
  readonly #client: Client;
  readonly #subscriptions = new Map<
    number,
    { readonly subscriber: Subscriber; readonly release: () => void }
  >();
  #correlationId = 0;

  constructor(client: Client) {
    this.#client = client;
  }

  get subscribers(): Subscriber[] {
    return Array.from(this.#subscriptions.values(), ({ subscriber }) => subscriber);
  }

  /** Answer the client, and then call the subscriber's `begin`. */
  async subscribe(request: SubscribeRequest): Promise<Subscriber> {
    const client = this.#client;
    const { id } = request;
    const stream = client.streamHere(request.stream, 'read');
    if (this.#subscriptions.has(id))
      throw new StreamError(Code.subscriptionIdAlreadyExists, `there is already a subscription ${id}`);
    const subscriber = new Subscriber(
      client,
      request,
      stream,
      () => (this.#correlationId = (this.#correlationId + 1) >>> 0),
    );
    const release = client.use(stream, 'read', () => this.unsubscribe(id));
    this.#subscriptions.set(id, { subscriber, release });
    try {
      await subscriber.prepare();
    } catch (error) {
      if (this.#subscriptions.has(id)) this.unsubscribe(id);
      throw error;
    }
    if (this.#subscriptions.has(id)) return subscriber;
    throw new StreamError(Code.streamNotAvailable, `${stream.description} was lost meanwhile`);
  }

  unsubscribe(id: number): void {
    const subscription = this.#subscriptions.get(id);
    if (subscription === undefined)
      throw new StreamError(Code.subscriptionIdDoesNotExist, `there is no subscription ${id}`);
    this.#subscriptions.delete(id);
    subscription.release();
    subscription.subscriber.end();
  }

  /** Only a failure is answered. */
  addCredit(id: number, chunks: number): void {
    const reader = this.#subscriptions.get(id)?.subscriber.reader;
    if (reader === undefined)
      return this.#client.send(
        new FrameWriter()
          .begin(Key.credit | RESPONSE)
          .u16(Code.subscriptionIdDoesNotExist)
          .u8(id)
          .end(),
      );
    reader.credit.limit += chunks;
    reader.wake();
  }

  takeUpdateAnswer(correlationId: number, from: OffsetSpecification | undefined): Promise<unknown> {
    return Promise.all(this.subscribers.map(async (each) => each.takeAnswer(correlationId, from)));
  }

  wakeAll(): void {
    for (const { subscriber } of this.#subscriptions.values()) subscriber.reader.wake();
  }
}
