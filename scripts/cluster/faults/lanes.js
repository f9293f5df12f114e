// The traffic. A lane has a publisher for each of its `doors` on every machine, and subscriptions that must each get all that it confirms.
// A subscription has a consumer on every machine or, if it `isLate`, just one after the last fault.
// A lane starts once the cluster has its feature `level`.

const EVERY_DOOR = ['amqp', 'amqp10', 'stream', 'pulsar', 'mqtt', 'stomp'];

const quorum = (more) => ({ 'x-queue-type': 'quorum', ...more });
const KEY_SHARED = { 'x-dispatch': 'key-shared' };
const COPIES = ['copy-1', 'copy-2', 'copy-3'];
/** The doors whose consumers read queues. */
const QUEUE_DOORS = ['amqp', 'amqp10', 'stomp'];
/** With an archive, all but the last seconds of such a stream are read from there. */
const archived = (more) => ({
  'x-queue-type': 'stream',
  'x-key-header': 'key',
  'x-local-max-age': '5s',
  ...more,
});

const LEVEL_1_QUEUES = {
  jobs: quorum(),
  orders: quorum(KEY_SHARED),
  ...Object.fromEntries(COPIES.map((name) => [name, quorum()])),
  backlog: quorum(),
  rejects: quorum({ 'x-dead-letter-exchange': '', 'x-dead-letter-routing-key': 'dead' }),
  dead: quorum(),
  replayed: quorum(),
  events: { 'x-queue-type': 'stream' },
  classic: { 'x-queue-type': 'classic' },
  transfers: quorum(),
  debits: quorum(),
  credits: { 'x-queue-type': 'stream' },
  statements: { 'x-queue-type': 'classic' },
};

/** By feature level. */
export const QUEUES = {
  1: LEVEL_1_QUEUES,
  2: {
    ...Object.fromEntries(QUEUE_DOORS.map((door) => [`routed-${door}`, quorum(KEY_SHARED)])),
    crossing: archived(),
    prices: archived({ 'x-compact': true }),
  },
};

/** Fanout exchanges and their queues. */
export const EXCHANGES = {
  jobs: ['jobs'],
  orders: ['orders'],
  copies: [...COPIES, 'backlog'],
  rejects: ['rejects'],
  events: ['events'],
  classic: ['classic'],
  transfers: ['transfers'],
  // Messages to this exchange are held. At the end the exchange gains a queue, and the held messages are replayed.
  nowhere: [],
};

export const DEDUPLICATED = 'proof/once';

const queue = (name, more) => ({ name, queue: name, ...more });
/** The log as it stands at the end, read from its first offset. */
const audit = (stream, vhost) => ({ name: 'audit', queue: stream, vhost, isLate: true, isReader: true });
/** What transactions have passed on, which is read once, at the end. */
const output = (name, more) => queue(name, { isLate: true, isOutput: true, ...more });
const FROM_FIRST = { arguments: { 'x-stream-offset': 'first' } };
const pulsarSubscription = (dispatch) => ({
  name: dispatch,
  door: 'pulsar',
  dispatch,
  isOrdered: dispatch === 'key-shared',
});
const named = (stream, name, more) => ({
  name,
  queue: stream,
  isOrdered: true,
  arguments: { 'x-subscription': name, 'x-stream-offset': 'first', ...KEY_SHARED, ...more },
});
/** An audit by each door that can read a stream. */
const audits = (stream) =>
  EVERY_DOOR.filter((door) => door !== 'mqtt').map((door) => ({
    ...audit(stream),
    name: `audit-${door}`,
    door,
  }));
/** One session, which moves from node to node. */
const mqttSession = (filter, more) => ({ name: 'mqtt', door: 'mqtt', filter, roams: true, ...more });
/** These lanes have many publishers, so each sends little. The `bound` queues get what is sent through the exchange. */
const BETWEEN_DOORS = { level: 2, exchange: 'amq.topic', isSlow: true };

