import assert from 'node:assert/strict';
import { test } from 'node:test';
import { publish, until } from '../support/amqp.ts';
import { entryOf, RawPulsar } from '../support/raw-pulsar.ts';
import { threeNodes } from './three-nodes.ts';

test("a topic's policies hold whichever node is asked, and follow the topic to another node", async (t) => {
  const nodes = await threeNodes(t);
  const client = await RawPulsar.openFor(t, nodes[0].server.pulsarUrl, 't');
  await client.consumer('t');
  await (await client.producer('t')).send(entryOf('x'.repeat(2000)));
  const owner = nodes.find(({ vhost }) => vhost.queues.get('t').isHere);
  const other = nodes.find((node) => node !== owner);
  const set = async (path, body) => {
    const url = `${other.server.httpUrl}/admin/v2/namespaces/public/default/${path}`;
    assert.equal((await fetch(url, { method: 'POST', body: JSON.stringify(body) })).status, 204);
  };
  await set('backlogQuota', { limitSize: 1000, policy: 'producer_exception' });
  await assert.rejects(client.producer('t'), { code: 8 });
  await assert.rejects(publish(other.channel, '', 't', ['forwarded']), /nack/);

  await owner.stop();
  const successor = await RawPulsar.openFor(t, other.server.pulsarUrl, 't');
  await assert.rejects(successor.producer('t'), { code: 8 });
  await set('messageTTL', 1);
  await until(() => successor.producer('t').catch(() => undefined));
});
