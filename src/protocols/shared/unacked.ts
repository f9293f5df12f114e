import { partitionPoint } from '../../support/collections/search.ts';
import { preconditionFailed } from '../../support/errors.ts';

export interface UnackedEntry<Holder> {
  readonly tag: number;
  readonly holder: Holder;
  readonly offset: number;
  readonly dueAt: number;
}

type Visit<Holder> = (holder: Holder, offset: number, tag: number, dueAt: number) => void;

/** The deliveries that a client has yet to settle, for a protocol that tags them with rising numbers. No delivery costs an object. */
export class Unacked<Holder> {
  size = 0;
  #tags: number[] = [];
  #offsets: number[] = [];
  #dueTimes: number[] = [];
  /** `undefined` marks an entry that has been settled. */
  #holders: (Holder | undefined)[] = [];
  #first = 0;
  #end = 0;

  add(tag: number, holder: Holder, offset: number, dueAt: number): void {
    if (this.#end === this.#tags.length && this.size < this.#end / 2) this.#closeGaps();
    const at = this.#end++;
    this.#tags[at] = tag;
    this.#holders[at] = holder;
    this.#offsets[at] = offset;
    this.#dueTimes[at] = dueAt;
    this.size++;
  }

  /** Removes the entry with this tag or, with `multiple`, all entries up to the tag, where 0 means every entry. */
  take(tag: number, multiple: boolean, visit: Visit<Holder>): void {
    const last = multiple && tag === 0 ? this.#end - 1 : this.#find(tag);
    this.#takeEntries(multiple ? this.#first : last, last + 1, visit);
  }

  /** Removes whatever entries there are from one tag up to and including another. */
  takeRange(firstTag: number, lastTag: number, visit: Visit<Holder>): void {
    const from = this.#placeOf(firstTag);
    let to = from;
    while (to < this.#end && this.#tags[to] <= lastTag) to++;
    this.#takeEntries(from, to, visit);
  }

  takeHeldBy(isChosen: (holder: Holder) => boolean, visit: Visit<Holder>): void {
    for (let at = this.#first; at < this.#end; at++) {
      const holder = this.#holders[at];
      if (holder !== undefined && isChosen(holder)) this.#takeEntries(at, at + 1, visit);
    }
  }

  offsetsHeldBy(isChosen: (holder: Holder) => boolean): number[] {
    return this.#offsets.filter(
      (_, at) => at < this.#end && this.#holders[at] && isChosen(this.#holders[at]),
    );
  }

  /** Removes and returns every entry. */
  takeAll(): UnackedEntry<Holder>[] {
    const entries: UnackedEntry<Holder>[] = [];
    this.take(0, true, (holder, offset, tag, dueAt) => entries.push({ tag, holder, offset, dueAt }));
    return entries;
  }

  /** Puts back entries that were taken. */
  restore(entries: readonly UnackedEntry<Holder>[]): void {
    const all = [...entries, ...this.takeAll()].sort((a, b) => a.tag - b.tag);
    for (const { tag, holder, offset, dueAt } of all) this.add(tag, holder, offset, dueAt);
  }

  /** Hands each overdue entry over to the holder that `lapse` returns. Returns the time at which the next entry is due. */
  lapseOverdue(now: number, lapse: (holder: Holder, offset: number) => Holder): number {
    let next = Infinity;
    for (let at = this.#first; at < this.#end; at++) {
      const holder = this.#holders[at];
      if (holder === undefined) continue;
      if (this.#dueTimes[at] <= now) {
        this.#dueTimes[at] = Infinity;
        this.#holders[at] = lapse(holder, this.#offsets[at]);
      }
      next = Math.min(next, this.#dueTimes[at]);
    }
    return next;
  }

  #takeEntries(from: number, to: number, visit: Visit<Holder>): void {
    for (let at = from; at < to; at++) {
      const holder = this.#holders[at];
      if (holder === undefined) continue;
      this.#holders[at] = undefined;
      this.size--;
      visit(holder, this.#offsets[at], this.#tags[at], this.#dueTimes[at]);
    }
    while (this.#first < this.#end && this.#holders[this.#first] === undefined) this.#first++;
  }

  /** Where the first entry with this tag or a later one is. */
  #placeOf(tag: number): number {
    const tags = this.#tags;
    const first = this.#first;
    return tags[first] === tag ? first : partitionPoint(first, this.#end, (each) => tags[each] < tag);
  }

  #find(tag: number): number {
    const at = this.#placeOf(tag);
    if (at < this.#end && this.#tags[at] === tag && this.#holders[at] !== undefined) return at;
    throw preconditionFailed(`unknown delivery tag ${tag}`);
  }

  /** A delivery that is never settled must not keep the slots of all the deliveries after it. */
  #closeGaps(): void {
    let kept = 0;
    for (let at = this.#first; at < this.#end; at++) {
      const holder = this.#holders[at];
      if (holder === undefined) continue;
      this.#holders[at] = undefined;
      this.#holders[kept] = holder;
      this.#tags[kept] = this.#tags[at];
      this.#offsets[kept] = this.#offsets[at];
      this.#dueTimes[kept++] = this.#dueTimes[at];
    }
    this.#first = 0;
    this.#end = kept;
  }
}
