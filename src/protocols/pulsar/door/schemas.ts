// Schemas as commands carry them. A version is eight bytes, big-endian.
import { type Schema, SCHEMA_TYPES } from '../../../broker/topics/schemas.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU64, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { CommandBody, NewBody, WireSchema } from '../codec/commands.ts';
import { recordOf } from '../codec/protobuf.ts';
import { registerSchema } from '../schemas/registry.ts';
import type { Client } from './client.ts';
import { unsupported } from './errors.ts';

/** `undefined` for plain bytes, and for a consumer that takes whichever schema a message has. */
export function schemaOf(wire: WireSchema | undefined): Schema | undefined {
  if (wire === undefined || wire.type <= 0 || SCHEMA_TYPES[wire.type] === 'AUTO_CONSUME') return undefined;
  if (wire.type >= SCHEMA_TYPES.length) throw unsupported(`schemas of type ${wire.type}`);
  return {
    name: wire.name ?? '',
    type: SCHEMA_TYPES[wire.type],
    data: (wire.data ?? NO_BYTES).toString('base64'),
    properties: recordOf(wire.properties),
  };
}

/** Resolves with the schema's version once the version is durable. */
export async function addSchema(
  client: Client,
  name: TopicName,
  schema: Schema | undefined,
): Promise<Buffer> {
  if (schema === undefined) return NO_BYTES;
  const { vhost } = client.authorizeExisting(name, 'write');
  const version = await registerSchemaFor(client, vhost.topics, name, schema);
  await vhost.synced();
  return encodeVersion(version);
}

/** Resolves with the schema's version, and records the version if it is new. */
export async function registerSchemaFor(
  client: Client,
  topics: Topics,
  name: TopicName,
  schema: Schema,
): Promise<number> {
  const known = topics.schemas.historyOf(name).length;
  const version = await registerSchema(client.broker, topics.schemas, name, schema, () => {
    topics.checkExists(name);
    if (topics.appliedTo(name).autoUpdatesSchema === false)
      throw new RefusedError(
        'incompatible-schema',
        `${name.whole.toString()} lacks this schema, and its namespace lets no client add a schema`,
      );
  });
  if (version >= known) void client.record('schema.add', name, { version });
  return version;
}

export function getSchema(client: Client, request: CommandBody<'getSchema'>): NewBody<'getSchemaAnswer'> {
  const name = client.topicName(request.topic);
  const { schemas } = client.authorizeExisting(name).vhost.topics;
  // Go's client stamps plain bytes with the empty version that it was given, and its consumers ask for that version.
  if (request.version?.length === 0)
    return { schema: { name: '', type: 0, data: NO_BYTES }, version: NO_BYTES };
  const found = schemas.get(name, versionOf(request.version));
  const properties = Object.entries(found.properties).map(([key, value]) => ({ key, value }));
  const schema = {
    name: found.name,
    type: SCHEMA_TYPES.indexOf(found.type),
    data: Buffer.from(found.data, 'base64'),
    properties,
  };
  return { schema, version: encodeVersion(found.version) };
}

/** `undefined` stands for the latest version, which clients also write as -1. */
function versionOf(bytes: Buffer | undefined): number | undefined {
  return bytes?.length === 8 && bytes.readInt8(0) >= 0 ? getU64(bytes, 0) : undefined;
}

function encodeVersion(version: number): Buffer {
  return new ByteWriter().u64(version).view();
}
