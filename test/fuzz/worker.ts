import { parentPort, workerData } from 'node:worker_threads';
import { Random } from '../support/random.ts';

const { module, name, seed, first, cases, seconds } = workerData;
const runCase = (await import(`./${module}.js`))[name];
const deadline = Date.now() + 1000 * seconds;
const outcomes = {};
for (seed[0] = first; seed[0] < first + cases && Date.now() < deadline; seed[0]++) {
  const endings = [];
  const outcome = await runCase(new Random(seed[0]), { after: (ending) => endings.unshift(ending) });
  for (const ending of endings) await ending();
  for (const each of [outcome].flat()) outcomes[each] = (outcomes[each] ?? 0) + 1;
}
parentPort.postMessage(outcomes);
