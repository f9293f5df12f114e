// Which consumer holds which key, in a subscription that gives each key to one consumer.
import type { Broker } from '../broker/broker.ts';
import { ClusterQuery } from '../broker/cluster/cluster-query.ts';
import { type ConsumerInfo, nameOf } from '../broker/connections.ts';
import type { Queue } from '../broker/queues/queue.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import type { Consumer } from '../delivery/consumer.ts';
import type { StaleKey } from '../delivery/dispatchers/dispatcher.ts';
import { browse } from '../delivery/reading/browse.ts';
import type { Subscription } from '../delivery/subscription.ts';
import { unlessArchiveIsSlow } from '../storage/log/log-search.ts';

const STUCK_MS = 5 * 60_000;
/** Hashes that are spread evenly round the ring, and that fall once on each of the slots of hash ranges. */
const [PROBES, PROBE_STRIDE, HASHES] = [2 ** 16, 2 ** 15 + 1, 2 ** 31];

export function isStuck(subscription: Subscription, { since }: StaleKey, now: number): boolean {
  return subscription.ready > 0 && now - since >= STUCK_MS;
}

export async function keyAt({ log, rules: { keyHeader } }: Subscription, offset: number): Promise<string> {
  let key = '';
  const read = async (): Promise<string> => {
    await browse(log, offset, (message) => {
      key = String(keyHeader === undefined ? message.routingKey : message.header(keyHeader));
      return false;
    });
    return key;
  };
  return (await unlessArchiveIsSlow(log, offset, read)) ?? '(in the archive, which is slow or failing)';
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

/** The names of the connections that consume a queue under a consumer tag. */
export const TAG_USERS = new ClusterQuery(
  'tag-users',
  ({ vhosts }, [vhost, queue, tag]: [string, string, string]) =>
    connectionsWith(vhosts.get(vhost), (each) => each.queue.name === queue && each.consumer.name === tag),
);

/** A consumer on another node is known here only by its tag, so a tag that several connections use gives no answer. */
export async function connectionOf(
  broker: Broker,
  vhost: VirtualHost,
  queue: Queue,
  holder: Consumer,
): Promise<string | undefined> {
  const names = holder.recipient.isRelay
    ? (await TAG_USERS.askOthers(broker, [vhost.name, queue.name, holder.name])).flat()
    : connectionsWith(vhost, ({ consumer }) => consumer === holder);
  return names.length === 1 ? names[0] : undefined;
}

function connectionsWith(
  vhost: VirtualHost | undefined,
  isWanted: (info: ConsumerInfo) => boolean,
): string[] {
  return [...(vhost?.connections ?? [])]
    .filter((connection) => connection.describe().channels.some(({ consumers }) => consumers.some(isWanted)))
    .map(nameOf);
}
