import type { QueueAccount } from '../../delivery/account.ts';
import type { ConsumerHandle, Recipient } from '../../delivery/consumer.ts';
import type { CursorLag } from '../../delivery/lag.ts';
import type { AckedLimits } from '../../delivery/limits/acked-retention.ts';
import type { Subscription, SubscriptionHost } from '../../delivery/subscription.ts';
import { Traffic } from '../../delivery/traffic.ts';
import { type FieldTable, tableIdentity } from '../../message/field-table.ts';
import type { LogHandle } from '../../storage/log/destination.ts';
import { Log } from '../../storage/log/log.ts';
import type { Clock } from '../../support/clock.ts';
import { MovedError, preconditionFailed } from '../../support/errors.ts';
import type { QueueDefinition, QueueType } from '../arguments/queue-arguments.ts';
import { integerOf, textOf } from '../arguments/settings.ts';
import type { LogAddress } from '../cluster/journals.ts';
import type { ConsumeRequest } from '../consuming/consume-request.ts';
import type { DeadLetters, DeadLetterSettings } from '../consuming/dead-letters.ts';
import type { SocketEnds } from '../listeners.ts';
import type { EffectivePolicy, PolicySubject } from '../policies/policies.ts';
import type { Router } from '../publishing/router.ts';
import { type Counted, type Counters, DiscardCounts } from '../statistics.ts';
import type { TopicSettings } from '../topics/settings.ts';
import type { Binding, BindingTarget, Exchange } from '../topology/exchange.ts';
import { Inbox } from '../topology/inbox.ts';

export interface SubscriptionLag extends CursorLag {
  /** A named subscription's name or a passing reader's consumer tag. Empty for a classic or quorum queue. */
  readonly subscription: string;
  readonly consumers: number;
}

export interface Depth {
  readonly messageCount: number;
  readonly consumerCount: number;
}

export interface DeleteConditions {
  readonly ifUnused: boolean;
  readonly ifEmpty: boolean;
}

/** The session that an exclusive queue belongs to. */
export interface Owner {
  readonly exclusiveQueues: Set<Queue>;
  readonly connection?: { readonly transport: SocketEnds } | undefined;
}

/** A consumer that attaches only once its queue has had a message, so that an idle queue costs no subscription. */
export interface Standby {
  /** The queue has a message, or has been deleted or moved. Called once, in a microtask. */
  onNeeded(): void;
}

/** What a queue needs of its virtual host. */
export interface QueueContext {
  readonly consumerTimeoutMs: number;
  readonly clock: Clock;
  readonly router: Router;
  readonly deadLetters: DeadLetters;
  /** Deletes an auto-delete or expired queue, if it is still idle once this node may change the topology. */
  readonly retire: (queue: Queue, isStillIdle: () => boolean) => void;
  /** Deletes a queue in the same turn as `check`, unless `check` throws. */
  readonly remove: (queue: Queue, check?: () => void) => Promise<void>;
  readonly ackedLimitsOf: (stream: Queue) => AckedLimits | undefined;
  readonly compactionThresholdOf: (stream: Queue) => number;
  /** The policies of Pulsar that limit a stream, if there are any. */
  readonly topicLimitsOf: (stream: Queue) => TopicSettings | undefined;
  /** Records that a policy has deleted a subscription, whose backlog had so many messages. */
  readonly reportExpiry: (stream: Queue, subscription: string, messages: number) => void;
  readonly reportReadError: (description: string, error: unknown) => void;
}

export interface QueueParts {
  readonly definition: QueueDefinition;
  readonly type: QueueType;
  readonly description: string;
  readonly address: LogAddress;
  readonly handle: LogHandle;
  readonly owner: Owner | undefined;
  readonly effectivePolicy: EffectivePolicy;
  readonly context: QueueContext;
}

/**
 * A queue of any type, as clients see it. It counts only what this node has, so the counts of all nodes add up.
 * When the queue's log moves to or from this node, another `Queue` object takes its place.
 */
export abstract class Queue extends Inbox implements BindingTarget, PolicySubject, Counted {
  readonly kind = 'queue';
  readonly incoming = new Set<Binding>();
  readonly definition: QueueDefinition;
  readonly type: QueueType;
  readonly description: string;
  readonly owner: Owner | undefined;
  effectivePolicy: EffectivePolicy;
  /** An exclusive queue of a cluster that the nodes know of from its own node, and not from the topology. */
  isUnrecorded = false;
  readonly traffic = new Traffic();
  /** The exchanges on which the queue has lately lost bindings. */
  narrowedOn: readonly string[] = [];
  readonly counts = new DiscardCounts();
  protected readonly context: QueueContext;
  readonly #endAtStart: number;
  #successor: Queue | undefined;

  constructor(parts: QueueParts) {
    super(parts.definition.name, parts.address, parts.handle);
    this.definition = parts.definition;
    this.type = parts.type;
    this.description = parts.description;
    this.owner = parts.owner;
    this.effectivePolicy = parts.effectivePolicy;
    this.context = parts.context;
    this.#endAtStart = this.#end;
  }

  get isHere(): boolean {
    return this.handle instanceof Log;
  }

  /** Throws `MovedError` unless the log is on this node. */
  get log(): Log {
    if (this.handle instanceof Log) return this.handle;
    throw new MovedError(this.description);
  }

