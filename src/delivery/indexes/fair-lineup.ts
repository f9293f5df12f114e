import TinyQueue from 'tinyqueue';
import type { StoredMessage } from '../../message/stored-message.ts';
import { NONE, OffsetSet } from '../../support/offset-set.ts';
import type { Lineup } from './lineup.ts';

/** Keys with a lane to themselves. Any more share one of `SHARED_LANES`, which is what bounds memory. */
const OWN_LANES = 32_768;
const SHARED_LANES = 16_384;

const ascending = (a: number, b: number): number => a - b;

/** The waiting messages of one key, and its place in the ring of those that take turns. */
class Lane {
  readonly id: number;
  /** A heap, since a returned message goes before the others. */
  readonly offsets = new TinyQueue<number>([], ascending);
  previous: Lane = this;
  next: Lane = this;

  constructor(id: number) {
    this.id = id;
  }
}

/** Keys with messages waiting take turns, and each key's messages keep their order. */
export class FairLineup implements Lineup {
  readonly #keyHeader: Buffer | undefined;
  /** By key hash; a shared lane has an id below any hash. None is empty. */
  readonly #lanes = new Map<number, Lane>();
  #turn: Lane | undefined;
  /** Removed from the middle of a lane, and still in its heap. */
  #removed = new OffsetSet();

  constructor(keyHeader: Buffer | undefined) {
    this.#keyHeader = keyHeader;
  }

  peek(): number {
    return this.#turn?.offsets.peek() ?? NONE;
  }

  /** Plays the coming turns, and then puts back what they took. */
  upcoming(count: number): number[] {
    const offsets: number[] = [];
    const lanes: Lane[] = [];
    for (let lane = this.#turn; lanes.length < Math.min(count, this.#lanes.size); lane = lane!.next)
      lanes.push(lane!);
    // Each lane that has more goes to the back of the list, so an offset's index is its lane's too.
    for (let turn = 0; turn < Math.min(count, lanes.length); turn++) {
      offsets.push(lanes[turn].offsets.pop()!);
      if (lanes[turn].offsets.length > 0) lanes.push(lanes[turn]);
    }
    offsets.forEach((offset, turn) => lanes[turn].offsets.push(offset));
    return offsets;
  }

  add(offset: number, message: StoredMessage): void {
    const hash = message.keyHash(this.#keyHeader);
    const lane =
      this.#laneOf(hash) ?? this.#openLane(this.#lanes.size < OWN_LANES ? hash : sharedLaneId(hash));
    lane.offsets.push(offset);
  }

  remove(offset: number, message: StoredMessage): void {
    const turn = this.#turn!;
    const isTurn = turn.offsets.peek() === offset;
    const lane = isTurn ? turn : this.#laneOf(message.keyHash(this.#keyHeader))!;
    if (isTurn) this.#turn = turn.next;
    if (lane.offsets.peek() === offset) this.#dropFront(lane, offset + 1);
    else this.#removed.add(offset);
  }

  dropBelow(offset: number): void {
    for (const lane of this.#lanes.values()) this.#dropFront(lane, offset);
    this.#removed.deleteRange(0, offset);
  }

  clear(): void {
    this.#lanes.clear();
    this.#turn = undefined;
    this.#removed = new OffsetSet();
  }

  /** A key gets no lane of its own while its shared lane is in use, so its messages are never in two. */
  #laneOf(hash: number): Lane | undefined {
    return this.#lanes.get(hash) ?? this.#lanes.get(sharedLaneId(hash));
  }

  /** A new lane has the last turn. */
  #openLane(id: number): Lane {
    const lane = new Lane(id);
    const turn = (this.#turn ??= lane);
    lane.previous = turn.previous;
    lane.next = turn;
    turn.previous = turn.previous.next = lane;
    this.#lanes.set(id, lane);
    return lane;
  }

  #dropFront(lane: Lane, below: number): void {
    const { offsets } = lane;
    while (offsets.length > 0 && (offsets.peek()! < below || this.#removed.delete(offsets.peek()!)))
      offsets.pop();
    if (offsets.length > 0) return;
    this.#lanes.delete(lane.id);
    lane.previous.next = lane.next;
    lane.next.previous = lane.previous;
    if (this.#turn === lane) this.#turn = lane.next === lane ? undefined : lane.next;
  }
}

function sharedLaneId(hash: number): number {
  return -2 - (hash & (SHARED_LANES - 1));
}
