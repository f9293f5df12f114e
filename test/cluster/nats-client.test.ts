import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { resolve } from 'node:path';
import { test } from 'node:test';
import { connect } from '@nats-io/transport-node';
import { Cluster } from '../../scripts/cluster/cluster.js';
import { encodeRecord } from '../../src/cluster/jetstream/record.ts';
import { ReplicaReader } from '../../src/cluster/jetstream/replica-reader.ts';
import { range } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { connectAsNode, jetStreamOn } from '../support/jetstream.ts';

const RECORD_BYTES = 500_000;
const RECORDS = 8;

test('reads', async (t) => {
  const { machines } = await startNats(t);
  const connection = await connect({ servers: machines[0].natsUrl });
  t.after(() => connection.close());
  const jetStream = await jetStreamOn(connection);
  const pieces = [{ bytes: randomBytes(RECORD_BYTES), endsChunk: true }];
  await jetStream.create('read');
  for (let last = 0; last < RECORDS; last++)
    await jetStream.appendAfter(
      'read',
      last,
      encodeRecord({ level: 1, epoch: 1, opens: true, closes: true, pieces }),
    );
  const reader = new ReplicaReader(connection, jetStream.recordBytes);

  await t.test('that are made at once are each answered once', async () => {
    const before = connection.stats();
    const reads = await Promise.all(range(40, () => reader.read('read', 1, RECORDS)));
    const readBytes = reads.flat().length * RECORD_BYTES;
    assert.ok(reads.every((records) => records.length > 0));
    assert.ok(connection.stats().inBytes - before.inBytes < 1.25 * readBytes);
  });

  await t.test('get past a frozen replica', async () => {
    machines[1].nats.freeze();
    const reads = await Promise.all(range(30, () => reader.read('read', 1, 1)));
    // NATS picks a replica at random, so a read may meet the frozen one at every try. It then falls to the leader.
    assert.ok(reads.filter((records) => records.length === 1).length >= 27);
  });
});

test("a server's certificate is checked against the name or the IP address by which it is given", async (t) => {
  for (const [kind, right, wrong] of [
    ['ip', '127.0.0.1', 'localhost'],
    ['name', 'localhost', '127.0.0.1'],
  ]) {
    const natsCa = resolve(`test/access/test-only-${kind}-cert.pem`);
    const tls = { cert_file: natsCa, key_file: resolve('test/access/test-only-key.pem') };
    const cluster = await Cluster.prepare({ natsSettings: { tls } });
    t.after(() => cluster.stop());
    const [{ nats, ports }] = cluster.machines;
    await nats.start();
    const connectTo = (host) => connectAsNode({ nats: [`tls://${host}:${ports.nats}`], natsCa });
    await (await connectTo(right)).close();
    await assert.rejects(connectTo(wrong), /does not match certificate/);
  }
});
