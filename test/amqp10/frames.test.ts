// Windows, wrapping counts and bad input, frame by frame.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { Descriptor, descriptorOf } from '../../src/protocols/amqp10/codec/descriptors.ts';
import { AMQP_HEADER, SASL_HEADER } from '../../src/protocols/amqp10/codec/frames.ts';
import { encode } from '../../src/protocols/amqp10/codec/performatives.ts';
import { Value } from '../../src/protocols/amqp10/codec/value.ts';
import { range, until } from '../support/amqp.ts';
import { Client, texts } from '../support/amqp10.ts';
import { brokerUrl } from '../support/broker.ts';
import { dataOf, frameOf, RawAmqp10, section } from '../support/raw-amqp10.ts';

const url = await brokerUrl();
const open = (t, ...fields) => new RawAmqp10(t, url).open(...fields);
const flow = (nextIncomingId, incomingWindow, more) => ({
  nextIncomingId,
  incomingWindow,
  nextOutgoingId: 0,
  outgoingWindow: 1000,
  ...more,
});
const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');

test('a client that skips SASL is told to use it, and PLAIN may wait for a challenge', async (t) => {
  const skipper = new RawAmqp10(t, url);
  skipper.socket.write(AMQP_HEADER);
  assert.deepEqual((await skipper.take('header')).bytes, SASL_HEADER);
  await until(() => skipper.isClosed);

  const raw = new RawAmqp10(t, url);
  raw.socket.write(Buffer.concat([SASL_HEADER, frameOf('saslInit', { mechanism: 'PLAIN' })]));
  await raw.take('saslChallenge');
  raw.send('saslResponse', { response: Buffer.from('\0guest\0guest') });
  assert.equal((await raw.take('saslOutcome')).code, 0);
});

test('a missing vhost is named in a close', (t) =>
  assert.rejects(open(t, { hostname: 'vhost:absent' }), /close amqp:not-found vhost 'absent'/));

test("the session's window holds back frames, and a drain is answered after the last of them", async (t) => {
  const client = await Client.open(t, url);
  const address = await client.queue();
  await client.fill(address, ['x'.repeat(2000)]);
  const raw = await open(t, { maxFrameSize: 512 }, { incomingWindow: 2 });
  await raw.attach(0, true, address);
  raw.send('flow', flow(0, 2, { handle: 0, deliveryCount: 0, linkCredit: 1, drain: true }));
  const parts = [await raw.take('transfer'), await raw.take('transfer')];
  await raw.sync();
  assert.deepEqual(
    raw.inbox.filter(({ name }) => name === 'transfer' || name === 'flow'),
    [],
  );
  raw.send('flow', flow(2, 100));
  const { deliveryCount, linkCredit, nextOutgoingId } = await raw.take('flow');
  parts.push(...raw.inbox.filter(({ name }) => name === 'transfer'));
  assert.deepEqual([deliveryCount, linkCredit, nextOutgoingId], [1, 0, parts.length]);
  assert.ok(Buffer.concat(parts.map(({ payload }) => payload)).includes('x'.repeat(2000)));
});

test('delivery ids may wrap, and an aborted message is forgotten', async (t) => {
  const client = await Client.open(t, url);
  const address = await client.queue('quorum');
  const raw = await open(t, {}, { nextOutgoingId: 0xffffffff });
  await raw.attach(0, false, address, { initialDeliveryCount: 0xffffffff });
  const send = (deliveryId, payload, more) =>
    raw.send('transfer', { handle: 0, deliveryId, ...more }, payload);
  send(0xfffffffe, dataOf('aborted').subarray(0, 6), { more: true });
  send(undefined, undefined, { aborted: true });
  send(0xffffffff, dataOf('before'));
  send(0, dataOf('after').subarray(0, 6), { more: true });
  send(undefined, dataOf('after').subarray(6));
  const outcomes = [await raw.take('disposition'), await raw.take('disposition')];
  assert.deepEqual(
    outcomes.map(({ first, state }) => [first, descriptorOf(state)]),
    [0xffffffff, 0].map((id) => [id, Descriptor.accepted]),
  );
  assert.deepEqual(texts(await (await client.receiver(address)).rest()), ['before', 'after']);
});

test('one disposition settles a range, and an unsettled one is answered', async (t) => {
  const client = await Client.open(t, url);
  const address = await client.queue();
  await client.fill(address, range(4, String));
  const raw = await open(t);
  await raw.attach(0, true, address, { receiveSettleMode: 1 });
  raw.send('flow', flow(0, 100, { handle: 0, linkCredit: 10 }));
  for (const _ of range(4)) await raw.take('transfer');
  raw.send('disposition', { isReceiver: true, first: 1, last: 2, state: encode('accepted') });
  assert.equal((await raw.take('disposition')).settled, true);
  raw.send('detach', { handle: 0, closed: true });
  await raw.take('detach');
  assert.deepEqual(texts(await (await client.receiver(address)).take(2)), ['0', '3']);
});

