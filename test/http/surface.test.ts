// Compares every route and field of the management API with a record of RabbitMQ 4.3's.
//
// To record again, start a fresh RabbitMQ with the management plugins for streams, shovels and federation, and run:
//
//   RECORD_FROM='amqp://guest:guest@127.0.0.1:5672 http://127.0.0.1:15672 rabbitmq-stream://127.0.0.1:5552' \
//     node scripts/test.js http/surface
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Worker } from 'node:worker_threads';
import { startBroker } from '../../src/index.ts';
import { entriesOf } from '../audit/scene.ts';
import { publish, until } from '../support/amqp.ts';
import { Site } from '../support/site.ts';
import { assertHas, clientOf, openApi, QUORUM } from './management.ts';
import { OMITTED_FIELDS, OMITTED_ROUTES } from './surface/omissions.ts';
import { survey } from './surface/survey.ts';

const RECORD = 'test/http/fixtures/rabbitmq-4.3-api.json';
/** RabbitMQ collects its statistics every five seconds, and needs two rounds for a rate. */
const STATISTICS_MS = 12_000;

if (process.env.RECORD_FROM !== undefined) {
  const [amqpUrl, httpUrl, streamUrl] = process.env.RECORD_FROM.split(' ');
  const recorded = await survey({ after }, { amqpUrl, httpUrl, streamUrl }, () => sleep(STATISTICS_MS));
  writeFileSync(RECORD, `${JSON.stringify(recorded, undefined, 2)}\n`);
}

const theirs = JSON.parse(readFileSync(RECORD, 'utf8'));
const dataDir = mkdtempSync(join(tmpdir(), 'keyway-surface-'));
const broker = await startBroker({ streamPort: 0, dataDir });
const ours = await survey({ after }, broker);
after(() => broker.close().finally(() => rmSync(dataDir, { recursive: true })));
const api = clientOf({ url: broker.httpUrl }, 'guest:guest');

const wordsOf = (text) => text.split(' ').filter(Boolean);

/** Every gap must have a reason, and every reason a gap. */
function assertExplained(gaps, omissions) {
  const unexplained = gaps.filter((gap) => !omissions.some(([pattern]) => pattern.test(gap)));
  assert.deepEqual(unexplained, []);
  const stale = omissions.filter(([pattern]) => !gaps.some((gap) => pattern.test(gap)));
  assert.deepEqual(stale, []);
}

test('each route of RabbitMQ is served, or left out for a stated reason', () => {
  assert.deepEqual(Object.keys(theirs), Object.keys(ours), 'the record is of another list of routes');
  const gaps = Object.entries(theirs).flatMap(([route, { methods, status }]) =>
    wordsOf(methods)
      .filter((method) =>
        method === 'GET'
          ? status === 200 && ours[route].status !== 200
          : !ours[route].methods.includes(method),
      )
      .map((method) => `${method} ${route}`),
  );
  assertExplained(gaps, OMITTED_ROUTES);
});

test('each field of RabbitMQ is given with the same type, or left out for a stated reason', () => {
  const gaps = Object.entries(theirs).flatMap(([route, { fields }]) => {
    if (ours[route].status !== 200) return [];
    const own = wordsOf(ours[route].fields);
    const pathOf = (field) => field.slice(0, field.lastIndexOf(':'));
    const missing = wordsOf(fields).filter((field) => !own.some((each) => each.startsWith(field)));
    // A missing object stands for all of its fields.
    const outermost = missing.filter(
      (field) => !missing.some((outer) => field.startsWith(`${pathOf(outer)}.`)),
    );
    return outermost.map((field) => `${route} ${field}`);
  });
  // A queue has `idle_since` only after a round of sampling in which it was idle.
  assertExplained(
    gaps.filter((gap) => !/^queues\S* idle_since:/.test(gap)),
    OMITTED_FIELDS,
  );
});

test("a queue's limits, head and consumers are those in force", async () => {
  const queue = (name) => api.get(`/queues/surface/${name}`);
  assertHas(await queue('quorum'), { delivery_limit: 20, head_message_timestamp: 1_700_000_000 });
  assertHas(await queue('classic'), { delivery_limit: undefined, single_active_consumer_tag: null });
  for (const [name, field] of Object.entries({
    single: 'single_active_consumer_tag',
    exclusive: 'exclusive_consumer_tag',
  })) {
    const fields = await queue(name);
    assertHas(fields, { [field]: fields.consumer_details[0].consumer_tag, head_message_timestamp: null });
  }
  await api.put('/queues/surface/limited', QUORUM);
  for (const [limit, shown, status] of [
    [3, 3, 201],
    [-1, 'unlimited', 204],
  ]) {
    await api.put(
      '/policies/surface/limit',
      { pattern: '^limited$', definition: { 'delivery-limit': limit } },
      status,
    );
    assertHas(await queue('limited?disable_stats=true'), { delivery_limit: shown });
  }
  await api.get('/queues/quorum/surface/classic/status', 400);
});

