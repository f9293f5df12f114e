import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { get } from 'node:https';
import { json } from 'node:stream/consumers';
import { after, describe, test } from 'node:test';
import { credentials } from 'amqplib';
import { NO_PASSWORD } from '../../src/broker/access/passwords.ts';
import { startBroker } from '../../src/index.ts';
import { REVIEW_EVERY_MS } from '../../src/server/certificates.ts';
import { clientOf } from '../cli/fixture.ts';
import { connect, openChannel, until } from '../support/amqp.ts';
import { certify, newAuthority, tlsSettings } from '../support/authority.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { Site } from '../support/site.ts';

const root = newAuthority('Root');
const [issuing, sibling] = ['Issuing', 'Sibling'].map((name) => newAuthority(name, root));
const APP = issuing.issue('app');
const showing = ({ cert, key } = {}, more = {}) => ({ ca: root.cert, cert, key, ...more });

const isDropped = /certificate required|handshake failure|ECONNRESET|EPIPE|closed|disconnected/i;

test('a demand for certificates needs an authority, and a port that speaks TLS', async (t) => {
  const files = { ...tlsSettings(t, root), tlsClientRequired: 'AMQP, web-mqtt' };
  await assert.rejects(startBroker(files), /names web-mqtt, which has no port that speaks TLS/);
  await assert.rejects(startBroker({ ...files, tlsClientCa: undefined }), /needs --tls-client-ca/);
  await assert.rejects(startBroker({ tlsClientRequired: 'amqps' }), /must be some of amqp, pulsar/);
});

test('the command line shows a certificate, which is its login unless the URL has a user', async (t) => {
  const files = tlsSettings(t, root);
  const site = await Site.open(t, { ...files, tlsClientRequired: ['http'], inMemory: true });
  site.addUser('app', { password: NO_PASSWORD, tags: ['management'] });
  const { tlsCert, tlsKey } = tlsSettings(t, root, root.issue('app'));
  const cli = clientOf(t, site.server.httpUrl);
  const env = { NODE_EXTRA_CA_CERTS: files.tlsClientCa };
  const shown = { ...env, KEYWAY_CLIENT_CERT: tlsCert, KEYWAY_CLIENT_KEY: tlsKey };
  assert.match(await cli.fails(1, 'ping', { env }), /requires a client certificate/);
  assert.match(await cli.fails(1, 'list_users', { env: shown }), /'the certificate' may not do this/);
  const url = site.server.httpUrl.replace('//', '//guest:guest@');
  assert.match(await cli.ok(`list_users --url ${url}`, { env: shown }), /^app\s/m);
});

test('a connection ends when the certificate of its login expires', async (t) => {
  const clock = new ManualClock();
  const site = await Site.open(t, { ...tlsSettings(t, root), clock, inMemory: true });
  site.addUser('app', { password: NO_PASSWORD });
  const tls = showing(root.issue('app', { to: '2048-01-01' }), { credentials: credentials.external() });
  const connection = await connect(t, site.server.amqpUrl, tls);
  const closed = new Promise((resolve) => connection.once('close', resolve));
  clock.skewMs = Date.parse('2048-06-01') - clock.now();
  clock.advance(60_000);
  assert.match((await closed).message, /the certificate has expired/);
});

