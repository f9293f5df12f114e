import { counted } from '../../support/counted.ts';
import { UsageError } from '../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { confirm } from '../client/input.ts';
import { Origin } from '../migration/origin.ts';
import { makePlan, type Plan } from '../migration/plan.ts';
import { awaitShovels, removeShovels, startShovels } from '../migration/shovels.ts';

/** A global parameter with the origin of the migration that has finished. Another run would copy its streams again. */
const FINISHED = route`/global-parameters/${'keyway-migrated-from'}`;

interface Options {
  readonly from?: string;
  readonly amqp?: string;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
  readonly finish?: boolean;
  readonly force?: boolean;
}

export const MIGRATE_COMMAND: ClientCommand = {
  usage: 'migrate',
  summary: "move a running RabbitMQ's definitions and messages here",
  options: {
    '--from <url>': "RabbitMQ's management API, as http://USER:PASSWORD@HOST:15672",
    '--amqp <url>': "where Keyway reaches RabbitMQ's AMQP port, if not on that host",
    '--dry-run': 'show the plan and stop',
    '--yes': 'do not ask',
    '--finish': "once clients have switched: remove the shovels, and start RabbitMQ's own links here",
    '--force': 'finish even though RabbitMQ still has clients',
  },
  help: 'It can be interrupted and run again. Its shovels run in the broker until --finish.',
  async run(context: Context<Options>) {
    const { api, out, options } = context;
    if (options.vhost !== undefined) throw new UsageError('migrate moves every vhost, so it takes no -p');
    const origin = new Origin(options.from, options.amqp, api.endpoint.timeoutSeconds);
    const isFinished = (await api.find(FINISHED))?.value === origin.base;
    if (isFinished && !options.finish)
      return `The migration from ${origin.base} has finished. To begin another, run: keyway clear_global_parameter keyway-migrated-from`;
    const plan = await makePlan(origin, api);
    showPlan(context, origin, plan);
    if (options.dryRun) return out.say('Nothing was changed.');
    if (options.finish && !options.force) await checkDeserted(context, origin);
    if (!options.yes && !(await confirm(options.finish ? 'Finish the migration?' : 'Migrate?')))
      throw new Error('nothing was changed; answer yes, or pass --yes');

    if (!isFinished) {
      await api.post('/keyway/definitions', plan.definitions);
      await startShovels(api, plan.moves);
      out.say('Imported the definitions, and started the shovels.');
      const moved = await awaitShovels(context, plan.moves, options.finish ? 'empty' : 'close');
      out.say(`The shovels have moved ${counted(moved, 'message')}.`);
    }
    if (!options.finish) {
      const but = plan.unsupported.length > 0 ? ', except those that need what is unsupported' : '';
      return `Clients can switch to Keyway now${but}: consumers first, then publishers. The shovels go on moving what reaches RabbitMQ. When all have switched, run this again with --finish.`;
    }
    await api.put(FINISHED, { value: origin.base });
    await removeShovels(api);
    await api.post('/keyway/definitions', { parameters: plan.links });
    return `The migration has finished. Stop RabbitMQ${plan.links.length > 0 ? ' now: its links run here too' : ' when you are ready'}.`;
  },
};

function showPlan({ out }: Context, origin: Origin, plan: Plan): void {
  const { creates, unsupported, notes } = plan;
  const queues = plan.moves.map(({ uri: _uri, ...move }) => move);
  const links = plan.links.map(({ vhost, component, name }) => ({ vhost, component, name }));
  if (out.style.isJson) return out.json({ from: origin.base, creates, queues, links, unsupported, notes });
  const counts = Object.entries(creates).filter(([, count]) => count > 0);
  const messages = queues.reduce((sum, queue) => sum + queue.messages, 0);
  out.line(`From ${plan.product} at ${origin.base}:`);
  out.line(`  create: ${counts.map(([kind, count]) => `${kind} ${count}`).join(', ') || 'nothing new'}`);
  out.line(`  move: about ${counted(messages, 'message')} in ${counted(queues.length, 'queue')}`);
  if (links.length > 0) out.line(`  import at --finish: ${counted(links.length, 'link parameter')}`);
  for (const note of notes) out.line(`  note: ${note}`);
  for (const each of unsupported) out.line(`  unsupported, and left behind: ${each}`);
}

/** What such a client published afterwards would stay there. */
async function checkDeserted({ out }: Context, origin: Origin): Promise<void> {
  const clients = await origin.clients();
  for (const { name, user } of clients) out.warn(`still connected: ${name}, as '${user}'`);
  if (clients.length > 0)
    throw new Error(
      `${origin.base} still has ${counted(clients.length, 'client')}: switch them, or pass --force`,
    );
}
