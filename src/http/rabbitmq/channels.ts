import type { Context } from 'hono';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import type { ChannelInfo, Connection } from '../../broker/connections.ts';
import type { Env } from '../context.ts';
import { found } from '../errors.ts';
import { type ManagementApi, show } from './api.ts';
import {
  type ConnectionFilter,
  connectionDetailsOf,
  matchingConnections,
  ownerFilter,
  vhostOf,
  visibleConnections,
} from './connections.ts';
import { channelName, describeConsumer } from './consumers.ts';
import { ClusterListing } from './lists/cluster-listing.ts';
import type { Row } from './lists/listing.ts';

export function addChannelRoutes({ routes, broker, connectionNamed }: ManagementApi): void {
  const { node } = broker.cluster;
  const all = new ClusterListing(broker, 'channels', (filter: ConnectionFilter) =>
    rowsIn(node, matchingConnections(broker, filter)),
  );
  const describe = new ClusterQuery('channel', (_, [filter, name]: [ConnectionFilter, string]) =>
    matchingConnections(broker, filter).flatMap((connection) => {
      const { channels, state } = connection.describe();
      const channel = channels.find((each) => channelName(connection, each) === name);
      if (channel === undefined) return [];
      const consumers = channel.consumers.map((each) =>
        describeConsumer(node, vhostOf(connection), connection, channel, each),
      );
      return { ...describeChannel(node, connection, channel, state), consumer_details: consumers };
    }),
  ).answerOn(broker);
  const named = async (c: Context<Env>, name: string): Promise<ConnectionFilter> => {
    await connectionNamed(c, name);
    return { name, user: ownerFilter(c, 'monitoring') };
  };
  routes
    .on('GET', ['/channels', '/vhosts/:vhost/channels'], (c) => all.pages(c, visibleConnections(c)))
    .get('/connections/:name/channels', async (c) => all.list(c, await named(c, c.req.param('name'))))
    .get('/channels/:name', async (c) => {
      const name = c.req.param('name');
      const connection = await named(c, name.replace(/ \(\d+\)$/, ''));
      return show(c, found((await describe([connection, name])).flat().at(0)));
    });
}

function* rowsIn(node: string, connections: readonly Connection[]): Generator<Row> {
  for (const connection of connections) {
    const { channels, state } = connection.describe();
    for (const channel of channels.filter(({ number }) => number > 0)) {
      const view = (): object => describeChannel(node, connection, channel, state);
      yield { group: vhostOf(connection), name: channelName(connection, channel), view };
    }
  }
}

function describeChannel(node: string, connection: Connection, channel: ChannelInfo, state: string): object {
  return {
    name: channelName(connection, channel),
    number: channel.number,
    node,
    user: connection.principal.name,
    user_who_performed_action: connection.principal.name,
    vhost: vhostOf(connection),
    state: state === 'blocked' ? 'flow' : 'running',
    confirm: channel.isConfirming,
    transactional: channel.isTransactional,
    consumer_count: channel.consumers.length,
    prefetch_count: channel.prefetch,
    global_prefetch_count: channel.sharedPrefetch,
    messages_unacknowledged: channel.unacked,
    messages_unconfirmed: channel.unconfirmed,
    messages_uncommitted: channel.uncommitted,
    acks_uncommitted: channel.uncommittedAcks,
    connection_details: connectionDetailsOf(connection),
  };
}
