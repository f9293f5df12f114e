// What an admin request says about messages either takes effect or is refused by name.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const T = 'persistent/public/default/t';
const S = `${T}/subscription/sub`;
const SCHEMA = 'schemas/public/default/t/schema';
const RETENTION = { retentionTimeInMinutes: 90, retentionSizeInMB: -1 };

async function open(t) {
  const site = await Site.open(t);
  const call = async (method, path, body) => {
    const answer = await site.admin(method, path, { body });
    assert.ok(answer.status < 300, JSON.stringify(answer));
    return answer.body;
  };
  return { site, call };
}

test('a namespace keeps the policies that it is made with', async (t) => {
  const { site, call } = await open(t);
  const unset = { auth_policies: { namespace_auth: {} }, encryption_required: false, persistence: null };
  const policies = {
    retention_policies: RETENTION,
    deduplicationEnabled: true,
    replication_clusters: ['standalone'],
  };
  const older = {
    schema_compatibility_strategy: 'UNDEFINED',
    schema_auto_update_compatibility_strategy: 'Forward',
  };
  await call('PUT', 'namespaces/a/b', { ...unset, ...policies, ...older, bundles: { numBundles: 4 } });
  await site.crash();
  const kept = await call('GET', 'namespaces/a/b');
  assert.deepEqual(kept, { ...kept, ...policies, schema_compatibility_strategy: 'FORWARD' });
  const producer = await (await site.pulsar()).producer('a/b/t');
  await producer.send(entryOf('m'), 0);
  assert.equal(Number((await producer.send(entryOf('m'), 0)).messageId.entry), -1);
  assert.deepEqual(await call('GET', 'persistent/a/b/t/retention?applied=true'), RETENTION);
});

test('a field or parameter that would be ignored is refused by name, and nothing is made', async (t) => {
  const { site, call } = await open(t);
  await call('PUT', T);
  const policies = {
    message_ttl_in_seconds: -1,
    backlog_quota_map: { by_count: { limitSize: 1 } },
    encryption_required: true,
    topicDispatchRate: { standalone: { relativeToPublishRate: true } },
    publishMaxMessageRate: { west: { publishThrottlingRateInMsg: 1 } },
    auth_policies: { subscription_auth_roles: { sub: ['app'] } },
    replication_clusters: ['standalone', 'west'],
    a_future_policy: 1,
  };
  for (const [method, path, body, name] of [
    ...Object.entries(policies).map(([key, value]) => ['PUT', 'namespaces/a/b', { [key]: value }, key]),
    ['PUT', `${S}?replicated=true`, undefined, 'replicated'],
    ['PUT', S, { ledgerId: -1, entryId: -1, skip: 1 }, 'skip'],
    ['POST', `${T}/retention?isGlobal=true`, RETENTION, 'isGlobal'],
    ['POST', 'namespaces/a/b/retention', { ...RETENTION, retentionTimeInDays: 1 }, 'retentionTimeInDays'],
    ['DELETE', `${T}?dryRun=true`, undefined, 'dryRun'],
    ['DELETE', `${T}?force=1`, undefined, 'force'],
    ['GET', 'persistent/public/default?bundle=0x0_0x1', undefined, 'bundle'],
    ['GET', 'namespaces/public/default/topics?mode=SOME', undefined, 'mode'],
    ['PUT', 'persistent/a/b/t/partitions', 0, 'partitions'],
    ['POST', 'schemas/a/b/t/schema', { type: 'AVRO', schema: '"missing"' }, 'missing'],
  ]) {
    const answer = await site.admin(method, path, { body });
    assert.ok(
      [409, 412].includes(answer.status) && answer.body.reason.includes(name),
      JSON.stringify(answer),
    );
  }
  assert.deepEqual([site.broker.vhosts.size, await call('GET', `${T}/subscriptions`)], [1, []]);
});

test('a cursor is placed at a message or just after it, even inside a batch', async (t) => {
  const { site, call } = await open(t);
  const client = await site.pulsar();
  const producer = await client.producer('t');
  const { messageId } = await producer.send(entryOf('0'));
  await producer.send(batchOf('123'.split('').map((body) => ['', body])));
  await producer.send(entryOf('4'));
  const ledgerId = Number(messageId.ledger);
  const first = async (name = 'sub') => 5 - (await call('GET', `${T}/stats`)).subscriptions[name].msgBacklog;
  await call('PUT', S);
  for (const [index, [id, expected]] of [
    [{ entryId: 0, excluded: false }, 0],
    [{ entryId: 0, excluded: true }, 1],
    [{ entryId: 1, isExcluded: true }, 4],
    [{ entryId: 1, batchIndex: 1 }, 2],
    [{ entryId: 1, batchIndex: 1, excluded: true }, 3],
    [{ entryId: 1, batchIndex: 2, excluded: true }, 4],
    [{ entryId: 2, excluded: true }, 3],
    [{ entryId: 4, excluded: true }, 5],
    [{ ledgerId: -1, entryId: -1, excluded: true }, 0],
  ].entries()) {
    await call('POST', `${S}/resetcursor`, { ledgerId, ...id });
    await call('PUT', S + index, { ledgerId, ...id });
    assert.deepEqual([await first(), await first(`sub${index}`)], [expected, expected], JSON.stringify(id));
  }
  // Here the id may be that of the batch's first message, sent alone.
  await client.consumer('t', { type: 'Key_Shared', permits: 0 });
  await call('POST', `${S}/resetcursor`, { ledgerId, entryId: 1, excluded: true });
  assert.equal(await first(), 2);
});

test("a deleted schema's version is used again only after force", async (t) => {
  const { site, call } = await open(t);
  const add = async (type) => (await call('POST', SCHEMA, { type })).version.version;
  await add('STRING');
  await call('DELETE', SCHEMA);
  await site.crash();
  assert.equal((await site.admin('GET', SCHEMA)).status, 404);
  assert.deepEqual(
    [await add('INT32'), await add('INT32'), (await call('GET', `${SCHEMA}/0`)).type],
    [1, 1, 'STRING'],
  );
  await call('DELETE', `${SCHEMA}?force=true`);
  assert.equal(await add('INT64'), 0);
});

test('a key-value schema is given and shown as JSON', async (t) => {
  const { call } = await open(t);
  const schema = JSON.stringify({ key: '', value: { type: 'record', name: 'R', fields: [] } });
  const properties = { 'key.schema.type': 'STRING', 'value.schema.type': 'AVRO' };
  await call('POST', SCHEMA, { type: 'KEY_VALUE', schema, properties });
  assert.equal((await call('GET', SCHEMA)).data, schema);
});

test("a partition that is deleted and made again has the topic's subscriptions", async (t) => {
  const { site, call } = await open(t);
  await call('PUT', `${T}/partitions`, 2);
  await call('PUT', S);
  await call('DELETE', `${T}-partition-0`);
  await (await (await site.pulsar()).producer('t-partition-0')).send(entryOf('m'));
  await site.crash();
  assert.equal((await call('GET', `${T}/partitioned-stats`)).subscriptions.sub.msgBacklog, 1);
});
