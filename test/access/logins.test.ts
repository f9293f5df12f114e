import assert from 'node:assert/strict';
import { generateKeyPairSync, randomBytes, X509Certificate } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { SignJWT, UnsecuredJWT } from 'jose';
import { ANONYMOUS } from '../../src/broker/access/authenticator.ts';
import { hashPassword, NO_PASSWORD } from '../../src/broker/access/passwords.ts';
import { readTokenIssuer } from '../../src/server/secrets.ts';
import { range } from '../support/amqp.ts';
import { certify } from '../support/authority.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { basic, bearer, passwordOf, Site } from '../support/site.ts';

const ELSEWHERE = { address: '192.0.2.1', isLoopback: false };
const AUTHENTICATION_ERROR = 3;

/** Whether Pulsar's door and the HTTP port, which must agree, take the token. */
async function takesToken(site, token) {
  const { greeting } = await site.pulsar(bearer(token));
  const { status } = await site.admin('GET', 'clusters', { headers: { authorization: `Bearer ${token}` } });
  assert.deepEqual([greeting.error, status], status === 200 ? [undefined, 200] : [AUTHENTICATION_ERROR, 401]);
  return status === 200;
}

function keyFile(contents) {
  const path = join(temporaryDirectory(), 'key');
  writeFileSync(path, contents);
  return path;
}

const sign = (alg, key, claims) =>
  new SignJWT({ sub: 'app', exp: Date.now() / 1000 + 600, ...claims }).setProtectedHeader({ alg }).sign(key);

test("scrypt and RabbitMQ's three hashes admit the right password alone, after a crash too", async (t) => {
  const site = await Site.open(t);
  const imported = (digest, hash) => ({ algorithm: `rabbit_password_hashing_${digest}`, hash });
  const users = [
    ['own', 'with:colon', await hashPassword('with:colon')],
    ['hélène', 'crème-Brûlée-8', imported('sha256', 'YuImQE/24LHeoDQECedjV+WVckKEWY2Ms0Z/3zDGK3DTEPMA')],
    ['legacy', 'fern-Brick-09', imported('md5', 'r+ZCtB7h7y1Ie2UVRz0Slt1wgSA=')],
    [
      'metrics',
      'moss-Piano-55',
      imported(
        'sha512',
        '4M/R2G0zZpmrs4vjLXzndwWbtZ5HGTJZqKqDVj5nhLmbZ0aecIsPEpAVgLxyejTAIlGLZYBYovJXf0wWNcg/qHHKYsg=',
      ),
    ],
  ];
  for (const [name, , password] of users) site.addUser(name, { password });
  site.addUser('none', { password: NO_PASSWORD });
  await site.broker.synced();
  await site.crash();
  for (const [name, password] of users) {
    await site.amqp(name, { password });
    assert.equal((await site.pulsar(basic(name, password))).greeting.command, 'connected');
    await assert.rejects(site.amqp(name, { password: 'wrong' }), /ACCESS.REFUSED/);
    assert.equal((await site.pulsar(basic(name, ''))).greeting.error, AUTHENTICATION_ERROR);
  }
  assert.equal((await site.pulsar(basic('none', ''))).greeting.error, AUTHENTICATION_ERROR);
});

test('a remembered verdict does not outlive the password or the algorithm', async (t) => {
  const site = await Site.open(t);
  const hash = 'r+ZCtB7h7y1Ie2UVRz0Slt1wgSA=';
  const logIn = () => site.amqp('app', { password: 'fern-Brick-09' });
  site.addUser('app', { password: { algorithm: 'rabbit_password_hashing_sha256', hash } });
  await assert.rejects(logIn());
  site.addUser('app', { password: { algorithm: 'rabbit_password_hashing_md5', hash } });
  await logIn();
  site.addUser('app');
  await assert.rejects(logIn());
});

test("the broker's own token lasts through a restart, until it expires or the password changes", async (t) => {
  const site = await Site.open(t, { clock: new ManualClock() });
  const user = site.broker.users.get(site.addUser('app'));
  const [lasting, brief] = await Promise.all(
    [undefined, 60].map((life) => site.broker.tokens.issue(user, life)),
  );
  await site.restart();
  assert.ok(await takesToken(site, brief));
  site.clock.advance(61_000);
  assert.deepEqual([await takesToken(site, lasting), await takesToken(site, brief)], [true, false]);
  for (const bad of [
    '',
    'a.b.c',
    new UnsecuredJWT({ sub: 'app' }).encode(),
    await sign('HS256', randomBytes(32)),
  ])
    assert.ok(!(await takesToken(site, bad)));
  site.addUser('app');
  assert.ok(!(await takesToken(site, lasting)));
});

test('a Pulsar connection ends when its token expires', async (t) => {
  const site = await Site.open(t, { clock: new ManualClock() });
  const user = site.broker.users.get(site.addUser('app'));
  for (const life of [undefined, 60]) await site.pulsar(bearer(await site.broker.tokens.issue(user, life)));
  site.clock.advance(59_000);
  assert.equal(site.broker.connections.all.size, 2);
  site.clock.advance(1000);
  assert.equal(site.broker.connections.all.size, 1);
});

