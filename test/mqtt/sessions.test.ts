import assert from 'node:assert/strict';
import { test } from 'node:test';
import { pendingWillsOf } from '../../src/protocols/mqtt/sessions/records.ts';
import { SESSIONS } from '../../src/protocols/mqtt/sessions/running.ts';
import { Deferred } from '../../src/support/async/deferred.ts';
import { MovedError } from '../../src/support/errors.ts';
import { consume, range, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { DURABLE, RawMqtt, textsOf } from '../support/raw-mqtt.ts';
import { passwordOf } from '../support/site.ts';
import { mqttSite } from './scene.ts';

const willOf = (payload, more) => ({ topic: 'wills/x', payload, qos: 1, ...more });

for (const event of ['reconnection', 'restart', 'crash']) {
  const interrupt = (site) => (event === 'reconnection' ? undefined : site[event]());

  test(`after a ${event} a session has its subscriptions, and each resend has its packet id`, async (t) => {
    const site = await mqttSite(t);
    const [before, writer] = [await site.mqtt('device', DURABLE), await site.mqtt('writer')];
    await before.subscribe('a/*', { qos: 2, properties: { subscriptionIdentifier: 5 } });
    await writer.publish('a/*', 'one');
    await writer.publish('a/*', 'two', { qos: 2 });
    const sent = await before.peek(2);
    await interrupt(site);
    const after = await site.mqtt('device', DURABLE);
    const resent = await after.take(2);
    const factsOf = ({ messageId, qos, payload, properties }) => [
      messageId,
      qos,
      String(payload),
      properties,
    ];
    assert.deepEqual([before.connack.sessionPresent, after.connack.sessionPresent], [false, true]);
    assert.deepEqual(resent.map(factsOf), sent.map(factsOf));
    assert.ok(resent.every(({ dup }) => dup));
    await after.publish('a/b', 'not for the filter');
    await after.publish('a/*', 'three');
    assert.deepEqual(textsOf(await after.take(1)), ['a/* three']);
  });

  test(`a ${event} between any two steps of QoS 2 repeats nothing`, async (t) => {
    const site = await mqttSite(t);
    let [writer, reader] = [];
    const reconnect = async () => {
      if (writer !== undefined) await interrupt(site);
      [writer, reader] = [await site.mqtt('writer', DURABLE), await site.mqtt('reader', DURABLE)];
    };
    const send = async (payload, dup) => {
      writer.send('publish', { topic: 'pay', payload, qos: 2, messageId: 7, dup });
      await writer.next('pubrec');
    };
    await reconnect();
    await reader.subscribe('pay', { qos: 2 });
    await send('first', false);
    const [{ messageId }] = await reader.peek(1);
    reader.send('pubrec', { messageId });
    await reader.next('pubrel');

    await reconnect();
    await send('first', true);
    writer.send('pubrel', { messageId: 7 });
    assert.equal((await writer.next('pubcomp')).reasonCode, 0);
    assert.equal((await reader.next('pubrel')).messageId, messageId);
    reader.send('pubcomp', { messageId });
    await reader.ping();

    await reconnect();
    writer.send('pubrel', { messageId: 7 });
    assert.equal((await writer.next('pubcomp')).reasonCode, 0);
    await send('second, with the same id', false);
    assert.deepEqual(textsOf(await reader.peek(1)), ['pay second, with the same id']);
    assert.equal(site.vhost.queues.get('mqtt-subscription-readerqos1').account.total, 1);
  });
}

test('a session expires after its interval, which a DISCONNECT can change and the broker caps', async (t) => {
  const clock = new ManualClock();
  const site = await mqttSite(t, { clock, mqttMaxSessionExpiry: '2m' });
  const [old, brief] = [
    await site.mqtt('old', { version: 4, clean: false }),
    await site.mqtt('brief', DURABLE),
  ];
  assert.equal(brief.connack.properties.sessionExpiryInterval, 120);
  await brief.subscribe('$share/g/a');
  await clock.pass(200_000);
  await old.disconnect();
  await brief.disconnect({ properties: { sessionExpiryInterval: 10 } });
  await clock.pass(9000);
  await site.restart();
  assert.equal(site.queueNames().length, 3);
  await clock.pass(1000);
  assert.deepEqual(site.queueNames(), ['mqtt-subscription-oldqos1']);
  site.settings.mqttPort = 'off';
  await site.restart();
  await clock.pass(110_000);
  assert.deepEqual([site.queueNames(), await site.api('GET', '/api/mqtt/sessions')], [[], []]);
});

test('a will is published unless the client says goodbye or is back within the delay', async (t) => {
  const clock = new ManualClock();
  const site = await mqttSite(t, { clock });
  const watcher = await site.mqtt('watcher', DURABLE);
  await watcher.subscribe('wills/#');
  const delayed = (payload) => ({
    ...DURABLE,
    will: willOf(payload, { retain: true, properties: { willDelayInterval: 30 } }),
  });
  await (await site.mqtt('a', { will: willOf('polite') })).disconnect();
  await (await site.mqtt('a', { will: willOf('asked') })).disconnect({ reasonCode: 4 });
  await (await site.mqtt('a', { version: 4, will: willOf('dropped') })).drop();
  const replaced = await site.mqtt('a', { will: willOf('taken over') });
  await site.mqtt('a', { will: willOf('crashed') });
  assert.equal(await replaced.closed(), 0x8e);
  await (await site.mqtt('b', delayed('cancelled'))).drop();
  await clock.pass(29_000);
  await (await site.mqtt('b', delayed('late'))).drop();
  await clock.pass(29_000);
  assert.deepEqual(textsOf(await watcher.take(3)), [
    'wills/x asked',
    'wills/x dropped',
    'wills/x taken over',
  ]);
  await watcher.publish('wills/sync', '');
  await watcher.take(1);
  await watcher.publish('other', '', { qos: 2 });
  await site.crash();
  await clock.pass(1000);
  const [back, newcomer] = [await site.mqtt('watcher', DURABLE), await site.mqtt('newcomer')];
  assert.deepEqual(textsOf(await back.take(2)), ['wills/x crashed', 'wills/x late']);
  await newcomer.subscribe('wills/+');
  assert.deepEqual(textsOf(await newcomer.take(1)), ['wills/x late']);
});

for (const comesBack of [false, true]) {
  test(`a crash while a will is being stored ${comesBack ? 'does not publish it after its client is back' : 'does not lose it'}`, async (t) => {
    const site = await mqttSite(t);
    await (await site.mqtt('watcher', DURABLE)).subscribe('wills/#');
    const device = await site.mqtt('device', { will: willOf('gone') });
    await site.vhost.queues.get('mqtt-subscription-watcherqos1').log.store.synced();
    const stalled = new Deferred();
    site.disk.beforeOperation = (_name, path) => (path.includes('messages') ? stalled.promise : undefined);
    await device.drop();
    if (comesBack) await site.mqtt('device', DURABLE);
    await site.vhost.synced();
    site.disk.cutPower();
    site.disk.beforeOperation = undefined;
    stalled.reject(new Error('the power is cut'));
    await site.crash();
    const watcher = await site.mqtt('watcher', DURABLE);
    await until(() => pendingWillsOf(site.broker, '/').items.size === 0);
    await watcher.publish('wills/end', '');
    const expected = [...(comesBack ? [] : ['wills/x gone']), 'wills/end '];
    assert.deepEqual(textsOf(await watcher.take(expected.length)), expected);
  });
}

test("a PUBREC that comes before its message's resend does not free the packet id", async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const before = await site.mqtt('device', DURABLE);
  await before.subscribe('pay', { qos: 2 });
  for (const payload of ['1', '2']) await before.publish('pay', payload, { qos: 2 });
  const [, { messageId }] = await before.peek(2);
  const after = await site.mqtt('device', {
    ...DURABLE,
    properties: { ...DURABLE.properties, receiveMaximum: 1 },
  });
  after.send('pubrec', { messageId });
  await after.publish('other', '');
  assert.ok(after.inbox.every(({ cmd }) => cmd !== 'pubrel'));
  assert.deepEqual(textsOf(await after.take(2)), ['pay 1', 'pay 2']);
});

