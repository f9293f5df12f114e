import assert from 'node:assert/strict';
import { test } from 'node:test';
import { TopicName } from '../../src/broker/topics/topic-name.ts';
import { RefusedError } from '../../src/support/errors.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const T = 'persistent/public/default/t';
const NAME = TopicName.parse('t');
const TOPIC_NOT_FOUND = 11;

async function openWithOnePartition(t, options) {
  const site = await Site.open(t, options);
  await site.admin('PUT', `${T}/partitions`, { body: 1 });
  await site.admin('PUT', `${T}/subscription/sub`);
  return site;
}

const increase = async (site) => (await site.admin('POST', `${T}/partitions`, { body: 3 })).status;
const subscriptionsOf = ({ vhost: { topics } }) =>
  topics.partitionsHere(NAME).map(({ queue }) => queue.log.namedCursors.map(({ name }) => name));

test('an increase that fails leaves no partition to send to, and can be tried again', async (t) => {
  const site = await openWithOnePartition(t);
  const client = await site.pulsar();
  const { mock } = t.mock.method(site.broker.cluster.placement, 'prepareStreams');
  mock.mockImplementationOnce(() => Promise.reject(new RefusedError('unavailable', 'not now')));
  assert.equal(await increase(site), 503);
  for (const topic of ['t-partition-1', 't-partition-2'])
    await assert.rejects(client.producer(topic), { code: TOPIC_NOT_FOUND });
  assert.equal(await increase(site), 204);
  await (await client.producer('t-partition-2')).send(entryOf('m'));
  assert.equal(await (await client.consumer('t-partition-2', { startsAtEarliest: false })).backlog(), 1);
});

test('a power cut at any moment of an increase leaves no partition without the subscriptions', async (t) => {
  for (let moment = 0, isDone = false; !isDone; moment++) {
    const site = await openWithOnePartition(t, { seed: moment });
    let operations = 0;
    site.disk.beforeOperation = () => {
      if (operations++ === moment) site.disk.cutPower();
    };
    isDone = (await increase(site).catch(() => {})) === 204;
    site.disk.beforeOperation = undefined;
    await site.crash();
    const count = site.vhost.topics.partitionsOf(NAME);
    assert.deepEqual(subscriptionsOf(site), Array(isDone ? 3 : count).fill(['sub']), `moment ${moment}`);
    assert.equal(await increase(site), 204);
    assert.deepEqual(subscriptionsOf(site), Array(3).fill(['sub']), `moment ${moment}`);
  }
});

test("a subscription that is deleted from a new partition does not return with the partition's definition", async (t) => {
  const site = await openWithOnePartition(t);
  await increase(site);
  await site.admin('DELETE', `${T}-partition-1/subscription/sub`);
  await site.crash();
  assert.deepEqual(subscriptionsOf(site), [['sub'], [], ['sub']]);
});

test('a topic that is deleted during an increase stays deleted', async (t) => {
  const { vhost } = await openWithOnePartition(t);
  // As at feature level 1, where each partition waits for a journal.
  t.mock.method(vhost.placement, 'prepareStreams', async () => {}, { times: 1 });
  const increased = vhost.topics.setPartitions(NAME, 3);
  vhost.topics.delete(NAME);
  await assert.rejects(increased, { refusal: 'in-use' });
  assert.deepEqual([vhost.topics.partitionsOf(NAME), vhost.queues.size], [0, 0]);
});
