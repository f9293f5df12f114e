// Decides whether a schema suits a topic, and stores new versions.
import type { TopologyLock } from '../../../broker/cluster/topology-lock.ts';
import {
  type Compatibility,
  MOST_VERSIONS,
  type Schema,
  type Schemas,
  type StoredSchema,
} from '../../../broker/topics/schemas.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { Judge, SchemaRole, Judgement } from './schema-rules.ts';

const LARGEST_SCHEMA_BYTES = 1 << 20;

/**
 * Resolves with the schema's version, which is added if the topic lacks it. `checkTopic` may refuse a new version, in
 * the turn in which the version would be stored.
 */
export async function registerSchema(
  { cluster, clock }: { readonly cluster: TopologyLock; readonly clock: { now(): number } },
  schemas: Schemas,
  topic: TopicName,
  schema: Schema,
  checkTopic?: () => void,
): Promise<number> {
  const check = await prepareCheck(schemas, topic, schema, 'producer');
  const append = (): number => {
    const version = schemas.historyOf(topic).length;
    if (version >= MOST_VERSIONS)
      throw incompatible(topic, `the topic has reached its limit of ${MOST_VERSIONS} versions`);
    schemas.restore(topic, { ...schema, version, time: clock.now() });
    return version;
  };
  // The history may grow while this node waits for its turn to edit, but not between the verdict and the change.
  return (
    check() ??
    cluster.edit(() => {
      checkTopic?.();
      return check() ?? append();
    })
  );
}

/** Throws unless a producer or consumer with this schema suits the topic. Stores nothing. */
export async function checkSchema(
  schemas: Schemas,
  topic: TopicName,
  schema: Schema,
  role: SchemaRole,
): Promise<void> {
  (await prepareCheck(schemas, topic, schema, role))();
}

/** Resolves with the version that is this schema, whatever the topic's strategy. */
export async function findVersion(
  schemas: Schemas,
  topic: TopicName,
  schema: Schema,
): Promise<number | undefined> {
  const judgeSchema = await loadJudge(topic, schema);
  const history = schemas.currentOf(topic);
  const { place } = judgeSchema(schema, 'producer', history, 'ALWAYS_COMPATIBLE');
  return place === undefined ? undefined : history[place].version;
}

/** Throws unless the schema could be a topic's first. */
export async function checkFirstSchema(topic: TopicName, schema: Schema): Promise<void> {
  const { fault } = (await loadJudge(topic, schema))(schema, 'producer', [], 'FULL');
  if (fault !== undefined) throw incompatible(topic, fault);
}

/**
 * Resolves with a check that throws unless the schema is compatible at that moment, and returns the version that the
 * schema already has, if any. Judging can take long, so it is repeated only if the history or the rule has changed.
 */
async function prepareCheck(
  schemas: Schemas,
  topic: TopicName,
  schema: Schema,
  role: SchemaRole,
): Promise<() => number | undefined> {
  const judgeSchema = await loadJudge(topic, schema);
  let judged: { latest: StoredSchema | undefined; rule: Compatibility; verdict: Judgement } | undefined;
  return () => {
    const [history, rule] = [schemas.currentOf(topic), schemas.compatibilityOf(topic)];
    const latest = history.at(-1);
    if (judged?.rule !== rule || judged.latest !== latest)
      judged = { latest, rule, verdict: judgeSchema(schema, role, history, rule) };
    const { place, fault } = judged.verdict;
    if (fault !== undefined) throw incompatible(topic, fault);
    return place === undefined ? undefined : history[place].version;
  };
}

/** Throws for a schema that is too large to judge. */
async function loadJudge(topic: TopicName, { name, data, properties }: Schema): Promise<Judge> {
  const size = Buffer.byteLength(data, 'base64') + JSON.stringify(properties).length + name.length;
  if (size > LARGEST_SCHEMA_BYTES)
    throw incompatible(topic, `it is larger than ${LARGEST_SCHEMA_BYTES} bytes`);
  return (await import('./schema-rules.ts')).judgeSchema;
}

function incompatible(topic: TopicName, fault: string): RefusedError {
  return new RefusedError(
    'incompatible-schema',
    `Incompatible schema for ${topic.whole.toString()}: ${fault}`,
  );
}
