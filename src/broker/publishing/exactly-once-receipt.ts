import type { Message } from '../../message/message.ts';
import type { Writable } from '../../storage/log/destination.ts';
import { LogStore } from '../../storage/log/log-store.ts';
import type { Inbox } from '../topology/inbox.ts';
import { DeliveringReceipt } from './delivering-receipt.ts';
import type { Plan, Router, RoutingOutcome } from './router.ts';
import { type Stamp, StoredStamps } from './stamps.ts';

/**
 * For a publisher that sends some messages again if they are refused or unanswered, and wants no queue to get those twice.
 * While a queue on this node is full, no queue gets such a message. A queue on another node refuses only later.
 */
export class ExactlyOnceReceipt extends DeliveringReceipt {
  /** While a message is being appended, its stamp, which a forwarded batch takes to the journal's owner. */
  stamp: Stamp | undefined;
  #next: { readonly stamp: Stamp | undefined } | undefined;
  #stored: Map<Writable, StoredStamps> | undefined;

  constructor() {
    super(true);
  }

  /** The next message is such a message. With a stamp, it is kept from the journals that have it already. */
  expectExactlyOnce(stamp: Stamp | undefined): void {
    this.#next = { stamp };
  }

  deliver(router: Router, plan: Plan, message: Message): RoutingOutcome {
    const next = this.#next;
    if (next === undefined) return router.deliver(plan, message, this);
    this.#next = undefined;
    return plan.inboxes.length === 0 ? 'unroutable' : this.#deliverOnce(router, plan, message, next.stamp);
  }

  /** Call this in the turn of the messages. */
  saveStamps(): void {
    if (this.#stored === undefined) return;
    for (const stamps of this.#stored.values()) stamps.save();
    this.#stored = undefined;
  }

  #deliverOnce(router: Router, whole: Plan, message: Message, stamp: Stamp | undefined): RoutingOutcome {
    const lacksIt = (inbox: Inbox): boolean => stamp === undefined || !this.#stampsOf(inbox)?.has(stamp);
    const plan = whole.inboxes.every(lacksIt) ? whole : router.planFor(whole.inboxes.filter(lacksIt));
    const full = plan.guarded.filter((inbox) => !inbox.hasRoomFor(message));
    for (const inbox of full) inbox.guard?.refuse(message);
    if (full.length > 0) return 'refused';
    this.stamp = stamp;
    plan.destination.append(message, this);
    this.stamp = undefined;
    if (stamp !== undefined) for (const inbox of whole.inboxes) this.#stampsOf(inbox)?.add(stamp);
    return 'routed';
  }

  /** Gives `undefined` for a queue on another node. */
  #stampsOf({ handle: { store } }: Inbox): StoredStamps | undefined {
    if (!(store instanceof LogStore)) return undefined;
    const stored = (this.#stored ??= new Map<Writable, StoredStamps>());
    if (!stored.has(store)) stored.set(store, new StoredStamps(store));
    // A resend appends nothing, and its first copy may not be durable yet.
    this.add(store);
    return stored.get(store);
  }
}
