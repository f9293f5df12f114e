import { type FieldTable, tableIdentity } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import { Census } from '../../routing/census/census.ts';
import type { ProducerIdentity } from '../../routing/census/key-traffic.ts';
import { createMatcher } from '../../routing/exchange-types.ts';
import type { Matcher, MatcherBinding } from '../../routing/matcher.ts';
import type { RouteTable } from '../../routing/route.ts';
import { preconditionFailed } from '../../support/errors.ts';
import { checkSameArgument, checkSameSetting, checkValue } from '../arguments/checks.ts';
import { EXCHANGE_ARGUMENTS } from '../arguments/exchange-arguments.ts';
import { checkUpgraded, type FeatureLevels } from '../cluster/feature-level.ts';
import { RESERVED_PREFIX } from '../limits.ts';
import type { EffectivePolicy, PolicySubject } from '../policies/policies.ts';
import { Contract } from '../publishing/contract.ts';
import type { Counted, Counters } from '../statistics.ts';
import { RouteEndpoint, type Inbox } from './inbox.ts';

export const DELAYED_TYPE = 'x-delayed-message';
/** A node of the first feature level cannot restore an exchange of these types. */
const NEWER_TYPES = ['x-local-random', 'x-modulus-hash'];

/** An exchange as it was declared. */
export interface ExchangeDefinition {
  readonly name: string;
  readonly type: string;
  readonly durable: boolean;
  readonly autoDelete: boolean;
  readonly internal: boolean;
  readonly arguments: FieldTable;
}

/** A queue or an exchange, as the end of a binding. */
export interface BindingTarget extends RouteEndpoint {
  readonly kind: 'queue' | 'exchange';
  readonly definition: Pick<ExchangeDefinition, 'name' | 'durable' | 'autoDelete' | 'arguments'> & {
    readonly exclusive?: boolean;
  };
  /** Whether the target outlives a restart. */
  readonly isStored: boolean;
  /** See `Queue`. */
  isUnrecorded?: boolean;
  /** The bindings that lead to the target. */
  readonly incoming: Set<Binding>;
}

/** Where a delayed exchange's messages wait. */
interface DelayInbox extends Inbox {
  /** Known only on the node that has the log. */
  readonly size: number | undefined;
  close(): void;
}

export interface Binding extends MatcherBinding {
  readonly source: Exchange;
  readonly target: BindingTarget;
}

export class Exchange extends RouteEndpoint implements BindingTarget, PolicySubject, Counted {
  readonly policyTarget = 'exchange';
  readonly kind = 'exchange';
  readonly incoming = new Set<Binding>();
  readonly definition: ExchangeDefinition;
  readonly description: string;
  readonly matcher: Matcher;
  /** The name of the exchange that gets what matches no binding. */
  alternate: string | undefined;
  effectivePolicy: EffectivePolicy;
  /** The type that the exchange matches by. For a delayed exchange this is its `x-delayed-type`. */
  readonly routingType: string;
  readonly traffic = { publish_in: 0, publish_out: 0 };
  delayed: DelayInbox | undefined;
  contract: Contract | undefined;
  /** Whether messages that reach no queue are held. When undefined, only persistent messages are. */
  holdsUnroutable: boolean | undefined;
  /** A placeholder, until the virtual host sets a census that has a budget. */
  census = new Census({ left: 0 }, 0);
  /** Listeners of the federation links that follow the exchange's bindings. */
  onBindingsChanged: Set<() => void> | undefined;
  readonly #outgoing = new Map<string, Binding>();
  /** When each binding was made, by the clock and by the count of messages. */
  readonly #boundSince = new WeakMap<Binding, { readonly time: number; readonly total: number }>();
  /** The most durable kind of queue or exchange that has been bound to this exchange since the broker started. */
  #listeners: 'none' | 'transient' | 'durable' = 'none';

  constructor(definition: ExchangeDefinition, description: string, matcher: Matcher) {
    super(definition.name);
    this.definition = definition;
    this.description = description;
    this.matcher = matcher;
    this.routingType = routingTypeOf(definition);
    this.effectivePolicy = { policy: undefined, operatorPolicy: undefined, settings: definition.arguments };
  }

  /** Throws `RefusedError` for a definition that is not valid. */
  static create(definition: ExchangeDefinition, description: string, routes: RouteTable): Exchange {
    const matcher = createMatcher(routingTypeOf(definition), definition.arguments, routes);
    for (const [name, check] of Object.entries(EXCHANGE_ARGUMENTS))
      checkValue(name, check, definition.arguments, description);
    return new Exchange(definition, description, matcher);
  }

  /** Refuses a new exchange that some node of the cluster could not read. */
  checkReadableBy(cluster: FeatureLevels): void {
    if (NEWER_TYPES.includes(this.routingType))
      checkUpgraded(cluster, `given an exchange of the type ${this.routingType}`);
  }

