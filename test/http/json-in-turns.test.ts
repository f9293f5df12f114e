// The parser and the encoder that work in turns must agree with `JSON`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { StorageContext } from '../../src/storage/context.ts';
import { DurableMap } from '../../src/storage/durable-map.ts';
import { runUnpaced } from '../../src/support/async/pacer.ts';
import { parseJsonLists } from '../../src/support/json-lists.ts';
import { SILENT } from '../../src/support/logger.ts';
import { MapEncoder } from '../../src/support/map-encoder.ts';
import { range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { Random } from '../support/random.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';

const parse = (text) => runUnpaced(parseJsonLists(Buffer.from(text)));

test('lists are parsed as JSON.parse would, wherever they are cut', () => {
  const long = range(9000, (index) => ({ name: `é"],\\${index}`, list: [index, [{}]] }));
  const space = ' '.repeat(70_000);
  const valid = [
    JSON.stringify({ long, empty: [], inner: { list: [1] }, text: '[' }),
    '[[1],[2]]',
    'null',
    '{"a":[1],"a":[2]}',
    '{"a":[1],"\\u0061":2,"__proto__":[3],"b\\\\":["\uFEFF"]}',
  ];
  for (const text of valid) assert.deepEqual(parse(text), JSON.parse(text));
  assert.deepEqual(parse('\uFEFF{"a":[1]}'), { a: [1] });
  for (const list of [
    '[\uFEFF1]',
    `[${space},1]`,
    `[1${space},]`,
    `[1${space},,2]`,
    `[1${space},2}`,
    `[1${space},2`,
    '[1 2]',
    '[',
  ])
    assert.throws(() => parse(`{"a":${list}}`), SyntaxError, list.replace(space, ' '));
  assert.throws(() => parse(valid[0].slice(0, 100_000)), SyntaxError);
});

test('a map is encoded as it is in the end, whatever changed while it was prepared', () => {
  const map = new Map(range(3000, (index) => [`k${index}`, `"é${index}"`]));
  const encoder = new MapEncoder(map);
  let round = 0;
  for (const _ of encoder.prepare()) {
    const key = `k${(round++ * 768) % 2900}`;
    if (round % 3 > 0) map.delete(key);
    if (round % 3 < 2) map.set(key, 'changed');
    map.set(`new${round}`, '1');
  }
  assert.equal(encoder.encode().toString(), JSON.stringify([...map]));
  map.clear();
  assert.equal(encoder.encode().toString(), '[]');
});

test('a large durable map that changes during its snapshots is the same after each restart', async (t) => {
  const [disk, random, model] = [new SimulatedDisk(), new Random(1), new Map()];
  const context = new StorageContext(new ManualClock(), SILENT, assert.ifError, SMALL_SIZES);
  const encodings = t.mock.method(MapEncoder.prototype, 'prepare');
  let version = 0;
  for (let life = 0; ; life++) {
    const journal = await smallVolume(disk).open('map', life > 0);
    const map = await DurableMap.open(context, journal);
    assert.deepEqual([...map.values()], [...model.values()]);
    assert.equal(encodings.mock.callCount(), life);
    if (life === 3) return map.close();
    const set = (key, size = 1000) => {
      model.set(key, { key, version: version++, text: 'x'.repeat(size) });
      map.set(key, model.get(key));
    };
    if (life === 0) for (const index of range(2000)) set(`k${index}`);
    // The next life starts from the first snapshot of this life, so no later snapshot can repair it.
    for (const before = journal.checkpoint?.from; journal.checkpoint?.from === before; await nextTurn()) {
      if (encodings.mock.callCount() === life) set('ballast', 200_000);
      const [deleted, moved, changed] = range(3, () => `k${random.below(2000)}`);
      for (const key of [deleted, moved]) if (model.delete(key)) map.delete(key);
      for (const key of [moved, changed]) set(key);
      map.commit.soon();
    }
    await map.close();
    disk.cutPower();
  }
});
