import { readdir, readFile } from 'node:fs/promises';
import { delimiter } from 'node:path';
import { before, test } from 'node:test';
import { uniqueName } from '../../support/amqp.ts';
import { brokerUrl } from '../../support/broker.ts';
import { runScenarios } from '../scenarios.ts';
import { install, outputPath, runApplication, sourcePath } from '../toolchain.ts';

const url = await brokerUrl();
const classpathFile = outputPath('java', 'classpath');

before(() =>
  install('mvn', [
    '--batch-mode',
    '--quiet',
    `--file=${sourcePath('java', 'pom.xml')}`,
    `-Dmdep.outputFile=${classpathFile}`,
    'dependency:build-classpath',
  ]),
);

async function runJava(file) {
  await runApplication('java', ['-enableassertions', sourcePath('java', file)], {
    CLASSPATH: await readFile(classpathFile, 'utf8'),
    AMQP_URL: url,
    NAME_PREFIX: uniqueName('java'),
  });
}

test('amqp-client: confirms, returns, transactions, RPC and recovery from a cut connection', () =>
  runJava('AmqpClientApp.java'));

test('Spring AMQP: a listener retries, then gives up to a dead-letter queue', () =>
  runJava('SpringAmqpApp.java'));

test('pulsar-client for Java', async (t) => {
  const classes = outputPath('java', 'pulsar');
  const classpath = ['-classpath', [classes, await readFile(classpathFile, 'utf8')].join(delimiter)];
  const folder = sourcePath('java', 'pulsar');
  const sources = (await readdir(folder)).map((file) => sourcePath(folder, file));
  await install('javac', [...classpath, '-encoding', 'UTF-8', '-proc:none', '-d', classes, ...sources]);
  const flags = ['-XX:TieredStopAtLevel=1', '-Dorg.slf4j.simpleLogger.defaultLogLevel=error'];
  await runScenarios(t, 'java', [...classpath, ...flags, 'Scenarios']);
});

async function runJavaScenarios(t, file) {
  const flags = [
    '-enableassertions',
    '-XX:TieredStopAtLevel=1',
    '-Dorg.slf4j.simpleLogger.defaultLogLevel=error',
  ];
  await runScenarios(t, 'java', [...flags, sourcePath('java', file)], {
    CLASSPATH: await readFile(classpathFile, 'utf8'),
  });
}

test('stream-client for Java', (t) => runJavaScenarios(t, 'StreamClientApp.java'));

test("RabbitMQ's client of AMQP 1.0, and Qpid JMS", (t) => runJavaScenarios(t, 'Amqp10App.java'));
