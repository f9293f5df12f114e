// The broker's background jobs. Each has queues of its own, so they can share a broker.
// - `prepare` gives the job something to work on. `arm` follows every job's `prepare`, and sets a deadline.
// - `start` sets the job off during the shortage, unless its deadline does. If `start` fails, it is repeated afterwards.
// - `isDone` must not wake the job. Without it, the job is done when `start` has succeeded.
// - A job that `isAlone` would not be worth doing beside the other jobs' messages.
// - `verify` checks that nothing was lost, before and after a restart.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { get } from 'node:http';
import { buffer } from 'node:stream/consumers';
import { extract } from 'tar-stream';
import { DATA, newDisk, payloads, startRig } from '../faults/rig.ts';
import { publish, range } from '../support/amqp.ts';
import { RawMqtt } from '../support/raw-mqtt.ts';
import { entryOf } from '../support/raw-pulsar.ts';
import { bodiesOf, COUNT } from './site.ts';

const DAY_MS = 86_400_000;
const deadLettersTo = (queue) => ({ 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': queue });
const ageOf = (ms) => `${ms / 1000}s`;
const isEmpty = (log) => log.start === log.end;
const segmentsOf = (log) => log.index.parts.map(({ segment }) => segment);
const isSaved = (log) => !log.store.manifest.hasUnsaved;

/** A job that takes the messages of `from` to the queue `to`, each once. */
const move = (from, to, job) => ({
  ...job,
  async prepare(site) {
    await site.declare(to, 'quorum');
    await job.prepare?.(site);
  },
  isDone: (site) => site.durably(to, ({ end }) => end >= COUNT),
  async verify(site) {
    const found = payloads(await site.rig.browse(to));
    // A move between journals, or over a link, may repeat a message.
    const mayRepeat = job.mayRepeat || site.broker.cluster.isShared;
    assert.deepEqual(mayRepeat ? [...new Set(found)] : found, bodiesOf(from));
  },
});

function shovel(from, type, to, more) {
  const ends = { 'src-uri': 'amqp://', 'src-queue': from, 'dest-uri': 'amqp://', 'dest-queue': to };
  return move(from, to, {
    mayRepeat: true,
    async prepare(site) {
      await site.fill(from, type);
      if (type === 'stream') await site.archive(from);
    },
    start: (site) =>
      site.http('PUT', `parameters/shovel/%2F/${from}`, {
        value: { ...ends, 'reconnect-delay': 1, ...more },
      }),
  });
}

/** Publishes to the queues in turn, so that their messages share blocks. */
async function interleave(site, queues, index) {
  for (const queue of queues) await publish(site.channel, '', queue, [bodiesOf(queue)[index]]);
}

async function transactionOf(site, topic, timeoutMs) {
  const client = await site.rig.pulsar();
  const [producer, transaction] = [await client.producer(topic), await client.transaction(timeoutMs)];
  for (const body of bodiesOf(topic)) await transaction.send(producer, entryOf(body));
  return { client, id: transaction.id };
}

/** Unpacks a backup onto a simulated disk. */
async function backUp({ rig }) {
  const request = get(`${rig.httpUrl}/api/keyway/backup`, { auth: 'guest:guest' });
  const [response] = await once(request, 'response');
  const bytes = await buffer(response);
  assert.equal(response.statusCode, 200, String(bytes));
  const [disk, entries] = [newDisk(1), extract()];
  entries.end(bytes);
  for await (const entry of entries) disk.put(`${DATA}/${entry.header.name}`, await buffer(entry));
  return disk;
}

export const JOBS = {
  checkpoint: () => {
    let before;
    return {
      prepare: (site) => site.fill('purged', 'quorum'),
      start(site) {
        before = site.logOf('purged').store.blocks.table.end;
        // What the purge frees may not be worth a checkpoint beside other jobs' messages.
        site.sizes.checkpointEveryBytes = -Infinity;
        return site.http('DELETE', 'queues/%2F/purged/contents');
      },
      isDone(site) {
        const { store } = site.logOf('purged');
        const isDone =
          store.latestCheckpoint?.endBlock >= before &&
          store.journal.checkpoint?.from === store.latestCheckpoint.from;
        if (isDone) site.sizes.checkpointEveryBytes = 8192;
        return isDone && isEmpty(site.logOf('purged'));
      },
      verify: (site) => site.assertHas('purged', []),
    };
  },

  sealing: () => ({
    arm: (site) => site.fill('cold', 'quorum'),
    start(site) {
      site.sizes.coldAfterMs = 0;
      site.broker.storage.reclaimSoon();
    },
    isDone: (site) => site.durably('cold', (log) => log.index.parts.length > 0 && isSaved(log)),
    verify: (site) => site.assertHas('cold', bodiesOf('cold')),
  }),

  'freeing dead bytes': () => {
    const queues = ['kept', 'dead-1', 'dead-2'];
    let before;
    return {
      isAlone: true,
      async prepare(site) {
        for (const queue of queues) await site.declare(queue, 'classic');
        for (const index of range(COUNT)) await interleave(site, queues, index);
        await site.erase();
      },
      async start(site) {
        before ??= segmentsOf(site.logOf('kept')).map(({ name }) => name);
        await Promise.all(queues.slice(1).map((queue) => site.http('DELETE', `queues/%2F/${queue}`)));
      },
      isDone: (site) =>
        site.durably(
          'kept',
          (log) => segmentsOf(log).some(({ name }) => !before.includes(name)) && isSaved(log),
        ),
      verify: (site) => site.assertHas('kept', bodiesOf('kept')),
    };
  },

  merging: () => {
    const queues = ['merged-1', 'merged-2'];
    return {
      async prepare(site) {
        for (const queue of queues) await site.declare(queue, 'classic');
        for (const index of range(COUNT)) {
          await interleave(site, queues, index);
          await site.erase();
        }
      },
      start(site) {
        site.sizes.mostParts = COUNT;
        site.broker.storage.reclaimSoon();
      },
      // Once one queue's parts are merged, the other's are not worth it.
      isDone: (site) =>
        queues.some((queue) => site.durably(queue, (log) => log.index.parts.length < COUNT && isSaved(log))),
      verify: (site) => Promise.all(queues.map((queue) => site.assertHas(queue, bodiesOf(queue)))),
    };
  },

  erasing: () => ({
    async arm(site) {
      await site.fill('beside', 'quorum');
      await site.fill('secret', 'quorum');
      await site.channel.purgeQueue('secret');
    },
    start: (site) => site.erase(),
    async verify(site) {
      assert.ok(!(await site.contents()).some((bytes) => bytes.includes('<secret ')));
      await site.assertHas('beside', bodiesOf('beside'));
    },
  }),

  uploading: () => ({
    arm: (site) => site.fill('uploaded', 'stream', { 'x-local-max-age': ageOf(site.delayMs) }),
    isDone: (site) => site.isArchived('uploaded'),
    verify: (site) => site.assertHas('uploaded', bodiesOf('uploaded')),
  }),

  fetching: () =>
    shovel('history', 'stream', 'fetched', { 'src-consumer-args': { 'x-stream-offset': 'first' } }),

  'deleting objects': () => {
    let keys;
    return {
      async prepare(site) {
        await site.fill('deleted', 'stream');
        await site.archive('deleted');
        keys = segmentsOf(site.logOf('deleted')).map(({ archiveKey }) => archiveKey);
      },
      start: (site) => site.http('DELETE', 'queues/%2F/deleted'),
      isDone: async (site) => !(await site.keys()).some((key) => keys.includes(key)),
      verify: async (site) => assert.equal(await site.rig.browse('deleted'), undefined),
    };
  },

  compaction: () => ({
    async prepare(site) {
      await site.declare('compacted', 'stream');
      await site.channel.bindQueue('compacted', 'amq.direct', 'key');
      await publish(site.channel, 'amq.direct', 'key', bodiesOf('compacted'));
      await site.archive('compacted');
    },
    start: (site) => site.setPolicy('compacted', { compact: true }),
    isDone: (site) => site.durably('compacted', ({ start }) => start === COUNT - 1),
    verify: (site) => site.assertHas('compacted', bodiesOf('compacted').slice(-1)),
  }),

  retention: () => ({
    async prepare(site) {
      await site.fill('trimmed', 'stream');
      await site.archive('trimmed');
    },
    start: (site) => site.setPolicy('trimmed', { 'max-length-bytes': 3000 }),
    isDone: (site) => site.durably('trimmed', ({ start }) => start === COUNT - 3),
    verify: (site) => site.assertHas('trimmed', bodiesOf('trimmed').slice(-3)),
  }),

  expiry: () => ({
    arm: (site) => site.fill('expiring', 'quorum', { 'x-message-ttl': site.delayMs }),
    isDone: (site) => site.durably('expiring', isEmpty),
    verify: (site) => site.assertHas('expiring', []),
  }),

  'dead-lettering': () =>
    move('dying', 'dead letters', {
      arm: (site) =>
        site.fill('dying', 'quorum', { 'x-message-ttl': site.delayMs, ...deadLettersTo('dead letters') }),
    }),

  'a length limit': () =>
    move('limited', 'overflow', {
      prepare: (site) => site.fill('limited', 'quorum', deadLettersTo('overflow')),
      start: (site) => site.setPolicy('limited', { 'max-length': 0 }),
    }),

  'delayed messages': () =>
    move('later', 'due', {
      async arm({ channel, delayMs }) {
        await channel.assertExchange('later', 'x-delayed-message', {
          arguments: { 'x-delayed-type': 'fanout' },
        });
        await channel.bindQueue('due', 'later', '');
        await publish(channel, 'later', '', bodiesOf('later'), { headers: { 'x-delay': delayMs } });
      },
    }),

  // Other held messages are evicted from a low disk.
  'a replay': () => ({
    async prepare(site) {
      await site.fill('poison', 'quorum');
      const channel = await site.rig.channel();
      await channel.consume('poison', (message) => channel.reject(message, true));
      await site.until(() => site.durably('poison', isEmpty));
      await channel.close();
    },
    start: (site) => site.http('POST', 'keyway/held/%2F/replay', { reason: 'poison' }),
    async verify(site) {
      const found = payloads(await site.rig.browse('poison'));
      assert.deepEqual(site.broker.cluster.isShared ? new Set(found).size : found.length, COUNT);
      assert.deepEqual(await site.rig.held('reason=poison'), []);
    },
  }),

  'a large import': () => {
    const binding = { vhost: '/', source: 'amq.direct', destination: 'imported', destination_type: 'queue' };
    const bindings = range(2001, (index) => ({ ...binding, routing_key: String(index), arguments: {} }));
    return {
      prepare: (site) => site.declare('imported', 'quorum'),
      start: (site) => site.http('POST', 'definitions', { bindings }),
      verify: (site) => assert.equal(site.vhost.queues.get('imported').incoming.size, bindings.length),
    };
  },

  'a backup': () => {
    let disk;
    return {
      async prepare(site) {
        await site.fill('saved', 'quorum');
        await site.erase();
      },
      start: async (site) => void (disk = await backUp(site)),
      async verify(site) {
        if (disk === undefined) return;
        const restored = await startRig(site.t, { disk });
        assert.deepEqual(payloads(await restored.browse('saved')), bodiesOf('saved'));
        await restored.stop();
        disk = undefined;
      },
    };
  },

  'a shovel': () => shovel('shovelled', 'quorum', 'arrived'),

  'a commit': () => {
    let client, id;
    return {
      arm: async (site) => void ({ client, id } = await transactionOf(site, 'committed', DAY_MS)),
      // The client's own `commit` would not wait for as long as a shortage may last.
      async start(site) {
        if (client.isClosed) client = await site.rig.pulsar();
        client.send('endTransaction', { ...id, aborts: false, requestId: 1000 });
        const find = () => client.inbox.findIndex(({ requestId }) => requestId?.toNumber() === 1000);
        await site.until(() => client.isClosed || find() >= 0);
        assert.ok(find() >= 0, 'the connection has closed');
        assert.equal(client.inbox.splice(find(), 1)[0].error, undefined);
      },
      isDone: (site) => site.durably('committed', ({ end }) => end >= COUNT),
      verify: (site) => site.assertHas('committed', bodiesOf('committed')),
    };
  },

  "a transaction's timeout": () => {
    let id;
    return {
      async arm(site) {
        await transactionOf(site, 'aborted', site.delayMs);
        ({ id } = (await site.http('GET', 'keyway/transactions')).at(-1));
      },
      isDone: (site) =>
        [...site.broker.storage.stores].some(
          ({ logs, commit }) =>
            logs.get(0)?.note(`\x01transaction ${id}`)?.includes('"aborted"') && commit.isIdle,
        ),
      verify: (site) => site.assertHas('aborted', []),
    };
  },

  "an MQTT session's expiry": () => ({
    async arm(site) {
      const seconds = site.delayMs / 1000;
      await site.declare('wills', 'quorum');
      await site.channel.bindQueue('wills', 'amq.topic', 'will');
      const client = await RawMqtt.open(site.t, site.rig.server.mqttUrl, 'sensor', {
        clean: false,
        properties: { sessionExpiryInterval: seconds },
        will: { topic: 'will', payload: 'gone', qos: 1, properties: { willDelayInterval: 2 * seconds } },
      });
      await client.subscribe('commands');
      await client.drop();
    },
    isDone: (site) => site.durably('wills', ({ end }) => end > 0),
    async verify(site) {
      assert.deepEqual(new Set(payloads(await site.rig.browse('wills'))), new Set(['gone']));
      await site.until(async () => (await site.http('GET', 'mqtt/sessions')).length === 0);
    },
  }),

  'the audit trail': () => {
    const trailOf = (site) => site.broker.storage.store('audit');
    let before;
    return {
      start(site) {
        before ??= trailOf(site).log(1).end;
        return site.http('PUT', 'vhosts/audited');
      },
      isDone: (site) => site.broker.cluster.isShared || trailOf(site).log(1).durableEnd > before,
      verify: (site) =>
        site.until(async () =>
          JSON.stringify(await site.http('GET', 'keyway/audit?action=vhost')).includes('audited'),
        ),
    };
  },
};
