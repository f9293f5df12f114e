// SUBSCRIBE and UNSUBSCRIBE. Each is answered once every node routes by it.
import { requestOperation } from '../../../broker/events/actions.ts';
import { RETAINED_STREAM } from '../../../broker/topology/built-in-exchanges.ts';
import { within } from '../../../support/async/within.ts';
import { RefusedError } from '../../../support/errors.ts';
import { MqttError, type PacketReader, protocolError, Reason } from '../codec/packets.ts';
import { suback, unsuback } from '../codec/replies.ts';
import { type FilterRequest, readSubscribe, readUnsubscribe, RetainHandling } from '../codec/requests.ts';
import { parseFilter, SHARE_PREFIX } from '../format/topics.ts';
import { MOST_SHARED_SUBSCRIPTIONS, MOST_SUBSCRIPTIONS } from '../limits.ts';
import { declareExclusiveQueue, shareQueueName } from '../sessions/queues.ts';
import {
  bind,
  checkCanSubscribe,
  isInShare,
  joinShare,
  leaveShare,
  TopicSubscription,
  unbind,
} from '../sessions/subscriptions.ts';
import type { Client } from './client.ts';
import { isPassing, reasonOf } from './errors.ts';

/** A message of QoS 2 is tied to the client that it was first sent to, whereas a group's message goes to any member. */
const HIGHEST_SHARED_QOS = 1;
/** Copies wait for room on the disk, which the client's acknowledgements may have to make. So after this long, reading goes on. */
const LONGEST_COPY_WAIT_MS = 1000;

export async function subscribe(client: Client, packet: PacketReader): Promise<void> {
  const { session, terms, connection } = client;
  const { access } = session;
  const packetId = packet.packetId();
  const requests = readSubscribe(packet, terms.version);
  const wantingRetained = new Set<string>();
  const reasons: number[] = [];
  let shares = 0;
  // One edit for all the filters, so that a cluster's lock is taken once.
  await access.edit(async () => {
    for (const request of requests) {
      // Each filter is a change to the topology, even a repeated filter, so one packet has the limits of a session.
      const isOverShares = request.filter.startsWith(SHARE_PREFIX) && ++shares > MOST_SHARED_SUBSCRIPTIONS;
      if (isOverShares || reasons.length >= MOST_SUBSCRIPTIONS) {
        reasons.push(Reason.quotaExceeded);
        continue;
      }
      const isNew = session.find(request.filter) === undefined;
      const added = await add(client, request).catch((error: unknown) => refusalOf(client, error));
      reasons.push(typeof added === 'number' ? added : added.qos);
      const wantsRetained = isNew
        ? request.retainHandling !== RetainHandling.never
        : request.retainHandling === RetainHandling.always;
      if (typeof added !== 'number' && !added.isShared && wantsRetained) wantingRetained.add(request.filter);
    }
  });
  await access.vhost.synced();
  if (!reply(client, suback(terms.version, packetId, reasons))) return;
  await client.consume();
  const copied = copyRetained(client, wantingRetained).catch(connection.fail);
  await within(connection.broker.clock, LONGEST_COPY_WAIT_MS, copied);
}

export async function unsubscribe(client: Client, packet: PacketReader): Promise<void> {
  const { session, terms } = client;
  const packetId = packet.packetId();
  const filters = readUnsubscribe(packet, terms.version);
  const reasons = await session.access.edit(() =>
    filters.map((filter) => {
      const subscription = session.find(filter);
      if (subscription !== undefined) remove(client, subscription);
      return subscription === undefined ? Reason.noSubscriptionExisted : Reason.success;
    }),
  );
  await client.deliveries?.followShares();
  await session.access.vhost.synced();
  reply(client, unsuback(terms.version, packetId, reasons));
}

