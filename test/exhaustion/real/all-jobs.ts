// All jobs at once, in a shortage that is not simulated.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { MemoryObjects } from '../../support/memory-objects.ts';
import { temporaryDirectory } from '../../support/serve.ts';
import { exhaust, GOES_ON } from '../exhaust.ts';
import { JOBS } from '../jobs.ts';
import { RESERVE, Site } from '../site.ts';

const SHORTAGE_MS = 20_000;

/** A broker on the real disk. Its archive is in memory, unless `options` name another. */
export function realSite(t, options, stepMs) {
  const [dataDir, store] = [temporaryDirectory(), new MemoryObjects()];
  const objectStore = options.archive === undefined ? store : undefined;
  const site = new Site(t, { dataDir, objectStore, diskFreeLimit: RESERVE, ...options }, stepMs);
  return Object.assign(site, {
    keys: async () => [...store.objects.keys()],
    // A file may be freed between the listing and the read.
    contents: () =>
      site.until(async () => {
        const names = readdirSync(join(dataDir, 'messages'));
        try {
          return names.map((name) => readFileSync(join(dataDir, 'messages', name)));
        } catch (error) {
          if (error.code !== 'ENOENT') throw error;
        }
      }),
  });
}

/** The shortage `holdsUp` some jobs, and must not hold up those that it `spares`. What it does to the rest is up to chance. */
export async function exhaustAll(site, shortage) {
  const { holdsUp, spares = () => false } = shortage;
  const names = Object.keys(JOBS).filter((name) => !JOBS[name]().isAlone);
  await exhaust(await site.start(), shortage, names, async (runs, hasSaid) => {
    await site.reachDeadlines();
    await site.until(hasSaid);
    await site.pass(SHORTAGE_MS);
    for (const run of runs) {
      const isHeldUp = holdsUp.includes(run.name);
      if (!isHeldUp && spares(run.name)) await run.finish();
      const outcome = await run.outcome();
      site.t.diagnostic(`${run.name}: ${outcome}`);
      if (isHeldUp) assert.notEqual(outcome, GOES_ON, run.name);
    }
  });
}
