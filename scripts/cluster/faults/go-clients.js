import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import { pathOf, run } from '../../bench/processes.js';
import { Daemon } from '../daemon.js';
import { beatMs } from './beat.js';
import { LOGIN } from './login.js';

const PROGRAM = pathOf('build/faults/go-clients');

/** Builds with the Go module of the interop tests, so that the clients' versions are pinned once. */
export async function buildGoClients() {
  const folder = pathOf('scripts/cluster/faults/go');
  const sources = (await readdir(folder)).map((name) => join(folder, name));
  const build = ['build', '-C', pathOf('test/interop/go'), '-buildvcs=false', '-o', PROGRAM, ...sources];
  await run("building the fault run's Pulsar and stream clients, which takes Go,", 'go', build);
}

/**
 * Pulsar's and the stream protocol's clients go wherever lookups send them. Each machine's clients run inside its
 * namespace, so that the clients of an isolated machine can reach only the minority. Each of `clients` has a `role`,
 * a `door`, a `lane` and, for a consumer, a `subscription`.
 */
export function goClients(history, { name, host, ports, enter, folder, pulsarUrl }, clients) {
  const settings = {
    ...LOGIN,
    machine: name,
    host,
    streamPort: ports.stream,
    pulsarUrl,
    clients,
    beatMs,
    logFile: join(folder, 'go-clients.log'),
  };
  const daemon = new Daemon({
    name: `Go clients of ${name}`,
    command: [...enter, PROGRAM, JSON.stringify(settings)],
    readyLine: /^ready$/,
  });
  return daemon.on('line', (line) => {
    if (!line.startsWith('{')) return;
    const event = JSON.parse(line);
    history.record(event.type, event);
  });
}
