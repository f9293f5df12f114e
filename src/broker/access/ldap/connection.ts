import { once } from 'node:events';
import { connect, isIP, type Socket } from 'node:net';
import type { SecureContext } from 'node:tls';
import { Client } from 'ldapts';
import { unlessAborted } from '../../../support/async/within.ts';
import { hostOf } from '../../../support/url-host.ts';

const PORTS: Record<string, number> = { 'ldap:': 389, 'ldaps:': 636 };

/** RFC 4511, section 4.14: message 1, an extended request with the name of StartTLS. */
const START_TLS = Buffer.concat([
  Buffer.from('301d02010177188016', 'hex'),
  Buffer.from('1.3.6.1.4.1.1466.20037'),
]);
/** The answer to message 1, in hex, up to its result code. Each length is in BER's short or long form. */
const START_TLS_ANSWER = /^30(?:[0-7].|81..|82.{4}|84.{8})02010178(?:[0-7].|81..|82.{4}|84.{8})0a01(..)/;

/**
 * Runs `work` on a new connection, over TLS, and closes the connection when the work ends or `signal` aborts.
 *
 * The socket is made here, and the library sees it only as TLS. With its own StartTLS the library would reconnect in plain
 * text after a close, and would join bytes that were injected before the handshake to the first answer after it.
 */
export async function withConnection<Result>(
  url: URL,
  secureContext: SecureContext,
  signal: AbortSignal,
  work: (client: Client) => Promise<Result>,
): Promise<Result> {
  const host = hostOf(url);
  const socket = connect({ host, port: Number(url.port) || PORTS[url.protocol], noDelay: true });
  const broken = new AbortController();
  socket.on('error', (error) => broken.abort(error));
  // The library reports a failed handshake just after the close, and its error says more.
  socket.on('close', () => setImmediate(() => broken.abort(new Error('the server closed the connection'))));
  const tlsOptions = {
    socket,
    host,
    secureContext,
    rejectUnauthorized: true,
    ...(!isIP(host) && { servername: host }),
  };
  const client = new Client({ url: 'ldaps://unused', tlsOptions });
  const converse = async (): Promise<Result> => {
    await once(socket, 'connect');
    if (url.protocol === 'ldap:') await startTls(socket);
    const result = await work(client);
    void client.unbind().catch(() => {});
    return result;
  };
  try {
    return await unlessAborted(signal, unlessAborted(broken.signal, converse()));
  } finally {
    socket.destroy();
  }
}

async function startTls(socket: Socket): Promise<void> {
  socket.write(START_TLS);
  const [answer] = (await once(socket, 'data')) as [Buffer];
  const [, code] = START_TLS_ANSWER.exec(answer.toString('hex')) ?? [];
  if (code === undefined) throw new Error('its answer to StartTLS is not LDAP');
  if (code !== '00') throw new Error(`it refuses StartTLS with result code ${Number.parseInt(code, 16)}`);
}
