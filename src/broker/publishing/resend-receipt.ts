import type { Message } from '../../message/message.ts';
import { DeliveringReceipt } from './delivering-receipt.ts';
import type { RoutingOutcome, Plan, Router } from './router.ts';

/** Twice what a link keeps unconfirmed. Forgetting a message costs no more than a duplicate. */
const MOST_REMEMBERED = 1 << 17;
const NO_QUEUES: readonly string[] = [];

/**
 * For a publisher that sends each refused message again until it is taken, as a link does. Every queue gets one copy,
 * however many tries that takes, and no queue dead-letters a try.
 *
 * While a queue on this node is full, no queue gets the message. A queue on another node refuses only after the others
 * have their copies, so those queues are remembered, and left out when the publisher says that it is resending.
 */
export class ResendReceipt extends DeliveringReceipt {
  override mustArrive = true;
  /** By a message's mark: the queues that have their copy of a message that was refused, or may yet be. */
  readonly #takers = new Map<number, readonly string[]>();
  /** The queues that have the next message already. */
  #earlierTakers = NO_QUEUES;

  constructor() {
    super(true);
  }

  /** The next message is a resend of the message that was refused under `mark`. */
  expectResend(mark: number): void {
    this.#earlierTakers = this.#takers.get(mark) ?? NO_QUEUES;
    this.#takers.delete(mark);
  }

  deliver(router: Router, whole: Plan, message: Message): RoutingOutcome {
    const earlier = this.#earlierTakers;
    this.#earlierTakers = NO_QUEUES;
    if (whole.inboxes.length === 0) return 'unroutable';
    const plan =
      earlier.length === 0
        ? whole
        : router.planFor(
            [...whole.inboxes, ...whole.missedTargets].filter(({ name }) => !earlier.includes(name)),
          );
    const { guarded, inboxes, missedTargets } = plan;
    if (guarded.some((inbox) => !inbox.hasRoomFor(message))) {
      if (earlier.length > 0) this.#remember(earlier);
      return 'refused';
    }
    plan.destination.append(message, this);
    if (earlier.length + missedTargets.length > 0)
      this.#remember([...earlier, ...plan.names, ...missedTargets.map(({ name }) => name)]);
    else if (inboxes.length > 1) this.#remember(plan.names);
    return 'routed';
  }

  /** A queue on another node has refused a message. */
  noteRefusal(queue: string, mark: number): void {
    const others = this.#takers.get(mark)?.filter((name) => name !== queue);
    if (others !== undefined) this.#takers.set(mark, others);
  }

  /** The messages from mark `from` to before `to` are confirmed, and so will not come again. */
  forget(from: number, to: number): void {
    for (let mark = from; mark < to && this.#takers.size > 0; mark++) this.#takers.delete(mark);
  }

  #remember(takers: readonly string[]): void {
    this.#takers.set(this.mark, takers);
    if (this.#takers.size > MOST_REMEMBERED) this.#takers.delete(this.#takers.keys().next().value!);
  }
}
