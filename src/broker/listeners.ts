// The server opens the ports and reads the certificates. The broker has these views of them, for lookups and reports.

export interface ListenerInfo {
  /** The name of a protocol, or `http`. */
  readonly door: string;
  readonly isSecure: boolean;
  readonly host: string;
  readonly port: number;
}

/** The certificates that one setting names. */
export interface CertificateStatus {
  readonly setting: 'tls-cert' | 'tls-client-ca';
  readonly path: string;
  /** When the certificates in use stop working, by the machine's clock. */
  readonly expiresAt: number;
  /** Whether that time is near, or past. */
  readonly isExpiring: boolean;
  /** Why the files that are now on disk are not in use. */
  readonly refusal: string | undefined;
}

/** A door's listener of the wanted kind or, failing that, of the other kind: a proxy may add or remove the TLS. */
export function findListener(
  listeners: readonly ListenerInfo[],
  door: string,
  isSecure: boolean,
): ListenerInfo | undefined {
  const own = listeners.filter((each) => each.door === door);
  return own.find((each) => each.isSecure === isSecure) ?? own.at(0);
}

/** The API and the metrics stay open while a node's listeners are suspended. */
export const isSuspendable = (door: string): boolean => door !== 'http' && door !== 'metrics';

export const isAnyAddress = (host: string): boolean => host === '0.0.0.0' || host === '::';

/** The client's address and the listener's, of one connection. */
export interface SocketEnds {
  readonly peerHost: string;
  readonly peerPort: number;
  readonly host: string;
  readonly port: number;
}

/** What a TLS handshake agreed on, as OpenSSL names it. */
export interface TlsSession {
  readonly protocol: string | null;
  readonly cipher: string;
}
