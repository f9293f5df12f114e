// Measures Keyway at scale, each case on a fresh broker with default settings, and prints each figure beside its
// target. It uses what is in dist/, so build first. It reads /proc, so it needs Linux.
import { parseArgs } from 'node:util';
import { runInterruptibly, startKeyway } from './bench/processes.js';
import { archive } from './bench/scale/archive.js';
import { backlog, huge, interleaved, restart, streams } from './bench/scale/backlogs.js';
import { idleStreams, startCluster, takeover } from './bench/scale/cluster.js';
import { idle, pinned, queues } from './bench/scale/footprint.js';
import { importQueues } from './bench/scale/import.js';
import { keys } from './bench/scale/keys.js';
import { Load } from './bench/scale/load.js';
import { management } from './bench/scale/management.js';
import { mqttIdle } from './bench/scale/mqtt.js';
import { compact, expire, purge } from './bench/scale/pauses.js';
import { markdownTable } from './bench/table.js';

const ON_CLUSTER = { 'cluster-streams': idleStreams, takeover };
/** Each is given a `Load` and the options, and resolves with its figures. */
const CASES = {
  idle,
  backlog,
  interleaved,
  huge,
  restart,
  streams,
  queues,
  'mqtt-idle': mqttIdle,
  pinned,
  purge,
  expire,
  compact,
  import: importQueues,
  management,
  keys,
  archive,
  ...ON_CLUSTER,
};
const NAMES = Object.keys(CASES);
const USAGE = `usage: npm run bench:scale -- [--only NAME,NAME] [--weed PROGRAM] [--scale N]
names: ${NAMES.join(', ')}
--scale multiplies the number of messages in interleaved, huge, streams and takeover, of streams in cluster-streams, and of connections in mqtt-idle
cluster-streams and takeover start three nodes and three NATS servers, as npm run cluster does
--weed is SeaweedFS's program, which archive needs; by default it is taken from the PATH`;

function readOptions() {
  try {
    const { values } = parseArgs({
      options: {
        only: { type: 'string' },
        weed: { type: 'string' },
        scale: { type: 'string' },
      },
    });
    const only = values.only?.split(',') ?? NAMES;
    const unknown = only.find((name) => !NAMES.includes(name));
    if (unknown !== undefined) throw new Error(`there is no case named '${unknown}'`);
    const scale = Number(values.scale ?? 1);
    if (!(scale >= 0.01)) throw new Error('--scale must be a number, from 0.01');
    if (process.platform !== 'linux') throw new Error('this benchmark reads /proc, so it needs Linux');
    return { weed: values.weed, only, scale };
  } catch (error) {
    console.error(`${error.message}\n${USAGE}`);
    process.exit(2);
  }
}

function toRow(name, { title, value, unit, atMost, atLeast }) {
  const format = (number) =>
    `${number.toLocaleString('en-US', { maximumFractionDigits: number < 10 ? 2 : 0 })} ${unit}`.trim();
  const figure = [`${name}: ${title}`, format(value)];
  if (atMost !== undefined) return [...figure, `at most ${format(atMost)}`, value <= atMost ? 'yes' : 'no'];
  if (atLeast === undefined) return [...figure, '', ''];
  return [...figure, `at least ${format(atLeast)}`, value >= atLeast ? 'yes' : 'no'];
}

await runInterruptibly(async (signal) => {
  const options = readOptions();
  const rows = [];
  for (const name of options.only) {
    console.error(`running ${name}`);
    const keyway = await (name in ON_CLUSTER ? startCluster() : startKeyway(signal));
    const figures = await new Load(keyway, signal)
      .run((load) => CASES[name](load, options))
      .finally(() => keyway.stop());
    for (const figure of figures) {
      rows.push(toRow(name, figure));
      console.error(`  ${rows.at(-1)[0]}: ${rows.at(-1)[1]}`);
    }
  }
  console.log(markdownTable(['Case', 'Keyway', 'Target', 'Met'], rows));
});
