// Runs other languages' tools, and the applications built with them, as child processes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import { resolve } from 'node:path';

const INSTALL_TIMEOUT_MS = 10 * 60_000;
const APPLICATION_TIMEOUT_MS = 2 * 60_000;

// Compiled tests run from a temporary folder, so both paths start from the working directory.
export const sourcePath = (...parts) => resolve('test/interop', ...parts);
export const outputPath = (...parts) => resolve('build/interop', ...parts);

/** Runs one step of installing or building a client. */
export const install = (command, args) => run(command, args, {}, INSTALL_TIMEOUT_MS);

/** Runs an application that checks its own results, and exits with 0 only if they are right. */
export const runApplication = (command, args, env, timeoutMs = APPLICATION_TIMEOUT_MS) =>
  run(command, args, env, timeoutMs);

const running = new Set();

// A child in its own process group does not hear the terminal's Ctrl-C, so it is ended from here.
process.on('exit', () => running.forEach(killGroup));
for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) {
  process.on(signal, () => process.exit(128 + constants.signals[signal]));
}

/** Never blocks, since the broker shares this process. Gives all that the child printed, as a failure does. */
async function run(command, args, env, timeoutMs) {
  const child = spawn(command, args, {
    env: { ...process.env, ...env },
    stdio: ['ignore', 'pipe', 'pipe'],
    detached: true,
  });
  await once(child, 'spawn').catch((cause) => {
    throw new Error(`could not start ${command}, which the interop tests need on the PATH`, { cause });
  });
  running.add(child);
  // Workers that it leaves behind would hold the pipes open.
  child.once('exit', () => killGroup(child));

  let output = '';
  for (const pipe of [child.stdout, child.stderr]) {
    pipe.setEncoding('utf8').on('data', (text) => (output += text));
  }
  const timer = setTimeout(() => {
    output += `\n[killed after ${timeoutMs / 1000} s]`;
    killGroup(child);
  }, timeoutMs);

  const [code, signal] = await once(child, 'close');
  clearTimeout(timer);
  running.delete(child);
  if (code !== 0) throw new Error(`${command} ${args.join(' ')} ended with ${signal ?? code}:\n${output}`);
  return output;
}

function killGroup(child) {
  try {
    process.kill(-child.pid, 'SIGKILL');
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}
