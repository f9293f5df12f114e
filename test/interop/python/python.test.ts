import { before, test } from 'node:test';
import { uniqueName } from '../../support/amqp.ts';
import { brokerUrl } from '../../support/broker.ts';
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
