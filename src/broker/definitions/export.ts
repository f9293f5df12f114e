import { tableToJson } from '../../message/field-table.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { byName } from '../../support/collections/compare.ts';
import { sortPaced } from '../../support/collections/paced-sort.ts';
import { Queue } from '../queues/queue.ts';
import { TopicName } from '../topics/topic-name.ts';
import { EVENT_EXCHANGE, PREDECLARED } from '../topology/built-in-exchanges.ts';
import type { Binding, Exchange } from '../topology/exchange.ts';
import { type SectionEntry, OPERATOR_POLICY, type Section, VHOST_LIMITS } from './document.ts';
import { policyBodyOf } from './shapes.ts';
import type { DefinedBroker, DefinedHost } from './target.ts';

const BUILT_IN_EXCHANGES = new Set(['', EVENT_EXCHANGE.name, ...PREDECLARED.map(({ name }) => name)]);

/** Each list is made as it is read, so that a large export can be sent in pieces. */
export type DefinitionsExport = Partial<Record<Section, Iterable<object>>>;

/** The definitions of the whole broker or of one virtual host, at the time of the call. Equal brokers give equal text. */
export async function exportDefinitions(
  broker: DefinedBroker,
  only?: DefinedHost,
): Promise<DefinitionsExport> {
  const pacer = new Pacer(broker.clock);
  if (only !== undefined) return withSortedQueues(contentsOf(only), pacer);
  const vhosts = [...broker.vhosts.values()].sort(byName);
  const snapshots = vhosts.map((vhost) => ({
    vhost: vhost.name,
    access: accessTo(vhost),
    contents: contentsOf(vhost),
  }));
  const parts: { vhost: string; sections: DefinitionsExport }[] = [];
  function* ofAll(section: Section): Generator<object> {
    for (const { vhost, sections } of parts)
      for (const entry of sections[section] ?? []) yield { vhost, ...entry };
  }
  const definitions = {
    users: broker.users.all.sort(byName).map(({ name, password, tags, limits }) => ({
      name,
      password_hash: password.hash,
      hashing_algorithm: password.algorithm,
      tags,
      limits,
    })),
    vhosts: vhosts.map(describeVhost),
    permissions: ofAll('permissions'),
    topic_permissions: ofAll('topic_permissions'),
    parameters: ofAll('parameters'),
    global_parameters: Array.from(broker.globalParameters.items, ([name, value]) => ({ name, value })),
    policies: ofAll('policies'),
    queues: ofAll('queues'),
    exchanges: ofAll('exchanges'),
    bindings: ofAll('bindings'),
    keyway_topics: ofAll('keyway_topics'),
  };
  for (const { vhost, access, contents } of snapshots)
    parts.push({ vhost, sections: { ...access, ...(await withSortedQueues(contents, pacer)) } });
  return definitions;
}

function describeVhost({ name, settings }: DefinedHost): object {
  const { description, tags, defaultQueueType, isProtected } = settings;
  if ((description ?? tags ?? defaultQueueType ?? isProtected) === undefined) return { name };
  return {
    name,
    metadata: {
      description,
      tags,
      default_queue_type: defaultQueueType,
      protected_from_deletion: isProtected,
    },
  };
}

function accessTo({ permissions }: DefinedHost): DefinitionsExport {
  return {
    permissions: Array.from(permissions.all, ([user, permission]) => ({ user, ...permission })),
    topic_permissions: permissions.allOnTopics,
  };
}

/** A virtual host's sections at one moment. Sorting the queues takes too long for that moment's turn. */
type Contents = Omit<DefinitionsExport, 'queues'> & { queues: { unsorted: Queue[]; defaultType: string } };

async function withSortedQueues(contents: Contents, pacer: Pacer): Promise<DefinitionsExport> {
  const { unsorted, defaultType } = contents.queues;
  const queues = lazily(await sortPaced(unsorted, byName, pacer), (queue) => {
    const entry = describeDeclared(queue);
    // Without this argument, an import would give the queue the virtual host's default type.
    if (defaultType !== queue.type) entry.arguments['x-queue-type'] ??= queue.type;
    return entry;
  });
  return { ...contents, queues };
}

function contentsOf(vhost: DefinedHost): Contents {
  const { policies, settings } = vhost;
  const { limits, defaultQueueType = 'classic' } = settings;
  const exchanges = vhost.exchanges.values().sort(byName);
  const queues = vhost.queues.values().filter(isExported);
  const ownExchanges = exchanges.filter(({ name }) => !BUILT_IN_EXCHANGES.has(name));
  return {
    parameters: [
      ...Array.from(vhost.parameters.items.values(), ({ user: _user, ...parameter }) => parameter),
      ...policies.operator.all.map((each) => ({
        component: OPERATOR_POLICY,
        name: each.name,
        value: policyBodyOf(each),
      })),
      ...(Object.keys(limits).length === 0
        ? []
        : [{ component: VHOST_LIMITS, name: 'limits', value: limits }]),
    ],
    policies: policies.ordinary.all.map((policy) => ({ name: policy.name, ...policyBodyOf(policy) })),
    queues: { unsorted: queues, defaultType: defaultQueueType },
    exchanges: lazily(ownExchanges, (exchange) => {
      const { type, internal } = exchange.definition;
      return { ...describeDeclared(exchange), type, internal };
    }),
    bindings: describeBindings(exchanges.map(({ outgoing }) => [...outgoing])),
    keyway_topics: describeTopics(vhost, queues),
  };
}

/** An exclusive queue goes with its connection, and a non-persistent topic with its clients. */
function isExported({ definition, type }: Queue): boolean {
  return !definition.exclusive && !definition.isInternal && (definition.durable || type !== 'stream');
}

function describeDeclared(item: Queue | Exchange): Omit<SectionEntry<'queues'>, 'vhost' | 'type'> {
  const { name, durable, autoDelete, arguments: all } = item.definition;
  return { name, durable, auto_delete: autoDelete, arguments: tableToJson(all) };
}

function* describeBindings(byExchange: readonly Binding[][]): Generator<object> {
  for (const bindings of byExchange) {
    for (const { source, target, key, arguments: all } of bindings) {
      if (target instanceof Queue && !isExported(target)) continue;
      yield {
        source: source.name,
        destination: target.name,
        destination_type: target.kind,
        routing_key: key,
        arguments: tableToJson(all),
      };
    }
  }
}

function describeTopics({ name: vhost, topics }: DefinedHost, queues: readonly Queue[]): object[] {
  const madeByPulsar = new Set(queues.filter(({ definition }) => definition.isTopic).map(({ name }) => name));
  const names = new Set([...madeByPulsar, ...topics.allSettings.keys(), ...topics.schemas.topics]);
  return [...names].sort().flatMap((name) => {
    const topic = new TopicName(vhost, name);
    // The epoch counts exclusive producers, which are no part of a definition.
    const { epoch: _epoch, ...settings } = topics.settingsOf(topic);
    const schemas = topic.partition === undefined ? topics.schemas.historyOf(topic) : [];
    const hasSettings = Object.values(settings).some((value) => value !== undefined);
    if (!madeByPulsar.has(name) && !hasSettings && schemas.length === 0) return [];
    return { name, made_by_pulsar: madeByPulsar.has(name), settings, schemas };
  });
}

function* lazily<Item>(items: readonly Item[], describe: (item: Item) => object): Generator<object> {
  for (const item of items) yield describe(item);
}
