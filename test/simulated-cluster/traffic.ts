// The clients of a simulated cluster. They record the history that scripts/cluster/checker/ checks.
import { Client, ignoreClosed } from './client.ts';
import { Link } from './link.ts';

const KEYS = 2;
const MOST_UNCONFIRMED = 8;
const PUBLISH_EVERY_MS = [100, 2000];
const BIND_EVERY_MS = [1000, 12_000];
const SETTLE_AFTER_MS = [0, 400];
/** A reader that comes back reads some offsets again, which shows whether they have changed. */
const REREAD = 3;
/** A large body spans several records. */
const LARGE_BODY = { oneIn: 30, mostBytes: 20_000 };

const QUORUM = { 'x-queue-type': 'quorum' };
const KEY_SHARED = { 'x-dispatch': 'key-shared' };
const queue = (name, declared, more) => ({ name, queue: name, declared, ...more });
const events = (name, more) => ({ ...queue('events', { 'x-queue-type': 'stream' }), name, ...more });
const output = (name, declared) => queue(name, declared, { exchange: null, isLate: true, isOutput: true });

/** A lane's fanout exchange is bound to the queues of its subscriptions, except a queue that `isUnbound`. */
const LANES = [
  { lane: 'jobs', subscriptions: [queue('jobs', QUORUM)] },
  { lane: 'orders', subscriptions: [queue('orders', { ...QUORUM, ...KEY_SHARED }, { isOrdered: true })] },
  {
    lane: 'copies',
    subscriptions: [queue('copy', QUORUM), queue('backlog', QUORUM, { isLate: true, isOrdered: true })],
  },
  {
    lane: 'rejects',
    mayRepeat: true,
    subscriptions: [
      queue('rejects', { ...QUORUM, 'x-dead-letter-exchange': 'dead' }, { rejects: true }),
      queue('dead', QUORUM, { exchange: 'dead' }),
    ],
  },
  {
    lane: 'events',
    subscriptions: [
      events('billing', {
        isOrdered: true,
        arguments: { 'x-subscription': 'billing', 'x-stream-offset': 'first', ...KEY_SHARED },
      }),
      events('tail', { isReader: true }),
      events('audit', { isReader: true, isLate: true }),
    ],
  },
  // Each node acks these messages, and sends them to all the outputs, in transactions.
  {
    lane: 'transfers',
    isProcessed: true,
    subscriptions: [output('debits', QUORUM), output('credits', QUORUM), output('statements', {})],
  },
  { lane: 'classic', isReplicated: false, subscriptions: [queue('classic', {})] },
];

/** Messages that are sent by a binding as soon as another node has answered the bind. */
const BOUND = { lane: 'bound', subscriptions: [queue('bound', QUORUM, { exchange: null })] };
/** Likewise for a queue that is declared for one message and then deleted. Only a message that it missed is recorded. */
const REPLIES = { lane: 'replies', isReplicated: false, subscriptions: [{ name: 'replies' }] };
const REPLY_QUEUES = [
  () => ({ exclusive: true }),
  (queue) => ({ queue, exclusive: true }),
  () => ({ queue: 'contested', exclusive: true }),
  (queue) => ({ queue, durable: true }),
  (queue) => ({ queue, durable: true, arguments: QUORUM }),
  (queue) => ({ queue, durable: true, arguments: { 'x-queue-type': 'stream' } }),
];

export class Traffic {
  #world;
  #lanes;
  #messages = 0;
  #isStopped = false;
  /** By node: its connection, its channel for bound messages, and when the latest confirmed message was sent. */
  #links = new Map();
  #publishers = new Map();
  #confirmedUpTo = new Map();
  #bindingSince = new Map();
  #delivered = new Set();
  /** Each subscription and message that has been confirmed and not delivered. */
  owed = new Set();

  /** Each run has only some of the lanes, so that it reaches states which the others would disturb. */
  constructor(world) {
    const [first, ...others] = world.shuffled(LANES.filter(({ isReplicated }) => isReplicated !== false));
    const optional = [...others, LANES.at(-1)].filter(() => world.scheduler.random.oneIn(3));
    this.#world = world;
    this.#lanes = [first, ...optional];
  }

