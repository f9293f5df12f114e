// Fair turns between kinds of key, whatever the ids in the keys look like.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { FairOrder } from '../../src/delivery/indexes/fair-order.ts';
import { NONE } from '../../src/support/collections/offset-set.ts';
import { range } from '../support/amqp.ts';
import { brokerUrl } from '../support/broker.ts';
import { Random } from '../support/random.ts';
import { makeMessage } from './rig.ts';
import { openDispatch, TYPES } from './scene.ts';

const url = await brokerUrl();

for (const type of TYPES) {
  test(`${type}: orders take turns with a spike whose every key is different`, async (t) => {
    const { join, send } = await openDispatch(t, url, type, 'fair');
    const orders = range(40, (n) => `order.${n}.paid`);
    await send(...range(2000, (n) => `catalog.item.${n}.reindexed`), ...orders);
    const first = await (await join('worker', { prefetch: 80 })).next(80);
    assert.deepEqual(
      first.filter((key) => key.startsWith('order')),
      orders,
    );
  });
}

/** A fair order, and the key at each of its offsets. */
function openOrder() {
  const order = new FairOrder(undefined);
  const keys = [];
  const view = makeMessage({});
  const messageAt = (offset) => {
    const keyBytes = Buffer.from(keys[offset]);
    return Object.assign(view, { keyBytes, keyStart: 0, keyEnd: keyBytes.length });
  };
  const remove = (offset) => order.remove(offset, messageAt(offset));
  const add = (key) => order.add(keys.push(key) - 1, messageAt(keys.length - 1));
  const take = (count) => {
    const offsets = [];
    for (let offset; offsets.length < count && (offset = order.peek()) !== NONE; remove(offset))
      offsets.push(offset);
    return offsets;
  };
  const restore = (offset) => order.add(offset, messageAt(offset));
  return {
    order,
    keys,
    add,
    remove,
    restore,
    take,
    takeKeys: (count) => take(count).map((offset) => keys[offset]),
  };
}

const textOf = (random, letters, length) => range(length, () => random.pick(letters)).join('');
const hex = (random, length) =>
  random
    .below(16 ** length)
    .toString(16)
    .padStart(length, '0');
const IDS = {
  numbers: (random) => String(random.below(1e7)),
  UUIDs: (random) => `${hex(random, 8)}-${hex(random, 4)}-4000-8000-${hex(random, 6)}${hex(random, 6)}`,
  'short hex ids': (random) => hex(random, 6),
  names: (random) => textOf(random, 'abcdefghijklmnopqrstuvwxyz', 7),
};

for (const [name, idOf] of Object.entries(IDS)) {
  for (const [spike, quiet] of [
    ['catalog.item.ID.reindexed', 'order.ID.paid'],
    ['ID.reindexed', 'ID.paid'],
  ]) {
    test(`with ${name}, ${quiet} has every other turn behind more ${spike} than there are lanes`, () => {
      const random = new Random(1);
      const { add, takeKeys } = openOrder();
      for (let i = 0; i < 35_000; i++) add(spike.replace('ID', idOf(random)));
      for (let i = 0; i < 100; i++) add(quiet.replace('ID', idOf(random)));
      assert.equal(takeKeys(200).filter((key) => key.endsWith('paid')).length, 100);
    });
  }
}

test('the keys of a kind take turns, however many digits their ids have', () => {
  const { add, takeKeys } = openOrder();
  const tenants = range(300, (n) => `tenant-${n}.job`);
  for (const key of tenants) for (let i = 0; i < 3; i++) add(key);
  for (let round = 0; round < 3; round++) assert.deepEqual(new Set(takeKeys(300)), new Set(tenants));
});

test('the coming turns are foretold without being taken', () => {
  const { order, add, take } = openOrder();
  for (let n = 0; n < 500; n++) add(n % 7 === 0 ? `a.${n}` : n % 3 === 0 ? 'b' : `c.${n % 50}.d`);
  assert.deepEqual(order.upcoming(200), take(200));
  assert.deepEqual(order.upcoming(1000), take(1000));
});

for (const seed of [1, 2]) {
  test(`every key keeps its order while shapes fold and lanes run out and come free (seed ${seed})`, () => {
    const random = new Random(seed);
    const { keys, add, remove, take } = openOrder();
    const words = [() => random.pick(['order', 'user', '']), ...Object.values(IDS).toSpliced(1, 1)];
    const wild = () => range(random.below(5), () => random.pick(words)(random)).join('.');
    const tame = () => `${random.pick('abcdef')}.${random.below(1e9)}`;
    const gone = new Set();
    const lastOf = new Map();
    const drain = (count) => {
      for (const offset of take(count)) {
        if (gone.has(offset) || offset < lastOf.get(keys[offset]))
          assert.fail(`${keys[offset]} is out of order`);
        lastOf.set(keys[offset], offset);
        gone.add(offset);
      }
    };
    for (const [count, keyOf] of [
      [40_000, seed === 1 ? wild : tame],
      [90_000, tame],
      [30_000, wild],
    ] as const) {
      for (let i = 0; i < count; i++) add(i > 0 && random.oneIn(4) ? random.pick(keys) : keyOf());
      for (const offset of range(1000, () => random.below(keys.length))) {
        if (!gone.has(offset)) remove(offset);
        gone.add(offset);
      }
      drain(20_000);
    }
    drain(Infinity);
    assert.equal(gone.size, keys.length);
  });
}

test('a message that leaves the middle of its key, comes back and leaves again is not offered', () => {
  const { add, remove, restore, take } = openOrder();
  for (let count = 0; count < 4; count++) add('order.1.paid');
  for (const change of [remove, restore, remove]) change(1);
  for (const change of [remove, restore]) change(2);
  assert.deepEqual(take(10), [0, 2, 3]);
});
