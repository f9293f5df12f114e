import { test } from 'node:test';
import { uniqueName } from '../../support/amqp.ts';
import { brokerUrl } from '../../support/broker.ts';
import { install, outputPath, runApplication, sourcePath } from '../toolchain.ts';

const url = await brokerUrl();

/** Builds and runs the main package in `folder`. */
async function runGo(folder) {
  const binary = outputPath('go', folder);
  await install('go', ['build', '-C', sourcePath('go', folder), '-buildvcs=false', '-o', binary]);
  await runApplication(binary, [], { AMQP_URL: url, NAME_PREFIX: uniqueName('go') });
}

test('amqp091-go: fan-out with confirms, field types, a poison message and a cancel notice', () =>
  runGo('amqp091'));
