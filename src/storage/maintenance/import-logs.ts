import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { preconditionFailed } from '../../support/errors.ts';
import type { Journal } from '../journal/journal.ts';
import { Log, type LogHost } from '../log/log.ts';
import { Manifest } from '../sealed/manifest.ts';
import type { Housekeeper, MaintainedStore } from './housekeeper.ts';
import { measureLiveness } from './liveness.ts';
import { settleOpenBlock } from './rewriter.ts';

type ImportingStore = MaintainedStore & LogHost & { readonly logs: Map<number, Log>; highestLogId: number };

/**
 * Adds logs under their own ids, all or none. Logs that have been dropped here may have had those ids. So the store must
 * have no message in its journal: the checkpoint then lets go of every earlier record and index.
 */
export function importLogs(
  store: ImportingStore,
  journal: Journal,
  housekeeper: Housekeeper,
  exports: readonly Buffer[],
): Promise<Log[]> {
  const [logs, manifest] = [new Map<number, Log>(), new Manifest()];
  for (const bytes of exports) {
    const reader = new ByteReader(bytes);
    for (let count = reader.varint(); count > 0; count--) {
      const log = new Log(reader.varint(), store);
      log.readFrom(reader);
      logs.set(log.id, log);
    }
    manifest.readFrom(reader, logs);
  }
  return housekeeper.runAlone(async () => {
    const stored = new Set(await journal.segments!.list());
    for (const { name, isLocal } of manifest.segments)
      if (isLocal && !stored.has(name)) throw preconditionFailed(`sealed segment ${name} is missing`);
    await settleOpenBlock(store);
    await store.commit.synced();
    await measureLiveness(store, false);
    if ([...store.logs.values()].some(({ id, index }) => logs.has(id) || index.runs.count > 0))
      throw preconditionFailed(`the cluster is not empty: journal '${store.name}' has messages`);
    for (const log of logs.values()) {
      log.resume('all', false);
      store.logs.set(log.id, log);
      store.highestLogId = Math.max(store.highestLogId, log.id);
    }
    for (const segment of manifest.segments) store.manifest.segments.add(segment);
    await housekeeper.save().catch((error: unknown) => {
      for (const log of logs.values()) store.dropLog(log);
      throw error;
    });
    return [...logs.values()];
  });
}
