import type { Alarms } from '../../broker/alarms.ts';
import { type Availability, CUT_OFF } from '../../broker/cluster/availability.ts';
import { OWN_FEATURE_LEVEL } from '../../broker/cluster/feature-level.ts';
import type { JournalOwners } from '../../broker/cluster/journals.ts';
import type { NodeList } from '../../broker/cluster/nodes.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import { counted } from '../../support/counted.ts';
import { command, type Finding, type HostName } from './finding.ts';

/** The reasons for which this node itself blocks publishers. */
export function findAlarms(
  vhost: HostName,
  { ownResources }: Pick<Alarms, 'ownResources'>,
  { node, isCutOff }: NodeList & Availability,
): Finding[] {
  const finding = (cause: string, fix: string): Finding => ({
    kind: 'alarm',
    subject: node,
    subjectKind: 'node',
    detail: `Publishers are blocked, since this node is ${cause}`,
    fix,
  });
  const largest = command(vhost, 'list_queues', ['name', 'messages', 'message_bytes']);
  const findings = ownResources.map((resource) =>
    finding(
      `low on ${resource}. Drain or purge the largest queues, or give the node more ${resource}.`,
      largest,
    ),
  );
  const cutOff = `${CUT_OFF}, so its queues were not examined. Check the other nodes and the NATS servers.`;
  return isCutOff ? [...findings, finding(cutOff, command(vhost, 'cluster_status', []))] : findings;
}

export function findSuspension(vhost: HostName, node: string, isSuspended: boolean): Finding[] {
  if (!isSuspended) return [];
  const fix = command(vhost, 'resume_listeners', [], { node });
  const detail = 'Its listeners are suspended, so it takes no new clients.';
  return [{ kind: 'suspended', subject: node, subjectKind: 'node', detail, fix }];
}

export function findDownNodes(
  vhost: HostName,
  cluster: NodeList & JournalOwners,
  queues: readonly Queue[],
): Finding[] {
  // Forgetting a node deletes its queues, so that command is not offered as the fix.
  const fix = command(vhost, 'cluster_status', []);
  return cluster.nodes.flatMap(({ name, isRunning }): Finding[] => {
    if (isRunning) return [];
    const { length } = queues.filter(({ address }) => cluster.homeOf(address.journal) === name);
    const stranded = length === 0 ? '' : `, and with it ${counted(length, 'classic queue')} of this vhost`;
    const detail = `It is down${stranded}. Start it again or, if it is gone for good, remove it with forget_cluster_node.`;
    return [{ kind: 'node-down', subject: name, subjectKind: 'node', detail, fix }];
  });
}

/** The nodes that keep the cluster's feature level below this node's. */
export function findOldNodes(vhost: HostName, cluster: NodeList): Finding[] {
  const fix = command(vhost, 'cluster_status', []);
  return cluster.nodes.flatMap(({ name, featureLevel = OWN_FEATURE_LEVEL }): Finding[] => {
    if (featureLevel >= OWN_FEATURE_LEVEL) return [];
    const detail =
      `It holds the cluster at feature level ${featureLevel}, so no space behind an old waiting message is reclaimed, and ` +
      'nothing is archived or compacted. Upgrade it or, if it is gone for good, remove it with forget_cluster_node.';
    return [{ kind: 'feature-level', subject: name, subjectKind: 'node', detail, fix }];
  });
}
