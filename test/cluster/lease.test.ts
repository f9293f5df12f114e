// The rules of leases that need no servers. A split is in split.test.ts, and a freeze in thaw.test.ts.
import assert from 'node:assert/strict';
import { PassThrough } from 'node:stream';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { newLeaseClock } from '../../src/cluster/lease-clock.ts';
import { MembershipHistory } from '../../src/cluster/membership/membership-history.ts';
import { Outbox } from '../../src/protocols/shared/outbox.ts';
import { Deferred } from '../../src/support/async/deferred.ts';

function viewsOf(...memberships: string[]): MembershipHistory {
  const views = new MembershipHistory();
  memberships.forEach((ids, index) => views.add(ids.split(''), 10 * (index + 1)));
  return views;
}

test('it takes half of the nodes to deny another its majority', () => {
  for (const [ids, tooFew, enough] of [
    ['ax', '', 'a'],
    ['abx', 'a', 'ab'],
    ['abcx', 'a', 'ab'],
    ['abcdx', 'ab', 'abc'],
  ]) {
    assert.equal(viewsOf(ids).deniesMajority(10, new Set(tooFew)), false, ids);
    assert.equal(viewsOf(ids).deniesMajority(10, new Set(enough)), true, ids);
  }
});

test('nodes that joined unknown to a node cannot outvote it', () => {
  const [views, newcomers] = [viewsOf('ax', 'abx', 'abcx'), new Set('bc')];
  assert.deepEqual(
    [5, 10, 29, 30].map((applied) => views.deniesMajority(applied, newcomers)),
    [false, false, false, true],
  );
  assert.equal(viewsOf('abx').deniesMajority(5, new Set('ab')), false);
});

test("a suspension counts against the lease, also after the machine's clock has been set back", (t) => {
  let [wall, elapsed] = [Date.now(), performance.now()];
  t.mock.method(Date, 'now', () => wall);
  t.mock.method(performance, 'now', () => elapsed);
  const leaseTime = newLeaseClock();
  const pass = (wallMs, elapsedMs) => {
    const before = leaseTime();
    [wall, elapsed] = [wall + wallMs, elapsed + elapsedMs];
    return Math.round((leaseTime() - before) / 1000);
  };
  assert.deepEqual([pass(1000, 1000), pass(30_000, 0), pass(-120_000, 0), pass(30_000, 0)], [1, 30, 0, 30]);
});

for (const isRegained of [true, false]) {
  test(`a delivery whose lease lapses within its turn ${isRegained ? 'waits for the lease' : 'is never sent'}`, async () => {
    const [socket, regained] = [new PassThrough(), new Deferred()];
    const outbox = new Outbox(socket, () => {});
    const lease = (outbox.lease = { leaseRenewal: undefined });
    outbox.needsLease = true;
    outbox.write(Buffer.from('delivery,'));
    lease.leaseRenewal = regained.promise;
    await nextTurn();
    outbox.write(Buffer.from('heartbeat'));
    await nextTurn();
    assert.equal(socket.read(), null);
    assert.equal(outbox.size, 'delivery,heartbeat'.length);
    if (!isRegained) socket.end();
    lease.leaseRenewal = undefined;
    regained.resolve();
    await nextTurn();
    assert.equal(socket.read()?.toString(), isRegained ? 'delivery,heartbeat' : undefined);
  });
}

test('a delivery that waits behind a large body is held back if the lease lapses meanwhile', async () => {
  const [socket, regained, body] = [new PassThrough(), new Deferred(), Buffer.alloc(2 << 20)];
  const outbox = new Outbox(socket, () => {});
  const lease = (outbox.lease = { leaseRenewal: undefined });
  outbox.needsLease = true;
  outbox.share([body].values(), body.length, { hold() {}, release() {} });
  outbox.write(Buffer.from('delivery'));
  await nextTurn();
  lease.leaseRenewal = regained.promise;
  let received = 0;
  socket.on('data', ({ length }) => (received += length));
  await nextTurn();
  assert.equal(received, body.length);
  lease.leaseRenewal = undefined;
  regained.resolve();
  await nextTurn();
  assert.equal(received, body.length + 'delivery'.length);
});
