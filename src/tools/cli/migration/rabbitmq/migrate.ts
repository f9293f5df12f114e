import { counted } from '../../../../support/counted.ts';
import type { Context } from '../../client/command.ts';
import { createdText } from '../../client/import.ts';
import { describeLoss } from '../../client/losses.ts';
import { checkConfirmed, type MigrationOptions } from '../options.ts';
import { checkNoClients, checkNothingStranded, checkNoLinks, findLeft } from './finish.ts';
import { importWith, LEDGER, readLedger } from './ledger.ts';
import { OriginBroker } from './origin.ts';
import { makePlan, type MigrationPlan } from './plan.ts';
import { awaitShovels, describe, removeShovels, startShovels } from './shovels.ts';

export async function migrateFromRabbitMq(context: Context<MigrationOptions>): Promise<string | void> {
  const { api, out, options } = context;
  const origin = new OriginBroker(options.from, options.amqp, api.endpoint.timeoutSeconds);
  const ledger = await readLedger(api);
  const stage = ledger?.origin === origin.base ? ledger.stage : 'moving';
  if (stage === 'finished')
    return `The migration from ${origin.base} has finished. To begin another, run: keyway clear_global_parameter ${LEDGER}`;
  if (stage === 'drained' && !options.finish) return 'Every message has moved. Run this again with --finish.';
  const plan = await makePlan(origin, api, ledger, options.finish === true);
  showPlan(context, origin, plan);
  if (options.dryRun) return out.say('Nothing was changed.');
  const mustBeIdle = options.finish && !options.force;
  if (mustBeIdle) {
    await checkNoClients(context, origin);
    checkNothingStranded(context, origin, plan);
  }
  await checkConfirmed(options);

  const record = { origin: origin.base, imported: plan.imported };
  if (stage === 'moving') {
    await importWith(api, { ...record, stage }, plan.definitions);
    await startShovels(api, plan.moves);
    if (options.finish) await importWith(api, { ...record, stage }, { parameters: plan.links });
    out.say('Imported the definitions, and started the shovels.');
    if (mustBeIdle) checkNoLinks(context, origin, plan);
    const goal = options.finish ? 'empty' : 'close';
    const moved = await awaitShovels(
      context,
      plan.moves,
      goal,
      mustBeIdle ? () => findLeft(origin, plan) : undefined,
    );
    // A client may have come back while the shovels were working.
    if (mustBeIdle) await checkNoClients(context, origin);
    out.say(`The shovels have moved ${counted(moved, 'message')}.`);
  }
  if (!options.finish) {
    const but = plan.unsupported.length > 0 ? ', except those that need what is unsupported' : '';
    const again =
      plan.waiting.length > 0
        ? ` Run this again as soon as the consumers of ${counted(plan.waiting.length, 'queue')} with a time to live or a length limit have switched.`
        : '';
    return `Clients can switch to Keyway now${but}: consumers first, then publishers. The shovels go on moving what reaches the old broker.${again} When all have switched, run this again with --finish.`;
  }
  await importWith(api, { ...record, stage: 'drained' });
  await removeShovels(api);
  await importWith(api, { origin: origin.base, stage: 'finished' });
  return `The migration has finished. Stop the old broker${plan.links.length > 0 ? ' now: its links run here too' : ' when you are ready'}.`;
}

function showPlan({ out }: Context, origin: OriginBroker, plan: MigrationPlan): void {
  const { creates, unsupported, leftBehind, losses, notes } = plan;
  const [queues, waiting] = [plan.moves, plan.waiting].map((moves) =>
    moves.map(({ vhost, queue, type, messages }) => ({ vhost, queue, type, messages })),
  );
  const links = plan.links.map(({ vhost, component, name }) => ({ vhost, component, name }));
  const report = { creates, queues, waiting, links, unsupported, leftBehind, losses, notes };
  if (out.style.isJson) return out.json({ from: origin.base, ...report });
  const counts = queues.flatMap(({ messages }) => messages ?? []);
  const messages = counts.reduce((sum, count) => sum + count, 0);
  out.line(`From ${plan.product} at ${origin.base}:`);
  out.line(`  create: ${createdText(creates) || 'nothing new'}`);
  out.line(`  move: about ${counted(messages, 'message')} in ${counted(counts.length, 'queue')}`);
  for (const move of plan.moves)
    if (move.messages === undefined)
      out.line(`  move: ${describe(move)}, whose messages the origin does not count`);
  for (const move of plan.waiting)
    out.line(
      `  move once it has a consumer here, or at --finish: ${describe(move)}, which has a time to live or a length limit`,
    );
  if (links.length > 0) out.line(`  import at --finish: ${counted(links.length, 'link parameter')}`);
  for (const loss of losses) out.line(`  on Keyway: ${describeLoss(loss)}`);
  for (const note of notes) out.line(`  note: ${note}`);
  for (const each of leftBehind) out.line(`  left behind: ${each}`);
  for (const each of unsupported) out.line(`  unsupported, and left behind: ${each}`);
}
