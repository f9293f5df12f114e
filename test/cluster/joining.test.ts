import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join, resolve } from 'node:path';
import { after, test } from 'node:test';
import { Cluster } from '../../scripts/cluster/cluster.js';
import { LeaseRecords } from '../../src/cluster/jetstream/lease-records.ts';
import { startBroker } from '../../src/index.ts';
import { bodies, connect, drain, openChannel, publish, uniqueName, until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { natsOperator } from '../support/nats-operator.ts';
import { keyway, refusal, temporaryDirectory } from '../support/serve.ts';

const QUORUM = { arguments: { 'x-queue-type': 'quorum' } };
const { natsUrls, monitorUrls } = await startNats({ after });

/** The settings of a node with a directory of its own, in a cluster of its own. */
const newNode = (more) => ({
  nats: natsUrls,
  natsMonitor: monitorUrls,
  cluster: uniqueName().replace('.', '-'),
  node: 'a',
  dataDir: temporaryDirectory(),
  ...more,
});

async function using(t, settings, work = async () => {}) {
  const broker = await startBroker(settings);
  try {
    return await work(await openChannel(await connect(t, broker.amqpUrl)));
  } finally {
    await broker.close();
  }
}

async function storesAndReturns(t, settings) {
  await using(t, settings, async (channel) => {
    await channel.assertQueue('orders', QUORUM);
    await publish(channel, '', 'orders', ['one']);
  });
  assert.deepEqual(bodies(await using(t, settings, (channel) => drain(channel, 'orders'))), ['one']);
}

test('a server that does not sync every write is refused, with the setting to change', async (t) => {
  const lazy = await startNats(t, { jetstreamSettings: { sync_interval: '2m' } });
  const settings = newNode({ nats: lazy.natsUrls, natsMonitor: lazy.monitorUrls });
  await assert.rejects(startBroker(settings), /before it has synced them: .*sync_interval: always/);
});

test('a server that is too old is refused', async (t) => {
  const old = createServer((socket) => {
    socket.write(`INFO ${JSON.stringify({ version: '2.9.10', jetstream: true, max_payload: 1 << 20 })}\r\n`);
    socket
      .on('data', (bytes) => String(bytes).includes('PING') && socket.write('PONG\r\n'))
      .on('error', () => {});
  });
  await once(old.listen(0, '127.0.0.1'), 'listening');
  t.after(() => old.close());
  const nats = [...natsUrls, `127.0.0.1:${old.address().port}`];
  await assert.rejects(
    startBroker(newNode({ nats })),
    /is version 2\.9\.10.*upgrade it to 2\.15\.1 or later/,
  );
});

test('a node waits for NATS, and can be stopped meanwhile', async (t) => {
  const late = await Cluster.prepare();
  t.after(() => late.stop());
  const [patient, stopped] = ['a', 'b'].map((node) =>
    keyway(t, [
      'serve',
      '--nats',
      late.natsUrls.join(),
      '--nats-monitor',
      late.monitorUrls.join(),
      '--node',
      node,
      '--data-dir',
      temporaryDirectory(),
    ]),
  );
  await until(() => [patient, stopped].every(({ stdout }) => stdout.includes('waiting for NATS')), 30_000);
  assert.equal(await stopped.stop('SIGTERM'), 0, stopped.stderr);
  await late.startNats();
  await until(() => patient.stdout.includes('"ready"'), 60_000);
  assert.equal(await patient.stop('SIGTERM'), 0, patient.stderr);
});

test('NATS is reached with a password, over TLS and with a certificate', async (t) => {
  const [cert, key] = ['cert', 'key'].map((name) => resolve(`test/access/test-only-${name}.pem`));
  const secure = await startNats(t, {
    natsSettings: {
      authorization: { user: 'keyway', password: 'p@ss/word' },
      tls: { cert_file: cert, key_file: key, ca_file: cert, verify: true },
    },
  });
  const urls = (password) =>
    secure.natsUrls.map((url) => url.replace('nats://', `tls://keyway:${password}@`));
  const files = { natsCa: cert, natsCert: cert, natsKey: key, natsMonitor: secure.monitorUrls };
  const right = urls(encodeURIComponent('p@ss/word'));
  await storesAndReturns(t, newNode({ ...files, nats: right }));
  await assert.rejects(startBroker(newNode({ ...files, nats: urls('wrong') })), ({ message }) => {
    assert.match(message, /cannot connect to NATS .*Authorization Violation/);
    return !message.includes('wrong');
  });
  await assert.rejects(startBroker(newNode({ ...files, nats: right, natsCa: undefined })), /certificate/);
});

test('NATS is reached with a credentials file, whose user needs only the subjects that the docs name', async (t) => {
  const { natsSettings, credentials } = natsOperator(['shop.>', '$JS.API.>', '_INBOX.>']);
  const { natsUrls: nats, monitorUrls: natsMonitor } = await startNats(t, { natsSettings });
  const natsCreds = join(temporaryDirectory(), 'user.creds');
  const settings = newNode({ cluster: 'shop', nats, natsMonitor, natsCreds });
  writeFileSync(natsCreds, `\uFEFF${credentials.replaceAll('\n', '\r\n')}`);
  await storesAndReturns(t, settings);
  const other = newNode({ cluster: 'bank', nats, natsMonitor, natsCreds });
  await assert.rejects(startBroker(other), /NATS does not let this user .*"bank\./);

  writeFileSync(natsCreds, natsOperator(['>']).credentials);
  await assert.rejects(startBroker(settings), /cannot connect to NATS .*Authorization Violation/);
  writeFileSync(natsCreds, 'user: keyway');
  await assert.rejects(startBroker(settings), /--nats-creds .*user\.creds is not a credentials file/);
});

test('a data directory is used only by the broker whose it is', async (t) => {
  const alone = temporaryDirectory();
  await using(t, { dataDir: alone });
  await assert.rejects(
    startBroker(newNode({ dataDir: alone })),
    /a broker on its own.*keyway migrate --from/,
  );

  const settings = newNode();
  await storesAndReturns(t, settings);
  const { dataDir } = settings;
  await assert.rejects(startBroker({ dataDir }), /a node of a cluster: start it with --nats/);
  await assert.rejects(startBroker({ ...settings, node: 'b' }), /that of node 'a', not of 'b'/);
  await assert.rejects(startBroker(newNode({ dataDir })), /NATS has lost the JetStream stream/);
  const other = newNode();
  await using(t, other);
  await assert.rejects(startBroker({ ...other, dataDir }), /a node of another cluster/);
});

test('a node may come back with an empty directory only if that hides no queue', async (t) => {
  const settings = newNode();
  await using(t, settings, async (channel) => {
    await channel.assertQueue('orders', QUORUM);
    await publish(channel, '', 'orders', ['one']);
  });
  await using(t, { ...settings, dataDir: temporaryDirectory() }, async (channel) => {
    assert.deepEqual(bodies(await drain(channel, 'orders')), ['one']);
    await channel.assertQueue('classic');
  });
  const [asks, deletes] = ['ask', 'delete'].map(
    (method) => t.mock.method(LeaseRecords.prototype, method).mock,
  );
  await assert.rejects(
    startBroker(settings),
    /keeps 1 classic queue in a data directory that is not this one/,
  );
  // The refused run had a lease already, and is the only one that knows of its record.
  assert.deepEqual(deletes.calls.at(-1)?.arguments, [asks.calls[0].arguments[0].run]);
});

test('two nodes cannot have one name', async (t) => {
  const settings = newNode();
  await using(t, settings, async (channel) => {
    await assert.rejects(
      startBroker({ ...settings, dataDir: temporaryDirectory() }),
      /named 'a' is already running/,
    );
    await channel.assertQueue('unharmed', QUORUM);
  });
});

test('half a cluster configuration is refused', async (t) => {
  assert.match(await refusal(t, 2, ['--nats', natsUrls[0]]), /--nats needs --node/);
  assert.match(await refusal(t, 2, ['--nats', natsUrls[0], '--node', 'a']), /--nats needs --nats-monitor/);
  assert.match(await refusal(t, 2, ['--node', 'a']), /need --nats/);
  assert.match(await refusal(t, 2, ['--nats-key', 'key.pem']), /need --nats/);
  assert.doesNotMatch(await refusal(t, 2, ['--node', 'a', '--nats', 'amqp://user:secret@host']), /secret/);
});
