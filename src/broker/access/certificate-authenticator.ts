import { type Clock, wallTime } from '../../support/clock.ts';
import type { Authenticator, LoginAttempt, Verdict } from './authenticator.ts';
import type { ClientCertificate } from './client-certificate.ts';

/** Logs in the stored user whom a client certificate's common name names. That user needs no password. */
export class CertificateAuthenticator implements Authenticator {
  readonly isGuessable = false;
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  async authenticate({ credentials, storedUser }: LoginAttempt): Promise<Verdict | undefined> {
    if (!('certificate' in credentials)) return undefined;
    const cause = this.#findFault(credentials.certificate);
    // Anyone can write any name into a certificate that is not verified, so the refusal names no user.
    if (cause !== undefined) return { cause };
    const { names, expiresAt } = credentials.certificate!;
    if (storedUser !== undefined) return { user: storedUser.name, method: 'certificate', expiresAt };
    return {
      cause: `the certificate's common name '${names[0]}' is no user who may log in from there`,
    };
  }

  #findFault(certificate: ClientCertificate | undefined): string | undefined {
    if (certificate === undefined) return 'the client showed no certificate';
    const { names, expiresAt, fault } = certificate;
    if (fault !== undefined) return `tls-client-ca does not vouch for the certificate: ${fault}`;
    // A resumed session, or a later request on an HTTP connection, relies on an earlier handshake.
    if (wallTime(this.#clock) > expiresAt) return 'the certificate has expired';
    return names.length === 1
      ? undefined
      : `the certificate has ${names.length} common names, and must have one`;
  }
}
