import { LRUCache } from 'lru-cache';
import { FeatureLevel } from '../../broker/cluster/feature-level.ts';
import { REPLICAS } from '../../broker/cluster/replication.ts';
import { Backoff } from '../../support/async/backoff.ts';
import { describeError, EjectedError, MovedError, StorageError, UsageError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import {
  isRefusal,
  type RecordPlace,
  type RecordReader,
  type StreamApi,
  type Transport,
  type WriteGuard,
} from '../transport.ts';
import type { Waiters } from '../waiters.ts';
import { type BetweenWrites, LeaderLocator } from './leader-locator.ts';
import { decodeRecord, RECORD_OVERHEAD, type StreamRecord } from './record.ts';

const NEWS_OF_TAKEOVER_MS = 3000;
/** A journal stores one record in each round trip, so a record may take all of NATS's usual `max_payload`. */
const LARGEST_RECORD_BYTES = 1 << 20;
const READ_RECORDS = 4096;
const RECENT_RECORDS = 16;
export const ANSWER_TIMEOUT_MS = 1000;
/** Short, because an append is lost if it meets a server's stop or an election, and sending it again does no harm. */
const APPEND_TIMEOUT_MS = 400;
/** Copies of a larger record could crowd a slow link, so such a record is repeated less often. */
const SMALL_RECORD_BYTES = 64 << 10;
const RETRY_MS = { first: 10, longest: 50 };
const COMPLAIN_EVERY_MS = 10_000;
/** Each step-down is followed by an election, which a sound replica may or may not win. */
const MOST_STEP_DOWNS = 6;
/** NATS reports a stream that has just been made as missing for a moment. */
const MOST_DENIALS = 3000 / RETRY_MS.longest;

/** What a conditional append did. `rival` is the record that took the place, unless that is purged or damaged. */
export type AppendOutcome = 'stored' | 'abandoned' | { readonly rival: StreamRecord | undefined };

/** Once this returns false, a request is not tried again, and fails with `MovedError`. */
export type IsWanted = () => boolean;

const ALWAYS: IsWanted = () => true;

/**
 * The few things that a journal asks of JetStream. An election looks like a timeout or a missing responder, and neither
 * says what happened, so each request is repeated until the answer is certain or the node stops.
 */
export class JetStream {
  /** How many bytes of chunks one record may hold. */
  readonly recordBytes: number;
  /** The highest feature level that the topology is known to have stored. */
  level: number = FeatureLevel.first;
  readonly #streams: StreamApi;
  readonly #replicas: RecordReader;
  readonly #stepDowns = new Map<string, Promise<unknown>>();
  readonly #guard: WriteGuard;
  readonly #waiters: Waiters;
  readonly #logger: Logger;
  readonly #recent = new LRUCache<string, Promise<StreamRecord[]>>({ max: RECENT_RECORDS });

  constructor(
    transport: Pick<Transport, 'streams' | 'maxPayloadBytes'>,
    guard: WriteGuard,
    waiters: Waiters,
    logger: Logger,
  ) {
    this.recordBytes = Math.min(LARGEST_RECORD_BYTES, transport.maxPayloadBytes - 2 * RECORD_OVERHEAD);
    this.#streams = transport.streams;
    this.#replicas = this.newReader();
    this.#guard = guard;
    this.#waiters = waiters;
    this.#logger = logger;
  }

  newReader(): RecordReader {
    return this.#streams.newReader(this.recordBytes);
  }

  newLeaderLocator(name: string, betweenWrites: BetweenWrites): LeaderLocator {
    return new LeaderLocator(this.#streams, this.#waiters, name, betweenWrites);
  }

  noteLevel(level: number): void {
    this.level = Math.max(this.level, level);
  }

  /** Makes a stream unless it exists. Gives up, with no error, once `isWanted` returns false. */
  async create(name: string, { subject = subjectOf(name), isWanted = ALWAYS } = {}): Promise<void> {
    await this.#retry(name, async () => {
      if (!isWanted()) return;
      await this.#streams.add(name, subject, false).catch((error: unknown) => {
        if (!isRefusal(error, 'not-clustered')) throw error;
        throw new UsageError(`NATS must be a cluster of at least ${REPLICAS} servers with JetStream`);
      });
    });
  }

  /** Checks that a stream exists and is safe, and resolves with a recent last sequence number. */
  async inspect(name: string, { keepsLatestOnly = false, isWanted = ALWAYS } = {}): Promise<number> {
    const info = await this.#retry(name, () => this.#streams.info(name), isWanted);
    const fault = info.keepsLatestOnly && !keepsLatestOnly ? 'drops records by itself' : info.fault;
    if (fault !== undefined)
      throw new StorageError(`the JetStream stream ${name} ${fault}, so it could lose data`);
    return info.lastSequence;
  }

  async delete(name: string): Promise<void> {
    await this.#retry(name, () =>
      this.#streams.delete(name).catch((error: unknown) => {
        if (!isRefusal(error, 'no-stream')) throw error;
      }),
    );
  }

  /** Deletes every record before `sequence`, which must be the number of a stored record. */
  async purge(name: string, sequence: number): Promise<void> {
    // The server takes 0 or 1 to mean every record.
    if (sequence > 1) await this.#retry(name, () => this.#streams.purge(name, { before: sequence }));
  }

  /** Deletes every record whose subject matches the filter. */
  async purgeSubject(name: string, filter: string, isWanted = ALWAYS): Promise<void> {
    await this.#retry(name, () => this.#streams.purge(name, { filter }), isWanted);
  }

  /** The subjects that match the filter and have records. */
  subjects(name: string, filter: string, isWanted: IsWanted): Promise<string[]> {
    return this.#retry(name, () => this.#streams.subjects(name, filter), isWanted);
  }

  /** Appends wherever the stream ends, and resolves with the record's sequence number. The record may be stored twice. */
  async appendAnywhere(
    name: string,
    record: Buffer,
    { subject = subjectOf(name), timeoutMs = ANSWER_TIMEOUT_MS, isWanted = ALWAYS } = {},
  ): Promise<number> {
    const append = async (): Promise<number> => {
      await this.#guard.beforeAppend(record.length);
      return this.#streams.append(subject, record, { timeoutMs });
    };
    const sequence = await this.#retry(name, append, isWanted);
    await this.#guard.afterAppend();
    return sequence;
  }

  /**
   * Appends only directly after `last`. If `isWanted` turns false first, the append is abandoned, and may or may not be
   * stored.
   */
  async appendAfter(name: string, last: number, record: Buffer, isWanted = ALWAYS): Promise<AppendOutcome> {
    let attempts = 0;
    const outcome = await this.#retry(name, async (): Promise<AppendOutcome> => {
      await this.#guard.beforeAppend(record.length, name);
      if (!isWanted()) return 'abandoned';
      const timeoutMs =
        attempts++ === 0 || record.length <= SMALL_RECORD_BYTES ? APPEND_TIMEOUT_MS : ANSWER_TIMEOUT_MS;
      try {
        await this.#streams.append(subjectOf(name), record, { expect: { lastSequence: last }, timeoutMs });
        return 'stored';
      } catch (error) {
        if (!isRefusal(error, 'wrong-last')) throw error;
        const found = await this.#find(name, last + 1);
        if (found?.equals(record)) return 'stored';
        // The server's check counts writes that are not committed, and may never be.
        if (found === undefined && (await this.#streams.info(name)).firstSequence <= last + 1) throw error;
        return { rival: found && decodeRecord(found) };
      }
    });
    await this.#guard.afterAppend();
    return outcome;
  }

  /** A stream's leader gives no record while JetStream's meta group has an election, but any replica does. */
  async #find(name: string, sequence: number): Promise<Buffer | undefined> {
    try {
      return (await this.#streams.askLeader(name, sequence))?.bytes;
    } catch (error) {
      const supplied = await this.#replicas.read(name, sequence, 1);
      if (decodeRecords(supplied).length === 0) throw error;
      return supplied[0];
    }
  }

  /** The records from `first` to `last`, which must have been stored. A missing record is an error, never skipped. */
  async *read(name: string, first: number, last: number): AsyncGenerator<StreamRecord> {
    for (let next = first; next <= last;) {
      const records = await (next === first || next === last
        ? this.#readEdge(name, next)
        : this.#readSome(name, next, Math.min(READ_RECORDS, last - next)));
      next += records.length;
      yield* records;
    }
  }

  /** A record can hold several blocks, so reads of neighbouring blocks share their first and last records. */
  #readEdge(name: string, sequence: number): Promise<StreamRecord[]> {
    const key = `${name}/${sequence}`;
    const reading = this.#recent.get(key) ?? this.#readSome(name, sequence, 1);
    this.#recent.set(key, reading);
    reading.catch(() => this.#recent.delete(key));
    return reading;
  }

  async #readSome(name: string, first: number, most: number): Promise<StreamRecord[]> {
    const records = decodeRecords(await this.#replicas.read(name, first, most));
    return records.length > 0 ? records : [await this.readOne(name, first)];
  }

  /**
   * Any replica may supply the record, even during an election, but only the leader's denial counts. A replica with a
   * damaged disk can be elected, and then denies a record that the others have.
   */
  readOne(
    name: string,
    place: RecordPlace,
    { replicas = this.#replicas, isWanted = ALWAYS, isOfJournal = true } = {},
  ): Promise<StreamRecord> {
    let stepDowns = 0;
    // A segment may have been purged by its journal's next owner, of whom this node is about to hear.
    const trustedFrom = isOfJournal ? 0 : this.#waiters.clock.now() + NEWS_OF_TAKEOVER_MS;
    const read = async (): Promise<StreamRecord> => {
      const [supplied] = decodeRecords(await replicas.read(name, place, 1));
      if (supplied !== undefined) return supplied;
      const { firstSequence, lastSequence } = await this.#streams.info(name);
      const found = await this.#streams.askLeader(name, place);
      const record = found && decodeRecord(found.bytes);
      if (record !== undefined) return record;
      if (typeof place === 'number' && lastSequence < place) throw new Error('the leader is behind');
      if (isOfJournal && typeof place === 'number' && firstSequence > place)
        throw new EjectedError(`the JetStream stream ${name} no longer has record ${place}`);
      if (this.#waiters.clock.now() < trustedFrom) throw new Error('the leader denies the record');
      if (stepDowns++ === MOST_STEP_DOWNS)
        throw new StorageError(
          `record ${place} of the JetStream stream ${name} cannot be read from any replica`,
        );
      this.#logger.error(
        { stream: name, record: place },
        'a NATS server has lost a record, so another is asked to lead',
      );
      await this.#stepDown(name);
      throw new Error('the leader is stepping down');
    };
    return this.#retry(name, read, isWanted);
  }

  /** The reads that meet the same loss share one election. */
  #stepDown(name: string): Promise<unknown> {
    const asking =
      this.#stepDowns.get(name) ?? this.#streams.stepDown(name).finally(() => this.#stepDowns.delete(name));
    this.#stepDowns.set(name, asking);
    return asking;
  }

  /** Repeats `attempt` until it succeeds or throws one of the broker's own errors. */
  async #retry<Result>(stream: string, attempt: () => Promise<Result>, isWanted = ALWAYS): Promise<Result> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
    for (let [complainAt, denials] = [this.#waiters.clock.now() + ANSWER_TIMEOUT_MS, 0]; ;) {
      this.#waiters.signal.throwIfAborted();
      if (!isWanted()) throw new MovedError('the journal');
      try {
        return await attempt();
      } catch (error) {
        if (error instanceof StorageError || error instanceof UsageError) throw error;
        denials = isRefusal(error, 'no-stream') ? denials + 1 : 0;
        if (denials > MOST_DENIALS) throw new StorageError(`NATS has lost the JetStream stream ${stream}`);
        await this.#waiters.pause(backoff.next());
        if (this.#waiters.clock.now() < complainAt) continue;
        this.#logger.warn({ stream, cause: describeError(error) }, 'waiting for JetStream');
        complainAt = this.#waiters.clock.now() + COMPLAIN_EVERY_MS;
      }
    }
  }
}

/** A stream's name cannot have dots. Its subject does, so that one wildcard grants all of a cluster's subjects. */
export const subjectOf = (stream: string): string => stream.replaceAll('_', '.');

/** The records up to the first that is damaged. */
function decodeRecords(supplied: readonly Buffer[]): StreamRecord[] {
  const records: StreamRecord[] = [];
  for (const bytes of supplied) {
    const record = decodeRecord(bytes);
    if (record === undefined) break;
    records.push(record);
  }
  return records;
}
