import type { Log } from '../../storage/log/log.ts';

/** A grace is kept to within this share of its length, which bounds the number of marks. */
const GRACE_PRECISION = 1 / 32;

/** At `time`, the messages below `end` had been compacted. */
type Mark = readonly [end: number, time: number];

/** How far a log is compacted. It is stored as a note on the log, and if the note is lost, compaction starts over. */
export interface Progress {
  /** The header that held the keys, or empty for the routing key. */
  readonly keyHeader: string;
  /** Below this offset, no key has two messages. */
  readonly end: number;
  /** `end`, or the first chunk of a message that was unfinished there. */
  readonly resumeAt: number;
  /** The oldest tombstone below `end`, if there is any. */
  readonly firstTombstone?: number | undefined;
  /** From when the grace of each tombstone counts. Oldest first. */
  readonly marks: readonly Mark[];
}

export function readProgress(log: Log, note: string, keyHeader: string): Progress {
  const stored = JSON.parse(log.note(note) || 'null') as Progress | null;
  if (stored?.keyHeader === keyHeader) return stored;
  return { keyHeader, end: 0, resumeAt: 0, marks: [] };
}

/** The offset below which every tombstone has had its grace. */
export function gracedBelow({ marks }: Progress, now: number, graceMs: number): number {
  return marks.findLast(([, time]) => time + graceMs <= now)?.[0] ?? 0;
}

/** When the grace of the oldest tombstone ends. */
export function firstGraceEnd({ marks, firstTombstone = Infinity }: Progress, graceMs: number): number {
  return (marks.find(([end]) => end > firstTombstone)?.[1] ?? Infinity) + graceMs;
}

/** The marks that still matter once compaction has reached `end`. Dropping a mark only makes a grace longer. */
export function marksWith(
  before: Progress,
  { end, firstTombstone = Infinity }: Pick<Progress, 'end' | 'firstTombstone'>,
  now: number,
  graceMs: number,
): Mark[] {
  const all: readonly Mark[] = end > before.end ? [...before.marks, [end, now]] : before.marks;
  const graced = gracedBelow(before, now, graceMs);
  const marks = all.filter(([each]) => each > firstTombstone && each >= graced);
  if (marks.length > 2 && now - marks.at(-3)![1] < GRACE_PRECISION * graceMs) marks.splice(-2, 1);
  return marks;
}
