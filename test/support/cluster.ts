// Real NATS servers and nodes for a test. The options are those of `Cluster.prepare`.
import { fileURLToPath } from 'node:url';
import { Cluster } from '../../scripts/cluster/cluster.js';

export const MAIN = fileURLToPath(new URL('../../src/cli/main.js', import.meta.url));

/** Starts only the three NATS servers. `t` is a test, or `{ after }` for a whole file. */
export async function startNats(t, options) {
  const cluster = await Cluster.prepare({ main: MAIN, ...options });
  t.after(() => cluster.stop());
  await cluster.startNats();
  return cluster;
}

export async function startCluster(t, options) {
  const cluster = await startNats(t, options);
  await cluster.startNodes();
  return cluster;
}