/** Drops those of a resumed session's subscriptions that its user may no longer have, and rejoins a group whose queue was deleted. */
export async function resumeSubscriptions(client: Client): Promise<void> {
  const { session, connection } = client;
  const { access } = session;
  const forbidden = session.subscriptions.filter((subscription) => {
    try {
      checkCanSubscribe(access, queueNameFor(client, subscription), subscription);
      return false;
    } catch (error) {
      return refusalOf(client, error) === Reason.notAuthorized;
    }
  });
  const isLost = (each: TopicSubscription): boolean =>
    each.isShared && !isInShare(access.vhost, session.clientId, each);
  if (forbidden.length === 0 && !session.subscriptions.some(isLost)) return;
  await access.edit(() => {
    for (const subscription of forbidden) {
      connection.logger.warn(
        { clientId: session.clientId, filter: subscription.filter },
        'dropping a forbidden MQTT subscription',
      );
      remove(client, subscription);
    }
    for (const share of session.subscriptions.filter(isLost)) joinShare(access, session.clientId, share);
  });
  await access.vhost.synced();
}

/** Copies for one filter at a time. Filters that come meanwhile join those that are waiting. */
async function copyRetained(client: Client, filters: Set<string>): Promise<void> {
  const { session, sessions, connection } = client;
  const { name, queues } = session.access.vhost;
  // A message that was routed before the binding, and reached the stream after the copying began, would be missed by both.
  if (filters.size > 0) await sessions.flushRetained(session.access.vhost);
  const { awaitingRetained } = client;
  if (awaitingRetained !== undefined) {
    for (const filter of filters) awaitingRetained.add(filter);
    return;
  }
  client.awaitingRetained = filters;
  for (const filter of filters) {
    if (queues.get(RETAINED_STREAM) === undefined || connection.hasBegunClosing) break;
    filters.delete(filter);
    await sessions.owners.ask(name, RETAINED_STREAM, 'copyRetained', name, filter, session.queueName);
  }
  client.awaitingRetained = undefined;
}

async function add(client: Client, request: FilterRequest): Promise<TopicSubscription> {
  const { session, sessions } = client;
  const { access, clientId, queueName } = session;
  const { group, topics } = parseFilter(request.filter);
  const isShared = group !== undefined;
  if (isShared && request.noLocal)
    throw protocolError('a shared subscription cannot have the option No Local');
  const subscription = new TopicSubscription(
    { ...request, qos: Math.min(request.qos, isShared ? HIGHEST_SHARED_QOS : 2) },
    topics,
  );
  const others = session.subscriptions.filter(({ filter }) => filter !== request.filter);
  checkRoom(others.length, MOST_SUBSCRIPTIONS, 'subscriptions');
  if (isShared)
    checkRoom(
      others.filter((each) => each.isShared).length,
      MOST_SHARED_SUBSCRIPTIONS,
      'shared subscriptions',
    );
  checkCanSubscribe(access, queueNameFor(client, subscription), subscription);
  const queue = isShared ? undefined : (session.queue ?? (await declareExclusiveQueue(access, queueName)));
  if (session.state === 'closed') throw new RefusedError('unavailable', 'the connection has ended');
  if (queue === undefined) joinShare(access, clientId, subscription);
  else bind(access, queue, subscription);
  session.subscriptions = others.concat(subscription);
  if (isShared) sessions.save(session);
  return subscription;
}

function remove({ session, sessions, awaitingRetained }: Client, subscription: TopicSubscription): void {
  const { access, clientId, queue } = session;
  awaitingRetained?.delete(subscription.filter);
  session.subscriptions = session.subscriptions.filter((each) => each !== subscription);
  if (subscription.isShared) {
    leaveShare(access.vhost, clientId, subscription);
    sessions.save(session);
  } else if (queue !== undefined) unbind(access, queue, subscription);
}

function checkRoom(count: number, most: number, kind: string): void {
  if (count >= most) throw new MqttError(Reason.quotaExceeded, `a session may have ${most} ${kind}`);
}

function queueNameFor({ session }: Client, { isShared, filter }: TopicSubscription): string {
  return isShared ? shareQueueName(filter) : session.queueName;
}

/** The reason code for an error that refuses only one filter. Any other error is thrown. */
function refusalOf({ session }: Client, error: unknown): number {
  const reason = reasonOf(error);
  if (reason <= Reason.protocolError || isPassing(error)) throw error;
  session.access.events.recordRefusal(requestOperation('subscribe'), error);
  return reason;
}

/** Returns false if the connection has ended. */
function reply({ connection }: Client, packet: Buffer): boolean {
  if (!connection.hasBegunClosing) connection.transport.outbox.write(packet);
  return !connection.hasBegunClosing;
}
