import type { DiscardReason } from '../../delivery/rules.ts';
import type { Message } from '../../message/message.ts';
import type { Receipt } from '../../storage/log/destination.ts';
import type { Log } from '../../storage/log/log.ts';
import { type Clock, wallTime } from '../../support/clock.ts';
import { arriving, expiresAt } from '../held/expiration.ts';
import type { HeldMessages } from '../held/held-messages.ts';
import type { Router } from '../publishing/router.ts';
import type { DiscardCounts } from '../statistics.ts';
import { recordDeath } from './deaths.ts';

const DEAD_LETTERS = { label: 'dead letters', connection: undefined };

export interface DeadLetterSettings {
  readonly exchange: string | undefined;
  readonly routingKey: Buffer | undefined;
  /** A message stays in its queue until every target can take the dead letter. */
  readonly atLeastOnce: boolean;
  /** The delivery limit is only the default, so nobody has agreed to lose a message that exceeds it. */
  readonly holdsPoison: boolean;
}

interface SourceQueue {
  readonly name: string;
  readonly counts: DiscardCounts;
  readonly log: Log;
}

/** Sends on, holds or drops the messages that leave a virtual host's queues unacked, and counts each. */
export class DeadLetters {
  readonly #clock: Clock;
  readonly #router: Router;
  readonly #held: HeldMessages;
  readonly #refusers = new Set<SourceQueue>();

  constructor(clock: Clock, router: Router, held: HeldMessages) {
    this.#clock = clock;
    this.#router = router;
    this.#held = held;
  }

  /**
   * For a message that a full queue turned away. The dead letter may be turned away in turn. Each queue passes it on
   * only once, or queues that dead-letter to each other would send a copy along every possible path.
   */
  sendRefused(origin: SourceQueue, settings: DeadLetterSettings, message: Message): void {
    const refusers = this.#refusers;
    if (refusers.has(origin)) return;
    const isFirst = refusers.size === 0;
    refusers.add(origin);
    try {
      this.#send(origin, settings, message, 'maxlen');
    } finally {
      if (isFirst) refusers.clear();
    }
  }

  /** Returns false if the message must stay where it is for now. */
  send(
    origin: SourceQueue,
    settings: DeadLetterSettings,
    message: Message,
    reason: DiscardReason,
    receipt: Receipt,
  ): boolean {
    const mayBeCopied =
      settings.exchange !== undefined || (reason === 'delivery_limit' && settings.holdsPoison);
    if (mayBeCopied && !origin.log.store.context.hasRoomForCopies) return false;
    return this.#send(origin, settings, message, reason, receipt);
  }

  #send(
    origin: SourceQueue,
    settings: DeadLetterSettings,
    message: Message,
    reason: DiscardReason,
    receipt?: Receipt,
  ): boolean {
    const router = this.#router;
    const { counts } = origin;
    const death = { queue: origin.name, reason, time: wallTime(this.#clock) };
    const letter =
      settings.exchange === undefined
        ? undefined
        : recordDeath(message, death, settings.exchange, settings.routingKey);
    const exchange = settings.exchange === undefined ? undefined : router.findExchange(settings.exchange);
    const plan = letter && exchange && router.enter(exchange, letter.message, DEAD_LETTERS, receipt);
    const targets = plan?.inboxes.filter((inbox) => !letter!.wouldCycle(inbox.name)) ?? [];
    const withRoom = targets.filter((inbox) => inbox.hasRoomFor(letter!.message)).length;
    const isCycle = targets.length === 0 && (plan?.inboxes.length ?? 0) > 0;
    if (letter !== undefined && settings.atLeastOnce && !isCycle && withRoom < Math.max(1, targets.length))
      return false;
    if (receipt !== undefined) receipt.mustArrive = settings.atLeastOnce;
    if (targets.length > 0)
      router.deliver(router.planFor([...targets, ...plan!.missedTargets]), letter!.message, receipt);

    if (withRoom > 0) counts.deadLettered[reason]++;
    else if (reason === 'delivery_limit' && settings.holdsPoison) {
      this.#held.hold(
        { reason: 'poison', exchange: message.exchange, queue: origin.name },
        arriving(recordDeath(message, death).message, this.#clock.now(), expiresAt(message)),
        receipt,
      );
      counts.held++;
    } else if (
      letter !== undefined &&
      !isCycle &&
      router.setAside(settings.exchange!, plan, letter.message, receipt, origin.log.durability === 'all')
    )
      counts.held++;
    else counts.dropped[reason]++;
    return true;
  }
}
