import { Pacer } from '../../support/async/pacer.ts';
import { isPassword } from '../access/passwords.ts';
import { nameOfUser } from '../access/principal.ts';
import { type Actor, THE_BROKER } from '../events/events.ts';
import { previewLosses, type QueueLoss } from '../policies/preview.ts';
import { countEntries, type DefinitionsDocument, type Section } from './document.ts';
import { hashPasswords } from './hash-passwords.ts';
import type { Slice } from './intent.ts';
import { makePlan } from './make-plan.ts';
import type { ImportOptions, ImportPlan, Replacement } from './plan.ts';
import { SliceApplier } from './slice-applier.ts';
import { sliceImport } from './slices.ts';
import type { DefinedBroker } from './target.ts';

export interface ImportReport {
  /** How many of each section's entries were new. */
  readonly created: Readonly<Record<Section, number>>;
  readonly warnings: readonly string[];
  /** In a dry run: the existing entries that would change. */
  readonly replaced?: readonly Replacement[];
  /** In a dry run: what the imported policies and retention would take out of existing queues. */
  readonly losses?: readonly QueueLoss[];
}

/**
 * Adds all the definitions, or throws `DefinitionsError` and adds none. A small import is one slice, which is atomic by
 * itself. A large import is made atomic by its intent, and clients go on between its slices.
 */
export async function importDefinitions(
  broker: DefinedBroker,
  document: DefinitionsDocument,
  options: ImportOptions = {},
  actor: Actor = THE_BROKER,
): Promise<ImportReport> {
  const { importIntent, capacity, cluster, logger } = broker;
  const isSmall = countEntries(document) <= capacity.importedAtOnce;
  if (options.isDryRun) return preview(broker, document, options, isSmall);
  if (!isSmall && !importIntent.isVacant) {
    logger.info(
      { user: nameOfUser(options.user) },
      'an import is waiting for the large import that is under way',
    );
    await importIntent.vacancy();
  }
  const { warnings, slices } = await prepare(broker, document, options, isSmall);
  const applier = new SliceApplier(broker, actor);
  if (isSmall) await cluster.edit(() => applier.applyWhole(slices[0], options));
  else if (!(await importIntent.run(slices, options, applier.applyPossible))) {
    // Another large import has begun meanwhile, so the document must be checked against what that import leaves.
    return importDefinitions(broker, document, options, actor);
  }
  recordImport(broker, actor, applier, options.vhost);
  await applier.settled();
  for (const warning of warnings) logger.warn({ user: nameOfUser(options.user) }, warning);
  return { created: applier.created, warnings: [...warnings, ...applier.omissions] };
}

/** Applies the rest of an abandoned import if it was committed, and otherwise discards it. */
export async function resumeImport(broker: DefinedBroker): Promise<void> {
  const applier = new SliceApplier(broker, THE_BROKER);
  if (!(await broker.importIntent.resume(applier.applyPossible))) return;
  if (applier.sliceCount > 0) recordImport(broker, THE_BROKER, applier);
  await applier.settled();
  const { created, sliceCount } = applier;
  if (sliceCount > 0) broker.logger.info({ created }, 'finished an interrupted import');
  else broker.logger.info({}, 'cleared the record of an interrupted import');
}

function recordImport({ events }: DefinedBroker, actor: Actor, applier: SliceApplier, vhost?: string): void {
  const created = Object.fromEntries(Object.entries(applier.created).filter(([, count]) => count > 0));
  events.record(actor, { action: 'definitions.import', fields: { vhost, created } });
}

async function preview(
  broker: DefinedBroker,
  document: DefinitionsDocument,
  options: ImportOptions,
  isSmall: boolean,
): Promise<ImportReport> {
  const pacer = new Pacer(broker.clock);
  const plan = await pacer.run(makePlan(broker, document, options));
  const { created, warnings, retentionLosses, policyChanges } = plan.checked();
  // Slicing has warnings of its own.
  if (!isSmall) await pacer.run(sliceImport(plan, plan.document));
  const losses = [...retentionLosses, ...(await previewLosses(broker, policyChanges))];
  return { created, replaced: await withoutSamePasswords(plan), warnings, losses };
}

/** A plan takes every plain password for a new one, since comparing it with the stored hash is slow. */
async function withoutSamePasswords({ replaced, document, broker }: ImportPlan): Promise<Replacement[]> {
  const same = new Set<string>();
  for (const { name, password } of document.users) {
    const current = broker.users.get(name)?.password;
    if (password && current && (await isPassword(password, current))) same.add(name);
  }
  return replaced.flatMap((each) => {
    if (each.section !== 'users' || !same.has(each.name)) return each;
    const fields = each.fields!.filter((field) => field !== 'password');
    return fields.length > 0 ? { ...each, fields } : [];
  });
}

/** Checks the whole document, and changes nothing. The plan is large, so it does not outlive this call. */
async function prepare(
  broker: DefinedBroker,
  document: DefinitionsDocument,
  options: ImportOptions,
  isSmall: boolean,
): Promise<{ warnings: string[]; slices: Slice[] }> {
  const pacer = new Pacer(broker.clock);
  const plan = (await pacer.run(makePlan(broker, document, options))).checked();
  const hashed = await hashPasswords(plan.document, broker.users);
  return { warnings: plan.warnings, slices: isSmall ? [hashed] : await pacer.run(sliceImport(plan, hashed)) };
}
