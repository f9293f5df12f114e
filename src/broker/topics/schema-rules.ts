// When a topic's schema may change.
import { createContext, Script } from 'node:vm';
import avro from 'avsc';
import { ByteReader } from '../../support/byte-reader.ts';
import { describeError } from '../../support/errors.ts';
import { checkJsonLimits } from '../../support/json-limits.ts';
import type { Compatibility, Schema } from './schemas.ts';

/** Pulsar describes all three with an Avro schema. */
const DESCRIBED_BY_AVRO = ['AVRO', 'JSON', 'PROTOBUF'];
const NO_BYTES_MARK = 0xffffffff;
const LONGEST_CHECK_MS = 1000;
const RUN = new Script('work()');
const sandbox = createContext();

export interface Verdict {
  readonly version?: number;
  readonly fault?: string;
}

/** Gives the version that a schema is already, or what keeps it from being the next, or neither. */
export function judgeSchema(proposed: Schema, history: readonly Schema[], rule: Compatibility): Verdict {
  const same = history.findIndex(({ type, data }) => type === proposed.type && data === proposed.data);
  if (same >= 0) return { version: same };
  // Avro's rules compare every branch of a union with every other, and defaults can nest without end.
  sandbox.work = (): Verdict => {
    const fault = findReadingFault(proposed, proposed);
    if (fault !== undefined) return { fault };
    const version = history.findIndex((each) => isRespaced(each, proposed));
    return version >= 0 ? { version } : { fault: findChangeFault(proposed, history, rule) };
  };
  try {
    return RUN.runInContext(sandbox, { timeout: LONGEST_CHECK_MS }) as Verdict;
  } catch (error) {
    const isSlow = (error as { code?: string }).code === 'ERR_SCRIPT_EXECUTION_TIMEOUT';
    return { fault: isSlow ? `it takes over ${LONGEST_CHECK_MS} ms to check` : describeError(error) };
  } finally {
    sandbox.work = undefined;
  }
}

/** A backward change reads what the earlier versions wrote, a forward one is read by them, and a full one is both. */
function findChangeFault(
  proposed: Schema,
  history: readonly Schema[],
  rule: Compatibility,
): string | undefined {
  if (rule === 'ALWAYS_COMPATIBLE' || history.length === 0) return undefined;
  if (rule === 'ALWAYS_INCOMPATIBLE') return "the topic's schema may not change";
  for (const earlier of rule.endsWith('TRANSITIVE') ? history : history.slice(-1)) {
    const fault =
      (rule.startsWith('FORWARD') ? undefined : findReadingFault(proposed, earlier)) ??
      (rule.startsWith('BACKWARD') ? undefined : findReadingFault(earlier, proposed));
    if (fault !== undefined) return fault;
  }
  return undefined;
}

/** Returns why `reader` cannot read what `writer` writes, or what is wrong with either. */
function findReadingFault(reader: Schema, writer: Schema): string | undefined {
  if (reader.type !== writer.type) return `the types ${reader.type} and ${writer.type} differ`;
  try {
    if (DESCRIBED_BY_AVRO.includes(reader.type)) {
      const written = parseAvro(writer);
      // Pulsar lets the outermost record be renamed, as it is whenever another class describes the same data.
      parseAvro(reader, written.name).createResolver(written);
    } else if (reader.type === 'KEY_VALUE') {
      const [readers, writers] = [reader, writer].map(halvesOf);
      return findReadingFault(readers[0], writers[0]) ?? findReadingFault(readers[1], writers[1]);
    } else if (reader.type === 'PROTOBUF_NATIVE') {
      const [one, other] = [reader, writer].map(
        (schema) => (parseJson(schema) as { rootMessageTypeName?: string }).rootMessageTypeName,
      );
      if (one !== other) return `the root messages ${one} and ${other} differ`;
    }
    return undefined;
  } catch (error) {
    return describeError(error);
  }
}

function isRespaced(one: Schema, other: Schema): boolean {
  return (
    one.type === other.type &&
    DESCRIBED_BY_AVRO.includes(one.type) &&
    JSON.stringify(parseJson(one)) === JSON.stringify(parseJson(other))
  );
}

function parseJson({ data }: Schema, revive?: (key: string, value: unknown) => unknown): unknown {
  const bytes = Buffer.from(data, 'base64');
  checkJsonLimits(bytes);
  return JSON.parse(bytes.toString(), revive);
}

function parseAvro(schema: Schema, alias?: string): avro.Type {
  // Only whether a field has a default matters here, and clients write many that Avro's own rules would refuse.
  const relax = (key: string, value: unknown): unknown => {
    const field = value as { type?: unknown; default?: unknown } | null;
    if (key === '' || typeof field !== 'object' || field?.default !== null) return value;
    const types = [field.type].flat();
    return { ...field, type: ['null', ...types.filter((type) => type !== 'null')] };
  };
  const described = parseJson(schema, relax) as avro.Schema;
  const type = avro.Type.forSchema(described, { wrapUnions: true });
  if (alias !== undefined) type.aliases?.push(alias);
  return type;
}

/** A key-value schema's data is those of its two halves, each behind its size. Their types are in its properties. */
function halvesOf({ data, properties }: Schema): Schema[] {
  const reader = new ByteReader(Buffer.from(data, 'base64'));
  return ['key', 'value'].map((half) => {
    const size = reader.u32();
    const type = properties[`${half}.schema.type`] ?? 'BYTES';
    if (type === 'KEY_VALUE') throw new Error('key-value schemas cannot be nested');
    return {
      name: half,
      type,
      data: reader.bytes(size === NO_BYTES_MARK ? 0 : size).toString('base64'),
      properties: {},
    };
  });
}
