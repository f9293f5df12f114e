// What listing and scraping many queues takes, and how long another client is held up meanwhile.
import { probeDuring } from './pauses.js';

const QUEUES = 10_000;
const REQUESTS = 20;
const PATHS = ['/api/queues', '/metrics', '/metrics/per-object'];

export async function management(load) {
  const declared = { vhost: '/', durable: true, auto_delete: false, arguments: {} };
  const queues = Array.from({ length: QUEUES }, (_, index) => ({ ...declared, name: `orders-${index}` }));
  await load.request('POST', '/api/definitions', { queues });
  const times = [];
  const probed = await probeDuring(load, 'listing and scraping 10,000 queues', async () => {
    for (const path of PATHS) {
      const began = performance.now();
      for (let count = 0; count < REQUESTS; count++) await load.request('GET', path);
      times.push({ title: `GET ${path}`, value: (performance.now() - began) / REQUESTS, unit: 'ms' });
    }
  });
  return [...times, ...probed];
}
