import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Hono } from 'hono';
import { answerJob } from '../../src/http/keyway/jobs.ts';
import { RefusedError } from '../../src/support/errors.ts';
import { publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { assertHas, EVERYTHING, openApi } from './management.ts';

const HELD = '/keyway/held/%2F';
const TRAFFIC = '/keyway/exchanges/%2F/events/traffic';
const QUEUE = '/keyway/queues/%2F/billing';
const LINES = { accept: 'application/x-ndjson' };

/** The queue has had three messages, and one that breaks the contract is held. */
async function start(t, settings, parts) {
  const scene = await openApi(t, settings, parts);
  const channel = await scene.channel();
  await channel.assertExchange('events', 'topic', { arguments: { 'x-contract': ['order.*'] } });
  await channel.assertQueue('billing');
  await channel.bindQueue('billing', 'events', 'order.#');
  await publish(channel, 'events', 'order.paid', ['a', 'b', 'c']);
  await publish(channel, 'events', 'ordr.sent', ['d']);
  async function scrape() {
    const text = await (await fetch(`${scene.server.httpUrl.replace(/\/\/.*@/, '//')}/metrics`)).text();
    return Object.fromEntries(
      Array.from(text.matchAll(/^(\w.*) (\S+)$/gm), ([, name, value]) => [name, Number(value)]),
    );
  }
  return { ...scene, channel, scrape };
}

test('traffic comes with the contract and its breaches, and a backlog with its keys', async (t) => {
  const { api } = await start(t);
  const { window, keys, contract } = await api.get(`${TRAFFIC}?window=day`);
  assert.equal(window, 'day');
  assertHas(keys[0], { key: 'order.paid', messages: 3, percent: 75, queues: ['billing'], unroutable: 0 });
  assertHas(keys[1], { key: 'ordr.sent', unroutable: 1 });
  assertHas(contract, { patterns: ['order.*'], mode: 'observe' });
  assertHas(contract.breaches[0], { key: 'ordr.sent', nearest: 'order.*', messages: 1 });
  assertHas(await api.get('/keyway/exchanges/%2F/amq.default/traffic'), {
    exchange: '',
    keys: [],
    contract: null,
  });
  assert.deepEqual(await api.get(`${QUEUE}/backlog`), {
    queue: 'billing',
    messages: 3,
    isEstimate: false,
    keys: [{ key: 'order.paid', isShape: false, messages: 3, bytes: 3, percent: 100 }],
  });
});

test('only those who may read an exchange see or touch what is of it', async (t) => {
  const { api, addUser, server } = await start(t);
  const outsider = addUser('outsider', ['administrator'], { '/': { ...EVERYTHING, read: '^other$' } });
  for (const path of [
    TRAFFIC,
    `${QUEUE}/backlog`,
    `${HELD}?exchange=events`,
    `${HELD}/messages?exchange=events`,
  ])
    await outsider.get(path, 401);
  await outsider.post(`${QUEUE}/rebind`, { exchange: 'events', patterns: ['#'], dryRun: true }, 401);
  await outsider.post(`${QUEUE}/rebind/undo`, { exchange: 'events' }, 401);
  for (const path of [HELD, '/keyway/doctor/%2F']) assert.deepEqual(await outsider.get(path), []);
  assert.deepEqual(await outsider.delete(HELD, 200), { dropped: 0 });
  await addUser('watcher', ['monitoring'], {}).get(HELD, 401);

  const reader = addUser('reader', ['management'], { '/': { ...EVERYTHING, write: '' } });
  assert.equal((await reader.get(`${HELD}/messages`)).messages[0].payload, 'd');
  await reader.post(`${HELD}/replay`, undefined, 401);
  await reader.post(`${QUEUE}/rebind`, { exchange: 'events', patterns: ['#'] }, 401);

  server.broker.vhosts.get('/').permissions.setOnTopic('reader', 'events', { write: '', read: '^order' });
  const { keys, contract } = await reader.get(TRAFFIC);
  assert.deepEqual([keys.map(({ key }) => key), contract.breaches], [['order.paid'], []]);
  assert.equal((await api.get(HELD)).length, 1);
});

test('a misspelt filter or option changes nothing', async (t) => {
  const { api } = await start(t);
  for (const query of ['exchnge=other', 'reason=lost', `key=${'k'.repeat(256)}`])
    await api.delete(`${HELD}?${query}`, 400);
  await api.post(`${QUEUE}/rebind`, { exchange: 'events', patterns: ['#'], 'dry-run': true }, 400);
  await api.post(`${QUEUE}/rebind`, { exchange: 'events', patterns: [] }, 400);
  await api.post(`${QUEUE}/rebind`, { exchange: 'none', patterns: ['#'] }, 404);
  await api.get(`${TRAFFIC}?window=week`, 400);
  assert.equal((await api.get(HELD)).length, 1);
  assertHas(await api.post(`${QUEUE}/rebind`, { exchange: 'events', patterns: ['order.paid'] }), {
    applied: true,
    before: ['order.#'],
  });
  assertHas(await api.post(`${QUEUE}/rebind/undo`, { exchange: 'events' }), {
    restored: ['order.#'],
    evicted: 0,
  });
});

test('a job reports while it works, tells of a late failure, and outlives its client', async () => {
  const clock = new ManualClock();
  const begin = async () => {
    const job = {};
    const work = ({ progress }) =>
      new Promise((resolve, reject) => Object.assign(job, { progress, resolve, reject }));
    const app = new Hono().get('/', (c) => {
      c.set('audit', { noteResult: () => {}, end: async () => {} });
      return answerJob(c, { clock }, work);
    });
    const answer = app.request('/', { headers: LINES });
    (await until(() => job.progress))(1, 4);
    clock.advance(250);
    return { ...job, response: await answer };
  };
  const linesOf = async ({ response }) =>
    (await response.text())
      .trim()
      .split('\n')
      .map((line) => JSON.parse(line));

  const good = await begin();
  good.progress(3, 4);
  clock.advance(250);
  good.resolve({ dropped: 4 });
  assert.deepEqual(await linesOf(good), [
    { done: 1, total: 4 },
    { done: 3, total: 4 },
    { result: { dropped: 4 } },
  ]);

  const bad = await begin();
  bad.reject(new RefusedError('not-found', 'gone'));
  assert.deepEqual((await linesOf(bad)).at(-1), {
    failure: { status: 404, error: 'not_found', reason: 'gone' },
  });

  const left = await begin();
  await left.response.body.cancel();
  clock.advance(250);
  left.resolve({});
  await clock.settle();
  assert.equal(clock.advance(1000), 0, 'no timer is left');
});

test('the metrics have held messages, breaches, the census, and findings that are kept for a while', async (t) => {
  const clock = new ManualClock();
  const { api, scrape } = await start(t, {}, { clock });
  const [events, unroutable] = ['{vhost="/",exchange="events"}', '{vhost="/",reason="unroutable"}'];
  const finding = 'keyway_findings{vhost="/",kind="unroutable"}';
  const first = await scrape();
  assertHas(first, {
    [`keyway_held_messages${unroutable}`]: 1,
    [`keyway_held_evicted_total${unroutable}`]: 0,
    [`keyway_contract_breaches_total${events}`]: 1,
    [`keyway_exchange_messages_per_second${events}`]: 4,
    [`keyway_exchange_bytes_per_second${events}`]: 4,
    [`keyway_exchange_unroutable_per_second${events}`]: 1,
    [`keyway_exchange_untagged_per_second${events}`]: 0,
    [`keyway_exchange_keys${events}`]: 2,
    [finding]: 1,
    'keyway_findings{vhost="/",kind="missed"}': 0,
  });
  assert.ok(first[`keyway_held_bytes${unroutable}`] > 0);
  await api.delete(HELD, 200);
  assertHas(await scrape(), { [`keyway_held_messages${unroutable}`]: 0, [finding]: 1 });
  clock.advance(30_000);
  assertHas(await scrape(), { [finding]: 0 });
});

test('evictions are counted, and only the busiest exchanges have series', async (t) => {
  const { channel, scrape } = await start(t, { holdLimit: 1 });
  for (const name of range(110, (index) => `e${index}`)) {
    await channel.assertExchange(name, 'topic');
    await publish(channel, name, 'key', ['x']);
  }
  await until(
    async () => (await scrape())['keyway_held_evicted_total{vhost="/",reason="unroutable"}'] === 111,
  );
  assert.equal(
    Object.keys(await scrape()).filter((name) => name.startsWith('keyway_exchange_keys')).length,
    100,
  );
});
