// A broker with a few services, and what its clients have been told. Each message is meant for one service alone.
import { newDisk, startRig } from '../faults/rig.ts';
import { openChannel, range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';

export const DEAD = 'dead';
export const SECOND = 1000;
const SERVICES = 2;
/** Small enough for a few dozen messages to overrun. */
const HOLD_LIMIT = 3000;
/** More than the simulated disk lets pass before an operation. */
const QUIET_TURNS = 25;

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

export class World {
  clock = new ManualClock();
  /** By id, the time after which a confirmed message must not be delivered. */
  confirmed = new Map();
  acked = new Set();
  /** Ids that were found nowhere at an earlier audit. */
  gone = new Set();
  /** By id, the deliveries that the client has yet to answer. */
  unanswered = new Map();
  /** What operators were told that they destroyed. */
  destroyed = { purged: 0, 'dropped while held': 0 };
  /** The counters of the broker's earlier runs, which a restart sets to zero. */
  earlierCounts = {};
  /** The counters at the latest audit, those of earlier runs included. */
  counts = {};
  lastId = 0;

  static async open(t, random, { isSmall }) {
    const world = Object.assign(new World(), { t, disk: newDisk(random.below(2 ** 30)) });
    // With small sizes, messages are sealed and rewritten all the time.
    world.sizes = isSmall ? { ...SMALL_SIZES, unsyncedLimitBytes: 1 << 20 } : undefined;
    await world.#start();
    world.services = range(SERVICES, (index) => {
      const type = index === 0 ? 'quorum' : random.pick(['quorum', 'classic']);
      return { name: `service-${index}`, type, settings: randomSettings(random, type) };
    });
    await world.#declare(random);
    return world;
  }

  /** Resolves when the broker has handled all that the client sent, and has nothing left to do at this time. */
  async settle() {
    await this.channel.checkExchange(DEAD);
    let quietTurns = 0;
    this.disk.beforeOperation = () => (quietTurns = 0);
    while (quietTurns++ < QUIET_TURNS) await this.clock.settle();
    await this.channel.checkExchange(DEAD);
  }

  /** The broker takes back what the client had not answered. */
  async reconnect() {
    await this.connection.close();
    await this.#connect();
  }

  async restart({ isCrash }) {
    if (isCrash) this.disk.cutPower();
    await (isCrash ? this.rig.kill() : this.rig.stop());
    this.earlierCounts = this.counts;
    await this.#start();
  }

  async #start() {
    this.rig = await startRig(this.t, {
      disk: this.disk,
      clock: this.clock,
      holdLimit: HOLD_LIMIT,
      sizes: this.sizes,
    });
    await this.#connect();
  }

  async #connect() {
    this.unanswered.clear();
    this.connection = await this.rig.connection('/', '?heartbeat=0');
    this.channel = await openChannel(this.connection);
  }

  async #declare(random) {
    const { channel } = this;
    const declare = (name, type, settings) => {
      const pairs = Object.entries({ 'queue-type': type, ...settings });
      return channel.assertQueue(name, {
        arguments: Object.fromEntries(pairs.map(([key, value]) => [`x-${key}`, value])),
      });
    };
    await channel.assertExchange(DEAD, 'fanout');
    await declare(DEAD, 'quorum', { 'max-length': 6, overflow: 'reject-publish' });
    await channel.bindQueue(DEAD, DEAD, '');
    // What a service does without is `missed` if this queue gets it, and `unroutable` if not.
    await declare('bystander', 'stream', {});
    for (const { name, type, settings } of this.services) {
      await channel.assertExchange(name, 'topic');
      await declare(name, type, settings);
      await channel.bindQueue(name, name, '#');
      if (random.oneIn(2)) await channel.bindQueue('bystander', name, '#');
    }
  }
}
