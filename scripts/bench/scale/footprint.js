// What a broker takes of memory and disk for merely having things.
import { times } from '../../../dist/tools/bench/harness.js';
import { DEFAULT_BODY_SIZE } from '../../../dist/tools/bench/settings.js';
import { everyNth } from './backlogs.js';
import { MILLION } from './load.js';

const SETTLING_MS = 3000;
const QUEUES = 10_000;
const CONNECTIONS = 2000;
const CONNECTING_AT_ONCE = 50;
const MESSAGES_PER_QUEUE = 10;
const OLD_MESSAGES_PER_ROUND = 100;
const PUBLISHER_LEAD = 20_000;

export async function idle(load) {
  await load.sleep(SETTLING_MS);
  const untouched = load.residentMb;
  await load.request('GET', '/api/overview');
  await load.request('GET', '/metrics');
  await load.sleep(SETTLING_MS);
  return [
    { title: 'resident memory', value: untouched, unit: 'MB', atMost: 100 },
    { title: 'once the HTTP API has been used', value: load.residentMb, unit: 'MB', atMost: 100 },
  ];
}

/** Each connection consumes from five of the queues, and every queue carries messages. */
export async function queues(load) {
  const harness = await load.harness(QUEUES * MESSAGES_PER_QUEUE);
  const exchange = await harness.topology.exchange('topic');
  const keys = times(QUEUES, (index) => String(QUEUES + index));
  const unclaimed = [...keys.keys()];
  const readers = [];
  // Several at once, so that their declarations share syncs.
  const connectMore = async () => {
    const { topology } = await load.harness(0);
    while (unclaimed.length > 0) {
      const readings = [];
      for (const index of unclaimed.splice(0, QUEUES / CONNECTIONS)) {
        const queue = await topology.queue();
        await topology.bind(queue, exchange, keys[index]);
        readings.push({ queue, order: everyNth(index, QUEUES, MESSAGES_PER_QUEUE), ackEach: true });
      }
      const connected = await harness.readers(readings);
      await connected.start();
      readers.push(connected);
    }
  };
  await Promise.all(times(CONNECTING_AT_ONCE, connectMore));
  await harness.publish({ exchange, keys });
  await Promise.all(readers.map(({ received }) => received.done));
  const title = 'peak memory, with 10,000 queues consumed over 2,000 connections';
  return [{ title, value: load.peakMb, unit: 'MB', atMost: 400 }];
}

/** Some 3 GB pass, and between every quarter of a gigabyte a few messages come to stay. */
export async function pinned(load) {
  const rounds = 12;
  const old = await load.harness(rounds * OLD_MESSAGES_PER_ROUND);
  const harness = await load.harness(MILLION);
  const [kept, busy] = [await old.topology.queue(), await harness.topology.queue()];
  let diskMb = 0;
  load.repeat(20, () => (diskMb = Math.max(diskMb, load.diskMb)));
  for (let round = 0; round < rounds; round++) {
    await old.publish({ keys: [kept], first: round * OLD_MESSAGES_PER_ROUND, count: OLD_MESSAGES_PER_ROUND });
    await flowInStep(harness, busy);
  }
  await old.drain([old.allOf(kept)]);
  const liveMb = ((old.count + PUBLISHER_LEAD) * DEFAULT_BODY_SIZE) / MILLION;
  const title = 'peak disk, with 1,200 old messages while 12 million pass';
  return [{ title, value: diskMb, unit: 'MB', atMost: 3 * liveMb + 256 }];
}

/** The publisher is kept from running ahead of the consumer, so that little is live. */
async function flowInStep(harness, queue) {
  let publisher;
  const onDelivery = (sequence) => sequence % 1000 === 0 && publisher.release(sequence + PUBLISHER_LEAD);
  await harness.flow({ keys: [queue] }, [{ ...harness.allOf(queue), onDelivery }], (started) => {
    (publisher = started).release(PUBLISHER_LEAD);
    return publisher.confirmed.done;
  });
}
