import type { DiscardReason } from '../delivery/rules.ts';
import type { Message } from '../message/message.ts';
import { Destination, type Receipt } from '../storage/destination.ts';
import type { Log } from '../storage/log.ts';
import type { Clock } from '../support/clock.ts';
import { recordDeath } from './deaths.ts';
import type { Exchange } from './exchange.ts';
import type { Router } from './router.ts';

export interface DeadLetterSettings {
  readonly exchange: string | undefined;
  readonly routingKey: Buffer | undefined;
  /** A dead letter stays in its queue until every target can take it. */
  readonly atLeastOnce: boolean;
  /** The delivery limit is only the default, so nobody has agreed to lose what exhausts it. */
  readonly holdsPoison: boolean;
}

type ByReason = Record<DiscardReason, number>;
const byReason = (): ByReason => ({ rejected: 0, expired: 0, maxlen: 0, delivery_limit: 0 });

/** What became of the messages that left one queue unacked, since the broker started. */
export class DiscardCounts {
  readonly deadLettered = byReason();
  readonly dropped = byReason();
  held = 0;
  /** Turned away by a full queue, whose publisher is told with a nack. */
  refused = 0;
}

export interface Origin {
  readonly name: string;
  readonly counts: DiscardCounts;
}

/** Sends on, holds or drops the messages that leave a virtual host's queues unacked, and counts each. */
export class DeadLetters {
  /** The messages that were set aside. Nothing evicts them. */
  readonly heldLog: Log;
  readonly #held: Destination;
  readonly #clock: Clock;
  readonly #router: Router;
  readonly #findExchange: (name: string) => Exchange | undefined;

  constructor(
    heldLog: Log,
    clock: Clock,
    router: Router,
    findExchange: (name: string) => Exchange | undefined,
  ) {
    this.heldLog = heldLog;
    this.#held = new Destination([heldLog]);
    this.#clock = clock;
    this.#router = router;
    this.#findExchange = findExchange;
  }

  /** Returns false if the message must stay where it is for now. */
  send(
    origin: Origin,
    settings: DeadLetterSettings,
    message: Message,
    reason: DiscardReason,
    receipt?: Receipt,
  ): boolean {
    const death = { queue: origin.name, reason, time: this.#clock.now() };
    const exchange = settings.exchange === undefined ? undefined : this.#findExchange(settings.exchange);
    if (exchange !== undefined) {
      const letter = recordDeath(message, death, exchange.name, settings.routingKey);
      const { inboxes } = this.#router.resolve(exchange, letter.message);
      const targets = inboxes.filter((inbox) => !letter.wouldCycle(inbox.name));
      const withRoom = targets.filter((inbox) => inbox.guard?.hasRoomFor(letter.message) ?? true).length;
      if (settings.atLeastOnce && (inboxes.length === 0 || withRoom < targets.length)) return false;
      this.#router.deliver(this.#router.planFor(targets), letter.message, receipt);
      if (withRoom > 0) {
        origin.counts.deadLettered[reason]++;
        return true;
      }
    } else if (settings.atLeastOnce && settings.exchange !== undefined) return false;

    if (reason === 'delivery_limit' && settings.holdsPoison) {
      this.#held.append(recordDeath(message, death).message, receipt);
      origin.counts.held++;
    } else origin.counts.dropped[reason]++;
    return true;
  }
}
