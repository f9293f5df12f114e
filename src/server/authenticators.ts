import type { Authenticator } from '../broker/access/authenticator.ts';
import type { Clock } from '../support/clock.ts';
import type { Logger } from '../support/logger.ts';
import { loadLdap } from './ldap-settings.ts';
import { loadOAuth } from './oauth-settings.ts';
import type { Settings } from './settings.ts';

export interface AuthenticatorParts {
  readonly clock: Clock;
  readonly logger: Logger;
}

/** Gives an authenticator if the settings turn it on, and loads its code only then. */
type Loader = (settings: Settings, parts: AuthenticatorParts) => Promise<Authenticator | undefined>;

const loadCertificates: Loader = async ({ tlsClientCa, tlsClientLogin }, { clock }) =>
  tlsClientCa === undefined || !tlsClientLogin
    ? undefined
    : new (await import('../broker/access/certificate-authenticator.ts')).CertificateAuthenticator(clock);

const LOADERS: readonly Loader[] = [loadCertificates, loadOAuth, loadLdap];

/** The ways to log in besides stored users' passwords and tokens, in the order in which they are asked. */
export async function loadAuthenticators(
  settings: Settings,
  parts: AuthenticatorParts,
): Promise<Authenticator[]> {
  const loaded = await Promise.all(LOADERS.map((load) => load(settings, parts)));
  return loaded.filter((authenticator) => authenticator !== undefined);
}
