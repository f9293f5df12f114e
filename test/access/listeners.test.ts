import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import { connect, createServer } from 'node:net';
import { text } from 'node:stream/consumers';
import { after, describe, test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { advertisementOf, listenersIn } from '../../src/broker/cluster/nodes.ts';
import { startBroker } from '../../src/index.ts';
import { endsBehindProxy, missingFromHeader } from '../../src/protocols/shared/proxy-header.ts';
import { connect as connectAmqp, publish, range, until } from '../support/amqp.ts';
import { newAuthority, tlsSettings } from '../support/authority.ts';
import { useCheapScrypt } from '../support/cheap-scrypt.ts';
import { RawPulsar } from '../support/raw-pulsar.ts';
import { basic, passwordOf, Site } from '../support/site.ts';

const authority = newAuthority();
const FILES = tlsSettings({ after }, authority);
const TRUST = { ca: authority.cert };
const BOTH_KINDS = { ...FILES, amqpsPort: 0, pulsarTlsPort: 0, httpsPort: 0, inMemory: true };
const PROXY = '127.0.0.2';

const portOf = (url) => Number(new URL(url).port);
const v1 = (source) => Buffer.from(`PROXY TCP4 ${source} 192.0.2.1 40000 5672\r\n`);
const v2 = (start, body = '') =>
  Buffer.from(
    `0d0a0d0a000d0a515549540a${start}${(body.length / 2).toString(16).padStart(4, '0')}${body}`,
    'hex',
  );
/** From 2001:db8::7 port 40000, with an extension after the addresses. */
const V2_IPV6 = v2('2121', `20010db8${'0'.repeat(23)}720010db8${'0'.repeat(23)}19c40162804000200ff`);

async function get(url, auth = 'guest:guest') {
  const request = (url.startsWith('https') ? https : http).get(url, { ...TRUST, auth, agent: false });
  const [response] = await once(request, 'response');
  return { status: response.statusCode, body: JSON.parse(await text(response)) };
}

describe('ports', () => {
  test('TLS and plain ports serve side by side, and lookups name both', async (t) => {
    const site = await Site.open(t, BOTH_KINDS);
    const { amqpUrl, amqpsUrl, pulsarUrl, pulsarTlsUrl, httpUrl, httpsUrl } = site.server;
    await Promise.all([connectAmqp(t, amqpUrl), connectAmqp(t, amqpsUrl, TRUST)]);
    assert.deepEqual(
      Array.from(site.broker.connections.all, ({ transport }) => transport.isSecure).sort((a, b) => a - b),
      [false, true],
    );
    for (const client of [
      await RawPulsar.open(t, pulsarUrl),
      await RawPulsar.open(t, pulsarTlsUrl, {}, TRUST),
    ]) {
      const { url, tlsUrl } = await client.request('lookup', { topic: 't' });
      assert.deepEqual([url, tlsUrl], [pulsarUrl, pulsarTlsUrl]);
    }
    assert.deepEqual((await get(`${httpsUrl}/lookup/v2/topic/persistent/public/default/t`)).body, {
      brokerUrl: pulsarUrl,
      brokerUrlTls: pulsarTlsUrl,
      httpUrl,
      httpUrlTls: httpsUrl,
    });
    const { listeners } = (await get(`${httpUrl}/api/overview`)).body;
    assert.deepEqual(Object.fromEntries(listeners.map(({ protocol, port }) => [protocol, port])), {
      amqp: portOf(amqpUrl),
      'amqp/ssl': portOf(amqpsUrl),
      pulsar: portOf(pulsarUrl),
      'pulsar/ssl': portOf(pulsarTlsUrl),
      http: portOf(httpUrl),
      https: portOf(httpsUrl),
    });
    assert.equal((await get(`${httpUrl}/api/health/checks/certificate-expiration/99/years`)).status, 503);
  });

  test('a port can be off or have its own address, and links work without the AMQP port', async (t) => {
    const site = await Site.open(t, { amqpPort: 'off', pulsarPort: '127.0.0.3:0', inMemory: true });
    const { httpUrl, pulsarUrl, urls } = site.server;
    assert.deepEqual(Object.keys(urls), ['pulsarUrl', 'httpUrl']);
    assert.match(pulsarUrl, /^pulsar:\/\/127\.0\.0\.3:/);
    assert.equal((await RawPulsar.open(t, pulsarUrl)).greeting.error, undefined);
    assert.equal(
      (await get(`${httpUrl}/lookup/v2/topic/persistent/public/default/t`)).body.brokerUrl,
      pulsarUrl,
    );
    const { status, body } = await get(`${httpUrl}/api/health/checks/protocol-listener/amqp`);
    assert.deepEqual([status, body.protocols], [503, ['pulsar', 'http']]);
    const value = { 'src-uri': 'amqp://', 'src-queue': 'a', 'dest-uri': 'amqp://', 'dest-queue': 'b' };
    await site.admin('PUT', '/api/parameters/shovel/%2F/s', { user: 'guest', body: { value } });
    await until(async () => (await get(`${httpUrl}/api/shovels`)).body[0]?.state === 'running');
  });

  test('turning a TLS port off makes no other port plain', async (t) => {
    const off = { amqpsPort: ' OFF ', pulsarPort: 'off', pulsarTlsPort: 0, httpPort: 'off' };
    const broker = await startBroker({ ...FILES, ...off });
    t.after(() => broker.close());
    const urls = Object.entries(broker).filter(([name]) => name.endsWith('Url'));
    assert.deepEqual(
      urls.map(([name, url]) => `${name} ${new URL(url).protocol}`),
      ['amqpUrl amqps:', 'amqpsUrl amqps:', 'pulsarUrl pulsar+ssl:', 'pulsarTlsUrl pulsar+ssl:'],
    );
  });

  test('wrong settings are refused by name', async () => {
    for (const amqpPort of ['5672:5672', '::1:5672', '[x]:1', 'localhost', 'localhost:65536', -1, 1.5, false])
      await assert.rejects(startBroker({ amqpPort }), /amqpPort must be a port/);
    for (const proxyProtocol of ['true', 'proxy.example', '10.0.0.0/33', '10.0.0.1:80', '10.0.0.0/', ' , '])
      await assert.rejects(startBroker({ proxyProtocol }), /proxyProtocol must be IP addresses/);
    await assert.rejects(startBroker({ pulsarTlsPort: 0 }), /--pulsar-tls-port needs --tls-cert/);
    await assert.rejects(startBroker({ tlsClientCa: FILES.tlsClientCa }), /--tls-client-ca needs --tls-cert/);
  });

  test("a node's advertisement suits a node of 0.1.0, whose own is understood", () => {
    const listeners = [
      { door: 'pulsar', isSecure: false, host: 'b', port: 6650 },
      { door: 'pulsar', isSecure: true, host: 'b', port: 6651 },
      { door: 'http', isSecure: true, host: 'c', port: 15671 },
    ];
    const advertisement = advertisementOf('a', listeners);
    assert.deepEqual(advertisement, { host: 'b', pulsar: 6650, http: 15671, listeners });
    assert.deepEqual(listenersIn(advertisement, []), listeners);
    assert.deepEqual(listenersIn({ host: 'old', pulsar: 1, http: 2 }, listeners), [
      { door: 'pulsar', isSecure: false, host: 'old', port: 1 },
      { door: 'http', isSecure: true, host: 'old', port: 2 },
    ]);
  });
});

describe('the PROXY header', () => {
  const direct = { peerHost: '127.0.0.1', peerPort: 1, host: '127.0.0.1', port: 2, isLoopback: true };
  const read = (header, from = direct, step = Infinity) => {
    const bytes = Buffer.concat([Buffer.from(header), Buffer.alloc(200, 'x')]);
    let length = 0;
    for (let more; (more = missingFromHeader(bytes.subarray(0, length))) > 0;) length += Math.min(step, more);
    const { peerHost, peerPort, isLoopback } = endsBehindProxy(bytes.subarray(0, length), from);
    assert.equal(length, header.length);
    return `${peerHost} ${peerPort} ${isLoopback}`;
  };

  test('is read to its end and no further, however it is split', () => {
    for (const [header, expected] of [
      [v1('203.0.113.7'), '203.0.113.7 40000 false'],
      [v1('203.0.113.77'), '203.0.113.77 40000 false'],
      [v1('127.0.0.1'), '127.0.0.1 40000 true'],
      ['PROXY TCP6 2001:DB8:0:0::07 ::1 5 6\r\n', '2001:db8::7 5 false'],
      ['PROXY TCP6 ::ffff:cb00:7107 ::1 5 6\r\n', '203.0.113.7 5 false'],
      ['PROXY UNKNOWN\r\n', '127.0.0.1 1 false'],
      [v2('2111', 'cb007107c00002019c401628'), '203.0.113.7 40000 false'],
      [V2_IPV6, '2001:db8::7 40000 false'],
      [v2('2000'), '127.0.0.1 1 false'],
      [v2('2011', '7f0000017f00000100050006'), '127.0.0.1 1 false'],
    ]) {
      for (const step of [1, 5, Infinity]) assert.equal(read(header, direct, step), expected);
    }
  });

  test("cannot make a client local from another machine's proxy", () => {
    assert.equal(read(v1('127.0.0.1'), { ...direct, isLoopback: false }), '127.0.0.1 40000 false');
  });

  test('is refused if malformed', () => {
    for (const [header, cause] of [
      ['AMQP\0\0\x09\x01', /does not begin/],
      ['PROXY ', /no end/],
      ['PROXY TCP4 1.2.3.4 1.2.3.4 1 2\n', /malformed/],
      ['PROXY TCP4 ::1 ::1 1 2\r\n', /malformed/],
      ['PROXY TCP4 1.2.3.4 1.2.3.4 1 65536\r\n', /malformed/],
      ['PROXY TCP4 01.2.3.4 1.2.3.4 1 2\r\n', /malformed/],
      [v2('3111'), /unknown version/],
      [v2('2121', '00'.repeat(12)), /too short/],
      [v2('2111', '00'.repeat(4081)), /larger than 4096/],
    ])
      assert.throws(() => read(header), cause);
  });
});

for (const threads of [1, 2]) {
  describe(`behind a proxy, with ${threads} threads`, () => {
    const opening = Site.open({ after }, { ...BOTH_KINDS, threads, proxyProtocol: ['::2', `${PROXY}/32`] });
    const dialAsProxy = (url) =>
      connect({ host: '127.0.0.1', port: portOf(url), localAddress: PROXY, noDelay: true }).on(
        'error',
        () => {},
      );

    /** The URL of a proxy for `url`. The end of the header shares a packet with the client's first bytes. */
    async function proxied(t, url, header) {
      const proxy = createServer((client) => {
        const upstream = dialAsProxy(url);
        t.after(() => void (client.destroy(), upstream.destroy()));
        upstream.write(header.subarray(0, 9));
        client
          .on('error', () => {})
          .once('data', (first) => {
            upstream.write(Buffer.concat([header.subarray(9), first]));
            client.pipe(upstream).pipe(client);
          });
      });
      await once(proxy.listen(0, '127.0.0.1'), 'listening');
      t.after(() => proxy.close());
      return url.replace(/\d+$/, proxy.address().port);
    }

    test('every port shows the true address, and keeps guest out', async (t) => {
      const site = await opening;
      const { amqpUrl, amqpsUrl, pulsarUrl, pulsarTlsUrl, httpUrl, httpsUrl } = site.server;
      const login = `${site.addUser('ann', { tags: ['monitoring'] })}:${passwordOf('ann')}`;
      for (const [url, header] of [
        [amqpUrl, v1('203.0.113.7')],
        [amqpsUrl, V2_IPV6],
      ]) {
        const near = await proxied(t, url, header);
        await assert.rejects(connectAmqp(t, near, TRUST), /ACCESS.REFUSED/);
        const channel = await (
          await connectAmqp(t, near.replace('guest:guest', login), TRUST)
        ).createConfirmChannel();
        await publish(channel, 'amq.direct', 'k', [Buffer.alloc(300_000)]);
      }
      for (const [url, header, tls] of [
        [pulsarUrl, V2_IPV6],
        [pulsarTlsUrl, v1('203.0.113.8'), TRUST],
      ]) {
        const near = await proxied(t, url, header);
        assert.match((await RawPulsar.open(t, near, {}, tls)).greeting.message, /refused/);
        await RawPulsar.open(t, near, basic('ann'), tls);
      }
      for (const url of [httpUrl, httpsUrl]) {
        const near = `${await proxied(t, url, v1('203.0.113.9'))}/api/connections`;
        assert.equal((await get(near)).status, 401);
        assert.deepEqual((await get(near, login)).body.map(({ name }) => name).sort(), [
          ...Array(2).fill('2001:db8::7:40000 -> 2001:db8::1:5672'),
          ...['203.0.113.7', '203.0.113.8'].map((host) => `${host}:40000 -> 192.0.2.1:5672`),
        ]);
      }
      assert.ok(site.log.some((line) => /203\.0\.113\.9.*refused a login/.test(line)));
      assert.equal((await get(`${await proxied(t, httpUrl, v1('127.0.0.1'))}/api/whoami`)).status, 200);
    });

    test("one client's failed logins do not hold back the proxy's other clients", async (t) => {
      const site = await opening;
      useCheapScrypt(t, nextTurn);
      const [guesser, other] = await Promise.all(
        ['203.0.113.20', '203.0.113.21'].map(
          async (each) => `${await proxied(t, site.server.httpUrl, v1(each))}/api/whoami`,
        ),
      );
      site.addUser('bob', { tags: ['management'] });
      const answers = await Promise.all(range(40, (guess) => get(guesser, `bob:${guess}`)));
      assert.ok(answers.some(({ status }) => status === 429));
      assert.equal((await get(other, `bob:${passwordOf('bob')}`)).status, 200);
    });

    test('a proxy must send the header, and nobody else may', async (t) => {
      const site = await opening;
      const { amqpUrl, httpUrl } = site.server;
      await once(dialAsProxy(amqpUrl).end().resume(), 'close');
      assert.ok(!site.log.some((line) => line.includes('proxy-protocol')));
      const bare = dialAsProxy(amqpUrl).resume();
      bare.write('AMQP\0\0\x09\x01');
      await until(() => bare.destroyed);
      assert.ok(site.log.some((line) => /127\.0\.0\.2.*does not begin with a PROXY header/.test(line)));
      const stranger = connect(portOf(httpUrl), '127.0.0.1');
      stranger.write(Buffer.concat([v1('203.0.113.7'), Buffer.from('GET /healthz HTTP/1.0\r\n\r\n')]));
      assert.match(await text(stranger), /^HTTP\/1.1 400/);
      await connectAmqp(t, amqpUrl);
    });

    test('a client that hangs up before it has said anything is let go at once', async () => {
      const { urls } = (await opening).server;
      for (const url of Object.values(urls)) {
        const socket = dialAsProxy(url).end(v2('2000')).resume();
        await until(() => socket.destroyed, 5000);
      }
    });

    test('a header that never ends does not hold up the stop', async () => {
      const { server } = await opening;
      const socket = dialAsProxy(server.httpsUrl).resume();
      await once(socket, 'connect');
      socket.write('PROXY TCP4');
      await nextTurn();
      void server.close();
      await until(() => socket.destroyed, 5000);
    });
  });
}
