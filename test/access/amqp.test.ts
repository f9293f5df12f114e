import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { bodies, consume, drain, openChannel, publish, until } from '../support/amqp.ts';
import { RawConnection } from '../support/raw-amqp.ts';
import { passwordOf, Site } from '../support/site.ts';

const NOTHING = { configure: '', write: '', read: '' };
const REFUSED = /ACCESS.REFUSED/;
const send = async (channel, exchange, key, options) => {
  const closed = once(channel, 'error').then(([error]) => Promise.reject(error));
  await Promise.race([closed, publish(channel, exchange, key, ['m'], options).catch(() => closed)]);
};

// Each operation, and the names on which it needs each right.
const OPERATIONS = {
  'declaring a queue': [(c) => c.assertQueue('new'), { configure: 'new' }],
  'deleting a queue': [(c) => c.deleteQueue('q'), { configure: 'q' }],
  'declaring an exchange': [(c) => c.assertExchange('new', 'topic'), { configure: 'new' }],
  'deleting an exchange': [(c) => c.deleteExchange('x'), { configure: 'x' }],
  'naming a dead-letter exchange': [
    (c) => c.assertQueue('new', { deadLetterExchange: 'x' }),
    { configure: 'new', read: 'new', write: 'x' },
  ],
  'naming an alternate exchange': [
    (c) => c.assertExchange('new', 'topic', { alternateExchange: 'x' }),
    { configure: 'new', read: 'new', write: 'x' },
  ],
  'binding a queue': [(c) => c.bindQueue('q', 'x', 'k'), { write: 'q', read: 'x' }],
  'unbinding a queue': [(c) => c.unbindQueue('q', 'x', 'k'), { write: 'q', read: 'x' }],
  'binding an exchange': [(c) => c.bindExchange('x', 'amq.topic', 'k'), { write: 'x', read: 'amq.topic' }],
  publishing: [(c) => send(c, 'x', 'k'), { write: 'x' }],
  'publishing to the default exchange': [(c) => send(c, '', 'q'), { write: 'amq.default' }],
  getting: [(c) => c.get('q'), { read: 'q' }],
  consuming: [(c) => consume(c, 'q'), { read: 'q' }],
  purging: [(c) => c.purgeQueue('q'), { read: 'q' }],
  'asking whether a queue exists': [(c) => c.checkQueue('q'), { any: 'q' }],
  "a subscription's dead-letter exchange": [
    (c) =>
      c
        .prefetch(1)
        .then(() => consume(c, 's', { arguments: { 'x-subscription': 'a', 'x-dead-letter-exchange': 'x' } })),
    { read: 's', write: 'x' },
  ],
};

async function open(t) {
  const site = await Site.open(t);
  const guest = await site.channel();
  await guest.assertQueue('q');
  await guest.assertQueue('s', { arguments: { 'x-queue-type': 'stream' } });
  await guest.assertExchange('x', 'topic');
  site.addUser('app');
  return { site, guest };
}

for (const [name, [operate, { any, ...needs }]] of Object.entries(OPERATIONS)) {
  test(`${name} takes its rights and no others`, async (t) => {
    const { site } = await open(t);
    const exact = Object.entries(any ? { write: any } : needs).map(([right, on]) => [right, `^${on}$`]);
    for (const [right, pattern] of exact) {
      site.permit('app', { ...(any && NOTHING), [right]: `^(?!${pattern})` });
      await assert.rejects(operate(await site.channel('app')), REFUSED);
    }
    site.permit('app', { ...NOTHING, ...Object.fromEntries(exact) });
    await operate(await site.channel('app'));
  });
}

test('topic permissions hold for routing keys, copy keys and bindings, with names taken literally', async (t) => {
  const { site } = await open(t);
  const user = site.addUser('a.b');
  site.vhost.permissions.setOnTopic(user, 'x', { write: '^{username}\\.', read: '^news\\.' });
  await site.restart();
  const channel = await site.channel(user);
  await send(channel, 'x', 'a.b.1');
  await send(channel, 'amq.topic', 'anything');
  await channel.bindQueue('q', 'x', 'news.#');
  await assert.rejects(send(await site.channel(user), 'x', 'aXb.1'), REFUSED);
  await assert.rejects(send(await site.channel(user), 'x', 'a.b.1', { CC: ['other'] }), REFUSED);
  await assert.rejects(send(await site.channel(user), 'x', 'a.b.1', { BCC: ['other'] }), REFUSED);
  await assert.rejects((await site.channel(user)).bindQueue('q', 'x', '#'), REFUSED);
  site.vhost.permissions.clearOnTopic(user);
  await send(channel, 'x', 'other');
});

test('a publisher that has been publishing loses its right at once', async (t) => {
  const { site } = await open(t);
  const connection = await site.amqp('app');
  const [one, other] = [await openChannel(connection), await openChannel(connection)];
  await send(one, 'x', 'k');
  site.vhost.permissions.setOnTopic('app', 'x', { write: '^ok$', read: '' });
  await assert.rejects(send(one, 'x', 'k'), REFUSED);
  await send(other, 'x', 'ok');
  site.permit('app', { write: '' });
  await assert.rejects(send(other, 'x', 'ok'), REFUSED);
});

