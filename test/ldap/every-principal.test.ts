// Walks every HTTP route and every door with each kind of principal in each role, and with no login.
// The routes come from the router itself. A route that RULES does not name must be for administrators only.
// Each route is tried by the roles on either side of its rule. With EVERY_ROLE=1 it is tried by all roles.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { after, mock, test } from 'node:test';
import { credentials } from 'amqplib';
import { Hono } from 'hono';
import { NO_PASSWORD } from '../../src/broker/access/passwords.ts';
import { GUESTS, PROTOCOLS } from '../../src/server/protocols.ts';
import { connect, openChannel, publish } from '../support/amqp.ts';
import { Client } from '../support/amqp10.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { OpenIdProvider } from '../support/openid-provider.ts';
import { RawMqtt } from '../support/raw-mqtt.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { RawStomp } from '../support/raw-stomp.ts';
import { Code, RawStream } from '../support/raw-stream.ts';
import { basic, bearer, passwordOf, Site } from '../support/site.ts';
import { group, groupDn, person, startSlapd } from '../support/slapd.ts';

const ROLES = ['untagged', 'impersonator', 'management', 'policymaker', 'monitoring', 'administrator'];
const ADMITTED = {
  anyone: ['anonymous', ...ROLES],
  user: ROLES,
  management: ['management', 'policymaker', 'monitoring', 'administrator'],
  policymaker: ['policymaker', 'administrator'],
  monitoring: ['monitoring', 'administrator'],
  administrator: ['administrator'],
  'the control socket': [],
};

/** For each rule, the weakest role that it admits and the strongest roles that it refuses. */
const EDGES = {
  anyone: ['untagged'],
  user: ['untagged'],
  management: ['impersonator', 'management'],
  policymaker: ['monitoring', 'policymaker'],
  monitoring: ['policymaker', 'monitoring'],
  administrator: ['policymaker', 'monitoring', 'administrator'],
  'the control socket': ['administrator'],
};

