// The exchange types that choose one target for each message.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { openApi } from '../http/management.ts';
import { bodies, drain, publish, range } from '../support/amqp.ts';

async function bind(t, type, bindings) {
  const scene = await openApi(t);
  const channel = await scene.channel();
  await channel.assertExchange('x', type);
  for (const [queue, key] of bindings) {
    await channel.assertQueue(queue);
    await channel.bindQueue(queue, 'x', key);
  }
  /** The queues that each message reached, for messages whose bodies count from 0. */
  const arrivals = async () => {
    const reached = [];
    for (const queue of new Set(bindings.map(([name]) => name)))
      for (const body of bodies(await drain(channel, queue))) (reached[body] ??= []).push(queue);
    return reached;
  };
  return { ...scene, channel, arrivals };
}

test('x-modulus-hash sends each key to the queue that RabbitMQ sends it to', async (t) => {
  const bindings = [...['b', 'a', 'é', 'Z', 'c'].map((queue) => [queue, '1']), ['a', '2']];
  const { channel, arrivals } = await bind(t, 'x-modulus-hash', bindings);
  const longest = 'é-0123456789abcdefghijklmnopqrstuvwxyzABCD';
  for (const length of range(40)) await publish(channel, 'x', longest.slice(0, length), [`${length}`]);
  for (const index of range(8))
    await publish(channel, 'x', 'k', [`${40 + index}`], { CC: [`x${index}`], BCC: ['y'] });
  // As RabbitMQ 4.3.6 routed the same messages.
  assert.equal((await arrivals()).join(''), 'baébéacaécaaécZccaaaZbbbébaaacabaécabbcéccZbaaab');

  for (const [queue, key] of bindings) await channel.unbindQueue(queue, 'x', key);
  await publish(channel, 'x', 'k', ['0']);
  assert.deepEqual(await arrivals(), []);
});

test('x-local-random sends each message to one queue, and takes only empty binding keys', async (t) => {
  const { channel, arrivals, api } = await bind(t, 'x-local-random', [
    ['a', ''],
    ['b', ''],
  ]);
  await publish(channel, 'x', 'any', range(100, String), { CC: ['other', ''] });
  const reached = await arrivals();
  assert.equal(reached.flat().length, 100);
  assert.deepEqual(new Set(reached.map(String)), new Set(['a', 'b']));
  const trial = await api.post('/keyway/exchanges/%2F/x/route', { key: 'any' }, 200);
  assert.deepEqual([trial.queues.length, trial.byChance], [1, ['x']]);

  await channel.deleteQueue('a');
  await publish(channel, 'x', '', range(20, String));
  assert.equal((await drain(channel, 'b')).length, 20);
  const binding = { source: 'x', destination: 'b', destination_type: 'queue', routing_key: 'k' };
  assert.match(
    (await api.post('/definitions/%2F', { bindings: [binding] }, 400)).reason,
    /Non empty binding 'k'/,
  );
  await assert.rejects(channel.bindQueue('b', 'x', 'k'), /406.*Non empty binding 'k'/);
});
