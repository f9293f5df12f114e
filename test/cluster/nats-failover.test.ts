// These lean on the insides of the NATS client, so they are what tells whether a new version of it will do.
import assert from 'node:assert/strict';
import { Socket } from 'node:net';
import { after, test } from 'node:test';
import { connectToServer, serversOf } from '../../src/cluster/jetstream/client-internals.ts';
import { connectToNats } from '../../src/cluster/jetstream/nats.ts';
import { SILENT } from '../../src/support/logger.ts';
import { until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { newWaiters } from '../support/jetstream.ts';

const { machines, natsUrls } = await startNats({ after });
const [a, b, c] = machines;

async function connect(t) {
  const reporting = { logger: SILENT, onFailure: assert.ifError };
  const connection = await connectToNats({ nats: natsUrls }, 'test', newWaiters(), reporting);
  t.after(() => connection.close());
  return connection;
}

const reaches = (connection, { name }) => until(() => connection.info?.server_name === name, 20_000);

test('the client has the private fields that client-internals.ts uses', async (t) => {
  const { transport, options, servers } = (await connect(t)).protocol;
  assert.ok(transport.socket instanceof Socket);
  assert.equal(options.servers.length, machines.length);
  assert.deepEqual([typeof servers.clear, typeof servers.addServer], ['function', 'function']);
});

test('servers that offer no TLS are refused when it is asked for', async () => {
  const nats = natsUrls.map((url) => url.replace('nats:', 'tls:'));
  await assert.rejects(
    connectToNats({ nats }, 'test', newWaiters(), { logger: SILENT }),
    /does not offer TLS/,
  );
});

test('each server can be reached beside the one in use', async (t) => {
  const connection = await connect(t);
  const others = await Promise.all(
    serversOf(connection).map((server) => connectToServer(connection, server)),
  );
  const names = others.map(({ info }) => info.server_name);
  await Promise.all(others.map((other) => other.close()));
  assert.deepEqual(names, ['a', 'b', 'c']);
});

test('a frozen server is left even when it holds up writes', async (t) => {
  const connection = await connect(t);
  a.nats.freeze();
  try {
    for (let count = 0; count < 64; count++) connection.publish('nobody', Buffer.alloc(512 << 10));
    await reaches(connection, b);
  } finally {
    a.nats.thaw();
  }
});

test('a server that was down at the start is used when the others are lost', async (t) => {
  await a.nats.kill();
  const connection = await connect(t);
  await a.nats.start();
  await Promise.all([b.nats.kill(), c.nats.kill()]);
  await reaches(connection, a);
});
