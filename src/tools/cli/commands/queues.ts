import type { CompactionJson, LagJson, SeekJson } from '../../../http/answers.ts';
import { counted } from '../../../support/counted.ts';
import { UsageError } from '../../../support/errors.ts';
import { route } from '../client/api.ts';
import type { ClientCommand, Context } from '../client/command.ts';
import { runJob } from '../client/job.ts';
import { withProgress } from '../client/progress.ts';
import { listing } from './listing.ts';

const LAG_COLUMNS = ['queue', 'subscription', 'consumers', 'offset', 'lag', 'lagSeconds', 'missed'] as const;

export const QUEUE_COMMANDS: ClientCommand[] = [
  listing({
    usage: 'list_queues',
    summary: 'queues and streams',
    route: (vhost) => route`/queues/${vhost}`,
    columns: 'name messages',
    others: `type durable auto_delete exclusive arguments policy operator_policy effective_policy_definition state
      consumers consumer_utilisation consumer_capacity messages_ready messages_unacknowledged messages_delayed
      messages_dlx messages_compacted messages_persistent messages_ram message_bytes message_bytes_ready message_bytes_unacknowledged message_bytes_ram
      message_bytes_persistent memory head_message_timestamp delivery_limit
      exclusive_consumer_tag single_active_consumer_tag node leader members online
      replicas replicas_online local_bytes archived_bytes`,
  }),
  listing({
    usage: 'list_exchanges',
    summary: 'exchanges',
    route: (vhost) => route`/exchanges/${vhost}`,
    columns: 'name type',
    others: 'durable auto_delete internal arguments policy',
  }),
  listing({
    usage: 'list_bindings',
    summary: 'bindings',
    route: (vhost) => route`/bindings/${vhost}`,
    columns: 'source_name source_kind destination_name destination_kind routing_key arguments',
    sources: { source_name: 'source', destination_name: 'destination', destination_kind: 'destination_type' },
    defaults: { source_kind: 'exchange' },
  }),
  {
    usage: 'purge_queue <queue>',
    summary: "discard all of a queue's messages that no consumer holds",
    async run({ api, out, vhost }, [queue]) {
      await withProgress(out, { label: 'Purging' }, () =>
        api.delete(route`/queues/${vhost}/${queue}/contents`),
      );
      return `Purged queue '${queue}' in vhost '${vhost}'.`;
    },
  },
  {
    usage: 'delete_queue <queue>',
    summary: 'delete a queue or stream, with its messages',
    options: {
      '-e, --if-empty': 'only if it has no messages',
      '-u, --if-unused': 'only if it has no consumers',
    },
    async run({ api, vhost, options }: Context<{ ifEmpty?: boolean; ifUnused?: boolean }>, [queue]) {
      const { ifEmpty = false, ifUnused = false } = options;
      await api.delete(route`/queues/${vhost}/${queue}?if-empty=${ifEmpty}&if-unused=${ifUnused}`);
      return `Deleted queue '${queue}' in vhost '${vhost}'.`;
    },
  },
  {
    usage: 'lag [queue]',
    summary: 'how far behind each subscription and reader is',
    async run({ api, out, vhost }, [queue]) {
      const path = route`/keyway/lag/${vhost}` + (queue === undefined ? '' : route`/${queue}`);
      await out.table(LAG_COLUMNS, await api.get<LagJson[]>(path));
    },
  },
  {
    usage: 'seek <stream> <subscription> <position>',
    summary: "move a subscription's cursor",
    help: 'The position is first, last, an offset, or a time with its zone, such as 2026-03-01T09:30:00Z.',
    async run({ api, out, vhost }, [stream, subscription, position]) {
      const moved = await api.post<SeekJson>(
        route`/keyway/queues/${vhost}/${stream}/subscriptions/${subscription}/seek`,
        { position: positionOf(position) },
      );
      out.report(moved, `Moved subscription '${subscription}' of '${stream}' to offset ${moved.offset}.`);
    },
  },
  {
    usage: 'unsubscribe <stream> <subscription>',
    summary: 'delete a subscription and its cursor, or a stored offset',
    async run({ api, vhost }, [stream, subscription]) {
      await api.delete(route`/keyway/queues/${vhost}/${stream}/subscriptions/${subscription}`);
      return `Deleted subscription '${subscription}' of '${stream}'.`;
    },
  },
  {
    usage: 'compact <stream>',
    summary: 'remove the superseded messages of a stream now, and free their space',
    help: 'The stream must have the argument x-compact or the policy key compact. It keeps the last message of each key.',
    async run(context, [stream]) {
      const path = route`/keyway/queues/${context.vhost}/${stream}/compact`;
      const result = await runJob<CompactionJson>(context, `Compacting '${stream}'`, 'POST', path);
      const { removed, messages } = result;
      context.out.report(
        result,
        `Removed ${counted(removed, 'message')} from '${stream}', which keeps ${counted(messages, 'message')}.`,
      );
    },
  },
];

/** A time must name its zone, since the broker's zone may differ from the operator's. */
function positionOf(text: string): string | number {
  if (text === 'first' || text === 'last') return text;
  if (/^\d{1,15}$/.test(text)) return Number(text);
  const [, day] =
    /^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)$/i.exec(text) ?? [];
  const time = new Date(text).toJSON();
  // Date would take February 30 for a day in March.
  if (day && time && new Date(day).toJSON().startsWith(day)) return time;
  throw new UsageError(
    `the position must be first, last, an offset, or a time with its zone such as 2026-03-01T09:30:00Z, not '${text}'`,
  );
}