  async start() {
    const world = this.#world;
    for (const lane of [...this.#lanes, BOUND, REPLIES])
      world.record('lane', { isReplicated: true, ...lane });
    for (const node of world.nodes) await this.#declare(node);
    for (const node of world.nodes) {
      // A connection that waits for the topology takes no publish meanwhile, so binders have their own.
      const [link, binding] = [new Link(world, node), new Link(world, node)];
      this.#links.set(node, link);
      link.keepChannel(true, (channel, session) => this.#publish(node, channel, session));
      link.keepChannel(true, async (channel, session) => {
        await channel.call('confirm.select');
        this.#publishers.set(node, { node, channel, session });
      });
      binding.keepChannel(true, (channel) => this.#keepBinding(binding, channel));
      for (const lane of this.#lanes.filter(({ isProcessed }) => isProcessed))
        new Link(world, node).keepChannel(false, (channel) => this.#process(channel, lane));
    }
    this.#consumeAll(false);
  }

  /** Whether every node has confirmed a replicated write that was sent after `time`. */
  hasResumedSince(time) {
    return this.#world.nodes.every((node) => this.#confirmedUpTo.get(node) > time);
  }

  /** Whether no node's binder has waited for an answer since before `time`. */
  hasBoundSince(time) {
    return [...this.#bindingSince.values()].every((since) => since > time);
  }

  /** Stops publishing, and reads what has had no consumer so far. */
  finish() {
    this.#isStopped = true;
    this.#consumeAll(true);
  }

  #pause([least, most]) {
    return this.#world.clients.pause(this.#world.scheduler.between(least, most));
  }

  /** A node's `near` exchange also feeds a queue on that node's disk, so the node can confirm without JetStream. */
  async #declare(node) {
    const client = await Client.connect(node);
    const channel = await client.openChannel();
    const add = async (queue, declared, exchange, type = 'fanout') => {
      await channel.call('queue.declare', { queue, durable: true, arguments: declared });
      if (exchange === null) return;
      await channel.call('exchange.declare', { exchange, type, durable: true });
      await channel.call('queue.bind', { queue, exchange, routingKey: '#' });
    };
    await add(`near-${node.name}`, { 'x-max-length': 1 }, `near-${node.name}`, 'topic');
    for (const { lane, subscriptions, isProcessed } of node === this.#world.nodes[0]
      ? [...this.#lanes, BOUND]
      : []) {
      if (isProcessed) await add(lane, QUORUM, lane);
      for (const { queue, declared, exchange = lane } of subscriptions) await add(queue, declared, exchange);
    }
    client.lose('done');
  }

  async #publish(node, channel, session) {
    const { random } = this.#world.scheduler;
    await channel.call('confirm.select');
    let unconfirmed = 0;
    for (; channel.isOpen && !this.#isStopped; await this.#pause(PUBLISH_EVERY_MS)) {
      for (let burst = 1 + random.below(2); burst > 0 && unconfirmed < MOST_UNCONFIRMED; burst--) {
        const lane = random.pick(this.#lanes);
        unconfirmed++;
        const sending = this.#send(
          { node, channel, session },
          lane,
          lane.lane,
          node.name + random.below(KEYS),
        );
        void sending.then(() => unconfirmed--);
      }
    }
  }

  async #send({ node, channel, session }, { lane, isReplicated = true, subscriptions }, exchange, key) {
    const world = this.#world;
    const { random, now } = world.scheduler;
    const id = `${lane}/${node.name}/${++this.#messages}`;
    const size = random.oneIn(LARGE_BODY.oneIn) ? random.below(LARGE_BODY.mostBytes) : 0;
    world.record('send', { lane, id, key, machine: node.name, session });
    if (!(await channel.publish(exchange, key, Buffer.from(id.padEnd(size))))) return;
    world.record('confirm', { id });
    if (isReplicated) this.#confirmedUpTo.set(node, now);
    for (const { name } of subscriptions)
      if (!this.#delivered.has(`${name} ${id}`)) this.owed.add(`${name} ${id}`);
  }

  /** A commit that is rolled back ends the channel, and its messages come again. */
  async #process(channel, { lane, subscriptions }) {
    const received = [];
    channel.onDelivery = ({ deliveryTag }, body) => received.push({ deliveryTag, body });
    await channel.call('tx.select');
    await channel.call('basic.qos', { prefetchCount: 10 });
    await channel.call('basic.consume', { queue: lane });
    for (; channel.isOpen; await this.#pause(SETTLE_AFTER_MS)) {
      if (received.length === 0) continue;
      for (const { deliveryTag, body } of received.splice(0)) {
        for (const { queue } of subscriptions) void channel.publish('', queue, Buffer.from(body));
        channel.send('basic.ack', { deliveryTag });
      }
      await channel.call('tx.commit');
    }
  }

  async #keepBinding(link, channel) {
    const { nodes, scheduler } = this.#world;
    for (; channel.isOpen && !this.#isStopped; await this.#pause(BIND_EVERY_MS)) {
      const other = scheduler.random.pick(nodes);
      const binding = { exchange: `near-${other.name}`, routingKey: `key-${++this.#messages}` };
      this.#bindingSince.set(link, scheduler.now);
      const isNew = scheduler.random.oneIn(2);
      const trying = isNew ? this.#request(link, other, binding) : this.#bind(channel, other, binding);
      await trying.catch(ignoreClosed);
      this.#bindingSince.delete(link);
    }
  }

  /** Binds on one node, and at once publishes by that binding on `other`. */
  async #bind(channel, other, binding) {
    await channel.call('queue.bind', { queue: 'bound', ...binding });
    const publisher = this.#publishers.get(other);
    if (publisher === undefined || this.#isStopped) return;
    void this.#send(publisher, BOUND, binding.exchange, binding.routingKey).then(() =>
      channel.call('queue.unbind', { queue: 'bound', ...binding }).catch(ignoreClosed),
    );
  }

  /** A confirmed message must be in the new queue, as long as the declaring connection has lasted. */
  async #request(link, other, binding) {
    const world = this.#world;
    const channel = await link.client.openChannel();
    const declared = world.scheduler.random.pick(REPLY_QUEUES)(binding.routingKey);
    const { queue } = await channel.call('queue.declare', declared);
    const isBound = world.scheduler.random.oneIn(2);
    if (isBound) await channel.call('queue.bind', { queue, ...binding });
    const [publisher, id] = [this.#publishers.get(other), `replies/${binding.routingKey}`];
    const [exchange, key] = isBound ? [binding.exchange, binding.routingKey] : ['', queue];
    const isConfirmed = await publisher?.channel.publish(exchange, key, Buffer.from(id));
    const { messageCount } = await channel.call('queue.declare', { queue, passive: true });
    // A node that has been given up cannot answer a change.
    await channel.call('queue.delete', { queue });
    await channel.call('channel.close');
    if (!isConfirmed || messageCount > 0) return;
    world.record('send', { lane: REPLIES.lane, id, key: id, machine: other.name, session: id });
    world.record('confirm', { id });
  }

  #consumeAll(isLate) {
    const { nodes, scheduler } = this.#world;
    for (const lane of [...this.#lanes, BOUND]) {
      for (const subscription of lane.subscriptions.filter((each) => Boolean(each.isLate) === isLate)) {
        const count = isLate ? 1 : 1 + scheduler.random.below(nodes.length);
        for (const node of this.#world.shuffled(nodes).slice(0, count))
          this.#consume(node, lane, subscription);
      }
    }
  }

  /** Settles in order, and a little late, so that faults find some messages unacked. */
  #consume(node, { lane, isReplicated = true }, { name, queue, isReader, rejects, arguments: given }) {
    const world = this.#world;
    let lastOffset = 0;
    this.#links.get(node).keepChannel(isReplicated, async (channel, session) => {
      const from = isReader ? Math.max(0, lastOffset - REREAD) : undefined;
      const unsettled = [];
      const settle = () => {
        for (const { id, deliveryTag } of channel.isOpen ? unsettled.splice(0) : []) {
          world.record('ack', { id, subscription: name, session });
          channel.send(rejects ? 'basic.reject' : 'basic.ack', { deliveryTag });
        }
      };
      channel.onDelivery = ({ deliveryTag, redelivered, offset }, body) => {
        const id = body.trimEnd();
        world.record('deliver', { lane, id, subscription: name, session, offset, redelivered, from });
        this.#delivered.add(`${name} ${id}`);
        this.owed.delete(`${name} ${id}`);
        lastOffset = offset;
        if (unsettled.push({ id, deliveryTag }) === 1) void this.#pause(SETTLE_AFTER_MS).then(settle);
      };
      await channel.call('basic.qos', { prefetchCount: 50 });
      const options = isReader ? { 'x-stream-offset': from } : given;
      await channel.call('basic.consume', { queue, consumerTag: node.name, arguments: options });
    });
  }
}
