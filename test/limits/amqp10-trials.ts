import { encode } from '../../src/protocols/amqp10/codec/performatives.ts';
import { Code } from '../../src/protocols/amqp10/codec/types.ts';
import { Value } from '../../src/protocols/amqp10/codec/value.ts';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { range } from '../support/amqp.ts';
import { dataOf, frameOf, RawAmqp10, section } from '../support/raw-amqp10.ts';
import { atEdge, refusalOf } from './capped-broker.ts';

const PART_SIZE = 100_000;
const PAIRED = { name: 'pair', properties: Value.record({ paired: Value.boolean(true) }) };

const open = (broker, fields) => new RawAmqp10(broker.t, broker.urls.amqp).open(fields);
const annotated = (value) => section('messageAnnotations', Value.record({ 'x-a': value }));
/** `make` gives something with a part of the size that it is given. */
const ofSize = (size, make) => make(Buffer.alloc(size - (make(Buffer.alloc(1000)).length - 1000)));

async function send(broker, message, address = '/exchanges/amq.direct', more?) {
  const raw = await open(broker);
  await raw.attach(0, false, address, more);
  if (more !== undefined) await raw.attach(1, true, address, more);
  for (let at = 0; at < message.length; at += PART_SIZE) {
    const fields = { handle: 0, deliveryId: 0, more: at + PART_SIZE < message.length };
    raw.send('transfer', fields, message.subarray(at, at + PART_SIZE));
  }
  await raw.sync();
}

export const AMQP10_TRIALS = {
  'A frame of AMQP 1.0': async (broker, smallest, largest) => [
    await atEdge(-smallest, (negated) => open(broker, { maxFrameSize: -negated })),
    await atEdge(largest, async (size) => {
      const raw = await open(broker);
      await raw.attach(0, false, '/exchanges/amq.direct');
      raw.socket.write(
        ofSize(size, (body) => frameOf('transfer', { handle: 0, deliveryId: 0 }, dataOf(body))),
      );
      await raw.sync();
    }),
  ],

  'A message, with all its sections': (broker, most) =>
    atEdge(most, (size) => send(broker, ofSize(size, dataOf))),

  'The sections before the body': (broker, most) =>
    atEdge(most, (size) =>
      send(
        broker,
        ofSize(size, (part) => annotated(Value.binary(part))),
      ),
    ),

  'Nesting of values before the body': (broker, most) =>
    atEdge(most, (depth) =>
      send(broker, annotated(range(depth - 1).reduce((inner) => Value.list([inner]), Value.NULL))),
    ),

  'Items that take no bytes, in the arrays of a section': (broker, most) =>
    atEdge(most, (count) =>
      send(broker, annotated(new Value(Code.array32, new ByteWriter().u32(count).u8(Code.null).view()))),
    ),

  'Values in a frame, or in a section before the body': (broker, most) =>
    atEdge(most, (count) => send(broker, annotated(Value.list(range(count - 3, () => Value.NULL))))),

  'Sessions on a connection': (broker, most) =>
    atEdge(most, async (count) => (await open(broker)).sync(count - 1)),

  'Links on a session': (broker, most) =>
    atEdge(most, async (count) => (await open(broker)).attach(count - 1, false, '/exchanges/amq.direct')),

  "The client's idle time": (broker, least) =>
    atEdge(-least, (negated) => open(broker, { idleTimeOut: -negated })),

  'A request of management': (broker, most) =>
    atEdge(most, (size) => send(broker, ofSize(size, dataOf), '/management', PAIRED)),

  'The annotations of an outcome': (broker, most) =>
    atEdge(most, async (size) => {
      const raw = await open(broker);
      const { length } = Value.record({ 'x-a': Value.binary(Buffer.alloc(1000)) }).bytes;
      const annotations = Value.record({ 'x-a': Value.binary(Buffer.alloc(size - length + 1000)) });
      raw.send('disposition', {
        isReceiver: true,
        first: 0,
        settled: true,
        state: encode('modified', { annotations }),
      });
      await raw.sync();
    }),

  async 'A selector'(broker, mostCharacters, mostTokens, mostInPatterns) {
    const select = async (selector) => {
      const channel = await broker.channel();
      await channel.assertQueue('events', { arguments: { 'x-queue-type': 'stream' } });
      await channel.prefetch(1);
      await channel.consume('events', () => {}, { arguments: { 'x-selector': selector } });
    };
    await select(`${'NOT '.repeat(mostTokens - 1)}a`);
    return [
      await atEdge(mostCharacters, (length) => select('a'.repeat(length))),
      await refusalOf(select(`${'NOT '.repeat(mostTokens)}a`)),
      await atEdge(mostInPatterns, (length) => select(`a LIKE '%' OR a LIKE '${'_'.repeat(length - 1)}'`)),
    ];
  },
};
