import type { Message } from '../../message/message.ts';
import { KeyShapes, type NodeBudget } from '../../support/key-shapes.ts';
import {
  type TrafficAmount,
  KeyTraffic,
  type ProducerIdentity,
  startOf,
  type CensusWindow,
} from './key-traffic.ts';
import { UntaggedSenders } from './untagged-senders.ts';

export interface KeyRow extends TrafficAmount {
  /** Empty for untagged messages. */
  readonly key: string;
  /** Whether `key` is a pattern that stands for many keys. */
  readonly isShape: boolean;
  /** Some keys, producers or queues behind this row could not be told apart or kept. */
  readonly isEstimate: boolean;
  /** Messages a second, over the part of the window that the census has seen. */
  readonly rate: number;
  readonly lastSeen: number;
  /** The busiest first. */
  readonly producers: readonly string[];
  readonly queues: readonly string[];
}

const busiestFirst = (a: KeyRow, b: KeyRow): number => b.messages - a.messages;

/** Which routing keys pass through one exchange, from which producers and to which queues. A restart empties it. */
export class Census {
  readonly since: number;
  readonly #budget: NodeBudget;
  #forgottenBefore = 0;
  #keys: KeyShapes<KeyTraffic> | undefined;
  #untagged: UntaggedSenders | undefined;

  constructor(budget: NodeBudget, now: number) {
    this.#budget = budget;
    this.since = now;
  }

  record(message: Message, producer: ProducerIdentity, queues: readonly string[], count = 1): void {
    this.#keys ??= new KeyShapes(() => new KeyTraffic(), undefined, this.#budget);
    const traffic = this.#keys.valueFor(message.keyBytes, message.keyStart, message.keyEnd);
    traffic.add(message.bodySize, producer, queues, message.arrivedAt, count);
    if (message.keyStart < message.keyEnd) this.#untagged?.addTagged(producer);
    else (this.#untagged ??= new UntaggedSenders()).addUntagged(producer, message.arrivedAt);
  }

  /** The busiest key first. */
  rows(window: CensusWindow, now: number): KeyRow[] {
    const start = startOf(window, now);
    const seconds = Math.max(1, (now - Math.max(start, this.since)) / 1000);
    const rows = (this.#keys?.list() ?? []).map(({ key, isFolded, value }): KeyRow => {
      const amount = value.amountIn(window, now);
      const producers = value.producersSince(start).sort(([, a], [, b]) => b.messages - a.messages);
      return {
        key,
        isShape: isFolded,
        isEstimate: isFolded || value.isPartial,
        ...amount,
        rate: amount.messages / seconds,
        lastSeen: value.lastSeen,
        producers: producers.map(([label]) => label),
        queues: value.queuesSince(start),
      };
    });
    return rows.filter(({ messages }) => messages > 0).sort(busiestFirst);
  }

  /** Producers that still send messages with no routing key. A rare sender must stay silent for longer to be left out. */
  untaggedProducers(now: number): string[] {
    return this.#untagged?.labels(now) ?? [];
  }

  /** Forgets the keys that have not been seen for a day. Returns a measure of the work done. */
  forgetOld(now: number): number {
    const dayStart = startOf('day', now);
    if (this.#keys === undefined || dayStart === this.#forgottenBefore) return 1;
    this.#forgottenBefore = dayStart;
    if (this.#untagged?.forgetBefore(dayStart) === false) this.#untagged = undefined;
    return this.#keys.retain(({ lastSeen }) => lastSeen >= dayStart);
  }

  /** Gives the census's nodes back to the shared budget. */
  close(): void {
    this.#keys?.retain(() => false);
  }
}

/** One row for each key in the rows of several censuses, the busiest first. */
export function mergeRows(rows: readonly KeyRow[]): KeyRow[] {
  const merged = new Map<string, KeyRow>();
  for (const row of rows.toSorted(busiestFirst)) {
    const busier = merged.get(row.key);
    merged.set(row.key, busier === undefined ? row : sumOf(busier, row));
  }
  return [...merged.values()].sort(busiestFirst);
}

function sumOf(a: KeyRow, b: KeyRow): KeyRow {
  return {
    key: a.key,
    isShape: a.isShape || b.isShape,
    isEstimate: a.isEstimate || b.isEstimate,
    messages: a.messages + b.messages,
    bytes: a.bytes + b.bytes,
    unroutable: a.unroutable + b.unroutable,
    rate: a.rate + b.rate,
    lastSeen: Math.max(a.lastSeen, b.lastSeen),
    producers: [...new Set([...a.producers, ...b.producers])],
    queues: [...new Set([...a.queues, ...b.queues])].sort(),
  };
}
