// Plain counters. `insight/` samples them into rates and history.
import type { DiscardReason } from '../delivery/rules.ts';
import { Traffic } from '../delivery/traffic.ts';
import type { QueueType } from './arguments/queue-arguments.ts';

/** The upper bounds of the buckets in which message sizes are counted. The last bucket has none. */
export const SIZE_BOUNDS = [100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

/** Counts that only rise, under the names that RabbitMQ's API has for them. */
export type Counters = Readonly<Record<string, number>>;

export interface Counted {
  counters(): Counters;
  /** Counts that also fall, whose rates may be negative. */
  gauges?(): Counters;
}

/** What clients of one protocol have published. */
export class Intake {
  publish = 0;
  /** Messages whose publisher asked for a confirm. `confirm` counts the confirms that were sent. */
  publish_confirm = 0;
  confirm = 0;
  routed = 0;
  drop_unroutable = 0;
  return_unroutable = 0;
  bytes = 0;
  readonly sizes = new Array<number>(SIZE_BOUNDS.length + 1).fill(0);

  add(size: number, count = 1): void {
    let bucket = 0;
    while (bucket < SIZE_BOUNDS.length && size > SIZE_BOUNDS[bucket]) bucket++;
    this.sizes[bucket] += count;
    this.publish += count;
    this.bytes += size * count;
  }
}

type ByReason = Record<DiscardReason, number>;
const byReason = (): ByReason => ({ rejected: 0, expired: 0, maxlen: 0, delivery_limit: 0 });

/** What became of the messages that left one queue unacked, since the broker started. */
export class DiscardCounts {
  readonly deadLettered = byReason();
  readonly dropped = byReason();
  held = 0;
  /** Messages that the queue turned away while full. Their publishers get a nack. */
  refused = 0;
  /** Messages that compaction removed from a stream: superseded messages, and tombstones after their grace. */
  compacted = 0;
}

/** What has happened in a virtual host since the broker started. Deleted queues still count. */
export class Totals {
  /** By protocol. An entry is made at its first use. */
  readonly intake: Record<string, Intake> = { http: new Intake() };
  readonly traffic: Record<QueueType, Traffic> = {
    classic: new Traffic(),
    quorum: new Traffic(),
    stream: new Traffic(),
  };
  readonly churn = { queue_declared: 0, queue_created: 0, queue_deleted: 0 };
  readonly discards = new DiscardCounts();
  /** The bytes of the connections that have closed. */
  readonly octets = { recv_oct: 0, send_oct: 0 };

  /** New totals that add up `all`. */
  static sum(all: Iterable<Totals>): Totals {
    const sum = new Totals();
    for (const totals of all) addInto(sum, totals);
    return sum;
  }

  intakeOf(protocol: string): Intake {
    return (this.intake[protocol] ??= new Intake());
  }

  addQueue({ type, traffic, counts }: { type: QueueType; traffic: Traffic; counts: DiscardCounts }): void {
    this.traffic[type].add(traffic);
    addInto(this.discards, counts);
  }

  counters(): Counters {
    const counters = { ...this.churn };
    for (const { sizes: _sizes, ...part } of Object.values(this.intake)) addInto(counters, part);
    for (const traffic of Object.values(this.traffic)) addInto(counters, traffic.counters());
    return counters;
  }
}

/** Adds every number in `source`, however deep, to the number in the same place in `target`. */
export function addInto(target: object, source: object): void {
  const sums = target as Record<string, unknown>;
  for (const name in source) {
    const value = (source as Record<string, number | object>)[name];
    if (typeof value !== 'number') addInto((sums[name] ??= Array.isArray(value) ? [] : {}), value);
    else if (value !== 0 || sums[name] === undefined)
      sums[name] = ((sums[name] as number | undefined) ?? 0) + value;
  }
}
