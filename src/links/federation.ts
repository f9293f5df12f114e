// Federated exchanges and queues. Their names and headers are RabbitMQ's, so that the two brokers can form one mesh.
import type { UserReference } from '../broker/access/principal.ts';
import type { UpstreamSettings } from '../broker/definitions/links.ts';
import type { Queue } from '../broker/queues/queue.ts';
import type { Exchange } from '../broker/topology/exchange.ts';
import { EMPTY_TABLE, Field, type FieldTable, tableOf } from '../message/field-table.ts';
import { encodeAddress } from '../protocols/amqp091/codec/content-writer.ts';
import { Property, type PropertyChanges } from '../protocols/amqp091/format/properties.ts';
import { type AmqpUri, parseAmqpUri } from '../support/amqp-uri.ts';
import { ensureExchange, ensureQueue } from './declarations.ts';
import { type VhostIdentity, vhostIdentityOf } from './dialer.ts';
import { InternalQueue, type RelayBinding, internalQueueType } from './internal-queue.ts';
import { type LinkMessage, renameCc } from './link-message.ts';
import {
  type LinkSpec,
  DEFAULT_PREFETCH,
  DEFAULT_RECONNECT_SECONDS,
  fitName,
  idOf,
  type LinkHome,
} from './link-spec.ts';

const RECEIVED_FROM = 'x-received-from';
const RECEIVED_FROM_NAME = Buffer.from(RECEIVED_FROM);
const BOUND_FROM = 'x-bound-from';
/** Lower than the upstream's own consumers. `hasIdleConsumer` ignores such consumers, so links cannot form a loop. */
const LINK_PRIORITY = tableOf({ 'x-priority': -1 });

/** An upstream that a policy names, with any overrides from an upstream set. */
export interface Upstream {
  readonly name: string;
  readonly settings: UpstreamSettings;
  readonly user: UserReference | undefined;
}

export function exchangeLinkSpec(home: LinkHome, exchange: Exchange, upstream: Upstream): LinkSpec {
  const { settings } = upstream;
  const { name, definition } = exchange;
  const remote = settings.exchange || name;
  const maxHops = settings['max-hops'] ?? 1;
  const here = { 'cluster-name': home.clusterName, vhost: home.vhost };
  const common = commonSpec(home, exchange, 'exchange', remote, upstream);
  const internalQueueAt = ({ vhost: remoteVhost }: AmqpUri): InternalQueue => {
    const own = remoteVhost === home.vhost ? (remote === name ? [] : [name]) : [home.vhost, name];
    const queue = fitName(`federation: ${remote} -> ${[home.clusterName, ...own].join(':')}`);
    return new InternalQueue(remote, queue);
  };
  return {
    ...common,
    // A binding can be removed while its messages are in flight, and they must not hold up other messages.
    holdsUnroutable: true,
    internalQueueAt: settings['resource-cleanup-mode'] === 'never' ? undefined : internalQueueAt,

    async openSource(connection) {
      const there = vhostIdentityOf(connection);
      const internalQueue = internalQueueAt(connection.uri);
      await ensureExchange(connection.client, { ...definition, exchange: remote });
      const all = internalQueueArguments(settings, internalQueueType(home, connection));
      const follow = await internalQueue.open(connection, all, () =>
        Array.from(exchange.outgoing).flatMap((binding) => propagate(binding, name, maxHops, here, there)),
      );
      connection.signal.throwIfAborted();
      (exchange.onBindingsChanged ??= new Set()).add(follow);
      connection.signal.addEventListener('abort', () => exchange.onBindingsChanged?.delete(follow));
      follow();
      const [fresh, again] = [false, true].map((redelivered) =>
        Field.table(tableOf({ uri: connection.uri.shown, exchange: remote, redelivered, ...there })),
      );
      const changes = changesOf(settings);
      const rewrite = (message: LinkMessage): boolean => {
        const history = historyOf(message);
        if (history.length >= maxHops || hasBeenAt(here, history)) return false;
        const entry = message.isRedelivered ? again : fresh;
        message.address = encodeAddress(name, message.routingKey);
        message.edit(changes, new Map([[RECEIVED_FROM, Field.array([entry, ...history])]]));
        return true;
      };
      return {
        queue: internalQueue.queue,
        consumerTag: consumerTagOf(upstream),
        arguments: EMPTY_TABLE,
        rewrite,
      };
    },
  };
}

export function queueLinkSpec(home: LinkHome, queue: Queue, upstream: Upstream): LinkSpec {
  const remote = upstream.settings.queue || queue.name;
  const address = encodeAddress('', queue.name);
  const changes = changesOf(upstream.settings);
  const common = commonSpec(home, queue, 'queue', remote, upstream);
  return {
    ...common,
    // The link of an auto-delete queue pauses by holding back acks, so it needs acks.
    ackMode: queue.definition.autoDelete && common.ackMode === 'no-ack' ? 'on-publish' : common.ackMode,

    async openSource({ client, uri }) {
      const { durable, autoDelete, arguments: all } = queue.definition;
      await ensureQueue(client, { queue: remote, durable, autoDelete, arguments: all });
      const rewrite = (message: LinkMessage): boolean => {
        message.edit(changes, headersAfterMove(message, uri.shown, remote));
        message.address = address;
        return true;
      };
      const isWanted = (): boolean => queue.messageCount === 0 && hasIdleConsumer(queue);
      return {
        queue: remote,
        consumerTag: consumerTagOf(upstream),
        arguments: LINK_PRIORITY,
        rewrite,
        isWanted,
        mustStayAttached: autoDelete,
      };
    },
  };
}

