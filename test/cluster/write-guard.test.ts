// The moment between a NATS server's return and the poll that would show it.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';
import { NatsWatch } from '../../src/cluster/jetstream/nats-watch.ts';
import { SILENT } from '../../src/support/logger.ts';
import { until } from '../support/amqp.ts';
import { startNats } from '../support/cluster.ts';
import { connectAsNode, jetStreamOn, newWaiters } from '../support/jetstream.ts';

const PATIENCE_MS = 30_000;

/** A server's monitoring port that never tells of the server's peers, as during an election. */
async function hidePeers(t, { host, monitorUrl }): Promise<string> {
  const read = async (path) => {
    const body = await (await fetch(monitorUrl + path)).json();
    for (const peer of body.meta_cluster?.replicas ?? []) peer.active = 0;
    return JSON.stringify(body);
  };
  const server = createServer((request, response) => {
    read(request.url).then(
      (text) => response.end(text),
      () => response.destroy(),
    );
  });
  await once(server.listen(0, host).unref(), 'listening');
  t.after(() => void server.close());
  return `http://${host}:${(server.address() as AddressInfo).port}`;
}

test('an append is not acknowledged while a server that is thought down is back unverified', async (t) => {
  const [waiters, warnings] = [newWaiters(), []];
  t.after(() => waiters.end(new Error('the test is over')));
  const [a, b, c] = (await startNats(t)).machines;
  const logger = { ...SILENT, warn: ({ cause }) => warnings.push(cause) };
  const connection = await connectAsNode({ nats: [a.natsUrl] }, waiters, logger);
  t.after(() => connection.close());
  const monitorUrls = [await hidePeers(t, a), await hidePeers(t, b), c.monitorUrl];
  const watch = await NatsWatch.open({
    cluster: 'test',
    connection,
    monitorUrls,
    space: { freeBytes: Infinity },
    waiters,
    logger,
  });
  const jetStream = await jetStreamOn(connection, watch, waiters);
  await jetStream.create('test_guard');

  await c.nats.stop();
  await until(() => watch.replication.servers.some(({ isRunning }) => !isRunning), PATIENCE_MS);
  assert.equal(await jetStream.appendAfter('test_guard', 0, Buffer.from('one down')), 'stored');

  const file = join(c.folder, 'nats.conf');
  writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), http: undefined }));
  await c.nats.start();
  const isRouted = async () =>
    (await (await fetch(`${a.monitorUrl}/routez`)).text()).includes('"remote_name": "c"');
  await until(isRouted, PATIENCE_MS);
  let outcome;
  const appending = jetStream
    .appendAfter('test_guard', 1, Buffer.from('back'))
    .then((given) => (outcome = given));
  await until(() => outcome ?? warnings.includes("server 'c' has come back"), PATIENCE_MS);
  assert.equal(outcome, undefined);
  await c.nats.stop();
  assert.equal(await appending, 'stored');
});
