// Load on Keyway's Pulsar port, from Pulsar's own Go client.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { Meter } from '../../dist/bench/meter.js';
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
  const child = spawn(PROGRAM, toFlags({ url: keyway.pulsarUrl, topic, count, ...pulsar }), {
    stdio: ['pipe', 'pipe', 'inherit'],
    signal,
  });
  const succeeded = once(child, 'close').then(
    ([code]) => code === 0,
    () => false,
  );
  const failure = new Error(`the Pulsar client failed on ${keyway.pulsarUrl}`);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const nextLine = async () => (await lines.next()).value ?? Promise.reject(signal.reason ?? failure);
  child.stdin.on('error', () => {}); // Its exit says more than the broken pipe does.

  await nextLine();
  let clientUs;
  const measurement = await new Meter(keyway.pid).measure(count, async () => {
    child.stdin.write('publish\n');
    clientUs = Number(await nextLine());
  });
  child.stdin.end('read back\n');
  if (!(await succeeded)) throw signal.reason ?? failure;
  await runKeyway(`deleting ${topic}`, ['delete_queue', topic, `--url=${keyway.httpUrl}`]);
  return { ...measurement, clientCpuUs: clientUs / count };
}
