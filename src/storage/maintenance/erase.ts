import { pause } from '../../support/async/within.ts';
import { RefusedError } from '../../support/errors.ts';
import { LOOK_FOR_ROOM_EVERY_MS } from '../disk-space.ts';
import type { Journal } from '../journal/journal.ts';
import type { Log } from '../log/log.ts';
import type { Selection } from '../rewrite/source.ts';
import type { SealedSegment } from '../sealed/sealed-segment.ts';
import type { Housekeeper, MaintainedStore } from './housekeeper.ts';
import { type Liveness, measureLiveness } from './liveness.ts';
import { selectJournal, selectSegments } from './plans.ts';
import { settleOpenBlock } from './rewriter.ts';

/** Uploads, and the freeing that follows them, may make room meanwhile. */
const PATIENCE_FOR_ROOM_MS = 30_000;

/**
 * Rewrites until no file or object has the body of a message that was dead at the start. Other jobs run between the steps.
 * With `log`, this frees that log's space and proves nothing: a file that a backup is reading may keep the log's dead
 * bodies, and so may a shared segment whose index no longer lists them.
 */
export async function erase(
  store: MaintainedStore,
  journal: Journal,
  housekeeper: Housekeeper,
  log?: Log,
): Promise<void> {
  if (!store.canRewrite)
    throw new RefusedError(
      'unavailable',
      'nothing can be rewritten until every node of the cluster has been upgraded',
    );
  const { blocks, manifest, context } = store;
  const rewriteAll = async (select: (liveness: Liveness) => Selection[]): Promise<void> => {
    const step = async (): Promise<'done' | 'rewritten' | 'no room'> => {
      const liveness = await measureLiveness(store, false);
      const selections = select(liveness);
      const hasRewritten = await housekeeper.rewriter.run(selections, liveness);
      if (manifest.hasUnsaved) await housekeeper.save();
      return selections.length === 0 ? 'done' : hasRewritten ? 'rewritten' : 'no room';
    };
    for (let outcome, waitedMs = 0; (outcome = await housekeeper.runAlone(step)) !== 'done';) {
      housekeeper.runAfterRest();
      waitedMs = outcome === 'rewritten' ? 0 : waitedMs + LOOK_FOR_ROOM_EVERY_MS;
      if (waitedMs > PATIENCE_FOR_ROOM_MS)
        throw new RefusedError('unavailable', 'there is no room to rewrite messages in');
      if (waitedMs > 0) await pause(context.clock, LOOK_FOR_ROOM_EVERY_MS);
    }
  };

  housekeeper.erasures++;
  try {
    // A journal is freed by whole files, so the files that may have dead bodies must get no more messages.
    await housekeeper.runAlone(() => beginFile(store, journal));
    const endBlock = blocks.seal();
    await settleOpenBlock(store);
    await rewriteAll(() => selectJournal(store.logs.values(), endBlock));

    // A job that runs between the steps drops the dead messages of whatever it rewrites, so no new segment is suspect.
    let suspects: Set<SealedSegment> | undefined;
    await rewriteAll(({ dirty }) => {
      const segments = dirty.map(({ segment }) => segment);
      suspects ??= new Set(
        log === undefined ? segments : segments.filter((segment) => hasDeadOf(log, segment)),
      );
      const left = segments.filter((segment) => suspects!.has(segment)).sort((a, b) => a.order - b.order);
      const [next] = left;
      // A log's own segments are rewritten together, since compaction by key may have left little of each.
      const isOfSameLog = ({ isOfOneLog, parts }: SealedSegment): boolean =>
        isOfOneLog && parts[0].logId === next.parts[0].logId;
      return left.length === 0
        ? []
        : selectSegments(store, next.isOfOneLog ? left.filter(isOfSameLog) : [next]);
    });

    await housekeeper.runAlone(async () => {
      await housekeeper.findOrphans();
      await housekeeper.save();
      const freed = await journal.dropFreedFiles?.();
      if ((freed?.isAnyInBackup || !store.pins.isEmpty) && log === undefined)
        throw new RefusedError('in-use', 'a backup is still reading files that have been freed');
      // The last file may be a reused file, with old bytes beyond its end. Ending the file cuts them off.
      await beginFile(store, journal);
    });
    await housekeeper.archiver.deleted(log?.id);
  } finally {
    housekeeper.erasures--;
  }
}

async function beginFile({ blocks, commit }: MaintainedStore, journal: Journal): Promise<void> {
  // An append that is already beginning a file would take the request for its own.
  await commit.flush();
  journal.beginFile?.();
  blocks.openBlock(0);
  await commit.flush();
}

function hasDeadOf(log: Log, { isOfOneLog, parts }: SealedSegment): boolean {
  const part = parts.find(({ logId }) => logId === log.id);
  if (part === undefined) return false;
  return isOfOneLog || log.countLive(part.first, part.end) < part.count;
}
