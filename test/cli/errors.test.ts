import assert from 'node:assert/strict';
import { resolve } from 'node:path';
import { test } from 'node:test';
import { startBroker } from '../../src/index.ts';
import { clientOf, scene, standIn } from './fixture.ts';

test('wrong usage exits with 2 and says what was meant', async (t) => {
  const { cli } = await scene(t);
  assert.match(await cli.fails(2, 'list_queues name mesages'), /did you mean 'messages'/);
  assert.match(await cli.fails(2, 'list_queue'), /Did you mean list_queues/);
  assert.match(await cli.fails(2, 'seek events'), /usage: keyway seek <stream>/);
  assert.match(await cli.fails(2, 'delete_queue ..'), /cannot be used as a name/);
  assert.match(await cli.ok('list_queues --help'), /--vhost.*Columns: name messages/s);
});

test('a missing vhost is named as the cause', async (t) => {
  const { cli } = await scene(t);
  for (const command of [
    'list_queues',
    'list_parameters',
    'lag',
    'purge_queue jobs',
    'set_permissions guest a b c',
  ])
    assert.match(await cli.fails(1, `${command} -p nowhere`), /there is no vhost 'nowhere'.*add_vhost/);
});

test('no error shows a password', async (t) => {
  const { cli, broker } = await scene(t);
  const { host } = new URL(broker.httpUrl);
  for (const [code, command, expected] of [
    [1, `ping --url http://ops:hunter2@${host}`, /refused the login of 'ops'.*KEYWAY_URL/],
    [2, `ping --url amqp://ops:hunter2@${host}`, /must name the HTTP port/],
    [2, `ping --url http://127.0.0.1:${new URL(broker.httpUrl).port}/hunter2@${host}`, /percent-encoded/],
    [2, `ping --ulr=http://ops:hunter2@${host}`, /unknown option/],
    [2, 'add_user ops -hunter2', /put -- before/],
    [2, 'add_user ops -Vhunter2', /put -- before/],
    [2, 'add_user ops -thunter2', /--timeout/],
    [2, 'set_parameter shovel s {"src-uri":hunter2}', /not valid JSON/],
    [1, 'authenticate_user guest hunter2', /refused the login/],
  ]) {
    const { stdout, stderr } = await cli.exits(code, command);
    assert.match(stderr, expected);
    assert.doesNotMatch(stdout + stderr, /unter2/);
  }
});

test('a broker that is down, silent or something else is told apart', async (t) => {
  const stopped = await startBroker();
  await stopped.close();
  assert.match(
    await clientOf(t, stopped.httpUrl).fails(1, 'await_startup -t 1'),
    /nothing is listening.*keyway serve/,
  );
  assert.match(await clientOf(t, await standIn(t, () => {})).fails(1, 'ping -t 1'), /silent for 1 s/);
  const site = await standIn(t, (_, response) => response.end('<html>'));
  assert.match(await clientOf(t, site).fails(1, 'ping'), /did not answer in JSON/);
  assert.match(await clientOf(t, site.replace('http', 'https')).fails(1, 'ping'), /does not speak TLS/);
});

test('await_startup tries until it is answered', async (t) => {
  let requests = 0;
  const url = await standIn(t, (request, response) => {
    if (++requests === 1) request.destroy();
    else response.writeHead(requests === 2 ? 503 : 200).end('{}');
  });
  await clientOf(t, url).ok('await_startup');
  assert.equal(requests, 3);
});

test('https trusts a private CA through NODE_EXTRA_CA_CERTS', async (t) => {
  const [tlsCert, tlsKey] = ['cert', 'key'].map((name) => resolve(`test/access/test-only-${name}.pem`));
  const broker = await startBroker({ tlsCert, tlsKey });
  t.after(() => broker.close());
  const cli = clientOf(t, broker.httpUrl);
  assert.match(await cli.fails(1, 'ping'), /NODE_EXTRA_CA_CERTS/);
  assert.equal(await cli.ok('ping', { env: { NODE_EXTRA_CA_CERTS: tlsCert } }), 'Ping succeeded\n');
});
