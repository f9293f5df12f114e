import { after } from 'node:test';

/** Set by `npm run test:on-cluster`, which runs the tests of behaviour again with their clients on different nodes. */
export const IS_ON_CLUSTER = Boolean(process.env.TEST_ON_CLUSTER);

/** The `amqpUrl`, `pulsarUrl` and `httpUrl` of a fresh Keyway, which ends with the test `t` or else with the file. A cluster ignores `settings`. */
export async function openBroker(t = { after }, settings = {}) {
  if (IS_ON_CLUSTER) {
    const { dealOver, startCluster } = await import('./cluster.ts');
    return dealOver(t, (await startCluster(t)).machines);
  }
  const { startBroker } = await import('../../src/index.ts');
  const broker = await startBroker(settings);
  t.after(() => broker.close());
  return broker;
}

/** The same URLs, for a test file whose names are all unique. On a cluster, such files share the nodes. */
export async function sharedBroker() {
  const { TEST_SHARED_CLUSTER } = process.env;
  if (!TEST_SHARED_CLUSTER) return openBroker();
  const { dealOver } = await import('./cluster.ts');
  return dealOver({ after }, JSON.parse(TEST_SHARED_CLUSTER));
}

/**
 * The URL of a broker for one test file: Keyway, or whichever broker TEST_AMQP_URL names.
 * Running a file against RabbitMQ that way checks that what it expects is what RabbitMQ does.
 */
export async function brokerUrl() {
  return process.env.TEST_AMQP_URL || (await sharedBroker()).amqpUrl;
}