function commonSpec(
  home: LinkHome,
  local: Exchange | Queue,
  type: 'exchange' | 'queue',
  remote: string,
  { name, settings, user }: Upstream,
): Omit<LinkSpec, 'openSource'> {
  return {
    id: idOf(home.vhost, type, local.name, name, remote),
    vhost: home.vhost,
    kind: 'federation',
    name,
    user,
    inputs: [local, JSON.stringify([settings, user]), home.clusterName],
    source: { uris: settings.uri.map((uri) => parseAmqpUri(uri, home.vhost)), [type]: remote },
    destination: { uris: [parseAmqpUri('amqp://', home.vhost)], [type]: local.name },
    ackMode: settings['ack-mode'] ?? 'on-confirm',
    prefetch: settings['prefetch-count'] ?? DEFAULT_PREFETCH,
    reconnectSeconds: Math.max(1, settings['reconnect-delay'] ?? DEFAULT_RECONNECT_SECONDS),
  };
}

function consumerTagOf({ name, settings }: Upstream): string {
  return settings['consumer-tag'] || fitName(`federation-link-${name}`);
}

function changesOf(settings: UpstreamSettings): PropertyChanges {
  return settings['trust-user-id'] ? {} : { [Property.userId]: undefined };
}

function internalQueueArguments(
  { expires, 'message-ttl': ttl, 'queue-type': type }: UpstreamSettings,
  defaultType = 'classic',
): FieldTable {
  return tableOf({
    'x-internal-purpose': 'federation',
    'x-queue-type': type ?? defaultType,
    ...(expires && { 'x-expires': expires }),
    ...(typeof ttl === 'number' && { 'x-message-ttl': ttl }),
  });
}

/** The links that a message has crossed, the latest first. */
function historyOf(message: LinkMessage): Field[] {
  return message.readProperties().header(RECEIVED_FROM_NAME)?.asArray() ?? [];
}

function hasFields(entry: Field, expected: VhostIdentity | Readonly<Record<string, string>>): boolean {
  const table = entry.asTable();
  return Object.entries(expected).every(([name, text]) => table?.get(name)?.asText() === text);
}

function hasBeenAt(vhost: VhostIdentity, history: readonly Field[]): boolean {
  return history.some((entry) => hasFields(entry, vhost));
}

/** The binding to make upstream, if any. A binding travels `max-hops` links, and never to a broker twice. */
function propagate(
  binding: RelayBinding,
  exchange: string,
  maxHops: number,
  here: VhostIdentity,
  there: VhostIdentity,
): RelayBinding[] {
  const history = binding.arguments.get(BOUND_FROM)?.asArray() ?? [];
  const left = (history.at(0)?.asTable()?.get('hops')?.asInteger() ?? Infinity) - 1;
  const hops = Math.min(left, maxHops);
  if (hops <= 0 || hasBeenAt(there, history)) return [];
  // RabbitMQ writes the count as a 16-bit integer.
  const entry = tableOf({
    ...here,
    exchange: `${here.vhost}:${exchange}`,
    hops: new Field('s', Buffer.of(0, hops)),
  });
  const all = new Map(binding.arguments).set(BOUND_FROM, Field.array([Field.table(entry), ...history]));
  return [{ key: binding.key, arguments: all }];
}

function hasIdleConsumer({ subscriptions }: Queue): boolean {
  for (const { consumers } of subscriptions) {
    for (const consumer of consumers)
      if (consumer.priority >= 0 && consumer.isActive !== false && consumer.hasRoom()) return true;
  }
  return false;
}

/** A message can move between federated queues any number of times, so its history counts visits. */
function headersAfterMove(message: LinkMessage, uri: string, queue: string): Map<string, Field | undefined> {
  const history = historyOf(message);
  const earlier = history.find((entry) => hasFields(entry, { uri, queue }));
  const earlierVisits = earlier?.asTable()?.get('visit-count')?.asInteger() ?? 0;
  const visits = Math.min(earlierVisits + 1, Number.MAX_SAFE_INTEGER);
  const entry = tableOf({ uri, queue, redelivered: message.isRedelivered, 'visit-count': visits });
  const others = history.filter((each) => each !== earlier);
  const headers = new Map(renameCc(message)).set(RECEIVED_FROM, Field.array([Field.table(entry), ...others]));
  if (history.length === 0) {
    headers.set('x-original-exchange', Field.text(message.exchange));
    headers.set('x-original-routing-key', Field.text(message.routingKey));
  }
  return headers;
}
