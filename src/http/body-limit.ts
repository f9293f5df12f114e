import type { MiddlewareHandler } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { Pacer } from '../support/async/pacer.ts';
import type { Clock } from '../support/clock.ts';
import { checkingJsonLimits } from '../support/json-limits.ts';
import { HttpError } from './errors.ts';

/** Parsing blocks every client, so only an import, which is parsed in turns, may have more JSON values than this. */
const MOST_VALUES = 150_000;
const IMPORT_PATH = /^\/api(\/keyway)?\/definitions(\/|$)/;
const RESTORE_STEP_PATH = /^\/api\/keyway\/restore\/./;

/** Checks nesting and size before parsing. Apart from a restore's, every body is JSON, or a form that holds JSON. */
export function limitJson(clock: Clock): MiddlewareHandler {
  return async (c, next) => {
    const mostValues = IMPORT_PATH.test(c.req.path) ? undefined : MOST_VALUES;
    if (c.req.raw.body !== null && !RESTORE_STEP_PATH.test(c.req.path))
      await new Pacer(clock).run(checkingJsonLimits(new Uint8Array(await c.req.arrayBuffer()), mostValues));
    await next();
  };
}

export function limitBody(maxSize: number): MiddlewareHandler {
  return bodyLimit({
    maxSize,
    onError: () => {
      throw new HttpError(413, 'bad_request', `a request's body may have at most ${maxSize} bytes`);
    },
  });
}
