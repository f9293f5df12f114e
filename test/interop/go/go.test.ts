import { test } from 'node:test';
import { uniqueName } from '../../support/amqp.ts';
import { brokerUrl } from '../../support/broker.ts';
import { runScenarios } from '../scenarios.ts';
import { install, outputPath, runApplication, sourcePath } from '../toolchain.ts';

const url = await brokerUrl();

/** Builds the main package in `folder`. */
async function build(folder) {
  const binary = outputPath('go', folder);
  await install('go', ['build', '-C', sourcePath('go', folder), '-buildvcs=false', '-o', binary]);
  return binary;
}

test('amqp091-go: fan-out with confirms, field types, a poison message and a cancel notice', async () => {
  await runApplication(await build('amqp091'), [], { AMQP_URL: url, NAME_PREFIX: uniqueName('go') });
});

test('pulsar-client-go', async (t) => runScenarios(t, await build('pulsar'), []));

test("pulsar-client-go's admin client", async (t) => runScenarios(t, await build('pulsaradmin'), []));

test('rabbitmq-stream-go-client', async (t) => runScenarios(t, await build('stream'), []));

test('rabbitmq-amqp-go-client', async (t) => runScenarios(t, await build('amqp10'), []));
