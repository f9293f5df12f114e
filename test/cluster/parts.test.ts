import assert from 'node:assert/strict';
import { test } from 'node:test';
import { deserialize } from 'node:v8';
import {
  cutIntoRecords,
  decodeRecord,
  encodeRecord,
  MOST_PIECES,
} from '../../src/cluster/jetstream/record.ts';
import { chooseByName, evenOut } from '../../src/cluster/metadata/balance.ts';
import { CallCodec } from '../../src/cluster/rpc/call-codec.ts';
import { ReliableChannel } from '../../src/cluster/rpc/reliable-channel.ts';
import { range } from '../support/amqp.ts';
import { ManualClock } from '../support/manual-clock.ts';
import { Random } from '../support/random.ts';

const bytesOf = (random, size) => Buffer.from(range(size, () => random.below(256)));

test('a pipe delivers every parcel once and in order, though packets are lost, repeated and late', () => {
  const clock = new ManualClock();
  for (let seed = 1; seed <= 30; seed++) {
    const random = new Random(seed);
    const ends = range(2, () => ({ sent: [], received: [], inbound: [] }));
    ends.forEach((end, index) => {
      const publish = (packet) => ends[1 - index].inbound.push(Buffer.from(packet));
      end.channel = new ReliableChannel(clock, 50, publish, (message) =>
        end.received.push(Buffer.from(message)),
      );
    });
    for (let step = 0; step < 1000 || !ends.every(({ channel }) => channel.isIdle); step++) {
      const { channel, sent, inbound } = random.pick(ends);
      if (step < 1000 && random.oneIn(10))
        channel.send(sent[sent.push(bytesOf(random, 1 + random.below(200))) - 1]);
      const [packet] = inbound.splice(random.oneIn(20) ? random.below(inbound.length) : 0, 1);
      for (let copies = random.oneIn(15) ? 2 * random.below(2) : 1; packet && copies > 0; copies--)
        channel.receive(packet);
      if (random.oneIn(20)) channel.tick();
      clock.advance(10);
      assert.ok(step < 500_000, `seed ${seed} never finishes`);
    }
    assert.deepEqual([ends[0].received, ends[1].received], [ends[1].sent, ends[0].sent], `seed ${seed}`);
  }
});

test('chunks that are cut into records come back whole, and a changed bit is noticed', () => {
  const random = new Random(1);
  for (let round = 0; round < 50; round++) {
    const chunks = range(random.below(150), () =>
      bytesOf(random, random.below(random.oneIn(10) ? 3000 : 10)),
    );
    const joined = [];
    const parts = [];
    for (const pieces of cutIntoRecords(chunks, 1000)) {
      assert.ok(
        pieces.length <= MOST_PIECES && Buffer.concat(pieces.map(({ bytes }) => bytes)).length <= 1000,
      );
      const record = {
        level: 1 + (round % 2),
        epoch: 7,
        isFence: false,
        opens: true,
        closes: false,
        checkpoint: { from: 3, to: 9 },
        pieces,
      };
      const encoded = encodeRecord(record);
      assert.deepEqual(decodeRecord(encoded), record);
      for (const { bytes, endsChunk } of pieces) {
        parts.push(bytes);
        if (endsChunk) joined.push(Buffer.concat(parts.splice(0)));
      }
      encoded[random.below(encoded.length)] ^= 1 << random.below(8);
      assert.equal(decodeRecord(encoded), undefined);
    }
    assert.deepEqual(joined, chunks);
  }
});

test('journals are evened out with the fewest moves', () => {
  const owners = new Map(range(6, (index) => [`shard-${index}`, 'a']));
  const apply = (nodes) => {
    const moves = evenOut(owners, nodes);
    for (const [journal, node] of moves) owners.set(journal, node);
    return [moves.size, ...nodes.map((node) => [...owners.values()].filter((each) => each === node).length)];
  };
  assert.deepEqual(apply(['a', 'b']), [3, 3, 3]);
  assert.deepEqual(apply(['a', 'b', 'c']), [2, 2, 2, 2]);
  assert.deepEqual(apply(['a', 'b', 'c']), [0, 2, 2, 2]);
  assert.deepEqual(apply(['b', 'c']), [2, 3, 3]);
  assert.deepEqual(apply([]), [0]);
});

test("a topic's partitions go to different nodes", () => {
  const chosen = range(3, (index) => chooseByName(`orders-partition-${index + 9}`, ['a', 'b', 'c']));
  assert.deepEqual(new Set(chosen), new Set(['a', 'b', 'c']));
});

test("a call's values arrive as they were when sent, whether or not they repeat, in V8's format", () => {
  const [sender, receiver] = [new CallCodec(), new CallCodec()];
  const [flat, nested] = [{ room: Infinity, isActive: undefined }, { sets: [1] }];
  const values = [
    ...range(3, () => () => flat),
    () => Object.assign(flat, { room: 0 }),
    () => Object.assign(flat, { room: -0 }),
    () => ({ room: -0 }),
    () => ({ room: -0, isCancelled: undefined }),
    () => nested,
    () => (nested.sets.push(2), nested),
    ...[{}, [], new Set([1]), null, 0].map((value) => () => value),
  ];
  for (const next of values) {
    const value = next();
    const bytes = sender.encode(value);
    const received = receiver.decode(bytes);
    assert.deepEqual([received, deserialize(bytes)], [value, value]);
    if (received?.room) received.room = 'changed by the receiver';
  }
});
