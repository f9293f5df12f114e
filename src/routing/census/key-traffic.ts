import type { Countable } from './key-shapes.ts';

/** Each is kept as a ring of slots, so it is exact to within the oldest slot. */
export const WINDOWS = {
  minute: { slotMs: 10_000, slots: 6 },
  hour: { slotMs: 300_000, slots: 12 },
  day: { slotMs: 3_600_000, slots: 24 },
} as const;

export type Window = keyof typeof WINDOWS;

const MOST_PRODUCERS = 32;
const MOST_ROUTES = 16;

export interface Amount {
  messages: number;
  bytes: number;
  /** Those of the messages that reached no queue. */
  unroutable: number;
}

export interface ProducerTraffic {
  messages: number;
  lastSeen: number;
  /** The longest that it has paused between two of these messages. */
  longestGapMs: number;
}

/** Who publishes. Its name is asked for once per run of its messages. */
export interface Producer {
  readonly label: string;
}

/** The latest slots of one window that have anything in them, oldest first. */
type Slots = (Amount & { readonly slot: number })[];

/** What has been seen of one key or shape. Messages from one producer to the same queues cost two additions each. */
export class KeyTraffic implements Countable<KeyTraffic> {
  lastSeen = 0;
  /** Whether producers or queues had to be left out. */
  isPartial = false;
  readonly #windows: Record<Window, Slots> = { minute: [], hour: [], day: [] };
  readonly #producers = new Map<string, ProducerTraffic>();
  /** Each set of queues that it reached, and when last. */
  readonly #reached = new Map<readonly string[], number>();

  // The present run, which is booked when it ends.
  #messages = 0;
  #bytes = 0;
  #label = '';
  #queues: readonly string[] = [];
  #beganAt = 0;
  #endsAt = 0;

  get weight(): number {
    return this.#windows.day.reduce((sum, { messages }) => sum + messages, this.#messages);
  }

  /** `queues` is compared by identity. */
  add(bytes: number, { label }: Producer, queues: readonly string[], now: number): void {
    if (label !== this.#label || queues !== this.#queues || now >= this.#endsAt || this.#messages === 0) {
      this.#book();
      this.#label = label;
      this.#queues = queues;
      this.#beganAt = now;
      this.#endsAt = (Math.floor(now / WINDOWS.minute.slotMs) + 1) * WINDOWS.minute.slotMs;
    }
    this.#messages++;
    this.#bytes += bytes;
    this.lastSeen = now;
  }

  amountIn(window: Window, now: number): Amount {
    this.#book();
    const sum = { messages: 0, bytes: 0, unroutable: 0 };
    for (const each of this.#windows[window])
      if ((each.slot + 1) * WINDOWS[window].slotMs > startOf(window, now)) addTo(sum, each);
    return sum;
  }

  /** Their counts are of all time, not of the window. */
  producersSince(time: number): [string, ProducerTraffic][] {
    this.#book();
    return [...this.#producers].filter(([, { lastSeen }]) => lastSeen >= time);
  }

  queuesSince(time: number): string[] {
    this.#book();
    return [
      ...new Set([...this.#reached].flatMap(([queues, lastSeen]) => (lastSeen >= time ? queues : []))),
    ].sort();
  }

  absorb(other: KeyTraffic): void {
    other.#book();
    for (const window of NAMES)
      for (const each of other.#windows[window]) this.#addToSlot(window, each.slot, each);
    for (const [label, traffic] of other.#producers) this.#addProducer(label, traffic, traffic.lastSeen);
    for (const [queues, time] of other.#reached) this.#addQueues(queues, time);
    this.lastSeen = Math.max(this.lastSeen, other.lastSeen);
    this.isPartial ||= other.isPartial;
  }

  #book(): void {
    const messages = this.#messages;
    if (messages === 0) return;
    const amount = { messages, bytes: this.#bytes, unroutable: this.#queues.length === 0 ? messages : 0 };
    for (const window of NAMES)
      this.#addToSlot(window, Math.floor(this.#beganAt / WINDOWS[window].slotMs), amount);
    this.#addProducer(this.#label, { messages, lastSeen: this.lastSeen, longestGapMs: 0 }, this.#beganAt);
    this.#addQueues(this.#queues, this.lastSeen);
    this.#messages = this.#bytes = 0;
  }

  #addToSlot(window: Window, slot: number, amount: Amount): void {
    const slots = this.#windows[window];
    let index = slots.length - 1;
    while (index >= 0 && slots[index].slot > slot) index--;
    if (slots.at(index)?.slot !== slot)
      slots.splice(++index, 0, { slot, messages: 0, bytes: 0, unroutable: 0 });
    addTo(slots[index], amount);
    if (slots.length > WINDOWS[window].slots + 1) slots.shift();
  }

  #addProducer(label: string, traffic: ProducerTraffic, beganAt: number): void {
    const known = this.#producers.get(label);
    if (known === undefined)
      return this.#remember(
        this.#producers,
        label,
        { ...traffic },
        MOST_PRODUCERS,
        ({ lastSeen }) => lastSeen,
      );
    known.messages += traffic.messages;
    known.longestGapMs = Math.max(known.longestGapMs, traffic.longestGapMs, beganAt - known.lastSeen);
    known.lastSeen = Math.max(known.lastSeen, traffic.lastSeen);
  }

  #addQueues(queues: readonly string[], time: number): void {
    this.#remember(
      this.#reached,
      queues,
      Math.max(time, this.#reached.get(queues) ?? 0),
      MOST_ROUTES,
      Number,
    );
  }

  /** When the map is full, the entry that was seen longest ago makes room. */
  #remember<Key, Value>(
    map: Map<Key, Value>,
    key: Key,
    value: Value,
    most: number,
    timeOf: (value: Value) => number,
  ): void {
    if (map.set(key, value).size <= most) return;
    let [oldest, time] = [key, Infinity];
    for (const [each, eachValue] of map)
      if (timeOf(eachValue) < time) [oldest, time] = [each, timeOf(eachValue)];
    map.delete(oldest);
    this.isPartial = true;
  }
}

const NAMES = Object.keys(WINDOWS) as Window[];

/** Where a window begins: at the start of the slot that its nominal start falls in. */
export function startOf(window: Window, now: number): number {
  const { slotMs, slots } = WINDOWS[window];
  return (Math.floor(now / slotMs) - slots) * slotMs;
}

function addTo(sum: Amount, { messages, bytes, unroutable }: Amount): void {
  sum.messages += messages;
  sum.bytes += bytes;
  sum.unroutable += unroutable;
}
