// Makes one machine behave like several, with a network between them and slower disks.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, open, rm } from 'node:fs/promises';
import { connect, createServer } from 'node:net';
import { networkInterfaces, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { UNSHARE } from '../cluster/faults/network.js';
import { pathOf, run } from './processes.js';
import { median } from './table.js';

const PROGRAM = pathOf('build/bench/delays');
const PACKET_US = 1000;
const SYNC_US = 2000;
const SAMPLES = 51;
const NEEDS = 'delaying packets, which takes Linux 5.19, iproute2 and iptables,';

/** Whether this process is the one that `rerunWithDelays` started. */
export const hasDelays = process.env.BENCH_HAS_DELAYS === 'yes';

/** Runs this script again, in a network namespace of its own and with slower syncs. Resolves with its exit code. */
export async function rerunWithDelays() {
  await mkdir(dirname(PROGRAM), { recursive: true });
  const source = pathOf('scripts/bench/delays.c');
  await run('building delays.c, which takes Linux and a C compiler,', 'cc', ['-O2', '-o', PROGRAM, source]);
  const [program, ...words] = [...UNSHARE, PROGRAM, `${PACKET_US}`, `${SYNC_US}`, ...process.argv];
  // With io_uring, which some versions of Node use, a sync would not be a system call.
  const env = { ...process.env, BENCH_HAS_DELAYS: 'yes', UV_USE_IO_URING: '0' };
  const child = spawn(program, words, { stdio: 'inherit', env });
  process.on('SIGTERM', () => child.kill());
  return (await once(child, 'exit'))[0] ?? 1;
}

/** Delays every packet, until its port is made local. Resolves with a sentence on the delays as they were measured. */
export async function delayPackets() {
  if (Object.keys(networkInterfaces()).length > 0) throw new Error('this is not a new network namespace');
  await run(NEEDS, 'ip', ['link', 'set', 'lo', 'up']);
  await iptables('--append OUTPUT --jump NFQUEUE');
  const [roundTripMs, syncMs] = [await timeRoundTrip(), await timeSync()];
  return `A round trip between machines took ${roundTripMs.toFixed(2)} ms, and a sync ${syncMs.toFixed(2)} ms.`;
}

/** While `work` runs, packets to and from these ports are not delayed, as if both ends were on one machine. */
export async function withLocalPorts(ports, work) {
  if (!hasDelays) return work();
  const rule = `OUTPUT --protocol tcp --match multiport --ports ${ports.join(',')} --jump ACCEPT`;
  await iptables(`--insert ${rule}`);
  return work().finally(() => iptables(`--delete ${rule}`));
}

const iptables = (words) => run(NEEDS, 'iptables', words.split(' '));

async function timeRoundTrip() {
  const server = createServer((socket) => socket.pipe(socket)).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const socket = connect(server.address().port, '127.0.0.1');
  const ms = await medianMs(() => (socket.write('x'), once(socket, 'data')));
  socket.end();
  server.close();
  return ms;
}

async function timeSync() {
  const path = join(tmpdir(), `keyway-sync-${process.pid}`);
  const file = await open(path, 'wx');
  const ms = await medianMs(() => file.write('x').then(() => file.sync()));
  await file.close();
  await rm(path);
  return ms;
}

async function medianMs(work) {
  const times = [];
  while (times.length < SAMPLES) {
    const began = performance.now();
    await work();
    times.push(performance.now() - began);
  }
  return median(times);
}
