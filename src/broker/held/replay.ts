import { browseMerged } from '../../delivery/reading/browse.ts';
import type { Message } from '../../message/message.ts';
import { MessageMover } from '../../storage/log/message-mover.ts';
import type { BytesMap } from '../../support/bytes/bytes-map.ts';
import { wallTime } from '../../support/clock.ts';
import { RefusedError } from '../../support/errors.ts';
import { deadLetterSettings } from '../arguments/settings.ts';
import { recordDeath } from '../consuming/deaths.ts';
import { delayOf } from '../publishing/delay-header.ts';
import { afterDelay, DelayedMessages } from '../publishing/delayed-messages.ts';
import type { Plan, Router } from '../publishing/router.ts';
import { Queue } from '../queues/queue.ts';
import type { Exchange } from '../topology/exchange.ts';
import type { Inbox } from '../topology/inbox.ts';
import { durabilityOf } from '../topology/stored-topology.ts';
import { arriving, expiresAt } from './expiration.ts';
import type { HeldLog, LossListener } from './held-log.ts';
import type { HeldMessages } from './held-messages.ts';
import { ReplayReceipt } from './replay-receipt.ts';

/** What it takes to route a held message again. */
export interface ReplayContext {
  readonly name: string;
  readonly exchanges: BytesMap<Exchange>;
  readonly queues: BytesMap<Queue>;
  readonly router: Router;
  readonly held: HeldMessages;
}

export interface ReplayResult {
  replayed: number;
  /** Messages that still have nowhere to go. */
  kept: number;
  /** Messages that were discarded, because their `expiration` had passed. */
  expired: number;
  /** Messages whose `expiration` had passed, and whose queue has a dead-letter exchange. */
  deadLettered?: number;
  /** Messages that stay held until their `x-delay` has passed, because they lead to a queue with a length limit. */
  notDue?: number;
  /** The queues that were full. A full queue stops the replay, so that nothing is dropped or overtaken. */
  readonly full: string[];
}

export interface ReplayOptions {
  readonly isChosen?: (heldLog: HeldLog, message: Message, offset: number) => boolean;
  /** Set if the replay is this queue's undo. */
  readonly undoneQueue?: string;
  /** A queue at its limit may drop its head to make room, as it would for a publisher. */
  readonly mayDropHead?: boolean;
}

/** How far a replay has come in one held log. */
interface Source {
  readonly heldLog: HeldLog;
  readonly log: HeldLog['log'];
  from: number;
  readonly end: number;
  readonly recordLoss: LossListener;
}

/** Sends held messages on to their queues, and adds up what became of them. */
export class Replay {
  readonly result: ReplayResult = { replayed: 0, kept: 0, expired: 0, full: [] };
  readonly #context: ReplayContext;
  readonly #options: ReplayOptions;

  constructor(context: ReplayContext, options: ReplayOptions) {
    this.#context = context;
    this.#options = options;
  }

  /**
   * Replays the logs together, in the order in which their messages arrived. A message is acked in its held log in the
   * same append as its copy or, if the copy is in another journal, once the copy is durable. If a copy cannot be
   * stored, the message stays held, and the replay stops and rejects.
   */
  async run(heldLogs: readonly HeldLog[]): Promise<void> {
    const { isChosen, undoneQueue, mayDropHead } = this.#options;
    const busy = heldLogs.find(({ isReplaying, size }) => isReplaying && size > 0);
    if (busy !== undefined)
      throw new RefusedError(
        'in-use',
        `the messages held from exchange '${busy.exchange}' are already being replayed`,
      );
    const sources = heldLogs
      .filter(({ size }) => size > 0)
      .map((heldLog): Source => {
        const { log } = heldLog;
        return { heldLog, log, from: 0, end: log.end, recordLoss: heldLog.lossRecorder(undoneQueue) };
      });
    if (sources.length === 0) return;
    const receipt = new ReplayReceipt();
    receipt.isLossless = !mayDropHead;
    const settle = (mark: number, onMoved: () => void): void => {
      receipt.fannedOut.delete(mark);
      if (!receipt.wasRefused(mark)) onMoved();
    };
    const moves = new MessageMover(sources[0].log, settle, receipt);
    let isPaused = true;
    const visit = (message: Message, offset: number, source: Source): boolean => {
      if (moves.hasFailed || receipt.full.size > 0) return false;
      // Another node may refuse the batch that is under way, so the next batch must wait for the answer.
      isPaused = receipt.isUnderWay;
      if (isPaused) return false;
      if (isChosen?.(source.heldLog, message, offset) === false) return true;
      receipt.mark++;
      const outcome = this.#send(source.heldLog, message, receipt);
      if (outcome === 'full') return false;
      if (outcome === 'kept' || outcome === 'notDue') this.#count(outcome);
      else {
        if (outcome !== 'replayed') source.recordLoss(message, offset);
        moves.finish(receipt.mark, () => {
          source.log.retained.ack(offset);
          this.#count(outcome);
          if (outcome === 'expired') this.#context.held.expired[source.heldLog.reason]++;
        });
      }
      return true;
    };
    for (const { heldLog } of sources) heldLog.isReplaying = true;
    try {
      while (isPaused) {
        isPaused = receipt.isUnderWay = false;
        await browseMerged(sources, visit);
        await moves.synced();
      }
      for (const name of receipt.full) this.#noteFull(name);
    } finally {
      for (const { heldLog } of sources) heldLog.isReplaying = false;
    }
  }

