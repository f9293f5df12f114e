import { browse } from '../../delivery/browse.ts';
import type { Message } from '../../message/message.ts';
import type { StoredMessage } from '../../message/stored-message.ts';
import { Receipt } from '../../storage/destination.ts';
import { Moves } from '../../storage/moves.ts';
import { RefusedError } from '../../support/errors.ts';
import type { Plan } from '../router.ts';
import type { VirtualHost } from '../virtual-host.ts';
import type { Bin } from './bin.ts';

/** Told now and then how far a long job has come. */
export type Progress = (done: number, total: number) => void;

export interface Replayed {
  replayed: number;
  /** Those that still have nowhere to go. */
  kept: number;
  /** The queues that were full, each of which stopped a replay so as to keep its order. */
  readonly full: string[];
  /** The streams whose poison messages stayed held, since the replay did not name them. */
  skippedStreams?: string[];
}

/**
 * Sends a bin's chosen messages on, oldest first. Each is acked in the bin together with its copy, so a crash
 * repeats none. One that goes to another journal is acked after its copy is durable. If a copy cannot be stored, its
 * message stays held, and the replay stops and rejects.
 */
export async function replayBin(
  vhost: VirtualHost,
  bin: Bin,
  isChosen: (message: Message, offset: number) => boolean,
  result: Replayed,
  onStep: () => void,
): Promise<void> {
  if (bin.isReplaying)
    throw new RefusedError(
      'in-use',
      `the messages held from exchange '${bin.exchange}' are already being replayed`,
    );
  const { log } = bin;
  const receipt = new Receipt(true);
  receipt.mustArrive = true;
  let isRefused = false;
  const settle = (offset: number, { names }: Plan): void => {
    if (!receipt.wasRefused(offset)) {
      result.replayed++;
      log.keeper.ack(offset);
    } else if (!isRefused) {
      isRefused = true;
      result.full.push(...names);
    }
  };
  const moves = new Moves(log, settle, receipt);
  const { end } = log;
  let resumeAt: number | undefined = 0;
  const visit = (stored: StoredMessage, offset: number): boolean => {
    if (moves.hasFailed || isRefused || offset >= end) return false;
    // Another node may refuse the batch that has left, so the next waits for its answer.
    if (receipt.isUnderWay) {
      resumeAt = offset;
      return false;
    }
    const message = stored.asAmqp();
    onStep();
    if (!isChosen(message, offset)) return true;
    const plan = planFor(vhost, bin, message);
    const full = plan?.guarded.find((inbox) => !inbox.hasRoomFor(message));
    if (full !== undefined) result.full.push(full.name);
    else if (plan === undefined) result.kept++;
    else {
      message.arrivedAt = log.store.context.clock.now();
      receipt.mark = offset;
      plan.destination.append(message, receipt);
      moves.finish(offset, plan);
    }
    return full === undefined;
  };
  bin.isReplaying = true;
  bin.users++;
  try {
    while (resumeAt !== undefined) {
      const from = resumeAt;
      resumeAt = undefined;
      receipt.isUnderWay = false;
      await browse(log, from, visit);
      await moves.synced();
    }
  } finally {
    bin.isReplaying = false;
    bin.users--;
  }
}

/** A message that is meant for one queue goes to that alone, since the others have had it. */
export function planFor(
  { exchanges, queues, router }: VirtualHost,
  bin: Bin,
  message: Message,
): Plan | undefined {
  const queue = bin.queue === undefined ? undefined : queues.get(bin.queue);
  if (bin.reason === 'poison' || bin.reason === 'undelivered') return queue && router.planFor([queue]);
  const exchange = exchanges.get(bin.exchange);
  const plan = exchange && router.resolve(exchange, message);
  if (bin.reason === 'unroutable') return plan?.inboxes.length ? plan : undefined;
  return queue !== undefined && plan?.inboxes.includes(queue) ? router.planFor([queue]) : undefined;
}

/** A stream still has what its subscription gave up on, so its other readers would get a copy as well. */
export function repeatsForOthers({ queues }: VirtualHost, { reason, queue }: Bin): boolean {
  return reason === 'poison' && queues.get(queue!)?.type === 'stream';
}
