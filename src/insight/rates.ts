import type { Counted, Counters } from '../broker/statistics.ts';
import type { VirtualHost } from '../broker/virtual-host.ts';
import { Pacer } from '../support/async/pacer.ts';
import { type Clock, Wakeup } from '../support/clock.ts';

const SAMPLE_EVERY_MS = 5000;
const LONG_SAMPLE_MS = 10;

/** The rates of a subject of which nothing has moved. */
const STILL: Counters = {};

interface Sample {
  time: number;
  readonly counters: Counters;
  readonly gauges?: Counters;
  readonly rates: Counters;
  readonly idleSince: number | undefined;
}

/** Turns counters into rates per second, by sampling them every few seconds. */
export class Rates {
  readonly #clock: Clock;
  readonly #subjects: () => Iterable<Counted>;
  readonly #samples = new WeakMap<Counted, Sample>();
  readonly #wakeup: Wakeup;
  #roundBeganAt: number;

  constructor(clock: Clock, subjects: () => Iterable<Counted>) {
    this.#clock = clock;
    this.#subjects = subjects;
    this.#roundBeganAt = clock.now();
    this.#wakeup = new Wakeup(clock, () => void this.#sample());
    this.#wakeup.within(SAMPLE_EVERY_MS);
  }

  /** A counter that has not moved is left out. */
  of(subject: Counted): Counters {
    return this.#samples.get(subject)?.rates ?? {};
  }

  /** When the subject's counters last moved, if that was before the latest sample. */
  idleSince(subject: Counted): number | undefined {
    return this.#samples.get(subject)?.idleSince;
  }

  stop(): void {
    this.#wakeup.stop();
  }

  async #sample(): Promise<void> {
    const pacer = new Pacer(this.#clock);
    const unseen: Sample = { time: this.#roundBeganAt, counters: {}, rates: {}, idleSince: undefined };
    this.#roundBeganAt = this.#clock.now();
    for (const subject of this.#subjects()) {
      const before = this.#samples.get(subject) ?? unseen;
      const [time, counters, gauges] = [this.#clock.now(), subject.counters(), subject.gauges?.()];
      // Thousands of idle queues keep their samples, which spares the garbage collector.
      if (before.rates === STILL && isSame(counters, before.counters) && isSame(gauges, before.gauges))
        before.time = time;
      else this.#samples.set(subject, sampleAfter(before, time, counters, gauges));
      // The counters of a broker or a virtual host add up every queue, which may take a turn's time alone.
      if (pacer.step(100) || this.#clock.now() - time > LONG_SAMPLE_MS) await pacer.pause();
    }
    this.#wakeup.within(SAMPLE_EVERY_MS);
  }
}

function sampleAfter(before: Sample, time: number, counters: Counters, gauges: Counters | undefined): Sample {
  const ms = Math.max(1, time - before.time);
  const rates: Record<string, number> = {};
  for (const name in counters) {
    const rise = counters[name] - (before.counters[name] ?? 0);
    if (rise > 0) rates[name] = (1000 * rise) / ms;
  }
  const idleSince = Object.keys(rates).length > 0 ? undefined : (before.idleSince ?? before.time);
  for (const name in gauges) {
    const change = gauges[name] - ((before.gauges ?? gauges)[name] ?? 0);
    if (change !== 0) rates[name] = (1000 * change) / ms;
  }
  return {
    time,
    counters: compact(counters),
    gauges: gauges && compact(gauges),
    rates: compact(rates),
    idleSince,
  };
}

/** A missing counter is 0, so the many queues that have never had a message share one object. */
function compact(counters: Counters): Counters {
  return isSame(counters, STILL) ? STILL : counters;
}

function isSame(counters: Counters | undefined, before: Counters | undefined): boolean {
  for (const name in counters) if (counters[name] !== (before?.[name] ?? 0)) return false;
  return true;
}

/** Everything that has rates: the broker, its connections, each virtual host and exchange, and each queue on this node. */
export function* countedIn(
  broker: Counted & { readonly connections: { readonly all: Iterable<Counted> } },
  vhosts: Iterable<VirtualHost>,
): Generator<Counted> {
  yield* [broker, ...broker.connections.all];
  for (const vhost of vhosts)
    yield* [vhost, ...vhost.exchanges.values(), ...vhost.queues.values().filter(({ isHere }) => isHere)];
}
