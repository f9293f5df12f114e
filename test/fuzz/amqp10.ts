// AMQP 1.0's parsers by themselves, and whole connections to a live broker.
import assert from 'node:assert/strict';
import { recordDeath } from '../../src/broker/consuming/deaths.ts';
import { messageToJson } from '../../src/http/message-json.ts';
import { compileSelector } from '../../src/message/selector/selector.ts';
import { toAmqp } from '../../src/protocols/amqp091/format/convert.ts';
import { encode } from '../../src/protocols/amqp10/codec/performatives.ts';
import { Code } from '../../src/protocols/amqp10/codec/types.ts';
import { Value } from '../../src/protocols/amqp10/codec/value.ts';
import { Amqp10Message } from '../../src/protocols/amqp10/format/amqp10-message.ts';
import { writeMessage } from '../../src/protocols/amqp10/format/envelope.ts';
import { toEntry } from '../../src/protocols/pulsar/format/convert.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { range, until } from '../support/amqp.ts';
import { frameOf, opening, RawAmqp10, section } from '../support/raw-amqp10.ts';
import { Site } from '../support/site.ts';
import { addBystanders, checkRestarts } from './bystander.ts';
import { mutate, mutateOneIn, noise, oddText, parseAndUse, some } from './mutate.ts';

const QUEUES = ['classic', 'quorum', 'stream'];
const ADDRESSES = [
  ...QUEUES.map((name) => `/queues/${name}`),
  '/exchanges/amq.fanout',
  '/queues/%',
  '/exchanges/x/y',
];
const NAMES =
  'x-cc x-death x-opt-deaths x-basic-type x-exchange x-opt-rabbitmq-received-time x-delay count first-time ttl';
const WORDS =
  "a p.subject h.priority [b] 1 2.5 0x00 'x%_' '!' TRUE NOT AND OR IN LIKE ESCAPE IS NULL UTC ( ) , = < + - / %";
const FIXED_CODES = Object.values(Code).filter((code) => code >= Code.null && code < Code.binary8);

function value(random, depth = 3) {
  const code = random.pick(FIXED_CODES);
  const items = () => some(random, 3, () => value(random, depth - 1));
  const simple = [
    () => new Value(code, noise(random, [0, 1, 2, 4, 8, 16][(code >> 4) - 4])),
    () => Value.string(random.pick([oddText(random), random.pick(ADDRESSES)])),
    () => Value.binary(noise(random)),
  ];
  const nested = [
    () => Value.list(items()),
    () => map(random, depth - 1),
    () =>
      Value.array(
        Code.map32,
        some(random, 2, () => map(random, depth - 1)),
      ),
    () => value(random, depth - 1).describedAs(random.below(300)),
  ];
  return random.pick(depth > 0 ? [...simple, ...nested] : simple)();
}

const map = (random, depth) =>
  Value.map(some(random, 3, () => [Value.symbol(random.pick(NAMES.split(' '))), value(random, depth)]));

function message(random) {
  const header = [
    Value.boolean(true),
    random.oneIn(2) ? Value.ubyte(9) : undefined,
    random.oneIn(4) ? Value.uint(1) : undefined,
  ];
  const properties = some(random, 13, (field) =>
    field === 1 || random.oneIn(2) ? undefined : value(random, 1),
  );
  const parts = [
    section('header', Value.list(header)),
    section('messageAnnotations', map(random, 2)),
    section('properties', Value.list(properties)),
    section('applicationProperties', map(random, 1)),
    random.oneIn(2)
      ? section('data', Value.binary(noise(random, random.below(2000))))
      : section('value', value(random)),
    section('footer', map(random, 0)),
  ];
  return Buffer.concat(parts.filter(() => !random.oneIn(3)));
}

function viewOf(bytes) {
  const view = new Amqp10Message();
  view.sections.point(bytes, 0, bytes.length);
  return view;
}

/** A stream stores bytes that no door has checked, so whatever they are, every protocol must be able to send them. */
export function messages(random) {
  const view = viewOf(mutateOneIn(random, 2, message(random)));
  JSON.stringify(messageToJson(view));
  toEntry(view, 0);
  toAmqp(view).properties.check();
  const letter = recordDeath(view, { queue: 'q', reason: 'expired', time: 0 }).message;
  for (const each of [view, letter, toAmqp(view)]) {
    const writer = new ByteWriter();
    writeMessage(writer, each);
    assert.equal(viewOf(writer.view()).sections.locate().fault, undefined);
  }
  return view.sections.fault === undefined ? 'taken' : 'refused';
}

export function selectors(random) {
  const text = some(random, 5, () =>
    random.oneIn(20) ? oddText(random) : random.pick(WORDS.split(' ')),
  ).join(' ');
  return parseAndUse(
    () => compileSelector(text),
    (selects) => void selects(viewOf(message(random))),
  );
}