test("another issuer's shared secret verifies tokens for users that exist", async (t) => {
  const secret = randomBytes(32);
  const site = await Site.open(t, { tokenKey: keyFile(secret) });
  const user = site.broker.users.get(site.addUser('app'));
  assert.ok(await takesToken(site, await sign('HS256', secret)));
  assert.ok(await takesToken(site, await site.broker.tokens.issue(user)));
  for (const claims of [
    { sub: 'nobody' },
    { exp: 1 },
    { iss: 'keyway' },
    { exp: undefined },
    { aud: 'billing' },
  ])
    assert.ok(!(await takesToken(site, await sign('HS256', secret, claims))));
});

test("another issuer's token must be for this broker's audience", async (t) => {
  const secret = randomBytes(32);
  const audiences = [undefined, 'keyway', 'broker', ['billing', 'broker'], [], ''];
  for (const [tokenAudience, expected] of [
    [undefined, [undefined, 'keyway']],
    ['broker', ['broker', ['billing', 'broker']]],
  ]) {
    const site = await Site.open(t, { tokenKey: keyFile(secret), tokenAudience });
    site.addUser('app');
    const taken = [];
    for (const aud of audiences)
      if (await takesToken(site, await sign('HS256', secret, { aud }))) taken.push(aud);
    assert.deepEqual(taken, expected);
  }
  await assert.rejects(Site.open(t, { tokenAudience: 'broker' }), /needs token-key/);
});

for (const { alg, format, kind } of [
  { alg: 'RS256', format: 'der', kind: ['rsa', { modulusLength: 2048 }] },
  { alg: 'ES256', format: 'pem', kind: ['ec', { namedCurve: 'P-256' }] },
]) {
  test(`a public key in ${format} verifies ${alg}, and is never taken for a secret`, async (t) => {
    const { publicKey, privateKey } = generateKeyPairSync(...kind);
    const published = Buffer.from(publicKey.export({ type: 'spki', format }));
    const site = await Site.open(t, { tokenKey: keyFile(published) });
    site.addUser('app');
    assert.ok(await takesToken(site, await sign(alg, privateKey)));
    assert.ok(!(await takesToken(site, await sign('HS256', published))));
  });
}

test('a public key in any usual form is read or refused, and is never taken for a secret', () => {
  const keyIn = (contents) => readTokenIssuer({ tokenKey: keyFile(contents) }).key;
  const inUtf16 = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le');
  const { publicKey: rsa } = generateKeyPairSync('rsa', { modulusLength: 1024 });
  const pem = rsa.export({ type: 'spki', format: 'pem' });
  const base64 = rsa.export({ type: 'spki', format: 'der' }).toString('base64');
  for (const contents of [
    `${base64}\r\n`,
    inUtf16(base64),
    rsa.export({ type: 'pkcs1', format: 'der' }),
    pem.replaceAll('\n', '\r  '),
  ])
    assert.ok(keyIn(contents).equals(rsa));
  const certificate = new X509Certificate(certify('issuer').cert);
  for (const contents of [String(certificate), certificate.raw, certificate.raw.toString('base64')])
    assert.ok(keyIn(contents).equals(certificate.publicKey));
  for (const contents of [
    inUtf16(pem),
    pem.replaceAll('-----', '—'),
    JSON.stringify({ keys: [rsa.export({ format: 'jwk' })] }),
    'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5 ann@example.com',
  ])
    assert.throws(() => keyIn(contents), /token-key.*must be PEM/);
  assert.throws(() => keyIn('-----BEGIN PUBLIC KEY-----\n'), /token-key.*cut short/);
  const secret = `${randomBytes(32).toString('base64')}\n`;
  assert.equal(String(keyIn(secret).export()), secret);
});

test('guest is refused from elsewhere, by password, anonymously and by token', async (t) => {
  const site = await Site.open(t);
  const { logins, users } = site.broker;
  for (const credentials of [ANONYMOUS, { token: await site.broker.tokens.issue(users.get('guest')) }])
    await assert.rejects(logins.logIn(credentials, ELSEWHERE), { refusal: 'access-refused' });
  const user = site.addUser('app');
  assert.equal((await logins.logIn({ user, password: passwordOf(user) }, ELSEWHERE)).name, user);
  assert.equal(
    (await site.admin('GET', 'clusters', { headers: { 'x-forwarded-for': ELSEWHERE.address } })).status,
    401,
  );
});

test('a first administrator takes the place of guest, and is made once', async (t) => {
  const site = await Site.open(t, { adminUser: 'ops', adminPassword: passwordOf('ops') });
  site.settings.adminPassword = 'changed';
  await site.crash();
  await site.channel('ops');
  await assert.rejects(site.amqp('guest'));
  assert.equal((await site.pulsar()).greeting.error, AUTHENTICATION_ERROR);
  assert.equal((await site.admin('GET', 'tenants')).status, 401);
  assert.equal((await site.admin('PUT', 'tenants/new', { user: 'ops' })).status, 204);
});

