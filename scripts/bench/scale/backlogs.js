// Millions of messages that wait.
import { times } from '../../../dist/tools/bench/harness.js';
import { GroupOrder } from '../../../dist/tools/bench/order.js';
import { median } from '../table.js';
import { MILLION } from './load.js';

const BACKLOG = 10 * MILLION;
const INTERLEAVED_QUEUES = 1000;
const HUGE_BACKLOG = 100 * MILLION;
const SMALL_BODY_SIZE = 16;
const STREAMS = 10_000;
const STREAM_MESSAGES = 5 * MILLION;
/** Messages that lie among those of other queues are regrouped after 3 s. */
const OUTAGE_MS = 6000;
const DRAINED_ALONE = 9;

const peakMemory = (load) => ({ title: 'peak memory', value: load.peakMb, unit: 'MB', atMost: 250 });

export async function backlog(load) {
  const fillAndDrain = async (count) => {
    const harness = await load.harness(count);
    const queue = await harness.topology.queue();
    return {
      filling: await harness.publish({ keys: [queue] }),
      draining: await harness.drain([harness.allOf(queue)]),
    };
  };
  const small = [];
  while (small.length < 4) small.push(await fillAndDrain(MILLION));
  // The first was slowed by compiling, which would flatter the large one.
  const usual = median(small.slice(1));
  const large = await fillAndDrain(BACKLOG);
  const speeds = ['filling', 'draining'].map((phase) => ({
    title: `speed of ${phase} 10 million, against 1 million`,
    value: (100 * large[phase].rate) / usual[phase].rate,
    unit: '%',
    atLeast: 70,
  }));
  return [peakMemory(load), ...speeds];
}

/** Queues behind one exchange, and the keys that deal messages to them in turn. */
async function dealtTo(harness, count) {
  const exchange = await harness.topology.exchange('topic');
  const keys = times(count, (index) => String(count + index));
  const queues = [];
  for (const key of keys) {
    queues.push(await harness.topology.queue());
    await harness.topology.bind(queues.at(-1), exchange, key);
  }
  const readings = queues.map((queue, index) => ({
    queue,
    order: everyNth(index, count, harness.count / count),
  }));
  return { route: { exchange, keys }, readings };
}

/** The `total` messages of one queue, when they are dealt to `queues` in turn. */
export function everyNth(first, queues, total) {
  const order = new GroupOrder(total);
  return { total, accept: (sequence) => order.accept((sequence - first) / queues) };
}

/** The rate at which a backlog of this size drains if it came alone. */
async function drainAlone(load, count) {
  const harness = await load.harness(count);
  const queue = await harness.topology.queue();
  await harness.publish({ keys: [queue] });
  return harness.drain([harness.allOf(queue)]);
}

const against = (title, measured, usual, atLeast) => ({
  title,
  value: (100 * measured.rate) / usual.rate,
  unit: '%',
  atLeast,
});

/** The worst case for the index: no two neighbours in the journal are for the same queue. */
export async function interleaved(load, { scale }) {
  const count = scale * BACKLOG;
  await drainAlone(load, scale * MILLION);
  const alone = await drainAlone(load, scale * MILLION);
  const shortAlone = [];
  while (shortAlone.length < DRAINED_ALONE)
    shortAlone.push(await drainAlone(load, count / INTERLEAVED_QUEUES));
  const harness = await load.harness(count);
  const { route, readings } = await dealtTo(harness, INTERLEAVED_QUEUES);
  const filling = await harness.publish(route);
  await load.sleep(OUTAGE_MS);
  const singles = [];
  for (const reading of readings.splice(0, DRAINED_ALONE)) singles.push(await harness.drain([reading]));
  const memory = { ...peakMemory(load), title: 'peak memory, with 10 million dealt to 1,000 queues in turn' };
  const all = await harness.drain(readings);
  return [
    memory,
    { title: 'filling', value: filling.rate, unit: 'a second' },
    { title: 'draining one', value: median(singles).rate, unit: 'a second' },
    against(
      'the same, against a backlog of its size that came alone',
      median(singles),
      median(shortAlone),
      50,
    ),
    { title: 'draining all at once', value: all.rate, unit: 'a second' },
    against('the same, against a million that came alone', all, alone, 50),
    { ...peakMemory(load), title: 'peak memory, once 1,000 consumers have held up to 1,000 each' },
  ];
}

/** Dealt to ten queues, so that the backlog is both interleaved and long. One of the queues is drained. */
export async function huge(load, { scale }) {
  const options = { size: SMALL_BODY_SIZE };
  const before = await load.harness(scale * HUGE_BACKLOG, options);
  const { route, readings } = await dealtTo(before, 10);
  const filling = await before.publish(route);
  const peakBefore = load.peakMb;
  await load.disconnect();
  const readyMs = await load.keyway.crashAndRestart();
  const draining = await (
    await load.harness(before.count, options)
  ).drain([{ ...readings[0], afterCrash: true }]);
  return [
    {
      ...peakMemory(load),
      title: 'peak memory with 100 million of 16 bytes',
      value: Math.max(peakBefore, load.peakMb),
    },
    { title: 'ready after kill -9', value: readyMs / 1000, unit: 's', atMost: 3 },
    { title: 'filling', value: filling.rate, unit: 'a second' },
    { title: 'draining', value: draining.rate, unit: 'a second' },
  ];
}

export async function streams(load, { scale }) {
  load.limitDescriptors(1024);
  const fill = async (streams) => {
    const harness = await load.harness(scale * STREAM_MESSAGES, { type: 'stream' });
    const { route, readings } = await dealtTo(harness, streams);
    const filling = await harness.publish(route);
    await harness.drain(readings.slice(-1));
    return filling;
  };
  await drainAlone(load, scale * MILLION);
  const [one, many] = [await fill(1), await fill(STREAMS)];
  return [
    { title: 'writing 10,000 streams in turn, under nofile 1024', value: many.rate, unit: 'a second' },
    against('the same, against one stream', many, one, 33),
    { title: 'peak memory', value: load.peakMb, unit: 'MB' },
  ];
}

export async function restart(load) {
  const before = await load.harness(BACKLOG);
  const queue = await before.topology.queue();
  await before.publish({ keys: [queue] });
  await load.disconnect();
  const readyMs = await load.keyway.crashAndRestart();
  const after = await load.harness(BACKLOG);
  await after.drain([{ ...after.allOf(queue), afterCrash: true }]);
  return [
    { title: 'ready after kill -9 with 10 million', value: readyMs / 1000, unit: 's', atMost: 3 },
    peakMemory(load),
  ];
}
