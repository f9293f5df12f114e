// A real OpenID provider, `oidc-provider`, on loopback over HTTPS. It can rotate its keys and go down.
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer, request } from 'node:https';
import { text } from 'node:stream/consumers';
import { SignJWT } from 'jose';
import Provider from 'oidc-provider';

const CERT = 'test/access/test-only-cert.pem';
const TLS = { cert: readFileSync(CERT), key: readFileSync('test/access/test-only-key.pem') };
const RESOURCE = 'urn:keyway';

export const EVERY_RIGHT = ['configure', 'write', 'read'].map((right) => `keyway.${right}:*/*/*`).join(' ');

export function newKey(alg = 'ES256') {
  const pair =
    alg === 'ES256'
      ? generateKeyPairSync('ec', { namedCurve: 'P-256' })
      : generateKeyPairSync('rsa', { modulusLength: 2048 });
  return { ...pair, alg, kid: randomUUID() };
}

export class OpenIdProvider {
  /** The path of each request so far. */
  requests = [];
  /** A request listener that answers in the provider's place. */
  outage = undefined;
  /** The `roles` claim of each person who logs in. */
  roles = {};
  #redirectUri;
  #handle;

  static async start(t, keys = [newKey()]) {
    const provider = new OpenIdProvider();
    const server = createServer(TLS, (incoming, response) => {
      provider.requests.push(incoming.url.split('?')[0]);
      (provider.outage ?? provider.#handle)(incoming, response);
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    t.after(() => server.close().closeAllConnections());
    provider.url = `https://127.0.0.1:${server.address().port}`;
    provider.useKeys(keys);
    return provider;
  }

  get settings() {
    return { oauthIssuer: this.url, oauthCa: CERT };
  }

  /** Registers the console as a public client, and gives it refresh tokens. */
  admitConsole(redirectUri) {
    this.#redirectUri = redirectUri;
    this.useKeys(this.keys);
  }

  /** Publishes `keys`, and signs with the first. */
  useKeys(keys) {
    this.keys = keys;
    const service = { client_id: 'billing', client_secret: 'secret', grant_types: ['client_credentials'] };
    const browser = {
      client_id: 'console',
      token_endpoint_auth_method: 'none',
      grant_types: ['authorization_code', 'refresh_token'],
      redirect_uris: [this.#redirectUri],
    };
    const provider = new Provider(this.url, {
      clients: [
        { ...service, redirect_uris: [], response_types: [] },
        ...(this.#redirectUri ? [browser] : []),
      ],
      clientDefaults: { id_token_signed_response_alg: keys[0].alg },
      jwks: { keys: keys.map(({ privateKey, kid }) => ({ ...privateKey.export({ format: 'jwk' }), kid })) },
      cookies: { keys: ['for tests only'] },
      ttl: {
        AccessToken: 300,
        ClientCredentials: 300,
        Grant: 900,
        IdToken: 900,
        Interaction: 900,
        RefreshToken: 900,
        Session: 900,
      },
      clientBasedCORS: (_, origin) => origin === new URL(this.#redirectUri).origin,
      issueRefreshToken: () => true,
      findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      extraTokenClaims: (_, { accountId }) => ({ realm_access: { roles: this.roles[accountId] ?? [] } }),
      features: {
        clientCredentials: { enabled: true },
        resourceIndicators: {
          defaultResource: () => RESOURCE,
          getResourceServerInfo: ({ oidc: { params } }) => ({
            audience: 'keyway',
            scope: params.grant_type === 'client_credentials' ? params.scope : 'broker',
            accessTokenFormat: 'jwt',
            jwt: { sign: { alg: keys[0].alg, kid: keys[0].kid } },
          }),
        },
      },
    });
    // The provider's pages would load a font from the internet.
    provider.use(async (context, next) => {
      await next();
      if (typeof context.body === 'string')
        context.body = context.body.replaceAll(/@import url\(.*?\);/g, '');
    });
    this.#handle = provider.callback();
  }

  /** An access token for the client `billing`, from the token endpoint. It lasts five minutes. */
  async token(scope = EVERY_RIGHT) {
    const outgoing = request(`${this.url}/token`, {
      method: 'POST',
      ca: TLS.cert,
      auth: 'billing:secret',
      headers: { 'content-type': 'application/x-www-form-urlencoded' },
    });
    outgoing.end(String(new URLSearchParams({ grant_type: 'client_credentials', scope })));
    const answer = JSON.parse(await text((await once(outgoing, 'response'))[0]));
    if (answer.access_token === undefined) throw new Error(JSON.stringify(answer));
    return answer.access_token;
  }

  /** A token with claims that the provider cannot be asked for. An undefined claim is left out. */
  sign(claims = {}, { privateKey, alg, kid } = this.keys[0]) {
    const usual = { iss: this.url, aud: 'keyway', sub: 'app', exp: 4e9, scope: EVERY_RIGHT };
    return new SignJWT({ ...usual, ...claims }).setProtectedHeader({ alg, kid }).sign(privateKey);
  }
}
