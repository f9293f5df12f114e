import assert from 'node:assert/strict';
import { test } from 'node:test';
import { assertHas, EVERYTHING, names, openApi } from './management.ts';

test('virtual hosts', async (t) => {
  const { api } = await openApi(t);
  await api.put('/vhosts/v');
  await api.put('/vhosts/v', { description: 'd', tags: 'a, b', default_queue_type: 'quorum' }, 204);
  assertHas(await api.get('/vhosts/v'), {
    name: 'v',
    description: 'd',
    tags: ['a', 'b'],
    default_queue_type: 'quorum',
  });
  assert.deepEqual(await api.get('/vhosts/v/permissions'), [{ user: 'guest', vhost: 'v', ...EVERYTHING }]);
  await api.put('/queues/v/q', { durable: true });
  assert.equal((await api.get('/queues/v/q')).type, 'quorum');
  assert.deepEqual(names(await api.get('/vhosts')), ['/', 'v']);
  await api.delete('/vhosts/v');
  await api.delete('/vhosts/v', 404);
  assert.deepEqual(await api.get('/queues'), []);
});

test('users', async (t) => {
  const { api, client } = await openApi(t);
  assert.equal((await api.put('/users/u', { password: 'p' }, 400)).reason, 'tags_not_present');
  await api.put('/users/u', { password: 'p', tags: 'management' });
  await api.put('/users/u', { tags: ['monitoring'] }, 204);
  assert.deepEqual(await client('u:p').get('/whoami'), {
    name: 'u',
    tags: ['monitoring'],
    is_internal_user: true,
  });
  const { password_hash, hashing_algorithm } = await api.get('/users/u');
  await api.put('/users/copy', { password_hash, hashing_algorithm, tags: 'management' });
  await client('copy:p').get('/whoami');
  await api.put('/users/u', { password_hash: '', tags: 'management' }, 204);
  for (const auth of ['u:p', 'u:']) await client(auth).get('/whoami', 401);
  await api.put('/users/u', { password: 'p', password_hash, tags: '' }, 400);
  assert.deepEqual(names(await api.get('/users/without-permissions')), ['copy', 'u']);
  await api.post('/users/bulk-delete', { users: ['copy'] }, 204);
  await api.delete('/users/u');
  assert.deepEqual(names(await api.get('/users/')), ['guest']);
});

test('permissions and topic permissions', async (t) => {
  const { api, addUser } = await openApi(t);
  addUser('u', [], {});
  const onTopic = { exchange: 'amq.topic', write: '^a', read: '' };
  assert.equal((await api.put('/permissions/%2F/nobody', EVERYTHING, 400)).reason, 'vhost_or_user_not_found');
  await api.put('/permissions/%2F/u', { ...EVERYTHING, read: '(' }, 400);
  for (const [kind, body] of Object.entries({ permissions: EVERYTHING, 'topic-permissions': onTopic })) {
    const granted = { user: 'u', vhost: '/', ...body };
    await api.get(`/${kind}/%2F/u`, 404);
    await api.put(`/${kind}/%2F/u`, body);
    await api.put(`/${kind}/%2F/u`, body, 204);
    assert.deepEqual(await api.get(`/${kind}/%2F/u`), body === onTopic ? [granted] : granted);
    assert.deepEqual(await api.get(`/users/u/${kind}`), [granted]);
    assert.deepEqual((await api.get(`/${kind}`)).at(-1), granted);
    await api.delete(`/${kind}/%2F/u`);
    await api.delete(`/${kind}/%2F/u`, 404);
  }
});

test('limits', async (t) => {
  const { api } = await openApi(t);
  await api.put('/vhost-limits/%2F/max-queues', { value: '0' }, 204);
  await api.put('/user-limits/guest/max-channels', { value: 3 }, 204);
  assert.deepEqual(await api.get('/vhost-limits'), [{ vhost: '/', value: { 'max-queues': 0 } }]);
  assert.deepEqual(await api.get('/user-limits/guest'), [{ user: 'guest', value: { 'max-channels': 3 } }]);
  await api.put('/queues/%2F/q', {}, 400);
  await api.put('/vhost-limits/%2F/max-channels', { value: 1 }, 400);
  await api.put('/vhost-limits/%2F/max-queues', { value: 'many' }, 400);
  await api.delete('/vhost-limits/%2F/max-queues');
  await api.delete('/user-limits/guest/max-channels');
  assert.deepEqual([await api.get('/vhost-limits/%2F'), await api.get('/user-limits')], [[], []]);
});

