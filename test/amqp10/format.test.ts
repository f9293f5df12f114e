import assert from 'node:assert/strict';
import { test } from 'node:test';
import rhea from 'rhea';
import { recordDeath } from '../../src/broker/consuming/deaths.ts';
import { Field, tableToJson } from '../../src/message/field-table.ts';
import { compileSelector, MOST_PATTERN_CHARACTERS } from '../../src/message/selector/selector.ts';
import { toAmqp } from '../../src/protocols/amqp091/format/convert.ts';
import { MAX_DEPTH, MOST_EMPTY_ITEMS, MOST_VALUES } from '../../src/protocols/amqp10/codec/types.ts';
import { Value } from '../../src/protocols/amqp10/codec/value.ts';
import { Amqp10Message, encodeAddress } from '../../src/protocols/amqp10/format/amqp10-message.ts';
import { writeMessage } from '../../src/protocols/amqp10/format/envelope.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';

const hex = (text) => Buffer.from(text.replaceAll(' ', ''), 'hex');

function viewOf(bytes) {
  const message = new Amqp10Message();
  message.pointAddress(encodeAddress('orders', Buffer.from('eu.paid')), 0);
  message.sections.point(bytes, 0, bytes.length);
  return message;
}

function stored(message) {
  const bytes = Buffer.alloc(message.storedSize);
  message.writeTo(bytes, 0);
  const copy = new Amqp10Message();
  copy.pointStored(bytes, 0, bytes.length);
  copy.flags = message.flags;
  return copy;
}

function sent(message) {
  const writer = new ByteWriter();
  writeMessage(writer, message);
  return rhea.message.decode(writer.view());
}

test('values nest up to the limit, and arrays of nothing are bounded', () => {
  const nested = (depth) => (depth === 0 ? Value.NULL : Value.list([nested(depth - 1)]));
  assert.equal(Value.read(nested(MAX_DEPTH).encode()).type, 'list');
  assert.throws(() => Value.read(nested(MAX_DEPTH + 1).encode()), /nested over 64 deep/);
  assert.throws(() => Value.read(Buffer.alloc(100_000)), /nested over 64 deep/);
  const nulls = (count) => new ByteWriter().u8(0xf0).u32(5).u32(count).u8(0x40).view();
  assert.equal(Value.read(nulls(MOST_EMPTY_ITEMS)).asItems().length, MOST_EMPTY_ITEMS);
  assert.throws(() => Value.read(nulls(0xffffffff)), /items that take no bytes/);
});

test('headers with more values than a section may have are left out and counted', () => {
  const flags = (count) => Field.array(new Array(count).fill(Field.boolean(true)));
  const headers = new Map([
    ['x-alone', flags(MOST_VALUES)],
    ['x-kept', flags(MOST_VALUES - 5)],
    ['x-late', flags(1)],
  ]);
  const original = toAmqp(viewOf(rhea.message.encode({ body: rhea.message.data_section(hex('00')) })));
  const annotations = sent(original.annotate({ headers })).message_annotations;
  assert.deepEqual(
    [annotations['x-kept'].length, annotations['x-amqp-omitted-properties']],
    [MOST_VALUES - 5, 2],
  );
});

test('a dead letter keeps its bare message, and tells of its death in both versions of AMQP', () => {
  const original = {
    durable: true,
    ttl: 5000,
    message_id: 7,
    application_properties: { tenant: 'a' },
    message_annotations: { 'x-trace': 't', 'x-exchange': 'forged' },
    body: rhea.message.data_section(Buffer.from('paid')),
  };
  const message = viewOf(rhea.message.encode(original));
  message.admit();
  const death = { queue: 'q', reason: 'rejected', time: 1_700_000_000_000 };
  const letter = stored(recordDeath(stored(message), death, 'dead', Buffer.from('k')).message);
  const bareOf = ({ sections }) => sections.bytes.subarray(sections.locate().bareStart, sections.end);
  assert.deepEqual(bareOf(letter), bareOf(message));

  const { ttl, message_annotations: annotations } = sent(letter);
  assert.equal(ttl, undefined);
  assert.deepEqual(
    [annotations['x-exchange'], annotations['x-routing-key'], annotations['x-trace']],
    ['dead', 'k', 't'],
  );
  const [{ queue, count, ttl: formerTtl, 'routing-keys': keys }] = annotations['x-opt-deaths'];
  assert.deepEqual([queue, count, formerTtl, keys], ['q', 1, 5000, ['eu.paid']]);

  const older = toAmqp(letter);
  assert.equal(older.body.toString(), 'paid');
  assert.equal(tableToJson(older.headers)['x-death'][0].exchange, 'orders');
  assert.equal(sent(older).application_properties.tenant, 'a');
});

