import type { Context } from 'hono';
import { checkPatternsAreReadable } from '../../broker/cluster/feature-level.ts';
import { policyBodyOf, policyFrom, policyShape } from '../../broker/definitions/shapes.ts';
import { UPSTREAM_PATTERN } from '../../broker/policies/federation.ts';
import type { PolicyReport, PolicySet } from '../../broker/policies/policies.ts';
import { checkPolicyQueue, type Policy } from '../../broker/policies/policy.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { readBody, VALIDATION_FAILED } from '../body.ts';
import type { Env } from '../context.ts';
import { beginInEdit, outsideEdit } from '../edits.ts';
import { found } from '../errors.ts';
import { managed } from '../vhost-scope.ts';
import { administrator, deleted, listItems, type ManagementApi, policymaker, saved, show } from './api.ts';

export const POLICY_KINDS = [
  { path: 'policies', isOperator: false, guard: policymaker },
  { path: 'operator-policies', isOperator: true, guard: administrator },
] as const;

/** Sets the policy in the request or, in a dry run, only reports on it. */
export async function putPolicy(
  c: Context<Env>,
  { isOperator, isDryRun = false }: { isOperator: boolean; isDryRun?: boolean },
): Promise<{ policy: Policy; report: PolicyReport }> {
  const policy = policyFrom(c.req.param('name')!, await readBody(c, policyShape, VALIDATION_FAILED));
  checkPatternsAreReadable(c.env.broker.cluster, policy.pattern, policy.definition[UPSTREAM_PATTERN]);
  const set = (): Promise<PolicyReport> => {
    const { queues, policies } = managed.vhost(c);
    checkPolicyQueue(policy, (queue) => queues.get(queue)?.isStored === true);
    return policies.set(policy, isOperator, isDryRun);
  };
  return { policy, report: await (isDryRun ? set() : beginInEdit(c.env.broker, set)) };
}

export function addPolicyRoutes({ routes, broker }: ManagementApi): void {
  for (const { path, isOperator, guard } of POLICY_KINDS) {
    const setOf = ({ policies }: VirtualHost): PolicySet => policies.setOf(isOperator);
    const describeAll = (vhost: VirtualHost) => setOf(vhost).all.map((each) => describePolicy(vhost, each));
    routes
      .get(`/${path}/:vhost?`, (c) => listItems(c, managed.vhosts(c).flatMap(describeAll)))
      .get(`/${path}/:vhost/:name`, guard, (c) => {
        const vhost = managed.vhost(c);
        return show(c, describePolicy(vhost, found(setOf(vhost).get(c.req.param('name')))));
      })
      .put(`/${path}/:vhost/:name`, guard, outsideEdit, async (c) =>
        saved(c, (await putPolicy(c, { isOperator })).report.isNew),
      )
      .delete(`/${path}/:vhost/:name`, guard, outsideEdit, async (c) => {
        const clear = (): Promise<boolean> =>
          managed.vhost(c).policies.clear(c.req.param('name'), isOperator);
        return deleted(c, await beginInEdit(broker, clear));
      });
  }
}

export type PolicyJson = ReturnType<typeof describePolicy>;

function describePolicy(vhost: VirtualHost, policy: Policy) {
  return { vhost: vhost.name, name: policy.name, ...policyBodyOf(policy) };
}
