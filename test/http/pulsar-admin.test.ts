import assert from 'node:assert/strict';
import { test } from 'node:test';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const T = 'persistent/public/default/t';

async function open(t) {
  const site = await Site.open(t);
  return {
    site,
    status: async (method, path, body) => (await site.admin(method, path, { body })).status,
    get: async (path) => (await site.admin('GET', path)).body,
  };
}

test('tenants and namespaces are made once, outlive a crash, and go only when empty', async (t) => {
  const { site, status, get } = await open(t);
  const tenant = { adminRoles: ['ops'], allowedClusters: ['standalone'] };
  for (const [path, body] of [['tenants/a', tenant], ['namespaces/a/b'], ['persistent/a/b/t']])
    assert.deepEqual([await status('PUT', path, body), await status('PUT', path, body)], [204, 409]);
  await site.crash();
  assert.deepEqual(
    [await get('tenants'), await get('tenants/a'), await get('namespaces/a')],
    [['a', 'public'], tenant, ['a/b']],
  );
  assert.deepEqual(
    [await status('DELETE', 'tenants/a'), await status('DELETE', 'namespaces/a/b')],
    [409, 409],
  );
  assert.deepEqual(
    [await status('DELETE', 'namespaces/a/b?force=true'), await status('DELETE', 'tenants/a')],
    [204, 204],
  );
  await site.crash();
  assert.deepEqual([await get('tenants'), await status('GET', 'namespaces/a/b/topics')], [['public'], 404]);
});

test('partitions that do not fit, or whose names are taken, are not half made', async (t) => {
  const { site, status } = await open(t);
  site.vhost.configure({ limits: { 'max-queues': 3 } });
  assert.equal(await status('PUT', `${T}/partitions`, 4), 412);
  await status('PUT', `${T}-partition-1`);
  assert.equal(await status('PUT', `${T}/partitions`, 2), 409);
  assert.deepEqual([await status('GET', `${T}/partitions`), site.vhost.queues.size], [404, 1]);
});

test("a new partition has the topic's subscriptions from its first message", async (t) => {
  const { site, status, get } = await open(t);
  await status('PUT', `${T}/partitions`, 1);
  await status('PUT', `${T}/subscription/sub`);
  await status('POST', `${T}/partitions`, 2);
  await (await (await site.pulsar()).producer('t-partition-1')).send(entryOf('m'));
  assert.equal((await get(`${T}/partitioned-stats`)).subscriptions.sub.msgBacklog, 1);
});

test('a subscription is moved, and is deleted under its consumers only by force', async (t) => {
  const { site, status, get } = await open(t);
  const client = await site.pulsar();
  const producer = await client.producer('t');
  for (const body of 'abc') await producer.send(entryOf(body));
  const S = `${T}/subscription/${encodeURIComponent('a/b')}`;
  const backlogAfter = async (...call) => (
    await status(...call),
    (await get(`${T}/stats`)).subscriptions['a/b'].msgBacklog
  );
  assert.equal(await backlogAfter('PUT', S, { ledgerId: -1, entryId: -1 }), 3);
  assert.equal(await backlogAfter('POST', `${S}/skip_all`), 0);
  assert.equal(await backlogAfter('POST', `${S}/resetcursor`, await get(`${T}/lastMessageId`)), 1);
  assert.equal(await backlogAfter('POST', `${S}/resetcursor/0`), 3);
  await client.consumer('t', { subscription: 'a/b' });
  assert.deepEqual(
    [await status('DELETE', S), await status('DELETE', `${S}?force=true`), await status('DELETE', S)],
    [412, 204, 404],
  );
});

test('a bad body is refused with its fault, and makes no namespace', async (t) => {
  const { site } = await open(t);
  for (const [method, path, body, fault] of [
    ['POST', 'namespaces/a/b/retention', { retentionTimeInMinutes: -2 }, /retentionTimeInMinutes/],
    ['POST', 'namespaces/a/b/retention', { retentionTimeInMinutes: 60, retentionSizeInMB: 0 }, /single 0/],
    ['POST', 'namespaces/a/b/deduplication', 'yes', /boolean/],
    ['PUT', 'persistent/a/b/t/partitions', 'many', /the body/],
    ['POST', 'schemas/a/b/t/schema', { type: 'YAML' }, /type/],
  ]) {
    const answer = await site.admin(method, path, { body });
    assert.equal(answer.status, 412);
    assert.match(answer.body.reason, fault);
  }
  assert.equal(site.broker.vhosts.size, 1);
});

test("a broker route that Keyway lacks is not taken for a cluster's name", async (t) => {
  const site = await Site.open(t, { inMemory: true });
  for (const route of ['leaderBroker', 'configuration', 'internal-configuration', 'backlog-quota-check']) {
    const { status, body } = await site.admin('GET', `brokers/${route}`);
    assert.deepEqual([status, body.reason], [501, `Keyway does not support GET /admin/v2/brokers/${route}`]);
  }
  assert.equal((await site.admin('GET', 'brokers/standalone')).status, 200);
  assert.equal((await site.admin('GET', 'brokers/west')).status, 404);
});
