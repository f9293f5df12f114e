// Writes, and then finds again, one of everything that a broker stores.
import assert from 'node:assert/strict';
import { bodies, consume, drain, publish, range, until } from '../support/amqp.ts';
import { batchOf, entryOf } from '../support/raw-pulsar.ts';
import { bearer } from '../support/site.ts';
import { payloads, QUORUM, STREAM } from './rig.ts';

/** When the sample is written and read, so that what is kept by age is still there. */
export const SAMPLE_DATE = Date.UTC(2030, 0, 1);
export const DELAY_MS = 3_600_000;

const ALL = { configure: '.*', write: '.*', read: '.*' };
const PROPERTIES = {
  contentType: 'text/plain',
  headers: { text: 'ü', number: 7, list: [true, 'a'], table: { nested: 1.5 } },
  correlationId: 'c',
  messageId: 'm',
  timestamp: 1_700_000_000,
  priority: 3,
};
const SUBSCRIPTION = { 'x-subscription': 'billing', 'x-stream-offset': 'first' };
const RETENTION = { retentionTimeInMinutes: 6000, retentionSizeInMB: 10 };
const HISTORY = range(20, (index) => String(index).padEnd(200, '.'));
const SCHEMA = { type: 4, name: 'r', data: Buffer.from('{"type":"record","name":"R","fields":[]}') };

/** What is set by a PUT, and what a GET must show of it. */
const settingsOf = (name, v) => ({
  [`vhosts/${v}`]: { description: name, tags: ['sample'] },
  [`permissions/${v}/guest`]: ALL,
  [`permissions/${v}/${name}`]: { ...ALL, write: '^$' },
  [`topic-permissions/${v}/${name}`]: { exchange: 'amq.topic', write: '^w', read: '^r' },
  [`policies/${v}/cap`]: {
    pattern: '^classic$',
    definition: { 'max-length': 99 },
    priority: 2,
    'apply-to': 'queues',
  },
  [`operator-policies/${v}/ceiling`]: { pattern: '^quorum$', definition: { 'max-length': 999 } },
  [`parameters/federation-upstream/${v}/up`]: { value: { uri: 'amqp://127.0.0.1:1' } },
  [`global-parameters/${name}`]: { value: { answer: 42 } },
  [`/admin/v2/tenants/${name}`]: { adminRoles: [name] },
});

/** One virtual host's worth. It is also a Pulsar namespace, and has a user of the same name. */
export class Sample {
  constructor(rig, name) {
    const vhost = `sample/${name}`;
    Object.assign(this, { rig, name, vhost, v: encodeURIComponent(vhost) });
    this.topic = (topic) => `persistent://${vhost}/${topic}`;
    this.admin = (method, path, body) => rig.http(method, `/admin/v2/${path.replace('NS', vhost)}`, body);
    this.browse = async (queue) => payloads(await rig.browse(queue, vhost));
  }

  async write() {
    const { rig, name, v } = this;
    await rig.http('PUT', `users/${name}`, { password: 'sample', tags: ['monitoring'] });
    for (const [path, body] of Object.entries(settingsOf(name, v))) await rig.http('PUT', path, body);
    await rig.http('PUT', `user-limits/${name}/max-channels`, { value: 12 });
    await rig.http('PUT', `vhost-limits/${v}/max-queues`, { value: 34 });
    const { token } = await rig.http('POST', `keyway/users/${name}/token`, {});
    await rig.http('PUT', `global-parameters/token-of-${name}`, { value: token });
    const channel = await rig.channel(this.vhost);
    await this.#writeQueues(channel);
    await this.#writeRouting(channel);
    await this.#writeStreams(channel);
    // The acks before it are durable once this is confirmed.
    await publish(channel, '', 'quorum', ['last']);
  }

  async verify() {
    const { rig, name, v } = this;
    for (const [path, body] of Object.entries(settingsOf(name, v))) {
      const [found] = [await rig.http('GET', path)].flat();
      for (const key in body) assert.deepEqual(found[key], body[key], `${path}: ${key}`);
    }
    assert.deepEqual((await rig.http('GET', 'whoami', undefined, `${name}:sample`)).tags, ['monitoring']);
    assert.deepEqual((await rig.http('GET', `user-limits/${name}`))[0].value, { 'max-channels': 12 });
    assert.deepEqual((await rig.http('GET', `vhost-limits/${v}`))[0].value, { 'max-queues': 34 });
    const { value: token } = await rig.http('GET', `global-parameters/token-of-${name}`);
    assert.equal((await rig.pulsar(bearer(token))).greeting.command, 'connected');
    const channel = await rig.channel(this.vhost);
    await this.#verifyQueues(channel);
    await this.#verifyRouting(channel);
    await this.#verifyStreams(channel);
  }

