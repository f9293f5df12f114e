import assert from 'node:assert/strict';
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { mkdirSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';
import { connect } from 'node:tls';
import { startBroker } from '../../src/index.ts';
import { REVIEW_EVERY_MS } from '../../src/server/certificates.ts';
import { connect as connectAmqp, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { Site } from '../support/site.ts';

const authority = newAuthority();
const DAY_MS = 86_400_000;

async function nameShownAt(url) {
  const socket = connect({ host: '127.0.0.1', port: new URL(url).port, ca: authority.cert });
  await once(socket, 'secureConnect');
  const { CN } = socket.getPeerCertificate().subject;
  socket.destroy();
  return CN;
}

async function open(t, files, settings) {
  const clock = new ManualClock();
  const site = await Site.open(t, { ...files, httpsPort: 0, clock, inMemory: true, ...settings });
  const { amqpsUrl, pulsarTlsUrl, httpsUrl } = site.server;
  const lastFiles = t.mock.method(site.broker.certificates.at(-1), 'review');
  return Object.assign(site, {
    async review(times = 2) {
      while (times-- > 0) {
        const { length } = lastFiles.mock.calls;
        clock.advance(REVIEW_EVERY_MS);
        await (
          await until(() => lastFiles.mock.calls[length])
        ).result;
        await clock.settle();
      }
    },
    shown: async () =>
      [...new Set(await Promise.all([amqpsUrl, pulsarTlsUrl, httpsUrl].map(nameShownAt)))].join(),
    logged: (pattern) => site.log.filter((line) => pattern.test(line)).length,
    findings: async () => (await site.admin('GET', '/api/keyway/doctor/%2F', { user: 'guest' })).body,
    metrics: async () => (await site.admin('GET', '/metrics')).body,
  });
}

for (const threads of [1, 2]) {
  test(`a swapped link renews every port and drops no connection, with ${threads} threads`, async (t) => {
    // As Kubernetes mounts a secret.
    const folder = dirname(tlsSettings(t, authority).tlsCert);
    const mount = (name) => {
      const { cert, key } = authority.issue(name);
      mkdirSync(join(folder, name));
      writeFileSync(join(folder, name, 'cert'), cert);
      writeFileSync(join(folder, name, 'key'), key);
      symlinkSync(name, join(folder, '..new'));
      renameSync(join(folder, '..new'), join(folder, '..data'));
    };
    mount('first');
    for (const name of ['cert', 'key']) symlinkSync(`..data/${name}`, join(folder, name));
    const site = await open(t, { tlsCert: join(folder, 'cert'), tlsKey: join(folder, 'key') }, { threads });
    const channel = await (await connectAmqp(t, site.server.amqpUrl, { ca: authority.cert })).createChannel();
    assert.equal(await site.shown(), 'first');
    mount('second');
    rmSync(join(folder, 'first'), { recursive: true });
    await site.review();
    assert.equal(await site.shown(), 'second');
    await channel.assertQueue('q');
    await site.review();
    assert.equal(site.logged(/reloaded certificates/), 1);
  });
}

test('a key may come before its certificate, and a bad file keeps the old one and says so', async (t) => {
  const files = tlsSettings(t, authority);
  const site = await open(t, files);
  const write = ({ cert, key }) => (writeFileSync(files.tlsCert, cert), writeFileSync(files.tlsKey, key));
  const good = authority.issue('good');
  writeFileSync(files.tlsKey, good.key);
  await site.review(1);
  write(good);
  await site.review();
  assert.deepEqual([await site.shown(), site.logged(/cannot use/), await site.findings()], ['good', 0, []]);

  const next = authority.issue('next');
  for (const [spoil, cause] of [
    [() => write({ ...next, key: good.key }), /is not that of the first certificate/],
    [() => write({ ...next, cert: next.cert + authority.cert.slice(0, 200) }), /is cut short/],
    [() => write({ ...next, cert: '' }), /is empty/],
    [() => write(authority.issue('late', { to: '2021-01-01' })), /expired on Jan {2}1 00:00:00 2021/],
    [() => write(authority.issue('early', { from: '2040-01-01' })), /not valid until/],
    [() => rmSync(files.tlsKey), /cannot read .*tls\.key/],
  ]) {
    spoil();
    await site.review(3);
    assert.deepEqual([await site.shown(), site.logged(cause)], ['good', 1]);
    assert.match((await site.findings())[0].detail, cause);
  }
  assert.match(await site.metrics(), /^keyway_certificate_refused\{setting="tls-cert"} 1$/m);

  write(next);
  writeFileSync(files.tlsClientCa, 'nonsense');
  await site.review();
  assert.equal(await site.shown(), 'next');
  assert.match(
    await site.metrics(),
    /refused\{setting="tls-cert"} 0\n.*refused\{setting="tls-client-ca"} 1$/m,
  );
  writeFileSync(files.tlsClientCa, authority.cert);
  await site.review(1);
  assert.deepEqual(await site.findings(), []);
});

test('the last tenth of its life makes a certificate a finding', async (t) => {
  const from = new ManualClock().now();
  const to = from + 90 * DAY_MS;
  const site = await open(t, tlsSettings(t, authority, authority.issue('brief', { from, to })));
  assert.ok((await site.metrics()).includes(`expiry_timestamp_seconds{setting="tls-cert"} ${to / 1000}\n`));
  site.clock.skewMs = 80 * DAY_MS;
  assert.deepEqual(await site.findings(), []);
  site.clock.skewMs = 82 * DAY_MS;
  await site.review();
  assert.equal(site.logged(/a certificate expires soon/), 1);
  assert.match((await site.findings())[0].detail, /^Its tls-cert expires at 2024-02-12/);
});

test('PEM files work as people save them, or the start says what is wrong', async (t) => {
  const { cert, key } = authority.issue('localhost');
  const start = (pair) => startBroker(tlsSettings(t, authority, { cert, key, ...pair }));
  for (const save of [
    (pem) => `\uFEFF${pem.replaceAll('\n', '\r\n')}`,
    (pem) => `Bag Attributes\n${pem.replaceAll('\n', '  \n\n    ')}`,
    (pem) => pem.replaceAll('\n', ' '),
    () => key + cert.trim() + authority.cert,
  ]) {
    const broker = await start({ cert: save(cert), key: save(key) });
    t.after(() => broker.close());
    assert.equal(await nameShownAt(broker.httpUrl), 'localhost');
  }
  const locked = (type) =>
    createPrivateKey(key).export({ type, format: 'pem', cipher: 'aes-128-cbc', passphrase: 'x' });
  for (const [pair, cause] of [
    [
      { cert: new X509Certificate(cert).raw },
      /tls\.crt has no line -----BEGIN CERTIFICATE-----: it must be PEM/,
    ],
    [{ cert: Buffer.from(cert, 'utf16le') }, /ASCII or UTF-8/],
    [{ cert: authority.cert + cert }, /not that of the first certificate/],
    [{ cert: cert + authority.cert.replace(/\n.{9}/, '\n') }, /certificate 2 in .* is damaged/],
    [{ key: locked('pkcs8') }, /has a passphrase/],
    [{ key: locked('sec1') }, /has a passphrase/],
    [{ key: cert }, /tls\.key has no line -----BEGIN PRIVATE KEY/],
  ])
    await assert.rejects(start(pair), cause);
});