for (const threads of [1, 2]) {
  describe(`with ${threads} threads`, async () => {
    const clock = new ManualClock();
    const files = tlsSettings({ after }, issuing, root.issue('localhost'));
    const site = await Site.open({ after }, { ...files, pulsarTlsPort: 0, threads, clock, inMemory: true });
    const { amqpsUrl, pulsarUrl, pulsarTlsUrl, httpsUrl } = site.server;
    site.addUser('app', { password: NO_PASSWORD, tags: ['management'], configure: '^app' });
    const external = (t, tls) => connect(t, amqpsUrl, { ...tls, credentials: credentials.external() });
    const pulsar = (t, tls) => RawPulsar.open(t, tls ? pulsarTlsUrl : pulsarUrl, { authMethod: 'tls' }, tls);
    const whoami = async (options) =>
      (await json((await once(get(`${httpsUrl}/api/whoami`, { ...options, agent: false }), 'response'))[0]))
        .name;
    const lastCause = () => JSON.parse(site.log.findLast((line) => line.includes('refused a login'))).cause;

    test('the common name is the user, on every door and version of TLS', async (t) => {
      for (const maxVersion of ['TLSv1.2', 'TLSv1.3']) {
        const tls = showing(APP, { maxVersion });
        const channel = await openChannel(await external(t, tls));
        await channel.assertQueue('app.jobs');
        await assert.rejects(channel.assertQueue('other'), /refused for user 'app'/);
        await (await pulsar(t, tls)).producer('app.events');
        assert.equal(await whoami(tls), 'app');
      }
      assert.deepEqual(
        new Set(Array.from(site.broker.connections.all, (each) => each.describe().mechanism)),
        new Set(['EXTERNAL', 'tls']),
      );
    });

    test("the API shows a connection's certificate and its version of TLS", async (t) => {
      await external(t, showing(APP, { maxVersion: 'TLSv1.2' }));
      const options = { ...showing(APP), agent: false };
      const all = await json((await once(get(`${httpsUrl}/api/connections`, options), 'response'))[0]);
      const shown = all.find(({ ssl_protocol }) => ssl_protocol === 'tlsv1.2');
      assert.deepEqual(
        [shown.peer_cert_subject, shown.peer_cert_issuer],
        ['CN=app,O=Tests', 'CN=Issuing,O=Tests'],
      );
      assert.match(shown.ssl_cipher, /^TLS_ECDHE_/);
    });

    test('a password still works, with any certificate or none', async (t) => {
      for (const tls of [showing(), showing(APP), showing(certify('app'))]) {
        await connect(t, amqpsUrl, tls);
        assert.equal(await whoami({ ...tls, auth: 'guest:guest' }), 'guest');
      }
      await assert.rejects(external(t, showing()), /EXTERNAL is not provided/);
    });

    test('any other certificate is refused, and the log says why', async (t) => {
      const fromSibling = sibling.issue('app');
      for (const [pair, cause] of [
        [certify('app'), /self.signed/],
        [newAuthority('Issuing', root).issue('app'), /does not vouch/],
        [{ ...fromSibling, cert: fromSibling.cert + sibling.cert + root.cert }, /does not vouch/],
        [certify('app', { issuer: issuing.issue('not an authority') }), /does not vouch/],
        [issuing.issue('app', { to: '2021-01-01' }), /expired/],
        [issuing.issue('app', { isServerOnly: true }), /purpose/],
        [issuing.issue(['app', 'guest']), /has 2 common names/],
        [issuing.issue([]), /has 0 common names/],
        [issuing.issue('app\0.evil'), /is no user/],
        [issuing.issue('APP'), /'APP' is no user/],
      ]) {
        clock.advance(1000);
        await assert.rejects(external(t, showing(pair)), /ACCESS.REFUSED/);
        assert.match(lastCause(), cause);
        assert.match((await pulsar(t, showing(pair))).greeting.message, /refused/);
        assert.equal(await whoami(showing(pair)), undefined);
      }
      for (const tls of [showing(), undefined]) {
        clock.advance(1000);
        assert.match((await pulsar(t, tls)).greeting.message, /refused/);
        assert.match(lastCause(), /showed no certificate/);
      }
    });

    test('a protocol that requires a certificate drops every other client, and other protocols do not', async (t) => {
      const required = { tlsClientRequired: ['amqp', 'mqtt'], tlsClientLogin: false, mqttPort: 0 };
      const { server } = await Site.open(t, { ...files, ...required, threads, inMemory: true });
      const sessionWithout = async (maxVersion) => {
        const { socket } = await RawPulsar.open(t, server.pulsarUrl, false, showing({}, { maxVersion }));
        return socket.getProtocol() === 'TLSv1.2' ? socket.getSession() : (await once(socket, 'session'))[0];
      };
      for (const maxVersion of ['TLSv1.2', 'TLSv1.3']) {
        const session = await sessionWithout(maxVersion);
        for (const pair of [
          {},
          certify('app'),
          sibling.issue('app'),
          issuing.issue('app', { to: '2021-01-01' }),
        ])
          await assert.rejects(connect(t, server.amqpUrl, showing(pair, { maxVersion })), isDropped);
        await assert.rejects(connect(t, server.amqpUrl, showing({}, { maxVersion, session })), isDropped);
        await connect(t, server.amqpUrl, showing(APP, { maxVersion }));
      }
      const asGuest = { ...showing(issuing.issue('guest')), credentials: credentials.external() };
      await assert.rejects(connect(t, server.amqpUrl, asGuest), /EXTERNAL is not provided/);
      const headers = {
        connection: 'upgrade',
        upgrade: 'websocket',
        'sec-websocket-version': '13',
        'sec-websocket-key': btoa('sixteen letters.'),
        'sec-websocket-protocol': 'mqtt',
      };
      const [response] = await once(
        get(`${server.httpUrl}/ws`, { ...showing(), headers, agent: false }),
        'response',
      );
      assert.ok(response.resume().statusCode >= 400);
    });

    test('a resumed session is no better than its certificate, and ends with its authority', async (t) => {
      const resume = async (session) => {
        const client = await RawPulsar.open(t, pulsarTlsUrl, false, showing({}, { session }));
        const isReused = client.socket.isSessionReused();
        client.send('connect', { clientVersion: 'test', authMethod: 'tls' });
        return [isReused, (await client.take(() => true)).error === undefined];
      };
      const sessionOf = async (pair) => {
        const client = await RawPulsar.open(t, pulsarTlsUrl, false, showing(pair));
        return (await once(client.socket, 'session'))[0];
      };
      const session = await sessionOf(APP);
      assert.deepEqual(await resume(session), [true, true]);
      for (const pair of [certify('app'), {}])
        assert.deepEqual(await resume(await sessionOf(pair)), [true, false]);
      clock.skewMs = Date.parse('2049-06-01') - clock.now();
      assert.deepEqual(await resume(session), [true, false]);
      clock.skewMs = 0;

      const channel = await openChannel(await external(t, showing(APP)));
      writeFileSync(files.tlsClientCa, sibling.cert);
      await until(
        () => (clock.advance(REVIEW_EVERY_MS / 10), site.log.some((line) => line.includes('reloaded'))),
      );
      assert.deepEqual(await resume(session), [false, false]);
      await assert.rejects(external(t, showing(APP)), /ACCESS.REFUSED/);
      await external(t, showing(sibling.issue('app')));
      await channel.checkQueue('app.jobs');
    });
  });
}
