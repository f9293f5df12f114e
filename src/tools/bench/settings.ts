// What can be asked of the load generator. The command line loads this file alone until a workload runs.

export const WORKLOAD_SUMMARIES = {
  ingest: 'publish into one queue',
  drain: 'consume a backlog',
  flow: 'publish and consume at once, acking each message alone',
  crowd: 'flow from 100 publishers to 100 consumers, each pair with a queue and each with a connection',
  chatter: 'as crowd, but each publisher waits for every confirm, as most services do',
  sync: 'wait for each confirm before the next publish',
  latency: 'time from publish to delivery at 10,000 messages a second',
  fanout: 'publish to 100 queues, against one',
  bindings: 'route keys that never repeat through 10,000 bindings, against 10',
  mixed: 'route 200 keys through a topic exchange, each to 3 or 4 of 20 queues',
  catchall: 'publish to 10 queues bound with #, while each is consumed',
  features: 'flow through a classic queue with a TTL, dead-lettering and 10 priorities',
  replay: 'read a stream from its start',
  tail: 'publish to a stream with 10 readers at its tail, against none',
  'key-shared': 'flow of 10,000 keys to 8 consumers, each key to one (Keyway only)',
  fair: 'flow of 10,000 keys that take turns (Keyway only)',
  spike: "one message's wait behind another key's backlog, plain against fair (Keyway only)",
} as const;

export type WorkloadName = keyof typeof WORKLOAD_SUMMARIES;

export const QUEUE_TYPES = ['classic', 'quorum', 'stream'] as const;
export type QueueType = (typeof QUEUE_TYPES)[number];

/** A body holds its 32-bit sequence number twice. */
export const MIN_BODY_SIZE = 8;
export const MAX_BODY_SIZE = 128 * 1024 * 1024;
export const MAX_COUNT = 1_000_000_000;

export const DEFAULT_TYPE: QueueType = 'quorum';
export const DEFAULT_BODY_SIZE = 200;
export const DEFAULT_TIMEOUT_SECONDS = 120;

export interface BenchOptions {
  /** The broker's URL: `amqp://` or `amqps://`. */
  amqp: string;
  /** In a cluster, gives the URL for the publishers and consumers, once their first queue has been declared. */
  placeClients?: (queue: string) => Promise<string>;
  type?: QueueType;
  /** Messages to publish. Each workload has its own default. */
  count?: number;
  /** Bytes in a body. */
  size?: number;
  /** Sends typical properties and three headers, rather than the delivery mode alone. */
  rich?: boolean;
  /** Seconds until the workload fails. */
  timeout?: number;
  /** The broker's process, to report its CPU time and memory. Needs /proc. */
  pid?: number;
  /** Named groups of a cluster's processes, to report the CPU time of each group. Needs /proc. */
  processes?: Readonly<Record<string, readonly number[]>>;
  /** Stops the workload early. Its queues are still deleted. */
  signal?: AbortSignal;
}

export interface BenchSettings extends BenchOptions {
  type: QueueType;
  count: number;
  size: number;
  timeout: number;
}
