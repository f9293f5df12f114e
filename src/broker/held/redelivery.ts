import { describeError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { VirtualHost } from '../virtual-host.ts';
import { Replay } from './replay.ts';

export const REDELIVER_EVERY_MS = 2000;

/** Offers again the messages that were held because their queue, on another node, was full or down. Returns whether there were any. */
export function offerUndelivered(
  vhosts: Iterable<VirtualHost>,
  hasOwner: (journal: string) => boolean,
  logger: Logger,
): boolean {
  let hasAny = false;
  for (const vhost of vhosts) {
    for (const heldLog of vhost.held.logs) {
      if (heldLog.reason !== 'undelivered' || heldLog.size === 0) continue;
      hasAny = true;
      const queue = vhost.queues.get(heldLog.queue!);
      if (heldLog.isReplaying || queue === undefined || !hasOwner(queue.address.journal)) continue;
      new Replay(vhost, { mayDropHead: heldLog.variant !== 'replayed' })
        .run([heldLog])
        .catch((error: unknown) =>
          logger.warn({ queue: queue.name, cause: describeError(error) }, 'cannot deliver held messages'),
        );
    }
  }
  return hasAny;
}
