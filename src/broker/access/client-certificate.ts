/** What a TLS handshake showed of a client that has proved to hold a certificate's key. */
export interface ClientCertificate {
  /** The common names in the certificate's subject. */
  readonly names: readonly string[];
  /** These three are only shown. Names are written as `CN=shop,O=Example`. */
  readonly subject: string;
  readonly issuer: string;
  readonly serialNumber: string;
  readonly validFrom: number;
  readonly expiresAt: number;
  /** Why `tls-client-ca` does not vouch for the certificate, as OpenSSL words it. */
  readonly fault: string | undefined;
}
