// The checker of fault runs, on made-up histories: each rule catches its fault, and lets pass what is allowed.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { organize } from '../../scripts/cluster/checker/history.js';
import { countPairs } from '../../scripts/cluster/checker/pairs.js';
import { violationsIn } from '../../scripts/cluster/checker/rules.js';
import { measureFaults } from '../../scripts/cluster/checker/waits.js';

const lane = (more) => ({
  type: 'lane',
  lane: 'q',
  doors: ['amqp'],
  isReplicated: true,
  subscriptions: [{ name: 'sub', isOrdered: true }],
  ...more,
});
const LOG = { subscriptions: [{ name: 'sub', isReader: true }] };

const send = (id, more) => ({
  type: 'send',
  lane: 'q',
  id,
  key: 'k',
  machine: 'a',
  door: 'amqp',
  session: 'p',
  ...more,
});
const confirm = (id, offset) => ({ type: 'confirm', id, offset });
const stored = (...ids) => ids.flatMap((id) => [send(id), confirm(id)]);
const got = (id, session = 'x', more) => ({
  type: 'deliver',
  lane: 'q',
  id,
  subscription: 'sub',
  session,
  ...more,
});
const read = (id, offset, session = 'x') => got(id, session, { offset, from: 0 });
const ack = (id, session = 'x') => ({ type: 'ack', id, subscription: 'sub', session });
const drop = (machine) => ({ type: 'drop', machine, cause: 'connection' });
const fault = { type: 'fault', kind: 'isolate', victims: ['a'], minority: ['a'] };
const [struck, heal, healed, end] = ['struck', 'heal', 'healed', 'end'].map((type) => ({ type }));

/** The events come a second apart. */
const historyOf = (...events) =>
  organize(events.flat().map((event, index) => ({ ...event, at: index * 1000 })));
const brokenRules = (history) => [...new Set(violationsIn(history).map(({ rule }) => rule))];

function catches(rule, what, settings, events) {
  test(`${rule}: ${what}`, () =>
    assert.deepEqual(brokenRules(historyOf(lane(settings), ...events, end)), [rule]));
}

function allows(what, settings, events) {
  test(`allowed: ${what}`, () =>
    assert.deepEqual(brokenRules(historyOf(lane(settings), ...events, end)), []));
}

const PROCESSED = {
  subscriptions: ['sub', 'other'].map((name) => ({ name, isOutput: true })),
};
const inOther = (id) => got(id, 'y', { subscription: 'other' });
catches('processed twice', 'an output has a message twice', PROCESSED, [
  stored('1'),
  got('1'),
  inOther('1'),
  got('1'),
]);
catches('lost', 'only one output has an unconfirmed message', PROCESSED, [
  stored('1'),
  got('1'),
  inOther('1'),
  send('2'),
  got('2'),
]);

catches('lost', 'a confirmed message never comes', {}, [stored('1', '2'), got('1')]);
catches('lost', 'one queue of a fan-out lacks it', { subscriptions: [{ name: 'sub' }, { name: 'other' }] }, [
  stored('1'),
  got('1'),
]);
catches(
  'lost',
  'an unconfirmed message is read from a log, and later is not there',
  { subscriptions: [...LOG.subscriptions, { name: 'audit' }] },
  [stored('1'), send('2'), read('1', 0), read('2', 1), got('1', 'y', { subscription: 'audit' })],
);
catches('invented', 'a message that nobody sent', {}, [stored('1'), got('1'), got('damaged:1')]);
catches('invented', 'a message comes before it is sent', {}, [got('1'), stored('1'), got('1')]);
catches('invented', 'a message comes in another lane', {}, [
  stored('1'),
  got('1'),
  got('1', 'x', { lane: 'r' }),
]);
catches('duplicated', 'a message has two offsets', LOG, [stored('1'), read('1', 0), read('1', 1)]);
catches('duplicated', 'a second delivery is not flagged', {}, [
  stored('1'),
  got('1', 'x', { redelivered: false }),
  got('1', 'y', { redelivered: false }),
]);
catches('forked', 'two readers disagree', LOG, [stored('1', '2'), read('1', 0), read('2', 0, 'y')]);
catches('forked', 'a reader disagrees with a receipt', { ...LOG, mayRepeat: true }, [
  stored('1'),
  send('2'),
  confirm('2', 0),
  read('1', 0),
  read('2', 1),
]);
catches('skipped', 'a reader misses an offset', LOG, [stored('1', '2'), read('2', 1), read('1', 0, 'y')]);
catches('reordered', "a log holds a key's messages swapped", LOG, [
  stored('1', '2'),
  read('2', 0),
  read('1', 1),
]);
catches('reordered', 'a consumer gets them swapped', {}, [stored('1', '2'), got('2'), got('1'), got('2')]);
catches('reordered', 'unconfirmed messages of one channel are swapped', {}, [
  stored('1'),
  send('2'),
  send('3'),
  got('1'),
  got('3'),
  got('2'),
]);
catches('reordered', 'a message overtakes one that was confirmed on an earlier channel', {}, [
  stored('1'),
  send('2', { session: 'next' }),
  got('2'),
  got('1'),
]);
catches('reordered', 'a key is with two consumers', {}, [
  stored('1', '2'),
  got('1'),
  got('2', 'y'),
  ack('1'),
]);
catches('reordered', 'a key goes back and stays there', {}, [stored('1', '2'), got('1'), got('2'), got('1')]);
catches('confirmed by a minority', 'an isolated node confirms', {}, [
  fault,
  struck,
  stored('1'),
  heal,
  healed,
  got('1'),
]);
catches('disconnected', "a survivor's client is dropped", {}, [
  stored('1'),
  got('1'),
  fault,
  drop('b'),
  healed,
]);
catches('disconnected', 'a client is dropped before the fault', {}, [
  stored('1'),
  got('1'),
  drop('a'),
  fault,
  healed,
]);
catches('unfinished', 'nothing is confirmed', {}, [send('1')]);
catches('unfinished', 'one door has nothing confirmed', { doors: ['amqp', 'mqtt'] }, [stored('1'), got('1')]);

