import { logOf } from '../../broker/topology/stored-topology.ts';
import { storedTransactions } from '../../broker/transactions/coordinator.ts';
import { readOperations } from '../../broker/transactions/operations.ts';
import { isCommit } from '../../broker/transactions/status.ts';
import { type Log, OWN_LOG } from '../../storage/log/log.ts';
import { SHARED_JOURNAL } from '../../storage/storage.ts';
import type { BackupContents } from './backup-contents.ts';

/**
 * A restore leaves out whatever waits in the journals' own logs. That aborts an open transaction, but would divide a
 * commit that a stop or a crash has left done in only some of its journals.
 */
export async function checkCommitsAreFinished(contents: BackupContents, place: string): Promise<void> {
  const journals = new Set(contents.entries.flatMap(({ entry }) => logOf(entry)?.address.journal ?? []));
  if (journals.add(SHARED_JOURNAL).size === 1) return;
  const ownLogOf = async (journal: string): Promise<Log | undefined> =>
    (await contents.openStore(journal)).logs.get(OWN_LOG);
  const decisions = await ownLogOf(SHARED_JOURNAL);
  if (decisions === undefined) return;
  const commits = [...storedTransactions(decisions)].flatMap(([, stored]) =>
    'journals' in stored && isCommit(stored) && stored.journals.length > 1 ? stored : [],
  );
  const ids = new Set(commits.map(({ id }) => id));
  for (const journal of new Set(commits.flatMap((commit) => commit.journals))) {
    // A journal goes with its last queue.
    const log = journals.has(journal) ? await ownLogOf(journal) : undefined;
    if (log === undefined) continue;
    await readOperations(log, log.retained.unacked.below(log.end), (_operation, _offset, id) => {
      if (ids.has(id))
        throw new Error(
          `the broker of ${place} stopped during the commit of transaction ${id}, so nothing was restored. ` +
            "Run 'keyway serve --data-dir' on it until GET /api/keyway/transactions lists none as committing, and then restore it",
        );
    });
  }
}
