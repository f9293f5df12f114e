import { join } from 'node:path';
import { pathOf, run } from '../../bench/processes.js';
import { Daemon } from '../daemon.js';
import { BEAT_MS } from './beat.js';
import { lanesOf } from './lanes.js';

const PROGRAM = pathOf('build/faults/pulsar-clients');

/** Builds with the Go module of the interop tests, so that the client's version is pinned once. */
export async function buildPulsarClients() {
  const source = pathOf('scripts/cluster/faults/pulsar-clients.go');
  const build = ['build', '-C', pathOf('test/interop/go'), '-buildvcs=false', '-o', PROGRAM, source];
  await run("building the fault run's Pulsar clients, which takes Go,", 'go', build);
}

/**
 * Pulsar's clients go wherever lookups send them. Each machine's clients run inside its namespace, so that the clients
 * of an isolated machine can reach only the minority.
 */
export function pulsarClients(history, { name, enter, folder, pulsarUrl }, login) {
  const lanes = lanesOf('pulsar').map(({ lane, topic, subscriptions }) => ({
    lane,
    topic,
    subscriptions: subscriptions.filter(({ isPulsar }) => isPulsar).map((each) => each.name),
    outputs: subscriptions.filter(({ isOutput }) => isOutput).map((each) => each.queue),
  }));
  const settings = {
    ...login,
    machine: name,
    url: pulsarUrl,
    lanes,
    beatMs: BEAT_MS,
    logFile: join(folder, 'pulsar-clients.log'),
  };
  const daemon = new Daemon({
    name: `Pulsar clients of ${name}`,
    command: [...enter, PROGRAM, JSON.stringify(settings)],
    readyLine: /^ready$/,
  });
  return daemon.on('line', (line) => {
    if (!line.startsWith('{')) return;
    const event = JSON.parse(line);
    history.record(event.type, event);
  });
}