test('policies apply to live queues, under operator policies', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  for (const body of 'abc') await api.publish('amq.default', 'q', body);
  const policy = { pattern: '^(?!amq\\.).*', definition: { 'max-length': 2, expires: 600_000 } };
  await api.put('/policies/%2F/p', policy);
  await api.put('/policies/%2F/p', policy, 204);
  await api.put('/operator-policies/%2F/cap', {
    pattern: '',
    definition: { 'max-length': 1 },
    'apply-to': 'queues',
  });
  assert.deepEqual(await api.get('/policies'), [
    { vhost: '/', name: 'p', ...policy, priority: 0, 'apply-to': 'all' },
  ]);
  assertHas(await api.get('/queues/%2F/q'), {
    messages: 1,
    policy: 'p',
    operator_policy: 'cap',
    effective_policy_definition: { 'max-length': 1, expires: 600_000 },
  });
  for (const wrong of [
    { definition: {} },
    { definition: { nah: 1 } },
    { definition: { 'max-length': '10' } },
    { pattern: '(' },
    { 'apply-to': 'nah' },
  ])
    assert.match(
      (await api.put('/policies/%2F/p', { ...policy, ...wrong }, 400)).reason,
      /^Validation failed/,
    );
  await api.delete('/policies/%2F/p');
  await api.delete('/operator-policies/%2F/cap');
  await api.get('/policies/%2F/p', 404);
  assertHas(await api.get('/queues/%2F/q'), { policy: null, effective_policy_definition: {} });
});

test('a negative limit is none in the effective definition, whichever policy has it', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  const limitOf = (limit) => ({ pattern: '', 'apply-to': 'queues', definition: { 'delivery-limit': limit } });
  for (const [own, cap, status] of [
    [-1, 5, 201],
    [5, -1, 204],
  ]) {
    await api.put('/policies/%2F/p', limitOf(own), status);
    await api.put('/operator-policies/%2F/cap', limitOf(cap), status);
    assertHas(await api.get('/queues/%2F/q'), { effective_policy_definition: { 'delivery-limit': 5 } });
  }
});

test('the parameters of links are checked, and stored as they came', async (t) => {
  const { api } = await openApi(t);
  const uri = 'amqp://u:se@cret@127.0.0.1:1/v?password=cret';
  const value = { 'src-uri': [uri], 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
  await api.put('/parameters/shovel/%2F/s', { value });
  await api.put('/parameters/federation-upstream/%2F/u', { value: { uri } });
  assert.deepEqual(await api.get('/parameters/shovel'), [
    { component: 'shovel', name: 's', vhost: '/', value },
  ]);
  assert.equal((await api.get('/parameters')).length, 2);
  for (const wrong of [{ nah: 1 }, { 'src-exchange': 'x' }, { 'dest-uri': undefined }])
    assert.match(
      (await api.put('/parameters/shovel/%2F/s', { value: { ...value, ...wrong } }, 400)).reason,
      /^Validation failed/,
    );
  await api.put('/parameters/nah/%2F/s', { value }, 400);
  await api.delete('/parameters/shovel/%2F/s');
  await api.get('/parameters/shovel/%2F/s', 404);
});

test("global parameters and the cluster's name", async (t) => {
  const { api } = await openApi(t);
  await api.put('/global-parameters/g', { value: [1, { a: null }] });
  assert.deepEqual(await api.get('/global-parameters/g'), { name: 'g', value: [1, { a: null }] });
  await api.put('/global-parameters/g', {}, 400);
  await api.delete('/global-parameters/g');
  await api.put('/cluster-name/', { name: 'west' }, 204);
  assert.deepEqual(await api.get('/global-parameters'), [{ name: 'cluster_name', value: 'west' }]);
  assert.equal((await api.get('/overview')).cluster_name, 'west');
});
