import { PLAIN_RULES } from '../../delivery/rules.ts';
import { Subscription } from '../../delivery/subscription.ts';
import { tableOf } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import type { LogHandle, Receipt } from '../../storage/log/destination.ts';
import { Log } from '../../storage/log/log.ts';
import type { LogAddress } from '../cluster/journals.ts';
import type { QueueContext } from '../queues/queue.ts';
import type { Exchange } from '../topology/exchange.ts';
import { Inbox } from '../topology/inbox.ts';
import { DELAY_HEADER, delayOf } from './delay-header.ts';

/** Stands among the queues that a message reached, if the message waits in a delayed exchange. */
const DELAYED = '(delayed)';
export type DelayedName = typeof DELAYED;

/** The negated delay tells the consumer how long the message waited, and keeps the message from waiting again. */
export function afterDelay(message: Message): Message {
  return message.annotate({ headers: tableOf({ [DELAY_HEADER]: -delayOf(message) }) });
}

/** The messages that wait in a delayed exchange: a queue without consumers, whose messages expire into the bindings. */
export class DelayedMessages extends Inbox {
  readonly exchange: Exchange;
  /** Undefined unless the log is on this node. */
  readonly #subscription: Subscription | undefined;

  constructor(exchange: Exchange, address: LogAddress, log: LogHandle, context: QueueContext) {
    super(DELAYED, address, log);
    this.exchange = exchange;
    if (!(log instanceof Log)) return;
    const { clock, router, reportReadError } = context;
    const release = (message: Message, receipt: Receipt): boolean => {
      if (!log.store.context.hasRoomForCopies) return false;
      const due = afterDelay(message);
      due.arrivedAt = clock.now();
      const plan = router.resolve(exchange, due, receipt);
      const isTaken = plan.inboxes.some((inbox) => inbox.hasRoomFor(due));
      receipt.mustArrive = true;
      router.deliver(plan, due, receipt);
      // The publisher had its confirm long ago, so a refusal by every queue is as bad as reaching no queue.
      if (!isTaken) router.setAside(exchange.name, plan, due, receipt, log.durability === 'all');
      return true;
    };
    const rules = { ...PLAIN_RULES, timeToLive: delayOf, allExpire: true };
    this.#subscription = new Subscription(log, log.retained, rules, {
      clock,
      description: exchange.description,
      discard: (message, _reason, receipt) => release(message, receipt),
      onConsumersChanged: () => {},
      onReadError: (error) => reportReadError(exchange.description, error),
    });
    log.onGrowth = () => this.#subscription!.noteGrowth();
  }

  get size(): number | undefined {
    return this.#subscription?.account.total;
  }

  close(): void {
    this.#subscription?.close();
  }
}
