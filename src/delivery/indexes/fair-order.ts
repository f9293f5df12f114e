import TinyQueue from 'tinyqueue';
import type { KeyReader, Message } from '../../message/message.ts';
import { NO_BYTES } from '../../support/bytes/bytes.ts';
import { NONE, OffsetSet } from '../../support/collections/offset-set.ts';
import { Ring } from '../../support/collections/ring.ts';
import { type Countable, KeyShapes } from '../../support/key-shapes.ts';
import type { DeliveryOrder } from './delivery-order.ts';

// These limits bound memory. Once `OWN_FLOWS` keys have a flow each, further keys share flows within their kind. A
// key's hash picks a slot or, once all kinds together have `SHARED_FLOWS`, the key joins its kind's overflow slot.
const OWN_FLOWS = 32_768;
const SHARED_FLOWS = 32_768;
const SLOTS_PER_KIND = 8192;
const OVERFLOW_SLOT = SLOTS_PER_KIND;

/** Shapes only ever widen, so an empty order forgets its shapes once they have sorted this many keys. */
const KEYS_BEFORE_RELEARNING = 65_536;

const ascending = (a: number, b: number): number => a - b;

/** The waiting messages of one key, or of the keys that share a slot. */
class Flow {
  /** A key's hash, or a slot. */
  readonly id: number;
  /** The key's second hash. Unset in a shared flow. */
  readonly check: number | undefined;
  kind: Kind;
  /** A heap, since a requeued message goes before later messages. */
  readonly offsets = new TinyQueue<number>([], ascending);
  previous: Flow = this;
  next: Flow = this;

  constructor(kind: Kind, id: number, check?: number) {
    this.kind = kind;
    this.id = id;
    this.check = check;
  }
}

/** The flows of the keys that have one shape, such as `order.*.paid`. The kinds that have flows take turns. */
class Kind implements Countable<Kind> {
  /** The number of flows. A word escapes folding for having many keys behind it, not many messages. */
  weight = 0;
  readonly flows = new Ring<Flow>();
  sharedFlows: Map<number, Flow> | undefined;
  previous: Kind = this;
  next: Kind = this;
  readonly #kinds: Ring<Kind>;

  constructor(kinds: Ring<Kind>) {
    this.#kinds = kinds;
  }

  add(flow: Flow): Flow {
    if (this.weight++ === 0) this.#kinds.add(this);
    this.flows.add(flow);
    flow.kind = this;
    return flow;
  }

  remove(flow: Flow): void {
    this.flows.remove(flow);
    if (--this.weight === 0) this.#kinds.remove(this);
  }

  /** Neither kind has a shared flow, since shapes are frozen while any flow is shared. */
  absorb(other: Kind): void {
    for (let flow; (flow = other.flows.turn) !== undefined;) {
      other.remove(flow);
      this.add(flow);
    }
  }
}

/** The current message's key, with 60 bits of hash, so that keys of different kinds are not confused. */
class Key implements KeyReader {
  bytes = NO_BYTES;
  start = 0;
  end = 0;
  hash = 0;
  check = 0;

  readKey(bytes: Buffer, start: number, end: number): void {
    let hash = 0x1505;
    let check = end - start;
    for (let at = start; at < end; at++) {
      hash = Math.imul(hash ^ bytes[at], 0x01000193);
      check = Math.imul(check ^ bytes[at], 0x5bd1e995);
      check ^= check >>> 15;
    }
    this.bytes = bytes;
    this.start = start;
    this.end = end;
    this.hash = (hash ^ (hash >>> 15)) & 0x3fffffff;
    this.check = check & 0x3fffffff;
  }
}

/**
 * Fair queuing on two levels: kinds of key take turns, and so do the keys of a kind. A key's messages keep their order
 * because they are never in two flows: a key's own flow is found without regard to its kind, and no key changes kind
 * while flows are shared.
 */
export class FairOrder implements DeliveryOrder {
  readonly #keyHeader: Buffer | undefined;
  readonly #key = new Key();
  #kinds = new Ring<Kind>();
  #shapes = this.#createShapes();
  #keysSorted = 0;
  /** By the key's hash. No flow is empty. */
  readonly #ownFlows = new Map<number, Flow>();
  readonly #sharedFlows = new Set<Flow>();
  /** Offsets that were removed from the middle of a flow, and are still in the flow's heap. */
  #removed = new OffsetSet();

