// What storage should hold, turn by turn. After a crash each journal must be exactly as it was at the end of some
// turn, no earlier than the last that it reported as synced. So nothing confirmed is lost, repeated or reordered,
// no synced ack is undone, nothing is invented, and no turn is kept in part.
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { LogReader } from '../../src/storage/log/log-reader.ts';
import { TRANSIENT } from '../../src/storage/log/records.ts';
import { range } from '../support/amqp.ts';

export const RETAINED_CURSOR = '';
const EMPTY = { end: 0, unacked: { [RETAINED_CURSOR]: [] } };

/** A body repeats a number of its own, by which it can be found. */
export const bodiesIn = (bytes) =>
  Array.from(bytes.latin1Slice().matchAll(/ (\d{6,}) (?:\1 )+/g), ([, id]) => id);

export class LogModel {
  /** By offset, so a batch is listed once for each of its offsets. */
  messages = [];
  /** The offsets that each cursor has yet to ack. */
  unacked = new Map([[RETAINED_CURSOR, new Set()]]);
  isDropped = false;

  constructor(log, kind) {
    this.log = log;
    this.kind = kind;
  }

  get kept() {
    return this.unacked.get(RETAINED_CURSOR);
  }

  append(message) {
    for (let i = 0; i < message.span; i++) {
      for (const offsets of this.unacked.values()) offsets.add(this.messages.length);
      this.messages.push(message);
    }
  }

  /** What a restart would find, if all were synced. */
  state() {
    const survives = (offset) => this.kind.durability === 'all' || !(this.messages[offset].flags & TRANSIENT);
    const unacked = Array.from(this.unacked, ([name, offsets]) => [name, [...offsets].filter(survives)]);
    return { end: this.messages.length, unacked: Object.fromEntries(unacked) };
  }

  rewindTo({ end, unacked }) {
    this.messages.length = end;
    this.unacked = new Map(Object.entries(unacked).map(([name, offsets]) => [name, new Set(offsets)]));
  }

  /** Reads messages back, passing over any that are acked meanwhile. */
  async checkMessages(offsets) {
    const reader = new LogReader(this.log);
    for (const offset of offsets) {
      const isWanted = () => !this.isDropped && this.kept.has(offset);
      while (isWanted() && !reader.seek(offset)) {
        await reader.load(offset).catch((error) => assert.ifError(isWanted() ? error : null));
      }
      if (!isWanted()) continue;
      const { body, span, flags, arrivedAt } = this.messages[offset];
      assert.ok(
        body.equals(reader.bytes.subarray(reader.start, reader.end)),
        `the bytes at ${offset} differ`,
      );
      assert.deepEqual([reader.span, reader.flags, reader.arrivedAt], [span, flags, arrivedAt]);
    }
  }
}

function stateOf(log) {
  const unacked = [log.retained, ...log.namedCursors].map((cursor) => [
    cursor.name,
    [...cursor.unacked.ranges(log.end)].flatMap(([from, to]) => range(to - from, (index) => from + index)),
  ]);
  return { end: log.end, unacked: Object.fromEntries(unacked) };
}

export class Model {
  /** By id. It includes the dropped ones, since a crash may undo a drop. */
  logs = new Map();
  topology = new Map();
  /** Every body that was ever appended. */
  bodies = new Set();
  #turns = [];
  /** By journal. */
  #syncedTurn = new Map();

  constructor() {
    this.endTurn();
  }

  get liveLogs() {
    return [...this.logs.values()].filter((each) => !each.isDropped);
  }

  deadBodies() {
    const dead = new Set(this.bodies);
    for (const { kept, messages } of this.liveLogs)
      for (const offset of kept) dead.delete(messages[offset].id);
    return dead;
  }

  /** Returns the turn's number. */
  endTurn() {
    const logs = new Map(Array.from(this.logs, ([id, each]) => [id, each.state()]));
    return this.#turns.push({ topology: [...this.topology.values()], logs }) - 1;
  }

  noteSynced(journal, turn) {
    this.#syncedTurn.set(journal, Math.max(turn, this.#syncedTurn.get(journal) ?? 0));
  }

  /** Checks what a restart found, and goes on from there. */
  reconcile(topology, logs) {
    this.#findTurn('topology', topology, (turn) => turn.topology);
    for (const journal of new Set(logs.map((log) => log.store.name))) {
      const members = logs.filter((log) => log.store.name === journal);
      this.#findTurn(journal, members.map(stateOf), (turn) =>
        members.map((log) => turn.logs.get(log.id) ?? EMPTY),
      );
    }
    this.topology = new Map(topology.map((value) => [value.key, value]));
    this.logs = new Map(
      logs.map((log) => {
        const each = Object.assign(this.logs.get(log.id), { log, isDropped: false });
        each.rewindTo(stateOf(log));
        return [log.id, each];
      }),
    );
    this.#turns = [];
    this.#syncedTurn.clear();
    this.endTurn();
  }

  #findTurn(journal, found, expectedAt) {
    const candidates = this.#turns.slice(this.#syncedTurn.get(journal) ?? 0).map(expectedAt);
    if (candidates.some((expected) => isDeepStrictEqual(found, expected))) return;
    assert.deepEqual(found, candidates[0]);
  }
}
