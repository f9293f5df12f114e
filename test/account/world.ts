// A broker with a few queues and streams, and what its clients have been told. Each message is meant for one of them alone.
import { backUp } from '../faults/backup.ts';
import { DATA, newDisk, startRig } from '../faults/rig.ts';
import { openChannel, range } from '../support/amqp.ts';
import { DOORS, EVERY_PORT, SESSION_QUEUE } from '../support/doors/index.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { Consumers } from './consumers.ts';

export const SECOND = 1000;
const DEAD = 'dead';
const SERVICES = 2;
/** Small enough for a few dozen messages to overrun. */
const HOLD_LIMIT = 3000;
/** More than the simulated disk lets pass before an operation. */
const QUIET_TURNS = 25;
const QUEUE_READERS = ['amqp', 'amqp10', 'stomp'];

/** Settings as a policy spells them. Each is present or not by chance. */
export function randomSettings(random, type) {
  const maybe = (odds, settings) => (random.oneIn(odds) ? settings : {});
  const overflow = random.pick(['drop-head', 'drop-head', 'reject-publish']);
  return {
    ...maybe(3, { 'max-length': 3 + random.below(10), overflow }),
    ...maybe(5, { 'max-length-bytes': 100 + random.below(300), overflow }),
    ...maybe(4, { 'message-ttl': (2 + random.below(20)) * SECOND }),
    ...maybe(4, { dispatch: random.pick(['fair', 'key-shared']) }),
    ...maybe(2, {
      'dead-letter-exchange': DEAD,
      ...(type === 'quorum' && maybe(2, { 'dead-letter-strategy': 'at-least-once' })),
    }),
    ...(type === 'quorum' && {
      ...maybe(2, { 'delivery-limit': random.below(3) }),
      ...maybe(2, { 'delayed-retry-type': 'all', 'delayed-retry-min': 3 * SECOND }),
    }),
  };
}

/** `log` has the ids at each offset, `removed` those that compaction took, and `owed` those that the subscription has not settled. */
const streamOf = (name, more) => ({
  name,
  word: name,
  type: 'stream',
  settings: { 'local-max-bytes': 0, 'local-max-age': '2s', ...more },
  readers: [...QUEUE_READERS, 'pulsar'],
  log: [],
  removed: new Set(),
  owed: new Set(),
});

export class World {
  clock = new ManualClock();
  objectStore = new MemoryObjects();
  root = DATA;
  /** By id, each confirmed message, with its `door` and the time after which it must not be delivered. */
  confirmed = new Map();
  acked = new Set();
  /** Ids that were found nowhere at an earlier audit. */
  gone = new Set();
  consumers = new Consumers(this);
  /** Each has its `door`, its `consumer`, the ids that it `acks`, and the `messages` that it has sent to its `target`. */
  transactions = new Set();
  /** What operators were told that they destroyed, and what compaction took from a subscription. */
  destroyed = { purged: 0, 'dropped while held': 0, superseded: 0 };
  /** The counters of the broker's earlier runs, which a restart sets to zero. */
  earlierCounts = {};
  /** The counters at the latest audit, those of earlier runs included. */
  counts = {};
  lastId = 0;

  // A routing key that ends in a place's `word` leads there from `amq.topic`. Its `readers` are the doors that consume it.
  dead = { name: DEAD, readers: QUEUE_READERS };
  session = { name: SESSION_QUEUE, word: 'devices', type: 'quorum', readers: ['mqtt'] };
  events = streamOf('events');
  latest = streamOf('latest', { compact: true, 'key-header': 'item' });
  streams = [this.events, this.latest];
  #publishers = new Map();
  /** What ends each client's socket. */
  #hangUps = [];

