// Keeps one node or a cluster under churning clients of every protocol, and says whether what it uses stays flat and
// every confirmed message arrives. It uses what is in dist/, so build first. It reads /proc, so it needs Linux.
import { appendFileSync } from 'node:fs';
import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs } from 'node:util';
import { runInterruptibly } from './bench/processes.js';
import { markdownTable } from './bench/table.js';
import { startCluster, startNode } from './soak/brokers.js';
import { flatness, Gauges } from './soak/gauges.js';
import { CLIENT_NAMES, Traffic } from './soak/traffic.js';

const SAMPLE_MS = 5000;
const SAMPLES_PER_COLLECTION = 6;
const USAGE = `usage: npm run soak -- [--cluster] [--minutes 60] [--pace 1] [--only NAME,NAME] [--folder PATH]
--pace multiplies every client's rate
--only chooses the churning clients: ${CLIENT_NAMES.join(', ')}
--folder must not exist yet, and keeps the data, the logs and samples.jsonl. Otherwise they are kept only if the soak fails
A node writes a heap snapshot into its folder when it gets SIGURG.`;

function readOptions() {
  try {
    const text = { type: 'string' };
    const { values } = parseArgs({
      options: { cluster: { type: 'boolean' }, minutes: text, pace: text, only: text, folder: text },
    });
    const [minutes, pace] = [Number(values.minutes ?? 60), Number(values.pace ?? 1)];
    const only = values.only?.split(',') ?? CLIENT_NAMES;
    const unknown = only.find((name) => !CLIENT_NAMES.includes(name));
    if (unknown !== undefined) throw new Error(`there is no client named '${unknown}'`);
    if (!(minutes >= 1.5)) throw new Error('--minutes must be a number, from 1.5');
    if (!(pace > 0)) throw new Error('--pace must be a number above 0');
    if (process.platform !== 'linux') throw new Error('the soak reads /proc, so it needs Linux');
    return { ...values, minutes, pace, only };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/** Resolves with the rows of the verdict. */
async function soak(brokers, folder, options, signal) {
  const traffic = new Traffic(brokers.machines, options);
  const gauges = new Gauges(brokers.machines);
  const samples = [];
  try {
    await traffic.start();
    const began = performance.now();
    while (samples.length < (options.minutes * 60_000) / SAMPLE_MS) {
      const waitMs = began + (samples.length + 1) * SAMPLE_MS - performance.now();
      await sleep(Math.max(0, waitMs), undefined, { signal });
      const collects = (samples.length + 1) % SAMPLES_PER_COLLECTION === 0;
      const sample = await gauges.read(collects);
      samples.push(sample);
      const line = JSON.stringify({ seconds: (samples.length * SAMPLE_MS) / 1000, ...sample });
      appendFileSync(join(folder, 'samples.jsonl'), `${line}\n`);
      if (collects) console.error(line);
    }
    const cores = { title: 'CPU of the servers, in cores', value: gauges.cores() };
    await traffic.finish();
    const errors = { title: 'errors in the logs', value: brokers.errors.length, atMost: 0 };
    return [...flatness(samples), ...traffic.figures(), errors, cores];
  } finally {
    traffic.stop();
  }
}

const isMet = ({ value, atMost = Infinity, atLeast = 0 }) => value <= atMost && value >= atLeast;
const format = (number) => number?.toLocaleString('en-US', { maximumFractionDigits: number < 1 ? 2 : 1 });

function toRow(figure) {
  const { title, before, value, atMost, atLeast } = figure;
  const target = atMost === undefined ? atLeast && `at least ${atLeast}` : `at most ${format(atMost)}`;
  return [
    title,
    format(before) ?? '',
    format(value),
    target ?? '',
    target ? (isMet(figure) ? 'yes' : 'no') : '',
  ];
}

await runInterruptibly(async (signal) => {
  const options = readOptions();
  const folder = resolve(options.folder ?? (await mkdtemp(join(tmpdir(), 'keyway-soak-'))));
  if (options.folder !== undefined) await mkdir(folder);
  console.error(`data, logs and samples are in ${folder}`);
  const brokers = await (options.cluster ? startCluster : startNode)(folder);
  const figures = await soak(brokers, folder, options, AbortSignal.any([signal, brokers.crashed])).finally(
    brokers.stop,
  );
  console.log(
    markdownTable(['Figure', 'Middle third', 'Last third, or all', 'Target', 'Met'], figures.map(toRow)),
  );
  const missed = figures.filter((figure) => !isMet(figure));
  if (missed.length > 0) throw new Error(`the soak failed: ${missed.map(({ title }) => title).join('; ')}`);
  console.log(`the soak passed, after ${options.minutes} minutes`);
  if (options.folder === undefined) await rm(folder, { recursive: true });
});
