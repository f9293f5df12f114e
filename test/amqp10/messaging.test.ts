// What RabbitMQ does too. TEST_AMQP_URL runs this file against it.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { describe, test } from 'node:test';
import { connect, drain, openChannel, publish, range, uniqueName, until } from '../support/amqp.ts';
import { Client, data, described, errorOf, queueAt, texts, types } from '../support/amqp10.ts';
import { brokerUrl } from '../support/broker.ts';

const url = await brokerUrl();
const open = (t, options) => Client.open(t, url, options);
const nameIn = (address) => decodeURIComponent(address.slice('/queues/'.length));
const depthOf = async (client, address) => (await client.manage('GET', address)).body.message_count;

describe('opening', () => {
  test('a wrong password is refused, and the hostname chooses the vhost', async (t) => {
    await assert.rejects(open(t, { password: 'wrong' }), /unauthorized-access/);
    const { connection } = await open(t, { hostname: 'vhost:/' });
    assert.match(connection.properties.version, /^4\./);
    assert.ok(connection.offered_capabilities.includes('ANONYMOUS-RELAY'));
  });

  test("the broker keeps to the client's idle time", async (t) => {
    const { connection } = await open(t, { idle_time_out: 1000 });
    const before = connection.socket.bytesRead;
    await until(() => connection.socket.bytesRead > before);
  });

  test('a refused link leaves its session in use', async (t) => {
    const client = await open(t);
    const session = client.session();
    await assert.rejects(client.sender('/queues/absent', {}, session), /amqp:not-found/);
    await assert.rejects(client.sender('/exchanges/absent/key', {}, session), /amqp:not-found/);
    await assert.rejects(client.receiver('/queues/absent', {}, session), /amqp:not-found/);
    await assert.rejects(client.sender('bare-name', {}, session), /amqp:invalid-field/);
    await assert.rejects(client.receiver('/exchanges/amq.topic', {}, session), /amqp:invalid-field/);
    const sender = await client.sender(await client.queue(), {}, session);
    assert.equal(await sender.publish('still here'), 'accepted');
  });
});

describe('publishing', () => {
  test('a message is accepted, released or rejected', async (t) => {
    const client = await open(t);
    const full = await client.sender(
      await client.queue('classic', { 'x-max-length': 2, 'x-overflow': 'reject-publish' }),
    );
    const outcomes = await Promise.all(range(4, (index) => full.publish(`order ${index}`)));
    assert.deepEqual(outcomes.slice(0, 2), ['accepted', 'accepted']);
    for (const outcome of outcomes.slice(2)) assert.match(outcome, /^rejected amqp:resource-limit-exceeded/);
    assert.equal(
      await (await client.sender(`/exchanges/amq.direct/${uniqueName()}`)).publish('lost'),
      'released',
    );
  });

  test("an anonymous sender goes by each message's address, and outlives a bad one", async (t) => {
    const client = await open(t);
    const address = await client.queue('classic', {}, uniqueName('a b/é%'));
    const sender = await client.sender({});
    assert.match(await sender.publish({ body: 'no address' }), /^rejected amqp:precondition-failed/);
    assert.match(await sender.publish({ to: 'orders', body: '' }), /^rejected amqp:precondition-failed/);
    assert.match(await sender.publish({ to: '/exchanges/absent', body: '' }), /^rejected amqp:not-found/);
    assert.equal(await sender.publish({ to: '/queues/absent', body: '' }), 'released');
    assert.equal(await sender.publish({ to: address, body: 'found' }), 'accepted');
    assert.deepEqual(texts(await (await client.receiver(address)).take(1)), ['found']);
  });

  test('x-cc routes by further keys', async (t) => {
    const client = await open(t);
    const [one, other] = [await client.queue(), await client.queue()];
    await client.fill(one, [{ message_annotations: { 'x-cc': [nameIn(other)] }, body: 'copied' }]);
    assert.deepEqual(texts(await (await client.receiver(other)).take(1)), ['copied']);
  });

  test('a forged user and a reserved annotation end the link', async (t) => {
    const client = await open(t);
    const address = await client.queue();
    for (const [fields, condition] of [
      [{ user_id: 'someone', body: '' }, /unauthorized-access/],
      [{ message_annotations: { plain: 1 }, body: '' }, /decode-error/],
    ]) {
      const sender = await client.sender(address);
      void sender.publish(fields);
      assert.match((await errorOf(sender)).message, condition);
    }
    assert.equal(await depthOf(client, address), 0);
  });

  test('credit is renewed for as long as a publisher goes on', async (t) => {
    const client = await open(t);
    const address = await client.queue();
    const sender = await client.sender(address, { snd_settle_mode: 1 });
    for (let sent = 0; sent < 10_000; await until(() => sender.sendable()))
      for (let burst = 0; burst < 1000 && sender.sendable() && sent < 10_000; burst++, sent++)
        sender.send({ body: sent });
    await until(async () => (await depthOf(client, address)) === 10_000);
  });

  test('deleting a queue detaches its senders and receivers', async (t) => {
    const client = await open(t);
    const address = await client.queue('quorum');
    const links = [await client.sender(address), await client.receiver(address)];
    await links[0].publish('order');
    await (await open(t)).manage('DELETE', address);
    for (const link of links) assert.match((await errorOf(link)).message, /resource-deleted/);
  });
});