  async #writeQueues(channel) {
    await channel.assertQueue('classic', { maxPriority: 5 });
    await channel.assertQueue('quorum', QUORUM);
    await channel.assertExchange('both', 'fanout');
    await channel.assertExchange('front', 'headers');
    await channel.bindExchange('both', 'front', '', { 'x-match': 'any', text: 'ü' });
    for (const queue of ['classic', 'quorum']) await channel.bindQueue(queue, 'both', '');
    await publish(channel, 'both', '', ['returned', 'acked', 'waiting']);
    const [returned, acked] = [await channel.get('quorum'), await channel.get('quorum')];
    channel.ack(acked);
    channel.reject(returned, true);
    await publish(channel, 'front', 'key', ['rich'], PROPERTIES);
    await publish(channel, '', 'classic', ['transient'], { persistent: false });

    await channel.assertQueue('dead');
    await channel.assertQueue('dying', { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
    await publish(channel, '', 'dying', ['rejected']);
    channel.reject(await channel.get('dying'), false);
    await channel.assertQueue('poisoned', QUORUM);
    await publish(channel, '', 'poisoned', ['poison']);
    for (let message; (message = await channel.get('poisoned'));) channel.reject(message, true);
    await channel.assertQueue('deleted');
    await publish(channel, '', 'deleted', ['gone']);
    await channel.deleteQueue('deleted');
  }

  async #verifyQueues(channel) {
    await publish(channel, 'front', '', ['new'], { headers: { text: 'ü' } });
    const classic = await drain(channel, 'classic');
    assert.deepEqual(bodies(classic), ['rich', 'returned', 'acked', 'waiting', 'new']);
    for (const key in PROPERTIES) assert.deepEqual(classic[0].properties[key], PROPERTIES[key]);
    assert.deepEqual([classic[0].fields.exchange, classic[0].fields.routingKey], ['front', 'key']);
    const quorum = await drain(channel, 'quorum');
    assert.deepEqual(bodies(quorum).sort(), ['last', 'new', 'returned', 'rich', 'waiting']);
    assert.equal(quorum[bodies(quorum).indexOf('returned')].properties.headers['x-delivery-count'], 1);
    const [dead] = await drain(channel, 'dead');
    assert.deepEqual(
      [bodies([dead]), dead.properties.headers['x-death'][0].reason],
      [['rejected'], 'rejected'],
    );
    assert.equal(await this.rig.browse('deleted', this.vhost), undefined);
  }

