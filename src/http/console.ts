// The console's files, as scripts/bundle-console.js makes them. They hold no data, so they need no login.
import { readFile } from 'node:fs/promises';
import { Hono } from 'hono';
import { etag, RETAINED_304_HEADERS } from 'hono/etag';
import type { BrowserLogin } from '../broker/access/authenticator.ts';
import { tokenSourceOf } from './browser-login.ts';

const FILES = {
  '/': ['index.html', 'text/html'],
  '/console.js': ['console.js', 'text/javascript'],
  '/console.css': ['console.css', 'text/css'],
  '/icon.svg': ['icon.svg', 'image/svg+xml'],
  '/licenses.txt': ['licenses.txt', 'text/plain'],
};

const POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "img-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // No string can become markup or code, even by a mistake in the console.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

export function consoleRoutes(login: BrowserLogin | undefined): Hono {
  const routes = new Hono();
  for (const [path, [file, type]] of Object.entries(FILES)) {
    // A browser that is told that a page has not changed also keeps the page's old policy, unless it gets the new policy.
    const retainedHeaders = [...RETAINED_304_HEADERS, 'content-security-policy'];
    routes.get(path, etag({ retainedHeaders }), async (c) => {
      const provider = path === '/' ? await tokenSourceOf(login) : undefined;
      return c.body(await readFile(new URL(`../console/${file}`, import.meta.url), 'utf8'), 200, {
        'Content-Type': `${type}; charset=utf-8`,
        'Content-Security-Policy': `${POLICY}; connect-src 'self'${provider ? ` ${provider}` : ''}`,
        'Cache-Control': 'no-cache',
        'Referrer-Policy': 'no-referrer',
        'X-Content-Type-Options': 'nosniff',
      });
    });
  }
  return routes;
}
