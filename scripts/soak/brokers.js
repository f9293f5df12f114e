// The servers of a soak: one node, or three nodes and three NATS servers, with every door open.
import { join } from 'node:path';
import { pathOf, toFlags } from '../bench/processes.js';
import { Cluster } from '../cluster/cluster.js';
import { Daemon } from '../cluster/daemon.js';

const DOORS = ['amqp', 'pulsar', 'stream', 'mqtt', 'stomp', 'http'];
const PROBE = new URL('probe.js', import.meta.url);
const FLAGS = toFlags({
  ...Object.fromEntries(DOORS.map((door) => [`${door}-port`, 0])),
  // By default these two budgets take days to fill, and until then they would look like leaks.
  'audit-limit': '4MiB',
  'hold-limit': '4MiB',
});

export function startNode(folder) {
  const dataDir = join(folder, 'keyway');
  const node = new Daemon({
    name: 'the node',
    command: [process.execPath, pathOf('dist/cli/main.js'), 'serve', `--data-dir=${dataDir}`, ...FLAGS],
    logFile: join(folder, 'keyway.log'),
    readyLine: /"msg":"ready"/,
  });
  const machines = [{ name: 'node', folder, dataDir, node }];
  return start({ machines, start: () => node.start(), stop: () => node.stop() });
}

export async function startCluster(folder) {
  return start(await Cluster.prepare({ folder, flags: FLAGS }));
}

/** Gives each machine the `urls` of its doors. `crashed` is aborted if a server ends unasked. */
async function start(servers) {
  const crash = new AbortController();
  const errors = [];
  for (const machine of servers.machines) {
    const { node, nats, folder } = machine;
    const options = `${process.env.NODE_OPTIONS ?? ''} --import=${PROBE.href}`;
    node.env = { ...process.env, NODE_OPTIONS: options, SOAK_FOLDER: folder };
    node.on('line', (line) => {
      if (line.includes('"level":"error"')) console.error(errors.at(errors.push(line) - 1));
      if (!node.readyLine.test(line)) return;
      const ready = JSON.parse(line);
      machine.urls = Object.fromEntries(DOORS.map((door) => [door, new URL(ready[door])]));
    });
    for (const daemon of [node, nats])
      daemon?.on('crash', (error) => {
        console.error(error.message);
        crash.abort(error);
      });
  }
  const stop = () => servers.stop();
  await servers.start().catch((error) => stop().then(() => Promise.reject(error)));
  return { machines: servers.machines, errors, crashed: crash.signal, stop };
}
