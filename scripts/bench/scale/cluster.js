// A cluster of three machines on loopback: many idle streams, and a takeover of long backlogs.
import { tableOf } from '../../../dist/message/field-table.js';
import { BODY_FRAME } from '../../../dist/protocols/amqp091/codec/frames.js';
import { times } from '../../../dist/tools/bench/harness.js';
import { Cluster } from '../../cluster/cluster.js';
import { cpuSecondsOf } from '../usage.js';
import { MILLION } from './load.js';

const STREAMS = 10_000;
const PARTITIONS_PER_TOPIC = 100;
const CONSUMERS_PER_CHANNEL = 100;
const SETTLING_MS = 10_000;
const IDLE_MS = 30_000;
const BACKLOG = 10 * MILLION;
const SMALL_BODY_SIZE = 16;
const KEYS = times(100, (index) => String(100 + index));
const QUEUE_ARGUMENTS = {
  quorum: { 'x-queue-type': 'quorum' },
  'key-shared': { 'x-queue-type': 'quorum', 'x-dispatch': 'key-shared' },
  fair: { 'x-queue-type': 'quorum', 'x-dispatch': 'fair' },
  stream: { 'x-queue-type': 'stream' },
};

/** Like `startKeyway`. Clients use the first machine. */
export async function startCluster() {
  const cluster = await Cluster.prepare();
  for (const { node } of cluster.machines)
    node.on('line', (line) => line.includes('"level":"error"') && console.error(line));
  await cluster.start().catch((error) => cluster.stop().then(() => Promise.reject(error)));
  const [{ amqpUrl, httpUrl, dataDir, node }] = cluster.machines;
  return { amqpUrl, httpUrl, dataDir, pid: node.pid, cluster, stop: () => cluster.stop() };
}

/** Half are streams with an age limit, and half are partitions with a subscription. Each has a message. */
export async function idleStreams(load, { scale }) {
  const half = Math.ceil((scale * STREAMS) / 2 / PARTITIONS_PER_TOPIC) * PARTITIONS_PER_TOPIC;
  const figures = await idleShares(load, 'no stream');
  const streams = times(half, (index) => `stream-${index}`);
  const topics = times(half / PARTITIONS_PER_TOPIC, (index) => `topic-${index}`);
  const names = [
    ...streams,
    ...topics.flatMap((topic) => times(PARTITIONS_PER_TOPIC, (index) => `${topic}-partition-${index}`)),
  ];
  const streamArguments = { 'x-queue-type': 'stream', 'x-max-age': '7D' };
  await load.request('POST', '/api/definitions', {
    queues: streams.map((name) => ({ vhost: '/', name, durable: true, arguments: streamArguments })),
  });
  for (const topic of topics) {
    const path = `/admin/v2/persistent/public/default/${topic}`;
    await load.request('PUT', `${path}/partitions`, PARTITIONS_PER_TOPIC);
    await load.request('PUT', `${path}/subscription/waiting`);
  }
  // With no retention, a message goes as soon as it is acked.
  await load.request('POST', '/admin/v2/namespaces/public/default/retention', {
    retentionTimeInMinutes: 0,
    retentionSizeInMB: 0,
  });
  await load.request('POST', '/api/definitions', {
    bindings: names.map((destination) => ({
      vhost: '/',
      source: 'amq.fanout',
      destination,
      destination_type: 'queue',
      routing_key: '',
    })),
  });
  await (await load.harness(1)).publish({ exchange: 'amq.fanout', keys: [''] });
  const count = names.length.toLocaleString('en-US');
  figures.push(...(await idleShares(load, `${count} streams and partitions`)));

  const client = await load.connect();
  for (let first = 0; first < names.length; first += CONSUMERS_PER_CHANNEL) {
    const channel = await client.openChannel();
    await channel.call('basic.qos', { prefetchCount: 1 });
    const queues = names.slice(first, first + CONSUMERS_PER_CHANNEL);
    await Promise.all(queues.map((queue) => channel.call('basic.consume', { queue })));
  }
  figures.push(...(await idleShares(load, 'a consumer on each, all through one node')));
  return [...figures, { title: "that node's memory", value: load.residentMb, unit: 'MB' }];
}

async function idleShares(load, state) {
  const { machines } = load.keyway.cluster;
  const read = (kind) => machines.map((machine) => cpuSecondsOf(machine[kind].pid));
  await load.sleep(SETTLING_MS);
  const before = { node: read('node'), nats: read('nats') };
  await load.sleep(IDLE_MS);
  return Object.entries({ node: 'node', nats: 'NATS server' }).map(([kind, name]) => {
    const seconds = Math.max(...read(kind).map((used, index) => used - before[kind][index]));
    return {
      title: `busiest ${name}, ${state}`,
      value: (100_000 * seconds) / IDLE_MS,
      unit: '% of a core',
      atMost: 10,
    };
  });
}

/** Kills the node that has the queues, first while they are empty and then straight after they have filled. */
export async function takeover(load, { scale }) {
  const count = Math.round(scale * BACKLOG);
  const channel = await load.channel();
  for (const [queue, all] of Object.entries(QUEUE_ARGUMENTS)) {
    const table = tableOf({ ...all, 'x-queue-leader-locator': 'client-local' });
    await channel.call('queue.declare', { queue, durable: true, arguments: table });
    await channel.call('queue.bind', { queue, exchange: 'amq.fanout' });
  }
  const publish = async (total) =>
    (await load.harness(total, { size: SMALL_BODY_SIZE })).publish({ exchange: 'amq.fanout', keys: KEYS });
  const [a, b, c] = load.keyway.cluster.machines;
  const survivorsCpuMs = () => 1000 * (cpuSecondsOf(a.node.pid) + cpuSecondsOf(b.node.pid));
  const measure = async (waiting) => {
    // Drained nodes take journals only when no other node is left.
    for (const { name } of [a, b]) await load.request('POST', `/api/keyway/nodes/${name}/drain`);
    if (waiting > 0) await publish(waiting);
    await c.node.kill();
    const [began, cpuBefore] = [performance.now(), survivorsCpuMs()];
    const since = () => performance.now() - began;
    const waits = { 'a confirm': publish(1).then(since) };
    for (const queue of Object.keys(QUEUE_ARGUMENTS))
      waits[`a delivery, ${queue}`] = firstDelivery(load, queue).then(since);
    const results = await Promise.all(
      Object.entries(waits).map(async ([what, ms]) => [`until ${what}`, await ms]),
    );
    return new Map([
      ...results,
      ["the other nodes' processor time until the last", survivorsCpuMs() - cpuBefore],
    ]);
  };
  const empty = await measure(0);
  await load.disconnect();
  await c.node.start();
  const full = await measure(count);
  return [...empty].flatMap(([title, ms]) => [
    { title: `${title}, with none waiting`, value: ms, unit: 'ms' },
    {
      title: `with ${count.toLocaleString('en-US')} in each queue`,
      value: full.get(title),
      unit: 'ms',
      atMost: ms + 1000,
    },
  ]);
}

async function firstDelivery(load, queue) {
  const channel = await load.channel();
  const position = tableOf(queue === 'stream' ? { 'x-stream-offset': 'first' } : {});
  await channel.call('basic.qos', { prefetchCount: 1 });
  const delivered = new Promise((resolve) => {
    const onFrame = ({ type }) => {
      if (type === BODY_FRAME) resolve();
      return true;
    };
    channel.listener = { onFrame, onReadEnd() {} };
  });
  channel.send('basic.consume', { queue, noWait: true, consumerTag: queue, arguments: position });
  await delivered;
}