  get isStored(): boolean {
    return this.definition.durable;
  }

  get outgoing(): Iterable<Binding> {
    return this.#outgoing.values();
  }

  get isUnused(): boolean {
    return this.#outgoing.size === 0;
  }

  /**
   * Whether the exchange is only for whoever is listening at the moment, as Celery's control exchanges are. With no
   * listener so far, only a fanout counts: a restart may have taken a durable queue's binding from any other type.
   */
  get isBroadcast(): boolean {
    if (this.isStored || this.holdsUnroutable !== undefined) return false;
    return this.#listeners === 'none' ? this.routingType === 'fanout' : this.#listeners === 'transient';
  }

  /** Whether the exchange's bindings are routing keys or key patterns. */
  get matchesByKey(): boolean {
    return this.name !== '' && (this.routingType === 'topic' || this.routingType === 'direct');
  }

  /** `queues` names every queue that the message reaches, by way of any exchange. */
  count(message: Message, producer: ProducerIdentity, queues: readonly string[], count = 1): void {
    this.traffic.publish_in += count;
    if (queues.length > 0) this.traffic.publish_out += count;
    this.census.record(message, producer, queues, count);
  }

  /** For a restored binding, this is when the broker started. */
  boundAt(binding: Binding): number {
    return this.#boundSince.get(binding)?.time ?? 0;
  }

  hasCarriedSince(binding: Binding): boolean {
    return this.traffic.publish_in > (this.#boundSince.get(binding)?.total ?? 0);
  }

  counters(): Counters {
    return { ...this.traffic };
  }

  applyPolicy(effectivePolicy: EffectivePolicy): void {
    this.effectivePolicy = effectivePolicy;
    const { settings } = effectivePolicy;
    // A policy must not divert events and traced messages to someone who may not read them.
    const isFedByBroker = this.definition.internal && this.name.startsWith(RESERVED_PREFIX);
    this.alternate = isFedByBroker ? undefined : settings.get('alternate-exchange')?.asText();
    this.holdsUnroutable = settings.get('x-hold-unroutable')?.asBoolean();
    this.contract = Contract.of(settings, this.contract);
  }

  checkSame(received: ExchangeDefinition): void {
    const { definition, description } = this;
    checkSameSetting('type', received.type, definition.type, description);
    checkSameSetting('durable', received.durable, definition.durable, description);
    checkSameSetting('auto_delete', received.autoDelete, definition.autoDelete, description);
    checkSameSetting('internal', received.internal, definition.internal, description);
    checkSameArgument('alternate-exchange', received.arguments, definition.arguments, description);
    // The services that merely use an exchange need not all repeat its contract.
    for (const name of Object.keys(EXCHANGE_ARGUMENTS)) {
      if (received.arguments.has(name))
        checkSameArgument(name, received.arguments, definition.arguments, description);
    }
  }

  /** The exchange's existing binding that is equal to `binding`. */
  findBinding(binding: Binding): Binding | undefined {
    return this.#outgoing.get(identityOf(binding));
  }

  addBinding(binding: Binding, now = 0): void {
    this.matcher.add(binding);
    this.#boundSince.set(binding, { time: now, total: this.traffic.publish_in });
    this.#outgoing.set(identityOf(binding), binding);
    if (this.#listeners !== 'durable') this.#listeners = binding.target.isStored ? 'durable' : 'transient';
    binding.target.incoming.add(binding);
    this.onBindingsChanged?.forEach((listener) => listener());
  }

  /** Points a binding at the object that replaced its queue, when the queue moved to or from this node. */
  retarget(binding: Binding, target: BindingTarget): void {
    const moved = { ...binding, target };
    this.removeBinding(binding);
    this.addBinding(moved);
    this.#boundSince.set(moved, this.#boundSince.get(binding)!);
  }

  removeBinding(binding: Binding): void {
    this.matcher.remove(binding);
    this.#outgoing.delete(identityOf(binding));
    binding.target.incoming.delete(binding);
    this.onBindingsChanged?.forEach((listener) => listener());
  }
}

function identityOf({ target, key, arguments: all }: Binding): string {
  return `${target.serial} ${tableIdentity(all)} ${key}`;
}

function routingTypeOf({ type, arguments: all }: ExchangeDefinition): string {
  if (type !== DELAYED_TYPE) return type;
  const inner = all.get('x-delayed-type')?.asText();
  if (inner !== undefined && inner !== DELAYED_TYPE) return inner;
  const fault =
    inner === undefined
      ? "'x-delayed-type' must be an existing exchange type"
      : `'${inner}' can't be used for 'x-delayed-type'`;
  throw preconditionFailed(`Invalid argument, ${fault}`, 'x-delayed-type');
}
