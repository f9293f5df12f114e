import { RefusedError } from '../../support/errors.ts';
import type { Catalog } from '../catalog.ts';
import type { Cluster } from '../cluster.ts';
import type { Verdict } from './schema-rules.ts';
import type { TopicName } from './topic-name.ts';

const LARGEST_SCHEMA_BYTES = 1 << 20;
export const MOST_VERSIONS = 1000;

/** By Pulsar's number for each. */
export const SCHEMA_TYPES = (
  'NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE INSTANT ' +
  'LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE'
).split(' ');

export const COMPATIBILITIES = [
  'FULL',
  'FULL_TRANSITIVE',
  'BACKWARD',
  'BACKWARD_TRANSITIVE',
  'FORWARD',
  'FORWARD_TRANSITIVE',
  'ALWAYS_COMPATIBLE',
  'ALWAYS_INCOMPATIBLE',
] as const;

/** When a topic's schema may change, by Pulsar's name for the rule. */
export type Compatibility = (typeof COMPATIBILITIES)[number];

export function isCompatibility(value: unknown): value is Compatibility {
  return COMPATIBILITIES.some((each) => each === value);
}

export interface Schema {
  readonly name: string;
  readonly type: string;
  /** In base64. */
  readonly data: string;
  readonly properties: Readonly<Record<string, string>>;
}

export interface StoredSchema extends Schema {
  readonly version: number;
  readonly time: number;
}

/** The versions of each topic's schema in one virtual host. A topic's partitions share one history. */
export class Schemas {
  readonly #catalog: Catalog<StoredSchema>;
  readonly #cluster: Cluster;
  readonly #compatibilityOf: (topic: TopicName) => Compatibility;

  constructor(
    catalog: Catalog<StoredSchema>,
    cluster: Cluster,
    compatibilityOf: (topic: TopicName) => Compatibility,
  ) {
    this.#compatibilityOf = compatibilityOf;
    this.#catalog = catalog;
    this.#cluster = cluster;
  }

  /** Oldest first. */
  historyOf(topic: TopicName): StoredSchema[] {
    const history: StoredSchema[] = [];
    for (let next; (next = this.#catalog.get(keyOf(topic, history.length))) !== undefined;)
      history.push(next);
    return history;
  }

  /**
   * Returns the schema's version, which is a new one if it may follow the latest. `checkTopic` may refuse a new one, in
   * the turn in which it would be stored.
   */
  async register(topic: TopicName, schema: Schema, now: number, checkTopic?: () => void): Promise<number> {
    const vet = await this.#vetterOf(topic, schema);
    // The history may grow while this node waits for its turn to edit, but not between the verdict and the change.
    return (
      vet() ??
      this.#cluster.edit(() => {
        checkTopic?.();
        return vet() ?? this.#append(topic, schema, now);
      })
    );
  }

  /** Throws unless a consumer with this schema can read the topic. It gives its schema to a topic that has none. */
  async admitConsumer(topic: TopicName, schema: Schema, now: number, checkTopic: () => void): Promise<void> {
    if (this.historyOf(topic).length === 0) await this.register(topic, schema, now, checkTopic);
    else (await this.#vetterOf(topic, schema))();
  }

  /** The streams and partitioned topics that have a schema. */
  get topics(): string[] {
    return [...this.#catalog.items.keys()].flatMap((key) => /^0 (.*)$/s.exec(key)?.[1] ?? []);
  }

  /** Takes up the next version as another broker had it, whatever the rule of compatibility is now. */
  restore(topic: TopicName, schema: StoredSchema): void {
    this.#catalog.set(keyOf(topic, schema.version), schema);
  }

  drop(topic: TopicName): void {
    for (const { version } of this.historyOf(topic)) this.#catalog.delete(keyOf(topic, version));
  }

  #append(topic: TopicName, schema: Schema, now: number): number {
    const version = this.historyOf(topic).length;
    if (version >= MOST_VERSIONS)
      throw incompatible(topic, `the topic has reached its limit of ${MOST_VERSIONS} versions`);
    this.#catalog.set(keyOf(topic, version), { ...schema, version, time: now });
    return version;
  }

  /**
   * Resolves with a check that throws unless the schema is compatible at that moment, and returns its version if it has
   * one already. Judging can take long, so it is repeated only if the history or the rule has changed.
   */
  async #vetterOf(topic: TopicName, schema: Schema): Promise<() => number | undefined> {
    const size =
      Buffer.byteLength(schema.data, 'base64') +
      JSON.stringify(schema.properties).length +
      schema.name.length;
    if (size > LARGEST_SCHEMA_BYTES)
      throw incompatible(topic, `it is larger than ${LARGEST_SCHEMA_BYTES} bytes`);
    const { judgeSchema } = await import('./schema-rules.ts');
    let judged: { latest: StoredSchema | undefined; rule: Compatibility; verdict: Verdict } | undefined;
    return () => {
      const [history, rule] = [this.historyOf(topic), this.#compatibilityOf(topic)];
      const latest = history.at(-1);
      if (judged?.rule !== rule || judged.latest !== latest)
        judged = { latest, rule, verdict: judgeSchema(schema, history, rule) };
      const { version, fault } = judged.verdict;
      if (fault !== undefined) throw incompatible(topic, fault);
      return version;
    };
  }
}

function keyOf(topic: TopicName, version: number): string {
  return `${version} ${topic.whole.stream}`;
}

function incompatible(topic: TopicName, fault: string): RefusedError {
  return new RefusedError(
    'incompatible-schema',
    `the schema does not suit ${topic.whole.toString()}: ${fault}`,
  );
}
