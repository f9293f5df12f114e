// One node on three NATS servers, in real time, since a lease does not survive a leap of the clock.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { jetstream, jetstreamManager } from '@nats-io/jetstream';
import { connect } from '@nats-io/transport-node';
import { startNats } from '../../support/cluster.ts';
import { exhaustAll, realSite } from './all-jobs.ts';

const LIMIT = 64 << 20;

const siteOn = (t, { natsUrls, monitorUrls }) =>
  realSite(t, { nats: natsUrls, natsMonitor: monitorUrls, node: 'a' });

const WRITE_TO_NATS = [
  'expiry',
  'dead-lettering',
  'a length limit',
  'delayed messages',
  'a shovel',
  'a commit',
];

test('NATS is gone', async (t) => {
  const cluster = await startNats(t);
  await exhaustAll(siteOn(t, cluster), {
    says: /lost a NATS server/,
    holdsUp: [...WRITE_TO_NATS, 'a replay', 'a large import', 'a backup', 'erasing'],
    begin: () => Promise.all(cluster.machines.map(({ nats }) => nats.kill())),
    end: () => cluster.startNats(),
  });
});

test('another user has filled NATS', async (t) => {
  const cluster = await startNats(t, { jetstreamSettings: { max_file_store: LIMIT } });
  const nats = await connect({ servers: cluster.natsUrls });
  t.after(() => nats.close());
  const { streams } = await jetstreamManager(nats);
  const site = siteOn(t, cluster);
  await exhaustAll(site, {
    says: /low on space in NATS|waiting for room/,
    holdsUp: ['dead-lettering', 'delayed messages', 'a shovel', 'a replay'],
    async begin() {
      await streams.add({ name: 'other', num_replicas: 3 });
      const fill = async (bytes) => {
        for (let sent = 0; sent < 2 * LIMIT; sent += bytes)
          await jetstream(nats).publish('other', Buffer.alloc(bytes));
      };
      await assert.rejects(fill(512 << 10));
      await site.until(() => site.broker.alarms.reason);
    },
    end: () => site.until(() => streams.delete('other').catch(({ name }) => name === 'StreamNotFoundError')),
  });
});
