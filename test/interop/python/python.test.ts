import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';
import { uniqueName, until } from '../../support/amqp.ts';
import { newAuthority, tlsSettings } from '../../support/authority.ts';
import { brokerUrl } from '../../support/broker.ts';
import { ManualClock } from '../../support/manual-clock.ts';
import { EVERY_RIGHT, OpenIdProvider } from '../../support/openid-provider.ts';
import { entryOf } from '../../support/raw-pulsar.ts';
import { temporaryDirectory } from '../../support/serve.ts';
import { Site } from '../../support/site.ts';
import { runScenarios } from '../scenarios.ts';
import { install, outputPath, runApplication, sourcePath } from '../toolchain.ts';

const url = await brokerUrl();
const venv = outputPath('python');
const python = outputPath('python', 'bin', 'python');

before(async () => {
  await install('python3', ['-m', 'venv', venv]);
  await install(python, ['-m', 'pip', 'install', '--requirement', sourcePath('python', 'requirements.txt')]);
});

// -E keeps PYTHONOPTIMIZE from turning the assertions off; -B keeps bytecode out of the source tree.
const argumentsFor = (file) => ['-E', '-B', sourcePath('python', file)];

const runPython = (file, env = {}) =>
  runApplication(python, argumentsFor(file), {
    AMQP_URL: url,
    NAME_PREFIX: uniqueName('python'),
    ...env,
  });

test('pika: priorities, a full queue, retry through a waiting queue and channel errors', () =>
  runPython('pika_app.py'));

test('aio-pika: competing workers, a headers exchange, RPC and a standby consumer', () =>
  runPython('aio_pika_app.py'));

for (const queueType of ['classic', 'quorum']) {
  test(`Celery on ${queueType} queues: results, failures, retries, chains and countdowns`, () =>
    runPython('celery_app.py', { QUEUE_TYPE: queueType }));
}

test('pulsar-client for Python', (t) => runScenarios(t, python, argumentsFor('pulsar_app.py')));

test('pulsar-client for Python logs in by certificate and by OAuth 2, and answers a challenge', async (t) => {
  const [authority, provider, clock] = [newAuthority(), await OpenIdProvider.start(t), new ManualClock()];
  clock.advance(Date.now() - clock.now());
  const settings = { ...tlsSettings(t, authority), ...provider.settings, pulsarTlsPort: 0, clock };
  const site = await Site.open(t, settings);
  const { cert, key } = authority.issue(site.addUser('shop'));
  const watcher = await site.pulsar();
  const [producer, subscribed] = [await watcher.producer('orders'), await watcher.consumer('subscribed')];
  const folder = temporaryDirectory();
  const write = (name, text) => (writeFileSync(join(folder, name), text), join(folder, name));
  const logins = [];
  site.broker.logins.listeners.add((login) => login.user === 'app' && logins.push(login));
  const running = runPython('pulsar_logins.py', {
    PULSAR_URL: site.server.pulsarTlsUrl,
    ISSUER: provider.url,
    SCOPE: EVERY_RIGHT,
    AUTHORITIES: write('authorities', authority.cert + readFileSync(settings.oauthCa, 'utf8')),
    CLIENT_CERT: write('cert', cert),
    CLIENT_KEY: write('key', key),
    TOKEN_FILE: write('token', await provider.sign({ exp: clock.now() / 1000 + 15 })),
  });
  await Promise.race([running, until(() => subscribed.waiting().length > 0, 60_000)]);
  const connections = logins.splice(0).length;
  write('token', await provider.sign());
  await clock.pass(10_000);
  await until(() => logins.length === connections);
  await clock.pass(10_000);
  await producer.send(entryOf('late'));
  await running;
  assert.ok(connections > 0 && logins.every(({ isRenewal, outcome }) => isRenewal && outcome === 'accepted'));
});

test('Paho', (t) => runScenarios(t, python, argumentsFor('paho_app.py')));

test('rstream', (t) => runScenarios(t, python, argumentsFor('rstream_app.py')));

test('rabbitmq-amqp-python-client, which takes only a broker that calls itself RabbitMQ', (t) =>
  runScenarios(t, python, argumentsFor('amqp10_app.py'), {}, { productName: 'RabbitMQ' }));
