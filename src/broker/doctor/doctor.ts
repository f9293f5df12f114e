import { Pacer } from '../../support/pacer.ts';
import type { Broker } from '../broker.ts';
import type { Session } from '../session.ts';
import type { VirtualHost } from '../virtual-host.ts';
import { type Finding, FINDING_KINDS } from './finding.ts';
import { HeldExaminer } from './held-findings.ts';
import { findInLinks } from './link-findings.ts';
import { findInQueue } from './queue-findings.ts';
import { findInExchange } from './routing-findings.ts';

/** All that is wrong in a virtual host, the most urgent first. A healthy one has nothing. */
export async function examine({ clock, startedAt, links }: Broker, vhost: VirtualHost): Promise<Finding[]> {
  const pacer = new Pacer(clock);
  const findings: Finding[][] = [findInLinks(vhost, await links.list())];
  const checks = [
    ...new HeldExaminer(vhost, startedAt).checks,
    ...vhost.exchanges.values().map((exchange) => () => findInExchange(vhost, exchange, clock.now(), pacer)),
    ...vhost.queues.values().map((queue) => () => findInQueue(vhost, queue, clock.now())),
  ];
  for (const check of checks) {
    findings.push(await check());
    if (pacer.step(50)) await pacer.pause();
  }
  const rank = ({ kind }: Finding): number => FINDING_KINDS.indexOf(kind);
  return findings
    .flat()
    .sort((a, b) => rank(a) - rank(b) || Number(a.subject > b.subject) - Number(a.subject < b.subject));
}

/** A finding tells of keys and traffic, so it takes the right to read what it is about. */
export async function examineFor(broker: Broker, session: Session): Promise<Finding[]> {
  const { vhost, rights } = session;
  const seesLinks = session.hasRole('monitoring') || session.hasRole('policymaker');
  return (await examine(broker, vhost)).filter(
    ({ subject, subjectKind, exchange }) =>
      (subjectKind === 'link' ? seesLinks : rights.allows('read', subjectKind, subject)) &&
      (exchange === undefined || rights.allows('read', 'exchange', exchange)),
  );
}