  constructor(keyHeader: Buffer | undefined) {
    this.#keyHeader = keyHeader;
  }

  peek(): number {
    return this.#kinds.turn?.flows.turn!.offsets.peek() ?? NONE;
  }

  /** Simulates the coming turns, and then puts the offsets back. */
  upcoming(count: number): number[] {
    const offsets: number[] = [];
    const flows: Flow[] = [];
    const turnsOf = (flow: Flow): Iterator<Flow> => ({
      next: () => ({ done: flow.offsets.length === 0, value: flow }),
    });
    for (const flow of this.#kinds.interleave((kind) => kind.flows.interleave(turnsOf))) {
      flows.push(flow);
      if (offsets.push(flow.offsets.pop()!) >= count) break;
    }
    offsets.forEach((offset, turn) => flows[turn].offsets.push(offset));
    return offsets;
  }

  add(offset: number, message: Message): void {
    // An offset that was removed from the middle of its flow is still there.
    if (!this.#removed.delete(offset)) this.#flowFor(message).offsets.push(offset);
  }

  remove(offset: number, message: Message): void {
    const kind = this.#kinds.turn!;
    const turn = kind.flows.turn!;
    const isTurn = turn.offsets.peek() === offset;
    const flow = isTurn ? turn : this.#flowFor(message);
    if (isTurn) {
      kind.flows.endTurn();
      this.#kinds.endTurn();
    }
    if (flow.offsets.peek() === offset) this.#dropFront(flow, offset + 1);
    else this.#removed.add(offset);
  }

  dropBelow(offset: number): void {
    for (const flow of [...this.#ownFlows.values(), ...this.#sharedFlows]) this.#dropFront(flow, offset);
    this.#removed.deleteRange(0, offset);
  }

  dropAll(offsets: OffsetSet): void {
    this.#removed.addAll(offsets);
    this.dropBelow(0);
  }

  clear(): void {
    this.#ownFlows.clear();
    this.#sharedFlows.clear();
    this.#kinds = new Ring();
    this.#shapes = this.#createShapes();
    this.#keysSorted = 0;
    this.#removed = new OffsetSet();
  }

  #createShapes(): KeyShapes<Kind> {
    return new KeyShapes(() => new Kind(this.#kinds));
  }

  /** Opens a flow if the key has none. A key stays in a shared flow until that flow is empty, to keep the key's order. */
  #flowFor(message: Message): Flow {
    const key = this.#key;
    message.showKey(this.#keyHeader, key);
    const { bytes, hash, check } = key;
    // The key must not keep its block in memory.
    key.bytes = NO_BYTES;
    const own = this.#ownFlows.get(hash);
    if (own?.check === check) return own;
    const kind = this.#shapes.valueFor(bytes, key.start, key.end);
    this.#keysSorted++;
    const slot = check % SLOTS_PER_KIND;
    const shared = kind.sharedFlows?.get(slot) ?? kind.sharedFlows?.get(OVERFLOW_SLOT);
    if (shared !== undefined) return shared;
    if (own !== undefined || this.#ownFlows.size >= OWN_FLOWS)
      return this.#openShared(kind, this.#sharedFlows.size < SHARED_FLOWS ? slot : OVERFLOW_SLOT);
    const flow = kind.add(new Flow(kind, hash, check));
    this.#ownFlows.set(hash, flow);
    return flow;
  }

  #openShared(kind: Kind, slot: number): Flow {
    const flow = kind.add(new Flow(kind, slot));
    (kind.sharedFlows ??= new Map()).set(slot, flow);
    this.#sharedFlows.add(flow);
    this.#shapes.isFrozen = true;
    return flow;
  }

  #dropFront(flow: Flow, below: number): void {
    const { offsets, kind } = flow;
    while (offsets.length > 0 && (offsets.peek()! < below || this.#removed.delete(offsets.peek()!)))
      offsets.pop();
    if (offsets.length > 0) return;
    kind.remove(flow);
    if (flow.check !== undefined) this.#ownFlows.delete(flow.id);
    else {
      kind.sharedFlows!.delete(flow.id);
      this.#sharedFlows.delete(flow);
      this.#shapes.isFrozen = this.#sharedFlows.size > 0;
    }
    if (this.#kinds.turn === undefined && this.#keysSorted >= KEYS_BEFORE_RELEARNING) this.clear();
  }
}
