// Preloaded into each node of a soak, which measures the node's heap by signals.
import { join } from 'node:path';
import { getHeapCodeStatistics, writeHeapSnapshot } from 'node:v8';
import { collectGarbage } from '../../dist/support/collect-garbage.js';

process.on('SIGUSR2', () => {
  // The second collection finishes freeing the buffers that the first found dead.
  collectGarbage();
  collectGarbage();
  const { heapUsed, external } = process.memoryUsage();
  const { code_and_metadata_size, bytecode_and_metadata_size } = getHeapCodeStatistics();
  const code = code_and_metadata_size + bytecode_and_metadata_size;
  console.error(`heap ${JSON.stringify({ data: heapUsed - code, code, external })}`);
});

process.on('SIGURG', () => writeHeapSnapshot(join(process.env.SOAK_FOLDER, `${Date.now()}.heapsnapshot`)));
