import { test } from 'node:test';
import { uniqueName } from '../../support/amqp.ts';
import { brokerUrl } from '../../support/broker.ts';
import { runScenarios } from '../scenarios.ts';
import { runApplication, sourcePath } from '../toolchain.ts';
import { clientJars, compileJava, JAVA_FLAGS } from './classpath.ts';

const url = await brokerUrl();

async function runJava(file) {
  await runApplication('java', ['-enableassertions', sourcePath('java', file)], {
    CLASSPATH: await clientJars(),
    AMQP_URL: url,
    NAME_PREFIX: uniqueName('java'),
  });
}

test('amqp-client: confirms, returns, transactions, RPC and recovery from a cut connection', () =>
  runJava('AmqpClientApp.java'));

test('Spring AMQP: a listener retries, then gives up to a dead-letter queue', () =>
  runJava('SpringAmqpApp.java'));

test('pulsar-client for Java', async (t) => {
  const flags = await compileJava(sourcePath('java', 'pulsar'), 'pulsar');
  await runScenarios(t, 'java', [...flags, 'Scenarios']);
});

async function runJavaScenarios(t, file) {
  const flags = ['-enableassertions', ...JAVA_FLAGS];
  await runScenarios(t, 'java', [...flags, sourcePath('java', file)], {
    CLASSPATH: await clientJars(),
  });
}

test('stream-client for Java', (t) => runJavaScenarios(t, 'StreamClientApp.java'));

test("RabbitMQ's client of AMQP 1.0, and Qpid JMS", (t) => runJavaScenarios(t, 'Amqp10App.java'));

test("Spring's STOMP relay", (t) => runJavaScenarios(t, 'SpringStompApp.java'));