catches('not backed up', 'a backup lacks an earlier message', {}, [
  stored('1', '2'),
  { type: 'backup', lane: 'q', since: 4500, ids: ['2'] },
  got('1'),
  got('2'),
]);

const COMPACTED = { isCompacted: true, subscriptions: [{ name: 'sub', isReader: true, isLate: true }] };
const compact = { type: 'compact' };
catches('lost', "compaction keeps a key's older message", COMPACTED, [
  stored('1', '2'),
  compact,
  read('1', 0),
]);
catches('lost', "compaction takes a key's only message", COMPACTED, [
  stored('1'),
  send('2', { key: 'other' }),
  compact,
  read('2', 1),
]);
catches('not compacted', 'a key has two messages', COMPACTED, [
  stored('1', '2'),
  compact,
  read('1', 0),
  read('2', 1),
]);
allows('a key goes on once compaction has taken its unacked message', { isCompacted: true }, [
  stored('1', '2'),
  got('1'),
  got('2', 'y'),
]);
catches('reordered', 'a superseded message comes last', { isCompacted: true }, [
  stored('1', '2'),
  got('2'),
  got('1'),
]);
allows("compaction keeps a key's last message, confirmed or not", COMPACTED, [
  stored('1', '2'),
  send('3'),
  compact,
  read('3', 2),
]);
allows('a message comes after the compaction', COMPACTED, [
  stored('1'),
  compact,
  stored('2'),
  read('1', 0),
  read('2', 1),
]);
allows('a message that its client sent again is stored again', LOG, [
  send('1'),
  { type: 'resend', id: '1' },
  confirm('1'),
  read('1', 0),
  read('1', 1),
]);

allows('an unconfirmed message comes, or does not', {}, [
  stored('1'),
  send('2'),
  send('3'),
  got('1'),
  got('3'),
]);
allows('a message that lost its channel arrives after later ones', {}, [
  send('1'),
  send('2', { session: 'next' }),
  confirm('2'),
  got('2'),
  got('1'),
]);
allows('a client is dropped for the cause that a fault excuses', {}, [
  stored('1'),
  got('1'),
  { ...fault, excuse: 'connection' },
  drop('b'),
  healed,
]);
allows('keys overtake each other', {}, [stored('1'), send('2', { key: 'other' }), got('2'), got('1')]);
allows('a key moves after its ack', {}, [stored('1', '2'), got('1'), ack('1'), got('2', 'y')]);
allows('a key is redelivered from an earlier message on', {}, [
  stored('1', '2'),
  got('1'),
  got('2'),
  got('1', 'y', { redelivered: true }),
  got('2', 'y', { redelivered: true }),
]);
allows('a thawed node delivers what another has redelivered already', {}, [
  stored('1'),
  got('1', 'y', { redelivered: true }),
  got('1', 'x', { redelivered: false }),
]);
allows(
  "a Pulsar consumer's earlier ack is lost",
  { subscriptions: [{ name: 'sub', door: 'pulsar', isOrdered: true }] },
  [stored('1', '2'), got('1'), got('2'), got('1')],
);
allows("a producer's resend is stored again", { ...LOG, mayRepeat: true }, [
  stored('1', '2'),
  read('1', 0),
  read('2', 1),
  read('1', 2),
  read('2', 3),
]);
allows('a reader is sent offsets again', LOG, [stored('1', '2'), read('1', 0), read('1', 0), read('2', 1)]);
allows('an isolated node confirms what was sent before, and after the healing what was sent since', {}, [
  fault,
  send('1'),
  struck,
  confirm('1'),
  send('2'),
  drop('a'),
  heal,
  confirm('2'),
  healed,
  got('1'),
  got('2'),
]);
allows('an isolated node confirms for its own classic queue', { isReplicated: false }, [
  fault,
  struck,
  stored('1'),
  heal,
  healed,
  got('1'),
]);

test('a run that breaks off or is given up does not pass', () => {
  for (const ending of [[], { type: 'abort', cause: 'node a ended with 1' }]) {
    assert.deepEqual(brokenRules(historyOf(lane(), stored('1'), got('1'), ending)), ['unfinished']);
  }
});

test("a fault's wait runs from a survivor's refused write to its next confirm", () => {
  const onB = { machine: 'b' };
  const events = [fault, struck, send('victim'), send('refused', onB), send('2', onB), confirm('2'), heal];
  const [{ waitsMs, recoveryMs }] = measureFaults(historyOf(lane(), ...events, confirm('victim'), healed));
  assert.deepEqual({ waitsMs, recoveryMs }, { waitsMs: { amqp: 2000 }, recoveryMs: 2000 });
});

test('a pair of doors counts each message once, however often it is delivered', () => {
  const subscriptions = [
    { name: 'sub', door: 'stomp' },
    { name: 'other', door: 'pulsar' },
  ];
  const events = [send('1', { door: 'mqtt' }), stored('2', '3'), got('1'), got('1'), got('2'), inOther('1')];
  assert.deepEqual(Object.fromEntries(countPairs(historyOf(lane({ subscriptions }), ...events))), {
    'mqtt stomp': 1,
    'amqp stomp': 1,
    'mqtt pulsar': 1,
  });
});
