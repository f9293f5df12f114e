import { readFileSync } from 'node:fs';
import { unescape } from 'node:querystring';
import { createSecureContext, type SecureContextOptions } from 'node:tls';
import { describeError, UsageError } from '../../../support/errors.ts';

export const DEFAULT_URL = 'http://127.0.0.1:15672';

type ClientCertificate = Pick<SecureContextOptions, 'cert' | 'key'>;

/** The broker's address, and the login to use. */
export interface ApiEndpoint {
  /** The URL without its credentials, which is safe to print. */
  readonly base: string;
  /** The broker's control socket, if requests go there and not to `base`. */
  readonly socketPath?: string;
  /** What the client shows in the TLS handshake. */
  readonly certificate?: ClientCertificate | undefined;
  /** Undefined for a login with a token or a certificate. */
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

/** Both files are PEM. Without `keyFile`, the key is in the certificate's file. */
export function readCertificate(
  certFile: string | undefined,
  keyFile = certFile,
): ClientCertificate | undefined {
  if (keyFile === undefined) return undefined;
  if (certFile === undefined) throw new UsageError('--client-key needs --client-cert');
  try {
    const [cert, key] = [certFile, keyFile].map((file) => readFileSync(file));
    createSecureContext({ cert, key });
    return { cert, key };
  } catch (error) {
    throw new UsageError(
      `cannot use ${certFile} as a PEM certificate with the key in ${keyFile}: ${describeError(error)}`,
    );
  }
}

export function endpointOf(
  text: string,
  token: string | undefined,
  timeoutSeconds: number,
  certificate?: ClientCertificate,
): ApiEndpoint {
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
  if (certificate !== undefined && url.protocol !== 'https:')
    throw new UsageError('--client-cert needs an https:// URL in --url or KEYWAY_URL');
  const place = { base: url.origin + url.pathname.replace(/(\/api)?\/*$/, ''), timeoutSeconds, certificate };
  if (url.username !== '') return { ...place, ...loginOf(unescape(url.username), unescape(url.password)) };
  if (token) return { ...place, user: undefined, authorization: `Bearer ${token.trim()}` };
  if (certificate !== undefined) return { ...place, user: undefined, authorization: '' };
  return { ...place, ...loginOf('guest', 'guest') };
}
