import { route } from '../../client/api.ts';
import type { ClientCommand, Context } from '../../client/command.ts';
import { withProgress } from '../../client/progress.ts';
import { listing } from '../listing.ts';

export const VHOST_COMMANDS: ClientCommand[] = [
  listing({
    usage: 'list_vhosts',
    summary: 'virtual hosts',
    route: () => '/vhosts',
    columns: 'name',
    others: 'description tags tracing default_queue_type protected_from_deletion cluster_state',
  }),
  {
    usage: 'add_vhost <vhost>',
    summary: 'make a virtual host',
    options: {
      '--description <text>': 'what it is for',
      '--tags <tags>': 'with commas between them',
      '--default-queue-type <type>': 'classic, quorum or stream',
    },
    async run(
      { api, options }: Context<{ description?: string; tags?: string; defaultQueueType?: string }>,
      [vhost],
    ) {
      const existing = await api.find(route`/vhosts/${vhost}`);
      await api.put(route`/vhosts/${vhost}`, {
        description: options.description,
        tags: options.tags,
        default_queue_type: options.defaultQueueType,
      });
      return `${existing ? 'Updated' : 'Added'} vhost '${vhost}'.`;
    },
  },
  {
    usage: 'delete_vhost <vhost>',
    summary: 'delete a virtual host and all that is in it',
    async run({ api, out }, [vhost]) {
      await withProgress(out, { label: 'Deleting' }, () => api.delete(route`/vhosts/${vhost}`));
      return `Deleted vhost '${vhost}'.`;
    },
  },
  {
    usage: 'enable_vhost_protection_from_deletion <vhost>',
    summary: 'refuse every request to delete a virtual host',
    async run({ api }, [vhost]) {
      await api.post(route`/vhosts/${vhost}/deletion/protection`, {});
      return `Vhost '${vhost}' is protected from deletion.`;
    },
  },
  {
    usage: 'disable_vhost_protection_from_deletion <vhost>',
    summary: 'let a virtual host be deleted again',
    async run({ api }, [vhost]) {
      await api.delete(route`/vhosts/${vhost}/deletion/protection`);
      return `Vhost '${vhost}' can be deleted.`;
    },
  },
];

export const TRACE_COMMANDS = (['on', 'off'] as const).map((state): ClientCommand => ({
  usage: `trace_${state}`,
  summary: `${state === 'on' ? 'copy' : 'stop copying'} a virtual host's messages to amq.rabbitmq.trace`,
  async run({ api, vhost }) {
    // The PUT alone would make a virtual host whose name is misspelt.
    await api.get(route`/vhosts/${vhost}`);
    await api.put(route`/vhosts/${vhost}`, { tracing: state === 'on' });
    return `Tracing is ${state} in vhost '${vhost}'.`;
  },
}));