test("a vhost named 'detailed' keeps its own list of queues", async () => {
  assert.ok((await api.get('/queues/detailed')).length > 0);
  await api.put('/vhosts/detailed', {});
  assert.deepEqual(await api.get('/queues/detailed'), []);
});

test('a hashed password logs in, and the audit trail never has the password', async () => {
  const { ok: hash } = await api.get('/auth/hash_password/cr%C3%A8me%2F1');
  await api.put('/users/hashed', { password_hash: hash, tags: 'management' });
  const user = clientOf({ url: broker.httpUrl }, 'hashed:crème/1');
  await user.get('/whoami');
  await user.get('/auth/hash_password/hunter2', 401);
  await api.post('/auth/hash_password/hunter2', {}, 405);
  const trail = JSON.stringify(await entriesOf(api));
  assert.match(trail, /hash_password/);
  assert.doesNotMatch(trail, /hunter2|me%2F1/);
});

test('a protected vhost cannot be deleted by any route, and an export keeps its protection', async () => {
  const path = '/vhosts/public%2Fkept';
  await api.put(path, {});
  await api.post(`${path}/deletion/protection`, {}, 204);
  await api.put(path, { description: 'changed' }, 204);
  assert.match((await api.delete(path, 412)).reason, /protected from deletion/);
  const byPulsar = await api.send('DELETE', '/../admin/v2/namespaces/public/kept?force=true');
  assert.equal(byPulsar.status, 412);
  assert.match(byPulsar.body.reason, /protected from deletion/);
  const { vhosts } = await api.get('/definitions');
  await api.delete(`${path}/deletion/protection`);
  await api.delete(path);
  await api.post('/definitions', { vhosts }, 204);
  assertHas(await api.get(path), { protected_from_deletion: true });
  await api.delete(path, 412);
});

test("a node's run queue counts the broker's own busy threads", async (t) => {
  const runQueue = async () => (await api.get('/nodes'))[0].run_queue;
  await until(async () => (await runQueue()) === 0);
  const worker = new Worker('for (;;);', { eval: true });
  t.after(() => worker.terminate());
  await once(worker, 'online');
  await until(async () => (await runQueue()) >= 1);
});

test('a node tells its cluster of the pause before it deletes a vhost by either API', async (t) => {
  const { api: own, server } = await openApi(t);
  const excuses = t.mock.method(server.broker.cluster, 'excusePause').mock;
  for (const path of ['/vhosts/public%2Flarge', '/../admin/v2/namespaces/public/large?force=true']) {
    await own.put('/vhosts/public%2Flarge', {});
    await own.put('/queues/public%2Flarge/q', { durable: true });
    excuses.resetCalls();
    await own.delete(path);
    assert.deepEqual(
      excuses.calls.map((call) => call.arguments),
      [[1]],
      path,
    );
  }
});

test('a cluster with a node of the first feature level is given nothing that the node would misread', async (t) => {
  const { api: upgrading, server } = await openApi(t);
  Object.assign(server.broker.cluster, { featureLevel: 1 });
  const value = {
    'src-uri': 'amqp://',
    'src-queue': 'a',
    'dest-uri': 'amqp://',
    'src-delete-after-duration': 60,
  };
  await upgrading.put('/exchanges/%2F/x', { type: 'x-modulus-hash' }, 503);
  await upgrading.put('/parameters/shovel/%2F/s', { value }, 503);
  await upgrading.post('/vhosts/%2F/deletion/protection', {}, 503);
  for (const definitions of [
    { exchanges: [{ vhost: '/', name: 'x', type: 'x-local-random', durable: true }] },
    { parameters: [{ vhost: '/', component: 'shovel', name: 's', value }] },
    { vhosts: [{ name: '/', metadata: { protected_from_deletion: true } }] },
  ])
    assert.match((await upgrading.send('POST', '/definitions', definitions)).body.reason, /upgraded/);
});

test('the timestamp of a head message is read from disk after a restart', async (t) => {
  const site = await Site.open(t);
  const channel = await site.channel();
  await channel.assertQueue('cold');
  for (const timestamp of [1, 2]) await publish(channel, '', 'cold', ['a'], { persistent: true, timestamp });
  await channel.get('cold', { noAck: true });
  await site.restart();
  const queue = await clientOf({ url: site.server.httpUrl }, 'guest:guest').get('/queues/%2F/cold');
  assertHas(queue, { messages: 1, head_message_timestamp: 2 });
});
