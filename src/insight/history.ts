// The last hour of rates, backlog and lag. Samples lie on whole steps of the clock, so all nodes' samples line up.
import type { Queue } from '../broker/queues/queue.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import { Pacer } from '../support/async/pacer.ts';
import { type Clock, Wakeup } from '../support/clock.ts';
import { type QueueLag, measureQueueLag } from './queue-lag.ts';
import type { Rates } from './rates.ts';

export const STEP_MS = 5000;
const SLOTS = 720;
/** A track takes 26 kB. A queue or a virtual host that has had only zeros for an hour has no track. */
export const MOST_QUEUE_TRACKS = 500;

const add = (a: number, b: number): number => a + b;

/** Each series, and how its values from several queues, virtual hosts or nodes are combined. */
const SERIES = {
  published: add,
  delivered: add,
  acked: add,
  unroutable: add,
  ready: add,
  unacked: add,
  oldestSeconds: Math.max,
  lag: add,
  lagSeconds: Math.max,
} satisfies Record<string, (a: number, b: number) => number>;

export type SeriesName = keyof typeof SERIES;
type Sample = Partial<Record<SeriesName, number>>;
const NAMES = Object.keys(SERIES) as SeriesName[];

interface Samples {
  /** The time of the first value of each series. */
  readonly start: number;
  readonly series: Record<SeriesName, number[]>;
}

/** Combines several nodes' samples, up to the last slot that every node has recorded. */
export function joinSamples(all: readonly Samples[]): Samples {
  const start = Math.min(...all.map((each) => each.start));
  const end = Math.min(...all.map((each) => each.start + each.series.lag.length * STEP_MS));
  const columnOf = (name: SeriesName): number[] =>
    Array.from({ length: Math.max(0, (end - start) / STEP_MS) }, (_, index) => {
      const values = all.map((each) => each.series[name][index - (each.start - start) / STEP_MS] ?? 0);
      return toTenths(values.reduce((a, b) => SERIES[name](a, b)));
    });
  return {
    start,
    series: Object.fromEntries(NAMES.map((name) => [name, columnOf(name)])) as Samples['series'],
  };
}

/** A ring of samples for one queue or virtual host. A slot that was never written reads as zeros. */
class Track {
  /** Before this slot, the queue may have had traffic that was not recorded. */
  readonly knownFrom: number;
  lastWritten = 0;
  readonly #values = new Float32Array(SLOTS * NAMES.length);

  constructor(knownFrom: number) {
    this.knownFrom = knownFrom;
  }

