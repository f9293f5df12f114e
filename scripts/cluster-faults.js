// Runs a cluster through seeded faults under traffic, and checks what the clients saw. All seeds run at once, each
// on a cluster and a network of its own. A seed fixes the faults, but not the timing of the processes.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdir, mkdtemp } from 'node:fs/promises';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { pathOf } from './bench/processes.js';
import { report } from './cluster/checker/report.js';
import { USUAL_BEAT_MS } from './cluster/faults/beat.js';
import { buildGoClients } from './cluster/faults/go-clients.js';
import { ALL_KINDS, ARCHIVE_KINDS, KINDS, PLANTED_KINDS } from './cluster/faults/kinds.js';
import { requireNamespaces, UNSHARE } from './cluster/faults/network.js';
import { PROCEDURES } from './cluster/faults/procedures.js';
import { natsProgram } from './cluster/nats-program.js';

const USAGE = `usage: npm run faults -- [OPTION...]
  --seeds N,N             one run for each (default: 1)
  --faults N              how many in each run (default: one of each kind, or none after procedures)
  --minutes N             instead, strike faults for this long
  --kinds KIND,KIND       ${Object.keys(KINDS).join(', ')};
                          with an archive, ${Object.keys(ARCHIVE_KINDS).join(', ')};
                          and, only if named, one that must fail: ${Object.keys(PLANTED_KINDS).join(', ')}
  --archive               archive streams in SeaweedFS: weed on the PATH, or the program in WEED_PROGRAM
  --procedures NAME,NAME  followed before the faults: ${Object.keys(PROCEDURES).join(', ')}
  --upgrade-from FILE     the older keyway command, which the procedure upgrade begins with
  --beat MS               how often clients send (default: ${USUAL_BEAT_MS}); raise it on a busy machine
  --out FOLDER            where a new folder for the histories, logs and data is made (default: build/faults)
  --main FILE             the keyway command (default: dist/cli/main.js)`;

function namesIn(list, known, what) {
  const names = list?.split(',');
  const unknown = names?.find((name) => !Object.hasOwn(known, name));
  if (unknown !== undefined) throw new Error(`there is no ${what} named '${unknown}'`);
  return names;
}

function readOptions() {
  try {
    const flags = [
      'seeds',
      'faults',
      'minutes',
      'kinds',
      'procedures',
      'upgrade-from',
      'beat',
      'out',
      'main',
    ];
    const { values } = parseArgs({
      options: {
        archive: { type: 'boolean' },
        ...Object.fromEntries(flags.map((flag) => [flag, { type: 'string' }])),
      },
    });
    const hasArchive = values.archive;
    const kinds =
      namesIn(values.kinds, ALL_KINDS, 'fault') ??
      Object.keys({ ...KINDS, ...(hasArchive && ARCHIVE_KINDS) });
    const ofArchive = kinds.find((kind) => Object.hasOwn(ARCHIVE_KINDS, kind));
    if (ofArchive && !hasArchive) throw new Error(`${ofArchive} needs --archive`);
    const procedures = namesIn(values.procedures, PROCEDURES, 'procedure') ?? [];
    const {
      seeds = '1',
      minutes,
      beat = `${USUAL_BEAT_MS}`,
      faults = values.procedures && !values.kinds ? '0' : `${kinds.length}`,
      out = pathOf('build/faults'),
      main = pathOf('dist/cli/main.js'),
      'upgrade-from': upgradeFrom,
    } = values;
    if (!/^\d+(,\d+)*$/.test(seeds)) throw new Error('--seeds must be whole numbers, with commas between');
    if (!/^\d+$/.test(faults)) throw new Error('--faults must be a whole number');
    if (minutes !== undefined && (values.faults !== undefined || !/^\d+$/.test(minutes)))
      throw new Error('--minutes must be a whole number, and cannot go with --faults');
    if (!/^[1-9]\d{2,}$/.test(beat)) throw new Error('--beat must be a whole number, from 100');
    if (procedures.lastIndexOf('upgrade') !== (upgradeFrom === undefined ? -1 : 0))
      throw new Error('the procedure upgrade must come first, and goes together with --upgrade-from');
    const unique = [...new Set(seeds.split(','))];
    return {
      seeds: unique,
      ...(minutes === undefined ? { faults: Number(faults) } : { minutes: Number(minutes) }),
      beatMs: Number(beat),
      kinds,
      procedures,
      upgradeFrom,
      hasArchive,
      out,
      main,
    };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

/** Resolves with the path of the run's history. */
async function runSeed(settings) {
  await mkdir(settings.folder);
  const script = pathOf('scripts/cluster/faults/run.js');
  const [program, ...parameters] = [...UNSHARE, process.execPath, script, JSON.stringify(settings)];
  const child = spawn(program, parameters, { stdio: 'inherit' });
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => child.kill(signal));
  const [code, signal] = await once(child, 'exit');
  if (code !== 0) throw new Error(`the run of seed ${settings.seed} ended with ${signal ?? code}`);
  return join(settings.folder, 'history.jsonl');
}

async function main({ seeds, out, ...settings }) {
  await requireNamespaces();
  // Inside the namespaces nothing can be fetched.
  await Promise.all([natsProgram(), buildGoClients(), mkdir(out, { recursive: true })]);
  const root = await mkdtemp(join(out, 'run-'));
  console.error(`histories, logs and data are in ${root}`);
  const runs = seeds.map((seed) => runSeed({ ...settings, seed, folder: join(root, `seed-${seed}`) }));
  const { text, isSound } = await report(await Promise.all(runs));
  console.log(text);
  process.exitCode = isSound ? 0 : 1;
}

await main(readOptions()).catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
