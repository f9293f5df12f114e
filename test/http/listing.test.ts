import assert from 'node:assert/strict';
import { test } from 'node:test';
import { range } from '../support/amqp.ts';
import { assertHas, names, openApi } from './management.ts';

async function withQueues(t, all) {
  const { api, channel } = await openApi(t);
  const declaring = await channel();
  for (const name of all) await declaring.assertQueue(name, { durable: false });
  return api;
}

test('a list that takes many turns is whole and in order', async (t) => {
  const all = range(700, (index) => `q${(index * 37) % 700}`);
  const api = await withQueues(t, all);
  const sorted = all.toSorted((a, b) => (a < b ? -1 : 1));
  assert.deepEqual(names(await api.get('/queues?name=ignored')), sorted);
  const page = await api.get('/queues/%2F?page=2');
  assertHas(page, {
    page: 2,
    page_size: 100,
    page_count: 7,
    item_count: 100,
    filtered_count: 700,
    total_count: 700,
  });
  assert.deepEqual(names(page.items), sorted.slice(100, 200));
});

test('pages are filtered by a part of the name or by a pattern', async (t) => {
  const api = await withQueues(t, ['Orders.eu', 'orders.us', 'mail', `${'a'.repeat(200)}!`]);
  const matching = async (query) => names((await api.get(`/queues?page=1&${query}`)).items);
  assert.deepEqual(await matching('name=ORDERS.'), ['Orders.eu', 'orders.us']);
  assert.deepEqual(await matching('name=^ORDERS.*u$&use_regex=true&pagination=false'), ['Orders.eu']);
  assert.deepEqual(await matching('name=^(a%2B)%2B$&use_regex=true'), []);
  assertHas(await api.get('/queues?page=1&name=none'), { items: [], page_count: 0, total_count: 4 });
  await api.get('/queues?page=1&name=(&use_regex=true', 400);
  assert.equal((await api.get('/queues?page=2', 400)).error, 'page_out_of_range');
  for (const query of ['page=0', 'page=x', 'page=1&page_size=501', 'page=1&page_size=0'])
    assert.equal((await api.get(`/queues?${query}`, 400)).error, 'invalid_pagination_parameters');
  assert.ok(Array.isArray(await api.get('/bindings?page=1')));
});

test('lists are sorted by any field and cut down to columns', async (t) => {
  const api = await withQueues(t, ['a', 'b', 'c']);
  for (const key of `${'b'.repeat(10)}cc`) await api.publish('amq.default', key, 'x');
  assert.deepEqual(names(await api.get('/queues?sort=message_stats.publish')), ['a', 'c', 'b']);
  assert.deepEqual(await api.get('/queues?sort=name&sort_reverse=true&columns=name'), [
    { name: 'c' },
    { name: 'b' },
    { name: 'a' },
  ]);
  assert.deepEqual(
    await api.get('/queues/%2F/a?columns=name,nah,message_stats.publish_details.rate,__proto__.x'),
    {
      name: 'a',
      message_stats: { publish_details: { rate: 0 } },
    },
  );
  const [, brief] = await api.get('/queues?disable_stats=true&enable_queue_totals=true');
  assertHas(brief, { name: 'b', messages: 10, messages_ready: 10, message_stats: undefined });
  assert.equal((await api.get('/queues?disable_stats=true'))[1].messages, undefined);
});
