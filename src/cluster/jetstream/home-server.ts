// A node's home is the first server in its `--nats`, which is the nearest.
import type { NatsConnection } from '@nats-io/transport-node';
import type { Replication } from '../../broker/cluster/replication.ts';
import type { Logger } from '../../support/logger.ts';
import type { Waiters } from '../waiters.ts';
import { connectToServer, moveToFirstServer, serversOf } from './client-internals.ts';
import { managerFor } from './nats-streams.ts';

/** Several heartbeats of every node fall within one check. */
const CHECK_MS = 1000;
/** How many checks in a row the server must pass. The number doubles when a stay at home is short. */
const CHECKS = { fewest: 5, most: 320 };
const SHORT_STAY_MS = 30_000;
const MOVING_MS = 20;

export interface HomeParts {
  readonly connection: NatsConnection;
  readonly heartbeatSubject: string;
  readonly watch: { readonly replication: Replication };
  readonly waiters: Waiters;
  readonly logger: Logger;
}

/**
 * For a node that is starting. A replica answers its own server's clients even when it is behind, so on such a server
 * the node would take journals over slowly, while their users wait.
 */
export async function leaveLaggingServer({ connection, watch, waiters, logger }: HomeParts): Promise<void> {
  const { servers } = watch.replication;
  const own = servers.find(({ name }) => name === connection.info?.server_name);
  const hasChoice = serversOf(connection).length > 1 && servers.some(({ isCurrent }) => isCurrent);
  if (own?.isCurrent !== false || !hasChoice) return;
  logger.info({ server: connection.getServer() }, 'leaving a NATS server until it has caught up');
  await connection.reconnect();
  // A request that is sent during the move is lost.
  do await waiters.pause(MOVING_MS);
  while (connection.getServer() === '');
}

/** Brings a node home once the server there is sound. Ends, by throwing, when the node stops. */
export async function keepReturningHome(parts: HomeParts): Promise<never> {
  const { connection, waiters, logger } = parts;
  const [home] = serversOf(connection);
  for (let [checks, returnedAt] = [CHECKS.fewest, -Infinity]; ;) {
    while (connection.getServer() === home) await waiters.pause(CHECK_MS);
    const wasShort = waiters.clock.now() - returnedAt < SHORT_STAY_MS;
    checks = wasShort ? Math.min(2 * checks, CHECKS.most) : CHECKS.fewest;
    do await waiters.pause(CHECK_MS);
    while (connection.getServer() !== home && !(await staysSound(home, checks, parts)));
    if (connection.getServer() === home) continue;
    logger.info({ server: home }, 'returning to the first NATS server');
    moveToFirstServer(connection);
    returnedAt = waiters.clock.now();
    await waiters.pause(CHECK_MS);
  }
}

/** Whether, over a second connection, the server does all that the server in use does, in each of the checks. */
async function staysSound(server: string, checks: number, parts: HomeParts): Promise<boolean> {
  const { connection, heartbeatSubject, watch, waiters } = parts;
  let trial: NatsConnection | undefined;
  try {
    trial = await connectToServer(connection, server);
    const { server_name: name, server_id: id } = trial.info!;
    const manager = await managerFor(trial);
    for (let passed = 0; passed < checks; passed++) {
      if (connection.info?.server_id === id || !isInStep(name, watch.replication)) return false;
      // NATS does not relay, so a server with a broken route hears only some of the nodes.
      const [expected, heard] = await Promise.all(
        [connection, trial].map((each) => hearNodes(each, heartbeatSubject, waiters)),
      );
      if ([...expected].some((node) => !heard.has(node))) return false;
      await manager.getAccountInfo();
    }
    return true;
  } catch {
    return false;
  } finally {
    await trial?.close();
  }
}

/** Whether the server is verified, and keeps up with the leader of every journal that it holds. */
function isInStep(server: string, { servers, journals }: Replication): boolean {
  const { isRunning, fault, isCurrent } = servers.find(({ name }) => name === server) ?? {};
  if (!isRunning || fault !== undefined || isCurrent === false) return false;
  return [...journals.values()].every(
    ({ members, online }) => online.includes(server) || !members.includes(server),
  );
}

/** The runs whose heartbeats come within one check. */
async function hearNodes(
  connection: NatsConnection,
  subject: string,
  waiters: Waiters,
): Promise<Set<string>> {
  const heard = new Set<string>();
  const subscription = connection.subscribe(subject, {
    callback: (error, message) => {
      if (error === null) heard.add(message.json<{ id: string }>().id);
    },
  });
  await waiters.pause(CHECK_MS).finally(() => subscription.unsubscribe());
  return heard;
}
