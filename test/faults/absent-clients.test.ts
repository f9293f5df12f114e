// Clients that stop reading, or vanish without a word, behind a relay that stops passing bytes.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { ServerResponse } from 'node:http';
import { connect, createServer } from 'node:net';
import { test } from 'node:test';
import { bodies, consume, publish, range, until } from '../support/amqp.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { Clients, startRig, STREAM } from './rig.ts';

/** Far more than the kernel's buffers take. */
const [COUNT, BODY] = [300, 'x'.repeat(100_000)];

class Relay {
  #pairs = [];

  static async to(t, rig) {
    const relay = new Relay();
    const urls = {};
    for (const door of ['amqpUrl', 'pulsarUrl']) {
      const url = new URL(rig[door]);
      const { port } = url;
      const server = createServer((near) => relay.#join(near, connect(Number(port), '127.0.0.1')));
      await once(server.listen(0, '127.0.0.1'), 'listening');
      t.after(() => (server.close(), relay.reset()));
      urls[door] = Object.assign(url, { port: server.address().port }).href;
    }
    relay.clients = new Clients(t, urls);
    return relay;
  }

  stopReading() {
    for (const [near, far] of this.#pairs) far.unpipe(near).pause();
  }

  vanish() {
    this.stopReading();
    for (const [near, far] of this.#pairs) near.unpipe(far).resume();
  }

  reset() {
    for (const socket of this.#pairs.splice(0).flat()) if (!socket.destroyed) socket.resetAndDestroy();
  }

  #join(near, far) {
    this.#pairs.push([near, far]);
    for (const socket of [near, far]) socket.on('error', () => {});
    near.pipe(far).pipe(near);
  }
}

const connections = async (rig) => (await rig.http('GET', 'connections')).length;

/** Each attaches a consumer that would take any number of messages, and shares them with the others. */
const CONSUMERS = {
  async AMQP(clients) {
    const channel = await clients.channel();
    await channel.prefetch(60_000);
    const { messages } = await consume(channel, 'events', { arguments: { 'x-subscription': 'sub' } });
    return () => messages.length;
  },
  async Pulsar(clients) {
    const consumer = await (await clients.pulsar()).consumer('events', { type: 'Shared', permits: 60_000 });
    return () => consumer.waiting().length;
  },
};

for (const [protocol, attach] of Object.entries(CONSUMERS)) {
  async function withStalledConsumer(t) {
    const rig = await startRig(t);
    const channel = await rig.channel();
    await channel.assertQueue('events', STREAM);
    const relay = await Relay.to(t, rig);
    await attach(relay.clients);
    relay.stopReading();
    await publish(
      channel,
      '',
      'events',
      range(COUNT, () => BODY),
    );
    return { rig, relay };
  }

  test(`${protocol}: a consumer that stops reading is sent little, which goes to another when it is gone`, async (t) => {
    const { rig, relay } = await withStalledConsumer(t);
    const received = await attach(rig);
    await until(() => received() > COUNT / 2);
    assert.ok(received() < COUNT);
    relay.reset();
    await until(() => received() === COUNT);
  });

  test(`${protocol}: a consumer that stops reading does not keep the broker from stopping`, async (t) => {
    const { rig } = await withStalledConsumer(t);
    await rig.stop();
    await assert.rejects(rig.channel(), { code: 'ECONNREFUSED' });
  });
}

test('AMQP: a client that vanishes loses its messages and its exclusive queue', async (t) => {
  const rig = await startRig(t);
  const relay = await Relay.to(t, rig);
  const gone = await (await relay.clients.connection('/', '?heartbeat=1')).createChannel();
  await gone.assertQueue('own', { exclusive: true });
  await gone.assertQueue('orders');
  const channel = await rig.channel();
  await publish(channel, '', 'orders', ['one']);
  await gone.get('orders');
  relay.vanish();
  assert.deepEqual(bodies(await (await consume(channel, 'orders')).take(1)), ['one']);
  assert.equal(await rig.http('GET', 'queues/%2F/own'), undefined);
});

test("Pulsar: a client that vanishes loses its messages, its subscription and its producer's name", async (t) => {
  const { setInterval } = globalThis;
  const hurry = t.mock.method(globalThis, 'setInterval', (task, ms) => setInterval(task, ms / 50));
  const rig = await startRig(t);
  const relay = await Relay.to(t, rig);
  const gone = await relay.clients.pulsar();
  hurry.mock.restore();
  const [producer, consumer] = [await gone.producer('t', { name: 'p' }), await gone.consumer('t')];
  await producer.send(entryOf('one'));
  await consumer.take(1);
  relay.vanish();
  await until(async () => (await connections(rig)) === 0);
  const client = await rig.pulsar();
  await client.producer('t', { name: 'p' });
  assert.deepEqual((await (await client.consumer('t')).take(1))[0].bodies, ['one']);
});

test('HTTP: a client that stops reading is dropped, and one that waits for an answer is not', async (t) => {
  const rig = await startRig(t);
  const channel = await rig.channel();
  await channel.assertQueue('orders');
  await publish(
    channel,
    '',
    'orders',
    range(COUNT / 2, () => BODY),
  );
  const answers = [];
  t.mock.method(ServerResponse.prototype, 'setTimeout', function (ms, onTimeout) {
    answers.push(this.on('timeout', onTimeout));
    this.socket.setTimeout(ms / 1500);
  });
  const path = 'keyway/queues/%2F/orders/messages';
  const stalled = connect(Number(new URL(rig.httpUrl).port), '127.0.0.1').pause();
  t.after(() => stalled.destroy());
  stalled.write(
    `GET /api/${path}?count=1000 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic ${btoa('guest:guest')}\r\n\r\n`,
  );
  await until(() => answers.at(0)?.destroyed);
  assert.deepEqual((await rig.http('GET', `${path}?from=next&wait=1`)).messages, []);
});
