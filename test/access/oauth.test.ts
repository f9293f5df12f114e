import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { after, test } from 'node:test';
import fc from 'fast-check';
import { decodeJwt, UnsecuredJWT } from 'jose';
import { Scopes } from '../../src/broker/access/scopes.ts';
import { startBroker } from '../../src/index.ts';
import { clientOf } from '../http/management.ts';
import { bodies, consume, drain, openChannel, publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { EVERY_RIGHT, newKey, OpenIdProvider } from '../support/openid-provider.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { bearer, Site } from '../support/site.ts';

const HERE = { address: '127.0.0.1', isLoopback: true, door: 'test' };
const TOPIC = 'persistent://public/default/orders';
const provider = await OpenIdProvider.start({ after }, [newKey('RS256'), newKey()]);

/** A broker whose clock begins at the present, and stands still. */
async function open(t, settings, issuer = provider) {
  const clock = new ManualClock();
  clock.advance(Date.now() - clock.now());
  const site = await Site.open(t, { clock, ...issuer.settings, ...settings });
  return Object.assign(site, {
    connect: (token, options) => site.amqp('ignored', { password: token, ...options }),
    channelOf: async (token, options) => openChannel(await site.connect(token, options)),
    api: (token) => clientOf({ url: site.server.httpUrl }, undefined, { authorization: `Bearer ${token}` }),
    logIn: async (token) => site.broker.logins.logIn({ token: await token }, HERE),
    admits: (token) => site.logIn(token).then(Boolean, () => false),
    inSeconds: (seconds) => clock.now() / 1000 + seconds,
  });
}

const codeOf = (request) =>
  request.then(
    () => 'ok',
    (error) => error.code ?? Number(/\d{3}/.exec(error.message)),
  );

test("the provider's token logs in at every door, and passwords go on working", async (t) => {
  const site = await open(t);
  const token = await provider.token(`${EVERY_RIGHT} keyway.tag:management`);
  const producer = await (await site.pulsar(bearer(token))).producer(TOPIC);
  assert.equal((await producer.send(entryOf('by Pulsar'))).error, undefined);
  const channel = await site.channelOf(token);
  await channel.assertQueue('q');
  await publish(channel, '', 'q', ['by AMQP'], { userId: 'billing' });
  const api = site.api(token);
  assert.deepEqual(await api.get('/whoami'), {
    name: 'billing',
    tags: ['management'],
    is_internal_user: false,
  });
  assert.deepEqual(
    (await api.get('/connections')).map(({ user }) => user),
    ['billing', 'billing'],
  );
  assert.deepEqual(bodies(await drain(await site.channel(), 'q')), ['by AMQP']);
  await site.api(await provider.token()).get('/whoami', 401);
  await api.post('/keyway/login', undefined, 401);
  await clientOf({ url: site.server.httpUrl }, `billing:${token}`).post('/keyway/login', undefined, 401);
});

test('a token that is wrong in any way is refused, and the log says how without the token', async (t) => {
  const site = await open(t);
  const [rsa, curve] = provider.keys;
  const good = await provider.sign();
  const publicPem = Buffer.from(rsa.publicKey.export({ type: 'spki', format: 'pem' }));
  const [header, , signature] = good.split('.');
  const altered = Buffer.from(JSON.stringify({ ...decodeJwt(good), sub: 'root' })).toString('base64url');
  for (const [cause, made] of [
    [/has expired/, provider.sign({ exp: site.inSeconds(0) })],
    [/has expired/, provider.sign({ exp: 1 })],
    [/exp/, provider.sign({ exp: undefined })],
    [/exp/, provider.sign({ exp: '4000000000' })],
    [/nbf/, provider.sign({ nbf: site.inSeconds(30) })],
    [/aud/, provider.sign({ aud: 'other' })],
    [/aud/, provider.sign({ aud: undefined })],
    [/issuer/, provider.sign({ iss: `${provider.url}/other` })],
    [/issuer/, provider.sign({ iss: undefined })],
    [/names nobody/, provider.sign({ sub: undefined })],
    [/names nobody/, provider.sign({ sub: 7 })],
    [/control characters/, provider.sign({ sub: 'a\nb' })],
    [/over 65536/, provider.sign({ a: 'a'.repeat(255), scope: `keyway.read:*/${'{a}'.repeat(300)}` })],
    [/signature/, provider.sign({}, { ...newKey(), kid: curve.kid })],
    [/signature/, `${header}.${altered}.${signature}`],
    [/known keys/, provider.sign({}, newKey())],
    [/alg/, provider.sign({}, { privateKey: publicPem, alg: 'HS256', kid: rsa.kid })],
    [/alg/, new UnsecuredJWT(decodeJwt(good)).encode()],
  ]) {
    const token = await made;
    await site.api(token).get('/whoami', 401);
    const line = site.log.splice(0).findLast((each) => each.includes('refused a login'));
    assert.match(JSON.parse(line).cause, cause);
    assert.ok(!line.includes(token.split('.')[1]));
    await assert.rejects(site.connect(token), /403/);
    assert.equal((await site.pulsar(bearer(token))).greeting.command, 'error');
  }
  for (const token of [
    provider.sign({ aud: ['other', 'keyway'], nbf: site.inSeconds(2) }, curve),
    provider.sign({ iss: `${provider.url}/` }, { ...curve, kid: undefined }),
  ])
    assert.ok(await site.admits(token));
  assert.equal((await site.logIn(provider.sign({ sub: undefined, client_id: 'job' }))).name, 'job');
});

test('scopes say which virtual hosts, names and routing keys a client may use', async (t) => {
  const site = await open(t);
  for (const name of ['shop', 'shopping']) site.broker.addVirtualHost(name);
  const scope = [
    'keyway.configure:%2F/{sub}.*',
    'keyway.configure:shop/{vhost}-*',
    'keyway.write:%2F/{sub}.*',
    'keyway.write:%2F/amq.topic/order.{team}.*',
    'keyway.read:%2F/amq.*',
    'keyway.configure:%2F/{absent}*',
    'keyway.configure:%2F/%zz',
    'other.configure:*/*',
    'configure:*/*',
  ];
  const token = await provider.sign({ sub: 'a*', team: 'x/y', scope });
  const attempt = async (use, vhost) => codeOf(use(await site.channelOf(token, { vhost })));
  for (const [expected, use, vhost] of [
    ['ok', (channel) => channel.assertQueue('a*.q')],
    [403, (channel) => channel.assertQueue('ab.q')],
    [403, (channel) => channel.assertQueue('za*.q')],
    [403, (channel) => channel.get('a*.q')],
    ['ok', (channel) => channel.assertQueue('shop-1'), 'shop'],
    [403, (channel) => channel.assertQueue('a*.q'), 'shop'],
    ['ok', (channel) => channel.bindQueue('a*.q', 'amq.direct', 'any')],
    [403, (channel) => channel.bindQueue('a*.q', 'amq.topic', 'any')],
  ])
    assert.equal(await attempt(use, vhost), expected, String(use));
  const channel = await site.channelOf(token);
  await publish(channel, 'amq.topic', 'order.x/y.1', ['allowed']);
  const failed = once(channel, 'error');
  channel.publish('amq.topic', 'order.z.1', Buffer.from('refused'));
  assert.equal((await failed)[0].code, 403);
  await assert.rejects(site.connect(token, { vhost: 'shopping' }));
});

test("a scope's pattern matches what the same regular expression would", () => {
  const word = (...letters) => fc.string({ unit: fc.constantFrom(...letters), maxLength: 7 });
  fc.assert(
    fc.property(word('a', 'b', '*'), word('a', 'b'), (pattern, name) => {
      const expected = new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(name);
      assert.equal(new Scopes([`read:v/${pattern}`]).accessTo('v').allows('read', name), expected);
    }),
    { seed: 1, numRuns: 1000 },
  );
});

test('the settings choose the claims, the prefix, the aliases and the algorithms', async (t) => {
  const site = await open(t, {
    oauthAudience: 'rabbit',
    oauthScopePrefix: 'api://',
    oauthScopeClaims: ['realm_access.roles', 'https://example.com/rights', 'grants.scopes', 'byServer'],
    oauthScopeAliases: { 'Ops Team': 'api://tag:monitoring read:*/{email}', admin: ['tag:administrator'] },
    oauthUsernameClaims: ['nickname', 'email'],
    oauthAlgorithms: ['RS256'],
  });
  const claims = {
    aud: 'rabbit',
    email: 'ada@example.com',
    scope: 'rabbit.tag:a api://tag:b constructor',
    realm_access: { roles: ['Ops Team', 'unknown', 7] },
    'https://example.com/rights': 'api://tag:c',
    grants: [{ scopes: ['api://tag:d'] }, null],
    byServer: { rabbit: ['tag:e'], other: ['tag:f'] },
    roles: ['admin'],
  };
  const principal = await site.logIn(provider.sign(claims));
  assert.deepEqual([principal.name, principal.tags], ['ada@example.com', ['b', 'monitoring', 'c', 'd', 'e']]);
  assert.ok(principal.accessTo(site.vhost).allows('read', 'ada@example.com'));
  assert.ok(!(await site.admits(provider.sign(claims, provider.keys[1]))));
});

test('settings that cannot work stop the start, and say why', async () => {
  for (const [settings, message] of [
    [{ oauthIssuer: 'http://127.0.0.1' }, /must be an https/],
    [{ oauthIssuer: undefined }, /need --oauth-issuer/],
    [{ oauthCa: 'package.json' }, /oauth-ca.*must be PEM/],
    [{ oauthAlgorithms: 'rs256, HS256' }, /must be some of/],
    [{ oauthScopeAliases: '{"ops":"keyway.reed:*/*"}' }, /scope 1 of 'ops' is neither/],
    [{ oauthScopeAliases: { ops: { team: 'tag:a' } } }, /needs quotes/],
    [{ oauthScopes: 'openid' }, /need --oauth-client-id/],
  ])
    await assert.rejects(startBroker(Object.assign(provider.settings, settings)), message);
});

test('a stored namesake lends nothing, and gains nothing', async (t) => {
  const site = await open(t);
  site.addUser('app', { tags: ['administrator', 'impersonator'], limits: { 'max-connections': 1 } });
  const stored = await site.channel('app');
  await stored.assertQueue('q');
  const upstream = { value: { uri: 'amqp://user:secret@127.0.0.1:1' } };
  const storedApi = clientOf({ url: site.server.httpUrl }, 'app:secret-of-app');
  await storedApi.put('/parameters/federation-upstream/%2F/u', upstream);
  const [{ name }] = await storedApi.get('/connections');

  const token = await provider.sign({ scope: 'keyway.tag:policymaker keyway.write:%2F/amq.default' });
  const api = site.api(token);
  assert.deepEqual(await api.get('/connections'), []);
  for (const path of ['/users', '/user-limits/app', `/connections/${encodeURIComponent(name)}`])
    await api.get(path, 401);
  await api.delete(`/connections/${encodeURIComponent(name)}`, 401);
  await api.delete('/connections/username/app');
  assert.doesNotMatch(JSON.stringify(await api.get('/parameters')), /secret/);
  assert.equal(await codeOf((await site.channelOf(token)).get('q')), 403);
  await api.publish('amq.default', 'q', 'forged', { properties: { user_id: 'guest' } }, 400);
  assert.equal((await stored.checkQueue('q')).messageCount, 0);

  site.addUser('other');
  const administrator = await provider.sign({ sub: 'other', scope: 'keyway.tag:administrator' });
  await site.api(administrator).put('/vhosts/new');
  const headers = { authorization: `Bearer ${administrator}` };
  assert.equal((await site.admin('PUT', 'namespaces/a/made', { headers })).status, 204);
  assert.equal((await site.admin('PUT', 'persistent/a/unmade/topic', { headers })).status, 404);
  await assert.rejects((await site.pulsar(bearer(administrator))).producer('persistent://a/unmade/topic'));
  assert.deepEqual(
    Array.from(site.broker.vhosts.values(), ({ name, permissions }) => [name, permissions.all.size]).slice(1),
    [
      ['new', 0],
      ['a/made', 0],
    ],
  );
  const external = await site.channelOf(token);
  site.broker.users.delete('app');
  await publish(external, '', 'q', ['still here']);
});

test("a shovel keeps its maker's scopes, with no expiry, through a restart", async (t) => {
  const site = await Site.open(t, provider.settings);
  site.addUser('app');
  let channel = await site.channel();
  for (const queue of ['own.from', 'own.to', 'secret']) await channel.assertQueue(queue);
  const scope = 'keyway.tag:policymaker keyway.configure:*/own.* keyway.read:*/own.* keyway.write:*/*';
  const authorization = `Bearer ${await provider.sign({ scope, exp: Date.now() / 1000 + 60 })}`;
  const api = clientOf({ url: site.server.httpUrl }, undefined, { authorization });
  for (const from of ['own.from', 'secret']) {
    const value = { 'src-uri': 'amqp://', 'src-queue': from, 'dest-uri': 'amqp://', 'dest-queue': 'own.to' };
    await api.put(`/parameters/shovel/%2F/${from}`, { value });
  }
  await site.restart();
  channel = await site.channel();
  for (const queue of ['secret', 'own.from']) await publish(channel, '', queue, [queue]);
  assert.deepEqual(bodies(await (await consume(channel, 'own.to')).take(1)), ['own.from']);
  await until(async () => /refused for user 'app'/.test(JSON.stringify(await site.broker.links.list())));
  assert.equal((await channel.checkQueue('secret')).messageCount, 1);
  assert.deepEqual(
    new Set(Array.from(site.broker.connections.all, (each) => each.principal.expiresAt)),
    new Set([Infinity]),
  );
});

test('an AMQP connection ends with its token, unless update-secret brings a new expiry and new rights', async (t) => {
  const site = await open(t);
  const token = (seconds, claims) => provider.sign({ exp: site.inSeconds(seconds), ...claims });
  const [lapsing, renewed] = [await site.connect(await token(100)), await site.connect(await token(100))];
  const [consuming, publishing] = [await openChannel(renewed), await openChannel(renewed)];
  await consuming.assertQueue('q');
  await consume(consuming, 'q');
  const stopped = once(consuming, 'error');
  await renewed.updateSecret(Buffer.from(await token(200, { scope: 'keyway.write:*/*' })), 'renewal');
  assert.equal((await stopped)[0].code, 403);

  const closes = [lapsing, renewed].map((each) => new Promise((resolve) => each.once('close', resolve)));
  site.clock.advance(99_999);
  await lapsing.createChannel();
  site.clock.advance(1);
  assert.match((await closes[0]).message, /320.*the token has expired/);
  await publish(publishing, '', 'q', ['late']);
  site.clock.advance(100_000);
  assert.equal((await closes[1]).code, 320);
});

test('update-secret closes the connection for a bad token, another user, or the loss of the virtual host', async (t) => {
  const site = await open(t, { oauthUsernameClaims: ['nickname'] });
  site.addUser('app');
  for (const [code, secret] of [
    [530, await provider.sign({ exp: 1 })],
    [530, await provider.sign({ sub: 'other', nickname: 'app' })],
    [530, await provider.sign({ nickname: 'renamed' })],
    [530, 'secret-of-app'],
    [530, await site.broker.tokens.issue(site.broker.users.get('app'))],
    [320, await provider.sign({ scope: 'keyway.read:elsewhere/*' })],
  ]) {
    const connection = await site.connect(await provider.sign());
    const closed = new Promise((resolve) => connection.once('close', resolve));
    connection.updateSecret(Buffer.from(secret), 'renewal').catch(() => {});
    assert.equal((await closed).code, code);
  }
});

test('a Pulsar client is challenged before its token expires, until it answers with a new token', async (t) => {
  const site = await open(t);
  const old = await provider.sign({ exp: site.inSeconds(200) });
  const login = { ...bearer(old), features: { renewsCredentials: true } };
  const [renewing, silent, changed] = await Promise.all(range(3, () => site.pulsar(login)));
  const unable = await site.pulsar(bearer(old));
  const producer = await renewing.producer(TOPIC);
  const answer = async (client, token) => {
    const { challenge } = await client.take(({ command }) => command === 'authChallenge');
    assert.deepEqual([challenge.authMethod, String(challenge.authData)], ['token', 'PulsarAuthRefresh']);
    const judged = new Promise((resolve) => site.broker.logins.listeners.add(resolve));
    client.send('authResponse', { response: bearer(token) });
    await judged;
  };
  await site.clock.pass(140_000);
  await answer(renewing, old);
  await answer(changed, await provider.sign({ sub: 'other' }));
  await until(() => changed.isClosed);
  await site.clock.pass(40_000);
  await answer(renewing, await provider.sign());
  await site.clock.pass(20_000);
  await until(() => silent.isClosed && unable.isClosed);
  assert.deepEqual(
    unable.inbox.map(({ message }) => message),
    ['the token has expired'],
  );
  assert.equal((await producer.send(entryOf('renewed'))).error, undefined);
});

test("a Pulsar client is not challenged in the first half of its token's life", async (t) => {
  const site = await open(t);
  const token = await provider.sign({ exp: site.inSeconds(61) });
  const client = await site.pulsar({ ...bearer(token), features: { renewsCredentials: true } });
  const countChallenges = async () => {
    await client.producer(TOPIC);
    return client.inbox.filter(({ command }) => command === 'authChallenge').length;
  };
  await site.clock.pass(40_000);
  assert.equal(await countChallenges(), 0);
  await site.clock.pass(1000);
  assert.equal(await countChallenges(), 1);
});

test('a new key works at once, a withdrawn key stops within a minute, and unknown keys cost few fetches', async (t) => {
  const own = await OpenIdProvider.start(t);
  const site = await open(t, {}, own);
  const [first, second, stranger] = [own.keys[0], newKey(), newKey()];
  const oldToken = await own.token();
  assert.ok(await site.admits(oldToken));
  own.useKeys([second, first]);
  assert.ok(await site.admits(own.token()));
  assert.ok(await site.admits(own.sign({}, { ...first, kid: undefined })));

  own.requests.length = site.log.length = 0;
  for (let count = 0; count < 150; count++)
    assert.ok(!(await site.admits(own.sign({}, { ...stranger, kid: randomUUID() }))));
  assert.equal(own.requests.filter((path) => path === '/jwks').length, 2);
  assert.equal(site.log.length, 20);
  assert.ok(await site.admits(own.sign()));
  await site.amqp('guest');

  own.useKeys([second]);
  assert.ok(await site.admits(oldToken));
  site.clock.advance(60_000);
  await until(async () => !(await site.admits(oldToken)));
});

test('an issuer that is down or broken stops neither the start nor the clients whose keys are known', async (t) => {
  const own = await OpenIdProvider.start(t);
  const token = await own.token();
  own.outage = (incoming) => incoming.socket.destroy();
  const site = await open(t, {}, own);
  await site.amqp('guest');
  assert.ok(!(await site.admits(token)));
  assert.match(site.log.at(-1), /known keys: cannot fetch/);
  own.outage = undefined;
  assert.ok(await site.admits(token));

  const unknown = await own.sign({}, newKey());
  const answering = (body) => (_, response) => response.end(JSON.stringify(body));
  const document = { issuer: own.url, jwks_uri: `${own.url}/jwks` };
  for (const [cause, outage] of [
    [/status 302/, (_, response) => response.writeHead(302, { location: own.url }).end()],
    [/JSON/, (_, response) => response.end('<html>')],
    [/over 1048576 bytes/, answering('x'.repeat(1 << 20))],
    [/not a set of up to 100 keys/, answering(document)],
    [/not a set of up to 100 keys/, answering({ ...document, keys: range(101, () => ({})) })],
  ]) {
    own.outage = outage;
    site.clock.advance(5000);
    assert.ok(!(await site.admits(unknown)));
    assert.match(site.log.at(-1), cause);
    assert.ok(await site.admits(token));
  }

  const asked = new Promise((resolve) => (own.outage = resolve));
  site.clock.advance(5000);
  const waiting = site.admits(unknown);
  await asked;
  assert.ok(await site.admits(token));
  site.clock.advance(3000);
  assert.equal(await waiting, false);
});

test('keys are taken only from the issuer itself, over HTTPS that is trusted', async (t) => {
  const own = await OpenIdProvider.start(t);
  const token = await own.token();
  const answering = (body) => (_, response) => response.end(JSON.stringify(body));
  for (const [cause, settings, outage] of [
    [/self-signed/, { oauthCa: undefined }],
    [/another issuer/, {}, answering({ issuer: provider.url, jwks_uri: `${provider.url}/jwks` })],
    [/no jwks_uri with HTTPS/, {}, answering({ issuer: own.url, jwks_uri: 'http://127.0.0.1:1/jwks' })],
  ]) {
    own.outage = outage;
    const site = await open(t, settings, own);
    assert.ok(!(await site.admits(token)));
    assert.match(site.log.at(-1), cause);
  }
  own.outage = undefined;
  own.requests.length = 0;
  assert.ok(await (await open(t, { oauthJwksUri: `${own.url}/jwks` }, own)).admits(token));
  assert.deepEqual(own.requests, ['/jwks']);
});