  /** One sample stands for all the slots from `first` to `last`, since sampling can run late. */
  write(first: number, last: number, sample: Sample): void {
    for (let slot = Math.max(this.lastWritten, last - SLOTS) + 1; slot <= last; slot++) {
      const at = (slot % SLOTS) * NAMES.length;
      NAMES.forEach((name, index) => (this.#values[at + index] = slot < first ? 0 : (sample[name] ?? 0)));
    }
    this.lastWritten = last;
  }

  read(slot: number, index: number): number {
    const isKept = slot <= this.lastWritten && slot > this.lastWritten - SLOTS;
    return isKept ? this.#values[(slot % SLOTS) * NAMES.length + index] : 0;
  }
}

export class History {
  readonly #clock: Clock;
  readonly #rates: Rates;
  readonly #vhosts: ReadonlyMap<string, VirtualHost>;
  readonly #ofVhosts = new WeakMap<VirtualHost, Track>();
  /** In the order of use: the queue that was asked for most recently comes last. */
  readonly #ofQueues = new Map<Queue, Track>();
  readonly #wakeup: Wakeup;
  readonly #firstSlot: number;
  #lastSlot: number;
  /** From this slot on, every queue that had something to record had a track. */
  #completeFrom = 0;

  constructor(clock: Clock, rates: Rates, vhosts: ReadonlyMap<string, VirtualHost>) {
    this.#clock = clock;
    this.#rates = rates;
    this.#vhosts = vhosts;
    this.#lastSlot = slotAt(clock.now());
    this.#firstSlot = this.#lastSlot + 1;
    this.#wakeup = new Wakeup(clock, () => void this.#record());
    this.#wakeup.at(this.#firstSlot * STEP_MS);
  }

  ofVirtualHosts(vhosts: readonly VirtualHost[]): Promise<Samples> {
    return this.#merge(vhosts.flatMap((vhost) => this.#ofVhosts.get(vhost) ?? []));
  }

  /** A queue with no track gets a track now. At the limit, the least recently used track is dropped. */
  ofQueue(queue: Queue): Promise<Samples> {
    const tracks = this.#ofQueues;
    const track = tracks.get(queue) ?? new Track(this.#completeFrom);
    tracks.delete(queue);
    if (tracks.size === MOST_QUEUE_TRACKS) {
      tracks.delete(tracks.keys().next().value!);
      this.#completeFrom = this.#lastSlot + 1;
    }
    tracks.set(queue, track);
    return this.#merge([track], track.knownFrom);
  }

  stop(): void {
    this.#wakeup.stop();
  }

  async #merge(tracks: readonly Track[], knownFrom = 0): Promise<Samples> {
    const first = Math.max(this.#firstSlot, this.#lastSlot - SLOTS + 1, knownFrom);
    const length = Math.max(0, this.#lastSlot - first + 1);
    const columns = NAMES.map(() => new Array<number>(length).fill(0));
    const pacer = new Pacer(this.#clock);
    for (const track of tracks) {
      columns.forEach((column, index) => {
        const join = SERIES[NAMES[index]];
        for (let i = 0; i < length; i++) column[i] = join(column[i], track.read(first + i, index));
      });
      if (pacer.step(length)) await pacer.pause();
    }
    const series = NAMES.map((name, index) => [name, columns[index].map(toTenths)]);
    return { start: first * STEP_MS, series: Object.fromEntries(series) as Samples['series'] };
  }

  async #record(): Promise<void> {
    const now = this.#clock.now();
    const [first, last] = [this.#lastSlot + 1, slotAt(now)];
    // After the clock is set back, nothing is recorded until it has caught up.
    if (last >= first) {
      const pacer = new Pacer(this.#clock);
      for (const vhost of this.#vhosts.values()) await this.#recordIn(vhost, first, last, now, pacer);
      for (const [queue, { lastWritten }] of this.#ofQueues)
        if (isGone(queue) || lastWritten <= last - SLOTS) this.#ofQueues.delete(queue);
      this.#lastSlot = last;
    }
    this.#wakeup.at((this.#lastSlot + 1) * STEP_MS);
  }

  async #recordIn(vhost: VirtualHost, first: number, last: number, now: number, pacer: Pacer): Promise<void> {
    const total: Sample = {};
    for (const queue of vhost.queues.values()) {
      if (pacer.step(10)) await pacer.pause();
      if (!queue.isHere) continue;
      let lag = measureQueueLag(queue, now);
      if (lag.refine !== undefined) {
        await lag.refine();
        lag = measureQueueLag(queue, now);
      }
      const sample = this.#sampleOf(queue, lag);
      if (sample === undefined) continue;
      pacer.step(100);
      this.#trackOf(queue, last)?.write(first, last, sample);
      for (const name of NAMES) total[name] = SERIES[name](total[name] ?? 0, sample[name] ?? 0);
    }
    // A message counts once, however many queues it reached.
    const { publish = 0, drop_unroutable = 0, return_unroutable = 0 } = this.#rates.of(vhost);
    Object.assign(total, { published: publish, unroutable: drop_unroutable + return_unroutable });
    const track = this.#ofVhosts.get(vhost);
    if (Object.values(total).some((value) => value > 0)) {
      const written = track ?? new Track(0);
      written.write(first, last, total);
      this.#ofVhosts.set(vhost, written);
    } else if (track !== undefined && track.lastWritten <= last - SLOTS) this.#ofVhosts.delete(vhost);
  }

  /** `undefined` stands for all zeros. */
  #sampleOf(queue: Queue, { lag, lagSeconds }: QueueLag): Sample | undefined {
    const { publish: published = 0, deliver_get: delivered = 0, ack: acked = 0 } = this.#rates.of(queue);
    if (published + delivered + acked + lag === 0) return undefined;
    if (queue.type === 'stream') return { published, delivered, acked, lag, lagSeconds };
    const { ready, unacked } = queue.account;
    return { published, delivered, acked, ready, unacked, oldestSeconds: lagSeconds };
  }

  #trackOf(queue: Queue, slot: number): Track | undefined {
    const tracks = this.#ofQueues;
    if (!tracks.has(queue)) {
      if (tracks.size < MOST_QUEUE_TRACKS) tracks.set(queue, new Track(this.#completeFrom));
      else this.#completeFrom = slot + 1;
    }
    return tracks.get(queue);
  }
}

const isGone = (queue: Queue): boolean => queue.hasMoved || !queue.isHere || queue.log.isDropped;
const slotAt = (time: number): number => Math.floor(time / STEP_MS);
const toTenths = (value: number): number => Math.round(10 * value) / 10;
