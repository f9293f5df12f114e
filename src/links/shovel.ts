import type { ShovelSettings } from '../broker/definitions/links.ts';
import { THE_BROKER } from '../broker/events/events.ts';
import { parameterKey } from '../broker/policies/federation.ts';
import type { Parameter, VirtualHost } from '../broker/virtual-host.ts';
import { EMPTY_TABLE, Field, tableFromJson, tableOf } from '../message/field-table.ts';
import { encodeAddress } from '../protocols/amqp091/codec/content-writer.ts';
import { Property, type PropertyChanges } from '../protocols/amqp091/format/properties.ts';
import { type AmqpUri, parseAmqpUri } from '../support/amqp-uri.ts';
import { amqp10RewriterOf, convertFromAmqp10 } from './amqp10-messages.ts';
import { ConsumerGate } from './consumer-gate.ts';
import { checkExchange, ensureQueue } from './declarations.ts';
import { InternalQueue, internalQueueType } from './internal-queue.ts';
import { renameCc } from './link-message.ts';
import {
  type LinkSpec,
  DEFAULT_PREFETCH,
  DEFAULT_RECONNECT_SECONDS,
  type LinkEnd,
  fitName,
  idOf,
  type LinkHome,
  type ConsumeSpec,
} from './link-spec.ts';

const SHOVELLED = 'x-shovelled';
const SHOVELLED_NAME = Buffer.from(SHOVELLED);

export function shovelSpec(
  home: LinkHome,
  vhost: Pick<VirtualHost, 'name' | 'parameters' | 'queues' | 'events'>,
  { component, name, user }: Parameter,
  settings: ShovelSettings,
): LinkSpec {
  const { clusterName } = home;
  const [source, destination] = (['src', 'dest'] as const).map((end): LinkEnd => ({
    uris: settings[`${end}-uri`].map((uri) => parseAmqpUri(uri)),
    address: settings[`${end}-address`],
    isPredeclared: settings[`${end}-predeclared`],
    queue: settings[`${end}-queue`],
    exchange: settings[`${end}-exchange`],
    key: settings[`${end}-exchange-key`],
  }));
  const key = parameterKey(component, name);
  const { value } = vhost.parameters.get(key)!;
  const text = JSON.stringify(value);
  const after = settings['src-delete-after'] ?? settings['delete-after'] ?? 'never';
  const seconds = settings['src-delete-after-duration'];
  const isTemporary = after !== 'never' || seconds !== undefined;
  const ackMode = settings['ack-mode'] ?? 'on-confirm';
  const consumerArguments = settings['src-consumer-args'] ?? {};
  const queueArguments = settings['src-queue-args'] ?? {};
  const internalName = fitName(`shovel: ${source.exchange} -> ${clusterName}:${home.vhost}:${name}`);
  const internalQueue =
    source.exchange === undefined ? undefined : new InternalQueue(source.exchange, internalName);
  const awaited = settings['await-consumer-of'];
  const countConsumers = async (): Promise<number> =>
    (await vhost.queues.get(awaited!)?.follow((queue) => queue.refresh()))?.consumerCount ?? 0;
  const gate = awaited === undefined ? undefined : new ConsumerGate(countConsumers);
  const remove = (): void => {
    if (JSON.stringify(vhost.parameters.get(key)?.value) !== text) return;
    vhost.parameters.delete(key);
    vhost.events.record(THE_BROKER, {
      action: 'parameter.clear',
      fields: { vhost: vhost.name, component, name },
    });
  };
  const rewriterFor = (uri: AmqpUri): ConsumeSpec['rewrite'] => {
    const stamp = {
      'shovelled-by': clusterName,
      'shovel-type': 'dynamic',
      'shovel-name': name,
      'shovel-vhost': home.vhost,
      ...describeEnd('src', source, uri.shown),
      ...describeEnd('dest', destination, destination.uris[0].shown),
    };
    if (destination.address !== undefined) return amqp10RewriterOf(settings, stamp);
    return rewriterOf(settings, destination, Field.table(tableOf(stamp)));
  };
  return {
    id: idOf(home.vhost, component, name),
    vhost: home.vhost,
    kind: 'shovel',
    name,
    user,
    inputs: [vhost, text, JSON.stringify(user), clusterName],
    source,
    destination,
    // With `no-ack`, the messages that arrive after the last wanted message could not be given back.
    ackMode: ackMode === 'no-ack' && isTemporary ? 'on-publish' : ackMode,
    prefetch: settings['src-prefetch-count'] ?? settings['prefetch-count'] ?? DEFAULT_PREFETCH,
    reconnectSeconds: settings['reconnect-delay'] ?? DEFAULT_RECONNECT_SECONDS,
    completion: isTemporary ? { after: after === 'never' ? undefined : after, seconds, remove } : undefined,
    sourceIdentity: JSON.stringify([source.queue ?? source.address, consumerArguments['x-stream-offset']]),
    internalQueueAt: internalQueue && (() => internalQueue),
    rewriterFor,

    async openSource(connection) {
      const queue = internalQueue?.queue ?? source.queue!;
      if (internalQueue !== undefined) {
        const type = internalQueueType(home, connection);
        const all = tableFromJson({
          'x-internal-purpose': 'shovel',
          ...(type && { 'x-queue-type': type }),
          ...queueArguments,
        });
        await checkExchange(connection.client, source.exchange!);
        await internalQueue.open(connection, all, () => [{ key: source.key ?? '', arguments: EMPTY_TABLE }]);
      } else if (!settings['src-predeclared']) {
        await ensureQueue(connection.client, {
          queue,
          durable: true,
          arguments: tableFromJson(queueArguments),
        });
      }
      await gate?.refresh();
      return {
        queue,
        consumerTag: settings['src-consumer-name'] || fitName(`shovel-${name}`),
        arguments: tableFromJson(consumerArguments),
        rewrite: rewriterFor(connection.uri),
        isWanted: gate?.isOpen,
        declines: gate?.declines,
        // AMQP has no way to ask whether a queue is auto-delete.
        mustStayAttached:
          gate !== undefined && internalQueue === undefined && settings['src-auto-delete'] !== false,
        mayBeStream: internalQueue === undefined,
      };
    },

    async prepareDestination(client) {
      const { queue, exchange } = destination;
      const all = tableFromJson(settings['dest-queue-args'] ?? {});
      if (exchange) await checkExchange(client, exchange);
      else if (queue !== undefined && !settings['dest-predeclared'])
        await ensureQueue(client, { queue, durable: true, arguments: all });
    },
  };
}

