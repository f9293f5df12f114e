import type { KeyRow } from '../../routing/census/census.ts';
import type { Window } from '../../routing/census/key-traffic.ts';
import { covers, hasWildcard, overlaps } from '../../routing/patterns.ts';
import { Pacer } from '../../support/pacer.ts';
import type { Clock } from '../../support/clock.ts';
import type { Exchange } from '../exchange.ts';

export interface PreviewRow {
  readonly key: string;
  readonly messages: number;
  /** Of what the queue gets from the exchange now. */
  readonly percent: number;
  /** It is a shape, and only some of its keys may fare this way. */
  readonly isEstimate: boolean;
  readonly producers: readonly string[];
}

/** What new bindings would make of the traffic that an exchange has seen. */
export interface Preview {
  /** What the counts cover. Every key of the last day is listed, if with a count of 0. */
  readonly window: Window;
  readonly kept: readonly PreviewRow[];
  readonly dropped: readonly PreviewRow[];
  /** Keys that the queue does not get now, and would. */
  readonly gained: readonly PreviewRow[];
  readonly keptPercent: number;
  readonly droppedPercent: number;
  /** Those that still send untagged messages, which the queue would stop getting. */
  readonly producersBehind: readonly string[];
  /** New patterns that match no key that was seen. */
  readonly unmatched: readonly string[];
}

type Match = 'all' | 'some' | 'none';

export async function preview(
  exchange: Exchange,
  before: readonly string[],
  after: readonly string[],
  clock: Clock,
): Promise<Preview> {
  const now = clock.now();
  const { census } = exchange;
  const pacer = new Pacer(clock);
  const lastHour = new Map(census.rows('hour', now).map(({ key, messages }) => [key, messages]));
  const unmatched = new Set(after.filter((pattern) => !before.includes(pattern)));
  const judged: { row: KeyRow; was: Match; is: Match }[] = [];
  for (const row of census.rows('day', now)) {
    const matches = after.map((pattern) => matchOf(exchange, pattern, row));
    matches.forEach((match, index) => match !== 'none' && unmatched.delete(after[index]));
    judged.push({
      row,
      was: best(before.map((pattern) => matchOf(exchange, pattern, row))),
      is: best(matches),
    });
    if (pacer.step(5 * (before.length + after.length))) await pacer.pause();
  }

  const received = judged.filter(({ was }) => was !== 'none');
  const window = received.some(({ row }) => lastHour.has(row.key)) ? 'hour' : 'day';
  const countOf = ({ key, messages }: KeyRow): number =>
    window === 'hour' ? (lastHour.get(key) ?? 0) : messages;
  const total = received.reduce((sum, { row }) => sum + countOf(row), 0);
  const rowsOf = (chosen: typeof judged): PreviewRow[] =>
    chosen
      .map(({ row, was, is }) => {
        const messages = countOf(row);
        const percent = total === 0 ? 0 : (100 * messages) / total;
        return {
          key: row.key,
          messages,
          percent,
          isEstimate: was === 'some' || is === 'some',
          producers: row.producers,
        };
      })
      .sort((a, b) => b.messages - a.messages);
  const kept = rowsOf(received.filter(({ is }) => is === 'all'));
  const dropped = rowsOf(received.filter(({ is }) => is !== 'all'));
  const percentOf = (rows: readonly PreviewRow[]): number =>
    rows.reduce((sum, { percent }) => sum + percent, 0);
  return {
    window,
    kept,
    dropped,
    gained: rowsOf(judged.filter(({ was, is }) => was === 'none' && is !== 'none')),
    keptPercent: percentOf(kept),
    droppedPercent: percentOf(dropped),
    producersBehind: dropped.some(({ key }) => key === '') ? census.untaggedProducers(now) : [],
    unmatched: [...unmatched],
  };
}

/** How many of a row's keys a binding matches. */
export function matchOf(
  { routingType }: Exchange,
  binding: string,
  { key, isShape }: Pick<KeyRow, 'key' | 'isShape'>,
): Match {
  if (binding === key) return routingType === 'topic' || !isShape ? 'all' : 'some';
  if (routingType !== 'topic' || !hasWildcard(binding))
    return isShape && covers(key, binding) ? 'some' : 'none';
  if (covers(binding, key)) return 'all';
  return isShape && overlaps(binding, key) ? 'some' : 'none';
}

function best(matches: readonly Match[]): Match {
  return matches.includes('all') ? 'all' : matches.includes('some') ? 'some' : 'none';
}
