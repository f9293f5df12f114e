// A policy gives arguments to the queues and exchanges whose names match, with no change to any client.
import {
  EMPTY_TABLE,
  type Field,
  type FieldTable,
  type Json,
  tableFromJson,
} from '../../message/field-table.ts';
import { describeError, preconditionFailed } from '../../support/errors.ts';
import { Pattern } from '../../support/pattern.ts';
import { parseAge } from '../arguments/checks.ts';
import { EXCHANGE_ARGUMENTS } from '../arguments/exchange-arguments.ts';
import { type QueueType, QUEUE_ARGUMENTS, QUEUE_TYPES } from '../arguments/queue-arguments.ts';
import { checkName } from '../limits.ts';
import { FEDERATION_KEYS, findFederationFault } from './federation.ts';

export type PolicyTarget = QueueType | 'exchange';

export const SCOPES = {
  all: [...QUEUE_TYPES, 'exchange'],
  queues: QUEUE_TYPES,
  exchanges: ['exchange'],
  classic_queues: ['classic'],
  quorum_queues: ['quorum'],
  streams: ['stream'],
} as const satisfies Record<string, readonly PolicyTarget[]>;

export interface Policy {
  readonly name: string;
  readonly pattern: string;
  readonly applyTo: keyof typeof SCOPES;
  readonly priority: number;
  readonly definition: Readonly<Record<string, Json>>;
  /** If set, the policy applies to this durable queue alone, and is deleted with the queue. */
  readonly queue?: string;
}

/** Keys that RabbitMQ's definitions carry, each with the reason why it changes nothing here. */
const WITHOUT_EFFECT: [RegExp, string][] = [
  [
    /^ha-(mode|params|sync-mode|sync-batch-size|promote-on-(shutdown|failure))$/,
    'classic queues are not mirrored',
  ],
  [/^target-group-size$/, 'a queue does not choose how many replicas it has'],
];

/** If an argument and a policy both set one of these limits, the lower value wins. Otherwise the argument wins. */
export const LIMITS = new Set(
  [
    'max-length',
    'max-length-bytes',
    'message-ttl',
    'expires',
    'delivery-limit',
    'max-age',
    'local-max-bytes',
    'local-max-age',
    'consumer-timeout',
  ].map((key) => `x-${key}`),
);

export const OPERATOR_KEYS =
  /^(max-length(-bytes)?|message-ttl|expires|delivery-limit|max-in-memory-(length|bytes)|queue-version|target-group-size|overflow|ha-.*)$/;

/** The argument that a policy key stands for. */
function argumentOf(key: string): string {
  return key === 'alternate-exchange' ? key : `x-${key}`;
}

function takesArgument(target: PolicyTarget, name: string): boolean {
  if (target === 'exchange') return Object.hasOwn(EXCHANGE_ARGUMENTS, name);
  return Object.hasOwn(QUEUE_ARGUMENTS, name) && QUEUE_ARGUMENTS[name][0].includes(target);
}

/** Throws for a policy that is not valid. Returns a warning for each key that has no effect. */
export function checkPolicy({ name, pattern, applyTo, definition }: Policy, isOperator: boolean): string[] {
  const invalid = (fault: string): Error =>
    preconditionFailed(`Validation failed for policy '${name}': ${fault}`);
  checkName('policy', name);
  try {
    Pattern.check(pattern);
  } catch (error) {
    throw invalid(describeError(error));
  }
  if (Object.keys(definition).length === 0) throw invalid('its definition is empty');
  const federationFault = findFederationFault(definition);
  if (federationFault !== undefined) throw invalid(federationFault);
  // A policy may set only the dead-letter key, for queues whose arguments name the dead-letter exchange.
  const all = tableFromJson({
    'x-dead-letter-exchange': '',
    ...Object.fromEntries(Object.entries(definition).map(([key, value]) => [argumentOf(key), value])),
  });
  return Object.keys(definition).flatMap((key) => {
    const argument = argumentOf(key);
    if (isOperator && !OPERATOR_KEYS.test(key)) throw invalid(`an operator policy cannot set '${key}'`);
    if (FEDERATION_KEYS.includes(key))
      return applyTo === 'streams' ? `'${key}' in policy '${name}' has no effect on streams` : [];
    const [, reason] = WITHOUT_EFFECT.find(([keys]) => keys.test(key)) ?? [];
    if (reason !== undefined) return `'${key}' in policy '${name}' has no effect: ${reason}`;
    const takers = SCOPES.all.filter((target) => takesArgument(target, argument));
    if (takers.length === 0) throw invalid(`'${key}' is not a recognised policy setting`);
    const check = takers[0] === 'exchange' ? EXCHANGE_ARGUMENTS[argument] : QUEUE_ARGUMENTS[argument][1];
    const fault = check(all.get(argument)!, all, `policy '${name}'`);
    if (fault !== undefined)
      throw invalid(`${JSON.stringify(definition[key])} is not a valid ${key}: ${fault}`);
    const isInScope = SCOPES[applyTo].some((target) => takers.includes(target));
    return isInScope ? [] : `'${key}' in policy '${name}' has no effect on ${applyTo}`;
  });
}

/** A queue that is not stored can vanish in a restart, and would leave its policy to the next queue of its name. */
export function checkPolicyQueue({ name, queue }: Policy, isStored: (queue: string) => boolean): void {
  if (queue !== undefined && !isStored(queue))
    throw preconditionFailed(`Validation failed for policy '${name}': there is no durable queue '${queue}'`);
}

/** Shared, since one policy may apply to every queue. */
const ARGUMENTS = new WeakMap<Policy, Partial<Record<PolicyTarget, FieldTable>>>();

/** The keys of a policy that apply to one kind of target, as arguments. */
export function argumentsFrom(policy: Policy | undefined, target: PolicyTarget): FieldTable {
  if (policy === undefined) return EMPTY_TABLE;
  if (!ARGUMENTS.has(policy)) ARGUMENTS.set(policy, {});
  return (ARGUMENTS.get(policy)![target] ??= tableFromJson(
    Object.fromEntries(
      Object.entries(policy.definition)
        .map(([key, value]) => [argumentOf(key), value] as const)
        .filter(([name]) => takesArgument(target, name)),
    ),
  ));
}

/** Where both tables set an argument, the lower value wins for a limit, and `first` wins otherwise. */
export function mergeArguments(first: FieldTable, second: FieldTable): FieldTable {
  if (second.size === 0) return first;
  if (first.size === 0) return second;
  const merged = new Map([...second, ...first]);
  for (const [name, value] of second) {
    if (LIMITS.has(name) && amountOf(value) < amountOf(merged.get(name)!)) merged.set(name, value);
  }
  return merged;
}

/** A negative limit means no limit. */
function amountOf(limit: Field): number {
  const amount = limit.asInteger() ?? parseAge(limit.asText()) ?? -1;
  return amount < 0 ? Infinity : amount;
}
