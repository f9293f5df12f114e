import assert from 'node:assert/strict';
import { test } from 'node:test';
import { consume, publish, until } from '../support/amqp.ts';
import { assertHas, names, openApi, QUORUM, STREAM } from './management.ts';

test('a queue is declared, declared again, refused if different, and deleted', async (t) => {
  const { api } = await openApi(t);
  const body = { durable: 'true', type: 'quorum', arguments: { 'x-max-length': 5 } };
  await api.put('/queues/%2F/q', body);
  await api.put('/queues/%2F/q', body, 204);
  assertHas(await api.get('/queues/%2F/q'), {
    name: 'q',
    vhost: '/',
    type: 'classic',
    durable: true,
    auto_delete: false,
    exclusive: false,
    arguments: { 'x-max-length': 5 },
    state: 'running',
    messages: 0,
    consumers: 0,
    consumer_details: [],
  });
  assert.deepEqual(await api.put('/queues/%2F/q', { ...body, durable: false }, 400), {
    error: 'bad_request',
    reason: "inequivalent arg 'durable' for queue 'q' in vhost '/': received 'false' but current is 'true'",
  });
  await api.delete('/queues/%2F/q?');
  assert.deepEqual(await api.delete('/queues/%2F/q', 404), {
    error: 'Object Not Found',
    reason: 'Not Found',
  });
  assert.deepEqual(await api.put('/queues/none/q', {}, 404), {
    error: 'not_found',
    reason: 'vhost_not_found',
  });
  assert.equal((await api.put('/queues/%2F/amq.q', {}, 401)).error, 'not_authorised');
});

test("a queue's counts are current, for each type", async (t) => {
  const { api, channel: open } = await openApi(t);
  const { node } = await api.get('/overview');
  for (const [type, body] of Object.entries({ classic: { durable: true }, quorum: QUORUM, stream: STREAM })) {
    const channel = await open();
    await api.put(`/queues/%2F/${type}`, body);
    await publish(channel, '', type, ['a', 'b', 'c']);
    await channel.prefetch(1);
    await (
      await consume(channel, type, {
        consumerTag: 'c',
        arguments: type === 'stream' ? { 'x-stream-offset': 'first' } : {},
      })
    ).take(1);
    const queue = await api.get(`/queues/%2F/${type}`);
    assertHas(queue, {
      type,
      node,
      messages: 3,
      messages_ready: type === 'stream' ? 3 : 2,
      messages_unacknowledged: 1,
      consumers: 1,
      consumer_utilisation: 0,
    });
    assertHas(queue.message_stats, { publish: 3, deliver: 1, deliver_get: 1, ack: 0 });
    assertHas(queue.consumer_details[0], { consumer_tag: 'c', prefetch_count: 1, ack_required: true });
    assert.ok(queue.message_bytes >= 3);
    if (type !== 'classic') assertHas(queue, { leader: node, members: [node], online: [node] });
  }
  const overview = await api.get('/overview');
  assertHas(overview.object_totals, { queues: 3, consumers: 3, connections: 3, channels: 3 });
  assertHas(overview.message_stats, { publish: 9, confirm: 9, deliver: 3 });
  assert.equal(overview.queue_totals.messages, 9);
  assert.equal((await api.get('/vhosts/%2F')).messages, 9);
});

test('a busy queue has rates, and an idle one says since when', async (t) => {
  const { api } = await openApi(t);
  for (const name of ['busy', 'idle']) await api.put(`/queues/%2F/${name}`, {});
  const busy = await until(async () => {
    await api.publish('amq.default', 'busy', 'x');
    const queue = await api.get('/queues/%2F/busy');
    return queue.message_stats.publish_details.rate > 0 && queue;
  }, 20_000);
  assert.equal(busy.idle_since, undefined);
  assert.match((await api.get('/queues/%2F/idle')).idle_since, /^\d{4}-\d\d-\d\dT[\d:.]+\+00:00$/);
});

