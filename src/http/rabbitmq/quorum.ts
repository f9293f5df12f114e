// RabbitMQ's questions about its Raft groups, answered from the nodes that serve the queues and the replicas in NATS.
import type { Context } from 'hono';
import { CUT_OFF } from '../../broker/cluster/availability.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { checkUpgraded } from '../../broker/cluster/feature-level.ts';
import { speaksFor } from '../../broker/cluster/journals.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { Pattern } from '../../support/pattern.ts';
import type { Env } from '../context.ts';
import { badRequest, found } from '../errors.ts';
import { onQueueNode } from '../owners.ts';
import { managed, vhostsNamed, watched } from '../vhost-scope.ts';
import { type ManagementApi, show } from './api.ts';
import { verdict } from './health.ts';
import { memberFields, stateOf } from './queue-fields.ts';

const LEADERLESS = '/health/checks/quorum-queues-without-elected-leaders';

export function addQuorumRoutes({ routes, broker }: ManagementApi): void {
  const { cluster, clock } = broker;
  const askLeaderless = new ClusterQuery('leaderless', (_, names: string[]) =>
    vhostsNamed(broker, names).flatMap((vhost) =>
      vhost.queues
        .values()
        .filter(
          (queue) =>
            queue.type === 'quorum' &&
            speaksFor(cluster, queue.address.journal) &&
            stateOf(cluster, queue) !== 'running',
        )
        .map(({ name, description }) => ({
          name,
          virtual_host: vhost.name,
          type: 'quorum',
          readable_name: description,
        })),
    ),
  ).answerOn(broker);
  const checkLeaders = async (c: Context<Env>): Promise<Response> => {
    const [names, pattern] = [watched.names(c), new Pattern(c.req.param('pattern') ?? '')];
    checkUpgraded(cluster, 'checked for queues without a leader');
    if (cluster.isCutOff) return verdict(c, `the node is ${CUT_OFF}`);
    const pacer = new Pacer(clock);
    const queues: object[] = [];
    for (const queue of (await askLeaderless(names)).flat()) {
      if (pattern.test(queue.name)) queues.push(queue);
      if (pacer.step(queue.name.length * pattern.size)) await pacer.pause();
    }
    return queues.length === 0
      ? verdict(c, undefined)
      : verdict(c, 'Detected quorum queues without an elected leader', { queues });
  };
  const scopes = [`${LEADERLESS}/all-vhosts`, `${LEADERLESS}/vhost/:vhost`];

  routes
    .on('GET', [...scopes, ...scopes.map((path) => `${path}/pattern/:pattern`)], checkLeaders)
    .get('/queues/quorum/:vhost/:name/status', onQueueNode, (c) => {
      const queue = found(managed.vhost(c).queues.get(c.req.param('name')));
      if (queue.type !== 'quorum') throw badRequest(`${queue.description} is not a quorum queue`);
      const { leader, members, online } = memberFields(cluster, queue);
      const roleOf = (node: string): string => (node === leader ? 'leader' : 'follower');
      const { end, durableEnd } = queue.log;
      return show(
        c,
        members.map((node) => ({
          'Node Name': node,
          'Raft State': (node === leader ? stateOf(cluster, queue) === 'running' : online.includes(node))
            ? roleOf(node)
            : 'noproc',
          Membership: 'voter',
          // Only the node that serves the queue has its log open.
          ...(node === leader && {
            'Last Log Index': end,
            'Last Written': durableEnd,
            'Commit Index': durableEnd,
          }),
        })),
      );
    });
}
