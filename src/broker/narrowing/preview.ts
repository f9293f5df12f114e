import type { KeyRow } from '../../routing/census/census.ts';
import type { CensusWindow } from '../../routing/census/key-traffic.ts';
import { PatternIndex, type Coverage } from '../../routing/pattern-index.ts';
import { hasWildcard } from '../../routing/patterns.ts';
import { Pacer } from '../../support/async/pacer.ts';
import type { Clock } from '../../support/clock.ts';
import type { Exchange } from '../topology/exchange.ts';
import type { OtherRoutes } from './other-routes.ts';

interface PreviewRow {
  readonly key: string;
  readonly messages: number;
  /** The key's share of what the queue gets from the exchange now. */
  readonly percent: number;
  /** The row is a shape, and only some of its keys may be kept, dropped or gained. */
  readonly isEstimate: boolean;
  readonly producers: readonly string[];
}

/** What new bindings would make of the traffic that an exchange has seen. */
export interface RebindPreview {
  /** The period that the counts cover. Every key of the last day is listed, even with a count of 0. */
  readonly window: CensusWindow;
  readonly kept: readonly PreviewRow[];
  readonly dropped: readonly PreviewRow[];
  /** Keys that the queue would start to get. */
  readonly gained: readonly PreviewRow[];
  readonly keptPercent: number;
  readonly droppedPercent: number;
  /** The producers that still send untagged messages, which the queue would stop getting. */
  readonly producersBehind: readonly string[];
  /** New patterns that match no key that was seen. */
  readonly unmatched: readonly string[];
}

/** An exchange's traffic of the last hour and the last day, on all nodes. */
export interface TrafficCensus {
  readonly exchange: Exchange;
  rows(window: CensusWindow, now: number): KeyRow[];
  untaggedProducers(now: number): string[];
}

export async function preview(
  census: TrafficCensus,
  before: readonly string[],
  after: readonly string[],
  otherRoutes: OtherRoutes,
  clock: Clock,
): Promise<RebindPreview> {
  const now = clock.now();
  const { exchange } = census;
  const pacer = new Pacer(clock);
  const lastHour = new Map(census.rows('hour', now).map(({ key, messages }) => [key, messages]));
  const [had, wanted] = [indexOf(exchange, before), indexOf(exchange, after)];
  const unmatched = new Set(after);
  for (const pattern of before) unmatched.delete(pattern);
  const judged: { row: KeyRow; was: Coverage; is: Coverage }[] = [];
  for (const row of census.rows('day', now)) {
    const matching = wanted.matching(row);
    for (const pattern of matching) unmatched.delete(pattern);
    const [was, is] = [had.shareOf(row), wanted.shareOf(row, matching)];
    const other = was === 'all' && is === 'all' ? 'none' : otherRoutes.shareOf(row);
    const steps = had.takeSteps() + wanted.takeSteps() + otherRoutes.takeSteps();
    // A key that also comes by another route is neither dropped nor gained.
    if (other === 'all') judged.push({ row, was: 'all', is: 'all' });
    else if (other === 'none' || was === is) judged.push({ row, was, is });
    else judged.push({ row, was, is: was === 'none' || is === 'none' ? 'some' : is });
    if (pacer.step(steps)) await pacer.pause();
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
          // A key with a literal `*` or `#` in it would pass for a pattern.
          isEstimate: was === 'some' || is === 'some' || (!row.isShape && hasWildcard(row.key)),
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
    producersBehind: dropped.some(({ key }) => key === '') ? census.untaggedProducers(clock.now()) : [],
    unmatched: [...unmatched],
  };
}

export function indexOf({ routingType }: Exchange, bindingKeys: Iterable<string>): PatternIndex {
  return new PatternIndex(bindingKeys, routingType === 'topic');
}
