// Logs in at an OpenID provider, by authorization code with PKCE, and renews the access token while the console is open.
import * as oauth from 'oauth4webapi';
import type { BrowserLoginJson } from '../../http/answers.ts';
import { keptStore } from '../store.ts';

const PENDING = 'keyway.authorization';
const TIMEOUT_MS = 15_000;
/** The share of its life after which an access token is renewed. */
const RENEW_AFTER = 0.75;

/** What a tab keeps while its user is at the provider. */
interface Pending {
  readonly state: string;
  readonly verifier: string;
  /** The view to return to. */
  readonly hash: string;
}

export interface Grant {
  /** Stays the same through renewals. */
  readonly id: string;
  readonly accessToken: string;
  readonly refreshToken: string | undefined;
  readonly renewAt: number | undefined;
}

interface Provider {
  readonly server: oauth.AuthorizationServer;
  readonly client: oauth.Client;
  readonly scope: string;
  readonly parameters: URLSearchParams;
}

const kept = keptStore('keyway.grant');
const redirectUri = location.origin + location.pathname;

export function currentGrant(): Grant | undefined {
  return kept.value === '' ? undefined : (JSON.parse(kept.value) as Grant);
}

export function keepGrant(grant: Grant | undefined): void {
  kept.set(grant === undefined ? '' : JSON.stringify(grant));
}

export async function fetchBrowserLogin(): Promise<BrowserLoginJson> {
  const response = await fetch('oauth.json', { signal: AbortSignal.timeout(TIMEOUT_MS) });
  return (await response.json()) as BrowserLoginJson;
}

export async function leaveForProvider(): Promise<void> {
  if (!isSecureContext) throw new Error('Single sign-on needs the console to be opened over HTTPS.');
  const { server, client, scope, parameters } = await findProvider();
  const pending: Pending = {
    state: oauth.generateRandomState(),
    verifier: oauth.generateRandomCodeVerifier(),
    hash: location.hash,
  };
  const url = new URL(server.authorization_endpoint!);
  for (const [name, value] of [
    ...parameters,
    ...Object.entries({
      response_type: 'code',
      client_id: client.client_id,
      redirect_uri: redirectUri,
      scope,
      state: pending.state,
      code_challenge: await oauth.calculatePKCECodeChallenge(pending.verifier),
      code_challenge_method: 'S256',
    }),
  ])
    url.searchParams.set(name, value);
  sessionStorage.setItem(PENDING, JSON.stringify(pending));
  location.assign(url);
}

export function isBackFromProvider(): boolean {
  return new URLSearchParams(location.search).has('state');
}

/** Exchanges the code in the page's address, which first leaves the address bar and the history. */
export async function redeemCode(): Promise<Grant> {
  const answer = new URL(location.href);
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? 'null') as Pending | null;
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, '', redirectUri + (pending?.hash ?? ''));
  dispatchEvent(new HashChangeEvent('hashchange'));
  if (pending?.state !== answer.searchParams.get('state'))
    throw new Error('This tab did not begin that login. Try again.');
  const { server, client, parameters } = await findProvider();
  try {
    const response = await oauth.authorizationCodeGrantRequest(
      server,
      client,
      oauth.None(),
      oauth.validateAuthResponse(server, client, answer, pending.state),
      redirectUri,
      pending.verifier,
      { additionalParameters: parameters, signal: AbortSignal.timeout(TIMEOUT_MS) },
    );
    return grantOf(pending.state, await oauth.processAuthorizationCodeResponse(server, client, response));
  } catch (error) {
    throw explained(error);
  }
}

/** Resolves with a new grant if the current grant was due. After a failure the old token is used until it expires. */
export async function renewIfDue(): Promise<Grant | undefined> {
  if (!isDue(currentGrant())) return undefined;
  // A provider may take a second use of a refresh token for theft, so only one request of one tab uses the token.
  return navigator.locks.request('keyway.renewal', async () => {
    kept.set(localStorage.getItem('keyway.grant') ?? '');
    const grant = currentGrant();
    if (!isDue(grant)) return grant;
    const renewed = await renew(grant).catch((error: unknown) => ({
      ...grant,
      renewAt: error instanceof oauth.ResponseBodyError ? undefined : Date.now() + TIMEOUT_MS,
    }));
    // The user may have logged out meanwhile.
    if (currentGrant()?.id !== grant.id) return undefined;
    keepGrant(renewed);
    return renewed;
  });
}

function isDue(grant: Grant | undefined): grant is Grant {
  return grant?.refreshToken !== undefined && Date.now() >= (grant.renewAt ?? Infinity);
}

async function renew({ id, refreshToken }: Grant): Promise<Grant> {
  const { server, client, parameters } = await findProvider();
  const response = await oauth.refreshTokenGrantRequest(server, client, oauth.None(), refreshToken!, {
    additionalParameters: parameters,
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const tokens = await oauth.processRefreshTokenResponse(server, client, response);
  return grantOf(id, { refresh_token: refreshToken, ...tokens });
}

function grantOf(id: string, tokens: oauth.TokenEndpointResponse): Grant {
  const { access_token: accessToken, refresh_token: refreshToken, expires_in: seconds } = tokens;
  return { id, accessToken, refreshToken, renewAt: seconds && Date.now() + RENEW_AFTER * seconds * 1000 };
}

async function findProvider(): Promise<Provider> {
  const login = await fetchBrowserLogin();
  if (login?.endpoints === undefined)
    throw new Error("The broker cannot reach the identity provider. The broker's log says why.");
  const { issuer, authorization, token, idTokenAlgorithms } = login.endpoints;
  return {
    server: {
      issuer,
      authorization_endpoint: authorization,
      token_endpoint: token,
      id_token_signing_alg_values_supported: idTokenAlgorithms,
    },
    client: { client_id: login.id },
    scope: login.scope,
    parameters: new URLSearchParams(login.parameters),
  };
}

function explained(error: unknown): unknown {
  if (error instanceof oauth.AuthorizationResponseError || error instanceof oauth.ResponseBodyError)
    return new Error(`The identity provider refused the login: ${error.error_description ?? error.error}`);
  if (error instanceof TypeError)
    return new Error(
      `The identity provider does not answer, or does not allow requests from ${location.origin}.`,
    );
  return error;
}