for (const event of ['reconnection', 'restart', 'crash']) {
  test(`after a ${event}, the packet id of a purged QoS 2 delivery is released before its next use`, async (t) => {
    const site = await mqttSite(t);
    const queue = () => site.vhost.queues.get('mqtt-subscription-readerqos1');
    const before = await site.mqtt('reader', DURABLE);
    await before.subscribe('pay', { qos: 2 });
    await before.publish('pay', 'purged', { qos: 2 });
    const [{ messageId }] = await before.peek(1);
    await (event === 'reconnection' ? before.drop() : site[event]());
    const writer = await site.mqtt('writer');
    const filler = writer.encode('publish', { topic: 'pay', payload: '', qos: 0 });
    writer.socket.write(Buffer.concat(range(32_766, () => filler)));
    await writer.publish('other', '');
    assert.equal(await queue().purge(), 32_767);
    await writer.publish('pay', 'next', { qos: 2 });
    await writer.publish('pay', 'last', { qos: 2 });
    const after = await site.mqtt('reader', DURABLE);
    assert.equal((await after.next('pubrel')).messageId, messageId);
    await after.ping();
    assert.deepEqual(after.inbox, []);
    after.send('pubcomp', { messageId });
    const taken = await after.take(2);
    assert.deepEqual([taken[0].messageId, ...textsOf(taken)], [messageId, 'pay next', 'pay last']);
    await until(() => queue().log.note('\x01mqtt packet ids') === undefined);
  });
}

