// A broker of the test's own, for tests that restart it or look inside it.
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { browse } from '../../src/delivery/browse.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { bodies, connect, consume, drain, openChannel, publish } from '../support/amqp.ts';

/** With `onDisk` it can be restarted, which gives it a new `channel`. */
export async function openServer(t, { onDisk = false } = {}) {
  const dataDir = onDisk ? await mkdtemp(join(tmpdir(), 'keyway-')) : undefined;
  let server, connection;

  async function start() {
    server = await Server.start({ ...embeddedDefaults(), dataDir });
    connection = await connect(t, server.amqpUrl);
    const vhost = server.broker.vhosts.get('/');
    Object.assign(scene, { url: server.amqpUrl, vhost, channel: await openChannel(connection) });
  }

  const scene = {
    /** A round trip, after which the broker has seen all that was sent on the channel. */
    sync: (channel = scene.channel) => channel.checkExchange('amq.direct'),

    async restart(whileStopped = async () => {}) {
      await scene.sync();
      await server.close();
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

    counts: (queue) => scene.vhost.queues.get(queue).counts,

    lag: (queue) => scene.vhost.queues.get(queue).lag(),

    /** The bodies of the held messages. */
    async held() {
      const held = [];
      for (const { log } of scene.vhost.held.bins)
        await browse(log, 0, ({ body }) => held.push(String(body)) > 0);
      return held;
    },
  };

  await start();
  t.after(async () => {
    await server.close();
    if (onDisk) await rm(dataDir, { recursive: true });
  });
  return scene;
}
