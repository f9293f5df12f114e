// Load on Keyway's Pulsar port, from Pulsar's own Go client.
import { randomUUID } from 'node:crypto';
import { meterProgram } from './clients.js';
import { pathOf, run, runKeyway, toFlags } from './processes.js';

const PROGRAM = pathOf('build/bench/pulsar-load');

/** It borrows the module of the interop tests, so that the client's version is pinned once. */
export async function buildPulsarLoad() {
  const source = pathOf('scripts/bench/pulsar-load.go');
  await run("building the Pulsar rows' load, which takes Go,", 'go', [
    'build',
    '-C',
    pathOf('test/interop/go'),
    '-buildvcs=false',
    '-o',
    PROGRAM,
    source,
  ]);
}

/** Publishes to a new topic, which is read back and deleted. Its report has the fields of `keyway bench ingest`. */
export async function runPulsarLoad({ count, pulsar }, keyway, signal) {
  signal.throwIfAborted();
  const topic = `bench-${randomUUID()}`;
  const flags = toFlags({ url: keyway.pulsarUrl, topic, count, ...pulsar });
  const report = await meterProgram(
    'the Pulsar client',
    [PROGRAM, ...flags],
    { count, pid: keyway.pid },
    signal,
  );
  await runKeyway(`deleting ${topic}`, ['delete_queue', topic, `--url=${keyway.httpUrl}`]);
  return report;
}
