// Commands that ask about topics: where they are, how many partitions they have, and which there are.
import { actorOf } from '../../../broker/connections.ts';
import { noSuchTopic } from '../../../broker/topics/topic-name.ts';
import { vhostOfNamespace } from '../../../support/pulsar-names.ts';
import { ownListeners } from '../../shared/discovery.ts';
import type { CommandBody, NewBody } from '../codec/commands.ts';
import { prepareFirstUse } from '../topics/first-use.ts';
import { COORDINATORS_TOPIC, findOtherNode, pulsarListener, urlOf } from '../topics/lookup.ts';
import type { Client } from './client.ts';

const CONNECT_HERE = 1;
const [PERSISTENT, NON_PERSISTENT] = [0, 1];

export async function describePartitions(
  client: Client,
  request: CommandBody<'partitions'>,
): Promise<NewBody<'partitionsAnswer'>> {
  if (request.topic === COORDINATORS_TOPIC) return { partitions: 1, hasFailed: false };
  const name = client.topicName(request.topic);
  const topics = client.isYetToBeMade(name.vhost) ? undefined : client.authorize(name).vhost.topics;
  if (topics !== undefined && request.mayCreate !== false)
    await prepareFirstUse(client.session(name.vhost), name, actorOf(client.connection));
  const partitions = topics?.partitionsOf(name) ?? 0;
  if (request.mayCreate === false && partitions === 0 && topics?.streamOf(name) === undefined)
    throw noSuchTopic(name);
  return { partitions, hasFailed: false };
}

/**
 * Points at the topic's node. On a standalone broker that advertises no host, the client stays on the address that
 * it dialled, which works behind port mapping too.
 */
export async function lookUp(
  client: Client,
  request: CommandBody<'lookup'>,
): Promise<NewBody<'lookupAnswer'>> {
  const { broker, transport, settings } = client.connection;
  const { advertisedHost } = settings;
  const other = await findOtherNode(broker, client.topicName(request.topic));
  const listeners = other ?? ownListeners(broker, advertisedHost, transport.host, 'pulsar');
  return {
    url: urlOf('pulsar', pulsarListener(listeners, false)),
    tlsUrl: urlOf('pulsar+ssl', pulsarListener(listeners, true)),
    outcome: CONNECT_HERE,
    isAuthoritative: true,
    keepsServiceUrl: advertisedHost === undefined && !broker.cluster.isShared,
  };
}

export function listTopics(
  client: Client,
  { namespace, mode = PERSISTENT }: CommandBody<'topics'>,
): NewBody<'topicsAnswer'> {
  const vhost = vhostOfNamespace(namespace);
  const names = client.isYetToBeMade(vhost) ? [] : client.session(vhost).vhost.topics.list();
  const wanted = names.filter((name) => mode !== (name.isPersistent ? NON_PERSISTENT : PERSISTENT));
  return { topics: wanted.map(String), isFiltered: false, hasChanged: true };
}
