// Plans policies and parameters. As in RabbitMQ, operator policies and virtual hosts' limits travel as parameters.
import { isDeepStrictEqual } from 'node:util';
import type { Job } from '../../support/async/pacer.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import { Pattern } from '../../support/pattern.ts';
import { principalOf } from '../access/principal.ts';
import { checkPatternsAreReadable } from '../cluster/feature-level.ts';
import { checkName, checkRoom } from '../limits.ts';
import { parameterKey, UPSTREAM_PATTERN } from '../policies/federation.ts';
import { checkPolicy, checkPolicyQueue, type Policy } from '../policies/policy.ts';
import { type SectionEntry, OPERATOR_POLICY, VHOST_LIMITS } from './document.ts';
import { checkReadableBy, LINK_SHAPES } from './links.ts';
import { at, type ImportPlan, type PlannedHost, refuseAt } from './plan.ts';
import { emptyListAsObject, policyFrom, policyShape, vhostLimitsShape } from './shapes.ts';

export function* planSettings(plan: ImportPlan): Job {
  yield* plan.each('policies', (entry) =>
    planPolicy(plan, plan.hostOf(entry), policyFrom(entry.name, entry), false),
  );
  yield* plan.each('parameters', (entry) => {
    const { component, name, value } = entry;
    const host = plan.hostOf(entry);
    at(['name'], () => checkName('parameter', name));
    if (component === OPERATOR_POLICY) {
      at(['value'], () => planPolicy(plan, host, policyFrom(name, policyShape.parse(value)), true));
    } else if (component === VHOST_LIMITS) {
      const limits = at(['value'], () => vhostLimitsShape.parse(emptyListAsObject(value)));
      if (Object.keys(host.settings.limits).length === 0 && Object.keys(limits).length > 0)
        plan.created.parameters++;
      else if (!isDeepStrictEqual(host.settings.limits, limits)) plan.noteReplaced('parameters');
      host.settings = { ...host.settings, limits };
    } else planLink(plan, host, entry);
  });

  for (const host of plan.hosts.values()) {
    plan.steps.push(() => {
      if (isDeepStrictEqual(host.get().settings, host.settings)) return;
      host.get().configure(host.settings);
      plan.reconfigured.push(host);
    });
  }
}

export function* planGlobalParameters(plan: ImportPlan): Job {
  const { globalParameters } = plan.broker;
  yield* plan.each('global_parameters', ({ name, value }) => {
    at(['name'], () => checkName('parameter', name));
    const live = globalParameters.get(name);
    if (live === undefined)
      checkRoom('parameters', globalParameters.items.size + plan.created.global_parameters, 'the broker');
    plan.put('global_parameters', live, value, () => globalParameters.set(name, value));
  });
}

function planPolicy(plan: ImportPlan, host: PlannedHost, policy: Policy, isOperator: boolean): void {
  at(['name'], () => checkName('policy', policy.name));
  at(['pattern'], () => Pattern.check(policy.pattern));
  checkPatternsAreReadable(plan.broker.cluster, policy.pattern, policy.definition[UPSTREAM_PATTERN]);
  const warnings = at(['definition'], () => checkPolicy(policy, isOperator));
  const isStored = (queue: string): boolean =>
    host.live?.queues.get(queue)?.isStored ?? plan.queuesOf(host).get(queue)?.durable === true;
  at(['queue'], () => checkPolicyQueue(policy, isStored));
  plan.warnings.push(...warnings.map((warning) => `vhost '${host.name}': ${warning}`));
  const live = host.live?.policies.setOf(isOperator).get(policy.name);
  const kind = isOperator ? 'operatorPolicies' : 'policies';
  if (live === undefined) checkRoom('policies', host.counts[kind]++, `vhost '${host.name}'`);
  const store = (): void => host.get().policies.setOf(isOperator).store(policy);
  if (plan.put(isOperator ? 'parameters' : 'policies', live, policy, store))
    pushTo(plan.policyChanges, host.name, { name: policy.name, isOperator, policy });
}

function planLink(plan: ImportPlan, host: PlannedHost, entry: SectionEntry<'parameters'>): void {
  const { component, name, value } = entry;
  const shape = LINK_SHAPES.get(component);
  if (shape === undefined) {
    const known = [...LINK_SHAPES.keys(), OPERATOR_POLICY, VHOST_LIMITS].join(', ');
    refuseAt(['component'], `unknown component '${component}'; expected one of ${known}`);
  }
  at(['value'], () => checkReadableBy(plan.broker.cluster, shape.parse(value)));
  const key = parameterKey(component, name);
  const live = host.live?.parameters.get(key);
  if (live === undefined) checkRoom('parameters', host.counts.parameters++, `vhost '${host.name}'`);
  plan.put('parameters', live?.value, value, () => {
    const vhost = host.get();
    // A link can belong to the importing user only in a virtual host where that user has permissions.
    const { user, broker } = plan;
    const isMaker = user !== undefined && principalOf({ user, method: 'link' }, broker.users).mayEnter(vhost);
    vhost.parameters.set(key, { component, name, value, user: isMaker ? user : undefined });
  });
}
