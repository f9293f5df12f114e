import type { Message } from '../message/message.ts';
import { Property } from '../message/properties.ts';
import type { Receipt } from '../storage/destination.ts';
import { RefusedError } from '../support/errors.ts';
import { preconditionFailed } from './arguments/checks.ts';
import type { Exchange } from './exchange.ts';
import { inspect } from './inspect.ts';
import type { Outcome } from './router.ts';
import type { Session } from './session.ts';
import type { Intake } from './statistics.ts';

/** A session's way into the exchanges. Checking and routing are two steps, since a transaction puts time between them. */
export class Publisher {
  readonly intake: Intake;
  readonly #session: Session;

  constructor(session: Session, intake: Intake) {
    this.#session = session;
    this.intake = intake;
  }

  /** Checks a message whose properties are well formed, sets its flags, and returns the exchange that it is for. */
  admit(message: Message): Exchange {
    const { vhost, rights } = this.#session;
    const { addressBytes, addressStart, keyStart, properties } = message;
    const exchange =
      vhost.exchanges.find(addressBytes, addressStart + 1, keyStart - 1) ?? this.#missing(message.exchange);
    const hasKeyPattern = rights.checkPublish(exchange);
    if (exchange.definition.internal)
      throw new RefusedError('access-refused', `cannot publish to internal ${exchange.description}`);
    if (properties.has(Property.userId)) this.#checkUser(properties.text(Property.userId));
    inspect(message);
    if (hasKeyPattern) {
      const keys = [message.routingKey, ...message.copyKeys(false), ...message.copyKeys(true)];
      for (const key of keys) rights.checkKey('write', exchange, key.toString());
    }
    return exchange;
  }

  /** With `isMandatory` the door gives back a message that is unroutable. */
  route(exchange: Exchange, message: Message, isMandatory: boolean, receipt: Receipt | undefined): Outcome {
    const { intake } = this;
    const outcome = this.#session.vhost.router.publish(exchange, message, receipt);
    intake.add(message.bodySize);
    if (outcome !== 'unroutable') intake.routed++;
    else if (isMandatory) intake.return_unroutable++;
    else intake.drop_unroutable++;
    return outcome;
  }

  #missing(name: string): never {
    const { rights, vhost } = this.#session;
    rights.check('write', 'exchange', name);
    throw new RefusedError('not-found', `no ${vhost.describe('exchange', name)}`);
  }

  #checkUser(claimed: string | undefined): void {
    const session = this.#session;
    if (claimed === session.user || session.hasRole('impersonator')) return;
    throw preconditionFailed(
      `user_id property set to '${claimed}' but authenticated user was '${session.user}'`,
    );
  }
}