test('a QoS 2 delivery is sent again at QoS 2 after its subscription has been lowered', async (t) => {
  const site = await mqttSite(t);
  const before = await site.mqtt('device', DURABLE);
  await before.subscribe('pay', { qos: 2 });
  await before.publish('pay', '1', { qos: 2 });
  const [{ messageId }] = await before.peek(1);
  await before.subscribe('pay', { qos: 1 });
  await before.publish('pay', '2', { qos: 2 });
  await site.crash();
  const [first, second] = await (await site.mqtt('device', DURABLE)).take(2);
  assert.deepEqual([first.messageId, first.qos, second.qos], [messageId, 2, 1]);
});

test('a classic queue sends a QoS 2 message only once it is durable, and nothing overtakes it', async (t) => {
  const site = await mqttSite(t);
  await (await site.channel()).assertQueue('mqtt-subscription-oldqos1');
  const [reader, writer] = [await site.mqtt('old', DURABLE), await site.mqtt('writer')];
  await reader.subscribe('pay', { qos: 2 });
  const stalled = new Deferred();
  site.disk.beforeOperation = (_name, path) => (path.includes('messages') ? stalled.promise : undefined);
  for (const qos of [2, 0, 1])
    writer.send('publish', { topic: 'pay', payload: String(qos), qos, messageId: 1 + qos });
  await until(() => site.vhost.queues.get('mqtt-subscription-oldqos1').account.unacked === 2);
  await reader.ping();
  const early = [...reader.inbox];
  stalled.resolve();
  assert.deepEqual(early, []);
  assert.deepEqual(textsOf(await reader.take(3)), ['pay 2', 'pay 0', 'pay 1']);
});

test("a connection's end is recorded later if the first try fails", async (t) => {
  const clock = new ManualClock();
  const site = await mqttSite(t, { clock });
  const watcher = await site.mqtt('watcher');
  await watcher.subscribe('wills/#');
  for (const [clientId, leave] of [
    ['polite', 'disconnect'],
    ['rude', 'drop'],
  ]) {
    const client = await site.mqtt(clientId, {
      will: willOf(clientId),
      properties: { sessionExpiryInterval: 5 },
    });
    t.mock.method(site.broker.cluster, 'edit', () => Promise.reject(new Error('no turn')), { times: 1 });
    await client[leave]();
    await until(() => SESSIONS.get(site.broker).live.size === 1);
    await clock.pass(5000);
  }
  assert.deepEqual(site.queueNames(), ['mqtt-subscription-watcherqos1']);
  assert.deepEqual(textsOf(await watcher.take(1)), ['wills/x rude']);
});

test('other protocols cannot read or displace retained messages past the topic permissions', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [writer, stream] = [await site.mqtt('writer'), 'amq.mqtt.retained'];
  await writer.publish('secret', 'on', { retain: true });
  const ada = site.addUser('ada', { tags: ['management'] });
  const reading = await site.channel(ada);
  await reading.prefetch(1);
  await consume(reading, stream);
  site.vhost.permissions.setOnTopic(ada, 'amq.topic', { write: '^own', read: '^own' });
  await until(() => site.vhost.queues.get(stream).consumerCount === 0);
  await assert.rejects(consume(await site.channel(ada), stream), /ACCESS.REFUSED/);
  await assert.rejects((await site.channel(ada)).deleteQueue(stream), /ACCESS.REFUSED/);
  await assert.rejects((await site.channel(ada)).bindQueue(stream, 'amq.fanout', ''), /ACCESS.REFUSED/);
  const channel = await site.channel(ada);
  channel.publish('', 'secret', Buffer.alloc(0), { BCC: [stream] });
  await channel.checkExchange('amq.topic');
  assert.equal(site.vhost.queues.get(stream).log.end, 1);
});