  #send(heldLog: HeldLog, message: Message, receipt: ReplayReceipt): keyof ReplayResult {
    const context = this.#context;
    const { clock } = heldLog.log.store.context;
    const now = clock.now();
    let plan = planFor(context, heldLog, message, receipt);
    if (expiresAt(message) <= now) {
      const name = heldLog.queue ?? this.#options.undoneQueue;
      const queue = name === undefined ? undefined : context.queues.get(name);
      if (queue === undefined || deadLetterSettings(queue.settings).exchange === undefined) return 'expired';
      return plan === undefined ? 'kept' : this.#deadLetter(queue, message, wallTime(clock), receipt);
    }
    if (plan !== undefined && isLimitedAfterDelay(context.router, plan, message)) {
      // Room in a queue cannot be reserved for the end of a delay, so the message waits out its delay while held.
      if (message.arrivedAt + delayOf(message) > now) return 'notDue';
      message = afterDelay(message);
      plan = planFor(context, heldLog, message, receipt);
    }
    if (plan === undefined) return 'kept';
    return this.#append(plan, arriving(message, now), receipt) ? 'replayed' : 'full';
  }

  /** Treats an expired message as its queue would have, had the message been in the queue. */
  #deadLetter(queue: Queue, expired: Message, time: number, receipt: ReplayReceipt): keyof ReplayResult {
    const { router } = this.#context;
    const { exchange: name = '', routingKey } = deadLetterSettings(queue.settings);
    const letter = recordDeath(expired, { queue: queue.name, reason: 'expired', time }, name, routingKey);
    const exchange = router.findExchange(name);
    const plan = exchange && router.resolve(exchange, letter.message, receipt);
    if (!plan?.inboxes.length) {
      const wasSafe = durabilityOf(queue.definition, queue.type) === 'all';
      return router.setAside(name, plan, letter.message, receipt, wasSafe) ? 'deadLettered' : 'expired';
    }
    const targets = plan.inboxes.filter((inbox) => !letter.wouldCycle(inbox.name));
    if (targets.length === 0) return 'expired';
    if (!this.#append(router.planFor([...targets, ...plan.missedTargets]), letter.message, receipt))
      return 'full';
    queue.counts.deadLettered.expired++;
    return 'deadLettered';
  }

  /** Returns false, and appends nothing, if any of the plan's queues is full. */
  #append({ inboxes, missedTargets, destination }: Plan, message: Message, receipt: ReplayReceipt): boolean {
    const fits = (inbox: Inbox): boolean =>
      receipt.isLossless ? inbox.fitsWithoutLoss(message) : inbox.hasRoomFor(message);
    const full = inboxes.find((inbox) => this.result.full.includes(inbox.name) || !fits(inbox));
    if (full !== undefined) {
      this.#noteFull(full.name);
      return false;
    }
    if (inboxes.length + missedTargets.length > 1) receipt.fannedOut.add(receipt.mark);
    destination.append(message, receipt);
    return true;
  }

  #count(outcome: Exclude<keyof ReplayResult, 'full'>): void {
    this.result[outcome] = (this.result[outcome] ?? 0) + 1;
  }

  #noteFull(queue: string): void {
    if (!this.result.full.includes(queue)) this.result.full.push(queue);
  }
}

/** Where a replay would send a message. A message held for one queue goes only there: other queues already had it. */
export function planFor(
  { exchanges, queues, router }: ReplayContext,
  { reason, exchange: exchangeName, queue: queueName }: HeldLog,
  message: Message,
  receipt?: ReplayReceipt,
): Plan | undefined {
  const queue = queueName === undefined ? undefined : queues.get(queueName);
  if (reason === 'poison' || reason === 'undelivered') return queue && router.planFor([queue]);
  // The router does not find the event exchange, so a dead letter that named that exchange never becomes an event.
  const exchange = reason === 'unroutable' ? router.findExchange(exchangeName) : exchanges.get(exchangeName);
  const plan = exchange && router.resolve(exchange, message, receipt);
  if (reason === 'unroutable') return plan?.inboxes.length ? plan : undefined;
  return queue !== undefined && plan?.inboxes.includes(queue) ? router.planFor([queue]) : undefined;
}

/** A stream keeps the message that one subscription gave up on, so a replay would repeat it for every reader. */
export function repeatsForOthers({ queues }: ReplayContext, { reason, queue }: HeldLog): boolean {
  return reason === 'poison' && queues.get(queue!)?.type === 'stream';
}

function isLimitedAfterDelay(router: Router, { inboxes }: Plan, message: Message): boolean {
  const isLimited = (inbox: Inbox): boolean =>
    inbox instanceof Queue &&
    (inbox.settings.has('x-max-length') || inbox.settings.has('x-max-length-bytes'));
  return inboxes.some(
    (inbox) =>
      inbox instanceof DelayedMessages &&
      router.resolve(inbox.exchange, afterDelay(message)).inboxes.some(isLimited),
  );
}
