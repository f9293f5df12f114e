import { createSecureContext, type SecureContext, type SecureContextOptions } from 'node:tls';

/** What a thread needs for the server's side of TLS. A renewal makes a new object, and open sockets keep the old. */
export class ServerTls {
  /** Plain data, from which an I/O thread makes its own `ServerTls`. */
  readonly options: SecureContextOptions;
  readonly context: SecureContext;

  constructor(options: SecureContextOptions) {
    this.options = options;
    this.context = createSecureContext(options);
  }

  get asksForCertificate(): boolean {
    return this.options.ca !== undefined;
  }
}

/** Has the TLS for the next connection. */
export interface TlsSource {
  readonly current: ServerTls;
}