function failNextSync(t, site, error) {
  const { store } = site.vhost.queues.get('mqtt-subscription-deviceqos1').log;
  t.mock.method(store, 'synced', () => Promise.reject(error), { times: 1 });
}

test('a QoS 2 message is not acknowledged if its journal moves before the message is durable', async (t) => {
  const site = await mqttSite(t);
  const device = await site.mqtt('device', DURABLE);
  await (await site.mqtt('reader', DURABLE)).subscribe('pay');
  failNextSync(t, site, new MovedError('its journal'));
  device.send('publish', { topic: 'pay', payload: '1', qos: 2, messageId: 7 });
  await until(() => device.inbox.length > 0);
  assert.equal(device.inbox[0].cmd, 'disconnect');
});

test("a subscriber's packet ids follow its queue's move", async (t) => {
  const site = await mqttSite(t);
  const device = await site.mqtt('device', DURABLE);
  await device.subscribe('pay', { qos: 2 });
  await (await site.mqtt('writer')).publish('pay', '1', { qos: 2 });
  const [{ messageId }] = await device.peek(1);
  failNextSync(t, site, new MovedError('its journal'));
  device.send('pubrec', { messageId });
  assert.equal((await device.next('pubrel')).messageId, messageId);
});

test('a QoS 2 delivery stays in its queue if its packet id cannot be stored', async (t) => {
  const site = await mqttSite(t);
  const before = await site.mqtt('device', DURABLE);
  await before.subscribe('pay', { qos: 2 });
  await (await site.mqtt('writer')).publish('pay', '1', { qos: 2 });
  const [{ messageId }] = await before.peek(1);
  const [subscription] = site.vhost.queues.get('mqtt-subscription-deviceqos1').subscriptions;
  t.mock.method(subscription.removals, 'skip', () => assert.fail('the ids cannot be stored'), { times: 1 });
  before.send('pubrec', { messageId });
  await before.closed();
  const after = await site.mqtt('device', DURABLE);
  assert.equal((await after.take(1))[0].messageId, messageId);
});

test('a connection that is closed at the end of its login does not keep its client id', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const openSession = site.broker.openSession.bind(site.broker);
  for (const ticks of range(4)) {
    const openAndClose = (principal, vhost, connection) => {
      const close = (left) => queueMicrotask(() => (left === 0 ? connection.close('bye') : close(left - 1)));
      close(ticks);
      return openSession(principal, vhost, connection);
    };
    t.mock.method(site.broker, 'openSession', openAndClose, { times: 1 });
    await (await site.tryMqtt('device')).closed();
    await until(() => SESSIONS.get(site.broker).live.size === 0);
  }
});

test("a shared subscription is resumed with rights to the group's queue alone, even if that queue is new", async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const only = '^(mqtt-share-|amq\\.topic$)';
  const login = { user: site.addUser('ada', { configure: only, write: only, read: only }), ...DURABLE };
  const [worker, other] = [await site.mqtt('worker', login), await site.mqtt('other')];
  assert.deepEqual(await worker.subscribe('$share/g/jobs'), [1]);
  await worker.disconnect();
  await (await site.channel()).deleteQueue('mqtt-share-g/jobs');
  await other.subscribe('$share/g/jobs');
  const back = await site.mqtt('worker', login);
  await other.unsubscribe('$share/g/jobs');
  assert.equal(await other.publish('jobs', 'one'), 0);
  assert.deepEqual(textsOf(await back.take(1)), ['jobs one']);
});

test('a subscriber drains its queue while its retained messages wait for room on the disk', async (t) => {
  const site = await mqttSite(t, { diskFreeLimit: 1 << 20 });
  const options = { ...DURABLE, properties: { ...DURABLE.properties, receiveMaximum: 1 } };
  const [reader, writer] = [await site.mqtt('reader', options), await site.mqtt('writer')];
  await reader.subscribe('log');
  for (const name of ['a', 'b', 'c']) await writer.publish(`state/${name}`, 'on', { retain: true });
  for (const payload of ['1', '2']) await writer.publish('log', payload);
  site.disk.capacity = site.disk.usedBytes + (400 << 10);
  await until(() => site.broker.alarms.reason);
  await reader.subscribe('state/+');
  await reader.subscribe('+/c');
  assert.deepEqual(textsOf(await reader.take(3)), ['log 1', 'log 2', 'state/a on']);
  site.disk.capacity = 2 ** 40;
  assert.deepEqual(textsOf(await reader.take(3)), ['state/b on', 'state/c on', 'state/c on']);
});