function describeEnd(
  end: string,
  { address, queue, exchange, key }: LinkEnd,
  uri: string,
): Record<string, string> {
  const parts = Object.entries({ uri, address, queue, exchange, 'exchange-key': key });
  return Object.fromEntries(
    parts.flatMap(([part, value]) => (value === undefined ? [] : [[`${end}-${part}`, value]])),
  );
}

function rewriterOf(settings: ShovelSettings, destination: LinkEnd, stamp: Field): ConsumeSpec['rewrite'] {
  const { queue } = destination;
  const { exchange, key } = queue === undefined ? destination : { exchange: '', key: queue };
  const fixedAddress = exchange === undefined || key === undefined ? undefined : encodeAddress(exchange, key);
  const changes = changesOf(settings['dest-publish-properties'] ?? settings['publish-properties'] ?? {});
  const addsStamp = settings['dest-add-forward-headers'] ?? settings['add-forward-headers'] ?? false;
  const addsTime = settings['dest-add-timestamp-header'] ?? settings['add-timestamp-header'] ?? false;
  const edits = addsStamp || addsTime || Object.keys(changes).length > 0;
  return (message) => {
    if (message.sections !== undefined) convertFromAmqp10(message);
    // A message keeps its own exchange or routing key where the shovel names none.
    if (exchange !== undefined || key !== undefined)
      message.address =
        fixedAddress ?? encodeAddress(exchange ?? message.exchange, key ?? message.routingKey);
    const renamed = queue === undefined ? undefined : renameCc(message);
    if (!edits && renamed === undefined) return true;
    const headers = new Map(renamed);
    const earlier = message.readProperties().header(SHOVELLED_NAME)?.asArray() ?? [];
    if (addsStamp) headers.set(SHOVELLED, Field.array([stamp, ...earlier]));
    if (addsTime) headers.set('x-shovelled-timestamp', Field.integer(Math.floor(Date.now() / 1000)));
    message.edit(changes, headers.size > 0 ? headers : undefined);
    return true;
  };
}

function changesOf(properties: Readonly<Record<string, string | number>>): PropertyChanges {
  const changes: PropertyChanges = {};
  for (const [name, value] of Object.entries(properties)) {
    const property =
      Property[name.replace(/_(.)/, (_, letter: string) => letter.toUpperCase()) as keyof typeof Property];
    if (typeof value === 'string') changes[property] = Buffer.from(value);
    else changes[property] = property === Property.timestamp ? Field.integer(value).bytes : Buffer.of(value);
  }
  return changes;
}
