import type { VhostJson } from '../../../http/answers.ts';
import { describeError } from '../../../support/errors.ts';
import { ApiError, ConnectionError } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { Output } from '../client/output.ts';

// No section has a password, a hash, a parameter's value or a message, so that a report can be passed on.
const BROKER_SECTIONS = [
  'status',
  'cluster_status',
  'list_users',
  'list_vhosts name default_queue_type protected_from_deletion tracing',
  'list_connections name user vhost protocol state channels recv_oct send_oct',
  'list_channels name user consumer_count prefetch_count messages_unacknowledged messages_unconfirmed',
];
const VHOST_SECTIONS = [
  'doctor',
  'list_queues name type state node messages_ready messages_unacknowledged message_bytes consumers policy arguments',
  'list_exchanges name type durable policy arguments',
  'list_bindings',
  'list_consumers',
  'list_policies',
  'list_operator_policies',
  'list_permissions',
  'shovel_status',
  'federation_status',
];

type Section = { command: string; vhost?: string; result?: unknown; error?: string };

/** Keeps a command's JSON for the report's own. */
class KeptOutput extends Output {
  value: unknown;

  override json(value: unknown): void {
    this.value = value;
  }
}

export function reportCommand(commands: () => readonly ClientCommand[]): ClientCommand {
  const runSection = async (context: Context, line: string, vhost?: string): Promise<Section> => {
    const [command, ...columns] = line.split(' ');
    const { isJson } = context.out.style;
    const out = new (isJson ? KeptOutput : Output)({ ...context.out.style, isQuiet: true });
    if (!isJson) out.line(`== ${command}${vhost === undefined ? '' : ` in vhost '${vhost}'`}`);
    const section: Section = { command, vhost };
    try {
      const found = commands().find(({ usage }) => usage.split(' ')[0] === command)!;
      await found.run({ ...context, out, vhost: vhost ?? context.vhost }, columns);
      if (out instanceof KeptOutput) section.result = out.value;
    } catch (error) {
      // During an incident some answers fail or never come, and the others are still wanted.
      if (!(error instanceof ApiError || error instanceof ConnectionError)) throw error;
      section.error = describeError(error);
      if (!isJson) out.line(`failed: ${section.error}`);
    }
    if (!isJson) out.line();
    return section;
  };
  return {
    usage: 'report',
    summary: 'the status, the findings and every list, for all vhosts or for that of -p',
    help: 'It has no passwords and no messages. It exits with 1 if a part could not be read.',
    async run(context) {
      const { api, out, options } = context;
      // A wrong login must be tried once, and not for each section.
      await api.get('/whoami');
      const sections: Section[] = [];
      for (const line of BROKER_SECTIONS) sections.push(await runSection(context, line));
      const noteUnlisted = (error: unknown): [] => {
        const section = { command: 'report', error: `the vhosts are left out: ${describeError(error)}` };
        sections.push(section);
        if (!out.style.isJson) out.line(`failed: ${section.error}`);
        return [];
      };
      const vhosts =
        options.vhost === undefined
          ? await api.get<Pick<VhostJson, 'name'>[]>('/vhosts?columns=name').catch(noteUnlisted)
          : [{ name: options.vhost }];
      for (const { name } of vhosts)
        for (const line of VHOST_SECTIONS) sections.push(await runSection(context, line, name));
      if (out.style.isJson) out.json(sections);
      process.exitCode = sections.some(({ error }) => error !== undefined) ? 1 : 0;
    },
  };
}