test('one SUBSCRIBE has the limits of a session, even if it repeats a filter', async (t) => {
  const client = await (await mqttSite(t, { inMemory: true })).mqtt('device');
  assert.deepEqual((await client.subscribe(range(101, () => '$share/g/a'))).slice(99), [1, 0x97]);
  assert.deepEqual((await client.subscribe(range(1001, () => 'a'))).slice(999), [1, 0x97]);
});

test('a reader of the stream of retained messages stops when its user loses the right', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  await (await site.mqtt('writer')).publish('a', 'on', { retain: true });
  const channel = await site.channel(site.addUser('ada'));
  await channel.prefetch(1);
  await consume(channel, 'amq.mqtt.retained');
  site.permit('ada', { read: '^$' });
  await until(() => site.vhost.queues.get('amq.mqtt.retained').consumerCount === 0);
});

test('a silent client is dropped after one and a half keep-alive intervals', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  t.mock.timers.enable({ apis: ['setInterval'] });
  const client = await site.mqtt('quiet', { keepalive: 60 });
  t.mock.timers.tick(90_000);
  await client.ping();
  t.mock.timers.tick(105_000);
  await client.closed();
  t.mock.timers.reset();
});

test('a session belongs to its user, and follows the permissions', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [ada, bob] = [site.addUser('ada'), site.addUser('bob', { configure: '^$', read: '^$' })];
  const restrict = (read) =>
    site.vhost.permissions.setOnTopic(ada, 'amq.topic', { write: '^own\\.{client_id}\\.', read });
  restrict('^(own|news)\\.');
  const client = await site.mqtt('a1', { user: ada, ...DURABLE });
  assert.equal((await site.tryMqtt('a1', { user: bob })).code, 0x87);
  assert.deepEqual(await client.subscribe(['own/#', 'news/#', '#', '$share/g/secret']), [1, 1, 0x87, 0x87]);
  assert.deepEqual([await client.publish('own/a1/t', ''), await client.publish('own/a2/t', '')], [0, 0x87]);
  await client.take(1);
  assert.equal((await site.tryMqtt('a2', { user: ada, will: willOf('forbidden') })).code, 0x87);
  assert.equal(await (await site.mqtt('a2/x', { user: ada })).publish('own/a2/x/t', ''), 0x87);
  const old = await site.mqtt('a3', { user: ada, version: 4 });
  old.send('publish', { topic: 'news/x', payload: '', qos: 1, messageId: 1 });
  await old.closed();

  const idle = await site.mqtt('a4', { user: ada });
  await idle.subscribe('news/#');
  restrict('^own\\.');
  assert.equal(await client.closed(), 0x87);
  assert.equal((await site.tryMqtt('a1', { user: bob, version: 4 })).code, 5);
  const writer = await site.mqtt('b1', { user: bob, ...DURABLE });
  assert.deepEqual(await writer.subscribe('news/#'), [0x87]);
  await writer.publish('news/1', 'no longer allowed', { qos: 2 });
  await writer.publish('own/1', 'allowed');
  assert.deepEqual(textsOf(await (await site.mqtt('a1', { user: ada, ...DURABLE })).take(1)), [
    'own/1 allowed',
  ]);
  assert.deepEqual([await idle.closed(), idle.inbox.length], [0x87, 1]);
  assert.equal(await writer.publish('news/1', ''), 0x10);
});

