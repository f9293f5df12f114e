// Each background job, alone, in each shortage that the simulated disk and archive can have.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { StorageError } from '../../src/support/errors.ts';
import { exhaust, GOES_ON, REFUSED, WAITS } from './exhaust.ts';
import { JOBS } from './jobs.ts';
import { RESERVE, Site } from './site.ts';

/** Longer than a request waits for room. */
const SHORTAGE_MS = 40_000;

function failing(code, says, fails) {
  const fail = (operation, path) => {
    if (fails(operation, path)) throw Object.assign(new Error(`${code}: ${operation} ${path}`), { code });
  };
  return {
    says,
    begin: ({ disk }) => void (disk.beforeOperation = fail),
    end: ({ disk }) => void (disk.beforeOperation = undefined),
  };
}

/** Another program takes all that comes free beyond `freeBytes`. */
const leaving = (freeBytes) => ({
  says: /low on disk/,
  async begin(site) {
    const { disk } = site;
    disk.beforeOperation = () => void (disk.capacity = freeBytes && disk.usedBytes + freeBytes);
    await site.until(() => site.broker.alarms.reason);
  },
  end: ({ disk }) => void Object.assign(disk, { beforeOperation: undefined, capacity: 2 ** 40 }),
});

const archiveThat = (says, before) => ({
  says,
  begin: ({ store }) => void (store.before = before),
  end: ({ store }) => void (store.before = async () => {}),
});

const refuse = (cause) => Promise.reject(new StorageError(cause));

const setMemoryLimit = (site, memory_limit) => site.http('PUT', 'keyway/settings', { memory_limit });

const SHORTAGES = {
  // A broker with many files has closed the idle ones, so any call on a file may have to open it first.
  descriptors: failing('EMFILE', /EMFILE/, (operation) =>
    ['open', 'read', 'write', 'list', 'readFile', 'syncDirectory'].includes(operation),
  ),
  'old files': failing('EMFILE', /EMFILE/, (operation) => operation === 'read'),
  'low disk': leaving(RESERVE / 4),
  'full disk': leaving(0),
  memory: {
    says: /low on memory/,
    begin: (site) => setMemoryLimit(site, 1),
    end: (site) => setMemoryLimit(site, 2 ** 40),
  },
  'full archive': archiveThat(/the archive failed/, (operation) => operation === 'put' && refuse('QuotaExceeded')),
  'no archive': archiveThat(/the archive failed/, () => refuse('ECONNREFUSED')),
  'hung archive': archiveThat(/has not answered/, () => new Promise(() => {})),
};

for (const name of Object.keys(JOBS))
  for (const [resource, shortage] of Object.entries(SHORTAGES))
    test(`${name}: ${resource}`, async (t) => {
      const site = await Site.simulated(t).start();
      let line;
      await exhaust(site, shortage, [name], async ([outcome], hasSaid) => {
        await site.pass(3000);
        await site.reachDeadlines();
        await site.pass(SHORTAGE_MS);
        line = `CELL ${name} | ${resource} | ${await outcome()} | ${hasSaid()}`;
        console.log(line);
      });
    });
