// The broker and the load generator, each a process of its own as it is in real use.
import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

const KEYWAY = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
const HOST = '127.0.0.1';
const START_TIMEOUT_MS = 30_000;

/** Starts a broker with default settings on an empty directory. `pid` is set only where /proc can tell of it. */
export async function startKeyway(signal) {
  const port = await freePort();
  const dataDir = await mkdtemp(join(tmpdir(), 'keyway-bench-'));
  const child = spawn(
    process.execPath,
    [KEYWAY, 'serve', '--data-dir', dataDir, '--amqp-port', String(port)],
    {
      env: { ...process.env, KEYWAY_PULSAR_PORT: '0', KEYWAY_HTTP_PORT: '0' },
      stdio: ['ignore', 'ignore', 'inherit'],
    },
  );
  const exited = once(child, 'exit');
  const stop = async () => {
    child.kill();
    await exited;
    await rm(dataDir, { recursive: true });
  };
  for (const deadline = Date.now() + START_TIMEOUT_MS; !(await accepts(port)); await sleep(50)) {
    if (child.exitCode === null && child.signalCode === null && Date.now() < deadline && !signal.aborted)
      continue;
    await stop();
    throw new Error('keyway serve did not start');
  }
  return {
    url: `amqp://guest:guest@${HOST}:${port}`,
    pid: process.platform === 'linux' ? child.pid : undefined,
    stop,
  };
}

/** Runs `keyway bench` with each field as a flag, and returns its report. */
export async function runWorkload({ workload, ...flags }, signal) {
  const args = Object.entries(flags)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => (value === true ? `--${name}` : `--${name}=${value}`));
  signal.throwIfAborted();
  try {
    const { stdout } = await promisify(execFile)(process.execPath, [
      KEYWAY,
      'bench',
      workload,
      '--json',
      ...args,
    ]);
    return JSON.parse(stdout);
  } catch (error) {
    throw new Error(
      `${workload} failed on ${new URL(flags.amqp).host}: ${error.stderr?.trim() || (error.signal ?? error.message)}`,
    );
  }
}

async function freePort() {
  const server = createServer().listen(0, HOST);
  await once(server, 'listening');
  const { port } = server.address();
  await once(server.close(), 'close');
  return port;
}

async function accepts(port) {
  const socket = connect(port, HOST);
  const connected = await once(socket, 'connect').then(
    () => true,
    () => false,
  );
  socket.destroy();
  return connected;
}
