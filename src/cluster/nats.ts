// Connecting to NATS, and refusing servers that could lose what they have acknowledged.
import { readFile } from 'node:fs/promises';
import {
  type Authenticator,
  AuthorizationError,
  connect,
  credsAuthenticator,
  type NatsConnection,
  type NodeConnectionOptions,
  PermissionViolationError,
} from '@nats-io/transport-node';
import type { StorageContext } from '../storage/context.ts';
import { describeError, UsageError } from '../support/errors.ts';
import type { Logger } from '../support/logger.ts';
import type { Conditions } from './conditions.ts';
import { abandonWrites, lineUpServers } from './nats-failover.ts';

/** Earlier ones can ignore `sync_interval` when they compact a block. */
const OLDEST_VERSION = '2.15.1';
const USUAL_PORT = 4222;
const ANSWER_TIMEOUT_MS = 1000;
const RETRY_MS = 250;
const TRIES_PER_COMPLAINT = 20;

export interface NatsSettings {
  readonly nats: readonly string[];
  readonly natsMonitor: readonly string[] | undefined;
  readonly natsCreds: string | undefined;
  readonly natsCa: string | undefined;
  readonly natsCert: string | undefined;
  readonly natsKey: string | undefined;
}

type Reporting = Pick<StorageContext, 'logger' | 'onFailure'>;

/** Waits for as long as no server answers. */
export async function connectToNats(
  settings: NatsSettings,
  name: string,
  conditions: Conditions,
  context: Reporting,
): Promise<NatsConnection> {
  const { logger } = context;
  const servers = settings.nats
    .map((url) => new URL(url))
    .map(({ hostname, port }) => `${hostname}:${port || USUAL_PORT}`);
  const options = { ...(await optionsFrom(settings)), name, timeout: ANSWER_TIMEOUT_MS };
  for (let tries = 0; ; tries++) {
    try {
      const connection = await connect({ ...options, ...STAYING_CONNECTED, servers });
      await checkServers(settings, options, logger).catch(async (error: unknown) => {
        await connection.close();
        throw error;
      });
      lineUpServers(connection, servers);
      void watch(connection, context);
      return connection;
    } catch (error) {
      const cause = describeError(error);
      if (error instanceof UsageError) throw error;
      if (
        error instanceof AuthorizationError ||
        /certificate|server (does not support|requires)/i.test(cause)
      )
        throw new UsageError(`cannot connect to NATS at ${servers.join(', ')}: ${cause}`, { cause: error });
      if (tries % TRIES_PER_COMPLAINT === 0) logger.warn({ servers, cause }, 'waiting for NATS');
    }
    await conditions.pause(RETRY_MS);
  }
}

/** A frozen server is left well before the other nodes would give this one up. */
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
  return {
    ...(pass ? { user, pass } : { token: user }),
    ...(creds && { authenticator: authenticatorFrom(creds, settings.natsCreds!) }),
    ...((ca ?? cert ?? urls.some(({ protocol }) => protocol === 'tls:')) && { tls: { ca, cert, key } }),
  };
}

function authenticatorFrom(file: Buffer, path: string): Authenticator {
  // The client takes only lines that each end with a line feed alone, and finds a fault only as it connects.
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

async function checkServers(
  { nats, natsMonitor = [] }: NatsSettings,
  options: NodeConnectionOptions,
  logger: Logger,
): Promise<void> {
  const checkOne = async (server: string): Promise<void> => {
    const probe = await connect({ ...options, servers: server, reconnect: false }).catch(() => undefined);
    const { version, jetstream } = probe?.info ?? {};
    await probe?.close();
    if (version === undefined) return logger.warn({ server }, 'cannot check the version of a NATS server');
    if (version.replace(/-.*/, '').localeCompare(OLDEST_VERSION, 'en', { numeric: true }) < 0) {
      throw new UsageError(
        `the NATS server at ${server} is version ${version}, which can lose acknowledged writes: upgrade it to ${OLDEST_VERSION} or later`,
      );
    }
    if (!jetstream)
      throw new UsageError(
        `the NATS server at ${server} lacks JetStream: give it jetstream { sync_interval: always }`,
      );
  };
  const checkSyncing = async (monitor: string): Promise<void> => {
    const { host } = new URL(monitor);
    const report = await fetch(new URL('jsz', monitor.replace(/\/?$/, '/')), {
      signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS),
    })
      .then((response) => response.json() as Promise<{ config?: { sync_always?: boolean } }>)
      .catch(() => undefined);
    if (report?.config === undefined) logger.warn({ monitor: host }, UNCHECKED);
    else if (report.config.sync_always !== true) {
      throw new UsageError(
        `the NATS server with the monitor ${host} acknowledges writes before it has synced them: give it jetstream { sync_interval: always }`,
      );
    }
  };
  if (natsMonitor.length < nats.length)
    logger.warn({}, `${UNCHECKED}; name their monitoring ports with --nats-monitor`);
  await Promise.all([...nats.map((url) => checkOne(new URL(url).host)), ...natsMonitor.map(checkSyncing)]);
}

const UNCHECKED = 'cannot check that every NATS server has sync_interval: always';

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
