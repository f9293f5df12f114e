// rabbitmqctl's commands for an incident.
import type { ClosedJson, NodeChangesJson, NodeSettingsJson } from '../../../http/answers.ts';
import { counted } from '../../../support/counted.ts';
import { UsageError } from '../../../support/errors.ts';
import { LOG_LEVELS, RABBITMQ_LOG_LEVELS } from '../../../support/logger.ts';
import { parseRabbitmqSize } from '../../../support/size-text.ts';
import { unknownName } from '../../../support/suggest.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { runJob } from '../client/job.ts';

type NodeContext = Context<{ node?: string }>;

const NODE_OPTION = { '-n, --node <name>': 'the node (default: the node that answers)' };
const UNTIL_RESTART = 'The change is to one node, and lasts until that node restarts.';

const LEVELS = new Map([...LOG_LEVELS.map((level) => [level, level] as const), ...RABBITMQ_LOG_LEVELS]);

export const INCIDENT_COMMANDS: ClientCommand[] = [
  {
    usage: 'set_log_level <level>',
    summary: 'log at debug, info, warn, error or silent',
    options: NODE_OPTION,
    help: UNTIL_RESTART,
    async run(context: NodeContext, [name]) {
      const level = LEVELS.get(name.toLowerCase());
      if (level === undefined) throw unknownName('level', name, [...LEVELS.keys()]);
      const { node } = await change(context, { log_level: level });
      return `Node '${node}' logs at level ${level}, until it restarts.`;
    },
  },
  {
    usage: 'set_disk_free_limit <size> [multiple]',
    summary:
      "block publishers below this much free disk: a size, or mem_relative and a multiple of the machine's memory",
    options: NODE_OPTION,
    help: UNTIL_RESTART,
    async run(context: NodeContext, words) {
      const limit = words[0] === 'mem_relative' ? { relative: numberIn(words.slice(1)) } : sizeIn(words);
      const { node, disk_free_limit: bytes } = await change(context, { disk_free_limit: limit });
      return `Node '${node}' blocks publishers below ${bytes} bytes of free disk, until it restarts.`;
    },
  },
  {
    usage: 'set_vm_memory_high_watermark <fraction> [size]',
    summary: "block publishers above this much memory: a fraction of the machine's, or absolute and a size",
    options: NODE_OPTION,
    help: `A fraction of 0 blocks every publisher. ${UNTIL_RESTART}`,
    async run(context: NodeContext, words) {
      const limit = words[0] === 'absolute' ? sizeIn(words.slice(1)) : { relative: numberIn(words) };
      const { node, memory_limit: bytes } = await change(context, { memory_limit: limit });
      return `Node '${node}' blocks publishers above ${bytes} bytes of memory, until it restarts.`;
    },
  },
  {
    usage: 'suspend_listeners',
    summary: 'take no new clients; open connections and the HTTP API go on',
    options: NODE_OPTION,
    help: UNTIL_RESTART,
    async run(context: NodeContext) {
      const { node } = await change(context, { listeners_suspended: true });
      return `Node '${node}' takes no new clients, until resume_listeners or a restart.`;
    },
  },
  {
    usage: 'resume_listeners',
    summary: 'take new clients again',
    options: NODE_OPTION,
    async run(context: NodeContext) {
      const { node } = await change(context, { listeners_suspended: false });
      return `Node '${node}' takes new clients.`;
    },
  },
  {
    usage: 'close_all_connections <explanation>',
    summary: "close a vhost's connections on every node or, with --global, one node's in every vhost",
    options: {
      '--global': "close one node's connections, in every vhost",
      '-n, --node <name>':
        'close only the connections to this node (with --global, default: the node that answers)',
      '--limit <count>': 'close at most this many',
      '--per-connection-delay <ms>': 'wait this long between two connections',
    },
    async run(
      context: Context<{ global?: boolean; node?: string; limit?: string; perConnectionDelay?: string }>,
      [reason],
    ) {
      const { global: isGlobal, limit = '0', perConnectionDelay = '0', vhost: namedVhost } = context.options;
      if (isGlobal && namedVhost !== undefined)
        throw new UsageError('give either --global or a vhost, and not both');
      const [vhost, node] = isGlobal
        ? [undefined, await nodeOf(context)]
        : [context.vhost, context.options.node];
      const body = {
        reason,
        vhost,
        node,
        limit: numberIn([limit]) || undefined,
        delayMs: numberIn([perConnectionDelay]),
      };
      const result = await runJob<ClosedJson>(context, 'Closing', 'POST', '/keyway/close-connections', {
        body,
      });
      const place =
        (vhost === undefined ? '' : ` in vhost '${vhost}'`) +
        (node === undefined ? '' : ` on node '${node}'`);
      context.out.report(result, `Closed ${counted(result.closed, 'connection')}${place}.`);
    },
  },
];

async function nodeOf({ api, options }: NodeContext): Promise<string> {
  return options.node ?? (await api.get<{ node: string }>('/keyway/node')).node;
}

async function change(
  context: NodeContext,
  changes: NodeChangesJson,
): Promise<NodeSettingsJson & { node: string }> {
  const node = await nodeOf(context);
  return {
    node,
    ...(await context.api.put<NodeSettingsJson>(route`/keyway/nodes/${node}/settings`, changes)),
  };
}

function numberIn(words: readonly string[]): number {
  const text = words.join(' ');
  if (!/^\d*\.?\d+$/.test(text)) throw new UsageError(`expected a number, but got '${text}'`);
  return Number(text);
}

function sizeIn(words: readonly string[]): number {
  const text = words.join(' ');
  const bytes = parseRabbitmqSize(text);
  if (bytes === undefined)
    throw new UsageError(`expected a size such as 1048576, 500MB or 2GiB, but got '${text}'`);
  return bytes;
}
