import type { StoredMessage } from '../message/stored-message.ts';
import type { Log } from '../storage/log.ts';
import { Deferred } from '../support/deferred.ts';
import { Pacer } from '../support/pacer.ts';
import { MessageReader } from './message-reader.ts';

/**
 * Shows a log's kept messages from an offset on, oldest first, until `visit` returns false or the log's end as it
 * was at the start. It changes nothing, and lets other work run as it goes. A message is valid only during its call.
 * Acked messages that arrived at `ackedSince` or later are shown too, if storage has not reclaimed them yet.
 */
export async function browse(
  log: Log,
  from: number,
  visit: (message: StoredMessage, offset: number) => boolean,
  ackedSince = Infinity,
): Promise<void> {
  let loaded = new Deferred();
  const reader = new MessageReader(log, {
    onLoaded: () => loaded.resolve(),
    onReadError: (error) => loaded.reject(error),
  });
  const pacer = new Pacer(log.store.context.clock);
  const { end } = log;
  for (let offset; (offset = nextShown(log, from, ackedSince)) < end && !log.isDropped;) {
    const message = reader.read(offset);
    if (message === undefined) {
      await loaded.promise;
      loaded = new Deferred();
      continue;
    }
    const isShown = message.arrivedAt >= ackedSince || log.keeper.unacked.has(offset);
    if (isShown && !visit(message, offset)) return;
    from = offset + 1;
    if (!pacer.step(8 + (message.bodySize >>> 8))) continue;
    // A visitor may be writing copies, and must then wait for the disk as a publisher does.
    if (log.store.context.congested) await log.store.commit.synced();
    await pacer.pause();
  }
}

function nextShown({ keeper, runs }: Log, from: number, ackedSince: number): number {
  const kept = keeper.unacked.next(from);
  const recent = kept === from ? undefined : runs.since(ackedSince);
  const run = recent && runs.atOrAfter(Math.max(from, recent.first));
  return run === undefined ? kept : Math.min(kept, Math.max(from, run.first));
}
