// The series of shovels and federation links. After a change, run `npm run docs`.
import type { LinkStatus } from '../../broker/link-status.ts';
import { counter, gauge, type Sample, type Series } from './series.ts';

// prettier-ignore
export const LINK_SERIES: readonly Series<readonly LinkStatus[]>[] = [
  gauge('keyway_link_up', 'Whether a link is connected and not blocked', each(({ state }) => Number(state === 'running'))),
  counter('keyway_link_messages_total', "Messages that a link's destination has confirmed", each(({ forwarded }) => forwarded)),
  gauge('keyway_link_backlog_messages', 'Messages that a link has yet to move', each(({ backlog }) => backlog)),
  gauge('keyway_link_last_error_timestamp_seconds', 'When a link last failed', each(({ lastError }) => lastError && lastError.time / 1000)),
];

function each(read: (link: LinkStatus) => number | undefined): (links: readonly LinkStatus[]) => Sample[] {
  return (links) =>
    links.flatMap((link): Sample[] => {
      const { id, vhost, kind, name, destination } = link;
      const value = read(link);
      const target = destination.queue ?? destination.exchange ?? destination.address ?? '';
      return value === undefined ? [] : [[{ vhost, kind, name, destination: target, id }, value]];
    });
}