describe('consuming', () => {
  for (const type of ['classic', 'quorum']) {
    test(`credit bounds what a ${type} queue sends, and a drain uses up the rest`, async (t) => {
      const [client, other] = [await open(t), await open(t)];
      const address = await client.queue(type);
      await client.fill(address, range(5, String));
      const receiver = await other.receiver(address, { credit: 2 });
      assert.deepEqual(texts(await receiver.take(2)), ['0', '1']);
      assert.equal(await depthOf(client, address), 3);
      assert.deepEqual(texts(await receiver.rest(2)), ['2', '3']);
      assert.deepEqual(texts(await receiver.rest()), ['4']);
      assert.deepEqual(await receiver.rest(), []);
      await client.fill(address, ['later']);
      assert.equal(await depthOf(client, address), 1);
    });
  }

  test('a presettled receiver needs no dispositions, and a detach gives back what is unsettled', async (t) => {
    const client = await open(t);
    const address = await client.queue('quorum');
    await client.fill(address, ['first', 'second']);
    const careful = await client.receiver(address, { credit: 1 });
    await careful.take(1);
    careful.close();
    await until(async () => (await depthOf(client, address)) === 2);
    const hasty = await client.receiver(address, { snd_settle_mode: 1 });
    const taken = await hasty.take(2);
    assert.deepEqual(texts(taken), ['first', 'second']);
    assert.deepEqual(
      taken.map(({ message, delivery }) => [message.first_acquirer, delivery.remote_settled]),
      [
        [false, true],
        [true, true],
      ],
    );
    hasty.close();
    assert.deepEqual(await (await client.receiver(address)).rest(), []);
  });

  test('released and modified requeue, with the count and the annotations that they ask for', async (t) => {
    const [client, other] = [await open(t), await open(t)];
    const dead = await client.queue();
    const address = await client.queue('quorum', {
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': nameIn(dead),
    });
    await client.fill(address, ['order']);
    const receiver = await other.receiver(address);
    const seen = [];
    for (const settle of [
      (delivery) => delivery.release(),
      (delivery) => delivery.modified({ message_annotations: { 'x-try': 'one', 'x-kept': 7 } }),
      (delivery) => delivery.modified({ delivery_failed: true, message_annotations: { 'x-try': 'two' } }),
      (delivery) => delivery.modified({ undeliverable_here: true, message_annotations: { 'x-why': 'bad' } }),
    ]) {
      const [{ message, delivery }] = await receiver.take(1);
      const { 'x-try': attempt, 'x-acquired-count': acquired } = message.message_annotations;
      seen.push([message.first_acquirer, message.delivery_count, acquired, attempt]);
      settle(delivery);
    }
    assert.deepEqual(seen, [
      [true, 0, undefined, undefined],
      [false, 0, 1, undefined],
      [false, 0, 2, 'one'],
      [false, 1, 3, 'two'],
    ]);
    const [{ message }] = await (await client.receiver(dead)).take(1);
    const { 'x-why': why, 'x-kept': kept, 'x-opt-deaths': deaths } = message.message_annotations;
    assert.deepEqual([why, kept, deaths[0].reason, deaths[0].queue], ['bad', 7, 'rejected', nameIn(address)]);
  });

  test('rejected and expired messages are dead-lettered, and accepted ones are gone', async (t) => {
    const client = await open(t);
    const dead = await client.queue();
    const address = await client.queue('classic', {
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': nameIn(dead),
    });
    await client.fill(address, [{ ttl: 1, body: 'late' }]);
    const letters = await client.receiver(dead);
    const [{ message: late }] = await letters.take(1);
    assert.deepEqual([late.ttl, late.message_annotations['x-first-death-reason']], [undefined, 'expired']);
    await client.fill(address, ['good', 'bad']);
    const receiver = await client.receiver(address);
    const [good, bad] = await receiver.take(2);
    good.delivery.accept();
    await depthOf(client, address);
    bad.delivery.reject();
    assert.deepEqual(texts(await letters.take(1)), ['bad']);
    receiver.close();
    assert.deepEqual(await (await client.receiver(address)).rest(), []);
  });

  test("a large message is cut to the receiver's frames and window", async (t) => {
    const client = await open(t);
    const address = await client.queue('quorum');
    const bodies = [randomBytes(3 << 20), randomBytes(5000), randomBytes(10)];
    await client.fill(
      address,
      bodies.map((body) => ({ durable: true, body: data(body) })),
    );
    const narrow = await open(t, { max_frame_size: 2048 });
    const taken = await (await narrow.receiver(address, { credit: 0 })).rest();
    assert.deepEqual(
      taken.map(({ message }, index) => message.body.content.equals(bodies[index])),
      [true, true, true],
    );
  });

  test('a message past the limit ends its session', async (t) => {
    const client = await open(t);
    const sender = await client.sender(await client.queue());
    void sender.publish({ body: data(Buffer.alloc(Number(sender.max_message_size) + 1)) });
    assert.match((await errorOf(sender.session)).message, /message-size-exceeded/);
  });

  test('a single active consumer hears when it is active', async (t) => {
    const [client, other] = [await open(t), await open(t)];
    const address = await client.queue('quorum', { 'x-single-active-consumer': true });
    const first = await client.receiver(address);
    await client.fill(address, ['one']);
    await first.take(1);
    const second = await other.receiver(address, { credit: 0 });
    const states = [];
    const onFlow = second.on_flow.bind(second);
    second.on_flow = (frame) => (
      states.push(Number(frame.performative.properties?.['rabbitmq:active'])),
      onFlow(frame)
    );
    second.add_credit(5);
    await until(() => states.includes(0));
    first.close();
    await until(() => states.includes(1));
    assert.deepEqual(texts(await second.take(1)), ['one']);
  });

  for (const capability of ['temporary-queue', 'rabbitmq:volatile-queue']) {
    test(`a reply reaches a ${capability}, which ends with its link`, async (t) => {
      const [requester, responder] = [await open(t), await open(t)];
      const source = { dynamic: true, expiry_policy: 'link-detach', capabilities: [capability] };
      const replies = await requester.receiver(source, { snd_settle_mode: 1 });
      const { address } = replies.source;
      assert.equal((await responder.manage('GET', address)).status, 200);
      assert.equal(await (await responder.sender({})).publish({ to: address, body: 'reply' }), 'accepted');
      assert.deepEqual(texts(await replies.take(1)), ['reply']);
      replies.close();
      await until(async () => (await responder.manage('GET', address)).status === 404);
    });
  }
});

