import type { FieldTable } from '../message/field-table.ts';
import { hashKey, type Message, MessageProperty } from '../message/message.ts';
import { NO_BYTES } from '../support/bytes/bytes.ts';
import { preconditionFailed } from '../support/errors.ts';
import type { MatcherBinding, Matcher } from './matcher.ts';
import { Route } from './route.ts';

const MAX_WEIGHT = 10_000;

const HASHABLE_PROPERTIES = new Map<string, MessageProperty>([
  ['correlation_id', MessageProperty.correlationId],
  ['message_id', MessageProperty.messageId],
  ['timestamp', MessageProperty.timestamp],
]);

interface WeightedRoute {
  readonly route: Route;
  readonly seed: number;
  readonly weight: number;
}

/**
 * Sends each key to one target, by weighted rendezvous hashing: every target scores the key, and the best wins.
 * A score depends on the key and that target's name alone, so neither a restart nor another target's removal
 * moves a key.
 */
export class ConsistentHashMatcher implements Matcher {
  readonly choosesOne = true;
  readonly #keyOf: (message: Message) => Buffer | undefined;
  readonly #bindings = new Set<MatcherBinding>();
  #weighted: WeightedRoute[] | undefined;

  constructor(exchangeArguments: FieldTable) {
    this.#keyOf = chooseKey(exchangeArguments);
  }

  add(binding: MatcherBinding): void {
    const { key } = binding;
    if (!/^[+-]?\d+$/.test(key))
      throw preconditionFailed(`The binding key must be an integer: <<"${key}">>`, 'routing_key');
    if (Number(key) < 1) throw preconditionFailed('The binding key must be greater than 0', 'routing_key');
    if (Number(key) > MAX_WEIGHT)
      throw preconditionFailed(`The binding key must not exceed ${MAX_WEIGHT}`, 'routing_key');
    this.#bindings.add(binding);
    this.#weighted = undefined;
  }

  remove(binding: MatcherBinding): void {
    this.#bindings.delete(binding);
    this.#weighted = undefined;
  }

  match(_key: Buffer, _start: number, _end: number, message: Message): Route {
    const hash = hashKey(this.#keyOf(message) ?? NO_BYTES);
    let best = Route.NOWHERE;
    let bestScore = -Infinity;
    this.#weighted ??= this.#weighRoutes();
    for (const { route, seed, weight } of this.#weighted) {
      const score = Math.log((scramble(hash ^ seed) + 0.5) / 2 ** 32) / weight;
      if (score > bestScore) [best, bestScore] = [route, score];
    }
    return best;
  }

  /** A target bound twice has the weight of its first binding. */
  #weighRoutes(): WeightedRoute[] {
    const weighted = new Map<Route, WeightedRoute>();
    for (const { target, key } of this.#bindings) {
      const { route } = target;
      if (!weighted.has(route))
        weighted.set(route, { route, seed: scramble(hashKey(target.name)), weight: Number(key) });
    }
    return [...weighted.values()];
  }
}

function chooseKey(exchangeArguments: FieldTable): (message: Message) => Buffer | undefined {
  const header = exchangeArguments.get('hash-header');
  const propertyName = exchangeArguments.get('hash-property')?.toString();
  if (header !== undefined && propertyName !== undefined) {
    throw preconditionFailed('hash-header and hash-property are mutually exclusive', 'hash-header');
  }
  if (header !== undefined) {
    if (header.asText() === undefined)
      throw preconditionFailed(`hash-header must be a string, not a ${header.typeName}`, 'hash-header');
    return (message) => message.header(header.bytes)?.asKey();
  }
  if (propertyName === undefined) return (message) => message.routingKey;
  const property = HASHABLE_PROPERTIES.get(propertyName);
  if (property === undefined)
    throw preconditionFailed(`Unsupported property: ${propertyName}`, 'hash-property');
  return (message) => message.property(property);
}

/** Spreads every bit of a 32-bit value over all the others. */
function scramble(value: number): number {
  value = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  value = Math.imul(value ^ (value >>> 13), 0xc2b2ae35);
  return (value ^ (value >>> 16)) >>> 0;
}