test('a disposition whose range runs backwards settles nothing', async (t) => {
  const client = await Client.open(t, url);
  const address = await client.queue();
  await client.fill(address, range(3, String));
  const raw = await open(t);
  await raw.attach(0, true, address);
  raw.send('flow', flow(0, 100, { handle: 0, linkCredit: 10 }));
  for (const _ of range(3)) await raw.take('transfer');
  raw.send('disposition', { isReceiver: true, first: 1, last: 0, settled: true, state: encode('accepted') });
  await assert.rejects(raw.take('nothing'), /end amqp:invalid-field/);
  assert.deepEqual(texts(await (await client.receiver(address)).take(3)), ['0', '1', '2']);
});

test('a message that is too large for its receiver stays in the queue', async (t) => {
  const client = await Client.open(t, url);
  const address = await client.queue();
  await client.fill(address, ['x'.repeat(500)]);
  const raw = await open(t);
  await raw.attach(0, true, address, { sendSettleMode: 1, maxMessageSize: 400 });
  raw.send('flow', flow(0, 100, { handle: 0, linkCredit: 10 }));
  await assert.rejects(raw.take('transfer'), /detach amqp:link:message-size-exceeded/);
  await (await client.receiver(address)).take(1);
});

test('what would consume the wrong messages, or cannot be done, is refused by name', async (t) => {
  const client = await Client.open(t, url);
  const [address, stream] = [await client.queue(), await client.queue('stream')];
  const raw = await open(t);
  const filter = (kind, text) => Value.record({ f: Value.string(text).describedAs(kind) });
  const attaches = [
    [{ source: encode('source', { address, distributionMode: 'copy' }) }, /cannot be browsed/],
    [{ source: encode('source', { address, filter: filter(0x468c00000004, 'a = 1') }) }, /JMS selectors/],
    [{ source: encode('source', { address, filter: filter(0x120, 'a = 1') }) }, /invalid arg 'x-selector'/],
    [{ source: encode('source', { address, filter: filter(0x120, 'a =') }) }, /bad filter f: unexpected end/],
    [
      {
        source: encode('source', { address: stream, filter: filter(0x120, 'a =') }),
        properties: Value.record({ 'x-subscription': Value.string('billing') }),
      },
      /bad filter f: unexpected end/,
    ],
    [{ source: encode('source', { address: stream, filter: filter(0x120, 'a =') }) }, /bad filter f/],
    [
      { source: encode('source', { address: stream, filter: filter('other', '') }) },
      /no such kind of filter/,
    ],
    [{ source: encode('source', { dynamic: true }) }, /needs the capability/],
    [{ unsettled: Value.record({ tag: Value.NULL }) }, /cannot be resumed/],
    [{ isReceiver: false, target: Value.list([]).describedAs(Descriptor.coordinator) }, /transactions/],
    [{ isReceiver: false, target: encode('target', { address }), receiveSettleMode: 1 }, /mode second/],
  ];
  for (const [handle, [fields, expected]] of attaches.entries()) {
    await raw.attach(handle, true, address, fields);
    await assert.rejects(raw.take('detach'), expected);
  }
});

for (const [what, bytes, expected] of [
  ['a frame past the limit', hex('00020001 02000000'), /close amqp:connection:framing-error/],
  ['a frame shorter than its header', hex('00000004 02000000'), /close amqp:connection:framing-error/],
  ['a list that overruns its frame', hex('0000000e 02000000 005314 c07f01'), /close amqp:decode-error/],
  ['a field of the wrong type', hex('00000010 02000000 005314 c00301 a100'), /close amqp:decode-error/],
  ['a second open', frameOf('open', { containerId: '' }), /close amqp:illegal-state/],
  ['a channel with no session', frameOf('end', {}, undefined, 7), /close amqp:illegal-state/],
  ['a handle with no link', frameOf('detach', { handle: 7 }), /end amqp:session:unattached-handle/],
  ['a handle in use', frameOf('attach', { name: '', handle: 0 }), /end amqp:session:handle-in-use/],
  [
    'annotations that are too large only as headers',
    frameOf('disposition', {
      isReceiver: true,
      first: 0,
      state: encode('modified', {
        annotations: Value.record({ 'x-a': Value.list(range(2000, () => Value.ulong(0))) }),
      }),
    }),
    /end amqp:invalid-field/,
  ],
  [
    'sections out of order',
    frameOf(
      'transfer',
      { handle: 0, deliveryId: 0 },
      Buffer.concat([dataOf(''), section('header', Value.list([]))]),
    ),
    /detach amqp:decode-error .*out of order/,
  ],
]) {
  test(`the protocol's own error answers ${String(what)}`, async (t) => {
    const raw = await open(t);
    await raw.attach(0, false, '/exchanges/amq.fanout');
    raw.socket.write(bytes);
    await assert.rejects(raw.take('nothing'), expected);
  });
}
