import { Hono } from 'hono';
import { RefusedError } from '../../support/errors.ts';
import type { Env } from '../context.ts';
import type { Scope } from './scope.ts';

export function schemaRoutes(scope: Scope): Hono<Env> {
  return new Hono<Env>()
    .on('GET', ['/', '/:version{\\d+}'], (c) => {
      const name = scope.name(c);
      const found = scope
        .topics(c)
        .schemas.historyOf(name)
        .at(Number(c.req.param('version') ?? -1));
      if (found === undefined) throw new RefusedError('not-found', `${name.toString()} has no such schema`);
      const { version, type, time, data, properties } = found;
      return c.json({
        version,
        type,
        timestamp: time,
        data: Buffer.from(data, 'base64').toString(),
        properties,
      });
    })
    .delete('/', (c) => {
      scope.topics(c).schemas.drop(scope.name(c));
      return scope.done(c);
    });
}
