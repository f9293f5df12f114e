// Connecting to NATS, and refusing servers that are too old or lack JetStream.
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { connect as dial, type Socket } from 'node:net';
import { checkServerIdentity, type PeerCertificate } from 'node:tls';
import {
  type Authenticator,
  AuthorizationError,
  connect,
  credsAuthenticator,
  type NatsConnection,
  type NodeConnectionOptions,
  PermissionViolationError,
  type ServerInfo,
} from '@nats-io/transport-node';
import { authorityOf } from '../../protocols/shared/addresses.ts';
import type { StorageContext } from '../../storage/context.ts';
import { Backoff } from '../../support/async/backoff.ts';
import { describeError, UsageError } from '../../support/errors.ts';
import type { Waiters } from '../waiters.ts';
import { abandonWrites, rotateServers } from './client-internals.ts';
import { ANSWER_TIMEOUT_MS } from './jetstream.ts';
import { versionFaultOf } from './replica-health.ts';

const USUAL_PORT = 4222;
const FIRST_RETRY_MS = 50;
const RETRY_MS = 250;
const TRIES_PER_COMPLAINT = 20;

export interface NatsSettings {
  readonly nats: readonly string[];
  readonly natsMonitor?: readonly string[] | undefined;
  readonly natsCreds?: string | undefined;
  readonly natsCa?: string | undefined;
  readonly natsCert?: string | undefined;
  readonly natsKey?: string | undefined;
}

export type Reporting = Pick<StorageContext, 'logger' | 'onFailure'>;

const addressOf = ({ hostname, port }: URL): string => `${hostname}:${port || USUAL_PORT}`;

/** Waits for as long as no server answers. */
export async function connectToNats(
  settings: NatsSettings,
  name: string,
  waiters: Waiters,
  context: Reporting,
): Promise<NatsConnection> {
  const { logger } = context;
  const servers = settings.nats.map((url) => addressOf(new URL(url)));
  const options = { ...(await optionsFrom(settings)), name, timeout: ANSWER_TIMEOUT_MS };
  const backoff = new Backoff(FIRST_RETRY_MS, RETRY_MS);
  for (let tries = 0; ; tries++) {
    await checkServers(settings, options.tls !== undefined);
    try {
      const connection = await connect({ ...options, ...STAYING_CONNECTED, servers });
      rotateServers(connection, servers);
      void watch(connection, context);
      return connection;
    } catch (error) {
      const cause = describeError(error);
      if (error instanceof AuthorizationError || isTlsRefusal(error))
        throw new UsageError(`cannot connect to NATS at ${servers.join(', ')}: ${cause}`, { cause: error });
      if (tries % TRIES_PER_COMPLAINT === 0) logger.warn({ servers, cause }, 'waiting for NATS');
    }
    await waiters.pause(backoff.next());
  }
}

/** With these, a node leaves a frozen server well before the other nodes would give the node up. */
const STAYING_CONNECTED: NodeConnectionOptions = {
  noRandomize: true,
  ignoreClusterUpdates: true,
  ignoreAuthErrorAbort: true,
  maxReconnectAttempts: -1,
  reconnectTimeWait: RETRY_MS,
  reconnectJitterTLS: 100,
  pingInterval: 400,
  maxPingOut: 3,
  noAsyncTraces: true,
};

async function optionsFrom(settings: NatsSettings): Promise<NodeConnectionOptions> {
  const read = (flag: string, path: string | undefined): Promise<Buffer> | undefined =>
    path === undefined
      ? undefined
      : readFile(path).catch((error: unknown) => {
          throw new UsageError(`cannot read ${flag} ${path}: ${describeError(error)}`);
        });
  const creds = await read('--nats-creds', settings.natsCreds);
  const ca = (await read('--nats-ca', settings.natsCa))?.toString();
  const cert = (await read('--nats-cert', settings.natsCert))?.toString();
  const key = (await read('--nats-key', settings.natsKey))?.toString();
  if ((cert === undefined) !== (key === undefined))
    throw new UsageError('--nats-cert and --nats-key must be given together');
  const urls = settings.nats.map((url) => new URL(url));
  const login = urls.find(({ username }) => username !== '');
  const [user, pass] = [login?.username, login?.password].map((part) => part && decodeURIComponent(part));
  const tls = { ca, cert, key, checkServerIdentity: identityCheckFor(urls) };
  return {
    ...(pass ? { user, pass } : { token: user }),
    ...(creds && { authenticator: authenticatorFrom(creds, settings.natsCreds!) }),
    ...((ca ?? cert ?? urls.some(({ protocol }) => protocol === 'tls:')) && { tls }),
  };
}

