// Each background job in each shortage that the simulated disk and archive can have.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';
import { StorageError } from '../../src/support/errors.ts';
import { exhaust, GOES_ON, REFUSED, WAITS } from './exhaust.ts';
import { JOBS } from './jobs.ts';
import { RESERVE, Site } from './site.ts';

/** Long enough for any job to have tried. */
const SHORTAGE_MS = 20_000;
/** With `ROUNDS`, the archive also hangs, and each job that waits does so alone. `ONLY` is a pattern for titles. */
const { ROUNDS, ONLY } = process.env;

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
  /** Runs beside the jobs that go on, to show that the archive does fail. */
  witness: ['uploading'],
  begin: ({ store }) => void (store.before = before),
  end: ({ store }) => void (store.before = async () => {}),
});

const refuse = (cause) => Promise.reject(new StorageError(cause));

const setMemoryLimit = (site, memory_limit) =>
  site.http('PUT', `keyway/nodes/${site.broker.cluster.node}/settings`, { memory_limit });

const SHORTAGES = {
  // A broker with many files has closed the idle ones, so any call on a file may have to open it first.
  descriptors: {
    ...failing('EMFILE', /EMFILE/, (operation) =>
      ['open', 'read', 'write', 'list', 'readFile', 'syncDirectory'].includes(operation),
    ),
    stopsWrites: true,
  },
  'old files': failing('EMFILE', /EMFILE/, (operation) => operation === 'read'),
  // Beside the other jobs' queues, a checkpoint alone would take the room that a rewrite needs.
  'low disk': { ...leaving(RESERVE / 4), apart: ['sealing', 'erasing', 'uploading'] },
  'full disk': { ...leaving(0), stopsWrites: true },
  memory: {
    says: /low on memory/,
    begin: (site) => setMemoryLimit(site, 1),
    end: (site) => setMemoryLimit(site, 2 ** 40),
  },
  'full archive': archiveThat(
    /the archive failed/,
    (operation) => operation === 'put' && refuse('QuotaExceeded'),
  ),
  'no archive': archiveThat(/the archive failed/, () => refuse('ECONNREFUSED')),
  'hung archive': archiveThat(/has not answered/, () => new Promise(() => {})),
};

const [_, W, R] = [GOES_ON, WAITS, REFUSED];
const X = undefined;

/** A column for each of `SHORTAGES`. `X` is for a job that reads no file. */
// prettier-ignore
const TABLE = {
  'checkpoint':               [W, X, _, W, _, _, _, _],
  'sealing':                  [W, W, _, W, _, _, _, _],
  'freeing dead bytes':       [W, W, _, W, _, _, _, _],
  'merging':                  [W, W, W, W, _, _, _, _],
  'erasing':                  [W, R, _, W, _, _, _, _],
  'uploading':                [W, W, _, W, _, W, W, W],
  'fetching':                 [W, X, W, W, W, _, W, W],
  'deleting objects':         [W, X, _, W, _, _, W, W],
  'compaction':               [W, X, _, W, _, _, W, W],
  'retention':                [W, X, _, W, _, _, W, W],
  'expiry':                   [W, W, _, W, _, _, _, _],
  'dead-lettering':           [W, W, W, W, _, _, _, _],
  'a length limit':           [W, W, W, W, _, _, _, _],
  'delayed messages':         [W, W, W, W, _, _, _, _],
  'a replay':                 [R, R, R, R, _, _, _, _],
  'a large import':           [W, X, _, W, _, _, _, _],
  'a backup':                 [R, R, _, _, _, _, _, _],
  'a shovel':                 [W, W, W, W, W, _, _, _],
  'a commit':                 [W, W, _, W, _, _, _, _],
  "a transaction's timeout":  [W, X, _, W, _, _, _, _],
  "an MQTT session's expiry": [W, X, _, W, _, _, _, _],
  'the audit trail':          [W, X, W, W, _, _, _, _],
};

async function check(t, resource, names) {
  const site = await Site.simulated(t).start();
  const expected = names.map((name) => [name, outcomeIn(resource, name)]);
  await exhaust(site, SHORTAGES[resource], names, async (runs, hasSaid) => {
    await site.reachDeadlines();
    await site.until(hasSaid);
    if (expected.some(([, outcome]) => outcome === WAITS)) await site.pass(SHORTAGE_MS);
    const outcomes = () => Promise.all(runs.map(async (run) => [run.name, await run.outcome()]));
    await site.until(async () => isDeepStrictEqual(await outcomes(), expected)).catch(() => {});
    assert.deepEqual(await outcomes(), expected);
  });
}

const outcomeIn = (resource, name) => TABLE[name][Object.keys(SHORTAGES).indexOf(resource)];

test('the table has every job', () => assert.deepEqual(Object.keys(TABLE), Object.keys(JOBS)));

/** The titles of a column's tests, each with the jobs that share its broker. */
function groupsIn(resource) {
  const { witness = [], apart = [], stopsWrites } = SHORTAGES[resource];
  const groups = new Map();
  for (const name of Object.keys(JOBS)) {
    const outcome = outcomeIn(resource, name);
    if (outcome === X) continue;
    const mayShare = outcome === GOES_ON || (outcome === WAITS && stopsWrites && !ROUNDS);
    const isAlone = !mayShare || JOBS[name]().isAlone || apart.includes(name);
    const title = isAlone ? name : `each job that ${outcome}`;
    if (!groups.has(title)) groups.set(title, outcome === GOES_ON ? [...witness] : []);
    groups.get(title).push(name);
  }
  return groups;
}

// Most of a test's time is spent waiting for its clock.
test('jobs in a shortage', { concurrency: 4 }, async (all) => {
  const tests = [];
  for (const resource of Object.keys(SHORTAGES).filter((each) => ROUNDS || each !== 'hung archive')) {
    for (const [jobs, names] of groupsIn(resource)) {
      const title = `${resource}: ${jobs}`;
      if (new RegExp(ONLY).test(title)) tests.push(all.test(title, (t) => check(t, resource, names)));
    }
  }
  await Promise.all(tests);
});
