// A stream of three million messages, read from local segments and then from a SeaweedFS on the same machine.
import { Seaweed } from '../../seaweed.js';
import { median } from '../table.js';
import { MILLION } from './load.js';
import { probeDuring } from './pauses.js';

const COUNT = 3 * MILLION;
const REPLAYS = 3;

export async function archive(load, { weed }) {
  const seaweed = await Seaweed.start(weed);
  try {
    await load.keyway.crashAndRestart(seaweed.environmentFor('bench'));
    return await measure(load, seaweed);
  } finally {
    await seaweed.stop();
  }
}

async function measure(load, { daemon }) {
  const harness = await load.harness(COUNT, 'stream');
  const queue = await harness.topology.queue();
  const replay = () => harness.drain([harness.allOf(queue)]);
  const replays = async () => {
    const all = [];
    while (all.length < REPLAYS) all.push(await replay());
    return median(all);
  };
  const limit = (definition) =>
    load.request('PUT', '/api/policies/%2F/local', { pattern: `^${queue}$`, definition });
  const until = async (isMet) => {
    while (!isMet(JSON.parse(await load.request('GET', `/api/queues/%2F/${queue}`)))) await load.sleep(250);
  };

  await harness.publish({ keys: [queue] });
  const uploading = await probeDuring(load, 'sealing and uploading 3 million', async () => {
    await limit({ 'local-max-bytes': 0 });
    await until((stream) => stream.local_bytes < MILLION);
  });
  const cold = await replays();
  const reading = await probeDuring(load, 'reading 3 million from the archive', replay);
  const peakMb = load.peakMb;

  // The same messages again, in a stream whose default limit keeps its sealed segments local.
  const [local] = await localReplays();
}
