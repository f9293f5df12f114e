import type { MiddlewareHandler } from 'hono';
import { bodyLimit } from 'hono/body-limit';
import { HttpError } from './errors.ts';

export function limitBody(maxSize: number): MiddlewareHandler {
  const limit = bodyLimit({
    maxSize,
    onError: () => {
      throw new HttpError(413, 'bad_request', `a request's body may have at most ${maxSize} bytes`);
    },
  });
  return (c, next) => {
    const { url, method, headers } = c.req.raw;
    if (method === 'GET' || method === 'HEAD') return next();
    // Hono copies a request of unknown length to count it, and Node's `Request` cannot copy the adapter's stand-in.
    if (!headers.has('content-length'))
      c.req.raw = new Request(url, { method, headers, body: c.req.raw.body, duplex: 'half' });
    return limit(c, next);
  };
}
