// The traffic. A lane has a publisher on every machine, and subscriptions that must each get all that it confirms.
// A subscription has a consumer on every machine or, if it `isLate`, just one after the last fault.

const quorum = (more) => ({ 'x-queue-type': 'quorum', ...more });
const KEY_SHARED = { 'x-dispatch': 'key-shared' };
const COPIES = ['copy-1', 'copy-2', 'copy-3'];

export const QUEUES = {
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
const pulsarSubscription = (type) => ({ name: type, isPulsar: true, isOrdered: type === 'key-shared' });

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
      {
        name: 'billing',
        queue: 'events',
        isOrdered: true,
        arguments: { 'x-subscription': 'billing', 'x-stream-offset': 'first', ...KEY_SHARED },
      },
      { name: 'tail', queue: 'events', isReader: true },
      audit('events'),
    ],
  },
  { lane: 'classic', isReplicated: false, subscriptions: [queue('classic')] },
  // The client resends a message that had no receipt, so without deduplication the message may be stored twice.
  {
    lane: 'ticks',
    writer: 'pulsar',
    topic: 'ticks',
    mayRepeat: true,
    subscriptions: [pulsarSubscription('shared'), pulsarSubscription('key-shared'), audit('ticks')],
  },
  {
    lane: 'ledger',
    writer: 'pulsar',
    topic: `persistent://${DEDUPLICATED}/ledger`,
    subscriptions: [pulsarSubscription('key-shared'), audit('ledger', DEDUPLICATED)],
  },
  // A processor on every machine acks each message, and sends it to all the outputs, in one transaction.
  {
    lane: 'transfers',
    isProcessed: true,
    subscriptions: [output('debits'), output('credits', FROM_FIRST), output('statements')],
  },
  {
    lane: 'invoices',
    writer: 'pulsar',
    topic: `persistent://${DEDUPLICATED}/invoices`,
    isProcessed: true,
    subscriptions: [output('charges', FROM_FIRST), output('receipts', FROM_FIRST)],
  },
  // A "message" here is a new queue with its binding. It counts as delivered if the queue is there at the end.
  { lane: 'declares', writer: 'binder', subscriptions: [{ name: 'exists' }] },
  // One message for each of those queues, sent through another node as soon as the bind has been answered.
  { lane: 'bound', writer: 'binder', subscriptions: [{ name: 'bound' }] },
].map((lane) => ({ writer: 'amqp', isReplicated: true, ...lane }));

export const lanesOf = (...writers) => LANES.filter(({ writer }) => writers.includes(writer));