describe('management', () => {
  test('queues are declared, compared, purged and deleted', async (t) => {
    const client = await open(t);
    const address = queueAt(uniqueName());
    const definition = { arguments: { 'x-queue-type': 'quorum', 'x-max-length': 10 } };
    const statusOf = async (...request) => (await client.manage(...request)).status;
    assert.equal(await statusOf('GET', address), 404);
    const { status, body } = await client.manage('PUT', address, definition);
    assert.deepEqual(
      [
        status,
        body.type,
        Boolean(body.durable),
        body.vhost,
        body.arguments['x-max-length'],
        body.replicas.includes(body.leader),
      ],
      [201, 'quorum', true, '/', 10, true],
    );
    assert.equal(await statusOf('PUT', address, definition), 200);
    assert.equal(await statusOf('PUT', address, { arguments: { 'x-queue-type': 'quorum' } }), 409);
    assert.equal(await statusOf('PUT', address, { colour: 'red' }), 400);
    assert.equal(await statusOf('PUT', '/queues/amq.mine', {}), 403);
    await client.fill(address, ['a', 'b']);
    assert.deepEqual(await client.manage('DELETE', `${address}/messages`), {
      status: 200,
      body: { message_count: 2 },
    });
    await client.fill(address, ['c']);
    assert.deepEqual(await client.manage('DELETE', address), { status: 200, body: { message_count: 1 } });
  });

  test('exchanges are bound and unbound, by their arguments too', async (t) => {
    const client = await open(t);
    const [source, address] = [uniqueName(), await client.queue()];
    const statusOf = async (...request) => (await client.manage(...request)).status;
    assert.equal(await statusOf('PUT', `/exchanges/${source}`, { type: 'headers' }), 204);
    assert.equal(await statusOf('PUT', `/exchanges/${source}`, { type: 'topic' }), 409);
    assert.equal(await statusOf('PUT', `/exchanges/${uniqueName()}`, { type: 'unheard-of' }), 400);
    const ends = { source, destination_queue: nameIn(address), binding_key: 'a key' };
    for (const colour of ['red', 'blue'])
      assert.equal(await statusOf('POST', '/bindings', { ...ends, arguments: { colour } }), 204);
    const { body } = await client.manage('GET', `/bindings?src=${source}&dstq=${nameIn(address)}&key=a+key`);
    assert.equal(
      await statusOf('DELETE', body.find((each) => each.arguments.colour === 'red').location),
      204,
    );
    const sender = await client.sender(`/exchanges/${source}`);
    const send = (colour) => sender.publish({ application_properties: { colour }, body: '' });
    assert.deepEqual([await send('red'), await send('blue')], ['released', 'accepted']);
    assert.equal(await statusOf('DELETE', `/exchanges/${source}`), 204);
    assert.equal(await send('blue'), 'released');
    assert.match((await errorOf(sender)).message, /not-found/);
  });
});

