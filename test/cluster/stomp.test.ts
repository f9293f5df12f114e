import assert from 'node:assert/strict';
import { test } from 'node:test';
import { RawStomp, texts } from '../support/raw-stomp.ts';
import { threeNodes } from './three-nodes.ts';

const PATIENCE_MS = 30_000;

test('STOMP clients on different nodes share topics, replies and transactions, and a subscription outlives its node', async (t) => {
  const nodes = await threeNodes(t, undefined, { stompPort: 0 });
  const [a, b, c] = await Promise.all(nodes.map(({ server }) => RawStomp.open(t, server.stompUrl)));
  await b.subscribe('/topic/questions');
  await c.send('/topic/questions', 'ping', { 'reply-to': '/temp-queue/answers' });
  await b.send((await b.take(1))[0].headers['reply-to'], 'pong');
  assert.deepEqual(texts(await c.take(1)), ['pong']);

  const durable = { id: 'd', durable: true, 'auto-delete': false, ack: 'client-individual' };
  const replicated = { ...durable, 'x-queue-type': 'quorum', 'x-queue-leader-locator': 'client-local' };
  await a.subscribe('/topic/orders', replicated);
  for (const body of ['acked', 'unacked']) await c.send('/topic/orders', body);
  await a.answer('ACK', (await a.take(2))[0]);
  await nodes[0].stop();
  await assert.rejects(a.take(1), /the broker is stopping/);
  await b.subscribe('/topic/orders', replicated);
  const [order] = await b.take(1, PATIENCE_MS);
  assert.equal(String(order.body), 'unacked');

  await c.subscribe('/queue/invoices');
  await b.request('BEGIN', { transaction: 't' });
  b.write('SEND', { destination: '/queue/invoices', transaction: 't', persistent: true }, 'invoice');
  await b.answer('ACK', order, { transaction: 't' });
  await b.request('COMMIT', { transaction: 't' });
  assert.deepEqual(texts(await c.take(1)), ['invoice']);
  await c.send('/topic/orders', 'last');
  b.write('ACK', { id: (await b.take(1))[0].headers.ack });
  await b.request('UNSUBSCRIBE', durable);
  await b.request('DISCONNECT');

  await nodes[1].declare('full', 'classic', { 'x-max-length': 0, 'x-overflow': 'reject-publish' });
  await assert.rejects(c.send('/queue/full', 'refused'), /a queue is full/);
});
