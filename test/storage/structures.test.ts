import assert from 'node:assert/strict';
import { test } from 'node:test';
import fc from 'fast-check';
import { RunTable } from '../../src/storage/index/run-table.ts';
import { TRANSIENT } from '../../src/storage/log/records.ts';
import { ByteReader } from '../../src/support/bytes/byte-reader.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { BytesMap } from '../../src/support/bytes/bytes-map.ts';
import { OffsetMap } from '../../src/support/collections/offset-map.ts';
import { NONE, OffsetSet } from '../../src/support/collections/offset-set.ts';
import { OpenEndedSet } from '../../src/support/collections/open-ended-set.ts';
import { range } from '../support/amqp.ts';

const SEED = Number(process.env.SEED ?? 1);
const check = (numRuns, ...property) => fc.assert(fc.property(...property), { seed: SEED, numRuns });

/** Offsets lie in a window above a base, so that they cross pages and the limits of 32-bit integers. */
const WINDOW = 3200;
const bases = fc.constantFrom(0, 2 ** 31 - 1500, 2 ** 32 - 1500, 2 ** 45 + 7);
const places = fc.oneof(fc.nat(WINDOW), fc.constantFrom(31, 32, 1023, 1024, 1499, 1500, 2048));
const steps = (...names) => fc.array(fc.tuple(fc.constantFrom(...names), places, places), { size: 'medium' });

const between = (from, to) => range(to - from, (index) => from + index);
const sorted = (set) => [...set].sort((a, b) => a - b);

function savedAndRead(value) {
  const writer = new ByteWriter();
  value.writeTo(writer);
  return value.constructor.readFrom(new ByteReader(writer.view()));
}

/** Plays steps on an OffsetSet or an OpenEndedSet and on a plain set. `beyond` follows the plain set's last member. */
function play(subject, model, base, script, beyond) {
  for (const [name, a, b] of script) {
    const [at, from, to] = [base + a, base + Math.min(a, b), base + Math.max(a, b)];
    if (name === 'add') {
      subject.add(at);
      model.add(at);
    } else if (name === 'addRange') {
      subject.addRange(from, to);
      for (const offset of between(from, to)) model.add(offset);
    } else if (name === 'delete') assert.equal(subject.delete(at), model.delete(at));
    else if (name === 'deleteRange') {
      assert.equal(
        subject.deleteRange(from, to),
        between(from, to).filter((each) => model.delete(each)).length,
      );
    } else if (name === 'save') subject = savedAndRead(subject);
    else {
      const original = subject;
      subject = original.clone();
      original.deleteRange(from, to);
    }
    const members = [...model];
    const lowestFrom = (start) => Math.min(beyond, ...members.filter((each) => each >= start));
    assert.equal(subject.has(base + b), model.has(base + b));
    assert.equal(subject.first(), lowestFrom(0));
    assert.equal(subject.next(base + b), lowestFrom(base + b));
    assert.equal(subject.countRange(from, to), members.filter((each) => each >= from && each < to).length);
  }
  return subject;
}

test('OffsetSet behaves as a set', () => {
  check(100, bases, steps('add', 'addRange', 'delete', 'deleteRange', 'save', 'clone'), (base, script) => {
    const model = new Set();
    const set = play(new OffsetSet(), model, base, script, NONE);
    assert.deepEqual([set.size, [...set]], [model.size, sorted(model)]);
  });
});

test('OpenEndedSet behaves as a set that has every offset from some point on', () => {
  check(100, bases, steps('add', 'delete', 'deleteRange', 'save', 'clone'), (base, script) => {
    const end = base + WINDOW + 1;
    const model = new Set(between(base, end));
    const set = play(new OpenEndedSet(base), model, base, script, end);
    assert.equal(set.size(end), model.size);
    assert.deepEqual(
      [...set.ranges(end)].flatMap(([from, to]) => between(from, to)),
      sorted(model),
    );
  });
});

const appends = fc.array(
  fc.record({ count: fc.integer({ min: 1, max: 5 }), opensBlock: fc.boolean(), flags: fc.nat(3) }),
  { maxLength: 900, size: 'max' },
);

