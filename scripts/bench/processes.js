// The broker and the load generator, each a process of its own as it is in real use.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** The absolute path of a file in the repository. */
export const pathOf = (file) => fileURLToPath(new URL(`../../${file}`, import.meta.url));

const KEYWAY = pathOf('dist/cli/main.js');
const START_TIMEOUT_MS = 30_000;

/**
 * Starts a broker on an empty directory and free ports, with default settings but for those in `environment`.
 * `pid` is set only where /proc can
 * tell of it. After `crashAndRestart` its addresses and `pid` are new.
 */
export async function startKeyway(signal, environment = {}, main = KEYWAY) {
  const dataDir = await mkdtemp(join(tmpdir(), 'keyway-bench-'));
  const flags = toFlags({
    'data-dir': dataDir,
    'amqp-port': 0,
    'pulsar-port': 0,
    'http-port': 0,
    'log-level': 'info',
  });
  let end;
  const keyway = {
    dataDir,
    async stop() {
      await end('SIGTERM');
      await rm(dataDir, { recursive: true, force: true });
    },
    /** Resolves with the milliseconds from starting the new process until it was ready. It gets `more` variables. */
    async crashAndRestart(more) {
      environment = { ...environment, ...more };
      await end('SIGKILL');
      const began = performance.now();
      await start();
      return performance.now() - began;
    },
  };
  async function start() {
    const child = spawn(process.execPath, [main, 'serve', ...flags], {
      stdio: ['ignore', 'pipe', 'inherit'],
      env: { ...process.env, ...environment },
    });
    const exited = once(child, 'exit');
    end = (how) => (child.kill(how), exited);
    const ready = await readyEntry(child.stdout, signal);
    if (ready === undefined) {
      await keyway.stop();
      throw new Error('keyway serve did not start');
    }
    const asGuest = (url) => url.replace('//', '//guest:guest@');
    const trust = environment.KEYWAY_TLS_CERT ? '?verify=verify_none' : '';
    Object.assign(keyway, {
      amqpUrl: asGuest(ready.amqp) + trust,
      pulsarUrl: ready.pulsar,
      streamUrl: ready.stream && asGuest(ready.stream),
      mqttUrl: ready.mqtt && asGuest(ready.mqtt),
      httpUrl: asGuest(ready.http),
      pid: process.platform === 'linux' ? child.pid : undefined,
    });
  }
  await start();
  return keyway;
}

/** Runs a script's `main` with a signal that Ctrl-C aborts, and prints why it failed if it does. */
export async function runInterruptibly(main) {
  const interruption = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM'])
    process.once(name, () => interruption.abort(new Error('interrupted')));
  await main(interruption.signal).catch((error) => {
    console.error(error.message);
    process.exitCode = 1;
  });
}

/** Runs `keyway bench` with each field as a flag, and returns its report. */
export async function runWorkload({ workload, ...flags }, signal) {
  signal.throwIfAborted();
  const what = `${workload} on ${new URL(flags.amqp).host}`;
  return JSON.parse(await runKeyway(what, ['bench', workload, '--json', ...toFlags(flags)]));
}

export const runKeyway = (what, args) => run(what, process.execPath, [KEYWAY, ...args]);

/** Resolves with what the command printed. `what` names it if it fails. */
export async function run(what, command, args) {
  try {
    return (await promisify(execFile)(command, args)).stdout;
  } catch (error) {
    throw new Error(`${what} failed: ${error.stderr?.trim() || (error.signal ?? error.message)}`);
  }
}

export function toFlags(fields) {
  return Object.entries(fields)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`));
}

/** The log's entry with the broker's addresses, if it comes. The rest of the log is read and dropped. */
function readyEntry(log, signal) {
  return new Promise((resolve) => {
    const giveUp = () => resolve(undefined);
    setTimeout(giveUp, START_TIMEOUT_MS).unref();
    signal.addEventListener('abort', giveUp);
    createInterface(log)
      .on('line', (line) => line.includes('"msg":"ready"') && resolve(JSON.parse(line)))
      .on('close', giveUp);
  });
}
