import type { Countable } from '../../support/key-shapes.ts';

/** A window is kept as slots, so its counts are exact to within its oldest slot. */
const WINDOWS = {
  minute: { slotMs: 10_000, slots: 6 },
  hour: { slotMs: 300_000, slots: 12 },
  day: { slotMs: 3_600_000, slots: 24 },
} as const;

export type CensusWindow = keyof typeof WINDOWS;

const MOST_PRODUCERS = 32;
const MOST_ROUTES = 16;

export interface TrafficAmount {
  messages: number;
  bytes: number;
  /** How many of the messages reached no queue. */
  unroutable: number;
}

interface ProducerTraffic {
  messages: number;
  lastSeen: number;
}

export interface ProducerConnection {
  readonly isOpen: boolean;
}

/** Who publishes. Several connections may share a label. */
export interface ProducerIdentity {
  readonly label: string;
  readonly connection: ProducerConnection | undefined;
}

/** The latest slots of one window that are not empty, oldest first. */
type Slots = (TrafficAmount & { readonly slot: number })[];

/** The traffic of one key or shape. Consecutive messages from one producer cost a few additions each. */
export class KeyTraffic implements Countable<KeyTraffic> {
  lastSeen = 0;
  /** Whether producers or queues had to be left out. */
  isPartial = false;
  readonly #windows: Record<CensusWindow, Slots> = { minute: [], hour: [], day: [] };
  readonly #producers = new Map<string, ProducerTraffic>();
  /** The sets of queues that the key reached and, in `#routeTimes`, when it last reached each set. */
  readonly #routes: (readonly string[])[] = [];
  readonly #routeTimes: number[] = [];
  #latestRoute = 0;
  #nextReplaced = 0;

  // The latest consecutive messages from one producer, which `#flush` adds to the windows.
  #messages = 0;
  #bytes = 0;
  #unroutable = 0;
  #label = '';
  #beganAt = 0;
  #endsAt = 0;

  get weight(): number {
    return this.#windows.day.reduce((sum, { messages }) => sum + messages, this.#messages);
  }

  /** `queues` is compared by identity. `bytes` is the size of each of the `count` messages. */
  add(bytes: number, { label }: ProducerIdentity, queues: readonly string[], now: number, count = 1): void {
    if (label !== this.#label || now >= this.#endsAt || this.#messages === 0) {
      this.#flush();
      this.#label = label;
      this.#beganAt = now;
      this.#endsAt = (Math.floor(now / WINDOWS.minute.slotMs) + 1) * WINDOWS.minute.slotMs;
    }
    this.#messages += count;
    this.#bytes += bytes * count;
    if (queues.length === 0) this.#unroutable += count;
    else this.#addQueues(queues, now);
    this.lastSeen = now;
  }

  amountIn(window: CensusWindow, now: number): TrafficAmount {
    this.#flush();
    const sum = { messages: 0, bytes: 0, unroutable: 0 };
    for (const each of this.#windows[window])
      if ((each.slot + 1) * WINDOWS[window].slotMs > startOf(window, now)) addTo(sum, each);
    return sum;
  }

  /** The producers' counts are of all time, not of the window. */
  producersSince(time: number): [string, ProducerTraffic][] {
    this.#flush();
    return [...this.#producers].filter(([, { lastSeen }]) => lastSeen >= time);
  }

  queuesSince(time: number): string[] {
    return [...new Set(this.#routes.filter((_, index) => this.#routeTimes[index] >= time).flat())].sort();
  }

  absorb(other: KeyTraffic): void {
    other.#flush();
    for (const window of NAMES)
      for (const each of other.#windows[window]) this.#addToSlot(window, each.slot, each);
    for (const [label, traffic] of other.#producers)
      this.#addProducer(label, traffic.messages, traffic.lastSeen);
    other.#routes.forEach((queues, index) => this.#addQueues(queues, other.#routeTimes[index]));
    this.lastSeen = Math.max(this.lastSeen, other.lastSeen);
    this.isPartial ||= other.isPartial;
  }

  #flush(): void {
    const messages = this.#messages;
    if (messages === 0) return;
    const amount = { messages, bytes: this.#bytes, unroutable: this.#unroutable };
    for (const window of NAMES)
      this.#addToSlot(window, Math.floor(this.#beganAt / WINDOWS[window].slotMs), amount);
    this.#addProducer(this.#label, messages, this.lastSeen);
    this.#messages = this.#bytes = this.#unroutable = 0;
  }

  #addToSlot(window: CensusWindow, slot: number, amount: TrafficAmount): void {
    const slots = this.#windows[window];
    let index = slots.length - 1;
    while (index >= 0 && slots[index].slot > slot) index--;
    if (slots.at(index)?.slot !== slot)
      slots.splice(++index, 0, { slot, messages: 0, bytes: 0, unroutable: 0 });
    addTo(slots[index], amount);
    if (slots.length > WINDOWS[window].slots + 1) slots.shift();
  }

  /** Past the limit, the producer that was seen longest ago is forgotten. */
  #addProducer(label: string, messages: number, lastSeen: number): void {
    const producers = this.#producers;
    const known = producers.get(label);
    if (known !== undefined) {
      known.messages += messages;
      known.lastSeen = Math.max(known.lastSeen, lastSeen);
    } else if (producers.set(label, { messages, lastSeen }).size > MOST_PRODUCERS) {
      const [oldest] = [...producers].reduce((a, b) => (b[1].lastSeen < a[1].lastSeen ? b : a));
      producers.delete(oldest);
      this.isPartial = true;
    }
  }

  /** Runs for every message, since each key of a shape may reach a different queue. */
  #addQueues(queues: readonly string[], time: number): void {
    const routes = this.#routes;
    let index = this.#latestRoute;
    if (index === routes.length || routes[index] !== queues) index = routes.indexOf(queues);
    if (index < 0) {
      this.isPartial ||= routes.length === MOST_ROUTES;
      index = routes.length < MOST_ROUTES ? routes.length : this.#nextReplaced;
      this.#nextReplaced = (index + 1) % MOST_ROUTES;
      routes[index] = queues;
      this.#routeTimes[index] = time;
    } else if (time > this.#routeTimes[index]) this.#routeTimes[index] = time;
    this.#latestRoute = index;
  }
}

const NAMES = Object.keys(WINDOWS) as CensusWindow[];

/** Where a window begins: at the start of the slot that its nominal start falls in. */
export function startOf(window: CensusWindow, now: number): number {
  const { slotMs, slots } = WINDOWS[window];
  return (Math.floor(now / slotMs) - slots) * slotMs;
}

function addTo(sum: TrafficAmount, { messages, bytes, unroutable }: TrafficAmount): void {
  sum.messages += messages;
  sum.bytes += bytes;
  sum.unroutable += unroutable;
}
