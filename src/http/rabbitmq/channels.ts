import { type ChannelInfo, type Connection, nameOf } from '../../broker/connections.ts';
import { found } from '../errors.ts';
import { type Api, show } from './api.ts';
import { connectionNamed, connectionsIn, vhostOf } from './connections.ts';
import { channelName, describeConsumer } from './consumers.ts';
import { NODE } from './identity.ts';
import type { Row } from './listing.ts';

export function addChannelRoutes(api: Api): void {
  const { routes, broker } = api;
  routes
    .on('GET', ['/channels', '/vhosts/:vhost/channels'], (c) => api.pages(c, rowsIn(connectionsIn(api, c))))
    .get('/connections/:name/channels', (c) =>
      api.list(c, rowsIn([connectionNamed(broker, c, c.req.param('name'))])),
    )
    .get('/channels/:name', (c) => {
      const name = c.req.param('name');
      const connection = connectionNamed(broker, c, name.replace(/ \(\d+\)$/, ''));
      const { channels, state } = connection.describe();
      const channel = found(channels.find((each) => channelName(connection, each) === name));
      const consumers = channel.consumers.map((each) =>
        describeConsumer(vhostOf(connection), connection, channel, each),
      );
      return show(c, { ...describeChannel(connection, channel, state), consumer_details: consumers });
    });
}

function* rowsIn(connections: readonly Connection[]): Generator<Row> {
  for (const connection of connections) {
    const { channels, state } = connection.describe();
    for (const channel of channels.filter(({ number }) => number > 0)) {
      const view = (): object => describeChannel(connection, channel, state);
      yield { group: vhostOf(connection), name: channelName(connection, channel), view };
    }
  }
}

function describeChannel(connection: Connection, channel: ChannelInfo, state: string): object {
  const { peerHost, peerPort } = connection.transport;
  return {
    name: channelName(connection, channel),
    number: channel.number,
    node: NODE,
    user: connection.user,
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
    connection_details: { name: nameOf(connection), peer_host: peerHost, peer_port: peerPort },
  };
}
