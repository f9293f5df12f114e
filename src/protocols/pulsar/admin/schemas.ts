import { type Context, Hono } from 'hono';
import { z } from 'zod';
import { type Schema, SCHEMA_TYPES, type StoredSchema } from '../../../broker/topics/schemas.ts';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { checkJsonLimits } from '../../../support/json-limits.ts';
import { joinKeyValue, splitKeyValue } from '../schemas/key-value-schema.ts';
import { checkFirstSchema, checkSchema, findVersion, registerSchema } from '../schemas/registry.ts';
import { jsonBodyOf, done } from './bodies.ts';
import { flagOf } from './parameters.ts';
import type { Scope } from './scope.ts';

const SCHEMA = z.object({
  type: z.enum(SCHEMA_TYPES.filter((type) => type !== 'NONE' && type !== 'AUTO_CONSUME')),
  schema: z.string().default(''),
  properties: z.record(z.string(), z.string()).nullish(),
});

/** A topic's partitions share its schemas, so a change takes the right to the whole topic. */
export function schemaRoutes(scope: Scope): Hono<Env> {
  return new Hono<Env>()
    .on('GET', ['/schema', '/schema/:version{\\d+}'], (c) => {
      const text = c.req.param('version');
      const version = text === undefined ? undefined : Number(text);
      return c.json(describe(scope.discover(c).schemas.get(scope.name(c), version)));
    })
    .get('/schemas', (c) =>
      c.json({ getSchemaResponses: scope.discover(c).schemas.currentOf(scope.name(c)).map(describe) }),
    )
    .post('/schema', outsideEdit, async (c) => {
      const name = scope.name(c).whole;
      scope.checkMayAdd(c, 'write', name);
      const schema = await schemaIn(c, name);
      if (scope.isYetToBeMade(c)) {
        await checkFirstSchema(name, schema);
        await scope.broker.cluster.edit(() => scope.makeOnFirstUse(c));
      }
      const { schemas } = scope.manage(c, 'write', name);
      const version = await registerSchema(scope.broker, schemas, name, schema);
      return c.json({ version: { version } });
    })
    .post('/compatibility', outsideEdit, async (c) => {
      const [name, { schemas }] = [scope.name(c), scope.discover(c)];
      await checkSchema(schemas, name, await schemaIn(c, name), 'producer');
      return c.json(
        {
          compatibility: true,
          isCompatibility: true,
          schemaCompatibilityStrategy: schemas.compatibilityOf(name),
        },
        202,
      );
    })
    .post('/version', outsideEdit, async (c) => {
      const [name, { schemas }] = [scope.name(c), scope.discover(c)];
      return c.json({ version: (await findVersion(schemas, name, await schemaIn(c, name))) ?? -1 });
    })
    .delete('/schema', (c) => {
      const name = scope.name(c).whole;
      const { schemas } = scope.manage(c, 'configure', name);
      if (flagOf(c, 'force')) schemas.drop(name);
      else schemas.markDeleted(name);
      return done(c);
    });
}

async function schemaIn(c: Context, { whole }: TopicName): Promise<Schema> {
  const { type, schema: text, properties } = await jsonBodyOf(c, SCHEMA);
  const data = (type === 'KEY_VALUE' ? keyValueOf(text) : Buffer.from(text)).toString('base64');
  return { name: whole.stream, type, data, properties: properties ?? {} };
}

function describe({ version, type, time, data, properties }: StoredSchema): object {
  const bytes = Buffer.from(data, 'base64');
  return {
    version,
    type,
    timestamp: time,
    data: type === 'KEY_VALUE' ? textOfKeyValue(bytes) : bytes.toString(),
    properties,
  };
}

/** These routes carry a key-value schema as JSON with both halves. A half that has no definition is the empty text. */
function keyValueOf(text: string): Buffer {
  const bytesOf = (half: unknown): Buffer => Buffer.from(half === '' ? '' : JSON.stringify(half));
  try {
    checkJsonLimits(Buffer.from(text));
    const { key, value } = JSON.parse(text) as Record<string, unknown>;
    return joinKeyValue(bytesOf(key), bytesOf(value));
  } catch {
    throw preconditionFailed("schema: it must be JSON with a 'key' and a 'value'");
  }
}

function textOfKeyValue(data: Buffer): string {
  const [key, value] = splitKeyValue(data).map((half) => half.toString() || '""');
  return `{"key":${key},"value":${value}}`;
}
