import { RefusedError } from '../../support/errors.ts';
import type { Catalog } from '../topology/catalog.ts';
import type { TopicName } from './topic-name.ts';

export const MOST_VERSIONS = 1000;

/** A type's index is Pulsar's number for the type. */
export const SCHEMA_TYPES = (
  'NONE STRING JSON PROTOBUF AVRO BOOLEAN INT8 INT16 INT32 INT64 FLOAT DOUBLE DATE TIME TIMESTAMP KEY_VALUE INSTANT ' +
  'LOCAL_DATE LOCAL_TIME LOCAL_DATE_TIME PROTOBUF_NATIVE AUTO_CONSUME EXTERNAL'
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
  /** A deleted version constrains no new schema, but is kept for the messages that name it. */
  readonly isDeleted?: boolean;
}

/** The versions of each topic's schema in one virtual host. A topic's partitions share one history. */
export class Schemas {
  readonly #catalog: Catalog<StoredSchema>;
  readonly compatibilityOf: (topic: TopicName) => Compatibility;

  constructor(catalog: Catalog<StoredSchema>, compatibilityOf: (topic: TopicName) => Compatibility) {
    this.#catalog = catalog;
    this.compatibilityOf = compatibilityOf;
  }

  has(topic: TopicName): boolean {
    return this.#catalog.get(keyOf(topic, 0)) !== undefined;
  }

  /** Oldest first, with the deleted versions. */
  historyOf(topic: TopicName): StoredSchema[] {
    const history: StoredSchema[] = [];
    for (let next; (next = this.#catalog.get(keyOf(topic, history.length))) !== undefined;)
      history.push(next);
    return history;
  }

  /** The versions that have not been deleted, oldest first. */
  currentOf(topic: TopicName): StoredSchema[] {
    return this.historyOf(topic).filter(({ isDeleted }) => !isDeleted);
  }

  /** The given version, even if deleted, or else the latest. Throws if there is no such version. */
  get(topic: TopicName, version?: number): StoredSchema {
    const found =
      version === undefined ? this.currentOf(topic).at(-1) : this.#catalog.get(keyOf(topic, version));
    if (found === undefined) throw new RefusedError('not-found', `${topic.toString()} has no such schema`);
    return found;
  }

  /** The streams and partitioned topics that have a schema. */
  get topics(): string[] {
    return [...this.#catalog.items.keys()].flatMap((key) => /^0 (.*)$/s.exec(key)?.[1] ?? []);
  }

  /** Stores a version without checking its compatibility. */
  restore(topic: TopicName, schema: StoredSchema): void {
    this.#catalog.set(keyOf(topic, schema.version), schema);
  }

  /** Lets any schema come next. Versions go on counting, so that no stored message is read with the wrong schema. */
  markDeleted(topic: TopicName): void {
    for (const schema of this.currentOf(topic)) this.restore(topic, { ...schema, isDeleted: true });
  }

  drop(topic: TopicName): void {
    for (const { version } of this.historyOf(topic)) this.#catalog.delete(keyOf(topic, version));
  }
}

/** The stream or partitioned topic that a key of the catalog belongs to. */
export function topicOfSchema(key: string): string {
  return key.slice(key.indexOf(' ') + 1);
}

function keyOf(topic: TopicName, version: number): string {
  return `${version} ${topic.whole.stream}`;
}
