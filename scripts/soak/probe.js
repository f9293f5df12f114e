// Preloaded into each node of a soak, which measures the node's heap by signals.
import { join } from 'node:path';
import { writeHeapSnapshot } from 'node:v8';
import { collectGarbage } from '../../dist/support/collect-garbage.js';

process.on('SIGUSR2', () => {
  // The second collection finishes freeing the buffers that the first found dead.
  collectGarbage();
  collectGarbage();
  console.error(`heap ${JSON.stringify(process.memoryUsage())}`);
});

process.on('SIGURG', () => writeHeapSnapshot(join(process.env.SOAK_FOLDER, `${Date.now()}.heapsnapshot`)));
