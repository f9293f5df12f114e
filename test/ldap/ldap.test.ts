import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { after, test } from 'node:test';
import { Attribute, Change, Client } from 'ldapts';
import { MOST_AT_ONCE, REMEMBER_LOGIN_MS } from '../../src/broker/access/ldap/ldap-authenticator.ts';
import { ANSWER_WITHIN_MS, RETRY_AFTER_MS } from '../../src/broker/access/ldap/servers.ts';
import { startBroker } from '../../src/index.ts';
import { REVIEW_LOGIN_MS } from '../../src/protocols/shared/connection-login.ts';
import { clientOf } from '../cli/fixture.ts';
import { range, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { passwordOf, Site } from '../support/site.ts';
import { BASE, entry, group, groupDn, person, READER, startSlapd, userDn } from '../support/slapd.ts';

const ODD_NAMES = ['a*', 'o(n)e\\28', 'x,ou=groups', '#a+b="c";<d>', '$&{dn}', 'Zoë'];
const slapd = await startSlapd({ after }, [
  ...['ann', 'bob', 'cat', 'idle', 'leaver', 'mover', 'stored', 'twin', ...ODD_NAMES].map((name) =>
    person(name),
  ),
  person('other', { uid: ['other', 'twin'] }),
  person('temp', { employeeType: 'suspended' }),
  group('admins', ['ann', 'mover']),
  group('apps', ['ann', 'bob', 'leaver', 'mover', 'stored', 'temp', 'twin', 'other', ...ODD_NAMES]),
  entry(groupDn('unix'), {
    objectClass: 'posixGroup',
    cn: 'unix',
    gidNumber: '1',
    memberUid: ['cat', 'abc'],
  }),
]);
const ldapGroups = {
  [groupDn('admins')]: ['tag:administrator'],
  [groupDn('APPS').replaceAll(',', ', ')]: [
    'tag:management',
    'configure:%2F/{username}.*',
    'read:%2F/*',
    'write:%2F/{username}.*',
  ],
  [groupDn('unix')]: ['tag:monitoring'],
  [groupDn('gone')]: ['tag:impersonator'],
  [groupDn('Sales, North')]: ['tag:impersonator'],
};
const AS_USER = { ldapBindDn: `uid={username},ou=people,${BASE}`, ldapBindPassword: undefined };

async function open(t, settings) {
  const site = await Site.open(t, { ...slapd.settings, ldapGroups, inMemory: true, ...settings });
  const logIn = (user, password = passwordOf(user), address = '192.0.2.1') =>
    site.broker.logins.logIn({ user, password }, { address, isLoopback: false, door: 'amqp' });
  return Object.assign(site, {
    logIn,
    logged: (pattern) => site.log.filter((line) => pattern.test(line)).length,
  });
}

async function removeMember(name, user) {
  const admin = new Client({ url: slapd.url, tlsOptions: { ca: readFileSync(slapd.settings.ldapCa) } });
  await admin.bind(READER.ldapBindDn, READER.ldapBindPassword);
  const modification = new Attribute({ type: 'member', values: [userDn(user)] });
  await admin.modify(groupDn(name), new Change({ operation: 'delete', modification }));
  await admin.unbind();
}

/** Stands before slapd. While `serve` is set, that gets the connections instead. */
async function relayTo(t, url, serve) {
  const relay = { serve, connections: 0 };
  const server = createServer((socket) => {
    relay.connections++;
    t.after(() => socket.destroy());
    socket.on('error', () => {});
    if (relay.serve) relay.serve(socket);
    else socket.pipe(connect(new URL(url).port, '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.after(() => server.close());
  return Object.assign(relay, { url: url.replace(/\d+$/, server.address().port) });
}

test('groups give tags and permissions on every door', async (t) => {
  const site = await open(t);
  const channel = await site.channel('bob');
  await channel.assertQueue('bob.jobs');
  await assert.rejects(channel.assertQueue('ann.jobs'), /ACCESS.REFUSED.*for user 'bob'/);
  const pulsar = await site.pulsar('bob');
  await pulsar.producer('bob.events');
  await assert.rejects(pulsar.producer('ann.events'), /refused/);
  const whoami = async (user) => (await site.admin('GET', '/api/whoami', { user })).body;
  assert.deepEqual(await whoami('ann'), {
    name: 'ann',
    tags: ['administrator', 'management'],
    is_internal_user: false,
  });
  assert.deepEqual(await whoami('cat'), { name: 'cat', tags: ['monitoring'], is_internal_user: false });
  assert.equal((await site.admin('GET', '/api/users', { user: 'bob' })).body.required_tag, 'administrator');
  const cli = clientOf(t, site.server.httpUrl.replace('//', `//bob:${passwordOf('bob')}@`));
  assert.match(await cli.fails(1, 'list_users'), /come from its scopes/);
  const { token } = (await site.admin('POST', '/api/keyway/login', { user: 'ann' })).body;
  assert.equal(
    (await site.admin('GET', '/api/users', { headers: { authorization: `Bearer ${token}` } })).status,
    200,
  );
  await assert.rejects(site.amqp('idle'), /ACCESS.REFUSED/);
  assert.deepEqual(
    [
      site.logged(/"idle".*none of the ldap-groups/),
      site.logged(/cn=gone.*does not exist/),
      site.logged(/North.*InvalidDNSyntax/),
    ],
    [1, 1, 1],
  );
  assert.equal(site.logged(/secret-of/), 0);
});

for (const [way, settings] of Object.entries({
  "ldaps and a reader's account": {},
  "StartTLS and the user's own bind": { ldapUrl: [slapd.startTlsUrl], ...AS_USER },
  'an anonymous search': { ldapBindDn: undefined, ldapBindPassword: undefined },
})) {
  test(`with ${way}, a name stays text`, async (t) => {
    const site = await open(t, { ...settings, ldapUserFilter: '(!(employeeType=suspended))' });
    for (const name of ODD_NAMES) {
      const { name: known, tags } = await site.logIn(name);
      assert.deepEqual([known, tags], [name, ['management']]);
    }
    const star = (await site.logIn('a*')).accessTo(site.vhost);
    assert.deepEqual([star.allows('write', 'a*.q'), star.allows('write', 'ann.q')], [true, false]);
    assert.equal((await site.logIn('ANN', passwordOf('ann'))).name, 'ann');
    const refused = [
      ...['an*', '*', 'ann)(uid=*', '\\61nn', ' ann', `ann,ou=people,${BASE}`, 'ann\0'].map((name) => [
        name,
        passwordOf('ann'),
      ]),
      ['ann', 'wrong'],
      ['twin'],
      ['temp'],
    ];
    await Promise.all(
      refused.map(([name, password], index) =>
        assert.rejects(site.logIn(name, password, `192.0.2.${index}`), { refusal: 'access-refused' }, name),
      ),
    );
    assert.equal(site.logged(/cannot use an LDAP server/), 0);
  });
}

test("an empty password, and a stored user's password, never reach the directory", async (t) => {
  const relay = await relayTo(t, slapd.url);
  const site = await open(t, { ldapUrl: [relay.url], ...AS_USER });
  site.addUser('stored', { password: { algorithm: 'rabbit_password_hashing_sha256', hash: '' } });
  const refused = [['ann', ''], ['ann', '\0'], ['', 'x'], ['stored'], ['guest']];
  await Promise.all(
    refused.map((login) => assert.rejects(site.logIn(...login), { refusal: 'access-refused' })),
  );
  assert.equal(relay.connections, 0);
});

test('a huge password cannot make the server seem down', async (t) => {
  const site = await open(t, AS_USER);
  await assert.rejects(site.logIn('bob', 'x'.repeat(300_000)), { refusal: 'access-refused' });
  await site.logIn('ann');
});

test('every spelling of a name shares one allowance of guesses', async (t) => {
  const site = await open(t, { clock: new ManualClock() });
  await Promise.allSettled(range(20, (index) => site.logIn('ann', `wrong-${index}`)));
  await assert.rejects(site.logIn('Ann', passwordOf('ann')), /too many failed logins/);
});

test('a console login whose token would not fit in a request says so', async (t) => {
  const scopes = ['tag:management', ...range(600, (index) => `read:shop-${index}/orders.*`)];
  const site = await open(t, { ldapGroups: { '*': scopes } });
  const { status, body } = await site.admin('POST', '/api/keyway/login', { user: 'ann' });
  assert.equal(status, 400);
  assert.match(body.reason, /too many scopes/);
});

test('a login is remembered for a minute, and then a change of groups holds', async (t) => {
  const [clock, relay] = [new ManualClock(), await relayTo(t, slapd.url)];
  const site = await open(t, { ldapUrl: [relay.url], clock });
  await Promise.all(range(5, () => site.logIn('leaver')));
  for (const _ of range(2)) await assert.rejects(site.logIn('leaver', 'wrong'));
  assert.equal(relay.connections, 2);
  await removeMember('apps', 'leaver');
  await site.logIn('leaver');
  clock.advance(REMEMBER_LOGIN_MS);
  await assert.rejects(site.logIn('leaver'), { refusal: 'access-refused' });
});

test("open connections and links follow the directory, and outlast the directory's failure", async (t) => {
  const [clock, relay] = [new ManualClock(), await relayTo(t, slapd.url)];
  const groups = { ...ldapGroups, [groupDn('admins')]: ['tag:administrator', 'configure:%2F/*'] };
  const site = await open(t, { ldapUrl: [relay.url], ldapGroups: groups, clock });
  const channel = await site.channel('mover');
  const [connection] = site.broker.connections.all;
  await channel.assertQueue('mover.in');
  await channel.assertQueue('any');
  const value = {
    'src-uri': 'amqp://',
    'src-queue': 'mover.in',
    'dest-uri': 'amqp://',
    'dest-exchange': 'mover.x',
  };
  await channel.assertExchange('mover.x', 'fanout');
  const made = await site.admin('PUT', '/api/parameters/shovel/%2F/moving', {
    user: 'mover',
    body: { value },
  });
  assert.equal(made.status, 201);
  const link = async () => (await site.broker.links.list()).at(0);
  await until(async () => (await link())?.state === 'running');
  await removeMember('admins', 'mover');

  relay.serve = (socket) => socket.destroy();
  clock.advance(REVIEW_LOGIN_MS);
  await until(() => site.logged(/cannot use an LDAP server/));
  await channel.assertQueue('any');

  relay.serve = undefined;
  clock.advance(REVIEW_LOGIN_MS);
  await until(() => !connection.principal.tags.includes('administrator'));
  await assert.rejects(channel.assertQueue('any'), /ACCESS.REFUSED/);

  await removeMember('apps', 'mover');
  clock.advance(REVIEW_LOGIN_MS);
  await until(() => site.broker.connections.all.size === 0);
  const { logins } = site.broker;
  await assert.rejects(logins.review(connection.principal), /no longer admitted: .* none of the ldap-groups/);
  await site.broker.links.restart((await link()).id);
  await until(async () => /Login was refused/.test((await link()).lastError?.text));
});

test('a server that hangs gives a clear error, harms no other login, and is tried again', async (t) => {
  const [clock, relay] = [new ManualClock(), await relayTo(t, slapd.url)];
  const site = await open(t, { ldapUrl: [relay.url], clock });
  await site.logIn('bob');
  relay.serve = () => {};
  const waiting = range(150, (index) =>
    assert.rejects(site.logIn(`user${index}`), { refusal: 'unavailable' }),
  );
  await until(() => relay.connections > MOST_AT_ONCE);
  await Promise.all([site.amqp('guest'), site.logIn('bob'), site.logIn(site.addUser('local'))]);
  clock.advance(ANSWER_WITHIN_MS);
  await Promise.all(waiting);
  await assert.rejects(site.amqp('ann'), /the LDAP directory is unavailable/);
  assert.match((await site.pulsar('ann')).greeting.message, /the LDAP directory is unavailable/);
  assert.equal((await site.admin('GET', '/api/whoami', { user: 'ann' })).status, 503);
  assert.deepEqual(
    [relay.connections, site.logged(/did not answer within 5 seconds/)],
    [1 + MOST_AT_ONCE, 1],
  );
  relay.serve = undefined;
  clock.advance(RETRY_AFTER_MS);
  await site.logIn('ann');
  assert.equal(site.logged(/works again/), 1);
});

test('servers that fail are passed over, and none gets a password without TLS', async (t) => {
  let received = '';
  const answering = (hex) => (socket) =>
    socket.on('data', (bytes) => (received += bytes)).once('data', () => socket.end(Buffer.from(hex, 'hex')));
  const bad = [
    await relayTo(t, slapd.url, (socket) => socket.resetAndDestroy()),
    await relayTo(t, slapd.startTlsUrl, (socket) => socket.resume().end()),
    await relayTo(t, slapd.startTlsUrl, answering('300c02010178070a010204000400')),
    await relayTo(t, slapd.startTlsUrl, answering('48545450')),
    // Agrees to StartTLS, and then says in plain text that a bind has succeeded.
    await relayTo(
      t,
      slapd.startTlsUrl,
      answering('300c02010178070a010004000400300c02010261070a010004000400'),
    ),
  ];
  const site = await open(t, { ldapUrl: [...bad.map(({ url }) => url), slapd.url] });
  await site.logIn('ann');
  await site.logIn('bob');
  assert.deepEqual(
    bad.map(({ connections }) => connections),
    [1, 1, 1, 1, 1],
  );
  assert.deepEqual(
    [/cannot use an LDAP server/, /refuses StartTLS with result code 2/, /is not LDAP/].map(site.logged),
    [5, 1, 1],
  );
  assert.doesNotMatch(received, /secret|reader/);
});

test('the log says why a server cannot be used', async (t) => {
  const ldapCa = tlsSettings(t, newAuthority()).tlsClientCa;
  for (const [settings, cause] of [
    [{ ldapCa }, /unable to verify/],
    [{ ldapCa, ldapUrl: [slapd.startTlsUrl] }, /unable to verify/],
    [{ ldapUrl: [slapd.url.replace('127.0.0.1', '[::ffff:7f00:1]')] }, /does not match|altnames/],
    [{ ldapBindPassword: 'wrong' }, /refuses ldap-bind-dn and ldap-bind-password: InvalidCredentials/],
  ]) {
    const site = await open(t, settings);
    await assert.rejects(site.logIn('ann'), { refusal: 'unavailable' });
    assert.equal(site.logged(cause), 1, site.log.join('\n'));
  }
});

test('wrong settings stop the start', async () => {
  for (const [settings, cause] of [
    [{ ldapUrl: undefined }, /need --ldap-url/],
    [{ ldapUrl: `${slapd.url}/${BASE}` }, /ldapUrl must be/],
    [{ ldapBase: undefined }, /needs --ldap-base/],
    [{ ldapGroups: undefined }, /and --ldap-groups/],
    [{ ldapGroups: { admins: 'tag:administrator' } }, /'admins' is not a group's whole DN/],
    [{ ldapGroups: '{"cn=a": "administrator"}' }, /scope 1 of 'cn=a' is neither/],
    [{ ldapGroups: { '*': 'read:*/{user}' } }, /no variables but \{username}/],
    [{ ldapGroups: { '*': 'tag:management, read:*/*' } }, /run together/],
    [{ ldapGroups: { '*': 'read:*/*,write:*/*' } }, /run together/],
    [{ ldapGroups: { '*': ['tag:management read:*/*'] } }, /run together/],
    [{ ldapBindPassword: undefined }, /needs --ldap-bind-password/],
    [{ ldapBindPassword: '' }, /ldapBindPassword must be/],
    [{ ldapBindDn: AS_USER.ldapBindDn }, /--ldap-bind-password is only for/],
    [{ ldapUserFilter: '(a=b' }, /ldap-user-filter is not an LDAP filter/],
    [{ ldapUserFilter: '(uid={username})' }, /ldap-user-attribute/],
    [{ ldapGroupFilter: '(member=*)' }, /must have \{dn} or \{username}/],
  ])
    await assert.rejects(startBroker(Object.assign({ ldapGroups }, slapd.settings, settings)), cause);
});