test('deleting can be conditional, and purging empties', async (t) => {
  const { api, channel } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  await api.publish('amq.default', 'q', 'x');
  assert.equal(
    (await api.delete('/queues/%2F/q?if-empty=true', 400)).reason,
    "queue 'q' in vhost '/' not empty",
  );
  for (const query of ['if-empty=True', 'if-empty=1', 'if-empty', 'dry-run=true', 'dry_run'])
    await api.delete(`/queues/%2F/q?${query}`, 400);
  await api.delete('/queues/%2F/q/contents?dryRun=true', 400);
  await api.post('/keyway/definitions?dryRun=true', {}, 400);
  assert.equal((await api.get('/queues/%2F/q')).messages, 1);
  await api.delete('/queues/%2F/q/contents');
  assert.equal((await api.get('/queues/%2F/q')).messages, 0);
  await consume(await channel(), 'q');
  await api.delete('/queues/%2F/q?if-unused=true', 400);
  await api.delete('/queues/%2F/q?if-empty=true');
});

test('exchanges', async (t) => {
  const { api } = await openApi(t);
  await api.put('/exchanges/%2F/x', { type: 'topic', internal: true, arguments: [] });
  await api.put('/exchanges/%2F/x', { type: 'topic', internal: true }, 204);
  await api.put('/exchanges/%2F/x', { type: 'direct', internal: true }, 400);
  assertHas(await api.get('/exchanges/%2F/x'), {
    name: 'x',
    type: 'topic',
    durable: true,
    internal: true,
    arguments: {},
  });
  assert.equal((await api.get('/exchanges/%2F/amq.default')).name, '');
  assert.deepEqual(names(await api.get('/exchanges')).slice(0, 2), ['', 'amq.direct']);
  assert.equal(
    (await api.put('/exchanges/%2F/y', { type: 'nah' }, 400)).reason,
    "unknown exchange type 'nah'",
  );
  await api.delete('/exchanges/%2F/amq.topic', 401);
  await api.post('/bindings/%2F/e/x/e/amq.topic', {}, 201);
  assert.equal(
    (await api.delete('/exchanges/%2F/x?if-unused=true', 400)).reason,
    "exchange 'x' in vhost '/' in use",
  );
  await api.delete('/exchanges/%2F/x');
  await api.get('/exchanges/%2F/x', 404);
});

test("a binding's location names it, encoded once or twice", async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  const between = '/bindings/%2F/e/amq.topic/q/q';
  for (const [routing_key, key] of Object.entries({
    'a.#': 'a.%23',
    'a b/é~*': 'a+b%2F%C3%A9%7E%2A',
    '': '~',
  })) {
    for (const segment of [key, encodeURIComponent(key)]) {
      const { status, headers } = await api.send('POST', between, { routing_key });
      assert.deepEqual([status, headers.location], [201, `q/${encodeURIComponent(key)}`]);
      assertHas(await api.get(`${between}/${segment}`), { routing_key, properties_key: key });
      await api.delete(`${between}/${segment}`);
      await api.delete(`${between}/${segment}`, 404);
    }
  }
  for (const n of [1, 2, 2]) await api.post(between, { routing_key: 'k', arguments: { n } }, 201);
  const [first, ...others] = await api.get(between);
  await api.delete(`${between}/${encodeURIComponent(first.properties_key)}`);
  assert.deepEqual([others.length, await api.get(between)], [1, others]);
});

test('bindings are listed from either end, with the implicit ones', async (t) => {
  const { api } = await openApi(t);
  await api.put('/queues/%2F/q', {});
  await api.post('/bindings/%2F/e/amq.direct/q/q', { routing_key: 'k' }, 201);
  await api.post('/bindings/%2F/e/amq.topic/e/amq.direct', { routing_key: '#' }, 201);
  const ends = async (path) =>
    (await api.get(path)).map((each) => `${each.source}>${each.destination_type} ${each.destination}`);
  const [implicit, toQueue, toExchange] = ['>queue q', 'amq.direct>queue q', 'amq.topic>exchange amq.direct'];
  assert.deepEqual(await ends('/bindings/'), [implicit, toQueue, toExchange]);
  assert.deepEqual(await ends('/queues/%2F/q/bindings'), [implicit, toQueue]);
  assert.deepEqual(await ends('/exchanges/%2F/amq.direct/bindings/source'), [toQueue]);
  assert.deepEqual(await ends('/exchanges/%2F/amq.direct/bindings/destination'), [toExchange]);
  assert.deepEqual(await api.post('/bindings/%2F/e/amq.direct/q/none', {}, 404), {
    error: 'not_found',
    reason: "no queue 'none' in vhost '/'",
  });
});
