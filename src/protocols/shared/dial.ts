import { readFile, stat } from 'node:fs/promises';
import { connect, isIP, type OnReadOpts, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { connect as connectTls, type ConnectionOptions } from 'node:tls';
import type { AmqpUri } from '../../support/amqp-uri.ts';
import { admission } from './admission.ts';
import { READ_TARGET } from './input.ts';

const MOST_PEM_BYTES = 4 << 20;
export const HANDSHAKE_TIMEOUT_MS = 10_000;

export interface ClientOptions {
  /** Called when an open connection or one of its channels ends, unless `close` or `signal` ended it. */
  onError: (error: Error) => void;
  /** Drops the connection, at any stage. */
  signal?: AbortSignal;
  /** The name under which the broker lists the connection. */
  name?: string;
  /** In seconds. The URI's `heartbeat` overrides it, and the default is the broker's offer. */
  heartbeat?: number;
}

/** Starts a connection. The bytes given to `onRead` are valid only during that call. */
export type Dial = (onRead: (bytes: Buffer, length: number) => void) => Duplex;

export async function dialOf({ isSecure, host, port, query }: AmqpUri): Promise<Dial> {
  if (!isSecure)
    return (onRead) =>
      admitted(connect({ host, port, noDelay: true, keepAlive: true, onread: into(onRead) }));
  const [ca, cert, key] = await Promise.all(
    [query.cacertfile, query.certfile, query.keyfile ?? query.certfile].map(readPem),
  );
  const name = query.server_name_indication ?? host;
  const options = {
    host,
    port,
    ca,
    cert,
    key,
    passphrase: query.password,
    servername: name === 'disable' || isIP(name) ? undefined : name,
    rejectUnauthorized: query.verify !== 'verify_none',
  };
  return (onRead) =>
    admitted(connectTls({ ...options, onread: into(onRead) } as ConnectionOptions))
      .setNoDelay()
      .setKeepAlive(true);
}

function into(onRead: Parameters<Dial>[0]): OnReadOpts {
  return { buffer: READ_TARGET, callback: (length) => (onRead(READ_TARGET, length), true) };
}

function admitted(socket: Socket): Socket {
  if (admission.admit(socket, 'messaging')) return socket;
  return socket.destroy(new Error('the limit on open files allows no more connections'));
}

async function readPem(path: string | undefined): Promise<Buffer | undefined> {
  if (path === undefined) return undefined;
  const found = await stat(path);
  if (found.isFile() && found.size <= MOST_PEM_BYTES) return readFile(path);
  throw new Error(`${path} is not a PEM file of at most ${MOST_PEM_BYTES} bytes`);
}
