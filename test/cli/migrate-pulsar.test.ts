// What can go wrong in a migration from Pulsar, with another Keyway as the origin. The differential run has the rest.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { request } from 'node:http';
import { connect, createServer } from 'node:net';
import { test } from 'node:test';
import { PulsarAdmin } from '../../src/tools/cli/migration/pulsar/admin.ts';
import { readTopicState } from '../../src/tools/cli/migration/pulsar/topic-state.ts';
import { until } from '../support/amqp.ts';
import { openBroker } from '../support/broker.ts';
import { batchOf, entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { clientOf, standIn } from './fixture.ts';

async function scene(t, settings) {
  const [origin, here] = [await openBroker(t), await openBroker(t, settings)];
  const [there, client] = [
    await RawPulsar.open(t, origin.pulsarUrl),
    await RawPulsar.open(t, here.pulsarUrl),
  ];
  const migrate = `migrate --yes --pulsar --from ${origin.httpUrl}`;
  return { origin, here, there, client, cli: clientOf(t, here.httpUrl), migrate };
}

async function publish(client, topic, entries) {
  const producer = await client.producer(topic);
  await Promise.all(entries.map((entry) => producer.send(entry)));
  await client.request('closeProducer', { producerId: producer.id });
}

/** Calls the admin API on a topic of `public/default`. */
async function admin({ httpUrl }, method, path, body) {
  const headers = { 'content-type': 'application/json' };
  const url = `${httpUrl}/admin/v2/persistent/public/default/${path}`;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, `${method} ${path}: ${text}`);
  return text && JSON.parse(text);
}

