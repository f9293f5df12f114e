import type { AmqpClient } from '../../protocols/amqp091/client/client.ts';
import { PREFETCH } from './acks.ts';
import { NumberedBody } from './body.ts';
import { BenchConsumer, type ConsumerSpec } from './consumer.ts';
import { type Measurement, CostMeter } from './meter.ts';
import { GroupOrder } from './order.ts';
import { MessageCount } from './progress.ts';
import { PublishBatch, type PublishRoute } from './publish-batch.ts';
import { type Pacing, BenchPublisher } from './publisher.ts';
import type { BenchSettings } from './settings.ts';
import type { Topology } from './topology.ts';

/** Consumers on one connection. */
export interface Readers {
  received: MessageCount;
  start(): Promise<unknown>;
  /** Waits for every message that is due, disconnects, and checks that the queues are empty. */
  finish(): Promise<void>;
}

export type Publishing = PublishRoute & Pacing & { count?: number };

/** What workloads are made of: publishers, readers, and the ways of timing them. */
export class Harness {
  readonly count: number;
  readonly topology: Topology;
  readonly meter: CostMeter;
  /** Aborted once the run is over, for whatever reason. */
  readonly signal: AbortSignal;
  readonly #settings: BenchSettings;
  readonly #connect: () => Promise<AmqpClient>;
  readonly #body: NumberedBody;
  readonly #progress: MessageCount[] = [];

  constructor(
    settings: BenchSettings,
    topology: Topology,
    connect: () => Promise<AmqpClient>,
    signal: AbortSignal,
    body = new NumberedBody(settings.size),
  ) {
    this.count = settings.count;
    this.topology = topology;
    this.meter = new CostMeter(settings);
    this.signal = signal;
    this.#settings = settings;
    this.#connect = connect;
    this.#body = body;
  }

  /** The counts that have not reached their totals. */
  get unfinished(): MessageCount[] {
    return this.#progress.filter(({ count, total }) => count < total);
  }

  async publisher(publishing: Publishing): Promise<BenchPublisher> {
    const channel = await (await this.#connect()).openChannel();
    await channel.call('confirm.select');
    const batch = new PublishBatch(channel, publishing, this.#body, this.#settings.rich ?? false);
    const confirmed = this.#track(publishing.count ?? this.count, 'confirmed');
    return new BenchPublisher(channel, batch, confirmed, publishing);
  }

  async readers(specs: readonly ConsumerSpec[]): Promise<Readers> {
    const client = await this.#connect();
    const due = specs.reduce((sum, { order }) => sum + order.total, 0);
    const received = this.#track(due, 'delivered');
    const consumers: BenchConsumer[] = [];
    for (const spec of specs) {
      for (let opened = 0; opened < (spec.consumers ?? 1); opened++) {
        const channel = await client.openChannel();
        await channel.call('basic.qos', { prefetchCount: PREFETCH });
        consumers.push(new BenchConsumer(channel, this.#body, spec, received));
      }
    }
    return {
      received,
      start: () => Promise.all(consumers.map((consumer) => consumer.start(this.#settings.type === 'stream'))),
      finish: async () => {
        await received.done;
        await Promise.all(consumers.map((consumer) => consumer.stop()));
        // Closing gives back whatever is unacked, so an ack that the broker ignored shows in the depth.
        await client.close();
        for (const { queue } of specs) await this.topology.expectDepth(queue, 0);
      },
    };
  }

  /** Times publishing, up to the last confirm. */
  async publish(publishing: Publishing): Promise<Measurement> {
    const publisher = await this.publisher(publishing);
    return this.meter.measure(publisher.confirmed.total, () => publisher.publishAll());
  }

  /** Times reading backlogs, all at once. The rate counts deliveries. */
  async drain(specs: readonly ConsumerSpec[]): Promise<Measurement> {
    const readers = await this.readers(specs);
    const { received } = readers;
    const measurement = await this.meter.measure(received.total, () =>
      Promise.all([readers.start(), received.done]),
    );
    await readers.finish();
    return measurement;
  }

  /** Times publishing and consuming at once, up to the last confirm and delivery. The rate counts publishes. */
  async flow(
    publishing: Publishing,
    specs: readonly ConsumerSpec[],
    drive = (publisher: BenchPublisher): Promise<void> => publisher.publishAll(),
  ): Promise<Measurement> {
    const readers = await this.readers(specs.map((spec) => ({ ackEach: true, ...spec })));
    const publisher = await this.publisher(publishing);
    await readers.start();
    const measurement = await this.meter.measure(this.count, () =>
      Promise.all([drive(publisher), readers.received.done]),
    );
    await readers.finish();
    return measurement;
  }

  /** Expects every message from the queue, in the order of publishing. */
  allOf(queue: string): ConsumerSpec {
    return { queue, order: new GroupOrder(this.count) };
  }

  #track(total: number, what: string): MessageCount {
    const progress = new MessageCount(total, what);
    this.#progress.push(progress);
    return progress;
  }
}

export function times<Item>(count: number, make: (index: number) => Item): Item[] {
  return Array.from({ length: count }, (_, index) => make(index));
}

/** A number below 10,000 as four digits, for keys that are all of one length. */
export function fourDigits(value: number): string {
  return String(value).padStart(4, '0');
}
