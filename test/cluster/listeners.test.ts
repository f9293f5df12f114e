// Nodes whose listeners differ.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { range, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { startNats } from '../support/cluster.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';

const FILES = tlsSettings({ after }, newAuthority());
const OWN_SETTINGS = [
  { pulsarPort: 'off' },
  { ...FILES, pulsarPort: '127.0.0.2:0', pulsarTlsPort: '127.0.0.3:0', amqpPort: 'off', httpPort: 'off' },
  {},
];

let servers = [];
after(() => Promise.all(servers.map((server) => server.close())));
const { machines, natsUrls: nats, monitorUrls: natsMonitor } = await startNats({ after });
servers = await Promise.all(
  machines.map(({ name: node, dataDir }, index) =>
    Server.start({ ...embeddedDefaults(), nats, natsMonitor, node, dataDir, ...OWN_SETTINGS[index] }),
  ),
);
const [a, b, c] = servers;
const { cluster } = c.broker;
await until(() => cluster.nodes.filter(({ addresses }) => addresses).length === 2);

const topicOn = (node) =>
  range(100, (index) => `t${index}`).find((name) => cluster.chooseNode(name) === node);
const get = async (path) =>
  (await fetch(c.httpUrl + path, { headers: { authorization: `Basic ${btoa('guest:guest')}` } })).json();

test("a lookup names the listeners of the topic's node, or says that it has none", async (t) => {
  const client = await RawPulsar.open(t, c.pulsarUrl);
  const { url, tlsUrl } = await client.request('lookup', { topic: topicOn('b') });
  assert.deepEqual([url, tlsUrl], [b.pulsarUrl, b.pulsarTlsUrl]);
  assert.deepEqual(await get(`/lookup/v2/topic/persistent/public/default/${topicOn('b')}`), {
    brokerUrl: b.pulsarUrl,
    brokerUrlTls: b.pulsarTlsUrl,
  });
  await assert.rejects(client.request('lookup', { topic: topicOn('a') }), /has its Pulsar ports off/);
  assert.deepEqual(
    await get('/admin/v2/brokers'),
    [a, c].map(({ httpUrl }) => new URL(httpUrl).host),
  );
});

test('a node with no HTTP port still answers the other nodes', async () => {
  const { listeners } = await get('/api/overview');
  assert.deepEqual(
    listeners.filter(({ node }) => node === 'b').map((each) => `${each.protocol} ${each.ip_address}`),
    ['pulsar 127.0.0.2', 'pulsar/ssl 127.0.0.3'],
  );
});