/** A port that passes connections on, and cuts each once `limit` bytes have come back. */
async function cuttingProxy(t, url, limit) {
  const server = createServer((near) => {
    const far = connect(Number(new URL(url).port), '127.0.0.1');
    near.on('error', () => {}).pipe(far.on('error', () => {}));
    near.on('close', () => far.destroy());
    far.on('data', (bytes) => (far.bytesRead > limit ? near.end() : near.write(bytes)));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.after(() => server.close());
  return `pulsar://127.0.0.1:${server.address().port}`;
}

test('a copy that was cut off goes on with no gap and no repeat, and a seek by time finds old messages', async (t) => {
  const { origin, there, client, cli, migrate } = await scene(t);
  const pairs = Array.from({ length: 1000 }, (_, index) => ['key', `${index}`]);
  const times = Array.from({ length: 150 }, (_, index) => 1_000_000 + index);
  await publish(
    there,
    'history',
    times.map((publishTime) => batchOf(pairs, { publishTime })),
  );

  const proxy = await cuttingProxy(t, origin.pulsarUrl, 500_000);
  assert.match(await cli.fails(1, `${migrate} --service-url ${proxy}`), /history: .*closed the connection/);
  const rest = Number(/Copied (\d+) messages/.exec(await cli.ok(`${migrate} --finish`))[1]);
  assert.ok(rest > 0 && rest < 150_000, `the second run copied ${rest}`);
  assert.match(await cli.ok(migrate), /has finished/);

  const all = await client.consumer('history', { permits: 200_000 });
  assert.deepEqual(
    (await all.take(150)).map(({ metadata }) => metadata.publishTime.toNumber()),
    times,
  );
  assert.equal(await all.backlog(), 150_000);
  await client.request('seek', { consumerId: all.id, publishTime: times[137] });
  assert.equal(await (await client.consumer('history', { permits: 0 })).backlog(), 13_000);
});

test('a topic that cannot be copied whole is named, and the migration does not finish', async (t) => {
  const { there, client, cli, migrate } = await scene(t, { maxMessageSize: 2000 });
  await publish(there, 'large', [entryOf('small'), entryOf('x'.repeat(3000)), entryOf('small')]);
  await publish(there, 'mixed', [entryOf('theirs')]);
  assert.match(
    await cli.fails(1, migrate),
    /large: the entry \d+:1 has 3000 bytes: raise Keyway's max-message-size/,
  );

  await publish(client, 'mixed', [entryOf('ours')]);
  const said = await cli.fails(1, `${migrate} --finish`);
  assert.match(said, /mixed: on Keyway it has other messages than the copies/);
  assert.match(said, /2 topics could not be moved/);
});

test('a topic that Keyway has with its own messages stops the migration before any change', async (t) => {
  const { there, client, cli, migrate } = await scene(t);
  await publish(there, 'orders', [entryOf('theirs')]);
  await publish(there, 'other', [entryOf('theirs')]);
  await publish(client, 'orders', [entryOf('ours')]);
  const { stdout } = await cli.exits(1, migrate);
  assert.match(stdout, /in the way: Keyway's own persistent:\/\/public\/default\/orders/);
  const { topics } = await client.request('topics', { namespace: 'public/default' });
  assert.deepEqual(topics, ['persistent://public/default/orders']);
});

/** Leaves a topic only what its subscriptions or its compacted view keep, and waits until that is `count` messages. */
async function trim(broker, topic, count) {
  await admin(broker, 'POST', `${topic}/retention`, { retentionTimeInMinutes: 0, retentionSizeInMB: 0 });
  await until(async () => (await admin(broker, 'GET', `${topic}/internalStats`)).numberOfEntries === count);
}

async function compact(broker, topic) {
  await admin(broker, 'PUT', `${topic}/compaction`);
  await until(async () => (await admin(broker, 'GET', `${topic}/compaction`)).status === 'SUCCESS');
}

test('a key that was deleted between two runs does not come back', async (t) => {
  const { origin, here, there, client, cli, migrate } = await scene(t);
  await publish(there, 'table', [entryOf('old', { key: 'gone' }), entryOf('kept', { key: 'stays' })]);
  await compact(origin, 'table');
  await cli.ok(migrate);
  await publish(there, 'table', [entryOf('', { key: 'gone' }), entryOf('new', { key: 'added' })]);
  await compact(origin, 'table');
  await trim(origin, 'table', 0);

  await cli.ok(`${migrate} --finish`);
  await compact(here, 'table');
  const view = await client.consumer('table', { readsCompacted: true });
  assert.deepEqual(
    (await view.take(2)).flatMap(({ bodies }) => bodies),
    ['kept', 'new'],
  );
});

test('copies that Keyway has let go of stop the migration', async (t) => {
  const { here, there, cli, migrate } = await scene(t);
  await publish(there, 'orders', [entryOf('first'), entryOf('second')]);
  await cli.ok(migrate);
  await admin(here, 'POST', 'orders/subscription/keyway-migration/skip/1');
  await trim(here, 'orders', 1);
  assert.match(await cli.fails(1, `${migrate} --finish`), /orders: .*a policy has removed some/);
});

test('an origin that has begun again with the same ids is not taken for copied', async (t) => {
  const { there, cli, migrate } = await scene(t);
  await publish(there, 'orders', [entryOf('first'), entryOf('second')]);
  await cli.ok(migrate);
  const anew = await openBroker(t);
  await publish(await RawPulsar.open(t, anew.pulsarUrl), 'orders', [entryOf('third')]);
  await cli.ok('clear_global_parameter keyway-migrated:public/default');
  const said = await cli.fails(1, `migrate --yes --pulsar --finish --from ${anew.httpUrl}`);
  assert.match(said, /orders: it ends before its copy does/);
});

test('an interrupted finish goes on only with what was copied', async (t) => {
  const { here, there, cli, migrate } = await scene(t);
  await publish(there, 'orders', [entryOf('first')]);
  const failing = await standIn(t, (incoming, response) => {
    const { method, url, headers } = incoming;
    if (method === 'DELETE') return response.writeHead(500).end();
    const pass = (answer) => answer.pipe(response.writeHead(answer.statusCode, answer.headers));
    incoming.pipe(request(here.httpUrl + url, { method, headers }, pass));
  });
  assert.match(await clientOf(t, failing).fails(1, `${migrate} --finish`), /keyway-migration/);
  assert.match(await cli.fails(1, migrate), /has had its last copy: run this with --finish/);

  await publish(there, 'orders', [entryOf('after going back')]);
  assert.match(await cli.fails(1, `${migrate} --finish`), /has changed on Pulsar since its last copy/);
  assert.match(await cli.ok(`${migrate} --finish --force`), /has finished/);
});

test('a cluster that replicates into a topic counts as its client', async () => {
  const replication = { east: { inboundConnection: '/192.0.2.1:4000' }, west: {} };
  const stats = { publishers: [], subscriptions: {}, replication };
  const get = async (path) => (path.endsWith('/stats') ? stats : { cursors: {} });
  const { activity } = await readTopicState({ get }, 'persistent://public/default/orders');
  assert.deepEqual(activity, ["geo-replication from 'east'"]);
});

test("deduplication's sequence ids move, from the origin's snapshot and from the entries after it", async (t) => {
  const { origin, here, there, client, cli } = await scene(t);
  await admin(origin, 'PUT', 'orders');
  await admin(origin, 'POST', 'orders/deduplicationEnabled', true);
  const till = await there.producer('orders', { name: 'till' });
  const { messageId } = await till.send(entryOf('a', { producerName: 'till', sequenceId: 5 }), 5);
  await till.send(entryOf('b', { producerName: 'till', sequenceId: 9 }), 9);
  await there.request('closeProducer', { producerId: till.id });
  const position = `${messageId.ledger}:${messageId.entry}`;
  const snapshot = `"pulsar.dedup":{"markDeletePosition":"${position}","properties":{"till":5,"gone":9007199254740993}}`;
  const pulsar = await standIn(t, async ({ url }, response) => {
    const answer = await fetch(origin.httpUrl + url);
    const text = (await answer.text()).replace('"cursors":{}', `"cursors":{${snapshot}}`);
    response.writeHead(answer.status, { 'content-type': 'application/json' }).end(text);
  });
  await cli.ok(`migrate --yes --pulsar --from ${pulsar} --finish`);
  await admin(here, 'POST', 'orders/lastSequenceIds', [{ producerName: 'till', sequenceId: '1' }]);
  const lastOf = async (name, producerId) =>
    String((await client.request('producer', { topic: 'orders', name, producerId })).lastSequenceId);
  assert.deepEqual([await lastOf('till', 1), await lastOf('gone', 2)], ['9', '9007199254740993']);
});

test('a login that was given for HTTPS goes to a port without TLS only if that port is named', async (t) => {
  const { pulsarUrl, httpUrl } = await openBroker(t);
  t.mock.method(globalThis, 'fetch', async () => Response.json({ brokerUrl: pulsarUrl }));
  const authorization = `Basic ${btoa('guest:guest')}`;
  const endpoint = { base: httpUrl.replace('http:', 'https:'), authorization, timeoutSeconds: 60 };
  const reach = (serviceUrl) =>
    new PulsarAdmin(endpoint, serviceUrl).connected('persistent://public/default/t', async () => 'connected');
  await assert.rejects(reach(), /unencrypted.*--service-url/);
  assert.equal(await reach(new URL(pulsarUrl)), 'connected');
});
