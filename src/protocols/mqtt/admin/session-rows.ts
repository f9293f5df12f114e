import { idOfUser, nameOfUser } from '../../../broker/access/principal.ts';
import type { Broker } from '../../../broker/broker.ts';
import { speaksFor } from '../../../broker/cluster/journals.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Row } from '../../../http/rabbitmq/lists/listing.ts';
import { SESSIONS } from '../sessions/running.ts';
import type { SessionState } from '../sessions/sessions.ts';
import type { MqttSessionJson } from './session-json.ts';

export interface SessionFilter {
  readonly vhosts: readonly string[];
  readonly userId: string | undefined;
}

/** This node's part of the list. A durable session is listed by the node of its queue, which has the count. */
export function* sessionRows(broker: Broker, { vhosts, userId }: SessionFilter): Generator<Row> {
  const visible = new Set(vhosts);
  const isSpokenFor = ({ address }: Queue): boolean => speaksFor(broker.cluster, address.journal);
  for (const state of SESSIONS.get(broker)?.all() ?? []) {
    const { vhost, clientId, record, queue } = state;
    if (!visible.has(vhost) || (userId !== undefined && idOfUser(record.owner.user) !== userId)) continue;
    if (!record.isDurable || (queue !== undefined && isSpokenFor(queue)))
      yield { group: vhost, name: clientId, view: () => describe(state, broker.clock.skewMs) };
  }
}

function describe(
  { vhost, clientId, record, queue, subscriptions }: SessionState,
  skewMs: number,
): MqttSessionJson {
  const { owner, node, connection, connectedAt, disconnectedAt, expirySeconds, will } = record;
  const leftAt = disconnectedAt === undefined ? undefined : Math.floor(disconnectedAt + skewMs);
  return {
    vhost,
    client_id: clientId,
    user: nameOfUser(owner.user),
    connected: leftAt === undefined,
    connection,
    node,
    connected_at: Math.floor(connectedAt + skewMs),
    disconnected_at: leftAt,
    expires_at: leftAt && leftAt + 1000 * expirySeconds,
    expiry_seconds: expirySeconds,
    has_will: will !== undefined,
    subscriptions: subscriptions().map(({ filter, qos, noLocal, retainAsPublished, id }) => ({
      filter,
      qos,
      no_local: noLocal,
      retain_as_published: retainAsPublished,
      id: id || undefined,
    })),
    queue: queue?.name,
    messages: queue === undefined ? 0 : queue.isHere ? queue.account.total : undefined,
  };
}
