// Most of the nodes are on a minority of the NATS servers: a and b use server a, whose routes are cut.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { describe, test } from 'node:test';
import { clientOf } from '../http/management.ts';
import { bodies, connect, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { startCuttableCluster } from '../support/nats-routes.ts';

const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
const SENT = range(20, String);
const PATIENCE_MS = 60_000;

/** Node a has a classic queue on the fanout exchange, so it can confirm without JetStream. Node c made the last edit. */
async function prepare(t, servers) {
  const { cluster, ...routes } = await startCuttableCluster(t, servers);
  const [a, b, c] = await Promise.all(
    cluster.machines.map(async (machine) => {
      const connection = await connect(t, machine.amqpUrl);
      return { ...machine, connection, channel: await openChannel(connection) };
    }),
  );
  await a.channel.assertQueue('near');
  await a.channel.bindQueue('near', 'amq.fanout', '');
  await c.channel.assertExchange('last-edit', 'direct');
  return { a, b, c, ...routes };
}

async function runningNodes({ httpUrl }): Promise<string[]> {
  const nodes = await clientOf({ url: httpUrl }, 'guest:guest').get('/nodes');
  return nodes.filter(({ running }) => running).map(({ name }) => name.replace(/.*@/, ''));
}

/** False too while the node's ports are closed. */
function isServing({ httpUrl }): Promise<boolean> {
  const api = clientOf({ url: httpUrl }, 'guest:guest');
  return api.get('/health/checks/ready-to-serve-clients').then(
    ({ status }) => status === 'ok',
    () => false,
  );
}

describe('a NATS server with two of the three nodes is cut off', { concurrency: true }, () => {
  test('nodes that have no other server confirm nothing once the third has given them up', async (t) => {
    const { a, c, cutOff, mend } = await prepare(t, { a: ['a'], b: ['a'], c: ['b', 'c'] });
    const givenUp = new Set<string>();
    c.node.on('line', (line) => /giving up a node/.test(line) && givenUp.add(JSON.parse(line).node));
    cutOff('a');
    try {
      await until(() => givenUp.size === 2, PATIENCE_MS);
      // Node c has no lease until the others are gone. If that takes over 15 s, it closes its clients and joins afresh.
      await until(() => isServing(c), PATIENCE_MS);
      const channel = await openChannel(await connect(t, c.amqpUrl));
      await channel.assertQueue('new', QUORUM);
      await channel.bindQueue('new', 'amq.fanout', '');
      const outcome = await Promise.race([
        publish(a.channel, 'amq.fanout', '', SENT).then(() => 'confirmed'),
        once(a.connection, 'blocked').then(() => 'blocked'),
      ]).catch(() => 'closed');
      assert.notEqual(outcome, 'confirmed');
      await publish(channel, '', 'new', ['served']);
      assert.deepEqual(bodies(await drain(channel, 'new')), ['served']);
    } finally {
      mend();
    }
  });

  test('nodes that know of other servers move there and back, and lose neither a client nor a message', async (t) => {
    const servers = { a: ['a', 'b', 'c'], b: ['a', 'c', 'b'], c: ['b', 'c', 'a'] };
    const { a, c, cutOff, mend } = await prepare(t, servers);
    const moves: string[] = [];
    a.node.on(
      'line',
      (line) => /connected to a NATS server/.test(line) && moves.push(JSON.parse(line).server),
    );
    cutOff('a');
    await c.channel.assertQueue('new', QUORUM);
    await c.channel.bindQueue('new', 'amq.fanout', '');
    await publish(a.channel, 'amq.fanout', '', SENT);
    assert.deepEqual(bodies(await drain(c.channel, 'new')), SENT);
    const home = new URL(a.natsUrl).host;
    assert.ok(moves.length > 0 && !moves.includes(home), moves.join());
    mend();
    await until(() => moves.includes(home), PATIENCE_MS);
    await publish(a.channel, 'amq.fanout', '', SENT);
    assert.deepEqual(bodies(await drain(c.channel, 'new')), SENT);
    assert.deepEqual(await runningNodes(c), ['a', 'b', 'c']);
    assert.equal(moves.indexOf(home), moves.length - 1);
  });
});
