// How long another client is held up while the broker gets rid of millions of messages.
import { RoutedOrder } from '../../../dist/tools/bench/order.js';
import { MILLION } from './load.js';

const COUNT = 2 * MILLION;
const MOST_PROBES = MILLION;
/** Long enough for the space to be given back, which is part of the job. */
const AFTERMATH_MS = 3000;

export async function purge(load) {
  const harness = await load.harness(COUNT);
  const queue = await harness.topology.queue();
  await harness.publish({ keys: [queue] });
  const channel = await load.channel();
  return probeDuring(load, 'purging 2 million', () => channel.call('queue.purge', { queue }));
}

/** A policy makes them all overdue at once, and each is dead-lettered. */
export async function expire(load) {
  const harness = await load.harness(COUNT);
  const dead = await harness.topology.queueForAnyKey();
  const queue = await harness.topology.queue({ 'x-dead-letter-exchange': dead.exchange });
  await harness.publish({ keys: [queue] });
  const channel = await load.channel();
  const depthOfDead = async () =>
    (await channel.call('queue.declare', { queue: dead.queue, passive: true })).messageCount;
  await load.request('GET', '/api/overview');
  return probeDuring(load, 'expiring and dead-lettering 2 million', async () => {
    const policy = { pattern: `^${queue}$`, definition: { 'message-ttl': 1 } };
    await load.request('PUT', '/api/policies/%2F/expire', policy);
    while ((await depthOfDead()) < COUNT) await load.sleep(100);
  });
}

/** One message in three outlives its neighbours, and must be copied for their space to be freed. */
export async function compact(load) {
  const harness = await load.harness(3 * COUNT);
  const [kept, purged] = [await harness.topology.queue(), await harness.topology.queue()];
  const keys = [kept, purged, purged];
  await harness.publish({ keys });
  const channel = await load.channel();
  const fullMb = load.diskMb;
  const figures = await probeDuring(load, 'compacting 2 million out of 6', async () => {
    await channel.call('queue.purge', { queue: purged });
    while (load.diskMb > 0.8 * fullMb) await load.sleep(100);
  });
  const reaches = keys.map((key) => key === kept);
  await harness.drain([{ queue: kept, order: new RoutedOrder(harness.count, reaches) }]);
  return figures;
}

/** The other client sends itself persistent messages through a quorum queue, one at a time, so each awaits a sync. */
export async function probeDuring(load, what, job, atMost = 50) {
  const harness = await load.harness(MOST_PROBES);
  const queue = await harness.topology.queue();
  let onArrival;
  const readers = await harness.readers([
    { ...harness.allOf(queue), ackEach: true, onDelivery: () => onArrival() },
  ]);
  await readers.start();
  const publisher = await harness.publisher({ keys: [queue] });
  let sent = 0;
  const longestTrip = async (work) => {
    const probing = { isOver: false, longestMs: 0 };
    work.catch(load.fail).finally(() => (probing.isOver = true));
    while (!probing.isOver) {
      const began = performance.now();
      await new Promise((resolve) => {
        onArrival = resolve;
        publisher.release(++sent);
      });
      probing.longestMs = Math.max(probing.longestMs, performance.now() - began);
      await load.sleep(1);
    }
    return probing.longestMs;
  };
  await longestTrip(load.sleep(1000));
  const quietMs = await longestTrip(load.sleep(AFTERMATH_MS));
  const busyMs = await longestTrip(job().then(() => load.sleep(AFTERMATH_MS)));
  return [
    { title: `another client's longest round trip, while ${what}`, value: busyMs, unit: 'ms', atMost },
    { title: 'the same, just before', value: quietMs, unit: 'ms' },
    { title: 'peak memory', value: load.peakMb, unit: 'MB' },
  ];
}
