// A sweep takes the messages that a queue's bindings no longer match out of its backlog, and holds them.
import { browse } from '../../delivery/reading/browse.ts';
import type { Message } from '../../message/message.ts';
import { MessageMover } from '../../storage/log/message-mover.ts';
import { MESSAGE_HEADER_SIZE } from '../../storage/log/records.ts';
import { arriving } from '../held/expiration.ts';
import type { ReplayContext } from '../held/replay.ts';
import type { JobProgress } from '../held/requests.ts';
import type { Router } from '../publishing/router.ts';
import type { Queue } from '../queues/queue.ts';
import type { Exchange } from '../topology/exchange.ts';
import { keyFilter } from './key-filter.ts';
import { OtherRoutes } from './other-routes.ts';

export interface SweepSize {
  messages: number;
  bytes: number;
}

/** The most that a sweep would move if the queue were bound to the exchange with `patterns`. */
export async function measureSweep(
  { exchanges, router }: ReplayContext,
  queue: Queue,
  exchange: Exchange,
  patterns: readonly string[],
): Promise<SweepSize> {
  const matches = keyFilter(patterns, exchange.routingType === 'topic');
  const otherRoutes = new OtherRoutes(router.findExchange, exchange, queue);
  const size = { messages: 0, bytes: 0 };
  await browse(queue.log, 0, (message) => {
    const origin = message.findExchange(exchanges);
    if (matches(message) || !cameThrough(router, origin, exchange.name, message)) return true;
    if (otherRoutes.carry(origin!, message)) return true;
    size.messages++;
    size.bytes += heldSize(message);
    return true;
  });
  return size;
}

/**
 * Leaves unacked messages alone, and stops after `room` bytes, since more would evict other held messages. Resolves
 * with the number moved, once the moves are durable. If a copy cannot be stored, the message stays in the queue, and
 * the sweep stops and rejects.
 */
export async function sweep(
  { exchanges, router, held }: ReplayContext,
  queue: Queue,
  exchange: Exchange,
  room: number,
  progress: JobProgress,
): Promise<number> {
  const { log } = queue;
  const [subscription] = queue.subscriptions;
  const label = { reason: 'swept', exchange: exchange.name, queue: queue.name } as const;
  const total = log.retained.unacked.size(log.end);
  let [done, moved] = [0, 0];
  const moves = new MessageMover(log, (offset) => {
    subscription.removals.skip(offset);
    moved++;
  });
  moves.onLeftBehind = (offset) => subscription.removals.putBack(offset);
  await browse(log, 0, (message, offset) => {
    if (moves.hasFailed) return false;
    const origin = message.findExchange(exchanges);
    progress(++done, total);
    if (origin === undefined || !cameThrough(router, origin, exchange.name, message)) return true;
    if (router.resolve(origin, message).inboxes.includes(queue)) return true;
    if (heldSize(message) > room) return false;
    if (!subscription.removals.withdraw(offset, message)) return true;
    room -= heldSize(message);
    held.hold(label, arriving(message, log.store.context.clock.now()), moves.receipt);
    moves.finish(offset);
    return true;
  });
  await moves.synced();
  return moved;
}

function heldSize({ storedSize }: Message): number {
  return MESSAGE_HEADER_SIZE + storedSize;
}

/** Whether a message that is published to `origin` passes the named exchange. */
export function cameThrough(
  router: Router,
  origin: Exchange | undefined,
  exchange: string,
  message: Message,
): boolean {
  if (origin === undefined) return false;
  return (
    origin.name === exchange || router.exchangesPassed(origin, message).some(({ name }) => name === exchange)
  );
}
