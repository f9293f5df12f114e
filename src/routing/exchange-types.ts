import type { FieldTable } from '../message/field-table.ts';
import { preconditionFailed } from '../support/errors.ts';
import { ConsistentHashMatcher } from './consistent-hash.ts';
import { DirectMatcher } from './direct.ts';
import { HeadersMatcher } from './headers.ts';
import { LocalRandomMatcher } from './local-random.ts';
import { BindingGroup, type Matcher } from './matcher.ts';
import { ModulusHashMatcher } from './modulus-hash.ts';
import type { Route, RouteTable } from './route.ts';
import { TopicMatcher } from './topic.ts';

class FanoutMatcher extends BindingGroup implements Matcher {
  match(): Route {
    return this.route;
  }
}

type MatcherFactory = (routes: RouteTable, exchangeArguments: FieldTable) => Matcher;

const MATCHERS = new Map<string, MatcherFactory>([
  ['direct', (routes) => new DirectMatcher(routes)],
  ['fanout', (routes) => new FanoutMatcher(routes)],
  ['headers', (routes) => new HeadersMatcher(routes)],
  ['topic', (routes) => new TopicMatcher(routes)],
  ['x-consistent-hash', (_, exchangeArguments) => new ConsistentHashMatcher(exchangeArguments)],
  ['x-local-random', () => new LocalRandomMatcher()],
  ['x-modulus-hash', () => new ModulusHashMatcher()],
]);

export const ROUTING_TYPES = [...MATCHERS.keys()];

export function createMatcher(type: string, exchangeArguments: FieldTable, routes: RouteTable): Matcher {
  // Federation leaves exchanges of its own type on an upstream broker, and so in that broker's exported definitions.
  const create = MATCHERS.get(type === 'x-federation-upstream' ? 'fanout' : type);
  if (create === undefined) throw preconditionFailed(`unknown exchange type '${type}'`, 'type');
  return create(routes, exchangeArguments);
}
