// When a topic's schema may change. This is Pulsar's default, FULL: each version must read what the other writes.
import avro from 'avsc';
import { ByteReader } from '../../support/byte-reader.ts';
import { describeError } from '../../support/errors.ts';
import type { Schema } from './schemas.ts';

/** Pulsar describes all three with an Avro schema. */
const DESCRIBED_BY_AVRO = ['AVRO', 'JSON', 'PROTOBUF'];
const NO_BYTES_MARK = 0xffffffff;

/** Returns what is wrong with the schema, or with going from `current` to it. */
export function findSchemaFault(proposed: Schema, current: Schema = proposed): string | undefined {
  if (proposed.type !== current.type)
    return `its type is ${proposed.type}, and the topic's is ${current.type}`;
  try {
    if (DESCRIBED_BY_AVRO.includes(proposed.type)) {
      const [one, other] = [proposed, current].map(parseAvro);
      one.createResolver(other);
      other.createResolver(one);
    } else if (proposed.type === 'KEY_VALUE') {
      const [ones, others] = [proposed, current].map(halvesOf);
      return findSchemaFault(ones[0], others[0]) ?? findSchemaFault(ones[1], others[1]);
    } else if (proposed.type === 'PROTOBUF_NATIVE') {
      const [one, other] = [proposed, current].map(
        (schema) => (parseJson(schema) as { rootMessageTypeName?: string }).rootMessageTypeName,
      );
      if (one !== other) return `its root message is ${one}, and the topic's is ${other}`;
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

function parseAvro(schema: Schema): avro.Type {
  // Only whether a field has a default matters here, and clients write many that Avro's own rules would refuse.
  const relax = (key: string, value: unknown): unknown => {
    const field = value as { type?: unknown; default?: unknown } | null;
    if (key === '' || typeof field !== 'object' || field?.default !== null) return value;
    const types = [field.type].flat();
    return { ...field, type: ['null', ...types.filter((type) => type !== 'null')] };
  };
  const described = JSON.parse(Buffer.from(schema.data, 'base64').toString(), relax) as avro.Schema;
  return avro.Type.forSchema(described, { wrapUnions: true });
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