  /** With `isPlain`, the services have no arguments, and only the first has a bystander. */
  static async open(t, random, evidence, { isSmall, threads, isPlain }) {
    const world = Object.assign(new World(), { t, evidence, threads, disk: newDisk(random.below(2 ** 30)) });
    // With small sizes, messages are sealed, rewritten and archived all the time.
    world.sizes = isSmall ? { ...SMALL_SIZES, unsyncedLimitBytes: 1 << 20 } : undefined;
    t.after(() => world.#hangUp());
    await world.#start();
    world.services = range(SERVICES, (index) => {
      const [name, type] = [`service-${index}`, index === 0 ? 'quorum' : random.pick(['quorum', 'classic'])];
      const settings = isPlain ? {} : randomSettings(random, type);
      const hasBystander = isPlain ? index === 0 : random.oneIn(2);
      return { name, word: name, type, settings, hasBystander, readers: QUEUE_READERS };
    });
    world.queues = [...world.services, world.session];
    world.places = [...world.queues, ...world.streams];
    await world.#declare();
    return world;
  }

  connect(door) {
    return DOORS[door].open({ after: (hangUp) => this.#hangUps.push(hangUp) }, this.rig);
  }

  async publisher(door) {
    if (this.#publishers.get(door)?.isClosed !== false) this.#publishers.set(door, await this.connect(door));
    return this.#publishers.get(door);
  }

  /** Records messages that the broker has taken for a queue or a stream. */
  confirm(place, messages) {
    for (const message of messages) {
      this.confirmed.set(message.id, {
        ...message,
        expiresAt: this.clock.now() + (message.expiration ?? Infinity),
      });
      place.log?.push(message.id);
      place.owed?.add(message.id);
    }
  }

  /** Resolves when the broker has nothing left to do at this time, and the consumers have what it sent them. */
  async settle() {
    await this.channel.checkExchange(DEAD);
    let quietTurns = 0;
    this.disk.beforeOperation = this.objectStore.before = () => void (quietTurns = 0);
    while (quietTurns++ < QUIET_TURNS) await this.clock.settle();
    await this.consumers.gather();
  }

  async pass(ms) {
    // The broker drops a client that is silent for a minute.
    if (ms >= SECOND)
      await Promise.all([...this.#publishers.values(), ...this.consumers.clients].map(keepAlive));
    await this.settle();
    this.clock.advance(ms);
    await this.settle();
  }

  /** `how` is `stop`, `crash` or `backup`. */
  async restart(how) {
    if (how === 'backup') await backUp(this.rig, Object.assign(this, { root: `${this.root}+` }));
    if (how !== 'stop') this.disk.cutPower();
    this.#hangUp();
    await (how === 'stop' ? this.rig.stop() : this.rig.kill());
    this.objectStore.refusesRemoval = false;
    this.earlierCounts = this.counts;
    this.consumers.forgetAll();
    this.#publishers.clear();
    await this.#start();
  }

  /** A broker that stops would wait for its clients' goodbyes, by a clock that stands still. */
  #hangUp() {
    for (const hangUp of this.#hangUps.splice(0)) void hangUp();
  }

  async #start() {
    const { disk, root, clock, objectStore, sizes, threads } = this;
    const parts = { disk, root, clock, objectStore, sizes };
    this.rig = await startRig(this.t, { ...parts, ...EVERY_PORT, threads, holdLimit: HOLD_LIMIT });
    this.channel = await openChannel(await this.rig.connection('/', '?heartbeat=0'));
  }

  async #declare() {
    const { channel, rig } = this;
    const declare = (name, type, settings) => {
      const pairs = Object.entries({ 'queue-type': type, ...settings });
      return channel.assertQueue(name, {
        arguments: Object.fromEntries(pairs.map(([key, value]) => [`x-${key}`, value])),
      });
    };
    await channel.assertExchange(DEAD, 'fanout');
    await declare(DEAD, 'quorum', {});
    const definition = { 'max-length': 6, overflow: 'reject-publish' };
    await rig.http('PUT', `policies/%2F/${DEAD}`, { pattern: `^${DEAD}$`, 'apply-to': 'queues', definition });
    await channel.bindQueue(DEAD, DEAD, '');
    // What a service does without is `missed` if this queue gets it, and `unroutable` if not.
    await declare('bystander', 'stream', {});
    for (const { name, type, settings, hasBystander } of this.services) {
      await channel.assertExchange(name, 'topic');
      await channel.bindExchange(name, 'amq.topic', `#.${name}`);
      await declare(name, type, settings);
      await channel.bindQueue(name, name, '#');
      if (hasBystander) await channel.bindQueue('bystander', name, '#');
    }
    for (const { name, type, settings } of this.streams) {
      await declare(name, type, settings);
      await channel.bindQueue(name, 'amq.topic', `#.${name}`);
      await rig.http(
        'PUT',
        `/admin/v2/persistent/public/default/${name}/subscription/${Consumers.SUBSCRIPTION}`,
      );
    }
    await (await this.connect('mqtt')).subscribe(`+.+.${this.session.word}`);
    // Otherwise an unroutable message of MQTT is dropped.
    const holding = {
      pattern: '^amq.topic$',
      'apply-to': 'exchanges',
      definition: { 'hold-unroutable': true },
    };
    await rig.http('PUT', 'policies/%2F/hold', holding);
  }
}

const keepAlive = (client) => client.isClosed || client.sync();
