// What a soak measures of each server, and when that counts as flat. A megabyte is a million bytes.
import { on } from 'node:events';
import { cpuSecondsOf, descriptorsOf, diskBytes, statusBytes } from '../bench/usage.js';

const COLLECTION_TIMEOUT_MS = 60_000;
const MOST_OPEN_FILES = 160;

const megabytes = (bytes) => Math.round(bytes / 10_000) / 100;
const peak = (values) => Math.max(...values);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** How the samples of a third of the run are summed up, and what the last third may reach, given the middle third. */
const RULES = {
  'resident MB': { summary: median, limit: (before) => 1.05 * before },
  'heap MB': { summary: median, limit: (before) => before + 1 },
  // At a modest rate V8 goes on compiling for the whole run, so its code would hide a leak in the rest of the heap.
  'code MB': { summary: median, limit: (before) => before + 4 },
  'buffers MB': { summary: median, limit: (before) => before + 8 },
  descriptors: { summary: median, limit: (before) => before + 5 },
  // Storage keeps its files open up to a bound, and merges small files only once it has 64.
  'open data files': { summary: peak, limit: () => MOST_OPEN_FILES },
  // A journal grows until a checkpoint frees a part of it, so only the peaks compare.
  'disk MB': { summary: peak, limit: (before) => 1.1 * before + 4 },
};

export class Gauges {
  #servers;
  #began = performance.now();
  #cpuSecondsBefore;

  constructor(machines) {
    this.#servers = machines.flatMap(({ name, node, dataDir, nats, natsDir }) => [
      { name, daemon: node, folder: dataDir, hasHeap: true },
      ...(nats ? [{ name: `NATS ${name}`, daemon: nats, folder: natsDir }] : []),
    ]);
    this.#cpuSecondsBefore = this.#cpuSeconds();
  }

  /** Gives each server's gauges by its name. The heap and the buffers are read only after a collection. */
  async read(collects) {
    const sample = {};
    for (const { name, daemon, folder, hasHeap } of this.#servers) {
      const descriptors = descriptorsOf(daemon.pid);
      const files = descriptors.filter(
        (path) => path.startsWith(folder) && !path.endsWith('(deleted)'),
      ).length;
      sample[name] = {
        'resident MB': megabytes(statusBytes(daemon.pid, 'VmRSS')),
        descriptors: descriptors.length - files,
        'open data files': files,
        'disk MB': megabytes(diskBytes(folder)),
        ...(collects && hasHeap && (await collect(daemon))),
      };
    }
    return sample;
  }

  /** The mean number of cores that the servers have kept busy. */
  cores() {
    return (1000 * (this.#cpuSeconds() - this.#cpuSecondsBefore)) / (performance.now() - this.#began);
  }

  #cpuSeconds() {
    return this.#servers.reduce((sum, { daemon }) => sum + cpuSecondsOf(daemon.pid), 0);
  }
}

/** `probe.js` answers the signal. */
async function collect(daemon) {
  const lines = on(daemon, 'line', { signal: AbortSignal.timeout(COLLECTION_TIMEOUT_MS) });
  process.kill(daemon.pid, 'SIGUSR2');
  for await (const [line] of lines) {
    if (!line.startsWith('heap ')) continue;
    const { data, code, external } = JSON.parse(line.slice('heap '.length));
    return { 'heap MB': megabytes(data), 'code MB': megabytes(code), 'buffers MB': megabytes(external) };
  }
}

/** The first third is left out, since caches fill and V8 compiles in it. */
export function flatness(samples) {
  const third = Math.floor(samples.length / 3);
  const parts = [samples.slice(-2 * third, -third), samples.slice(-third)];
  return Object.keys(samples[0]).flatMap((server) =>
    Object.entries(RULES).flatMap(([gauge, { summary, limit }]) => {
      const readings = parts.map((part) => part.flatMap((sample) => sample[server][gauge] ?? []));
      if (readings.flat().length === 0) return [];
      const [before, value] = readings.map(summary);
      return [{ title: `${server}: ${gauge}`, before, value, atMost: limit(before) }];
    }),
  );
}
