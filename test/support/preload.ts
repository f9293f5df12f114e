// `scripts/test.js` loads this before each test file.
import { setFlagsFromString } from 'node:v8';

const [, folder, file] = /\/test\/([^/]+)\/(.*)$/.exec(process.argv[1] ?? '') ?? [];

/** Seeded models and simulations. Any other file ends before optimised code has paid for its compiling. */
const COMPUTING = [
  'account',
  'delivery',
  'faults',
  'fuzz',
  'limits',
  'routing',
  'simulated-cluster',
  'storage',
];
if (!COMPUTING.includes(folder)) setFlagsFromString('--no-opt');

const BEHAVIOUR =
  'access amqp audit cli delivery http links narrowing policies pulsar queues server stomp stream-protocol streams'.split(
    ' ',
  );
const hasThreads =
  Boolean(process.env.TEST_WITH_THREADS) &&
  (BEHAVIOUR.includes(folder) || file === 'large-bodies.test.js') &&
  // These files add a protocol or watch what is loaded, which they must do before the server's modules load.
  !['new-protocol.test.js', 'websocket.test.js', 'loading.test.js'].includes(file);

// Every `keyway serve` reads the variable. The brokers in the test's own process are given the setting.
process.env.KEYWAY_THREADS = hasThreads ? '2' : '1';
if (hasThreads) {
  const { Server } = await import('../../src/server/server.ts');
  const start = Server.start.bind(Server);
  Server.start = (settings, parts) =>
    start({ ...settings, threads: settings.threads > 2 ? settings.threads : 2 }, parts);
}
