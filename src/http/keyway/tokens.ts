import { z } from '@hono/zod-openapi';
import { LARGEST_LOGIN_BYTES } from '../../protocols/shared/login-limits.ts';
import { requireRole } from '../authentication.ts';
import { readBody } from '../body.ts';
import type { HttpContext } from '../context.ts';
import { outsideEdit } from '../edits.ts';
import { badRequest, found, notAuthorised } from '../errors.ts';
import { defineRoute, json, type KeywayApi } from './api.ts';

const Body = z.object({ expiresInSeconds: z.int().positive().optional() });

const Token = z.object({ token: z.string() });

const route = defineRoute({
  method: 'post',
  path: '/users/{name}/token',
  summary:
    "Issue a token for Pulsar's clients or for HTTP's bearer scheme. A new password ends a user's tokens.",
  middleware: [requireRole('administrator'), outsideEdit],
  request: { body: json('Without expiresInSeconds, the token never expires', Body) },
  responses: { 200: json('The token', Token) },
});

const LOGIN_SECONDS = 12 * 3600;
/** Leaves room for a browser's other headers. */
const LONGEST_TOKEN = LARGEST_LOGIN_BYTES - 2048;

const login = defineRoute({
  method: 'post',
  path: '/login',
  middleware: [outsideEdit],
  summary:
    "Exchange one's own password for a token that lasts 12 hours (an hour for an LDAP user), so that the password need not be kept",
  security: [{ basic: [] }],
  responses: { 200: json('The token', Token) },
});

export type TokenJson = z.infer<typeof Token>;

export function addTokenRoutes(api: KeywayApi, { broker }: HttpContext): void {
  const { users, tokens } = broker;
  api.openapi(login, async (c) => {
    const { user, method } = c.var.principal;
    // Without this check a token could renew itself for ever.
    if (method !== 'password' && method !== 'ldap')
      throw notAuthorised('a login takes a password, not a token');
    const token = await (typeof user === 'string'
      ? tokens.issue(found(users.get(user)), LOGIN_SECONDS)
      : tokens.issueToExternal(user, broker.cluster));
    if (token.length > LONGEST_TOKEN)
      throw badRequest(`the user's groups have too many scopes for a token of ${LONGEST_TOKEN} bytes`);
    return c.json({ token }, 200);
  });
  api.openapi(route, async (c) => {
    // The validator skips a body of another content type, which would issue a token with no expiry.
    const { expiresInSeconds } = await readBody(c, Body);
    const user = found(users.get(c.req.param('name')));
    return c.json({ token: await tokens.issue(user, expiresInSeconds) }, 200);
  });
}
