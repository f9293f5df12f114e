import { gzipSync } from 'node:zlib';
import { ByteWriter } from '../../src/support/bytes/byte-writer.ts';
import { range } from '../support/amqp.ts';
import { batchEntry, Code, frame, Key, publishFrame, simpleEntry } from '../support/raw-stream.ts';
import { atEdge } from './capped-broker.ts';

/** Throws the code's name in words, unless it is OK. */
function check(code) {
  const [name] = Object.entries(Code).find(([, each]) => each === code);
  if (code !== Code.ok) throw new Error(name.replaceAll(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`));
}

async function onStream(broker) {
  const client = await broker.stream();
  await client.create('s');
  await client.declare(0, 's');
  return client;
}

/** Sends the frames, and throws the code of a publish error or of a close that follows. */
async function send(broker, bytes) {
  const client = await onStream(broker);
  client.socket.write(bytes);
  // This answer comes after those to the publisher's messages.
  await client.request(Key.deletePublisher, (to) => to.u8(0)).catch(() => {});
  if (client.has(Key.publishError)) check((await client.takeErrors())[0][1]);
  if (client.has(Key.close)) check((await client.take(Key.close)).bytes(6).readUInt16BE(4));
}

export const STREAM_TRIALS = {
  'A frame of the stream protocol': (broker, limit) =>
    atEdge(limit, (size) => send(broker, publishFrame(0, [[0, simpleEntry(Buffer.alloc(size - 29))]]))),

  'A sub-entry batch, decompressed': (broker, limit) =>
    atEdge(limit, (size) =>
      send(broker, publishFrame(0, [[0, batchEntry([Buffer.alloc(size - 12)], 1, gzipSync)]])),
    ),

  'Messages in a sub-entry batch': (broker, perByte) =>
    atEdge(10 * perByte, (count) => {
      const entry = new ByteWriter()
        .u8(0x90)
        .u16(count)
        .u32(4 * count)
        .longBytes(Buffer.alloc(10));
      return send(broker, publishFrame(0, [[0, entry.view()]]));
    }),

  'Items in a list of a request': (broker, limit) =>
    atEdge(limit, (count) =>
      send(
        broker,
        frame(Key.metadata, (to) => to.u32(0).strings(range(count, () => 's'))),
      ),
    ),

  'The name of a publisher, stored offset or group': (broker, limit) =>
    atEdge(limit, async (length) =>
      check(await (await onStream(broker)).declare(1, 's', 'x'.repeat(length))),
    ),

  "A subscription's properties": (broker, limit) =>
    atEdge(limit, async (length) =>
      check(
        await (
          await onStream(broker)
        ).subscribe(0, 's', 'first', { a: 'x'.repeat(length - 1002), b: 'x'.repeat(1000) }),
      ),
    ),

  async 'Stored offsets of a stream'(broker, limit) {
    const client = await onStream(broker);
    for (const index of range(limit + 1)) client.storeOffset(`${index + 1}`, 's', 0);
    return atEdge(limit, async (count) => check((await client.query(Key.queryOffset, `${count}`, 's'))[0]));
  },

  'Partitions of a super stream': (broker, limit) =>
    atEdge(limit, async (count) => {
      const names = range(count, (index) => `${count}-${index}`);
      const fill = (to) => to.string(`${count}`).strings(names).strings(names);
      check((await (await broker.stream()).request(Key.createSuperStream, fill)).code);
    }),
};
