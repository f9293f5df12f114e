import type { Logger } from '../../support/logger.ts';
import { ELECTION_MS } from '../membership/timing.ts';
import type { Transport } from '../transport.ts';
import type { Waiters } from '../waiters.ts';

const CHECK_EVERY_MS = 100;
const REST_MS = 1000;
const ARRIVES_WITHIN_MS = 400;
/** NATS servers that start together need a moment to find each other. */
const STARTING_MS = 3000;

interface Probe {
  /** For how long JetStream has not served this node. Until the node has a lease to renew, this counts from its start. */
  stalledMs: () => number;
}

/**
 * Moves a node off a NATS server that answers but is cut off from the other servers. An election looks the same, and
 * then the node should stay. To tell them apart, the node connects to each other server and sends itself a message from
 * there.
 */
export function probeServers(transport: Transport, subject: string, waiters: Waiters, logger: Logger): Probe {
  const dueAt = waiters.clock.now() + STARTING_MS;
  const probe = { stalledMs: () => waiters.clock.now() - dueAt };
  /** The servers whose message has yet to arrive. */
  const awaited = new Set<string>();

  async function watch(): Promise<never> {
    transport.subscribe(subject, (bytes) => awaited.delete(bytes.toString()));
    for (;;) {
      await waiters.pause(CHECK_EVERY_MS);
      if (probe.stalledMs() <= 0) continue;
      const { server, servers: all } = transport;
      const others = all.filter((other) => other !== server);
      const findings = await Promise.all(others.map((other) => isPartedFrom(other)));
      const [parted, joined] = [true, false].map((kind) => findings.filter((each) => each === kind).length);
      const stalledMs = probe.stalledMs();
      // NATS does not relay, so even a server in the majority is useless if its one broken route is to a stream's
      // leader.
      const isUseless = stalledMs > ELECTION_MS ? parted > 0 : parted > joined + 1;
      if (stalledMs > 0 && isUseless && server !== '' && server === transport.server) {
        logger.warn({ server }, 'leaving a NATS server that is cut off from the others');
        transport.changeServer();
      }
      await waiters.pause(REST_MS);
    }
  }

  /** Whether another server cannot pass a message on to this node's server. A server that is down counts for no side. */
  async function isPartedFrom(server: string): Promise<boolean | undefined> {
    try {
      awaited.add(server);
      await transport.publishThrough(server, subject, Buffer.from(server));
      await waiters.pause(ARRIVES_WITHIN_MS);
      // A node that is merely behind with its reading has the message by the time that its own server answers a ping.
      await transport.flush();
      return awaited.has(server);
    } catch {
      return undefined;
    }
  }

  // The loop ends, by throwing, when the node stops.
  watch().catch(() => {});
  return probe;
}
