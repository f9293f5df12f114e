import { dropHeld, listHeld, replayHeld } from '../../src/broker/held/requests.ts';
import { rebind } from '../../src/broker/narrowing/rebind.ts';
import { undoRebind } from '../../src/broker/narrowing/undo.ts';
import { gatherCensus } from '../../src/insight/cluster-census.ts';
// A broker with a topic exchange `events`, and a clock that the test can move ahead.
import { examineFor } from '../../src/insight/doctor/doctor.ts';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { bodies, connect, drain, openChannel, publish, range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const numbered = (prefix, count) => range(count, (index) => `${prefix}${index}`);

const ignore = () => {};

export async function openScene(t, settings = {}, parts = {}) {
  const clock = new ManualClock();
  let server;

  async function start() {
    server = await Server.start({ ...embeddedDefaults(), ...settings }, { clock, ...parts });
    const { broker } = server;
    Object.assign(scene, {
      broker,
      httpUrl: server.httpUrl,
      vhost: broker.vhosts.get('/'),
      session: broker.openSession(broker.logins.resume({ user: 'guest', method: 'password' }), '/'),
    });
    scene.channel = await scene.connect();
    await scene.channel.assertExchange('events', 'topic');
  }

  const scene = {
    clock,

    /** A channel on a connection of its own, which `hangUp` closes. */
    async connect(name) {
      const clientProperties = name === undefined ? {} : { connection_name: name };
      const connection = await connect(t, `${server.amqpUrl}?heartbeat=0`, { clientProperties });
      return Object.assign(await openChannel(connection), { hangUp: () => connection.close() });
    },

    async restart() {
      await server.close();
      await start();
    },

    async pass(ms) {
      clock.advance(ms);
      await clock.settle();
    },

    /** A durable queue that is bound to `events`. */
    async service(name, keys = ['#'], args = {}) {
      await scene.channel.assertQueue(name, { arguments: args });
      for (const key of keys) await scene.channel.bindQueue(name, 'events', key);
    },

    /** A session of a new user with these permissions. */
    user(name, permission) {
      scene.broker.users.set({ ...scene.broker.users.get('guest'), name, tags: [] });
      scene.vhost.permissions.set(name, { configure: '', write: '', read: '', ...permission });
      return scene.broker.openSession(scene.broker.logins.resume({ user: name, method: 'password' }), '/');
    },

    send: (key, contents, options) => publish(scene.channel, 'events', key, contents, options),
    remaining: async (queue) => bodies(await drain(scene.channel, queue)),
    depth: async (queue) => (await scene.channel.checkQueue(queue)).messageCount,
    keysOf: (queue) => Array.from(scene.vhost.queues.get(queue).incoming, ({ key }) => String(key)).sort(),
    rows: (window = 'minute') => scene.vhost.exchanges.get('events').census.rows(window, clock.now()),

    /** As lines of reason, key and count. */
    held: async (filter = {}, session = scene.session) =>
      (await listHeld(session, filter))
        .map((row) => `${row.reason} ${row.routingKey} ${row.messages}`)
        .sort(),
    replay: (filter = {}, session = scene.session) => replayHeld(session, filter, ignore),
    drop: (filter = {}, session = scene.session) => dropHeld(session, filter),

    rebind: (queue, patterns, { session = scene.session, progress = ignore, ...options } = {}) =>
      rebind(
        scene.broker,
        session,
        { queue, exchange: 'events', patterns, ...options },
        (exchange) => gatherCensus(scene.broker, scene.vhost, exchange, 'hour', 'day'),
        progress,
      ),
    undo: (queue, session = scene.session) => undoRebind(session, { queue, exchange: 'events' }, ignore),

    findings: (session = scene.session) => examineFor(scene.broker, session),
    /** As lines of kind and subject. */
    doctor: async (session) =>
      (await scene.findings(session)).map(({ kind, subject }) => `${kind} ${subject}`),
  };

  await start();
  t.after(() => server.close());
  return scene;
}
