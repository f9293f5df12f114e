import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { clientOf, EVERYTHING } from '../http/management.ts';
import { startCluster } from '../support/cluster.ts';

const { machines } = await startCluster({ after });
const [a, b, c] = machines.map(({ httpUrl }) => clientOf({ url: httpUrl }, 'guest:guest'));

test('what is changed through one node is there on the others when it is answered', async () => {
  await a.put('/vhosts/shop', {});
  await b.put('/users/ann', { password: 'secret', tags: 'management' });
  await c.put('/permissions/shop/ann', EVERYTHING);
  await a.put('/exchanges/shop/events', { type: 'topic' });
  await b.put('/queues/shop/orders', { durable: true });
  await c.post('/bindings/shop/e/events/q/orders', { routing_key: 'order.*' }, 201);
  await Promise.all(
    [a, b, c].map((api, index) =>
      api.put(`/policies/shop/p${index}`, { pattern: '.', definition: { 'max-length': 5 } }),
    ),
  );
  assert.equal((await a.get('/bindings/shop/e/events/q/orders')).length, 1);
  assert.equal((await b.get('/policies/shop')).length, 3);
  await c.delete('/policies/shop/p0');
  await a.delete('/vhosts/shop');
  await b.get('/vhosts/shop', 404);
});
