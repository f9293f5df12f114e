// Brokers to join, and what comes between them.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { openApi } from '../http/management.ts';
import { range, until } from '../support/amqp.ts';

export const numbers = (count, first = 0) => range(count, (index) => String(first + index));

export const depthOf = async (channel, queue) => (await channel.checkQueue(queue)).messageCount;
export const untilDepth = (channel, queue, count) =>
  until(async () => (await depthOf(channel, queue)) === count, 30_000);

/** A broker in memory, unless the settings say otherwise, with a channel and ways to make links and watch them. */
export async function openBroker(t, settings, parts) {
  const scene = await openApi(t, settings, parts);
  const { api, server } = scene;
  const set = async (path, body) => {
    const answer = await api.send('PUT', path, body);
    assert.ok(answer.status < 300, JSON.stringify(answer.body));
  };
  const untilStatus = (path) => (isReached) =>
    until(async () => (await api.get(path)).find(isReached), 30_000);
  return {
    ...scene,
    url: server.amqpUrl,
    vhost: server.broker.vhosts.get('/'),
    openChannel: scene.channel,
    channel: settings?.tlsCert ? undefined : await scene.channel(),
    shovel: (value, name = 's') =>
      set(`/parameters/shovel/%2F/${name}`, {
        value: { 'src-uri': 'amqp://', 'dest-uri': 'amqp://', ...value },
      }),
    upstream: (name, value) => set(`/parameters/federation-upstream/%2F/${name}`, { value }),
    policy: (pattern, definition, rest) => set('/policies/%2F/p', { pattern, definition, ...rest }),
    untilShovel: untilStatus('/shovels'),
    untilLink: untilStatus('/federation-links'),
    findings: async () => (await api.get('/keyway/doctor/%2F')).filter(({ kind }) => kind === 'link'),
  };
}

export const isRunning = ({ state }) => state === 'running';

/** A way to a broker that can be cut, slowed, or made to swallow what the broker says. */
export async function openCable(t, url) {
  const target = new URL(url);
  const sockets = new Set();
  const cable = {
    isSilent: false,
    /** Sees what the broker says, and may drop some of it. */
    filter: (bytes) => bytes,
    delayMs: 0,
    cut: () => sockets.forEach((socket) => socket.destroy()),
  };
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ port: Number(target.port), host: '127.0.0.1', noDelay: true });
    near.pipe(far).on('data', (bytes) => {
      if (!cable.isSilent) near.write(cable.filter(bytes));
      if (cable.delayMs > 0) setTimeout(() => far.resume(), cable.delayMs, far.pause());
    });
    for (const socket of [near, far]) {
      sockets.add(socket.on('error', () => {}));
      socket.on('close', () => [near, far].forEach((each) => sockets.delete(each.destroy())));
    }
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => (server.close(), cable.cut()));
  return Object.assign(cable, { url: url.replace(`:${target.port}`, `:${server.address().port}`) });
}
