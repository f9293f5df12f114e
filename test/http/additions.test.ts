import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, publish, until } from '../support/amqp.ts';
import { assertHas, openApi, STREAM } from './management.ts';

test('a subscription shows its lag, is moved and is deleted', async (t) => {
  const { api, channel: open } = await openApi(t);
  const channel = await open();
  await api.put('/queues/%2F/s', STREAM);
  await api.put('/queues/%2F/q', {});
  await publish(channel, '', 's', ['a', 'b', 'c']);
  await channel.prefetch(1);
  const consumer = await consume(channel, 's', {
    arguments: { 'x-subscription': 'audit', 'x-stream-offset': 'first' },
  });
  const [ofQueue, ofStream] = await api.get('/keyway/lag/%2F');
  assert.deepEqual(ofQueue, {
    queue: 'q',
    subscription: '',
    consumers: 0,
    offset: 0,
    lag: 0,
    lagSeconds: 0,
    missed: 0,
  });
  assertHas(ofStream, { queue: 's', subscription: 'audit', consumers: 1, offset: 0, lag: 3 });

  const subscription = '/keyway/queues/%2F/s/subscriptions/audit';
  for (const [position, offset] of [
    ['last', 2],
    ['first', 0],
    [99, 3],
    ['2001-01-01T00:00:00+01:00', 0],
    [1, 1],
  ])
    assert.deepEqual(await api.post(`${subscription}/seek`, { position }), { offset });
  await until(() => consumer.cancelled);
  assertHas((await api.get('/keyway/lag/%2F/s'))[0], { offset: 1, lag: 2, consumers: 0 });
  for (const body of [{ position: 'soon' }, { position: -1 }, {}, '{'])
    await api.post(`${subscription}/seek`, body, 400);
  await api.post('/keyway/queues/%2F/q/subscriptions/audit/seek', { position: 0 }, 400);

  await api.delete(subscription);
  await api.delete(subscription, 404);
  assert.deepEqual(await api.get('/keyway/lag/%2F/s'), []);
  await api.get('/keyway/lag/%2F/none', 404);
});

test('setting a policy reports what it displaces', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  await api.put('/policies/%2F/old', { pattern: '^q', definition: { 'max-length': 9 } });
  assert.deepEqual(
    await api.put(
      '/keyway/policies/%2F/new',
      { pattern: '^q', priority: 1, definition: { dispatch: 'fair' } },
      200,
    ),
    {
      isNew: true,
      appliesTo: 1,
      displaces: [{ policy: 'old', keys: ['max-length'], count: 1, examples: ['q'] }],
      outrankedBy: [],
      warnings: [],
    },
  );
  const cap = { pattern: '', definition: { 'max-length': 1 } };
  assertHas(await api.put('/keyway/operator-policies/%2F/cap', cap, 200), { appliesTo: 1, displaces: [] });
  assert.match(
    (await api.put('/keyway/policies/%2F/new', { pattern: '', definition: {} }, 400)).reason,
    /^Validation failed/,
  );
});

test('a token logs its user in until the password changes', async (t) => {
  const { api, addUser, client } = await openApi(t);
  addUser('u', ['management']);
  const { token } = await api.post('/keyway/users/u/token');
  const bearer = client(undefined, { authorization: `Bearer ${token}` });
  assert.equal((await bearer.get('/whoami')).name, 'u');
  const brief = await api.post('/keyway/users/u/token', { expiresInSeconds: 60 });
  assert.ok(JSON.parse(Buffer.from(brief.token.split('.')[1], 'base64url')).exp <= Date.now() / 1000 + 60);
  await api.put('/users/u', { password: 'new', tags: 'management' }, 204);
  await bearer.get('/whoami', 401);
  await api.post('/keyway/users/nobody/token', {}, 404);
  await api.post('/keyway/users/u/token', { expiresInSeconds: 0 }, 400);
});

test("the OpenAPI document has each of Keyway's routes", async (t) => {
  const { api, server } = await openApi(t);
  const { keywayRoutes } = await import('../../src/http/keyway/routes.ts');
  const { paths } = await api.get('/keyway/openapi.json');
  const served = keywayRoutes({ broker: server.broker }).routes.filter(
    ({ method, path }) => method !== 'ALL' && path !== '/openapi.json',
  );
  assert.ok(served.length >= 8);
  for (const { method, path } of served)
    assert.ok(paths[path.replaceAll(/:(\w+)\??/g, '{$1}')]?.[method.toLowerCase()], `${method} ${path}`);
});
