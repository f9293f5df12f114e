import type { StoredMessage } from '../message/stored-message.ts';
import type { Log } from '../storage/log.ts';
import { Deferred } from '../support/deferred.ts';
import { Pacer } from '../support/pacer.ts';
import { MessageReader } from './message-reader.ts';

/**
 * Shows a log's kept messages from an offset on, oldest first, until `visit` returns false or the log's end as it
 * was at the start. It changes nothing, and lets other work run as it goes. A message is valid only during its call.
 */
export async function browse(
  log: Log,
  from: number,
  visit: (message: StoredMessage, offset: number) => boolean,
): Promise<void> {
  let loaded = new Deferred();
  const reader = new MessageReader(log, {
    onLoaded: () => loaded.resolve(),
    onReadError: (error) => loaded.reject(error),
  });
  const pacer = new Pacer(log.store.context.clock);
  const { end } = log;
  for (let offset; (offset = log.keeper.unacked.next(from)) < end && !log.isDropped;) {
    const message = reader.read(offset);
    if (message === undefined) {
      await loaded.promise;
      loaded = new Deferred();
      continue;
    }
    if (!visit(message, offset)) return;
    from = offset + 1;
    if (pacer.step(4)) await pacer.pause();
  }
}