  async #writeRouting(channel) {
    await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
    await channel.assertQueue('due');
    await channel.bindQueue('due', 'later', '');
    await publish(channel, 'later', '', ['delayed'], { headers: { 'x-delay': DELAY_MS } });
    await publish(channel, 'amq.direct', 'nowhere', ['unroutable']);
    for (const queue of ['narrow', 'wide']) {
      await channel.assertQueue(queue);
      await channel.bindQueue(queue, 'amq.topic', '#');
    }
    await publish(channel, 'amq.topic', 'a.1', ['kept']);
    await publish(channel, 'amq.topic', 'b.1', ['swept']);
    const rebind = { exchange: 'amq.topic', patterns: ['a.*'], force: true, sweep: true };
    await this.rig.http('POST', `keyway/queues/${this.v}/narrow/rebind`, rebind);
    await publish(channel, 'amq.topic', 'b.2', ['missed']);
  }

  async #verifyRouting(channel) {
    const held = await this.rig.held('', this.vhost);
    assert.deepEqual(held.map(({ reason, payload, queue }) => `${reason} ${payload} ${queue}`).sort(), [
      'missed missed narrow',
      'poison poison poisoned',
      'swept swept narrow',
      'unroutable unroutable undefined',
    ]);
    await publish(channel, 'amq.topic', 'b.3', ['missed later']);
    assert.deepEqual([await this.browse('narrow'), await this.browse('due')], [['kept'], []]);
    await this.rig.http('POST', `keyway/queues/${this.v}/narrow/rebind/undo`, { exchange: 'amq.topic' });
    assert.deepEqual(await this.browse('narrow'), ['kept', 'swept', 'missed', 'missed later']);
  }

  /** A shovel saves its place in a stream when it stops, so a clean stop must follow. */
  async writeShovel() {
    const channel = await this.rig.channel(this.vhost);
    await channel.assertQueue('feed', STREAM);
    await channel.assertQueue('fed');
    const uri = `amqp:///${this.v}`;
    const source = {
      'src-uri': uri,
      'src-queue': 'feed',
      'src-consumer-args': { 'x-stream-offset': 'first' },
    };
    const value = { ...source, 'dest-uri': uri, 'dest-queue': 'fed' };
    await this.rig.http('PUT', `parameters/shovel/${this.v}/feeder`, { value });
    await this.#shovel(channel, 'one');
  }

  async verifyShovel() {
    await this.#shovel(await this.rig.channel(this.vhost), 'two');
    assert.deepEqual(await this.browse('fed'), ['one', 'two']);
  }

  async #shovel(channel, body) {
    await publish(channel, '', 'feed', [body]);
    await until(async () => (await this.browse('fed')).includes(body));
  }

  /** From format 2 on. `seal` is called for each sealed segment that the streams are to have. */
  async writeHistory(seal) {
    const channel = await this.rig.channel(this.vhost);
    for (const stream of ['history', 'prologue']) {
      await channel.assertQueue(stream, STREAM);
      await channel.bindQueue(stream, 'amq.fanout', '');
    }
    await publish(channel, 'amq.fanout', '', HISTORY.slice(0, 10));
    await seal();
    for (const part of [HISTORY.slice(10, -1), HISTORY.slice(-1)]) {
      await publish(channel, '', 'history', part);
      await seal();
    }
  }

  async writeCompactedAndArchived() {
    const channel = await this.rig.channel(this.vhost);
    await channel.assertQueue('prices', {
      arguments: { ...STREAM.arguments, 'x-compact': true, 'x-key-header': 'key' },
    });
    for (const [key, body] of [
      ['a', 'old'],
      ['b', 'kept'],
      ['c', 'deleted'],
      ['a', 'new'],
      ['c', ''],
    ])
      await publish(channel, '', 'prices', [body], { headers: { key } });
    await this.rig.http('POST', `keyway/queues/${this.v}/prices/compact`);

    const producer = await (await this.rig.pulsar()).producer(this.topic('table'));
    await this.admin('PUT', 'persistent/NS/table/subscription/sub');
    for (const body of ['old', 'new'])
      await producer.send(entryOf(body, { key: 'k', publishTime: SAMPLE_DATE }));
    await this.admin('PUT', 'persistent/NS/table/compaction');
    await until(async () => (await this.admin('GET', 'persistent/NS/table/compaction')).status === 'SUCCESS');

    await channel.assertQueue('archived', { arguments: { ...STREAM.arguments, 'x-local-max-age': '1s' } });
    await publish(channel, '', 'archived', HISTORY.slice(0, 10));
    await until(async () => (await this.rig.http('GET', `queues/${this.v}/archived`)).local_bytes === 0);
  }

  async verifyHistory() {
    const prices = await this.rig.browse('prices', this.vhost);
    assert.deepEqual(
      prices.map(({ offset, payload }) => `${offset}:${payload}`),
      ['1:kept', '3:new', '4:'],
    );
    const options = {
      subscription: 'reader',
      isDurable: false,
      startsAtEarliest: true,
      readsCompacted: true,
    };
    const reader = await (await this.rig.pulsar()).consumer(this.topic('table'), options);
    assert.deepEqual(
      [(await reader.take(1))[0].bodies, await this.browse('table')],
      [['new'], ['old', 'new']],
    );
    assert.deepEqual(await this.browse('archived'), HISTORY.slice(0, 10));
    assert.deepEqual(
      [await this.browse('history'), await this.browse('prologue')],
      [HISTORY, HISTORY.slice(0, 10)],
    );
  }

  /** From format 2 on: a transaction that is committed, one that is aborted and one that is open. */
  async writeTransactions() {
    const client = await this.rig.pulsar();
    const topic = this.topic('ledger');
    const [producer, consumer] = [
      await client.producer(topic, { name: 'clerk' }),
      await client.consumer(topic, { type: 'Shared' }),
    ];
    const ids = {};
    for (const name of ['commit', 'abort', 'open']) {
      const transaction = await client.transaction(86_400_000);
      await transaction.send(producer, entryOf(name, { publishTime: SAMPLE_DATE }));
      if (name === 'open') await transaction.ack(consumer, await consumer.take(1));
      else await transaction[name]();
      ids[name] = transaction.id.leastBits.toNumber();
    }
    await this.rig.http('PUT', `global-parameters/transactions-of-${this.name}`, { value: ids });
  }

  async verifyTransactions() {
    const { value: ids } = await this.rig.http('GET', `global-parameters/transactions-of-${this.name}`);
    const client = await this.rig.pulsar();
    const commit = (name) => client.resume({ leastBits: ids[name] }).commit();
    await commit('commit');
    await assert.rejects(commit('abort'), /has been aborted/);
    assert.deepEqual(await this.browse('ledger'), ['commit']);
    await commit('open');
    const consumer = await client.consumer(this.topic('ledger'), { type: 'Shared' });
    assert.deepEqual([(await consumer.take(1))[0].bodies, await consumer.backlog()], [['open'], 1]);
  }

  /** Call this once `DELAY_MS` has passed. */
  async verifyDelayed() {
    await until(async () => (await this.browse('due')).length > 0);
    assert.deepEqual(await this.browse('due'), ['delayed']);
  }

  async #writeStreams(channel) {
    await channel.assertQueue('events', STREAM);
    await channel.prefetch(10);
    await publish(channel, '', 'events', range(4, String));
    const messages = await (await consume(channel, 'events', { arguments: SUBSCRIPTION })).take(4);
    for (const index of [0, 2]) channel.ack(messages[index]);
    await publish(channel, '', 'events', ['4']);

    await this.admin('POST', 'namespaces/NS/deduplication', true);
    await this.admin('POST', 'namespaces/NS/retention', RETENTION);
    await this.admin('PUT', 'persistent/NS/split/partitions', 2);
    const client = await this.rig.pulsar();
    const topic = this.topic('payments');
    const producer = await client.producer(topic, { name: 'till', schema: SCHEMA, accessMode: 1 });
    const consumer = await client.consumer(topic, { type: 'Shared' });
    await producer.send(entryOf('single', { publishTime: SAMPLE_DATE }));
    await producer.send(
      batchOf(
        [
          ['k1', 'one'],
          ['k2', 'two'],
        ],
        { publishTime: SAMPLE_DATE },
      ),
    );
    await consumer.ack(await consumer.take(1));
    await this.admin('PUT', 'persistent/NS/payments/subscription/dropped');
    await this.admin('DELETE', 'persistent/NS/payments/subscription/dropped');
  }

  async #verifyStreams(channel) {
    await channel.prefetch(10);
    assert.deepEqual(await this.browse('events'), range(5, String));
    assert.deepEqual(bodies(await (await consume(channel, 'events', { arguments: SUBSCRIPTION })).take(3)), [
      '1',
      '3',
      '4',
    ]);

    assert.deepEqual(await this.admin('GET', 'namespaces/NS/retention'), RETENTION);
    assert.equal((await this.admin('GET', 'persistent/NS/split/partitions')).partitions, 2);
    assert.deepEqual(await this.admin('GET', 'persistent/NS/payments/subscriptions'), ['sub']);
    assert.equal((await this.admin('GET', 'schemas/NS/payments/schema')).data, String(SCHEMA.data));
    const client = await this.rig.pulsar();
    const topic = this.topic('payments');
    const { success } = await client.producer(topic, { name: 'till', schema: SCHEMA, accessMode: 1 });
    assert.deepEqual([Number(success.lastSequenceId), Number(success.topicEpoch)], [1, 1]);
    assert.deepEqual((await (await client.consumer(topic, { type: 'Shared' })).take(1))[0].bodies, [
      'one',
      'two',
    ]);
    assert.deepEqual(await this.browse('payments'), ['single', 'one', 'two']);
  }
}
