// A stream of three million messages, read from local segments and then from a SeaweedFS on the same machine.
import { Seaweed } from '../../seaweed.js';
import { median } from '../table.js';
import { MILLION } from './load.js';
import { probeDuring } from './pauses.js';

const COUNT = 3 * MILLION;
const REPLAYS = 3;
/** What may stay in the journal, being too little for an object of its own. */
const TAIL_BYTES = 48 * MILLION;

export async function archive(load, { weed }) {
  const seaweed = await Seaweed.start(weed);
  try {
    await load.keyway.crashAndRestart(seaweed.environmentFor('bench'));
    return await measure(load);
  } finally {
    await seaweed.stop();
  }
}

async function measure(load) {
  const harness = await load.harness(COUNT, { type: 'stream' });
  const queue = await harness.topology.queue();
  const replay = () => harness.drain([harness.allOf(queue)]);
  const replays = async () => {
    const all = [];
    while (all.length < REPLAYS) all.push(await replay());
    return median(all);
  };
  const until = async (isMet) => {
    while (!isMet(JSON.parse(await load.request('GET', `/api/queues/%2F/${queue}`)))) await load.sleep(250);
  };

  await load.request('GET', '/api/overview');
  await harness.publish({ keys: [queue] });
  // The default limits keep a local copy of all that is uploaded.
  const uploading = await probeDuring(load, 'sealing and uploading 3 million', () =>
    until((stream) => stream.message_bytes - stream.archived_bytes < TAIL_BYTES),
  );
  const local = await replays();
  const readingLocally = await probeDuring(load, 'reading 3 million from local segments', replay);
  const policy = { pattern: `^${queue}$`, definition: { 'local-max-bytes': 0 } };
  await load.request('PUT', '/api/policies/%2F/local', policy);
  await until((stream) => stream.local_bytes < MILLION);
  const cold = await replays();
  const reading = await probeDuring(load, 'reading 3 million from the archive', replay);
  return [
    { title: 'replay from local segments', value: local.rate, unit: 'a second' },
    { title: 'replay from the archive', value: cold.rate, unit: 'a second' },
    { title: 'the same, against local', value: (100 * cold.rate) / local.rate, unit: '%', atLeast: 50 },
    { title: "the broker's CPU for a local message", value: local.brokerCpuUs, unit: 'µs' },
    { title: 'the same, for an archived message', value: cold.brokerCpuUs, unit: 'µs' },
    ...uploading,
    ...readingLocally,
    ...reading,
  ];
}