test('a routing key that is not UTF-8 leaves as a valid string', () => {
  const older = toAmqp(viewOf(hex('005375 a001 61'))).annotate({ routingKey: hex('6b ff') });
  const writer = new ByteWriter();
  writeMessage(writer, older);
  assert.deepEqual(
    viewOf(writer.view()).sections.annotations.asRecord().get('x-routing-key').bytes,
    hex('6b efbfbd'),
  );
});

test('several data sections are one body', () => {
  const message = viewOf(hex('005375 a002 6162  005375 a000  005375 b000000001 63'));
  assert.deepEqual([message.bodySize, message.body.toString()], [3, 'abc']);
});

test('bytes that are no message are refused, and shown as a body if they are stored', () => {
  for (const bytes of [Buffer.from('plain'), hex('005375 a001 61 005370 45'), hex('005374 c102 0140')]) {
    assert.throws(() => viewOf(bytes).admit());
    assert.deepEqual(sent(viewOf(bytes)).body.content, bytes);
  }
});

test('a selector follows SQL, with null as the unknown', () => {
  const application_properties = { n: 7, ratio: 0.5, name: "it's 50%", isPaid: true, 'odd key': 1, é: '😀x' };
  const fields = { subject: 'order.paid', creation_time: new Date(1000), application_properties, body: '' };
  const message = viewOf(rhea.message.encode(fields));
  const truths = [
    'n = 7.0 AND n <> 8 AND -n < 0 AND n / 2 = 3.5 AND n % 4 = 3 AND 1 + 2 * 3 = n AND ratio < 1.0E0',
    `name = 'it''s 50%' AND name > "is" AND name LIKE 'it_s%!%' ESCAPE '!' AND name NOT LIKE '%t%t%'`,
    "isPaid AND NOT n IN (1, 2) AND p.subject IN ('order.paid') AND [odd key] = 1 AND [é] LIKE '_x'",
    'absent IS NULL AND n IS NOT NULL AND (absent = 1 OR TRUE) AND NOT (absent = 1 AND FALSE)',
    'h.priority = 4 AND properties.creation_time < UTC() AND p.subject = 0x6F726465722E70616964',
    '9007199254740993 > 9007199254740992 and not name > 1',
  ];
  const others = [
    'absent = 1',
    'NOT absent = 1',
    'n / 0 = 1 OR NOT n / 0 = 1',
    "n LIKE '7'",
    'n',
    "name LIKE '_'",
  ];
  for (const text of truths) assert.equal(compileSelector(text)(message), true, text);
  for (const text of others) assert.equal(compileSelector(text)(message), false, text);
  for (const text of [
    '',
    'n =',
    '(n',
    "name = 'open",
    'p.colour = 1',
    "n LIKE 'a!' ESCAPE '!'",
    '('.repeat(501),
  ])
    assert.throws(() => compileSelector(text), /unexpected|no field|escape|over 500 tokens/, text);
});

test('a pattern that V8 could not run is refused when the selector is compiled', () => {
  const application_properties = { text: '😀'.repeat(MOST_PATTERN_CHARACTERS) };
  const message = viewOf(rhea.message.encode({ application_properties, body: '' }));
  const selects = (length) => compileSelector(`text LIKE '${'_'.repeat(length)}'`);
  assert.equal(selects(MOST_PATTERN_CHARACTERS)(message), true);
  assert.throws(() => selects(8100), /characters in its patterns/);
});
