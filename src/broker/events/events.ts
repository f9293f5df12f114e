import type { Message } from '../../message/message.ts';
import { type Refusal, RefusedError } from '../../support/errors.ts';
import type { Operation, Fields } from './actions.ts';

/** The stream of the audit trail, by the name that it has in every virtual host. */
export const AUDIT_STREAM = 'amq.keyway.audit';

/** Who did something, and from where. */
export interface Actor {
  /** Empty for the broker itself, and for a login that named no known user. */
  readonly user: string;
  /** How the user logged in. Users of different sources may have the same name. */
  readonly login?: string | undefined;
  readonly address: string;
  /** A protocol's name, `http`, `file` for the definitions at start, or `broker`. */
  readonly door: string;
  /** An administrator at the API, as opposed to an application that may happen to have the tag. */
  readonly isAdministering?: boolean;
}

export const THE_BROKER: Actor = { user: '', address: '', door: 'broker' };
/** What RabbitMQ's events call the user for the broker's own operations. */
export const INTERNAL_USER = 'rmq-internal';

/** `refused` is for want of a right or of a valid login. A long job is `started`, and has a second event at its end. */
export const OUTCOMES = ['ok', 'started', 'refused', 'failed'] as const;
export type Outcome = (typeof OUTCOMES)[number];

export interface BrokerEvent extends Operation {
  readonly actor: Actor;
  readonly outcome: Outcome;
  /** Why the operation was refused or failed. It must not repeat what the client sent, names apart. */
  readonly reason?: string | undefined;
}

export interface Trail<Stream> {
  /** Throws if the stream cannot be read yet. */
  readonly stream: Stream;
  record(event: BrokerEvent): void;
  /** Resolves once the changes that have been recorded are on this node's disk. Undefined if they are already. */
  synced(): Promise<unknown> | undefined;
}

/** RabbitMQ's event exchange. */
export interface EventFeed {
  /** Whether anything is bound to the exchange. */
  readonly isBound: boolean;
  record(event: BrokerEvent): void;
  publish(routingKey: string, headers: Fields): void;
}

/** The client that a traced message came from or went to. */
export interface TracedClient {
  readonly vhost: string;
  readonly user: string;
  readonly connection: string;
  readonly channel: number;
}

export interface Firehose {
  published(client: TracedClient, message: Message, queues: readonly string[]): void;
  delivered(client: TracedClient, message: Message, queue: string, isRedelivered: boolean): void;
}

const OUTCOME_OF_REFUSAL: Partial<Record<Refusal, Outcome>> = {
  'access-refused': 'refused',
  'no-entry': 'refused',
  'not-allowed': 'refused',
  locked: 'failed',
  'precondition-failed': 'failed',
};

/** Passes a broker's events to the trail and the feeds. Those are in a higher layer, so the server sets them. */
export class Events<Stream = unknown> {
  trail: Trail<Stream> | undefined;
  feed: EventFeed | undefined;
  firehose: Firehose | undefined;
  readonly #recordedErrors = new WeakSet<RefusedError>();

  record(actor: Actor, operation: Operation, outcome: Outcome = 'ok', reason?: string): void {
    const event = { ...operation, actor, outcome, reason };
    this.trail?.record(event);
    if (this.feed?.isBound) this.feed.record(event);
  }

  /** For the error that ends a client's request. Only a refusal is recorded, and only once, however many parts report it. */
  recordRefusal(actor: Actor, operation: Operation, error: unknown): void {
    if (!(error instanceof RefusedError) || this.#recordedErrors.has(error)) return;
    const outcome = OUTCOME_OF_REFUSAL[error.refusal];
    this.#recordedErrors.add(error);
    if (outcome !== undefined) this.record(actor, operation, outcome, error.message);
  }

  /** For what is too frequent and too harmless for the trail, such as a new channel. */
  announce(routingKey: string, headers: () => Fields): void {
    if (this.feed?.isBound) this.feed.publish(routingKey, headers());
  }

  /** Extends a wait for a change, so that the change is not answered before its entry is durable too. */
  syncedWith(change: Promise<void>): Promise<void> {
    const entry = this.trail?.synced();
    return entry === undefined ? change : Promise.all([change, entry]).then(() => {});
  }
}
