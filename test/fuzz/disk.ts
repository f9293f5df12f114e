// A damaged data directory either refuses to open and says so, or opens and reports what it cannot read.
import assert from 'node:assert/strict';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { browse } from '../../src/delivery/reading/browse.ts';
import { messageToJson } from '../../src/http/message-json.ts';
import { toAmqp } from '../../src/protocols/amqp091/format/convert.ts';
import {
  CHUNK_HEADER_SIZE,
  CLOSES_APPEND,
  decodeFileHeader,
  encodeChunkHeader,
  encodeFileHeader,
  FILE_HEADER_SIZE,
  OPENS_APPEND,
  parseChunk,
} from '../../src/storage/journal/file/format.ts';
import { MalformedError, StorageError } from '../../src/support/errors.ts';
import { diskWith, makeImages, startOn } from './disk-image.ts';
import { mutate, mutateJson, overwrite } from './mutate.ts';

let images;

async function copyOfImage(random, t) {
  return new Map(random.pick((images ??= await makeImages(t))));
}

/** Changed bytes, a lost file, or a header that has other values and the right checksum. */
export async function files(random, t) {
  const image = await copyOfImage(random, t);
  const [path, bytes] = random.pick([...image]);
  if (random.oneIn(8)) image.delete(path);
  else if (random.oneIn(2)) image.set(path, mutate(random, bytes));
  else {
    const values = decodeFileHeader(bytes, path);
    const place = random.below(3);
    const other = random.pick([
      0,
      values[place] + 1,
      values[place] + 12,
      values[random.below(3)],
      2 ** 40,
      2 ** 63,
    ]);
    image.set(
      path,
      Buffer.concat([encodeFileHeader(values.with(place, other)), bytes.subarray(FILE_HEADER_SIZE)]),
    );
  }
  return open(image);
}

/** Changes to the records or the checkpoint in a chunk, under the right checksum. */
export async function records(random, t) {
  const image = await copyOfImage(random, t);
  const chunks = chunksOf(image, (path) => !path.startsWith('/topology'));
  const checkpoints = chunks.filter(({ bytes }) => bytes[4] === 2);
  const { path, at, bytes, seal } = random.pick(random.oneIn(3) ? checkpoints : chunks);
  const file = Buffer.from(image.get(path));
  seal(overwrite(random, bytes)).copy(file, at);
  return open(image.set(path, file), { rewrites: random.oneIn(3) });
}

/** One more chunk, which changes an entry or is not a list of changes. */
export async function topology(random, t) {
  const image = await copyOfImage(random, t);
  const chunks = chunksOf(image, (path) => path.startsWith('/topology'));
  const [key, value] = random.pick(chunks.flatMap(({ bytes }) => JSON.parse(bytes)));
  const changes = [[key, random.oneIn(8) ? null : JSON.stringify(mutateJson(random, JSON.parse(value)))]];
  const text = Buffer.from(JSON.stringify(random.oneIn(8) ? mutateJson(random, changes) : changes));
  const { path } = chunks.at(-1);
  const file = image.get(path);
  const added = sealer(
    file,
    file.length,
    OPENS_APPEND | CLOSES_APPEND,
  )(random.oneIn(8) ? mutate(random, text) : text);
  return open(image.set(path, Buffer.concat([file, added])));
}

function sealer(file, at, flags) {
  const [base, salt] = decodeFileHeader(file, '');
  return (bytes) =>
    Buffer.concat([encodeChunkHeader(bytes, flags, base + at - FILE_HEADER_SIZE, salt), bytes]);
}

function chunksOf(image, isWanted) {
  const chunks = [];
  for (const [path, file] of image) {
    if (!/\.(segment|sealed)$/.test(path) || !isWanted(path)) continue;
    const [base, salt] = decodeFileHeader(file, path);
    for (let at = FILE_HEADER_SIZE; at < file.length;) {
      const { bytes, flags } = parseChunk(file, at, base + at - FILE_HEADER_SIZE, salt);
      chunks.push({ path, at, bytes, seal: sealer(file, at, flags) });
      at += CHUNK_HEADER_SIZE + bytes.length;
    }
  }
  return chunks;
}

function noteRefusal(error) {
  if (error instanceof StorageError || error instanceof MalformedError) return 'unreadable';
  throw error;
}

async function open(image, { rewrites = false } = {}) {
  let server;
  try {
    server = await startOn(await diskWith(image));
  } catch (error) {
    if (!(error instanceof StorageError)) throw error;
    assert.match(error.message, /damaged|format version|unknown kind/);
    return 'refused';
  }
  const outcomes = ['taken'];
  if (rewrites) outcomes.push(await server.broker.storage.erase().catch(noteRefusal));
  for (const vhost of server.broker.vhosts.values()) {
    for (const queue of vhost.queues.values()) {
      const shown = browse(queue.log, 0, (message) => messageToJson(message));
      outcomes.push(await shown.catch(noteRefusal), await takeAll(queue).catch(noteRefusal));
    }
  }
  await server.close().catch(noteRefusal);
  return [...new Set(outcomes.filter(Boolean))];
}

/** Resolves once a consumer has been sent nothing for a few turns. */
async function takeAll(queue) {
  let failure;
  let quietTurns = 0;
  const request = { name: 'c', prefetch: 10, isBounded: true, autoAck: false, exclusive: false };
  const reader = { name: '', isDurable: false, position: 'first', options: { redelivery: 'never' } };
  const consumer = await queue.consume(
    { ...request, priority: 0, subscription: queue.type === 'stream' ? reader : undefined },
    {
      hasRoom: () => true,
      deliver(receiver, { offset, message }) {
        toAmqp(message);
        quietTurns = 0;
        queueMicrotask(() => receiver.ack(offset));
      },
      cancelled: (_, error) => (failure = error),
    },
  );
  for (consumer.wake(); quietTurns++ < 50;) await nextTurn();
  if (failure !== undefined) throw failure;
}
