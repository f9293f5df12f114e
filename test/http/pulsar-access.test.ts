import assert from 'node:assert/strict';
import { test } from 'node:test';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const NOTHING = { configure: '', write: '', read: '' };
const RETENTION = { retentionTimeInMinutes: 1, retentionSizeInMB: 1 };
const [N, T, SCHEMA] = [
  'namespaces/public/default',
  'persistent/public/default/t',
  'schemas/public/default/t/schema',
];
const S = `${T}/subscription/sub`;
const WEAKER_TAG = {
  management: [],
  policymaker: ['monitoring'],
  administrator: ['policymaker', 'monitoring'],
};

// Each route with the tag and the right that it takes. `any` is some right to the topic, `entry` any permission.
const ROUTES = [
  ['GET', `/lookup/v2/topic/${T}`, undefined, 'any'],
  ['GET', `${T}/partitions`, undefined, 'any'],
  ['GET', SCHEMA, undefined, 'any'],
  ['GET', `${N}/topics`, undefined, 'entry'],
  ['GET', 'tenants', 'management'],
  ...[N, `${N}/retention`, 'persistent/public/default', 'persistent/public/default/partitioned'].map(
    (path) => ['GET', path, 'management', 'entry'],
  ),
  ...[
    'stats',
    'partitioned-stats',
    'subscriptions',
    'retention',
    'compaction',
    'compactionThreshold',
    'lastMessageId',
  ].map((path) => ['GET', `${T}/${path}`, 'management', 'any']),
  ['GET', `${T}/ledger/LEDGER/entry/0`, 'management', 'read'],
  ['PUT', `${S}2`, 'management', 'read'],
  ['POST', `${S}/skip_all`, 'management', 'read'],
  ['POST', `${S}/resetcursor/0`, 'management', 'read'],
  ['POST', `${S}/resetcursor`, 'management', 'read', { ledgerId: -1, entryId: -1 }],
  ['DELETE', S, 'management', 'read'],
  ['POST', SCHEMA, 'management', 'write', { type: 'STRING' }],
  ['DELETE', SCHEMA, 'management', 'configure'],
  ['PUT', `${T}2`, 'management', 'configure'],
  ['PUT', `${T}3/partitions`, 'management', 'configure', 1],
  ['POST', `${T}3/partitions`, 'management', 'configure', 2],
  ['DELETE', `${T}3/partitions`, 'management', 'configure'],
  ['POST', `${T}/retention`, 'management', 'configure', RETENTION],
  ['DELETE', `${T}/retention`, 'management', 'configure'],
  ['PUT', `${T}/compaction`, 'management', 'configure'],
  ['POST', `${T}/compactionThreshold`, 'management', 'configure', 1000],
  ['PUT', `${N}/compactionThreshold`, 'policymaker', 'entry', 1000],
  ['PUT', `${T}/unload`, 'management', 'configure'],
  ['DELETE', T, 'management', 'configure'],
  ['POST', `${N}/retention`, 'policymaker', 'entry', RETENTION],
  ['DELETE', `${N}/retention`, 'policymaker', 'entry'],
  ['POST', `${N}/deduplication`, 'policymaker', 'entry', true],
  ['PUT', `${N}/schemaCompatibilityStrategy`, 'policymaker', 'entry', 'BACKWARD'],
  ...[
    ['PUT', 'clusters/standalone'],
    ['PUT', 'tenants/a'],
    ['POST', 'tenants/a'],
    ['PUT', 'namespaces/a/b'],
    ['DELETE', 'namespaces/a/b'],
    ['DELETE', 'tenants/a'],
  ].map((route) => [...route, 'administrator']),
];

test('each route takes its tag and its right, and no more', async (t) => {
  const site = await Site.open(t);
  const client = await site.pulsar();
  const producer = await client.producer('t', { schema: { type: 1 }, initialSubscription: 'sub' });
  const { ledger } = (await producer.send(entryOf('m'))).messageId;
  for (const [method, path, tag, right, body] of ROUTES) {
    await t.test([method, path].map(String).join(' '), async () => {
      const tags = tag ? [tag] : [];
      const statusWith = async (user) => {
        site.addUser('app', user);
        if (user.isOutside) site.vhost.permissions.clear('app');
        return (await site.admin(method, path.replace('LEDGER', ledger), { user: 'app', body })).status;
      };
      if (tag) assert.equal(await statusWith({ tags: WEAKER_TAG[tag] }), 403);
      if (right) assert.equal(await statusWith({ tags, isOutside: true }), 403);
      if (right === 'any') assert.equal(await statusWith({ tags, ...NOTHING }), 403);
      if (right in NOTHING)
        assert.equal(await statusWith({ tags: ['administrator'], [right]: '^other' }), 403);
      const status = await statusWith({ tags, ...NOTHING, [right === 'any' ? 'write' : right]: '^t\\d?$' });
      assert.ok(status === 200 || status === 204, String(status));
    });
  }
});

test('a GET or a DELETE makes nothing, and nor does anyone but an administrator', async (t) => {
  const site = await Site.open(t);
  const user = site.addUser('app', { tags: ['policymaker'] });
  for (const [method, known, , , body] of ROUTES.filter(([, path]) => path.includes('public/default'))) {
    const path = known.replace('public/default', 'a/b');
    assert.equal((await site.admin(method, path, { user, body })).status, 403, path);
    if (method === 'GET' || method === 'DELETE')
      for (const each of [path, known]) await site.admin(method, each);
  }
  assert.deepEqual([[...site.broker.vhosts.keys()], site.vhost.queues.size], [['/'], 0]);
  assert.deepEqual(
    (await site.admin('GET', 'persistent/a/b/t/partitions?checkAllowAutoCreation=true')).body,
    { partitions: 0 },
  );
});

test('a user sees its own tenants, and a monitoring user sees figures everywhere but no messages', async (t) => {
  const site = await Site.open(t);
  await site.admin('PUT', 'persistent/a/b/t');
  const [own, all] = ['management', 'monitoring'].map((tag) => ({
    user: site.addUser(tag, { tags: [tag] }),
  }));
  assert.deepEqual((await site.admin('GET', 'tenants', own)).body, ['public']);
  assert.equal((await site.admin('GET', 'namespaces/a', own)).status, 404);
  assert.deepEqual((await site.admin('GET', 'namespaces/a', all)).body, ['a/b']);
  assert.equal((await site.admin('GET', 'persistent/a/b/t/stats', all)).status, 200);
  assert.equal((await site.admin('GET', 'persistent/a/b/t/ledger/1/entry/0', all)).status, 403);
});
