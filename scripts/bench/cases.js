// The rows of the comparison. `count` is Keyway's number of messages, on a quorum queue unless the workload or
// `type` says otherwise. `lavinmq` is the count there, and `rabbitmq` has a count for each queue type,
// sized to take a second or two.
const MILLION = 1_000_000;
const PREFETCH = 1000;

const everyType = (count) => ({ classic: count, quorum: count, stream: count });
const whole = (value) => Math.round(value).toLocaleString('en-US');

// A figure is what a row shows of a report.
const RATE = { title: 'messages a second', of: (report) => report.rate, format: whole };
const rateAndDisorder = ({ rate, outOfOrder }) => `${whole(rate)} (${whole(outOfOrder)} out of order)`;
const slowdown = (title) => ({
  title,
  of: (report) => report.slowdown,
  format: (value) => `${value.toFixed(2)}x`,
});
const milliseconds = (title, of) => ({ title: `${title}, ms`, of, format: (value) => value.toFixed(2) });

// A target's `value` is given this row's reports by column, and all rows' by name. NaN means that it lacks one.
const onRabbitmq = ({ classic, quorum, stream }) => [classic, quorum, stream].filter(Boolean);
const timesRabbitmq = (atLeast) => ({
  text: `${atLeast}x RabbitMQ's fastest`,
  atLeast,
  value: (columns) =>
    columns.keyway.rate / (Math.max(0, ...onRabbitmq(columns).map(({ rate }) => rate)) || NaN),
});
const timesLavinmq = (atLeast) => ({
  text: `${atLeast}x LavinMQ`,
  atLeast,
  value: ({ keyway, lavinmq }) => keyway.rate / lavinmq?.rate,
});
const HALF_OF_FLOW = {
  text: '0.5x plain flow',
  atLeast: 0.5,
  baseline: 'flow',
  value: ({ keyway }, all) => keyway.rate / all.flow.keyway.rate,
};
const noSlower = (field) =>
  Object.entries({ lavinmq: 'LavinMQ', quorum: "RabbitMQ's quorum" }).map(([column, name]) => ({
    text: `at most 1x ${name}`,
    atMost: 1,
    value: (columns) => columns.keyway[field] / columns[column]?.[field],
  }));
const timesIngestCpu = (atMost) => ({
  text: `at most ${atMost}x ingest's CPU a message`,
  atMost,
  baseline: 'ingest',
  value: ({ keyway }, all) => keyway.brokerCpuUs / all.ingest.keyway.brokerCpuUs,
});
const AHEAD_OF_PULSAR = {
  text: '1x Pulsar',
  atLeast: 1,
  value: ({ keyway, pulsar }) => keyway.rate / pulsar?.rate,
};
/** For rows where the client or the disk may be the limit. It is the better of the two ratios. */
const LEAD = {
  text: "ahead of RabbitMQ's best, in rate or in CPU a message",
  atLeast: 1,
  value: (columns) => {
    const cheapest = Math.min(...onRabbitmq(columns).map(({ brokerCpuUs }) => brokerCpuUs ?? 0));
    const inCpu = cheapest < Infinity ? cheapest / columns.keyway.brokerCpuUs : 0;
    return Math.max(timesRabbitmq(1).value(columns), inCpu || 0);
  },
};
const AHEAD_OF_STREAM_PLUGIN = {
  text: "1.5x RabbitMQ's rate, or two thirds of its CPU a message",
  atLeast: 1.5,
  value: LEAD.value,
};
const throughStreamProtocol = (streamLoad) => ({
  name: `stream-protocol-${streamLoad}`,
  setup: 'streamProtocol',
  streamLoad,
  count: 3 * MILLION,
  rabbitmq: { stream: 3 * MILLION },
  target: AHEAD_OF_STREAM_PLUGIN,
});
const throughAmqp10 = (workload, rabbitmqCount) => ({
  name: `amqp10-${workload}`,
  amqp10: true,
  workload,
  count: MILLION,
  rabbitmq: everyType(rabbitmqCount),
  target: timesRabbitmq(5),
});
const throughMqtt = (shape, count, rabbitmqCount) => ({
  name: `mqtt-${shape}`,
  mqtt: shape,
  setup: 'mqtt',
  count,
  rabbitmq: { classic: rabbitmqCount },
  mosquitto: 300_000,
  figure: { ...RATE, title: 'deliveries a second' },
  target: timesRabbitmq(5),
});
const SMALL_SLOWDOWN = { text: 'at most 1.5x', atMost: 1.5, value: ({ keyway }) => keyway.slowdown };

