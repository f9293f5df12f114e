import { after } from 'node:test';

/**
 * The URL of a broker for one test file: Keyway in memory, or whichever broker TEST_AMQP_URL names.
 * Running a file against RabbitMQ that way checks that what it expects is what RabbitMQ does.
 */
export async function brokerUrl() {
  if (process.env.TEST_AMQP_URL) return process.env.TEST_AMQP_URL;
  const { startBroker } = await import('../../src/index.ts');
  const broker = await startBroker();
  after(() => broker.close());
  return broker.amqpUrl;
}
