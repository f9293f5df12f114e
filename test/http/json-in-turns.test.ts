// The parser and the encoder that work in turns must agree with `JSON`.
import assert from 'node:assert/strict';
import { test } from 'node:test';
import { runUnpaced } from '../../src/support/async/pacer.ts';
import { parseJsonLists } from '../../src/support/json-lists.ts';
import { MapEncoder } from '../../src/support/map-encoder.ts';
import { range } from '../support/amqp.ts';

const parse = (text) => runUnpaced(parseJsonLists(Buffer.from(text)));

test('lists are parsed as JSON.parse would, wherever they are cut', () => {
  const long = range(9000, (index) => ({ name: `é"],\\${index}`, list: [index, [{}]] }));
  const space = ' '.repeat(70_000);
  const valid = [
    JSON.stringify({ long, empty: [], inner: { list: [1] }, text: '[' }),
    '[[1],[2]]',
    'null',
    '{"a":[1],"a":[2]}',
  ];
  for (const text of valid) assert.deepEqual(parse(text), JSON.parse(text));
  for (const list of [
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
