// Backups that a fault strikes. A backup may fail then, but a backup that succeeds must be whole.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import amqp from 'amqplib';
import { Daemon } from '../daemon.js';
import { idIn } from './bodies.js';
import { now } from './history.js';
import { fetchFrom, urlOf } from './login.js';

/** Nobody reads this queue until the end, so a backup has all that its lane has confirmed. */
const [LANE, QUEUE] = ['copies', 'backlog'];

/** Resolves with a new folder in `parent`, and the time at which the backup began. */
export async function takeBackup(machine, parent) {
  const folder = await mkdtemp(join(parent, 'backup-'));
  const since = now();
  const { body } = await fetchFrom(machine, 'GET', '/api/keyway/backup');
  const tar = spawn('tar', ['-xf', '-', '-C', folder], { stdio: ['pipe', 'ignore', 'ignore'] });
  // Only the broker's answer says whether the backup succeeded. What tar lacks shows when the backup is read.
  await Promise.all([pipeline(body, tar.stdin), once(tar, 'exit')]);
  return { folder, since };
}

/** Serves a backup, and records what its queue has. */
export async function readBackup({ history, main }, { folder, since }) {
  const flags = [`--data-dir=${folder}`, '--pulsar-port=off', '--http-port=off', '--threads=1'];
  const broker = new Daemon({
    name: `the broker on ${folder}`,
    command: [process.execPath, main, 'serve', ...flags],
    readyLine: /"msg":"ready"/,
  });
  await broker.start();
  const connection = await amqp.connect(urlOf({ host: '127.0.0.1', ports: { amqp: 5672 } }));
  const channel = await connection.createChannel();
  const ids = [];
  for (let message; (message = await channel.get(QUEUE, { noAck: true }));) ids.push(idIn(message.content));
  history.record('backup', { lane: LANE, since, ids });
  await connection.close();
  await broker.kill();
}