export async function conversations(random, t) {
  const site = await Site.open(t);
  const checkBystanders = await addBystanders(site);
  const channel = await site.channel();
  for (const type of QUEUES) {
    const deadLetters = type === 'quorum' && {
      'x-dead-letter-exchange': '',
      'x-dead-letter-routing-key': 'stream',
    };
    await channel.assertQueue(type, { arguments: { 'x-queue-type': type, ...deadLetters } });
    await channel.bindQueue(type, 'amq.fanout', '');
  }
  const answers = [];
  for (const round of range(5)) {
    const raw = new RawAmqp10(t, site.server.amqpUrl);
    if (round === 0) raw.socket.write(mutate(random, Buffer.concat(opening())));
    else await converse(random, await raw.open({ maxFrameSize: random.pick([512, undefined]) }));
    raw.socket.end();
    await until(() => raw.isClosed);
    answers.push(...raw.inbox.map(({ name }) => name));
    await checkBystanders();
  }
  await checkRestarts(site);
  return [...new Set(answers)];
}

/** Most frames are sound, or few would get past the first. Handles 0 and 1 send, 2 and 3 receive, and 4 and 5 manage. */
async function converse(random, raw) {
  const attach = (handle, isReceiver, fields, more) => {
    const role = isReceiver ? 'source' : 'target';
    return frameOf('attach', {
      name: `${handle >> 1}`,
      handle,
      isReceiver,
      [role]: encode(role, fields),
      ...more,
    });
  };
  const filter = () =>
    Value.record({
      f: value(random).describedAs(random.pick([0x120, 0x173, 0x174, 'rabbitmq:stream-offset-spec'])),
    });
  const flow = (handle) =>
    frameOf('flow', {
      incomingWindow: random.pick([0, 2, 999]),
      handle,
      linkCredit: random.below(20),
      drain: random.oneIn(4),
    });
  const paired = { properties: Value.record({ paired: Value.boolean(true) }) };
  const request = () => {
    const line = random.pick([
      'GET /queues/quorum',
      'PUT /queues/q',
      'PUT /exchanges/x',
      'POST /bindings',
      'GET /bindings?src=x',
    ]);
    const [method, path] = line.split(' ').map((text) => Value.string(text));
    const body = random.oneIn(2) ? value(random) : Value.record({ arguments: map(random, 2) });
    return Buffer.concat([
      section('properties', Value.list([value(random), undefined, path, method])),
      section('value', body),
    ]);
  };
  const outcome = () => {
    const name = random.pick(['accepted', 'rejected', 'released', 'modified']);
    return encode(name, {
      undeliverableHere: random.oneIn(2),
      annotations: random.oneIn(2) ? map(random, 2) : undefined,
    });
  };
  let deliveryId = 0;
  const transfer = (handle, payload) =>
    frameOf('transfer', { handle, deliveryId: deliveryId++, settled: random.oneIn(4) }, payload);
  const steps = [
    ...range(4, () => () => transfer(random.below(2), message(random))),
    () => transfer(4, request()),
    () => flow(random.pick([2, 3, 5, undefined])),
    () => flow(random.pick([2, 3])),
    () =>
      frameOf('disposition', {
        isReceiver: true,
        first: random.below(9),
        last: random.below(20),
        settled: true,
        state: outcome(),
      }),
  ];
  const links = [
    attach(0, false, { address: '/exchanges/amq.fanout' }),
    attach(1, false, { address: random.pick([...ADDRESSES, undefined]) }),
    attach(2, true, { address: random.pick(ADDRESSES.slice(0, 2)) }, { sendSettleMode: random.below(3) }),
    attach(3, true, { address: '/queues/stream', filter: filter() }),
    attach(4, false, { address: '/management' }, paired),
    attach(5, true, { address: '/management' }, paired),
  ];
  for (const frames of [links, ...range(4, () => range(12, () => random.pick(steps)()))]) {
    raw.socket.write(Buffer.concat(frames.map((frame) => (random.oneIn(40) ? spoil(random, frame) : frame))));
    // A second session is answered only once all before it has been handled.
    const begun = () => raw.inbox.filter(({ name }) => name === 'begin').length;
    const before = begun();
    raw.send('begin', { nextOutgoingId: 0, incomingWindow: 1, outgoingWindow: 1 }, undefined, 100 + before);
    await until(() => begun() > before || raw.isClosed || raw.inbox.some(({ name }) => name === 'close'));
  }
}

/** The frame keeps a true size, or the broker would wait for the rest of it. */
function spoil(random, frame) {
  const spoilt = Buffer.concat([frame.subarray(0, 8), mutate(random, frame.subarray(8))]);
  spoilt.writeUInt32BE(spoilt.length);
  return spoilt;
}
