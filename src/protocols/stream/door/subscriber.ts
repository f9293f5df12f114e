import type { ConsumerInfo, StreamUse } from '../../../broker/connections.ts';
import type { SubscriptionOptions } from '../../../broker/consuming/consume-request.ts';
import type { StreamQueue } from '../../../broker/queues/stream-queue.ts';
import { tableOf } from '../../../message/field-table.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { FrameWriter, Key, type OffsetSpecification } from '../codec/frames.ts';
import { checkReference, type Client } from './client.ts';
import { ConsumerGroup, type Member } from './consumer-group.ts';
import { isRefusal } from './errors.ts';
import { Reader } from './reader.ts';

/** A client that does not answer a consumer update holds up its whole group, so its connection is closed after this long. */
const LONGEST_UPDATE_MS = 60_000;
const MOST_PROPERTY_CHARACTERS = 64 << 10;

export interface SubscribeRequest {
  readonly id: number;
  readonly stream: string;
  readonly from: OffsetSpecification;
  readonly credit: number;
  readonly properties: ReadonlyMap<string, string>;
}

interface PendingUpdate {
  readonly correlationId: number;
  readonly onAnswer: (from: OffsetSpecification | undefined) => Promise<void> | void;
  readonly cancelTimer: () => void;
}

/** One subscription of a client. In a group, it reads only while it is the active member. */
export class Subscriber implements Member {
  readonly reader: Reader;
  readonly #client: Client;
  readonly #request: SubscribeRequest;
  readonly #name: string;
  readonly #takesTurns: boolean;
  readonly #partition: number;
  readonly #nextCorrelationId: () => number;
  #group: ConsumerGroup | undefined;
  #update: PendingUpdate | undefined;
  #isActive: boolean;
  #hasBegun = false;
  #isEnded = false;

  constructor(
    client: Client,
    request: SubscribeRequest,
    stream: StreamQueue,
    nextCorrelationId: () => number,
  ) {
    const { id, credit, properties } = request;
    if ([...properties].flat().join('').length > MOST_PROPERTY_CHARACTERS)
      throw preconditionFailed(
        `a subscription may have ${MOST_PROPERTY_CHARACTERS} characters of properties`,
      );
    this.reader = new Reader(client, id, stream, credit);
    this.#client = client;
    this.#request = request;
    this.#nextCorrelationId = nextCorrelationId;
    this.#name = properties.get('name') || `stream.subid-${id}`;
    this.#takesTurns = properties.get('single-active-consumer') === 'true';
    this.#isActive = !this.#takesTurns;
    if (this.#takesTurns) checkReference(properties.get('name') ?? '');
    const partitions =
      client.session.vhost.topics.partitionsNamed(properties.get('super-stream') ?? '') ?? [];
    this.#partition = Math.max(
      0,
      partitions.findIndex((each) => each.stream === stream.name),
    );
  }

  get info(): ConsumerInfo {
    const { reader } = this;
    const turns = { isActive: this.#isActive, takesTurns: this.#takesTurns };
    return {
      queue: reader.stream,
      consumer: {
        name: this.#name,
        prefetch: Infinity,
        unacked: 0,
        autoAck: true,
        exclusive: false,
        ...turns,
      },
      arguments: tableOf(Object.fromEntries(this.#request.properties)),
      timeoutMs: Infinity,
    };
  }

  describe(): StreamUse {
    const { stream, credit, consumed, offset, lag } = this.reader;
    const whenActive = this.#takesTurns ? 'single_active' : 'up';
    const fields = {
      subscription_id: this.#request.id,
      credits: credit.left,
      consumed,
      offset,
      offset_lag: lag,
      active: this.#isActive,
      activity_status: this.#isActive ? whenActive : 'waiting',
      properties: Object.fromEntries(this.#request.properties),
    };
    return { stream: stream.name, fields };
  }

  /** Call this before answering the client, so that `next` misses nothing that is published after the answer. */
  async prepare(): Promise<void> {
    if (!this.#takesTurns) await this.#attach(this.#request.from);
  }

  /** Call this after answering the client. */
  begin(): void {
    if (this.#isEnded) return;
    this.#hasBegun = true;
    this.#announce('consumer.created');
    if (!this.#takesTurns) return this.reader.beginSending();
    this.#group = ConsumerGroup.of(this.reader.stream, this.#name, this.#partition);
    this.#group.join(this);
  }

  end(): void {
    this.#isEnded = true;
    this.#update?.cancelTimer();
    this.reader.stop();
    this.#group?.leave(this);
    if (this.#hasBegun) this.#announce('consumer.deleted');
  }

  activate(): void {
    this.#sendUpdate(true, async (from = this.#request.from) => {
      try {
        await this.#attach(from);
        this.reader.beginSending();
      } catch (error) {
        if (!isRefusal(error)) throw error;
        this.reader.cancelled();
      }
    });
  }

  deactivate(done: () => void): void {
    this.reader.stop();
    this.#sendUpdate(false, done);
  }

  /** Ignores an answer that is not to this subscription's latest update. */
  takeAnswer(correlationId: number, from: OffsetSpecification | undefined): Promise<void> | void {
    const update = this.#update;
    if (update?.correlationId !== correlationId) return;
    this.#update = undefined;
    update.cancelTimer();
    return update.onAnswer(from);
  }

  #announce(routingKey: string): void {
    this.#client.session.events.announce(routingKey, () => ({
      consumer_tag: this.#name,
      queue: this.reader.stream.name,
      ack_required: false,
    }));
  }

  #attach(from: OffsetSpecification): Promise<void> {
    return this.reader.attach(this.#name, from, optionsOf(this.#request.properties));
  }

  #sendUpdate(isActive: boolean, onAnswer: PendingUpdate['onAnswer']): void {
    const client = this.#client;
    // The members of a closed stream leave one after another, and none of them is to take a turn meanwhile.
    if (this.reader.stream.stream.isClosed) return;
    const correlationId = this.#nextCorrelationId();
    const cancelTimer = client.broker.clock.after(LONGEST_UPDATE_MS, () =>
      client.connection.close('the client did not answer a consumer update'),
    );
    this.#isActive = isActive;
    this.#update?.cancelTimer();
    this.#update = { correlationId, onAnswer, cancelTimer };
    client.send(
      new FrameWriter()
        .begin(Key.consumerUpdate)
        .u32(correlationId)
        .u8(this.#request.id)
        .u8(Number(isActive))
        .end(),
    );
  }
}

function optionsOf(properties: ReadonlyMap<string, string>): SubscriptionOptions {
  const filter = [...properties].flatMap(([name, value]) =>
    name.startsWith('filter.') ? [Buffer.from(value)] : [],
  );
  if (filter.length === 0) return { redelivery: 'never' };
  return { redelivery: 'never', filter, matchesUnfiltered: properties.get('match-unfiltered') === 'true' };
}