/** Who may call `METHOD PATH`. The first match holds. */
const RULES = [
  [/^GET \/(console\.(js|css)|icon\.svg|licenses\.txt|oauth\.json|healthz)?$/, 'anyone'],
  [/^GET \/metrics/, 'monitoring'],
  [/^POST \/api\/keyway\/node\/stop/, 'the control socket'],
  [
    /^GET \/api\/(nodes|shovels|federation-links|user-limits|connections\/username|keyway\/nats)/,
    'monitoring',
  ],
  [/^GET \/api\/(auth\/attempts|keyway\/nodes)/, 'monitoring'],
  [/^GET \/api\/(version|extensions|keyway\/node$)/, 'management'],
  [/^DELETE \/api\/connections\/username/, 'administrator'],
  [/^GET \/api\/(vhosts|policies\/:vhost\?|operator-policies\/:vhost\?|vhost-limits.*)$/, 'management'],
  [/^GET \/api\/(overview|whoami|cluster-name|feature-flags|health|aliveness-test|consumers)/, 'management'],
  [/ \/api\/(vhosts\/:vhost\/)?(connections|channels)/, 'management'],
  [/ \/api\/(keyway\/)?(queues|exchanges|bindings|stream\/|mqtt\/)/, 'management'],
  [/^GET \/api\/keyway\/archive/, 'monitoring'],
  [/^GET \/api\/keyway\/dry-runs\/(user|permission|vhost)/, 'administrator'],
  [/^GET \/api\/keyway\/dry-runs\/(parameter|contract)/, 'policymaker'],
  [/^GET \/api\/keyway\/(access|dry-runs|super-streams|transactions)/, 'management'],
  [/ \/api\/keyway\/(doctor|held|history|lag|login|openapi)/, 'management'],
  [
    /^GET \/(api\/keyway\/transactions|admin\/v3\/transactions\/(transactionBuffer|pendingAck)Stats)/,
    'management',
  ],
  [/^GET \/admin\/v3\/transactions/, 'monitoring'],
  [/ \/api\/((keyway\/)?policies|(global-)?parameters|shovels|federation-links)/, 'policymaker'],
  [/^GET \/(lookup|admin\/v2\/(brokers|clusters|schemas))/, 'user'],
  [/^GET \/admin\/v2\/.*\/(topics|partitions)$/, 'user'],
  [/^POST \/admin\/v2\/schemas\/.*\/(compatibility|version)$/, 'user'],
  [/ \/admin\/v2\/.*\/permissions/, 'administrator'],
  [/ \/admin\/v2\/namespaces\/.*\/(clearBacklog|unsubscribe|unload)/, 'management'],
  [/^GET \/admin\/v3\/transactions\/(transactionBuffer|pendingAck)Stats/, 'management'],
  [/^GET \/admin\/v3\/transactions/, 'monitoring'],
  [/^(PUT|POST|DELETE) \/admin\/v2\/namespaces\/:tenant\/:namespace\//, 'policymaker'],
  [/^(PUT|POST|DELETE) \/admin\/v2\/(clusters|tenants|namespaces)/, 'administrator'],
  [/ \/admin\/v2\//, 'management'],
];

/** Every principal may use the names that begin with `own`, and the exchange that a publish to a queue goes through. */
const OWN = '^(own|amq\\.default$|aliveness-test$)';
const scopesOf = (role) => [
  `tag:${role}`,
  ...['configure', 'write', 'read'].flatMap((right) =>
    ['own*', 'amq.default', 'aliveness-test'].map((name) => `${right}:%2F/${name}`),
  ),
];

const authority = newAuthority();
const provider = await OpenIdProvider.start({ after });
const slapd = await startSlapd(
  { after },
  ROLES.flatMap((role) => [person(`ldap-${role}`), group(role, [`ldap-${role}`])]),
);
const site = await Site.open(
  { after },
  {
    ...tlsSettings({ after }, authority),
    ...provider.settings,
    ...slapd.settings,
    ldapGroups: Object.fromEntries(ROLES.map((role) => [groupDn(role), scopesOf(role)])),
    amqpsPort: 0,
    pulsarTlsPort: 0,
    mqttPort: 0,
    mqttsPort: 0,
    streamPort: 0,
    streamTlsPort: 0,
    stompPort: 0,
    stompsPort: 0,
    httpsPort: 0,
    inMemory: true,
  },
);
const { server, broker } = site;
const mounting = mock.method(Hono.prototype, 'route').mock;
await site.admin('GET', 'clusters');
const ROUTES = new Set<string>(
  mounting.calls
    .at(-1)
    .this.routes.flatMap(({ method, path }) => (method === 'ALL' ? [] : `${method} ${path}`)),
);
const bystander = await site.channel();
await bystander.assertQueue('other');

function addUser(name, role, more) {
  site.addUser(name, { tags: [role], configure: OWN, write: OWN, read: OWN, ...more });
  return broker.users.get(name);
}

/** Each makes a user, and gives what the user logs in with. */
const KINDS = {
  password: (name, role) => ({ password: addUser(name, role) && passwordOf(name) }),
  token: async (name, role) => ({ token: await broker.tokens.issue(addUser(name, role)) }),
  certificate(name, role) {
    addUser(name, role, { password: NO_PASSWORD });
    const { cert, key } = authority.issue(name);
    return { tls: { ca: authority.cert, cert, key } };
  },
  async oauth(name, role) {
    // The namesake may do anything, and that must not show.
    site.addUser(name, { tags: ['administrator', 'impersonator'] });
    return {
      token: await provider.sign({ sub: name, scope: scopesOf(role).map((each) => `keyway.${each}`) }),
    };
  },
  ldap: (name) => ({ password: passwordOf(name) }),
};

/** Fills in names of things that do not exist, in a virtual host that does, so that no request harms the walk. */
function targetOf(route) {
  const isAboutVhost = /^(PUT|DELETE) .*(vhosts\/:vhost|namespaces\/:tenant\/:namespace)$/.test(route);
  const values = {
    ...(!isAboutVhost && { vhost: '%2F', namespace: 'default' }),
    ...(!/^(PUT|POST|DELETE) .*:tenant$/.test(route) && { tenant: 'public' }),
    ...Object.fromEntries(
      ['port', 'count', 'version', 'time', 'timeoutMs', 'ledger', 'entry'].map((name) => [name, '1']),
    ),
    domain: 'persistent',
    kind: 'q',
    unit: 'days',
  };
  const [method, path] = route
    .replaceAll(/:(\w+)(\{.*?})?\??/g, (_, name) => values[name] ?? 'own-absent')
    .split(' ');
  // Nearly every route refuses this body, so a route that validates before it checks rights shows as a breach.
  return { method, path, body: method === 'PUT' || method === 'POST' ? '[]' : undefined };
}

/** The routes that answer `login` otherwise than the rules say. The header makes the client count as remote. */
async function findBreaches(t, { name, password, token, tls }, role) {
  const agent = new (tls ? https : http).Agent({ keepAlive: true, ...tls });
  t.after(() => agent.destroy());
  const headers = {
    'content-type': 'application/json',
    'x-forwarded-for': '192.0.2.1',
    ...(token && { authorization: `Bearer ${token}` }),
  };
  const auth = password && `${name}:${password}`;
  const breaches = [];
  for (const route of ROUTES) {
    const rule = RULES.find(([pattern]) => pattern.test(route))?.[1] ?? 'administrator';
    if (role !== 'anonymous' && !process.env.EVERY_ROLE && !EDGES[rule].includes(role)) continue;
    const { method, path, body } = targetOf(route);
    const request = (tls ? https : http).request(tls ? server.httpsUrl : server.httpUrl, {
      method,
      path,
      agent,
      auth,
      headers,
    });
    const [response] = await once(request.end(body), 'response');
    await once(response.resume(), 'end');
    const mayCall =
      ADMITTED[rule].includes(role) && (route !== 'POST /api/keyway/login' || password !== undefined);
    const { statusCode: status } = response;
    if (status === 500 || mayCall === (status === 401 || status === 403))
      breaches.push(`${route}: ${status} for ${role}, and it is for ${rule}`);
  }
  return breaches;
}

const DOORS = {
  async amqp(t, { name, password, token, tls }, role) {
    const connection = await (tls
      ? connect(t, server.amqpsUrl, { ...tls, credentials: credentials.external() })
      : site.amqp(name, { password: password ?? token }));
    const channel = await openChannel(connection);
    await channel.assertQueue('own.queue');
    await publish(channel, '', 'own.queue', ['mine'], { userId: name });
    assert.equal((await channel.get('own.queue', { noAck: true })).properties.userId, name);
    const isForged = await publish(channel, '', 'own.nowhere', [''], { userId: 'guest' }).then(
      () => true,
      () => false,
    );
    assert.equal(isForged, role === 'impersonator');
    await assert.rejects((await openChannel(connection)).get('other'), /403/);
    await connection.close();
  },
  async pulsar(t, { name, password, token, tls }) {
    const client = await (tls
      ? RawPulsar.open(t, server.pulsarTlsUrl, { authMethod: 'tls' }, tls)
      : site.pulsar(token ? bearer(token) : basic(name, password)));
    await client.producer('own.topic');
    await assert.rejects(client.consumer('other.topic'), new RegExp(`refused for user '${name}'`));
    client.socket.destroy();
  },
  async stream(t, { name, password, token, tls }) {
    const client = await (tls
      ? RawStream.open(t, server.streamTlsUrl, { tls, mechanism: 'EXTERNAL' })
      : RawStream.open(t, server.streamUrl, { user: name, password: password ?? token }));
    await client.create('own.stream');
    assert.equal(await client.declare(0, 'own.stream'), Code.ok);
    assert.equal(await client.subscribe(0, 'other.stream'), Code.accessRefused);
    client.socket.destroy();
  },
  async mqtt(t, { name, password, token, tls }) {
    const client = await (tls
      ? RawMqtt.open(t, server.mqttsUrl, '', { tls })
      : RawMqtt.open(t, server.mqttUrl, '', { username: name, password: password ?? token }));
    assert.deepEqual([await client.subscribe('a'), await client.publish('a', '')], [[0x87], 0x87]);
    await client.disconnect();
  },
  async stomp(t, { name, password, token, tls }) {
    const client = await (tls
      ? RawStomp.open(t, server.stompsUrl, { tls })
      : RawStomp.open(t, server.stompUrl, { login: name, passcode: password ?? token }));
    await client.subscribe('/queue/own.stomp');
    await assert.rejects(
      client.subscribe('/queue/other', { id: 2 }),
      new RegExp(`refused for user '${name}'`),
    );
  },
  async amqp10(t, { name, password, token, tls }, role) {
    const external = { ...tls, username: undefined, password: undefined, enable_sasl_external: true };
    const client = await (tls
      ? Client.open(t, server.amqpsUrl, external)
      : Client.open(t, server.amqpUrl, { username: name, password: password ?? token }));
    const sender = await client.sender(await client.queue('classic', {}, 'own.amqp10'));
    assert.equal(await sender.publish({ user_id: name, body: '' }), 'accepted');
    assert.equal(
      (await sender.publish({ user_id: 'guest', body: '' })) === 'accepted',
      role === 'impersonator',
    );
    await assert.rejects(client.receiver('/queues/other'), new RegExp(`refused for user '${name}'`));
    client.connection.close();
  },
};

test('the walk knows every door, and each rule is about some route', () => {
  assert.deepEqual(
    Object.keys(DOORS),
    [...PROTOCOLS, ...GUESTS].map(({ name }) => name),
  );
  assert.ok(ROUTES.size > 200);
  for (const [pattern] of RULES)
    assert.ok(
      [...ROUTES].some((route) => pattern.test(route)),
      String(pattern),
    );
});

for (const [kind, make] of Object.entries(KINDS)) {
  test(`a principal by ${kind} has its role's rights and no others, on every route and door`, async (t) => {
    const logins = new Set();
    const note = ({ principal }) => logins.add(principal?.method);
    broker.logins.listeners.add(note);
    t.after(() => broker.logins.listeners.delete(note));
    const breaches = [];
    for (const role of ROLES) {
      const name = `${kind}-${role}`;
      const login = { name, ...(await make(name, role)) };
      breaches.push(...(await findBreaches(t, login, role)));
      for (const enter of Object.values(DOORS)) await enter(t, login, role);
    }
    assert.deepEqual(breaches, []);
    assert.deepEqual([...logins], [kind]);
  });
}

test("a remote client with no login gets only the console's files, and with no guest enters no door", async (t) => {
  assert.deepEqual(await findBreaches(t, {}, 'anonymous'), []);
  broker.users.delete('guest');
  const anonymous = { mechanism: 'ANONYMOUS', response: () => Buffer.alloc(0) };
  await assert.rejects(connect(t, server.amqpUrl, { credentials: anonymous }), /403/);
  assert.equal((await site.pulsar()).greeting.command, 'error');
  await assert.rejects(Client.open(t, server.amqpUrl, { password: undefined }), /unauthorized-access/);
  assert.equal((await RawMqtt.try(t, server.mqttUrl, '')).code, 0x86);
  await assert.rejects(RawStomp.open(t, server.stompUrl), /Bad CONNECT/);
  const stream = await RawStream.dial(t, server.streamUrl);
  assert.equal(await stream.logIn({ mechanism: 'ANONYMOUS' }), Code.authenticationFailure);
});
