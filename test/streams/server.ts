// A broker of the test's own, for tests that restart it or look inside it.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { browse } from '../../src/delivery/reading/browse.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { bodies, connect, consume, drain, openChannel, publish } from '../support/amqp.ts';
import { IS_ON_CLUSTER } from '../support/broker.ts';
import { startNats } from '../support/cluster.ts';

const { natsUrls: nats, monitorUrls: natsMonitor } = IS_ON_CLUSTER ? await startNats({ after }) : {};
let clusters = 0;

/** The settings of one broker or, for `npm run test:on-cluster`, of three nodes. */
function nodeSettings(folder) {
  if (nats === undefined) return [{ dataDir: folder }];
  const cluster = `test-${++clusters}`;
  return ['a', 'b', 'c'].map((node) => ({
    nats,
    natsMonitor,
    cluster,
    node,
    dataDir: folder && join(folder, node),
  }));
}

/** With `onDisk` it can be restarted, which gives it a new `channel`. */
export async function openServer(t, { onDisk = false, clock } = {}) {
  const dataDir = onDisk ? await mkdtemp(join(tmpdir(), 'keyway-')) : undefined;
  const nodes = nodeSettings(dataDir);
  let servers, connection;

  /** The client's node goes first, and passes on all that the client has said. */
  async function stop() {
    for (const server of servers) await server.close();
  }

  async function start() {
    servers = await Promise.all(
      nodes.map((settings) => Server.start({ ...embeddedDefaults(), ...settings }, { clock })),
    );
    const [{ broker, amqpUrl, httpUrl }] = servers;
    // This is answered once every journal is open on the node where it will stay.
    if (nats !== undefined) await broker.cluster.control.setDrained('a', false);
    connection = await connect(t, amqpUrl);
    const vhosts = servers.map((server) => server.broker.vhosts.get('/'));
    Object.assign(scene, { url: amqpUrl, httpUrl, vhosts, channel: await openChannel(connection) });
  }

  const scene = {
    /** A round trip, after which the broker has seen all that was sent on the channel. */
    sync: (channel = scene.channel) => channel.checkExchange('amq.direct'),

    async restart(whileStopped = async () => {}) {
      await scene.sync();
      await stop();
      await whileStopped();
      await start();
    },

    declare: (name, type, args = {}) =>
      scene.channel.assertQueue(name, { arguments: { 'x-queue-type': type, ...args } }),

    send: (queue, contents, options) => publish(scene.channel, '', queue, contents, options),

    remaining: async (queue) => bodies(await drain(scene.channel, queue)),

    /** A consumer on a channel of its own. */
    async read(queue, args = {}, { prefetch = 1000, ...options } = {}) {
      const channel = await openChannel(connection);
      await channel.prefetch(prefetch);
      return Object.assign(await consume(channel, queue, { arguments: args, ...options }), { channel });
    },

    /** The queue itself, on whichever node has it. */
    queue: (name) => scene.vhosts.map(({ queues }) => queues.get(name)).find(({ isHere }) => isHere),

    counts: (queue) => scene.queue(queue).counts,

    lag: (queue) => scene.queue(queue).lag(),

    /** The bodies of the held messages. */
    async held() {
      const held = [];
      for (const { log } of scene.vhosts.flatMap((vhost) => [...vhost.held.logs]))
        await browse(log, 0, ({ body }) => held.push(String(body)) > 0);
      return held;
    },
  };

  await start();
  t.after(async () => {
    await stop();
    if (onDisk) await rm(dataDir, { recursive: true });
  });
  return scene;
}