describe('streams', () => {
  const OFFSET = 'rabbitmq:stream-offset-spec';
  const from = (position) => ({ offset: described(OFFSET, position) });

  test('a reader begins where its offset says', async (t) => {
    const [client, other] = [await open(t), await open(t)];
    const address = await client.queue('stream');
    await client.fill(address, range(4, String));
    const read = async (filter, count) => {
      const taken = await (await other.receiver({ address, filter })).take(count);
      return taken.map(({ message }) => message.message_annotations['x-stream-offset']);
    };
    assert.deepEqual(await read(from('first'), 4), [0, 1, 2, 3]);
    assert.deepEqual(await read(from(types.wrap_ulong(2)), 2), [2, 3]);
    assert.deepEqual(await read(from(types.wrap_timestamp(1000)), 1), [0]);
    const next = await other.receiver(address, { snd_settle_mode: 1 });
    await client.fill(address, ['new']);
    assert.deepEqual(texts(await next.take(1)), ['new']);
  });

  test('filters select by value, by properties and by SQL', async (t) => {
    const [client, other] = [await open(t), await open(t)];
    const address = await client.queue('stream');
    const order = (body, subject, region, total) => ({
      body,
      subject,
      message_annotations: { 'x-stream-filter-value': region },
      application_properties: { region, total },
    });
    const orders = [
      order('a', 'order.new', 'eu', 5),
      order('b', 'order.paid', 'us', 50),
      order('c', '100%', 'eu', 500),
    ];
    await client.fill(address, orders);
    const select = async (filter, count) => {
      const receiver = await other.receiver({ address, filter: { ...from('first'), ...filter } });
      return [texts(await receiver.take(count)).join(''), Object.keys(receiver.source.filter).length - 1];
    };
    const properties = (fields) => ({
      p: described('amqp:properties-filter', types.wrap_symbolic_map(fields)),
    });
    const application = (fields) => ({ a: described(0x174, fields) });
    const sql = (text) => ({ 'sql-filter': described('amqp:sql-filter', text) });
    assert.deepEqual(await select({ v: described('rabbitmq:stream-filter', 'us') }, 1), ['b', 1]);
    assert.deepEqual(await select(properties({ subject: '&s:0%' }), 1), ['c', 1]);
    assert.deepEqual(
      await select({ ...properties({ subject: '&p:order.' }), ...application({ total: 50 }) }, 1),
      ['b', 2],
    );
    assert.deepEqual(await select(sql("region = 'eu' AND total > 10 OR p.subject LIKE '%paid'"), 2), [
      'bc',
      1,
    ]);
  });
});

