// A broker in this process, on any disk, archive and clock. Tests act as its users do, but watch its jobs from inside,
// since a request could wake a job that would not have woken by itself.
import assert from 'node:assert/strict';
import { DATA, newDisk, OwnClock, startRig } from '../faults/rig.ts';
import { publish, range, until } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { MemoryObjects } from '../support/memory-objects.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';

export const RESERVE = 64 << 10;
/** Three times what the cache holds, so that a job has to read. */
export const COUNT = 12;
const PATIENCE_MS = 180_000;
const HOUR_MS = 3_600_000;

export const bodiesOf = (label) => range(COUNT, (index) => `<${label} ${index}>`.padEnd(1000, '.'));

/** Moves at each tick of a real timer, and so slows down with a busy machine. It hurries only while a test waits. */
class TickingClock extends ManualClock {
  waiters = 0;

  constructor(t, stepMs) {
    super();
    const timer = setInterval(() => this.advance(this.waiters > 0 ? stepMs : 2), 1).unref();
    // Whatever else ends with the test may need time to pass.
    t.after(() => t.after(() => clearInterval(timer)));
  }
}

export class Site {
  /** Nothing is sealed or merged until a job asks for that. */
  sizes = { ...SMALL_SIZES, coldAfterMs: 1000 * HOUR_MS, mostRuns: 1 << 18, mostParts: 1 << 17 };
  /** When a job with a deadline falls due, counted from its `arm`. */
  delayMs = HOUR_MS;

  /** `options` are those of `startRig`. */
  constructor(t, options, stepMs) {
    this.t = t;
    this.clock = stepMs === undefined ? new OwnClock() : new TickingClock(t, stepMs);
    this.options = { sizes: this.sizes, mqttPort: 0, ...options };
    if (stepMs !== undefined) this.options.clock = this.clock;
  }

  static simulated(t) {
    const [disk, store] = [newDisk(1), new MemoryObjects()];
    return Object.assign(new Site(t, { disk, objectStore: store, diskFreeLimit: RESERVE }, 250), {
      disk,
      store,
      keys: async () => [...store.objects.keys()],
      contents: async () => [...disk.files(DATA).values(), ...store.objects.values()],
    });
  }

  async start() {
    this.rig = await startRig(this.t, this.options);
    await this.connect();
    return this;
  }

  /** A leap of the clock, or a node that joins afresh, ends the earlier connections. */
  async connect() {
    this.channel = await this.rig.channel();
  }

  /** A simulated disk loses its power. */
  async restart() {
    this.disk?.cutPower();
    await (this.disk ? this.rig.kill() : this.rig.stop());
    await this.start();
  }

  get broker() {
    return this.rig.server.broker;
  }

  get vhost() {
    return this.broker.vhosts.get('/');
  }

  logOf(queue) {
    return this.vhost.queues.get(queue).log;
  }

  /** Whether `check` holds of the queue's log, with nothing left to write. */
  durably(queue, check) {
    const log = this.logOf(queue);
    return check(log) && log.store.commit.isIdle && this.broker.storage.topology.commit.isIdle;
  }

  http(...parameters) {
    return this.rig.http(...parameters);
  }

  declare(queue, type, more) {
    return this.channel.assertQueue(queue, { arguments: { 'x-queue-type': type, ...more } });
  }

  async fill(queue, type, more) {
    await this.declare(queue, type, more);
    await publish(this.channel, '', queue, bodiesOf(queue));
  }

  /** Resolves once the stream's messages are only in the archive. */
  async archive(stream) {
    await this.setPolicy(stream, { 'local-max-age': '1s' });
    await this.until(() => this.isArchived(stream));
  }

  isArchived(stream) {
    const { index, store } = this.logOf(stream);
    const isAway = index.parts.every(({ segment }) => !segment.isLocal);
    return index.runs.count === 0 && isAway && !store.manifest.hasUnsaved;
  }

  setPolicy(queue, definition) {
    return this.http('PUT', `policies/%2F/${queue}`, { pattern: `^${queue}$`, definition });
  }

  erase() {
    return this.http('POST', 'keyway/erase');
  }

  async assertHas(queue, bodies) {
    assert.deepEqual(
      (await this.rig.browse(queue)).map(({ payload }) => payload),
      bodies,
    );
  }

  until(condition) {
    return this.#hurried(until(condition, PATIENCE_MS));
  }

  pass(ms) {
    return this.#hurried(new Promise((resolve) => this.clock.after(ms, resolve)));
  }

  #hurried(wait) {
    this.clock.waiters++;
    return wait.finally(() => this.clock.waiters--);
  }

  async reachDeadlines() {
    await (this.clock.advance?.(this.delayMs) ?? this.pass(this.delayMs));
  }

  /** Whether the log has an entry like this, at `from` or later. */
  hasLogged(pattern, from = 0) {
    return this.rig.log.slice(from).some((entry) => pattern.test(JSON.stringify(entry)));
  }
}
