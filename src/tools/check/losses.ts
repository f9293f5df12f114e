import type { Log } from '../../storage/log/log.ts';

export type OffsetRange = [first: number, last: number];

/** Takes the messages that are gone out of their logs' cursors, so that readers pass over them, and remembers which. */
export class Losses {
  readonly #lost = new Map<Log, OffsetRange[]>();
  readonly #doubtedFrom = new Map<Log, number>();

  get isEmpty(): boolean {
    return this.#lost.size === 0;
  }

  /** The messages that the log keeps in this range are lost. */
  lose(log: Log, from: number, to: number): void {
    for (const [first, end] of Array.from(keptRanges(log, from, to))) {
      for (const cursor of log.namedCursors) cursor.noteMissed(cursor.ackRange(first, end));
      letGo(log, first, end);
      if (!this.#lost.has(log)) this.#lost.set(log, []);
      extend(this.#lost.get(log)!, [first, end - 1]);
    }
  }

  /** The messages in this range are gone, and may or may not have been acked. */
  doubt(log: Log, from: number, to: number): void {
    if (from >= to || log.countLive(from, to) === 0) return;
    for (const cursor of log.namedCursors) cursor.ackRange(from, to);
    letGo(log, from, to);
    this.#doubtedFrom.set(log, Math.min(from, this.doubtedFrom(log)));
  }

  rangesOf(log: Log): OffsetRange[] {
    const joined: OffsetRange[] = [];
    for (const range of this.#lost.get(log)?.toSorted(([a], [b]) => a - b) ?? []) extend(joined, [...range]);
    return joined;
  }

  doubtedFrom(log: Log): number {
    return this.#doubtedFrom.get(log) ?? Infinity;
  }
}

function letGo(log: Log, from: number, to: number): void {
  log.retained.ackRange(from, to);
  log.view?.ackRange(from, to);
}

function extend(ranges: OffsetRange[], range: OffsetRange): void {
  const latest = ranges.at(-1);
  if (latest?.[1] === range[0] - 1) latest[1] = range[1];
  else ranges.push(range);
}

/** Works by halving, since a range may have billions of offsets. */
function* keptRanges(log: Log, from: number, to: number): Generator<[from: number, to: number]> {
  const kept = from < to ? log.countLive(from, to) : 0;
  if (kept === 0) return;
  if (kept === to - from) return yield [from, to];
  const middle = from + Math.floor((to - from) / 2);
  yield* keptRanges(log, from, middle);
  yield* keptRanges(log, middle, to);
}