function appendAll(table, base, script) {
  const runs = [];
  let [first, block] = [base, 0];
  for (const [time, { count, opensBlock, flags }] of script.entries()) {
    if (opensBlock) block++;
    const bytes = 10 * count;
    table.append(first, count, block, bytes, flags, time);
    const inBlock = runs.filter((run) => run.block === block);
    const last = inBlock.at(-1);
    if (last !== undefined && (last.flags & TRANSIENT) === (flags & TRANSIENT)) {
      Object.assign(last, {
        count: last.count + count,
        bytes: last.bytes + bytes,
        flags: last.flags | flags,
        time,
      });
    } else {
      const skip = inBlock.reduce((sum, run) => sum + run.count, 0);
      runs.push({ first, count, block, skip, bytes, flags, time });
    }
    first += count;
  }
  return runs;
}

test('RunTable behaves as a sorted list of runs', () => {
  check(
    40,
    bases,
    appends,
    fc.integer({ min: 2, max: 9 }),
    fc.array(places),
    (base, script, stride, probes) => {
      const table = new RunTable();
      const runs = appendAll(table, base, script);
      const assertHolds = (expected) => {
        assert.deepEqual([...table], expected);
        assert.equal(
          table.bytes,
          expected.reduce((sum, run) => sum + run.bytes, 0),
        );
        assert.equal(table.lowestBlock, Math.min(...expected.map((run) => run.block)));
        const below = expected.findLast(({ block }) => block < 9 * stride);
        assert.equal(table.endBelowBlock(9 * stride), below === undefined ? 0 : below.first + below.count);
        for (const probe of probes) {
          const holder = expected.find((run) => run.first + run.count > base + probe);
          const recent = expected.find((run) => run.time >= probe / 4);
          assert.deepEqual([table.atOrAfter(base + probe), table.since(probe / 4)], [holder, recent]);
        }
      };
      assertHolds(runs);
      const isKept = (run) => run.block % stride === 0;
      assert.equal(
        [...table.retain(isKept)].reduce((sum, shown) => sum + shown),
        runs.length,
      );
      assertHolds(runs.filter(isKept));
      const { first: middle = 0 } = runs.filter(isKept).at(stride) ?? {};
      table.takeBelow(middle, 0);
      assertHolds(runs.filter((run) => isKept(run) && run.first >= middle));
      table.takeBelow(Infinity, 0);
      assertHolds([]);
      for (const run of runs.toSorted((a, b) => (a.first % stride) - (b.first % stride))) table.insert(run);
      assertHolds(runs);
    },
  );
});

test('BytesMap behaves as a map, by text or by bytes', () => {
  const keys = fc.string({ unit: fc.constantFrom('a', 'é', 'Ã', '©', '\0', '🔑'), maxLength: 2 });
  check(100, fc.array(fc.tuple(keys, fc.boolean()), { size: 'medium' }), (script) => {
    const [map, model] = [new BytesMap(), new Map()];
    for (const [value, [key, isDeletion]] of script.entries()) {
      const framed = Buffer.from(`<${key}>`);
      assert.deepEqual(
        [map.get(key), map.find(framed, 1, framed.length - 1)],
        [model.get(key), model.get(key)],
      );
      if (isDeletion) {
        map.delete(key);
        model.delete(key);
      } else if (!model.has(key)) model.set(key, map.add(key, value));
    }
    assert.deepEqual([map.size, sorted(map.values())], [model.size, sorted(model.values())]);
  });
});

test('BytesMap keeps apart keys whose hashes collide', () => {
  // So many keys make about twenty collisions of 30-bit hashes likely.
  const keys = range(200_000, (index) => (Math.imul(index, 0x9e3779b1) >>> 0).toString(36));
  const map = new BytesMap();
  for (const [index, key] of keys.entries()) map.add(key, index);
  for (const [index, key] of keys.entries()) if (index % 2 === 1) map.delete(key);
  assert.ok(keys.every((key, index) => map.get(key) === (index % 2 === 1 ? undefined : index)));
  assert.deepEqual([map.size, [...map.values()].length], [100_000, 100_000]);
});

test('an offset map agrees with a plain map', () => {
  check(50, bases, steps('set', 'delete'), (base, script) => {
    const [map, model] = [new OffsetMap(), new Map()];
    for (const [step, place, value] of script) {
      const offset = base + (place % 200);
      assert.equal(step === 'set' ? map.get(offset) : map.delete(offset), model.get(offset));
      if (step === 'set') for (const each of [map, model]) each.set(offset, value);
      else model.delete(offset);
    }
    assert.deepEqual(new Map(map), model);
  });
});
