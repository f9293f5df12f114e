import type { Message } from '../../message/message.ts';
import { Receipt } from '../../storage/log/destination.ts';
import type { Plan, Router, RoutingOutcome } from './router.ts';

/** A receipt that takes the router's place once a message's plan is known. */
export abstract class DeliveringReceipt extends Receipt {
  abstract deliver(router: Router, plan: Plan, message: Message): RoutingOutcome;

  setAside(router: Router, exchange: string, plan: Plan, message: Message, evenIfTransient: boolean): void {
    router.setAside(exchange, plan, message, this, evenIfTransient);
  }
}
