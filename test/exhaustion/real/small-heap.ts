// Runs under the flag that heap.test.ts gives it.
import { test } from 'node:test';
import { exhaustAll, realSite } from './all-jobs.ts';

test('the heap is nearly full', async (t) => {
  const site = realSite(t, {}, 50);
  const filler = [];
  await exhaustAll(site, {
    says: /low on memory/,
    holdsUp: ['fetching', 'a shovel'],
    spares: () => true,
    async begin() {
      while (!site.broker.alarms.isMemoryLow) {
        filler.push(Array.from({ length: 1 << 19 }, () => 0.5));
        await site.pass(500);
      }
      // Some of what raised the alarm may have been garbage.
      filler.push(Array.from({ length: 1 << 20 }, () => 0.5));
    },
    end: () => void (filler.length = 0),
  });
});
