import { type Message, MessageProperty } from '../../message/message.ts';
import type { ProducerIdentity } from '../../routing/census/key-traffic.ts';
import type { Receipt } from '../../storage/log/destination.ts';
import type { BytesMap } from '../../support/bytes/bytes-map.ts';
import { preconditionFailed, RefusedError } from '../../support/errors.ts';
import { IN_PROCESS } from '../../support/in-process.ts';
import type { Right } from '../access/permissions.ts';
import type { Rights } from '../access/rights.ts';
import type { Role } from '../access/users.ts';
import type { Connection } from '../connections.ts';
import type { SessionEvents } from '../events/session-events.ts';
import type { Intake } from '../statistics.ts';
import type { Exchange } from '../topology/exchange.ts';
import { DeliveringReceipt } from './delivering-receipt.ts';
import type { RoutingOutcome, Router } from './router.ts';

/** What a publisher needs of its session. */
interface PublishingSession {
  readonly user: string;
  readonly connection: Connection | undefined;
  readonly rights: Rights;
  readonly vhost: {
    readonly exchanges: BytesMap<Exchange>;
    readonly router: Router;
    readonly isTracing: boolean;
  };
  readonly events: SessionEvents;
  hasRole(role: Role): boolean;
  exchange(name: string, right: Right): Exchange;
}

/** A session's way into the exchanges. Checking and routing are two steps, since a transaction puts time between them. */
export class Publisher {
  readonly intake: Intake;
  /** For a protocol in which a message that nobody listens to is normal, and so is held only if its exchange asks. */
  isBroadcasting = false;
  readonly #session: PublishingSession;
  readonly #connection: { isOpen: boolean } | undefined;
  readonly #producer: ProducerIdentity;
  readonly #isNamed: boolean;
  #application: (ProducerIdentity & { readonly id: Buffer }) | undefined;

  constructor(session: PublishingSession, intake: Intake) {
    this.#session = session;
    this.intake = intake;
    const { user, connection } = session;
    this.#connection = connection && { isOpen: true };
    this.#producer = {
      connection: this.#connection,
      label: connection?.ownName ?? `${user}@${connection?.transport.peerHost ?? 'http'}`,
    };
    this.#isNamed = connection?.ownName !== undefined;
  }

  /** Checks a message whose properties are well formed, sets its flags, and returns the message's exchange. */
  admit(message: Message): Exchange {
    const { vhost, rights } = this.#session;
    const exchange =
      message.findExchange(vhost.exchanges) ?? this.#session.exchange(message.exchange, 'write');
    const hasKeyPattern = rights.checkPublish(exchange);
    if (exchange.definition.internal)
      throw new RefusedError('access-refused', `cannot publish to internal ${exchange.description}`);
    const userId = message.property(MessageProperty.userId);
    if (userId !== undefined) this.#checkUser(userId.toString());
    message.admit();
    if (hasKeyPattern) rights.checkKeysOf(message, exchange);
    exchange.contract?.check(message, this.#producerOf(message), exchange.description);
    return exchange;
  }

  /** With `isMandatory` the door returns an unroutable message. The receipt is told if a queue refuses the message. */
  route(
    exchange: Exchange,
    message: Message,
    isMandatory: boolean,
    receipt: Receipt | undefined,
    channel = 0,
  ): RoutingOutcome {
    const { intake } = this;
    const { router, isTracing } = this.#session.vhost;
    const plan = router.enter(exchange, message, this.#producerOf(message), receipt);
    const outcome =
      receipt instanceof DeliveringReceipt
        ? receipt.deliver(router, plan, message)
        : router.deliver(plan, message, receipt);
    intake.add(message.bodySize);
    if (outcome === 'refused') receipt?.refuse();
    if (outcome !== 'unroutable') intake.routed++;
    else if (isMandatory) intake.return_unroutable++;
    else {
      intake.drop_unroutable++;
      // A link loses nothing, not even a transient message.
      const isFromLink = this.#session.connection?.transport.peerHost === IN_PROCESS;
      const isUnheard = this.isBroadcasting && !exchange.holdsUnroutable && plan.missedTargets.length === 0;
      if (!isUnheard && receipt instanceof DeliveringReceipt)
        receipt.setAside(router, exchange.name, plan, message, isFromLink);
      else if (!isUnheard) router.setAside(exchange.name, plan, message, receipt, isFromLink);
    }
    if (isTracing) this.#session.events.tracePublish(message, plan.names, channel);
    return outcome;
  }

  /** Appends a whole batch to the stream that its routing key names. The door has checked that stream, and the right to it. */
  appendBatch(batch: Message, receipt: Receipt): void {
    const { intake } = this;
    const { router, exchanges, isTracing } = this.#session.vhost;
    const exchange = exchanges.get('')!;
    const plan = router.resolve(exchange, batch);
    exchange.count(batch, this.#producer, plan.names, batch.span);
    plan.destination.append(batch, receipt);
    intake.add(batch.bodySize, batch.span);
    intake.routed += batch.span;
    if (!isTracing) return;
    for (; batch.index < batch.span; batch.index++) this.#session.events.tracePublish(batch, plan.names);
  }

  close(): void {
    if (this.#connection !== undefined) this.#connection.isOpen = false;
  }

  /** A producer is named by its connection's name, or else by its messages' `app-id`, or else by its user and host. */
  #producerOf(message: Message): ProducerIdentity {
    const id = this.#isNamed ? undefined : message.property(MessageProperty.appId);
    if (id === undefined) return this.#producer;
    if (!this.#application?.id.equals(id))
      this.#application = { id: Buffer.from(id), label: id.toString(), connection: this.#connection };
    return this.#application!;
  }

  #checkUser(claimed: string): void {
    const session = this.#session;
    if (claimed === session.user || session.hasRole('impersonator')) return;
    throw preconditionFailed(
      `user_id property set to '${claimed}' but authenticated user was '${session.user}'`,
      'user_id',
    );
  }
}
