import { browse } from '../delivery/reading/browse.ts';
import { encodeTable, tableOf } from '../message/field-table.ts';
import { type Message, MessageProperty } from '../message/message.ts';
import { PERSISTENT } from '../protocols/amqp091/format/flags.ts';
import { Properties, Property } from '../protocols/amqp091/format/properties.ts';
import { Destination } from '../storage/log/destination.ts';
import type { Log } from '../storage/log/log.ts';
import { fromWallTime } from '../support/clock.ts';
import { OffsetSet } from '../support/collections/offset-set.ts';
import { DamageError, describeError, MovedError } from '../support/errors.ts';
import {
  type AuditEntry,
  byCategory,
  CATEGORIES,
  type Category,
  compareEntries,
  isKindOf,
  SHARES,
} from './entry.ts';
import { newMessage } from './messages.ts';

/** Written in the same turn as the entries and acks that it counts. */
const USAGE_NOTE = '\x01usage';
/** An eviction reads the log, so it frees more than is needed at once. */
const FILL_AFTER_EVICTION = 15 / 16;
const FIRST_WINDOW = 1024;
/** An entry is stored after its time, give or take the difference between the nodes' clocks. */
const CLOCK_SLACK_MS = 60_000;

const PROPERTIES = byCategory((category) =>
  new Properties().edited({
    [Property.contentType]: Buffer.from('application/json'),
    [Property.headers]: encodeTable(tableOf({ 'x-stream-filter-value': category })),
    [Property.deliveryMode]: Buffer.of(PERSISTENT),
    [Property.type]: Buffer.from(category),
  }),
);

export interface Usage {
  entries: number;
  bytes: number;
  /** How many entries have ever been evicted for newer entries of the category. */
  evicted: number;
  /** How many entries could not be written, or are missing from a salvage. */
  lost: number;
}

export interface Filter {
  /** In ISO 8601 and UTC, as entries have their times. Both ends are included. */
  readonly since?: string | undefined;
  readonly until?: string | undefined;
  /** The id of an entry of the time `until`. That entry and those after it are left out. */
  readonly before?: string | undefined;
  readonly user?: string | undefined;
  /** An action, or the first words of some actions, such as `queue`. */
  readonly action?: string | undefined;
  readonly outcome?: string | undefined;
  readonly vhost?: string | undefined;
  readonly category?: string | undefined;
  readonly limit: number;
  /** Applies the limit to each category by itself. */
  readonly per?: 'category' | undefined;
}

export interface Excerpt {
  /** The newest that match, oldest first. */
  readonly entries: readonly AuditEntry[];
  readonly usage: Readonly<Record<Category, Usage>>;
  /** Why some entries could not be read. */
  readonly damage: readonly string[];
}

/** Where an entry is in the log. */
export interface Place {
  readonly offset: number;
  readonly category: Category;
  readonly bytes: number;
}

/** The consumers of the log, whose cursors must skip what is evicted. */
interface Readers {
  readonly isClosed: boolean;
  forget(offsets: OffsetSet): void;
}

/** A log of entries in one order, which keeps the newest of each category. As in compaction, an eviction is an ack. */
export class TrailLog {
  readonly log: Log;
  readonly limitBytes: number;
  readonly #readers: Readers;
  readonly #destination: Destination;
  /** A category has no entry below its offset `from`. */
  readonly #usage: Record<Category, Usage & { from: number }>;
  /** Resolves once `#usage` agrees with the log. */
  readonly #counted: Promise<void> | undefined;
  #isEvicting = false;

