import assert from 'node:assert/strict';
import { test } from 'node:test';
import { EVERYTHING, names, openApi, STREAM } from './management.ts';

const TAGS = ['management', 'policymaker', 'monitoring', 'administrator'];
const POLICY = { pattern: 'x', definition: { 'max-length': 1 } };

/** By the tags that are let in. */
const REQUESTS = [
  [
    TAGS,
    [
      '/overview',
      '/whoami',
      '/vhosts',
      '/queues',
      '/exchanges',
      '/bindings',
      '/connections',
      '/channels',
      '/consumers',
      '/policies',
      '/operator-policies',
      '/vhost-limits',
      '/health/checks/alarms',
      '/keyway/lag/%2F',
      '/keyway/openapi.json',
    ],
  ],
  [
    ['monitoring', 'administrator'],
    ['/nodes', '/shovels', '/federation-links', '/user-limits/guest', '/connections/username/guest'],
  ],
  [
    ['policymaker', 'administrator'],
    [
      '/parameters',
      '/global-parameters',
      ['PUT', '/policies/%2F/p', POLICY],
      ['PUT', '/keyway/policies/%2F/p', POLICY],
      ['DELETE', '/policies/%2F/none'],
      ['PUT', '/global-parameters/g', { value: 1 }],
      ['PUT', '/parameters/federation-upstream/%2F/u', { value: { uri: 'amqp://' } }],
      ['DELETE', '/parameters/shovel/%2F/none'],
    ],
  ],
  [
    ['administrator'],
    [
      '/users',
      '/users/guest',
      '/users/guest/permissions',
      '/permissions',
      '/topic-permissions',
      '/vhosts/%2F',
      '/user-limits',
      ['PUT', '/users/u', { tags: '' }],
      ['DELETE', '/users/u'],
      ['POST', '/users/bulk-delete', { users: [] }],
      ['PUT', '/vhosts/v'],
      ['DELETE', '/vhosts/v'],
      ['PUT', '/permissions/%2F/guest', EVERYTHING],
      ['DELETE', '/topic-permissions/%2F/guest'],
      ['PUT', '/operator-policies/%2F/p', POLICY],
      ['PUT', '/keyway/operator-policies/%2F/p', POLICY],
      ['DELETE', '/operator-policies/%2F/p'],
      ['PUT', '/vhost-limits/%2F/max-queues', { value: 9 }],
      ['DELETE', '/user-limits/guest/max-channels'],
      ['PUT', '/cluster-name', { name: 'n' }],
      ['POST', '/keyway/users/guest/token'],
    ],
  ],
];

for (const tag of ['none', 'impersonator', ...TAGS]) {
  test(`what the tag ${tag} may call`, async (t) => {
    const user = (await openApi(t)).addUser('caller', [tag]);
    for (const [allowed, requests] of REQUESTS) {
      for (const each of requests) {
        const { status, body } = await user.send(...(Array.isArray(each) ? each : ['GET', each]));
        const detail = `${JSON.stringify(each)}: ${status}`;
        if (allowed.includes(tag)) assert.ok([200, 201, 204, 404].includes(status), detail);
        else assert.deepEqual([status, body?.error], [401, 'not_authorised'], detail);
      }
    }
  });
}

test('a virtual host without permissions is out of sight, and no tag lets a user act in it', async (t) => {
  const { api, addUser } = await openApi(t);
  await api.put('/vhosts/far');
  await api.put('/queues/far/q', {});
  await api.put('/policies/far/p', POLICY);
  for (const tag of TAGS) {
    const user = addUser(tag, [tag]);
    const [isMonitor, isAdministrator] = [TAGS.indexOf(tag) >= 2, tag === 'administrator'];
    assert.deepEqual(names(await user.get('/vhosts')), isMonitor ? ['/', 'far'] : ['/']);
    assert.equal((await user.get('/overview')).object_totals.queues, Number(isMonitor));
    await user.get('/keyway/lag/far', isMonitor ? 200 : 401);
    for (const kind of ['queues', 'bindings', 'policies']) {
      assert.equal((await user.get(`/${kind}`)).length, Number(isAdministrator));
      await user.get(`/${kind}/far`, isAdministrator ? 200 : 401);
    }
    await user.put('/policies/far/p', POLICY, isAdministrator ? 204 : 401);
    await user.put('/queues/far/q', {}, 401);
    await user.delete('/queues/far/q/contents', 401);
    await user.get('/keyway/queues/far/q/messages', 401);
  }
});

