import { type Context, Hono } from 'hono';
import { z } from 'zod';
import { SCHEMA_TYPES, type StoredSchema } from '../../broker/topics/schemas.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { bodyOf, done } from './bodies.ts';
import type { Scope } from './scope.ts';

const SCHEMA = z.object({
  type: z.enum(SCHEMA_TYPES.slice(1)),
  schema: z.string().default(''),
  properties: z.record(z.string(), z.string()).nullish(),
});

/** A topic's partitions share its schemas, so a change takes the right to the whole. */
export function schemaRoutes(scope: Scope): Hono<Env> {
  const history = (c: Context<Env>): StoredSchema[] => scope.discover(c).schemas.historyOf(scope.name(c));
  return new Hono<Env>()
    .on('GET', ['/schema', '/schema/:version{\\d+}'], (c) => {
      const found = history(c).at(Number(c.req.param('version') ?? -1));
      if (found === undefined)
        throw new RefusedError('not-found', `${scope.name(c).toString()} has no such schema`);
      return c.json(describe(found));
    })
    .get('/schemas', (c) => c.json({ getSchemaResponses: history(c).map(describe) }))
    .post('/schema', outsideEdit, async (c) => {
      const { type, schema, properties } = await bodyOf(c, SCHEMA);
      const name = scope.name(c).whole;
      if (scope.isYetToBeMade(c)) await scope.broker.cluster.edit(() => scope.makeOnFirstUse(c));
      const version = await scope.manage(c, 'write', name).schemas.register(
        name,
        {
          name: name.stream,
          type,
          data: Buffer.from(schema).toString('base64'),
          properties: properties ?? {},
        },
        scope.broker.clock.now(),
      );
      return c.json({ version: { version } });
    })
    .delete('/schema', (c) => {
      const name = scope.name(c).whole;
      scope.manage(c, 'configure', name).schemas.drop(name);
      return done(c);
    });
}

function describe({ version, type, time, data, properties }: StoredSchema): object {
  return { version, type, timestamp: time, data: Buffer.from(data, 'base64').toString(), properties };
}
