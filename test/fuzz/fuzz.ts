// Runs a fuzzer in a worker, so that a crash, an endless loop or a full heap fails one test and names its seed.
// FUZZ_SECONDS runs each for that long, from a random seed. FUZZ_SEED replays one case.
import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { setFlagsFromString } from 'node:v8';
import { Worker } from 'node:worker_threads';

// Node 20 can abort if a worker ends while its code is being optimised on another thread.
setFlagsFromString('--no-concurrent-recompilation');

const HEAP_MB = 256;
const LONGEST_CASE_MS = 30_000;

function plan(cases) {
  const { FUZZ_SEED, FUZZ_SECONDS } = process.env;
  if (FUZZ_SEED) return { first: Number(FUZZ_SEED), cases: 1, seconds: Infinity };
  if (FUZZ_SECONDS) return { first: randomInt(2 ** 30), cases: Infinity, seconds: Number(FUZZ_SECONDS) };
  return { first: 1, cases, seconds: Infinity };
}

/** The module's export `name` is called for each case, with a `Random` and something that has a test's `after`. */
export async function fuzz(t, module, name, cases) {
  const seed = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(new URL('worker.js', import.meta.url), {
    workerData: { module, name, seed, ...plan(cases) },
    resourceLimits: { maxOldGenerationSizeMb: HEAP_MB },
  });
  let watched;
  const watchdog = setInterval(() => {
    if (watched === seed[0]) worker.emit('error', new Error('it hangs'));
    watched = seed[0];
  }, LONGEST_CASE_MS);
  try {
    const [outcomes] = await once(worker, 'message');
    t.diagnostic(JSON.stringify(outcomes));
    return outcomes;
  } catch (error) {
    throw new Error(`FUZZ_SEED=${seed[0]}: ${error.stack}`);
  } finally {
    clearInterval(watchdog);
    await worker.terminate();
  }
}