test('each action needs its own permission', async (t) => {
  const { api, addUser } = await openApi(t);
  await api.put('/queues/%2F/s', { ...STREAM, arguments: { ...STREAM.arguments, 'x-compact': true } });
  const ACTIONS = [
    [['configure'], 'PUT', '/queues/%2F/q', {}],
    [['configure'], 'PUT', '/exchanges/%2F/x', {}],
    [['write', 'read'], 'POST', '/bindings/%2F/e/x/q/q', {}],
    [['write', 'read'], 'DELETE', '/bindings/%2F/e/x/q/q/~'],
    [
      ['write'],
      'POST',
      '/exchanges/%2F/x/publish',
      { properties: {}, routing_key: '', payload: '', payload_encoding: 'string' },
    ],
    [['read'], 'POST', '/queues/%2F/q/get', { count: 1, ackmode: 'ack_requeue_true', encoding: 'auto' }],
    [['read'], 'GET', '/keyway/queues/%2F/q/messages'],
    [['configure'], 'POST', '/keyway/queues/%2F/s/compact'],
    [['read'], 'POST', '/keyway/queues/%2F/s/subscriptions/none/seek', { position: 0 }],
    [['read'], 'DELETE', '/keyway/queues/%2F/s/subscriptions/none'],
    [['read'], 'DELETE', '/queues/%2F/q/contents'],
    [['configure'], 'DELETE', '/queues/%2F/q'],
    [['configure'], 'DELETE', '/exchanges/%2F/x'],
  ];
  const withPatterns = (permission) => addUser('u', ['administrator'], { '/': permission });
  for (const [rights, ...request] of ACTIONS) {
    for (const right of rights)
      assert.equal(
        (await withPatterns({ ...EVERYTHING, [right]: '^other$' }).send(...request)).status,
        401,
        `${JSON.stringify(request)} without ${right}`,
      );
    const only = {
      configure: '',
      write: '',
      read: '',
      ...Object.fromEntries(rights.map((right) => [right, '.*'])),
    };
    const { status } = await withPatterns(only).send(...request);
    assert.ok(
      request[1].includes('none') ? status === 404 : status < 300,
      `${JSON.stringify(request)}: ${status}`,
    );
  }
});

test('topic permissions hold for publishing and binding', async (t) => {
  const { api, addUser } = await openApi(t);
  const user = addUser('u', ['management']);
  await api.put('/topic-permissions/%2F/u', {
    exchange: 'amq.topic',
    write: '^{username}\\.',
    read: '^news',
  });
  await user.publish('amq.topic', 'u.a', '');
  await user.publish('amq.topic', 'v.a', '', {}, 401);
  await user.post('/bindings/%2F/e/amq.topic/e/amq.direct', { routing_key: 'news' }, 201);
  await user.post('/bindings/%2F/e/amq.topic/e/amq.direct', { routing_key: '#' }, 401);
});

test("another's connection is seen by monitors and closed by administrators", async (t) => {
  const { api, addUser, channel } = await openApi(t);
  const [owner, other, monitor] = [
    addUser('owner', ['management']),
    addUser('other', ['management']),
    addUser('monitor', ['monitoring']),
  ];
  await (await channel('owner')).assertQueue('private', { exclusive: true });
  const path = `/connections/${encodeURIComponent((await owner.get('/connections'))[0].name)}`;
  assert.deepEqual([await other.get('/connections'), await other.get('/channels')], [[], []]);
  await other.get(path, 401);
  await monitor.get(path);
  for (const user of [other, monitor])
    for (const each of [path, '/connections/username/owner']) await user.delete(each, 401);
  await api.take('private', 'ack_requeue_true', {}, 400);
  await owner.delete(path);
});
