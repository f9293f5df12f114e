import type { Consumer, Recipient } from '../../delivery/consumer.ts';
import type { Lag } from '../../delivery/lag.ts';
import type { Subscription, SubscriptionHost } from '../../delivery/subscription.ts';
import { Traffic } from '../../delivery/traffic.ts';
import { type FieldTable, tableIdentity } from '../../message/field-table.ts';
import type { Log } from '../../storage/log.ts';
import type { QueueDefinition, QueueType } from '../arguments/queue-arguments.ts';
import { deadLetterSettings } from '../arguments/settings.ts';
import { DiscardCounts } from '../dead-letters.ts';
import { Inbox } from '../inbox.ts';
import type { Governance, Governed } from '../policies/policies.ts';
import type { Counted, Counters } from '../statistics.ts';
import type { Surroundings } from '../surroundings.ts';

export interface ConsumeRequest {
  readonly name: string;
  /** Infinity for no limit of the consumer's own. */
  readonly prefetch: number;
  /** Whether anything, such as a limit that it shares with others, bounds what it holds unacked. */
  readonly isBounded: boolean;
  readonly autoAck: boolean;
  readonly exclusive: boolean;
  readonly arguments: FieldTable;
}

export interface SubscriptionLag extends Lag {
  /** A named subscription's name or a passing reader's consumer tag. A queue's one subscription has none. */
  readonly subscription: string;
  readonly consumers: number;
}

/** Whom an exclusive queue belongs to. */
export interface Owner {
  readonly exclusiveQueues: Set<Queue>;
}

export interface QueueParts {
  readonly definition: QueueDefinition;
  readonly type: QueueType;
  readonly description: string;
  readonly log: Log;
  readonly owner: Owner | undefined;
  readonly governance: Governance;
  readonly surroundings: Surroundings;
}

/** A queue of any type, as clients see it. */
export abstract class Queue extends Inbox implements Governed, Counted {
  readonly definition: QueueDefinition;
  readonly type: QueueType;
  readonly description: string;
  readonly owner: Owner | undefined;
  governance: Governance;
  readonly traffic = new Traffic();
  /** The exchanges on which it has lately lost bindings. */
  readonly narrowedOn = new Set<string>();
  readonly counts = new DiscardCounts();
  protected readonly surroundings: Surroundings;
  readonly #endAtStart: number;

  constructor({ definition, type, description, log, owner, governance, surroundings }: QueueParts) {
    super(definition.name, log);
    this.definition = definition;
    this.governance = governance;
    this.#endAtStart = log.end;
    this.type = type;
    this.description = description;
    this.owner = owner;
    this.surroundings = surroundings;
  }

  get policyTarget(): QueueType {
    return this.type;
  }

  /** The arguments in force: its own, with those of its policies. */
  get settings(): FieldTable {
    return this.governance.settings;
  }

  /** Messages that consumers hold. */
  get unackedCount(): number {
    return this.subscriptions.reduce((count, { unacked }) => count + unacked, 0);
  }

  /** Whether it outlives a restart. */
  get isStored(): boolean {
    return this.definition.durable && !this.definition.exclusive;
  }

  /** The messages that wait for a consumer. For a stream, all that it keeps. */
  abstract get messageCount(): number;
  /** Those that are open. */
  abstract get subscriptions(): Subscription[];

  get consumerCount(): number {
    return this.subscriptions.reduce((count, { consumers }) => count + consumers.size, 0);
  }

  counters(): Counters {
    return { publish: this.log.end - this.#endAtStart, ...this.traffic.counters() };
  }

  govern(governance: Governance): void {
    const before = this.settings;
    this.governance = governance;
    if (before !== this.settings && tableIdentity(before) !== tableIdentity(this.settings))
      this.applySettings();
  }

  /** Makes it behave by `settings`, toward the messages that it already has too. */
  abstract applySettings(): void;
  /** Lets what has been published so far take effect, so that the counts are true. It counts as a use. */
  abstract refresh(): Promise<void>;
  /** The recipient is sent nothing before the promise has resolved and it has said that it has room. */
  abstract consume(request: ConsumeRequest, recipient: Recipient): Promise<Consumer>;
  /** Delivers one message to the recipient. Resolves with whether there was one. */
  abstract get(autoAck: boolean, recipient: Recipient): Promise<boolean>;
  /** How long a consumer with these arguments may hold a message. */
  abstract consumerTimeoutMs(consumerArguments: FieldTable): number;
  /** Resolves, once that is durable, with how many messages it forgot. */
  abstract purge(): Promise<number>;
  abstract lag(): Promise<SubscriptionLag[]>;
  /** Cancels its consumers and stops its timers. */
  abstract close(): void;

  /** For a subscription whose dead letters go where these arguments say. */
  protected hostFor(
    settings: () => FieldTable,
    onConsumersChanged: SubscriptionHost['onConsumersChanged'],
  ): SubscriptionHost {
    const { clock, deadLetters, reportReadError } = this.surroundings;
    return {
      clock,
      description: this.description,
      traffic: this.traffic,
      discard: (message, reason, receipt) =>
        deadLetters.send(this, deadLetterSettings(settings()), message.asAmqp(), reason, receipt),
      onConsumersChanged,
      onReadError: (error) => reportReadError(this.description, error),
    };
  }
}
