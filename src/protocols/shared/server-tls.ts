import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';

/** Plain data, from which an I/O thread makes its own `ServerTls`. */
export interface TlsOptions extends SecureContextOptions {
  /** Whether a client's certificate is handed to the doors, as a way to log in. */
  readonly isCertificateLogin: boolean;
}

/** What a thread needs for the server's side of TLS. A renewal makes a new object, and open sockets keep the old. */
export class ServerTls {
  readonly options: TlsOptions;
  readonly context: SecureContext;
  /** Whether a client is dropped unless an authority in `options.ca` vouches for its certificate. */
  readonly requiresCertificate: boolean;

  constructor(options: TlsOptions, context = createSecureContext(options), requiresCertificate = false) {
    this.options = options;
    this.context = context;
    this.requiresCertificate = requiresCertificate;
  }

  withRequiredCertificate(): ServerTls {
    return new ServerTls(this.options, this.context, true);
  }
}

/** Has the TLS for the next connection. */
export interface TlsSource {
  readonly current: ServerTls;
}

export const requiringCertificates = (source: TlsSource): TlsSource => ({
  get current() {
    return source.current.withRequiredCertificate();
  },
});