for (const [right, revoke] of Object.entries({
  'an exchange': (site) => site.permit('app', { write: '' }),
  'a routing key': (site) => site.vhost.permissions.setOnTopic('app', 'x', { write: '^ok$', read: '' }),
})) {
  test(`a transaction commits nothing once the right to ${right} has gone`, async (t) => {
    const { site, guest } = await open(t);
    await guest.bindQueue('q', 'x', '#');
    await publish(guest, '', 'q', ['acked in it']);
    const raw = await new RawConnection(t, site.server.amqpUrl).open({
      response: Buffer.from(`\0app\0${passwordOf('app')}`),
    });
    const channel = await raw.openChannel();
    await channel.call('tx.select');
    channel.send('basic.ack', await channel.call('basic.get', { queue: 'q' }));
    for (const routingKey of ['ok', 'other']) channel.publish({ exchange: 'x', routingKey }, routingKey);
    await channel.sync();
    revoke(site);
    await channel.refuses('tx.commit', {}, 403);
    assert.deepEqual(bodies(await drain(guest, 'q')), ['acked in it']);
  });
}

test('a consumer stops when its right goes, and gives back what it held', async (t) => {
  const { site, guest } = await open(t);
  const channel = await site.channel('app');
  const consumer = await consume(channel, 'q');
  await publish(guest, '', 'q', ['held']);
  await consumer.take(1);
  const failed = once(channel, 'error');
  site.permit('app', { read: '^other$' });
  assert.equal((await failed)[0].code, 403);
  await publish(guest, '', 'q', ['later']);
  assert.deepEqual(bodies(await drain(guest, 'q')), ['held', 'later']);
});

for (const [change, make] of Object.entries({
  'user is deleted': ({ broker }) => broker.users.delete('app'),
  'permissions are cleared': ({ broker }) => broker.vhosts.get('own').permissions.clear('app'),
  'vhost is deleted': ({ broker }) => broker.removeVirtualHost(broker.vhosts.get('own')),
})) {
  test(`a connection closes when its ${change}, and cannot come back after a restart`, async (t) => {
    const { site, guest } = await open(t);
    site.broker.addVirtualHost('own', 'app');
    const channel = await site.channel('app', { vhost: 'own' });
    await channel.assertQueue('kept');
    await channel.assertQueue('', { exclusive: true });
    await consume(channel, 'kept');
    const closed = new Promise((resolve) => channel.connection.once('close', resolve));
    make(site);
    assert.equal((await closed).code, 320);
    await guest.checkQueue('q');
    await site.restart();
    await assert.rejects(site.amqp('app', { vhost: 'own' }));
  });
}

test('a user or vhost that is made again inherits nothing', async (t) => {
  const { site } = await open(t);
  site.vhost.permissions.setOnTopic('app', 'x', { write: '', read: '' });
  const user = site.broker.users.get('app');
  site.broker.users.delete('app');
  site.broker.users.set(user);
  site.broker.removeVirtualHost(site.broker.addVirtualHost('own', 'app'));
  site.broker.addVirtualHost('own');
  await site.restart();
  assert.deepEqual(site.vhost.permissions.allOnTopics, []);
  for (const vhost of ['/', 'own']) await assert.rejects(site.amqp('app', { vhost }));
});

test("a user's limits count connections and channels, and free them as they close", async (t) => {
  const { site } = await open(t);
  site.addUser('app', { limits: { 'max-connections': 1, 'max-channels': 1 } });
  await site.restart();
  const connection = await site.amqp('app');
  await assert.rejects(site.amqp('app'));
  assert.match((await site.pulsar('app')).greeting.message, /connection limit \(1\)/);
  await (await openChannel(connection)).close();
  await assert.rejects((await openChannel(connection)).checkQueue('missing'), /NOT_FOUND/);
  await openChannel(connection);
  await assert.rejects(openChannel(connection));
  await until(() => site.broker.connections.all.size === 0);
  await site.channel('app');
});

test("a vhost's limits hold for connections and queues", async (t) => {
  const { site } = await open(t);
  site.vhost.configure({ limits: { 'max-connections': 1, 'max-queues': 3 } });
  await site.restart();
  const channel = await site.channel('app');
  await assert.rejects(site.amqp());
  assert.equal(site.broker.connections.all.size, 1);
  await channel.assertQueue('third');
  await channel.assertQueue('q');
  await assert.rejects(channel.assertQueue('fourth'), /queue limit/);
});

test("direct reply-to takes none of a vhost's queues", async (t) => {
  const { site, guest } = await open(t);
  site.vhost.configure({ limits: { 'max-queues': 3 } });
  const awaitReplies = async () =>
    consume(await site.channel('app'), 'amq.rabbitmq.reply-to', { noAck: true });
  await awaitReplies();
  await guest.assertQueue('third');
  await awaitReplies();
  await assert.rejects(guest.assertQueue('fourth'), /queue limit/);
});

test('a refused consumer of direct replies leaves no queue behind', async (t) => {
  const { site } = await open(t);
  const before = site.vhost.queues.size;
  const options = { noAck: true, arguments: { 'x-priority': 'high' } };
  await assert.rejects(consume(await site.channel('app'), 'amq.rabbitmq.reply-to', options), /x-priority/);
  assert.equal(site.vhost.queues.size, before);
});
