import { unescape } from 'node:querystring';
import { UsageError } from '../../../support/errors.ts';

export const DEFAULT_URL = 'http://127.0.0.1:15672';

/** The broker's address, and the login to use. */
export interface ApiEndpoint {
  /** The URL without its credentials, which is safe to print. */
  readonly base: string;
  /** The broker's control socket, if requests go there and not to `base`. */
  readonly socketPath?: string;
  /** Undefined for a login with a token. */
  readonly user: string | undefined;
  readonly authorization: string;
  /** The longest that the broker may be silent. */
  readonly timeoutSeconds: number;
}

export function loginOf(user: string, password: string): Pick<ApiEndpoint, 'user' | 'authorization'> {
  return { user, authorization: `Basic ${Buffer.from(`${user}:${password}`).toString('base64')}` };
}

export function controlEndpointOf(socketPath: string, timeoutSeconds: number): ApiEndpoint {
  return { base: 'http://localhost', socketPath, user: undefined, authorization: '', timeoutSeconds };
}

export function endpointOf(text: string, token: string | undefined, timeoutSeconds: number): ApiEndpoint {
  const url = URL.parse(text);
  // An @ after the host means that a / ? or # has cut a password in two.
  if (
    url === null ||
    !/^https?:$/.test(url.protocol) ||
    (url.pathname + url.search + url.hash).includes('@')
  ) {
    throw new UsageError(
      `--url or KEYWAY_URL must name the HTTP port, as in http://USER:PASSWORD@HOST:15672, with any / ? or # in the password percent-encoded`,
    );
  }
  const place = { base: url.origin + url.pathname.replace(/(\/api)?\/*$/, ''), timeoutSeconds };
  if (url.username !== '') return { ...place, ...loginOf(unescape(url.username), unescape(url.password)) };
  if (token) return { ...place, user: undefined, authorization: `Bearer ${token.trim()}` };
  return { ...place, ...loginOf('guest', 'guest') };
}
