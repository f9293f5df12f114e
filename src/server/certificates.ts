import { randomBytes, type X509Certificate } from 'node:crypto';
import nodeTls from 'node:tls';
import { ServerTls, type TlsSource } from '../protocols/shared/server-tls.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import type { Logger } from '../support/logger.ts';
import { CertificateFiles, type TlsPart } from './certificate-files.ts';
import { parseCertificates, parsePrivateKey, type PemFile } from './pem.ts';
import type { Settings } from './settings.ts';

/** A change is in use after two reviews. */
export const REVIEW_EVERY_MS = 5000;
const TICKET_KEYS_BYTES = 48;

/** The TLS of every port, which follows the files as they are renewed. */
export class Certificates implements TlsSource {
  current: ServerTls;
  /** A bad file of authorities does not hold back a renewed certificate, nor the other way round. */
  readonly files: readonly CertificateFiles[];
  readonly #isCertificateLogin: boolean;
  readonly #review: Wakeup;

  private constructor(files: readonly CertificateFiles[], isCertificateLogin: boolean, clock: Clock) {
    this.files = files;
    this.#isCertificateLogin = isCertificateLogin;
    this.current = combine(files, isCertificateLogin);
    this.#review = new Wakeup(clock, () => void this.#reviewFiles());
    this.#review.within(REVIEW_EVERY_MS);
  }

  /** The settings must have `tlsCert` and `tlsKey`. */
  static async open(
    { tlsCert, tlsKey, tlsClientCa, tlsClientLogin }: Settings,
    parts: { readonly clock: Clock; readonly logger: Logger },
  ): Promise<Certificates> {
    const files = [new CertificateFiles('tls-cert', [tlsCert!, tlsKey!], parseOwn, parts)];
    if (tlsClientCa !== undefined)
      files.push(new CertificateFiles('tls-client-ca', [tlsClientCa], parseAuthorities, parts));
    for (const each of files) await each.load();
    return new Certificates(files, tlsClientCa !== undefined && tlsClientLogin, parts.clock);
  }

  close(): void {
    this.#review.stop();
  }

  async #reviewFiles(): Promise<void> {
    for (const each of this.files)
      if (await each.review()) this.current = combine(this.files, this.#isCertificateLogin);
    this.#review.within(REVIEW_EVERY_MS);
  }
}

function parseOwn([certificateFile, keyFile]: PemFile[]): TlsPart {
  const [chain, key] = [parseCertificates(certificateFile), parsePrivateKey(keyFile)];
  if (!chain[0].checkPrivateKey(key))
    throw new Error(
      `the key in ${keyFile.path} is not that of the first certificate in ${certificateFile.path}`,
    );
  const options = { cert: chain.join(''), key: key.export({ type: 'pkcs8', format: 'pem' }) };
  // OpenSSL has demands of its own, such as on the size of a key.
  nodeTls.createSecureContext(options);
  // Clients often have their own way round an expired certificate further up the chain.
  return { options, dated: chain[0] };
}

/** While authorities are being replaced, the old one stays in the file, so the last to expire is the one that counts. */
function parseAuthorities([file]: PemFile[]): TlsPart {
  const authorities = parseCertificates(file);
  const expiryOf = ({ validTo }: X509Certificate): number => Date.parse(validTo);
  return {
    // An issuing authority can be trusted without its root, which may have signed other authorities too.
    options: { ca: authorities.map(String), allowPartialTrustChain: true },
    dated: authorities.reduce((last, each) => (expiryOf(each) > expiryOf(last) ? each : last)),
  };
}

function combine(files: readonly CertificateFiles[], isCertificateLogin: boolean): ServerTls {
  const options = {
    // An I/O thread does not see the defaults that the host or Node's flags have set.
    minVersion: nodeTls.DEFAULT_MIN_VERSION,
    maxVersion: nodeTls.DEFAULT_MAX_VERSION,
    ciphers: nodeTls.DEFAULT_CIPHERS,
    // With the same ticket keys, a client can resume its session on any thread. A resumed session is not verified
    // again, so the keys change with the authorities.
    ticketKeys: randomBytes(TICKET_KEYS_BYTES),
    sessionIdContext: 'keyway',
    isCertificateLogin,
  };
  return new ServerTls(Object.assign(options, ...files.map(({ part }) => part.options)));
}
