// How long another client is held up while the broker imports a large file of definitions.
import { probeDuring } from './pauses.js';

const COUNT = 100_000;
const LONGEST_PAUSE_MS = 200;
/** Long enough for the broker to sample the rates of all the new queues. */
const SAMPLING_MS = 5000;

export async function importQueues(load) {
  // Encoded beforehand, since the probe runs in this process.
  const body = Buffer.from(JSON.stringify(definitions()));
  let seconds;
  const job = async () => {
    const began = performance.now();
    const { created } = JSON.parse(await load.request('POST', '/api/keyway/definitions', body));
    seconds = (performance.now() - began) / 1000;
    if (created.queues !== COUNT || created.bindings !== COUNT) throw new Error('the import is not whole');
    await load.sleep(SAMPLING_MS);
  };
  const figures = await probeDuring(load, 'importing 100,000 bound queues', job, LONGEST_PAUSE_MS);
  return [...figures, { title: 'time to import', value: seconds, unit: 's' }];
}

function definitions() {
  const names = Array.from({ length: COUNT }, (_, index) => `orders.customer-${index}`);
  const declared = { vhost: '/', durable: true, auto_delete: false, arguments: {} };
  return {
    policies: [{ vhost: '/', name: 'bounded', pattern: '^orders\\.', definition: { 'max-length': 10_000 } }],
    exchanges: [{ ...declared, name: 'orders', type: 'topic' }],
    queues: names.map((name) => ({ ...declared, name })),
    bindings: names.map((name) => ({
      vhost: '/',
      source: 'orders',
      destination: name,
      destination_type: 'queue',
      routing_key: `${name}.#`,
      arguments: {},
    })),
  };
}