test('a first administrator can be given to a broker that has only guest', async (t) => {
  const site = await Site.open(t);
  site.broker.addVirtualHost('own');
  Object.assign(site.settings, { adminUser: 'ops', adminPassword: passwordOf('ops') });
  await site.restart();
  await site.channel('ops', { vhost: 'own' });
  assert.deepEqual(site.broker.users.get('ops').tags, ['administrator']);
});

test('failures are limited for each user and each address, and forgiven in time', async (t) => {
  const site = await Site.open(t, { clock: new ManualClock() });
  const attempt = (user, password, origin = ELSEWHERE) =>
    site.broker.logins.logIn({ user, password }, origin).then(
      () => 'in',
      ({ refusal }) => refusal,
    );
  const right = (user, origin) => attempt(user, passwordOf(user), origin);
  for (const user of ['app', 'other']) site.addUser(user);
  assert.deepEqual(new Set(await Promise.all(range(200, () => right('app')))), new Set(['in']));
  const outcomes = await Promise.all(range(50, (index) => attempt('app', `wrong-${index}`)));
  assert.equal(outcomes.filter((outcome) => outcome === 'access-refused').length, 20);
  assert.deepEqual(
    [await right('app'), await right('other'), await right('app', { ...ELSEWHERE, address: '192.0.2.2' })],
    ['unavailable', 'in', 'in'],
  );
  for (const index of range(80)) {
    const token = new UnsecuredJWT({ sub: `nobody-${index}` }).encode();
    await assert.rejects(site.broker.logins.logIn({ token }, ELSEWHERE), { refusal: 'access-refused' });
  }
  assert.equal(await right('other'), 'unavailable');
  site.clock.advance(2000);
  assert.deepEqual([await right('app'), await right('other')], ['in', 'in']);
});

test('a name that does not exist is refused no sooner than a wrong password, and holds up nobody', async (t) => {
  const site = await Site.open(t);
  site.addUser('app');
  const order = [];
  const attempt = (user, password) =>
    site.broker.logins.logIn({ user, password }, ELSEWHERE).then(
      () => order.push('in'),
      () => order.push(user),
    );
  await Promise.all([attempt('app', 'wrong'), attempt('nobody', 'wrong'), attempt('app', passwordOf('app'))]);
  assert.deepEqual(order, ['in', 'app', 'nobody']);
});

test('every door says when it is holding logins back', async (t) => {
  const site = await Site.open(t, { clock: new ManualClock() });
  site.addUser('app');
  for (let tries = 0; tries < 20; tries++) await site.pulsar(basic('app', `wrong-${tries}`));
  await assert.rejects(site.amqp('app'), /too many failed logins/);
  assert.match((await site.pulsar('app')).greeting.message, /too many failed logins/);
  assert.equal((await site.admin('GET', 'clusters', { user: 'app' })).status, 429);
});

test('no password or token reaches the log', async (t) => {
  const site = await Site.open(t, { adminUser: 'ops', adminPassword: passwordOf('ops') });
  const token = await sign('HS256', randomBytes(32), { sub: 'ops' });
  await site.amqp('ops');
  await assert.rejects(site.amqp('ops', { password: 'secret-mistyped' }));
  await assert.rejects(site.amqp('secret-in-the-wrong-box'));
  await site.pulsar({ authMethod: 'basic', authData: Buffer.from('secret-without-a-user') });
  await takesToken(site, token);
  const log = site.log.join('\n');
  assert.match(log, /wrong password/);
  for (const secret of ['secret-', ...token.split('.')]) assert.ok(!log.includes(secret), log);
});

test("an external user's token lasts an hour, and the secret that signed it signs nothing after two", async (t) => {
  const site = await Site.open(t, { clock: new ManualClock() });
  const external = { source: 'ldap', name: 'guest', scopes: ['tag:monitoring'] };
  const issue = () => site.broker.tokens.issueToExternal(external, site.broker.cluster);
  const secrets = () => [...site.broker.catalogs.open('token-secrets').items];
  const token = await issue();
  const [[period, secret]] = secrets();
  const lasting = await sign('HS256', Buffer.from(secret, 'base64'), {
    iss: 'keyway',
    exp: undefined,
    external,
    period: Number(period),
  });
  await site.restart();
  site.clock.advance(3_599_000);
  await issue();
  assert.deepEqual((await site.broker.logins.logIn({ token }, ELSEWHERE)).tags, ['monitoring']);
  site.clock.advance(1000);
  assert.deepEqual([await takesToken(site, token), await takesToken(site, lasting)], [false, true]);
  site.clock.advance(3_600_000);
  assert.ok(!(await takesToken(site, lasting)));
  await issue();
  assert.ok(!secrets().flat().includes(secret));
});
