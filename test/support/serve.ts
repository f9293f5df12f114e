// The real command, as a child process on the real disk.
import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { fileURLToPath } from 'node:url';
import { DESCRIPTORS_PER_THREAD } from '../../src/protocols/shared/threads/io-threads.ts';
import { until } from './amqp.ts';

export const MAIN = fileURLToPath(new URL('../../src/cli/main.js', import.meta.url));
const FREE_PORTS = { KEYWAY_AMQP_PORT: '0', KEYWAY_PULSAR_PORT: '0', KEYWAY_HTTP_PORT: '0' };
const { KEYWAY_THREADS = '1' } = process.env;
/** Added to a test's `openFiles`, so that there is room for as many connections with I/O threads as without. */
const THREAD_FILES = (Number(KEYWAY_THREADS) - 1) * DESCRIPTORS_PER_THREAD;

const scratch = mkdtempSync(join(tmpdir(), 'keyway-test-'));
after(() => rmSync(scratch, { recursive: true }));

export const temporaryDirectory = () => mkdtempSync(join(scratch, 'data-'));

/** Runs Node, no longer than the test does. `ended` resolves with the exit code, or else the signal. */
export function runNode(t, parameters, { env = {}, cwd = scratch, openFiles } = {}) {
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith('KEYWAY_'));
  const limited =
    openFiles === undefined ? [] : ['sh', '-c', `ulimit -n ${openFiles + THREAD_FILES} && exec "$@"`, 'sh'];
  const [program, ...rest] = [...limited, process.execPath, ...parameters];
  const child = spawn(program, rest, {
    cwd,
    env: { ...Object.fromEntries(inherited), ...FREE_PORTS, KEYWAY_THREADS, ...env },
  });
  const run = {
    child,
    pid: child.pid,
    stdout: '',
    stderr: '',
    hasEnded: false,
    ended: once(child, 'close').then(([code, signal]) => {
      run.hasEnded = true;
      return code ?? signal;
    }),
    stop(signal) {
      child.kill(signal);
      return run.ended;
    },
  };
  for (const name of ['stdout', 'stderr'])
    child[name].setEncoding('utf8').on('data', (text) => (run[name] += text));
  t.after(() => run.stop('SIGKILL'));
  return run;
}

export const keyway = (t, parameters, options) => runNode(t, [MAIN, ...parameters], options);

/** Starts `keyway serve` and waits until it is ready. The run gains `ready`, which is that log entry, and `url`. */
export async function serve(t, parameters, options) {
  const run = keyway(t, ['serve', ...parameters], options);
  const ready = await until(() => {
    assert.ok(!run.hasEnded, `the broker did not start: ${run.stderr}`);
    const lines = run.stdout.split('\n').slice(0, -1);
    return lines.map((line) => JSON.parse(line)).find((entry) => entry.msg === 'ready');
  }, 30_000);
  return Object.assign(run, { ready, url: ready.amqp });
}

/** Runs a `keyway serve` that must not start, and returns what it said. */
export async function refusal(t, exitCode, parameters, options) {
  const run = keyway(t, ['serve', ...parameters], options);
  await until(() => run.hasEnded || run.stdout.includes('"ready"'), 30_000);
  assert.equal(await run.stop('SIGKILL'), exitCode, run.stdout + run.stderr);
  return run.stderr;
}