  get hasMoved(): boolean {
    return this.#successor !== undefined;
  }

  get policyTarget(): QueueType {
    return this.type;
  }

  /** The arguments in force: the declared arguments, merged with the queue's policies. */
  get settings(): FieldTable {
    return this.effectivePolicy.settings;
  }

  /** Whether the messages that the full queue refuses go to its dead-letter exchange. */
  get deadLettersRefused(): boolean {
    return textOf(this.settings, 'x-overflow') === 'reject-publish-dlx';
  }

  /** The count that AMQP's `declare-ok` and `get-ok` give. */
  get messageCount(): number {
    return this.account.ready;
  }

  /** Whether the queue outlives a restart. */
  get isStored(): boolean {
    return this.definition.durable && !this.definition.exclusive;
  }

  abstract get account(): QueueAccount;
  /** The subscriptions that are open on this node. */
  abstract get subscriptions(): Subscription[];

  get consumerCount(): number {
    return this.subscriptions.reduce((count, { consumers }) => count + consumers.size, 0);
  }

  bindingsFrom(exchange: Exchange): Binding[] {
    return [...this.incoming].filter(({ source }) => source === exchange);
  }

  counters(): Counters {
    const counters = this.traffic.counters();
    counters.publish = this.#end - this.#endAtStart;
    return counters;
  }

  gauges(): Counters {
    const { total, ready, unacked } = this.account;
    return { messages: total, messages_ready: ready, messages_unacknowledged: unacked };
  }

  applyPolicy(effectivePolicy: EffectivePolicy): void {
    const before = this.settings;
    this.effectivePolicy = effectivePolicy;
    if (before !== this.settings && tableIdentity(before) !== tableIdentity(this.settings))
      this.applySettings();
  }

  /** How long a consumer with no timeout of its own may hold a message. */
  get consumerTimeoutMs(): number {
    if (this.type !== 'quorum') return Infinity;
    return integerOf(this.settings, 'x-consumer-timeout') ?? this.context.consumerTimeoutMs;
  }

  /** Runs `request`, and runs it again on the queue's successor if the queue moves meanwhile. */
  async follow<Result>(request: (queue: Queue) => Promise<Result>): Promise<Result> {
    try {
      if (this.#successor === undefined) return await request(this);
    } catch (error) {
      if (!(error instanceof MovedError) || (this.isHere && !this.hasMoved)) throw error;
    }
    return (this.#successor ?? this).follow(request);
  }

  /** Resolves with how many messages the queue had, apart from those that consumers held. */
  async delete({ ifUnused, ifEmpty }: DeleteConditions): Promise<number> {
    // Just after a move, the queue's consumers have yet to come back and be counted.
    if (ifUnused) for (let awaited; (awaited = this.log.store.awaitedByDeliveries(true));) await awaited;
    await this.refresh();
    let destroyed = 0;
    await this.context.remove(this, () => {
      const { total, unacked } = this.account;
      destroyed = this.type === 'stream' ? total : total - unacked;
      // Clients of RabbitMQ rely on a classic queue being empty once consumers have all its messages.
      if (ifEmpty && (this.type === 'classic' ? destroyed : total) > 0)
        throw preconditionFailed(`${this.description} not empty`);
      if (ifUnused && this.consumerCount > 0) throw preconditionFailed(`${this.description} in use`);
    });
    return destroyed;
  }

  /** Returns false if the consumer must attach now. Until it is needed or stands down, it counts as a consumer. */
  standBy(_standby: Standby): boolean {
    return false;
  }

  standDown(_standby: Standby): void {}

  replaceWith(successor: Queue): void {
    this.#successor = successor;
    this.close(new MovedError(this.description));
  }

  /** Applies `settings`, to the messages that the queue already has too. */
  abstract applySettings(): void;
  /** Lets every earlier publish take effect, and resolves with the true counts. For `x-expires` this counts as a use. */
  abstract refresh(): Promise<Depth>;
  /** The recipient is sent nothing until the promise has resolved and its `hasRoom` is true. */
  abstract consume(request: ConsumeRequest, recipient: Recipient): Promise<ConsumerHandle>;
  /** Delivers one message to the recipient. Resolves with false if the queue had no message. */
  abstract get(autoAck: boolean, recipient: Recipient): Promise<boolean>;
  /** Resolves with how many messages were removed, once their removal is durable. Offsets from `end` on stay. */
  abstract purge(end?: number): Promise<number>;
  /** The lag of each subscription on this node. */
  abstract lag(): Promise<SubscriptionLag[]>;
  /** Cancels the queue's consumers and stops its timers. */
  abstract close(error?: MovedError): void;

  get #end(): number {
    return this.isHere ? this.log.end : 0;
  }

  protected hostFor(
    deadLettering: () => DeadLetterSettings,
    onConsumersChanged: SubscriptionHost['onConsumersChanged'],
  ): SubscriptionHost {
    const { clock, deadLetters, reportReadError } = this.context;
    return {
      clock,
      description: this.description,
      traffic: this.traffic,
      discard: (message, reason, receipt) =>
        deadLetters.send(this, deadLettering(), message, reason, receipt),
      onConsumersChanged,
      onReadError: (error) => reportReadError(this.description, error),
    };
  }
}
