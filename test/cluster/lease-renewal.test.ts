// Nodes that hear each other but cannot renew their leases. The cases wait out real leases, so they run side by side.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { type AddressInfo, connect as dial, createServer } from 'node:net';
import { describe, test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { useServers } from '../../scripts/cluster/cluster.js';
import { RENEWAL_LASTS_MS } from '../../src/cluster/membership/timing.ts';
import { startBroker } from '../../src/index.ts';
import { until } from '../support/amqp.ts';
import { startCluster, startNats } from '../support/cluster.ts';
import { temporaryDirectory } from '../support/serve.ts';
import { wayInto } from './api-scene.ts';

const PATIENCE_MS = 60_000;
const LONGEST_CUT_OFF_MS = 15_000;

/** A way to a NATS server that, while it `isLossy`, sends lease renewals to a subject that nobody hears. */
async function startProxy(t, { host, ports }) {
  const proxy = { isLossy: true, natsUrl: '' };
  const server = createServer({ noDelay: true }, (near) => {
    const far = dial({ host, port: ports.nats, noDelay: true });
    near.on('data', (bytes) => {
      const text = bytes.toString('latin1');
      far.write(proxy.isLossy ? text.replaceAll(/(PUB \S+)\.leases\./g, '$1.nobody.') : text, 'latin1');
    });
    near.on('error', () => {}).on('close', () => far.destroy());
    far.on('error', () => near.destroy()).pipe(near);
  });
  await once(server.listen(0, host).unref(), 'listening');
  t.after(() => void server.close());
  proxy.natsUrl = `nats://${host}:${(server.address() as AddressInfo).port}`;
  return proxy;
}

function linesOf({ node }): string[] {
  const lines = [];
  node.on('line', (line) => lines.push(line));
  return lines;
}

const logs = (lines, text) => until(() => lines.some((line) => line.includes(text)), PATIENCE_MS);

async function leaseRecordCount({ machines }): Promise<number> {
  const jsz = await (await fetch(`${machines[0].monitorUrl}/jsz?streams=true`)).json();
  return jsz.account_details[0].stream_detail.find(({ name }) => name.endsWith('_leases')).state.messages;
}

describe('leases in JetStream', { concurrency: true }, () => {
  test('a node that alone cannot renew does not join, and leaves if it has joined', async (t) => {
    const [a, b] = (await startNats(t)).machines;
    const proxy = await startProxy(t, b);
    const { api } = wayInto(a, t);
    const running = async () => (await api.get('/nodes')).filter((node) => node.running).length;
    const lines = linesOf(b);
    useServers(b, [proxy]);
    await a.node.start();
    const starting = b.node.start();
    await logs(lines, 'cannot renew the lease');
    assert.equal((await api.get('/nodes')).length, 1);
    proxy.isLossy = false;
    await starting;
    assert.equal(await running(), 2);

    proxy.isLossy = true;
    await logs(lines, 'joining the cluster afresh');
    await until(async () => (await running()) === 1, PATIENCE_MS);
  });

  test('most of the nodes keep their ports open while JetStream and another node are down', async (t) => {
    const [a, b, c] = (await startCluster(t)).machines;
    const lines = [a, b].map(linesOf);
    await Promise.all([b.nats.kill(), c.nats.kill(), c.node.kill()]);
    await sleep(RENEWAL_LASTS_MS + LONGEST_CUT_OFF_MS + 3000);
    for (const machine of [a, b])
      assert.equal((await wayInto(machine, t).request('/api/health/checks/virtual-hosts')).status, 503);
    assert.ok(!lines.flat().some((line) => line.includes('afresh')));
    await Promise.all([a.node.kill(), b.node.kill()]);
  });

  test('a copy of a data directory waits out the lease of the original, whose record is then deleted', async (t) => {
    const cluster = await startNats(t);
    const [a] = cluster.machines;
    const settings = {
      nats: cluster.natsUrls,
      natsMonitor: cluster.monitorUrls,
      dataDir: temporaryDirectory(),
    };
    await a.node.start();
    a.node.freeze();
    const frozenAt = performance.now();
    cpSync(a.dataDir, settings.dataDir, { recursive: true, filter: (path) => !/lock[^/]*$/.test(path) });
    const copy = await startBroker({ ...settings, node: 'a' });
    try {
      assert.ok(performance.now() - frozenAt > RENEWAL_LASTS_MS);
      await until(async () => (await leaseRecordCount(cluster)) === 1);
    } finally {
      await Promise.all([copy.close(), a.node.kill()]);
    }
  });
});