describe('between the versions of AMQP', () => {
  const UUID = '550e8400-e29b-41d4-a716-446655440000';

  test('a bare message leaves as it came', async (t) => {
    const client = await open(t);
    const address = await client.queue('quorum');
    const bare = {
      message_id: 42,
      subject: 'subject',
      group_sequence: 3,
      creation_time: new Date(1_700_000_000_123),
      application_properties: { ratio: 0.5, text: 'é' },
      body: { nested: [1, 'two', { three: null }] },
    };
    await client.fill(address, [
      { ...bare, durable: true, priority: 7, ttl: 60_000, message_annotations: { 'x-own': 1 } },
    ]);
    const [{ message }] = await (await client.receiver(address)).take(1);
    for (const [name, value] of Object.entries(bare)) assert.deepEqual(message[name], value, name);
    assert.deepEqual([message.durable, message.priority, message.ttl], [true, 7, 60_000]);
    assert.deepEqual(message.message_annotations, {
      'x-own': 1,
      'x-exchange': '',
      'x-routing-key': nameIn(address),
    });
  });

  test('1.0 to 0-9-1', async (t) => {
    const client = await open(t);
    const address = await client.queue();
    await client.fill(address, [
      {
        durable: true,
        priority: 3,
        ttl: 60_000,
        message_id: types.wrap_uuid(Buffer.from(UUID.replaceAll('-', ''), 'hex')),
        correlation_id: 7,
        reply_to: '/queues/a%20b',
        content_type: 'text/plain',
        creation_time: new Date(1_700_000_000_999),
        group_id: 'shop',
        user_id: 'guest',
        message_annotations: { 'x-basic-type': 'order', 'x-trace': 't' },
        application_properties: { count: -2, isPaid: true },
        body: data('payload'),
      },
      { body: 'value' },
    ]);
    const [first, second] = await drain(await openChannel(await connect(t, url)), nameIn(address));
    assert.equal(first.content.toString(), 'payload');
    assert.deepEqual(JSON.parse(JSON.stringify(first.properties)), {
      deliveryMode: 2,
      priority: 3,
      expiration: '60000',
      messageId: `urn:uuid:${UUID}`,
      correlationId: '7',
      replyTo: 'a b',
      contentType: 'text/plain',
      timestamp: 1_700_000_000,
      appId: 'shop',
      userId: 'guest',
      type: 'order',
      headers: { 'x-trace': 't', count: -2, isPaid: true },
    });
    assert.deepEqual(
      [second.properties.type, second.content.toString('hex')],
      ['amqp-1.0', '005377a10576616c7565'],
    );
  });

  test('0-9-1 to 1.0', async (t) => {
    const client = await open(t);
    const address = await client.queue();
    await publish(await openChannel(await connect(t, url)), '', nameIn(address), ['payload'], {
      expiration: '60000',
      messageId: `urn:uuid:${UUID}`,
      correlationId: 'c',
      replyTo: 'a b',
      timestamp: 1_700_000_000,
      appId: 'shop',
      type: 'order',
      headers: { 'x-list': [1, 'a'], count: 2, table: { dropped: true } },
    });
    const [{ message }] = await (await client.receiver(address)).take(1);
    assert.deepEqual(
      [
        message.durable,
        message.ttl,
        message.message_id.toString('hex'),
        message.correlation_id,
        message.reply_to,
      ],
      [true, 60_000, UUID.replaceAll('-', ''), 'c', '/queues/a%20b'],
    );
    assert.deepEqual([message.creation_time, message.group_id], [new Date(1_700_000_000_000), 'shop']);
    assert.deepEqual(message.application_properties, { count: 2 });
    const added = { 'x-basic-type': 'order', 'x-exchange': '', 'x-routing-key': nameIn(address) };
    assert.deepEqual(message.message_annotations, { 'x-list': [1, 'a'], ...added });
    assert.equal(message.body.content.toString(), 'payload');
  });
});
