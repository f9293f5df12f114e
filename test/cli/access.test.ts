import assert from 'node:assert/strict';
import { test } from 'node:test';
import { clientOf, scene } from './fixture.ts';

test("a user's password and tags change apart from each other", async (t) => {
  const { cli } = await scene(t);
  await cli.ok('add_user hélène', { input: ' crème: 8\r\n' });
  assert.match(await cli.fails(1, 'add_user hélène other'), /already exists.*change_password/);
  await cli.ok(['authenticate_user', 'hélène', ' crème: 8']);
  await cli.ok('set_user_tags hélène monitoring policymaker');
  await cli.ok('authenticate_user hélène', { input: ' crème: 8' });
  await cli.ok('change_password hélène -- -second');
  assert.match(await cli.ok('-q list_users'), /^hélène\t\[monitoring, policymaker\]$/m);
  await cli.ok('authenticate_user hélène -- -second');
  await cli.ok('clear_password hélène');
  assert.match(await cli.fails(1, 'authenticate_user hélène -- -second'), /refused the login/);
  await cli.ok('delete_user hélène');
  assert.match(await cli.fails(1, 'change_password hélène third'), /there is no user 'hélène'/);
  assert.match(await cli.fails(2, 'add_user empty'), /password is missing/);
  assert.deepEqual(await cli.json('list_users'), [{ user: 'guest', tags: ['administrator'] }]);
});

test('permissions and topic permissions are set, listed and cleared', async (t) => {
  const { cli } = await scene(t);
  await cli.ok('add_vhost a/b --description orders');
  await cli.ok('add_vhost a/b');
  assert.match(await cli.ok('-s list_vhosts name description'), /^a\/b\torders$/m);
  await cli.ok('add_user app secret');
  await cli.ok(['set_permissions', '-p', 'a/b', 'app', '^app\\.', '', '.*']);
  assert.match(await cli.ok('-s -p a/b list_permissions'), /^app\t\^app\\\.\t\t\.\*$/m);
  assert.equal(await cli.ok('-s list_user_permissions app'), 'a/b\t^app\\.\t\t.*\n');
  await cli.ok('set_topic_permissions -p a/b app amq.topic ^a ^b');
  await cli.ok('set_topic_permissions -p a/b app other ^c ^d');
  await cli.ok('clear_topic_permissions -p a/b app other');
  assert.equal(await cli.ok('-s list_topic_permissions -p a/b'), 'app\tamq.topic\t^a\t^b\n');
  await cli.ok('clear_topic_permissions -p a/b app');
  assert.deepEqual(await cli.json('list_user_topic_permissions app'), []);
  await cli.ok('clear_permissions -p a/b app');
  assert.deepEqual(await cli.json('list_user_permissions app'), []);
  assert.match(await cli.fails(1, 'set_permissions nobody a b c'), /there is no user 'nobody'/);
  await cli.ok('delete_vhost a/b');
  assert.match(await cli.fails(1, 'delete_vhost a/b'), /there is no vhost 'a\/b'/);
});

test('limits are set, listed and cleared', async (t) => {
  const { cli } = await scene(t);
  await cli.ok('set_user_limits guest {"max-connections":5,"max-channels":9}');
  await cli.ok('clear_user_limits guest max-connections');
  assert.equal(await cli.ok('-s list_user_limits --user guest'), 'guest\t{"max-channels":9}\n');
  await cli.ok('clear_user_limits guest all');
  assert.deepEqual(await cli.json('list_user_limits --global'), []);
  await cli.ok('set_vhost_limits {"max-connections":5}');
  await cli.ok('set_vhost_limits {"max-queues":2}');
  assert.match(
    await cli.fails(2, 'set_vhost_limits {"max-queues":3,"max-conections":1}'),
    /'max-connections'/,
  );
  assert.deepEqual(await cli.json('list_vhost_limits'), [{ vhost: '/', limits: { 'max-queues': 2 } }]);
  await cli.ok('clear_vhost_limits');
  assert.deepEqual(await cli.json('list_vhost_limits --global'), []);
});

test('a token logs in as its user, with no more than its rights', async (t) => {
  const { cli, broker } = await scene(t);
  await cli.ok('add_user viewer secret');
  await cli.ok('set_user_tags viewer management');
  const env = { KEYWAY_TOKEN: await cli.ok('create_token viewer --expires-in 600') };
  const viewer = clientOf(t, new URL(broker.httpUrl).origin);
  await viewer.ok('ping', { env });
  assert.match(await viewer.fails(1, 'list_users', { env }), /Not administrator user.*set_user_tags/);
  assert.match(await viewer.fails(1, 'ping', { env: { KEYWAY_TOKEN: 'a.b.c' } }), /refused the token/);
});
