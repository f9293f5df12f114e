// When a topic's schema may change.
import avro from 'avsc';
import { ByteReader } from '../../support/byte-reader.ts';
import { describeError } from '../../support/errors.ts';
import type { Compatibility, Schema } from './schemas.ts';

/** Pulsar describes all three with an Avro schema. */
const DESCRIBED_BY_AVRO = ['AVRO', 'JSON', 'PROTOBUF'];
const NO_BYTES_MARK = 0xffffffff;

/** A backward change reads what the earlier versions wrote, a forward one is read by them, and a full one is both. */
export function findChangeFault(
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
export function findReadingFault(reader: Schema, writer: Schema): string | undefined {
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

/** Whether two are the same version, however their JSON is spaced. */
export function isSameSchema(one: Schema, other: Schema): boolean {
  if (one.type !== other.type) return false;
  if (one.data === other.data) return true;
  return (
    DESCRIBED_BY_AVRO.includes(one.type) &&
    JSON.stringify(parseJson(one)) === JSON.stringify(parseJson(other))
  );
}

function parseJson({ data }: Schema): unknown {
  return JSON.parse(Buffer.from(data, 'base64').toString());
}

function parseAvro(schema: Schema, alias?: string): avro.Type {
  // Only whether a field has a default matters here, and clients write many that Avro's own rules would refuse.
  const relax = (key: string, value: unknown): unknown => {
    const field = value as { type?: unknown; default?: unknown } | null;
    if (key === '' || typeof field !== 'object' || field?.default !== null) return value;
    const types = [field.type].flat();
    return { ...field, type: ['null', ...types.filter((type) => type !== 'null')] };
  };
  const described = JSON.parse(Buffer.from(schema.data, 'base64').toString(), relax) as avro.Schema;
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
