import type { Message } from '../../message/message.ts';
import type { Receipt } from '../../storage/destination.ts';
import type { Log } from '../../storage/log.ts';
import type { Storage } from '../../storage/storage.ts';
import type { StoredTopology } from '../stored-topology.ts';
import { Bin, type BinLabel, durabilityOfBin, type HoldReason } from './bin.ts';

/** Past this, a new bin takes the place of the oldest that may be evicted. */
const MOST_BINS = 50_000;

/** One virtual host's held messages. */
export class Held {
  /** What the budget has taken since the broker started. */
  readonly evicted: Record<HoldReason, number> = { unroutable: 0, missed: 0, swept: 0, poison: 0 };
  readonly #storage: Storage;
  readonly #stored: StoredTopology;
  readonly #bins = new Map<string, Bin>();
  readonly #byQueue = new Map<string, Set<Bin>>();
  #latest: Bin | undefined;

  constructor(storage: Storage, stored: StoredTopology) {
    this.#storage = storage;
    this.#stored = stored;
  }

  /** Oldest first. */
  get bins(): Bin[] {
    return [...this.#bins.values()];
  }

  get size(): number {
    return this.bins.reduce((count, bin) => count + bin.size, 0);
  }

  restore(label: BinLabel, log: Log): void {
    this.#install(new Bin(label, log));
  }

  find(label: BinLabel): Bin | undefined {
    return this.#bins.get(keyOf(label));
  }

  /** Those that hold messages for one queue alone. */
  binsOf(queue: string): Bin[] {
    return [...(this.#byQueue.get(queue) ?? [])];
  }

  /** The bin, which is made if there is none. */
  ensure(label: BinLabel): Bin {
    const latest = this.#latest;
    if (latest?.exchange === label.exchange && latest.reason === label.reason && latest.queue === label.queue)
      return latest;
    return (this.#latest = this.find(label) ?? this.#add(label));
  }

  hold(label: BinLabel, message: Message, receipt: Receipt | undefined): void {
    this.ensure(label).destination.append(message, receipt);
  }

  remove(bin: Bin): void {
    if (this.find(bin) !== bin) return;
    this.#bins.delete(keyOf(bin));
    if (bin.queue !== undefined) {
      const siblings = this.#byQueue.get(bin.queue)!;
      if (siblings.delete(bin) && siblings.size === 0) this.#byQueue.delete(bin.queue);
    }
    this.#latest = undefined;
    this.#stored.removeBin(bin);
    this.#storage.dropLog(bin.log);
  }

  removeEmpty(): void {
    for (const bin of this.#bins.values()) {
      // An undo has to be able to say that swept messages were evicted.
      const isAwaited =
        bin.reason === 'swept' &&
        bin.evicted > 0 &&
        this.find({ exchange: bin.exchange, queue: bin.queue, reason: 'missed' });
      if (bin.users === 0 && bin.size === 0 && !isAwaited) this.remove(bin);
    }
  }

  #add(label: BinLabel): Bin {
    if (this.#bins.size >= MOST_BINS) this.#evictOneBin();
    const bin = new Bin(label, this.#storage.createLog(durabilityOfBin(label)));
    this.#install(bin);
    this.#stored.saveBin(bin);
    return bin;
  }

  #install(bin: Bin): void {
    this.#bins.set(keyOf(bin), bin);
    if (bin.queue !== undefined)
      this.#byQueue.set(bin.queue, (this.#byQueue.get(bin.queue) ?? new Set<Bin>()).add(bin));
  }

  #evictOneBin(): void {
    for (const bin of this.#bins.values()) {
      if (bin.reason === 'poison' || bin.users > 0) continue;
      this.evicted[bin.reason] += bin.size;
      return this.remove(bin);
    }
  }
}

function keyOf({ reason, exchange, queue }: BinLabel): string {
  return JSON.stringify([reason, exchange, queue]);
}