test('a client logs in by password, certificate or token, into the virtual host that it names', async (t) => {
  const authority = newAuthority();
  const site = await mqttSite(t, {
    inMemory: true,
    mqttsPort: 0,
    httpsPort: 0,
    ...tlsSettings(t, authority),
  });
  site.broker.addVirtualHost('plant', site.addUser('ada', { tags: ['management'] }));
  const codeOf = async (options) => (await site.tryMqtt('', options)).code;
  assert.deepEqual(
    [
      await codeOf({ username: 'ada', password: 'x' }),
      await codeOf({ version: 4, username: 'ada', password: 'x' }),
    ],
    [0x86, 4],
  );
  assert.equal(await codeOf({ username: 'plant:guest', password: 'guest' }), 0x87);
  assert.equal(await codeOf({ properties: { authenticationMethod: 'SCRAM-SHA-1' } }), 0x8c);
  await site.mqtt('password', { username: 'plant:ada', password: passwordOf('ada') });
  await RawMqtt.open(t, site.server.mqttsUrl, 'certificate', {
    tls: { ca: authority.cert, servername: 'localhost', ...authority.issue('ada') },
  });
  const token = await site.broker.tokens.issue(site.broker.users.get('ada'), 60);
  const withToken = (text) => ({ authenticationMethod: 'OAUTH2-JWT', authenticationData: Buffer.from(text) });
  const renewing = await site.mqtt('token', { properties: withToken(token) });
  const listed = await site.api('GET', '/api/connections');
  assert.deepEqual(
    listed
      .map((each) => [each.client_properties.client_id, each.user, each.vhost, each.auth_mechanism].join())
      .sort(),
    ['certificate,ada,/,EXTERNAL', 'password,ada,plant,PLAIN', 'token,ada,/,OAUTH2-JWT'],
  );
  renewing.send('auth', { reasonCode: 0x19, properties: withToken(token) });
  assert.equal((await renewing.next('auth')).reasonCode, 0);
  renewing.send('auth', { reasonCode: 0x19, properties: withToken('a.b.c') });
  assert.equal(await renewing.closed(), 0x87);
});

test('the API lists and deletes sessions, and a user without a tag for more has only their own', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const ada = site.addUser('ada', { tags: ['management'] });
  const [away, here] = [await site.mqtt('a/way', { user: ada, ...DURABLE }), await site.mqtt('here')];
  await away.subscribe(['t/+', '$share/g/s'], { qos: 2 });
  await away.disconnect();
  await here.subscribe('idle');
  await here.publish('t/1', '');
  const [first, second] = await site.api('GET', '/api/mqtt/sessions');
  assert.deepEqual(
    [
      first.client_id,
      first.user,
      first.connected,
      first.messages,
      first.expires_at - first.disconnected_at,
      first.subscriptions.map(({ filter, qos }) => [filter, qos]),
    ],
    [
      'a/way',
      'ada',
      false,
      1,
      3_600_000,
      [
        ['t/+', 2],
        ['$share/g/s', 1],
      ],
    ],
  );
  assert.deepEqual(
    [second.client_id, second.connected, second.queue],
    ['here', true, 'mqtt-subscription-hereqos1'],
  );
  assert.deepEqual(
    (await site.api('GET', '/api/consumers')).map(({ consumer_tag }) => consumer_tag),
    ['here'],
  );
  assert.equal((await site.api('GET', '/api/mqtt/sessions/%2F?page=1', ada)).total_count, 1);
  assert.match(await site.api('DELETE', '/api/mqtt/sessions/%2F/here', ada), /Not Found/);
  assert.equal(await site.api('DELETE', '/api/mqtt/sessions/%2F/a%2Fway', ada), 204);
  assert.equal(await site.api('DELETE', '/api/mqtt/sessions/%2F/here'), 204);
  assert.deepEqual(
    [await here.closed(), site.queueNames(), await site.api('GET', '/api/mqtt/sessions')],
    [0x98, [], []],
  );
});

test('a client whose queue is deleted is disconnected, and then finds no session', async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  for (const hasHadMessage of [false, true]) {
    const client = await site.mqtt('device', DURABLE);
    assert.equal(client.connack.sessionPresent, false);
    await client.subscribe('a');
    if (hasHadMessage) await client.publish('a', '');
    await (await site.channel()).deleteQueue('mqtt-subscription-deviceqos1');
    assert.equal(await client.closed(), 0x98);
  }
});

test("a session's queue that was imported from RabbitMQ is resumed, and policies apply to it", async (t) => {
  const site = await mqttSite(t, { inMemory: true });
  const [channel, writer, queue] = [
    await site.channel(),
    await site.mqtt('writer'),
    'mqtt-subscription-oldqos1',
  ];
  await channel.assertQueue(queue);
  await channel.bindQueue(queue, 'amq.topic', 'a.*');
  await channel.assertQueue('dropped');
  const dropped = await consume(channel, 'dropped');
  const definition = { 'max-length': 1, 'dead-letter-exchange': '', 'dead-letter-routing-key': 'dropped' };
  await site.api('PUT', '/api/policies/%2F/mqtt', 'guest', { pattern: '^mqtt-', definition });
  for (const payload of ['1', '2']) await writer.publish('a/b', payload);
  await until(() => dropped.messages.length === 1);
  const client = await site.mqtt('old', { version: 4, clean: false });
  assert.deepEqual([client.connack.sessionPresent, ...textsOf(await client.take(1))], [true, 'a/b 2']);
});
