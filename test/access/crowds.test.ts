// Many logins from one address, as behind a proxy.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';
import { UnsecuredJWT } from 'jose';
import { hashPassword } from '../../src/broker/access/passwords.ts';
import { range, until } from '../support/amqp.ts';
import { useCheapScrypt } from '../support/cheap-scrypt.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { Site } from '../support/site.ts';

/** A test holds the hashes back by putting a promise here. */
let hashesMayRun = Promise.resolve();
useCheapScrypt({ after }, () => hashesMayRun.then(() => sleep(1)));
const password = 'shared';
const hash = await hashPassword(password);

async function openCrowd(t, size) {
  const site = await Site.open(t, { clock: new ManualClock() });
  const users = range(size, (index) => site.addUser(`user-${index}`, { password: hash }));
  const attempt = (credentials, address = '192.0.2.1') =>
    site.broker.logins.logIn(credentials, { address, isLoopback: false }).then(
      () => 'in',
      ({ message }) => message,
    );
  return { site, users, attempt };
}

test('150 users who log in at once all get in, and another address does not wait for them', async (t) => {
  const { site, users, attempt } = await openCrowd(t, 151);
  const doors = [
    (user) => site.amqp(user, { password }),
    async (user) => {
      const headers = { authorization: `Basic ${btoa(`${user}:${password}`)}` };
      assert.equal((await site.admin('GET', 'clusters', { headers })).status, 200);
    },
  ];
  const logIns = t.mock.method(site.broker.logins, 'logIn').mock;
  hashesMayRun = until(() => logIns.callCount() > 150, 60_000);
  let admitted = 0;
  const crowd = users.slice(1).map((user, index) => doors[index % 2](user).then(() => admitted++));
  await until(() => logIns.callCount() === 150, 60_000);
  assert.equal(await attempt({ user: users[0], password }), 'in');
  assert.ok(admitted < 75, `it came after ${admitted} others`);
  await Promise.all(crowd);
});

test('a client that repeats a stale password or token locks out nobody, and does not flood the log', async (t) => {
  const { site, users } = await openCrowd(t, 1);
  const [user] = users;
  const token = await site.broker.tokens.issue(site.broker.users.get(user), 1);
  site.clock.advance(2000);
  for (const authorization of [
    `Basic ${btoa(`${user}:stale`)}`,
    `Bearer ${token}`,
    `Basic ${btoa('gone:stale')}`,
  ]) {
    const answers = await Promise.all(
      range(110, () => site.admin('GET', 'clusters', { headers: { authorization } })),
    );
    assert.deepEqual(new Set(answers.map(({ status }) => status)), new Set([401]));
  }
  await site.amqp(user, { password });
  assert.equal(site.log.filter((line) => line.includes('refused a login')).length, 3);
});

test('guesses that are sent at once cannot find a remembered password past the limit', async (t) => {
  const { users, attempt } = await openCrowd(t, 1);
  const [user] = users;
  assert.equal(await attempt({ user, password }), 'in');
  const outcomes = await Promise.all(
    [...range(25, String), password].map((guess) => attempt({ user, password: guess })),
  );
  assert.equal(outcomes.filter((outcome) => outcome === 'the login was refused').length, 20);
  assert.match(outcomes.at(-1), /too many failed logins/);
});

test('an address has a bounded queue, whose checks are dropped once it is locked out', async (t) => {
  const { site, users, attempt } = await openCrowd(t, 1010);
  // Tokens cost no hash, so these bring the address to the edge of its allowance at once.
  for (const index of range(99))
    await attempt({ token: new UnsecuredJWT({ sub: `nobody-${index}` }).encode() });
  const guesses = users.map((user) => attempt({ user, password: 'wrong' }));
  await setImmediate();
  assert.equal(await attempt({ user: users[0], password }, '192.0.2.2'), 'in');
  const outcomes = await Promise.all(guesses);
  assert.match(outcomes[999], /too many failed logins/);
  assert.match(outcomes.at(-1), /too many logins waiting/);
  assert.equal(outcomes.filter((outcome) => outcome === 'the login was refused').length, 1);
  site.clock.advance(1000);
  assert.equal(await attempt({ user: users[0], password }), 'in');
});

test('guesses that were cut short are charged when they are tried again', async (t) => {
  const { site, users, attempt } = await openCrowd(t, 300);
  const countVerdicts = async () => {
    const answers = await Promise.all(
      users.map((sub) => attempt({ token: new UnsecuredJWT({ sub }).encode() })),
    );
    return answers.filter((answer) => answer === 'the login was refused').length;
  };
  assert.equal(await countVerdicts(), 100);
  users.splice(0, 150);
  site.clock.advance(1000);
  assert.equal(await countVerdicts(), 5);
});