const busiestThread = (report) => report.busiestThreadCpuUs;
const FLOW = { name: 'flow', workload: 'flow', lavinmq: MILLION, rabbitmq: everyType(45_000) };
const withAndWithoutTls = (each, target, tlsTarget) => [
  { ...each, target },
  { ...each, name: `${each.name}-tls`, workload: each.name, setup: 'tls', target: tlsTarget },
];
const largeFlow = (name, size, count, rabbitmqCount) => ({
  name,
  workload: 'flow',
  size,
  count,
  lavinmq: count,
  rabbitmq: everyType(rabbitmqCount),
  target: [timesLavinmq(1.2), timesRabbitmq(1)],
});

/**
 * `phase` names the part of a report that Keyway's CPU time and memory are taken from. With `pulsar`, the load
 * comes from one of Pulsar's clients, and with `client` from that AMQP library. With
 * a `setup`, the brokers are those of setups.js. With `shovel`, a second broker takes the messages.
 */
export const CASES = [
  ...withAndWithoutTls(
    { name: 'chatter', count: 100_000, lavinmq: 50_000, rabbitmq: everyType(15_000) },
    timesLavinmq(2),
    timesLavinmq(1.7),
  ),
  {
    name: 'chatter-threads',
    workload: 'chatter',
    setup: 'threads',
    count: 60_000,
    figure: {
      title: 'busiest of four threads, µs a message',
      of: busiestThread,
      format: (us) => us.toFixed(1),
    },
    target: { text: 'at most 1x 20.75 µs', atMost: 1, value: ({ keyway }) => busiestThread(keyway) / 20.75 },
  },
  {
    name: 'ingest',
    lavinmq: 2 * MILLION,
    rabbitmq: everyType(70_000),
    target: [timesLavinmq(1.5), timesRabbitmq(10)],
  },
  {
    name: 'drain',
    lavinmq: 2 * MILLION,
    rabbitmq: everyType(100_000),
    target: [timesLavinmq(1.5), timesRabbitmq(8)],
  },
  ...withAndWithoutTls(FLOW, [timesLavinmq(2), timesRabbitmq(10)], timesLavinmq(1.5)),
  { ...FLOW, name: 'flow-rich', rich: true, target: [timesLavinmq(2.2), timesRabbitmq(10)] },
  { ...FLOW, name: 'flow-16', size: 16, target: LEAD },
  largeFlow('flow-4k', 2 ** 12, 200_000, 30_000),
  largeFlow('flow-64k', 2 ** 16, 15_000, 6000),
  largeFlow('flow-1m', 2 ** 20, 800, 400),
  { name: 'crowd', count: MILLION, rabbitmq: everyType(40_000), target: LEAD },
  { name: 'amqplib', client: 'amqplib', count: 100_000, rabbitmq: everyType(30_000), target: LEAD },
  { name: 'java', client: 'java', count: 150_000, rabbitmq: everyType(30_000), target: LEAD },
  {
    name: 'slow-disk',
    workload: 'flow',
    setup: 'slowDisk',
    count: MILLION,
    rabbitmq: everyType(45_000),
    target: LEAD,
  },
  {
    name: 'mixed',
    count: MILLION,
    lavinmq: MILLION / 4,
    rabbitmq: everyType(10_000),
    target: timesRabbitmq(30),
  },
  { name: 'catchall', count: 300_000, rabbitmq: everyType(8000), target: timesRabbitmq(10) },
  {
    name: 'fanout',
    count: MILLION,
    rabbitmq: everyType(1000),
    figure: slowdown('100 queues against 1, slower by'),
    phase: 'queues100',
    target: SMALL_SLOWDOWN,
  },
  {
    name: 'bindings',
    count: MILLION,
    // One type only: RabbitMQ takes over ten seconds to make and delete the bindings.
    rabbitmq: { quorum: 30_000 },
    figure: slowdown('10,000 against 10, slower by'),
    phase: 'bindings10000',
    target: SMALL_SLOWDOWN,
  },
  {
    name: 'sync',
    count: 3000,
    lavinmq: 3000,
    rabbitmq: everyType(3000),
    figure: milliseconds('p50', (report) => report.p50Ms),
    target: noSlower('p50Ms'),
  },
  {
    name: 'latency',
    count: 15_000,
    lavinmq: 15_000,
    rabbitmq: everyType(15_000),
    figure: milliseconds('p99', (report) => report.p99Ms),
    target: noSlower('p99Ms'),
  },
  { name: 'features', rabbitmq: { classic: 30_000 }, target: HALF_OF_FLOW },
  {
    name: 'stream-ingest',
    workload: 'ingest',
    type: 'stream',
    rabbitmq: { stream: 70_000 },
    target: timesRabbitmq(10),
  },
  // A replay is a drain of a stream, and under that name RabbitMQ's figure is taken only once.
  {
    name: 'replay',
    workload: 'drain',
    type: 'stream',
    rabbitmq: { stream: 100_000 },
    target: timesRabbitmq(8),
  },
  {
    name: 'tail',
    count: 300_000,
    rabbitmq: { stream: 10_000 },
    figure: slowdown('writer with 10 readers against 0, slower by'),
    phase: 'readers10',
    target: {
      text: 'at most 1x the time of writing alone, then replaying',
      atMost: 1,
      value: ({ keyway }) => keyway.overhead,
    },
  },
  throughStreamProtocol('publish'),
  throughStreamProtocol('replay'),
  throughAmqp10('ingest', 40_000),
  throughAmqp10('drain', 40_000),
  throughAmqp10('flow', 30_000),
  throughMqtt('fan-in', MILLION, 50_000),
  throughMqtt('fan-out', 2 * MILLION, 100_000),
  { name: 'key-shared', target: HALF_OF_FLOW },
  { name: 'fair', target: HALF_OF_FLOW },
  {
    name: 'spike-plain',
    workload: 'spike',
    count: MILLION,
    figure: milliseconds('wait', (report) => report.plain.waitMs),
    phase: 'plain',
  },
  {
    name: 'spike',
    count: MILLION,
    figure: milliseconds('wait with fair', (report) => report.fair.waitMs),
    phase: 'fair',
    target: {
      text: 'behind about 1x the prefetch, at most 2x',
      atMost: 2,
      baseline: 'spike-plain',
      value: ({ keyway }) => keyway.fair.behind / PREFETCH,
    },
  },
  {
    name: 'shovel',
    shovel: true,
    count: MILLION,
    rabbitmq: { classic: 50_000, quorum: 50_000 },
    target: timesRabbitmq(5),
  },
  { name: 'pulsar-batched', pulsar: { batched: true }, target: [AHEAD_OF_PULSAR, timesIngestCpu(1)] },
  {
    name: 'pulsar-unbatched',
    pulsar: { batched: false },
    count: MILLION / 2,
    target: [AHEAD_OF_PULSAR, timesIngestCpu(3)],
  },
  {
    name: 'pulsar-key-shared',
    pulsar: { keyShared: true },
    count: MILLION,
    figure: { ...RATE, of: (report) => report, format: rateAndDisorder },
    target: [
      AHEAD_OF_PULSAR,
      { text: 'none out of order', atMost: 0, value: ({ keyway }) => keyway.outOfOrder },
    ],
  },
].map(({ target = [], ...each }) => ({
  workload: each.name,
  setup: 'usual',
  count: 2 * MILLION,
  figure: RATE,
  targets: [target].flat(),
  ...each,
}));