  constructor(log: Log, limitBytes: number, readers: Readers) {
    const stored = JSON.parse(log.note(USAGE_NOTE) ?? '{}') as Partial<Record<Category, Usage>>;
    this.log = log;
    this.limitBytes = limitBytes;
    this.#readers = readers;
    this.#destination = new Destination([log]);
    this.#usage = byCategory((each) => ({
      entries: 0,
      bytes: 0,
      evicted: 0,
      lost: 0,
      from: 0,
      ...stored[each],
    }));
    const noted = CATEGORIES.reduce((sum, each) => sum + this.#usage[each].entries, 0);
    if (noted !== log.retained.unacked.size(log.end))
      this.#counted = this.#recount().catch((error: unknown) => this.#logFailure(error));
  }

  append(entries: readonly AuditEntry[], lost?: Record<Category, number>): void {
    const now = this.log.store.context.clock.now();
    for (const entry of entries) {
      const { action, category } = entry;
      const [routingKey, body] = [Buffer.from(action), Buffer.from(JSON.stringify(entry))];
      const message = newMessage({ exchange: '', routingKey, properties: PROPERTIES[category], body }, now);
      this.#destination.append(message);
      this.#usage[category].entries++;
      this.#usage[category].bytes += message.storedSize;
    }
    for (const category of CATEGORIES) this.#usage[category].lost += lost?.[category] ?? 0;
    this.#saveUsage();
    void this.#evict();
  }

  /** The oldest entries that are durable. */
  async oldest(count: number): Promise<(Place & { readonly entry: AuditEntry })[]> {
    const found: (Place & { entry: AuditEntry })[] = [];
    await this.#browse(0, (message, offset) => {
      if (offset >= this.log.durableEnd) return false;
      return found.push({ ...placeOf(message, offset), entry: entryIn(message) }) < count;
    });
    return found;
  }

  /** Returns how many of the entries were still there. */
  remove(places: readonly Place[]): number {
    const { retained } = this.log;
    const removed = new OffsetSet();
    for (const { offset, category, bytes } of places) {
      if (!retained.unacked.has(offset)) continue;
      retained.ack(offset);
      removed.add(offset);
      this.#usage[category].entries--;
      this.#usage[category].bytes -= bytes;
    }
    this.#readers.forget(removed);
    this.#saveUsage();
    return removed.size;
  }

  /** A log is read forwards, so this reads ever larger windows, each before the last, until it has enough. */
  async search(filter: Filter): Promise<Excerpt> {
    await this.#counted;
    const { log } = this;
    const { clock } = log.store.context;
    const since = filter.since === undefined ? 0 : Date.parse(filter.since);
    const earliest = fromWallTime(clock, since) - CLOCK_SLACK_MS;
    const unread = byCategory((each) => this.#usage[each].entries);
    const damage = new Set<string>();
    let wanted = CATEGORIES.filter((each) => each === (filter.category ?? each));
    let entries: AuditEntry[] = [];
    for (
      let end = log.end, size = FIRST_WINDOW;
      end > log.start && wanted.length > 0;
      end -= size, size *= 2
    ) {
      let found: AuditEntry[] = [];
      let firstArrival = Infinity;
      const visit = (message: Message, offset: number): boolean => {
        if (offset >= end) return false;
        firstArrival = Math.min(firstArrival, message.arrivedAt);
        const category = categoryIn(message);
        unread[category]--;
        const entry = wanted.includes(category) ? entryIn(message) : undefined;
        if (entry && matches(entry, filter) && found.push(entry) > 2 * CATEGORIES.length * filter.limit)
          found = newest(found, filter);
        return true;
      };
      for (const cause of await this.#browse(Math.max(0, end - size), visit)) damage.add(cause);
      entries = newest([...found, ...entries], filter);
      // An entry that was stored late has an early time, so a full list may still lack newer entries that are unread.
      const isComplete = (each: Category): boolean => {
        const oldest = entries.filter(({ category }) => !filter.per || category === each).at(-filter.limit);
        return oldest !== undefined && firstArrival < fromWallTime(clock, Date.parse(oldest.time));
      };
      wanted = wanted.filter((each) => firstArrival >= earliest && unread[each] > 0 && !isComplete(each));
    }
    return { entries, usage: structuredClone(this.#usage), damage: [...damage] };
  }

  /** Passes over damaged blocks, which must not hide the other entries or stop eviction. Resolves with the causes. */
  async #browse(from: number, visit: (message: Message, offset: number) => boolean): Promise<string[]> {
    const { log } = this;
    const damage: string[] = [];
    for (;;) {
      try {
        await browse(log, from, (message, offset) => {
          from = offset + 1;
          return visit(message, offset);
        });
        return damage;
      } catch (error) {
        if (!(error instanceof DamageError)) throw error;
        damage.push(error.message);
        from = log.index.atOrAfter(log.retained.unacked.next(from))?.end ?? Infinity;
      }
    }
  }

  /** A salvage may lack entries, or acks, that the note has counted. */
  async #recount(): Promise<void> {
    const { log } = this;
    const places: Place[] = [];
    for (let from = 0, end; from < (end = log.end); from = end)
      await this.#browse(
        from,
        (message, offset) => offset < end && places.push(placeOf(message, offset)) > 0,
      );
    if (this.#readers.isClosed) return;
    const kept = places.filter(({ offset }) => log.retained.unacked.has(offset));
    for (const each of CATEGORIES) {
      const [usage, own] = [this.#usage[each], kept.filter(({ category }) => category === each)];
      usage.lost += Math.max(0, usage.entries - own.length);
      usage.entries = own.length;
      usage.bytes = own.reduce((sum, { bytes }) => sum + bytes, 0);
      usage.from = 0;
    }
    this.#saveUsage();
  }

  #logFailure(error: unknown): void {
    if (!this.#readers.isClosed)
      this.log.store.context.logger.error({ cause: describeError(error) }, 'cannot trim the audit trail');
  }

  #saveUsage(): void {
    this.log.setNote(USAGE_NOTE, JSON.stringify(this.#usage));
  }

  async #evict(): Promise<void> {
    if (this.#isEvicting) return;
    this.#isEvicting = true;
    try {
      if (this.#counted) await this.#counted;
      const isFull = (each: Category): boolean => this.#usage[each].bytes > SHARES[each] * this.limitBytes;
      while (CATEGORIES.some(isFull))
        for (const category of CATEGORIES.filter(isFull)) await this.#evictFrom(category);
    } catch (error) {
      this.#logFailure(error);
    }
    this.#isEvicting = false;
  }

  async #evictFrom(category: Category): Promise<void> {
    const usage = this.#usage[category];
    const oldest: Place[] = [];
    let excess = usage.bytes - FILL_AFTER_EVICTION * SHARES[category] * this.limitBytes;
    if (excess <= 0) return;
    const { end } = this.log;
    await this.#browse(usage.from, (message, offset) => {
      const place = placeOf(message, offset);
      if (place.category !== category) return true;
      oldest.push(place);
      return (excess -= place.bytes) > 0;
    });
    if (this.#readers.isClosed) throw new MovedError('the audit trail');
    usage.from = excess > 0 ? end : oldest.at(-1)!.offset + 1;
    usage.evicted += this.remove(oldest);
    // What is still counted cannot be read.
    if (excess > 0 && end === this.log.end) usage.entries = usage.bytes = 0;
    this.#saveUsage();
  }
}

function categoryIn(message: Message): Category {
  return message.property(MessageProperty.type)!.toString() as Category;
}

function placeOf(message: Message, offset: number): Place {
  return { offset, category: categoryIn(message), bytes: message.storedSize };
}

function entryIn({ body }: Message): AuditEntry {
  return JSON.parse(body.toString()) as AuditEntry;
}

/** The latest entries, up to the filter's limit, oldest first. */
export function newest(entries: readonly AuditEntry[], { limit, per }: Filter): AuditEntry[] {
  const sorted = entries.toSorted(compareEntries);
  if (per === undefined) return sorted.slice(-limit);
  const room = byCategory(() => limit);
  return sorted
    .toReversed()
    .filter(({ category }) => room[category]-- > 0)
    .reverse();
}

export function matches(entry: AuditEntry, filter: Filter): boolean {
  const { since = '', until = entry.time, before, action } = filter;
  return (
    entry.time >= since &&
    entry.time <= until &&
    (before === undefined || compareEntries(entry, { time: until, id: before }) < 0) &&
    (action === undefined || isKindOf(entry.action, action)) &&
    (['user', 'outcome', 'vhost', 'category'] as const).every(
      (field) => entry[field] === (filter[field] ?? entry[field]),
    )
  );
}
