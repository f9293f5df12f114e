// Answers requests for findings. This file holds the broker, and gives each check only what the check reads.
import type { Broker } from '../../broker/broker.ts';
import { clusterNameOf } from '../../broker/cluster/cluster-name.ts';
import { ClusterQuery } from '../../broker/cluster/cluster-query.ts';
import { countJournals, lacksMajority } from '../../broker/cluster/replication.ts';
import type { LinkStatus } from '../../broker/link-status.ts';
import type { Queue } from '../../broker/queues/queue.ts';
import type { Session } from '../../broker/session.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { Pacer } from '../../support/async/pacer.ts';
import { within } from '../../support/async/within.ts';
import { wallTime } from '../../support/clock.ts';
import { gatherCensus, gatherCensuses } from '../cluster-census.ts';
import { connectionOf, TAG_USERS } from '../key-holders.ts';
import { findArchiveFaults } from './archive-findings.ts';
import { findInCertificates } from './certificate-findings.ts';
import { type DoctorCheck, type Finding, FINDING_KINDS } from './finding.ts';
import { ARRIVALS, heldChecks } from './held-findings.ts';
import { findInLinks, findMissingUpstreams } from './link-findings.ts';
import { findInNats } from './nats-findings.ts';
import { findAlarms, findDownNodes, findOldNodes, findSuspension } from './node-findings.ts';
import { findInQueue, type QueueCheckContext } from './queue-findings.ts';
import { findInExchange } from './routing-findings.ts';

/** An examination reads journals, so it would wait for as long as NATS is halted. */
const PATIENCE_WHEN_HALTED_MS = 3000;

const FINDINGS = new ClusterQuery('findings', async (broker, name: string) => {
  const vhost = broker.vhosts.get(name);
  return vhost === undefined ? [] : examine(broker, vhost, await broker.links.list());
});

export const DOCTORS_QUERIES = [FINDINGS, ARRIVALS, TAG_USERS];

/**
 * This node's findings in a virtual host, the most urgent first. Each node examines its own queues and links. The node
 * with the held messages also examines whatever belongs to no single node.
 */
export async function examine(
  broker: Broker,
  vhost: VirtualHost,
  links: readonly LinkStatus[],
): Promise<Finding[]> {
  const pacer = new Pacer(broker.clock);
  const findings: Finding[][] = [
    findAlarms(vhost, broker.alarms, broker.cluster),
    findSuspension(vhost, broker.cluster.node, broker.areListenersSuspended),
    findArchiveFaults(vhost, broker.cluster.node, broker.storage.context.archive),
    findInCertificates(broker.cluster.node, broker.certificates, wallTime(broker.clock)),
    findInLinks(vhost, links),
  ];
  const contextOf = (queue: Queue): QueueCheckContext => ({
    vhost,
    now: broker.clock.now(),
    readCensus: (exchange) => gatherCensus(broker, vhost, exchange, 'hour'),
    connectionOf: (consumer) => connectionOf(broker, vhost, queue, consumer),
  });
  const checks = [
    ...(vhost.held.isHere ? await commonChecks(broker, vhost, pacer) : []),
    ...vhost.queues.values().map((queue) => () => (queue.isHere ? findInQueue(contextOf(queue), queue) : [])),
  ];
  for (const check of checks) {
    findings.push(await check());
    if (pacer.step(50)) await pacer.pause();
  }
  return ranked(findings.flat());
}

async function commonChecks(broker: Broker, vhost: VirtualHost, pacer: Pacer): Promise<DoctorCheck[]> {
  const [held, censusOf] = await Promise.all([
    heldChecks(broker, vhost),
    gatherCensuses(broker, vhost, ['day']),
  ]);
  return [
    () => findDownNodes(vhost, broker.cluster, vhost.queues.values()),
    () => findMissingUpstreams(vhost, vhost.policies.ordinary.all, vhost.parameters.items),
    ...held,
    ...vhost.exchanges
      .values()
      .map(
        (each) => () => findInExchange({ vhost, observed: censusOf(each), now: broker.clock.now(), pacer }),
      ),
  ];
}

/** The whole cluster's findings. A finding reveals keys and traffic, so the user must be able to read its subject. */
export async function examineFor(broker: Broker, session: Session): Promise<Finding[]> {
  const { vhost, rights } = session;
  const seesLinks = session.hasRole('monitoring') || session.hasRole('policymaker');
  const maySee = ({ subject, subjectKind: kind, exchange }: Finding): boolean => {
    if (kind !== 'queue' && kind !== 'exchange') return kind !== 'link' || seesLinks;
    return (
      rights.allows('read', kind, subject) &&
      (exchange === undefined || rights.allows('read', 'exchange', exchange))
    );
  };
  const shares = (await gatherShares(broker, vhost)) ?? [
    findAlarms(vhost, broker.alarms, broker.cluster),
    findDownNodes(vhost, broker.cluster, vhost.queues.values()),
  ];
  return ranked([
    ...findInNats(vhost, clusterNameOf(broker), broker.cluster.replication),
    ...findOldNodes(vhost, broker.cluster),
    ...shares.flat().filter(maySee),
  ]);
}

/** Gives `undefined` if the cluster cannot answer. This node's own findings then say why. */
async function gatherShares(broker: Broker, { name }: VirtualHost): Promise<Finding[][] | undefined> {
  const { cluster, clock } = broker;
  if (cluster.isCutOff) return undefined;
  const shares = FINDINGS.askAll(broker, name);
  const isHalted = cluster.replication?.isHalted || countJournals(cluster.replication, lacksMajority) > 0;
  return isHalted ? within(clock, PATIENCE_WHEN_HALTED_MS, shares) : shares;
}

function ranked(findings: Finding[]): Finding[] {
  const rank = ({ kind }: Finding): number => FINDING_KINDS.indexOf(kind);
  return findings.sort(
    (a, b) => rank(a) - rank(b) || Number(a.subject > b.subject) - Number(a.subject < b.subject),
  );
}
