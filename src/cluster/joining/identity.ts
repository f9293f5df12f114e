// A data directory records its cluster and node, so that a start with the wrong settings cannot hide its messages.
import { readFile, stat } from 'node:fs/promises';
import { hostname } from 'node:os';
import type { Volume } from '../../storage/journal/journal.ts';
import { NODE_JOURNAL, TOPOLOGY_JOURNAL } from '../../storage/storage.ts';
import { UsageError } from '../../support/errors.ts';

export interface NodeIdentity {
  readonly clusterId: string;
  readonly node: string;
  readonly directoryId: string;
}

/** Resolves with `undefined` for a directory that has never been in a cluster. */
export async function readIdentity(volume: Volume, node: string): Promise<NodeIdentity | undefined> {
  const found = await volume.list();
  if (found.includes(TOPOLOGY_JOURNAL)) {
    throw new UsageError(
      'the data directory is that of a broker on its own, whose queues a cluster would not see. Give this node an ' +
        "empty one, start the old broker without --nats on other ports, and move its contents with 'keyway migrate --from URL'",
    );
  }
  if (!found.includes(NODE_JOURNAL)) return undefined;
  const journal = await volume.open(NODE_JOURNAL, false);
  let identity: NodeIdentity | undefined;
  try {
    for await (const { bytes } of journal.scan(0)) identity = JSON.parse(bytes.toString()) as NodeIdentity;
  } finally {
    await journal.close();
  }
  if (identity !== undefined && identity.node !== node)
    throw new UsageError(`the data directory is that of node '${identity.node}', not of '${node}'`);
  return identity;
}

export async function writeIdentity(volume: Volume, identity: NodeIdentity): Promise<void> {
  const journal = await volume.open(NODE_JOURNAL, false);
  await journal.append([Buffer.from(JSON.stringify(identity))]).finally(() => journal.close());
}

/**
 * Identifies the lock on a data directory. Two runs with the same id cannot overlap. A copy of the directory, a clone
 * of its machine and, on Linux, a reboot each give another id.
 */
export async function lockIdOf(dataDir: string | undefined): Promise<string | undefined> {
  if (dataDir === undefined) return undefined;
  const boot = await readFile('/proc/sys/kernel/random/boot_id', 'utf8').catch(hostname);
  const { dev, ino } = await stat(dataDir, { bigint: true });
  return `${boot.trim()}/${dev}/${ino}`;
}
