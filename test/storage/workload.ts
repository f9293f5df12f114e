// Random changes, each made to the storage and to its model alike.
import { Destination, Receipt } from '../../src/storage/log/destination.ts';
import { TRANSIENT } from '../../src/storage/log/records.ts';
import { range } from '../support/amqp.ts';
import { SMALL_SIZES } from '../support/small-storage.ts';
import { RETAINED_CURSOR, LogModel } from './model.ts';

const MOST_LOGS = 6;
const MOST_KEPT = 60;
export const LOCAL_LIMITS = { maxBytes: 1000, maxAgeMs: 1000, isShortLived: false };

export class Workload {
  #storage;
  #model;
  #random;
  #receipt = new Receipt();
  #destinations = new Map();
  /** Hears how each piece of work in the background ends. */
  #watch;

  constructor(storage, model, random, watch) {
    this.#storage = storage;
    this.#model = model;
    this.#random = random;
    this.#watch = watch;
  }

  turn() {
    const random = this.#random;
    const model = this.#model;
    if (model.liveLogs.length < MOST_LOGS && random.oneIn(1 + 3 * model.liveLogs.length)) this.#createLog();
    if (random.oneIn(6)) this.#changeTopology();
    const kept = [];
    for (let count = random.below(6); count > 0 && model.liveLogs.length > 0; count--) {
      const each = random.pick(model.liveLogs);
      if (random.oneIn(300)) this.#dropLog(each);
      else if (random.oneIn(10))
        this.#watch(each.checkMessages([...each.kept].filter(() => random.oneIn(5))));
      else if (random.oneIn(8) && each.kind.durability === 'all') this.#changeNamedCursor(each);
      else if (random.oneIn(2) || each.kept.size > MOST_KEPT) this.#release(each);
      else if (!this.#storage.context.congested) kept.push(...this.#append(each));
    }
    this.#awaitSyncs(model.endTurn(), kept);
  }

  #awaitSyncs(turn, kept) {
    const model = this.#model;
    const onSync = (synced, journals) =>
      this.#watch(synced, () => journals.forEach((journal) => model.noteSynced(journal, turn)));
    // A message is never durable before the definition of its log.
    const journals = kept.map((each) => each.log.store.name);
    if (journals.length > 0) onSync(this.#receipt.take(), ['topology', ...journals]);
    if (this.#random.oneIn(10)) onSync(this.#storage.topology.commit.synced(), ['topology']);
    const store = this.#random.pick(model.liveLogs)?.log.store;
    if (store !== undefined && this.#random.oneIn(5)) onSync(store.commit.synced(), [store.name]);
  }

  #createLog() {
    const durability = this.#random.pick(['none', 'persistent', 'persistent', 'all', 'all']);
    const isStream = durability === 'all' && this.#random.oneIn(2);
    this.#adopt(this.#storage.createLog(durability), { durability, isStream });
  }

  #adopt(log, kind) {
    if (kind.isStream) log.localLimits = LOCAL_LIMITS;
    this.#model.logs.set(log.id, new LogModel(log, kind));
    if (kind.durability !== 'none') this.#set({ key: `log ${log.id}`, id: log.id, kind });
  }

  #dropLog(each) {
    this.#delete(`log ${each.log.id}`);
    this.#storage.dropLog(each.log);
    each.isDropped = true;
  }

  #changeTopology() {
    const key = `setting ${this.#random.below(4)}`;
    if (this.#random.oneIn(3)) this.#delete(key);
    else this.#set({ key, text: 'é'.repeat(this.#random.below(150)) });
  }

  #set(value) {
    this.#storage.topology.set(value.key, value);
    this.#model.topology.set(value.key, value);
  }

  #delete(key) {
    this.#storage.topology.delete(key);
    this.#model.topology.delete(key);
  }

  /** Returns the logs in which the message must outlive a restart. */
  #append(first) {
    const random = this.#random;
    const targets = this.#model.liveLogs.filter((each) => each === first || random.oneIn(4));
    const size = random.below(random.oneIn(30) ? 4 * SMALL_SIZES.blockBytes : 300);
    const id = String(random.below(2 ** 32));
    const body = Buffer.alloc(size, `${id} `);
    this.#model.bodies.add(id);
    const message = {
      id,
      body,
      storedSize: size,
      flags: random.oneIn(4) ? TRANSIENT : 0,
      span: random.oneIn(8) ? 2 + random.below(4) : 1,
      arrivedAt: this.#storage.context.clock.now(),
      writeTo: (target, at) => body.copy(target, at),
    };
    const logs = targets.map((each) => each.log);
    const key = logs.map((log) => log.id).join();
    if (!this.#destinations.has(key)) this.#destinations.set(key, new Destination(logs));
    this.#destinations.get(key).append(message, this.#receipt);
    for (const each of targets) each.append(message);
    return targets.filter(
      ({ kind }) => kind.durability === 'all' || (kind.durability === 'persistent' && message.flags === 0),
    );
  }

  #release(each) {
    if (!each.kind.isStream) return this.#ackSome(each, RETAINED_CURSOR);
    const start = Math.max(0, each.messages.length - this.#random.below(MOST_KEPT));
    each.log.truncate(start);
    for (const offsets of each.unacked.values())
      for (const offset of offsets) if (offset < start) offsets.delete(offset);
  }

  /** Mostly spares the oldest, which is what calls for sealing. */
  #ackSome(each, name) {
    const offsets = each.unacked.get(name);
    for (const offset of [...offsets].slice(this.#random.oneIn(40) ? 0 : 3)) {
      if (this.#random.oneIn(3)) continue;
      each.log.cursor(name).ack(offset);
      offsets.delete(offset);
    }
  }

  #changeNamedCursor(each) {
    const { log, unacked, messages } = each;
    const name = this.#random.pick(['audit', 'billing']);
    if (!unacked.has(name) || this.#random.oneIn(5)) {
      const behind = this.#random.below(Math.min(messages.length, MOST_KEPT));
      log.placeCursor(name, messages.length - behind);
      unacked.set(name, new Set(range(behind, (index) => messages.length - behind + index)));
    } else if (this.#random.oneIn(4)) {
      log.dropCursor(name);
      unacked.delete(name);
    } else this.#ackSome(each, name);
  }
}
