// Tells the console how to log in at an OpenID provider. The browser does the rest, and the broker sees only the token.
import { Hono } from 'hono';
import type { BrowserLogin, OAuthClient, ProviderEndpoints } from '../broker/access/authenticator.ts';

/** Null if the console has no such login. `endpoints` is absent while the provider has not been reached. */
export type BrowserLoginJson = (OAuthClient & { readonly endpoints?: ProviderEndpoints | undefined }) | null;

/** Needs no login: the provider shows all of this to any browser. */
export function browserLoginRoutes(login: BrowserLogin | undefined): Hono {
  return new Hono().get('/oauth.json', async (c) => {
    const answer: BrowserLoginJson = login
      ? { ...login.client, endpoints: await login.findEndpoints() }
      : null;
    return c.json(answer, 200, { 'Cache-Control': 'no-store' });
  });
}

/** The source that the console's security policy must allow, so that the console can fetch its tokens. */
export async function tokenSourceOf(login: BrowserLogin | undefined): Promise<string | undefined> {
  const endpoints = await login?.findEndpoints();
  // A URL's host may have characters that would end a source in a policy.
  return endpoints && /^https:\/\/[\w.:[\]-]+$/.exec(new URL(endpoints.token).origin)?.[0];
}