/**
 * Checks the certificate of a server that is given by IP address against that address. The client would check it
 * against `localhost`, or against another server's name. Node.js calls the check with the handshake's options as
 * `this`.
 */
function identityCheckFor(urls: readonly URL[]): typeof checkServerIdentity {
  const given = new Set(urls.map(addressOf));
  return function (this: { socket: Socket }, name: string, certificate: PeerCertificate) {
    const { remoteAddress = '', remotePort = 0 } = this.socket;
    const isGivenByAddress = given.has(authorityOf(remoteAddress, remotePort));
    return checkServerIdentity(isGivenByAddress ? remoteAddress : name, certificate);
  };
}

function authenticatorFrom(file: Buffer, path: string): Authenticator {
  // The client parses only lines that end with a bare line feed, and would report a bad file only as it connects.
  const lines = file
    .toString()
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line !== '');
  const authenticator = credsAuthenticator(Buffer.from(`${lines.join('\n')}\n`));
  try {
    authenticator();
  } catch (error) {
    throw new UsageError(`--nats-creds ${path} is not a credentials file: ${describeError(error)}`);
  }
  return authenticator;
}

/** Node.js has no class for these errors, only the codes of OpenSSL and its own. */
function isTlsRefusal(error: unknown): boolean {
  if (!(error instanceof Error)) return false;
  const { code = '', cause } = error as NodeJS.ErrnoException;
  return /CERT|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$/.test(code) || isTlsRefusal(cause);
}

/** What a server sends first, before TLS and the login. A server that does not answer gives nothing. */
async function readGreeting({ hostname, host, port }: URL): Promise<(ServerInfo & { address: string })[]> {
  const socket = dial(Number(port || USUAL_PORT), hostname.replace(/^\[|]$/g, '')).setEncoding('utf8');
  try {
    const signal = AbortSignal.timeout(ANSWER_TIMEOUT_MS);
    const [text] = (await once(socket, 'data', { signal })) as [string];
    return [{ ...(JSON.parse(text.slice('INFO '.length, text.indexOf('\n'))) as ServerInfo), address: host }];
  } catch {
    return [];
  } finally {
    socket.destroy();
  }
}

/** A server that does not answer yet is checked later, through its monitoring port. */
async function checkServers({ nats }: NatsSettings, wantsTls: boolean): Promise<void> {
  const greetings = (await Promise.all(nats.map((url) => readGreeting(new URL(url))))).flat();
  const lacksTls = wantsTls && !greetings.some((info) => info.tls_required || info.tls_available);
  for (const { address, version, jetstream } of greetings) {
    const refusal = (fault: string): UsageError => new UsageError(`the NATS server at ${address} ${fault}`);
    const versionFault = versionFaultOf(version);
    if (versionFault !== undefined) throw refusal(versionFault);
    if (!jetstream) throw refusal('lacks JetStream: give it jetstream { sync_interval: always }');
    if (lacksTls) throw refusal('does not offer TLS');
  }
}

async function watch(connection: NatsConnection, { logger, onFailure }: Reporting): Promise<void> {
  for await (const status of connection.status()) {
    if (status.type === 'staleConnection' || status.type === 'forceReconnect') abandonWrites(connection);
    else if (status.type === 'disconnect') logger.warn({ server: status.server }, 'lost a NATS server');
    else if (status.type === 'reconnect')
      logger.info({ server: status.server }, 'connected to a NATS server');
    else if (status.type === 'error' && status.error instanceof PermissionViolationError)
      onFailure(new UsageError(`NATS does not let this user use the subject "${status.error.subject}"`));
    else if (status.type === 'error') logger.error({ cause: status.error.message }, 'NATS reported an error');
  }
}
