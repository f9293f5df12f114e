// The console's files, as scripts/bundle-console.js makes them. They hold no data, so they need no login.
import { readFile } from 'node:fs/promises';
import { Hono } from 'hono';
import { etag } from 'hono/etag';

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
  "connect-src 'self'",
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // No string can become markup or code, even by a mistake in the console.
  "require-trusted-types-for 'script'",
  "trusted-types 'none'",
].join('; ');

export function consoleRoutes(): Hono {
  const routes = new Hono();
  for (const [path, [file, type]] of Object.entries(FILES)) {
    routes.get(path, etag(), async (c) =>
      c.body(await readFile(new URL(`../console/${file}`, import.meta.url), 'utf8'), 200, {
        'Content-Type': `${type}; charset=utf-8`,
        'Content-Security-Policy': POLICY,
        'Cache-Control': 'no-cache',
        'Referrer-Policy': 'no-referrer',
        'X-Content-Type-Options': 'nosniff',
      }),
    );
  }
  return routes;
}
