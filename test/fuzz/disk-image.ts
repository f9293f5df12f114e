// Data directories as maps of paths to bytes, with a little of all that a broker stores.
import { dirname } from 'node:path';
import { Server } from '../../src/server/server.ts';
import { embeddedDefaults } from '../../src/server/settings.ts';
import { connect, openChannel, publish, range } from '../support/amqp.ts';
import { batchOf, RawPulsar } from '../support/raw-pulsar.ts';
import { SimulatedDisk } from '../support/simulated-disk.ts';
import { SMALL_SIZES, smallVolume } from '../support/small-storage.ts';

export const QUEUES = {
  classic: { 'x-max-priority': 3, 'x-dead-letter-exchange': 'dead' },
  quorum: { 'x-queue-type': 'quorum', 'x-dispatch': 'key-shared', 'x-key-header': 'key' },
  stream: { 'x-queue-type': 'stream' },
};

export const startOn = (disk, logger) =>
  Server.start(
    { ...embeddedDefaults(), holdLimit: 1 << 20 },
    { volume: smallVolume(disk), sizes: SMALL_SIZES, logger },
  );

/** One as a crash leaves it, and one as a clean stop does. */
export async function makeImages(t) {
  const disk = new SimulatedDisk();
  const server = await startOn(disk);
  const channel = await openChannel(await connect(t, server.amqpUrl));
  const policy = {
    name: 'p',
    pattern: '^c',
    applyTo: 'queues',
    priority: 0,
    definition: { 'max-length': 500 },
  };
  await fetch(`${server.httpUrl}/api/policies/%2F/p`, {
    method: 'PUT',
    headers: { authorization: `Basic ${btoa('guest:guest')}` },
    body: JSON.stringify(policy),
  });
  await channel.assertExchange('dead', 'direct');
  for (const [name, given] of Object.entries(QUEUES)) {
    await channel.assertQueue(name, { arguments: given });
    await channel.bindQueue(name, 'amq.topic', 'order.#');
  }
  const pulsar = await RawPulsar.open(t, server.pulsarUrl);
  const producer = await pulsar.producer('stream');
  const consumer = await pulsar.consumer('stream', { type: 'Shared' });
  for (const round of range(48)) {
    const options = {
      priority: round % 3,
      expiration: 1e9,
      headers: { key: `k${round % 5}`, list: [1, { a: 2 }] },
    };
    await publish(channel, 'amq.topic', 'order.paid', [`body ${round}`], options);
    await producer.send(
      batchOf([
        ['a', 'one'],
        ['b', 'two'],
      ]),
    );
    await consumer.ack((await consumer.take(2)).slice(round % 2));
    if (round === 20) await server.broker.storage.erase();
    if (round % 4 > 0) continue;
    channel.reject(await channel.get('classic'), false);
    if (round > 0) channel.ack(await channel.get('classic'));
  }
  const crashed = await readImage(server);
  await server.close();
  const restarted = await startOn(disk);
  const stopped = await readImage(restarted);
  await restarted.close();
  return [crashed, stopped];
}

async function readImage({ broker }) {
  const { files, release } = await broker.storage.snapshot();
  const image = new Map();
  for (const file of files) {
    const parts = [];
    for await (const part of file.read()) parts.push(part);
    image.set(`/${file.name}`, Buffer.concat(parts));
  }
  await release();
  return image;
}

export async function diskWith(image) {
  const disk = new SimulatedDisk();
  const files = disk.mount();
  for (const [path, bytes] of image) {
    await files.makeDirectory(dirname(path));
    const file = await files.open(path, 'w');
    if (bytes.length > 0) await file.writev([bytes], 0);
  }
  return disk;
}