export const LANES = [
  // This lane's large messages span several appends, and fill the journal so that it is compacted and trimmed.
  { lane: 'jobs', hasLargeBodies: true, subscriptions: [queue('jobs')] },
  { lane: 'orders', subscriptions: [queue('orders', { isOrdered: true })] },
  {
    lane: 'copies',
    subscriptions: [
      ...COPIES.map((name) => queue(name)),
      queue('backlog', { isLate: true, isOrdered: true }),
    ],
  },
  // A move between journals may be repeated by a crash.
  { lane: 'rejects', mayRepeat: true, subscriptions: [queue('rejects', { rejects: true }), queue('dead')] },
  { lane: 'nowhere', subscriptions: [queue('replayed', { isLate: true })] },
  {
    lane: 'events',
    subscriptions: [
      named('events', 'billing'),
      { name: 'tail', queue: 'events', isReader: true },
      audit('events'),
    ],
  },
  { lane: 'classic', isReplicated: false, subscriptions: [queue('classic')] },
  // The client resends a message that had no receipt, so without deduplication the message may be stored twice.
  {
    lane: 'ticks',
    doors: ['pulsar'],
    topic: 'ticks',
    mayRepeat: true,
    subscriptions: [pulsarSubscription('shared'), pulsarSubscription('key-shared'), audit('ticks')],
  },
  {
    lane: 'ledger',
    doors: ['pulsar'],
    topic: `persistent://${DEDUPLICATED}/ledger`,
    subscriptions: [pulsarSubscription('key-shared'), audit('ledger', DEDUPLICATED)],
  },
  // The processors on every machine ack each message, and send it to all the outputs, in one transaction.
  {
    lane: 'transfers',
    level: 2,
    processors: ['amqp', 'stomp'],
    subscriptions: [output('debits'), output('credits', FROM_FIRST), output('statements')],
  },
  {
    lane: 'invoices',
    doors: ['pulsar'],
    topic: `persistent://${DEDUPLICATED}/invoices`,
    level: 2,
    processors: ['pulsar'],
    subscriptions: [output('charges', FROM_FIRST), output('receipts', FROM_FIRST)],
  },
  {
    lane: 'routed',
    ...BETWEEN_DOORS,
    doors: [...QUEUE_DOORS, 'mqtt'],
    bound: QUEUE_DOORS.map((door) => `routed-${door}`),
    subscriptions: [
      ...QUEUE_DOORS.map((door) => queue(`routed-${door}`, { door, isOrdered: true })),
      mqttSession('routed/#', { isOrdered: true }),
      { name: 'mqtt-group', door: 'mqtt', filter: '$share/group/routed/#', isOrdered: true },
    ],
  },
  // Every door writes to this stream, and every door reads it. MQTT cannot read a stream, and gets its dead letters.
  {
    lane: 'crossing',
    ...BETWEEN_DOORS,
    doors: EVERY_DOOR,
    topic: 'crossing',
    bound: ['crossing'],
    subscriptions: [
      {
        ...named('crossing', 'to-mqtt', {
          'x-dead-letter-exchange': 'amq.topic',
          'x-dead-letter-routing-key': 'crossed',
        }),
        rejects: true,
      },
      mqttSession('crossed', { mayRepeat: true }),
      ...['amqp10', 'stomp'].map((door) => ({ ...named('crossing', door), door })),
      pulsarSubscription('key-shared'),
      { name: 'tail', door: 'stream', isReader: true },
      ...audits('crossing'),
    ],
  },
  // A key gives way to a new key every few messages, so that messages of all ages survive compaction.
  {
    lane: 'prices',
    ...BETWEEN_DOORS,
    doors: EVERY_DOOR,
    topic: 'prices',
    bound: ['prices'],
    isCompacted: true,
    keyLife: 4,
    subscriptions: [named('prices', 'quotes'), ...audits('prices')],
  },
  // A "message" here is a new queue with its binding. It counts as delivered if the queue is there at the end.
  { lane: 'declares', doors: [], subscriptions: [{ name: 'exists', isVisited: true }] },
  // One message for each of those queues, sent through another node as soon as the bind has been answered.
  { lane: 'bound', doors: [], subscriptions: [{ name: 'bound', isVisited: true }] },
].map((lane) => ({
  doors: ['amqp'],
  level: 1,
  isReplicated: true,
  processors: [],
  ...lane,
  subscriptions: lane.subscriptions.map((each) => ({ door: 'amqp', ...each })),
}));
