import { counted } from '../../support/counted.ts';
import type { VirtualHost } from '../virtual-host.ts';
import { command, type Finding } from './finding.ts';

export function findDownNodes(vhost: VirtualHost): Finding[] {
  const { cluster, queues } = vhost;
  return cluster.nodes.flatMap(({ name, isRunning }): Finding[] => {
    if (isRunning) return [];
    const { length } = queues.values().filter(({ address }) => cluster.homeOf(address.journal) === name);
    const stranded = length === 0 ? '' : `, and with it ${counted(length, 'classic queue')} of this vhost`;
    // Forgetting deletes queues, so it is not offered as the command to run.
    const detail = `It is down${stranded}. Start it again or, if it is gone for good, remove it with forget_cluster_node.`;
    return [
      {
        kind: 'node-down',
        subject: name,
        subjectKind: 'node',
        detail,
        fix: command(vhost, 'cluster_status', []),
      },
    ];
  });
}
