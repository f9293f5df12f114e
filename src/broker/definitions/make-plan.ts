import type { Job } from '../../support/async/pacer.ts';
import { type DefinitionsDocument, type Section, SECTIONS } from './document.ts';
import { DefinitionsError, faultAt } from './faults.ts';
import { planPermissions, planUsers, planVhosts } from './plan-access.ts';
import { planGlobalParameters, planSettings } from './plan-settings.ts';
import { planTopics } from './plan-topics.ts';
import { planTopology } from './plan-topology.ts';
import { type ImportOptions, ImportPlan } from './plan.ts';
import type { DefinedBroker } from './target.ts';

const BROKER_WIDE: readonly Section[] = [
  'users',
  'vhosts',
  'permissions',
  'topic_permissions',
  'global_parameters',
];

/** Plans every section. The plan may have faults, and its document lacks the sections that it ignores. */
export function* makePlan(
  broker: DefinedBroker,
  document: DefinitionsDocument,
  options: ImportOptions,
): Job<ImportPlan> {
  const ignored = options.vhost === undefined ? [] : BROKER_WIDE;
  const emptied = Object.fromEntries(ignored.map((name) => [name, []]));
  const plan = new ImportPlan(broker, { ...document, ...emptied }, options);
  for (const [key, value] of Object.entries(document)) {
    const section = SECTIONS.find((each) => each === key);
    if (!Array.isArray(value) || value.length === 0) continue;
    if (section === undefined) plan.warnings.push(`'${key}' is ignored: it is not a section of definitions`);
    else if (ignored.includes(section)) plan.warnings.push(`'${key}' is ignored in an import into one vhost`);
  }
  if (options.vhost !== undefined) checkIsOfOneVhost(plan);
  // Each part refers only to what earlier parts make. Policies and topic settings must exist before the queues do.
  yield* planVhosts(plan);
  yield* planUsers(plan);
  yield* planPermissions(plan);
  yield* planGlobalParameters(plan);
  yield* planSettings(plan);
  yield* planTopics(plan);
  yield* planTopology(plan);
  return plan;
}

function checkIsOfOneVhost({ document }: ImportPlan): void {
  const names = new Set<unknown>();
  for (const section of SECTIONS)
    for (const entry of document[section]) if ('vhost' in entry) names.add(entry.vhost);
  if (names.size > 1) {
    const message = `these definitions are of ${names.size} vhosts, so import them without naming one`;
    throw new DefinitionsError([faultAt([], message)]);
  }
}
