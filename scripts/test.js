// Compiles the tests and runs those whose path begins with one of the arguments, such as
// `storage` or `amqp/routing`. With no arguments it runs all but the named suites and the simulations.
// With --on-cluster, a test that asks for a broker gets a cluster, and by default all that can use a cluster are run.
// With --with-threads, the brokers in the tests of behaviour have an I/O thread.
import { setMaxListeners } from 'node:events';
import { readdirSync } from 'node:fs';
import { constants } from 'node:os';
import { join, resolve } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { run } from 'node:test';
import { spec } from 'node:test/reporters';
import { pathToFileURL } from 'node:url';
import { parseArgs } from 'node:util';
import { Cluster } from './cluster/cluster.js';
import { addConsole, compileTests, withSourcePositions } from './compile-tests.js';

/** Each needs more than Node, or takes a process to its full size. */
const NAMED_SUITES = [
  'archive',
  'cluster',
  'console',
  'interop',
  'differential',
  'exhaustion/real',
  'full-disk',
  'ldap',
  'limits',
  'long-faults',
  'package',
];

/** The seeded runs of a whole broker, which `--simulations` chooses. */
const SIMULATIONS = ['account', 'faults/simulation', 'fuzz/fuzzers', 'simulated-cluster'];

/** Only these suites reach beyond loopback, to install packages. */
const INSTALL_PACKAGES = ['interop', 'package'];

const LOAD_THE_CONSOLE = ['console', 'http', 'ldap/every-principal'];

/** The tests of behaviour that can run on a cluster. Unless they ask for a fresh broker, they share one cluster. */
const ON_CLUSTER = [
  'amqp',
  'queues',
  'streams',
  'delivery/key-shared',
  'delivery/modes',
  'pulsar/batches',
  'pulsar/chunks',
  'pulsar/dead-letters',
  'pulsar/split',
];

/** Long files start first, so that a run does not end with one file on one core. */
const LONG_FILES = [
  'archive',
  'limits',
  'cluster/backup',
  'cluster/faults',
  'cluster/moving',
  'cluster/split',
  'links/migrate',
  'cli/routing',
  'examples',
];

/** Optimising the WebAssembly inside `fetch` costs a test process more CPU than most files' tests do. */
const NODE_FLAGS = ['--no-wasm-tier-up', '--no-wasm-dynamic-tiering'];

const isUnder = (path, prefixes) => prefixes.some((prefix) => path.startsWith(prefix));

function findTests(compiled, prefixes) {
  const paths = readdirSync(join(compiled, 'test'), { recursive: true })
    .filter((path) => path.endsWith('.test.js'))
    .filter((path) =>
      prefixes.length > 0 ? isUnder(path, prefixes) : !isUnder(path, [...NAMED_SUITES, ...SIMULATIONS]),
    );
  if (paths.length === 0) throw new Error(`no test matches ${prefixes.join(', ')}`);
  return paths.sort((a, b) => isUnder(b, LONG_FILES) - isUnder(a, LONG_FILES) || a.localeCompare(b));
}

/** test/support/broker.ts finds the cluster in the environment. */
async function startSharedCluster(compiled) {
  const cluster = await Cluster.prepare({ main: resolve(compiled, 'src/cli/main.js') });
  for (const daemon of cluster.daemons) {
    daemon.on('crash', (error) => {
      console.error(error);
      process.exitCode = 1;
    });
  }
  await cluster.start();
  process.env.TEST_SHARED_CLUSTER = JSON.stringify(cluster.machines, ['amqpUrl', 'pulsarUrl', 'httpUrl']);
  return cluster;
}

async function runTests(files) {
  // Each file's process is started with this process's flags.
  process.execArgv.push(...NODE_FLAGS);
  const events = run({ files, concurrency: 3, signal: interruption.signal });
  events.on('test:fail', () => (process.exitCode = 1));
  await pipeline(events, new spec(), async (report) => {
    for await (const text of report) process.stdout.write(withSourcePositions(String(text)));
  });
}

// A signal would otherwise leave the test files and the shared cluster running.
const interruption = new AbortController();
setMaxListeners(Infinity, interruption.signal);
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) {
  process.on(signal, () => {
    interruption.abort();
    process.exit(128 + constants.signals[signal]);
  });
}

const { values, positionals } = parseArgs({
  options: {
    'on-cluster': { type: 'boolean' },
    'with-threads': { type: 'boolean' },
    simulations: { type: 'boolean' },
  },
  allowPositionals: true,
});
const isOnCluster = values['on-cluster'] === true;
if (isOnCluster) process.env.TEST_ON_CLUSTER = 'true';
if (values['with-threads']) process.env.TEST_WITH_THREADS = 'true';

function usualPrefixes() {
  if (isOnCluster) return ON_CLUSTER;
  return values.simulations ? SIMULATIONS : [];
}

const compiled = await compileTests();
const paths = findTests(compiled, positionals.length > 0 ? positionals : usualPrefixes());
NODE_FLAGS.push(`--import=${pathToFileURL(join(compiled, 'test/support/preload.js')).href}`);
if (paths.some((path) => isUnder(path, LOAD_THE_CONSOLE))) await addConsole(compiled);
// With extra authorities, each of the hundreds of processes would load every root certificate as it starts.
if (!paths.some((path) => isUnder(path, INSTALL_PACKAGES))) delete process.env.NODE_EXTRA_CA_CERTS;
const sharesCluster = isOnCluster && paths.some((path) => isUnder(path, ON_CLUSTER));
const cluster = sharesCluster ? await startSharedCluster(compiled) : undefined;
try {
  await runTests(paths.map((path) => join(compiled, 'test', path)));
} finally {
  await cluster?.stop();
}
