// The judging of NATS servers' reports, in cases that real servers take long to reach.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { lacksReplica } from '../../src/broker/cluster/replication.ts';
import { ReplicaHealth, TICK_MS } from '../../src/cluster/jetstream/replica-health.ts';
import { TermLead } from '../../src/cluster/jetstream/term-lead.ts';

const ALL = ['a', 'b', 'c'];
const view = { connected: { name: 'a', id: 'a1' }, streams: new Map([['topology', 'stream']]) };
const led = { name: 'stream', members: ALL, online: ALL, silent: [] };

const reportOf = (name, more) => ({
  id: `${name}1`,
  name,
  version: '2.15.1',
  syncsAlways: true,
  usedBytes: 0,
  limitBytes: 2 ** 40,
  peers: ALL.filter((other) => other !== name).map((other) => ({ name: other, silentMs: 1 })),
  streams: name === 'a' ? [led] : [],
  ...more,
});

/** A sound cluster, and a function that lets time pass while its servers report with some changes. */
function scene() {
  const health = new ReplicaHealth();
  const pass = (ms, changes = {}) => {
    let replication;
    for (let passed = 0; passed < ms; passed += TICK_MS) {
      health.tick();
      for (const name of ALL) health.noteReport(reportOf(name, changes[name]));
      replication = health.assess(view);
    }
    return replication;
  };
  assert.equal(pass(TICK_MS).blockedReason, undefined);
  return { health, pass };
}

test('a new server stops writes at once, until it is verified', () => {
  const { health, pass } = scene();
  const joined = { b: { peers: [{ name: 'd', silentMs: 1 }] } };
  pass(TICK_MS, joined);
  assert.ok(!health.isVerified);
  assert.match(pass(2000, joined).blockedReason, /server 'd', which cannot be checked/);
  health.noteReport(reportOf('d'));
  assert.equal(pass(TICK_MS, joined).blockedReason, undefined);
  assert.ok(health.isVerified);
});

test('a server that comes back older is not trusted', () => {
  assert.match(
    scene().pass(2000, { c: { id: 'c2', version: '2.14.5' } }).blockedReason,
    /'c', which is version 2\.14\.5/,
  );
});

test("the monitoring ports of another cluster's servers verify nothing, whatever their names", () => {
  assert.match(scene().pass(2000, { a: { id: 'other' } }).blockedReason, /'a', which cannot be checked/);
});

test('an election raises no alarm, but running servers that elect nobody do', () => {
  const { pass } = scene();
  const parted = { a: { streams: [{ ...led, online: ['a'] }] } };
  assert.equal(pass(10_000, parted).blockedReason, undefined);
  const { blockedReason, journals } = pass(6000, parted);
  assert.match(blockedReason, /most replicas are offline/);
  assert.deepEqual(journals.get('topology'), { members: ALL, online: [] });
  assert.equal(pass(TICK_MS).blockedReason, undefined);
});

test('a journal whose server was removed with no successor lacks a replica', () => {
  const shrunk = { a: { streams: [{ ...led, members: ['a', 'b'], online: ['a', 'b'] }] } };
  assert.ok(lacksReplica(scene().pass(TICK_MS, shrunk).journals.get('topology')));
});

test("a stream's leader steps down while a replica may be cut off, for ten minutes at most", () => {
  const { health, pass } = scene();
  let now = 0;
  const lead = new TermLead({ now: () => now });
  const stepDownsIn = (ms) => {
    let count = 0;
    for (const end = now + ms; now < end; now += TICK_MS) {
      lead.note(health.silences);
      if (lead.takeStepDown('stream')) count++;
    }
    return count;
  };
  const cutOff = { a: { streams: [{ ...led, online: ['a', 'b'], silent: ['c'] }] } };
  assert.equal(stepDownsIn(30_000), 0);
  pass(TICK_MS, cutOff);
  assert.equal(stepDownsIn(30_000), 10);
  health.noteEnd('c');
  assert.equal(stepDownsIn(30_000), 0, 'a server that has ended holds no elections');
  pass(TICK_MS, { a: { streams: [{ ...led, online: ['a'], silent: ['b', 'c'] }] } });
  assert.equal(stepDownsIn(30_000), 0, 'the leader is the one that is cut off');
  pass(TICK_MS, cutOff);
  assert.equal(stepDownsIn(3_600_000), 201);
});
