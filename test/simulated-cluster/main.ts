// `npm run simulate`: one cluster after another, each under the next seed.
import { parseArgs } from 'node:util';
import { simulate } from './simulation.ts';

const FAULTS_FOR_A_SEED = 500;
const REPORT_EVERY_SEEDS = 20;

const { values } = parseArgs({
  options: {
    seed: { type: 'string', default: '1' },
    faults: { type: 'string', default: '10000' },
    trace: { type: 'boolean' },
  },
});
const [first, wanted] = [Number(values.seed), Number(values.faults)];
const options = { trace: values.trace ? console.log : undefined };
const totals = { faults: 0, confirmed: 0, seconds: 0, failedSeeds: 0 };
const whole = (count) => Math.round(count).toLocaleString('en-US');

for (let seed = first, isLast = false; !isLast; seed++) {
  const result = await simulate(seed, FAULTS_FOR_A_SEED, options);
  for (const key of ['faults', 'confirmed', 'seconds']) totals[key] += result[key];
  for (const { rule, detail, fault } of result.violations.slice(0, 2))
    console.log(`seed ${seed}: ${rule}: ${values.trace ? detail : detail.split('\n')[0]} (after ${fault})`);
  if (result.violations.length > 0) [totals.failedSeeds, process.exitCode] = [totals.failedSeeds + 1, 1];
  isLast = totals.faults >= wanted;
  if (!isLast && (seed + 1 - first) % REPORT_EVERY_SEEDS > 0) continue;
  const { faults, confirmed, seconds, failedSeeds } = totals;
  console.log(
    `seeds ${first} to ${seed}: ${whole(faults)} faults in ${(seconds / 3600).toFixed(1)} simulated hours, ` +
      `${whole(confirmed)} messages confirmed, ${failedSeeds} seeds broke a rule ` +
      `(${whole(process.cpuUsage().user / 1e6)} s of CPU)`,
  );
}
