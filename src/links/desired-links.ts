import { shovelShape, upstreamSetShape, upstreamShape } from '../broker/definitions/links.ts';
import {
  EVERY_UPSTREAM,
  federationOf,
  parameterKey,
  UPSTREAM,
  UPSTREAM_PATTERN,
  UPSTREAM_SET,
} from '../broker/policies/federation.ts';
import type { PolicySubject } from '../broker/policies/policies.ts';
import type { Policy } from '../broker/policies/policy.ts';
import { matches } from '../broker/policies/ranking.ts';
import type { Parameter, VirtualHost } from '../broker/virtual-host.ts';
import { Pattern } from '../support/pattern.ts';
import { exchangeLinkSpec, queueLinkSpec, type Upstream } from './federation.ts';
import type { QueueClaim, InternalQueueRecord } from './internal-queue-cleaner.ts';
import type { LinkSpec, LinkHome } from './link-spec.ts';
import { shovelSpec } from './shovel.ts';

type LinkDefinitions = Pick<
  VirtualHost,
  'name' | 'parameters' | 'policies' | 'exchanges' | 'queues' | 'events'
>;

/** Specs by the parameter, exchange or queue that they are for, so that an unchanged spec is not made again. */
const cache = new WeakMap<object, { readonly inputs: string; readonly specs: readonly LinkSpec[] }>();

/** Works out which links ought to run, from parameters and policies alone. It only reads. */
export function* desiredLinks(
  vhosts: Iterable<LinkDefinitions>,
  clusterName: string,
  isClustered: boolean,
): Generator<LinkSpec> {
  for (const vhost of vhosts) {
    const home = { vhost: vhost.name, clusterName, isClustered };
    for (const parameter of vhost.parameters.items.values()) {
      if (parameter.component !== 'shovel') continue;
      yield* cached(parameter, clusterName, () => [
        shovelSpec(home, vhost, parameter, shovelShape.parse(parameter.value)),
      ]);
    }
    if (vhost.parameters.items.size > 0) yield* federated(vhost, home);
  }
}

function* federated(vhost: LinkDefinitions, home: LinkHome): Generator<LinkSpec> {
  if (!vhost.policies.ordinary.all.some(({ definition }) => federationOf(definition))) return;
  const byPolicy = new Map<Policy, { upstreams: Upstream[]; inputs: string }>();
  const specsOf = <Item extends PolicySubject>(
    item: Item,
    create: (home: LinkHome, item: Item, upstream: Upstream) => LinkSpec,
  ): readonly LinkSpec[] => {
    const { policy } = item.effectivePolicy;
    if (policy === undefined) return [];
    if (!byPolicy.has(policy)) {
      const upstreams = upstreamsOf(vhost, policy);
      byPolicy.set(policy, { upstreams, inputs: JSON.stringify([home.clusterName, upstreams]) });
    }
    const { upstreams, inputs } = byPolicy.get(policy)!;
    if (upstreams.length === 0) return [];
    return cached(item, inputs, () => upstreams.map((each) => create(home, item, each)));
  };
  for (const exchange of vhost.exchanges.values())
    if (!exchange.definition.internal) yield* specsOf(exchange, exchangeLinkSpec);
  for (const queue of vhost.queues.values()) {
    // A queue that a link made for itself is not federated in turn.
    if (queue.type !== 'stream' && !queue.definition.arguments.has('x-internal-purpose'))
      yield* specsOf(queue, queueLinkSpec);
  }
}

function cached(subject: object, inputs: string, create: () => readonly LinkSpec[]): readonly LinkSpec[] {
  if (cache.get(subject)?.inputs !== inputs) cache.set(subject, { inputs, specs: create() });
  return cache.get(subject)!.specs;
}

/** Whether an internal queue that no link is using is still needed. An outranked policy claims its queue too. */
export function claimOn(vhost: LinkDefinitions | undefined, record: InternalQueueRecord): QueueClaim {
  const parameter = vhost?.parameters.get(parameterKey(UPSTREAM, record.name));
  if (record.kind === 'shovel' || vhost === undefined || parameter === undefined) return 'deleted';
  const fed = record.fed!;
  const { ordinary } = vhost.policies;
  const claims = ordinary.all
    .filter((policy) => matches(policy, 'exchange', fed))
    .flatMap((policy) => upstreamsOf(vhost, policy))
    .filter(
      ({ name, settings }) => name === record.name && (settings.exchange || fed) === record.source.exchange,
    );
  const { 'resource-cleanup-mode': mode } = claims.at(0)?.settings ?? upstreamShape.parse(parameter.value);
  if (mode === 'never') return 'kept';
  if (vhost.exchanges.get(fed) === undefined) return 'no-exchange';
  return claims.length > 0 ? 'claimed' : 'unclaimed';
}

function upstreamsOf({ parameters }: LinkDefinitions, { definition }: Policy): Upstream[] {
  const { key, value = '' } = federationOf(definition) ?? {};
  if (key === undefined) return [];
  const named = (name: string, overrides: object = {}, set?: Parameter): Upstream[] => {
    const parameter = parameters.get(parameterKey(UPSTREAM, name));
    if (parameter === undefined) return [];
    const settings = { ...upstreamShape.parse(parameter.value), ...overrides };
    // A set that overrides an upstream runs as the set's maker, or it could borrow the rights of the upstream's maker.
    const { user } = set !== undefined && Object.keys(overrides).length > 0 ? set : parameter;
    return [{ name, settings, user }];
  };
  if (key === UPSTREAM) return named(value);
  if (key === UPSTREAM_PATTERN || value === EVERY_UPSTREAM) {
    const pattern = key === UPSTREAM_PATTERN ? new Pattern(value) : undefined;
    return [...parameters.items.values()]
      .filter(({ component, name }) => component === UPSTREAM && (pattern?.test(name) ?? true))
      .flatMap(({ name }) => named(name));
  }
  const set = parameters.get(parameterKey(UPSTREAM_SET, value));
  return upstreamSetShape
    .parse(set?.value ?? [])
    .flatMap(({ upstream, ...overrides }) => named(upstream, overrides, set));
}
