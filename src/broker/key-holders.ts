// Who holds which key, where each key has one owner.
import { browse } from '../delivery/browse.ts';
import type { Consumer } from '../delivery/consumer.ts';
import type { StaleKey } from '../delivery/dispatchers/dispatcher.ts';
import type { Subscription } from '../delivery/subscription.ts';
import { nameOf } from './connections.ts';
import type { VirtualHost } from './virtual-host.ts';

const STUCK_MS = 5 * 60_000;
/** Hashes that are spread evenly round the ring, and that fall once on each of the slots of hash ranges. */
const [PROBES, PROBE_STRIDE, HASHES] = [2 ** 16, 2 ** 15 + 1, 2 ** 31];

export function isStuck(subscription: Subscription, { since }: StaleKey, now: number): boolean {
  return subscription.ready > 0 && now - since >= STUCK_MS;
}

export async function keyAt({ log, rules: { keyHeader } }: Subscription, offset: number): Promise<string> {
  let key = '';
  await browse(log, offset, (stored) => {
    const message = stored.asAmqp();
    key = String(keyHeader === undefined ? message.routingKey : message.properties.header(keyHeader));
    return false;
  });
  return key;
}

/** The percentage of all possible keys that each consumer owns. */
export function keyShares(subscription: Subscription): Map<Consumer | undefined, number> {
  const shares = new Map<Consumer | undefined, number>();
  for (let probe = 0; probe < PROBES; probe++) {
    const owner = subscription.ownerOf((probe * PROBE_STRIDE) % HASHES);
    shares.set(owner, (shares.get(owner) ?? 0) + 100 / PROBES);
  }
  return shares;
}

export function connectionOf({ sessions }: VirtualHost, holder: Consumer): string | undefined {
  for (const { connection } of sessions) {
    const channels = connection?.describe().channels ?? [];
    if (channels.some(({ consumers }) => consumers.some(({ consumer }) => consumer === holder)))
      return nameOf(connection!);
  }
  return undefined;
}
