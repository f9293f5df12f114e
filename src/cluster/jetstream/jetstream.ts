import {
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
  type PubAck,
  type StreamConfig,
  type StreamInfo,
} from '@nats-io/jetstream';
import { type NatsConnection, RequestError } from '@nats-io/transport-node';
import { LRUCache } from 'lru-cache';
import { FeatureLevel } from '../../broker/cluster/feature-level.ts';
import { Backoff } from '../../support/async/backoff.ts';
import { asBuffer } from '../../support/bytes/bytes.ts';
import { describeError, EjectedError, MovedError, StorageError, UsageError } from '../../support/errors.ts';
import type { Logger } from '../../support/logger.ts';
import type { Waiters } from '../waiters.ts';
import { decodeRecord, RECORD_OVERHEAD, type StreamRecord } from './record.ts';
import { type RecordPlace, ReplicaReader } from './replica-reader.ts';

export const REPLICAS = 3;
const NEWS_OF_TAKEOVER_MS = 3000;
const LARGEST_RECORD_BYTES = 512 << 10;
const READ_RECORDS = 4096;
const RECENT_RECORDS = 16;
export const ANSWER_TIMEOUT_MS = 1000;
/** Short, because an append is lost if it meets a server's planned stop, and sending the append again does no harm. */
const FIRST_APPEND_TIMEOUT_MS = 400;
const RETRY_MS = { first: 10, longest: 50 };
const COMPLAIN_EVERY_MS = 10_000;
/** Each step-down is followed by an election, which a sound replica may or may not win. */
const MOST_STEP_DOWNS = 6;
/** NATS reports a stream that has just been made as missing for a moment. */
const MOST_DENIALS = 3000 / RETRY_MS.longest;

const Code = {
  noRecord: 10037,
  noStream: 10059,
  wrongLast: 10071,
  notClustered: 10074,
  wrongLastInFlight: 10164,
};

/** What a conditional append did. `rival` is the record that took the place, unless that is purged or damaged. */
export type AppendOutcome = 'stored' | 'abandoned' | { readonly rival: StreamRecord | undefined };

/** Once this returns false, a request is not tried again, and fails with `MovedError`. */
export type IsWanted = () => boolean;

const ALWAYS: IsWanted = () => true;

export interface WriteGuard {
  /** Resolves when the servers can be trusted with a record of this size. */
  beforeAppend(bytes: number): Promise<void>;
  /** Resolves when the acknowledgement that has just come can be trusted. */
  afterAppend(): Promise<void>;
}

/**
 * The few things that a journal asks of JetStream. An election looks like a timeout or a missing responder, and neither
 * says what happened, so each request is repeated until the answer is certain or the node stops.
 */
export class JetStream {
  /** How many bytes of chunks one record may hold. */
  readonly recordBytes: number;
  readonly manager: JetStreamManager;
  /** The highest feature level that the topology is known to have stored. */
  level: number = FeatureLevel.first;
  readonly #connection: NatsConnection;
  readonly #client: JetStreamClient;
  readonly #replicas: ReplicaReader;
  readonly #stepDowns = new Map<string, Promise<unknown>>();
  readonly #guard: WriteGuard;
  readonly #waiters: Waiters;
  readonly #logger: Logger;
  readonly #recent = new LRUCache<string, Promise<StreamRecord[]>>({ max: RECENT_RECORDS });

  private constructor(
    connection: NatsConnection,
    manager: JetStreamManager,
    guard: WriteGuard,
    waiters: Waiters,
    logger: Logger,
  ) {
    this.recordBytes = Math.min(LARGEST_RECORD_BYTES, connection.info!.max_payload - 2 * RECORD_OVERHEAD);
    this.#connection = connection;
    this.manager = manager;
    this.#client = manager.jetstream();
    this.#replicas = this.newReader();
    this.#guard = guard;
    this.#waiters = waiters;
    this.#logger = logger;
  }

  static async open(
    connection: NatsConnection,
    guard: WriteGuard,
    waiters: Waiters,
    logger: Logger,
  ): Promise<JetStream> {
    return new JetStream(connection, await managerFor(connection), guard, waiters, logger);
  }

  newReader(): ReplicaReader {
    return new ReplicaReader(this.#connection, this.recordBytes);
  }

  noteLevel(level: number): void {
    this.level = Math.max(this.level, level);
  }

  /** Makes a stream unless it exists. Gives up, with no error, once `isWanted` returns false. */
  async create(name: string, { subject = subjectOf(name), isWanted = ALWAYS } = {}): Promise<void> {
    const config = { name, subjects: [subject], num_replicas: REPLICAS, allow_direct: true };
    await this.#retry(name, async () => {
      if (!isWanted()) return;
      await this.manager.streams.add(config).catch((error: unknown) => {
        if (!hasCode(error, Code.notClustered)) throw error;
        throw new UsageError(`NATS must be a cluster of at least ${REPLICAS} servers with JetStream`);
      });
    });
  }

  /** Checks that a stream exists and is safe, and resolves with a recent last sequence number. */
  async inspect(name: string, { keepsLatestOnly = false, isWanted = ALWAYS } = {}): Promise<number> {
    const { config, state } = await this.#retry(name, () => this.#info(name), isWanted);
    const fault = faultOf(keepsLatestOnly ? { ...config, max_msgs_per_subject: 0 } : config);
    if (fault !== undefined)
      throw new StorageError(`the JetStream stream ${name} ${fault}, so it could lose data`);
    return state.last_seq;
  }

  async delete(name: string): Promise<void> {
    await this.#retry(name, () => this.manager.streams.delete(name).catch(ignoring(Code.noStream)));
  }

  /** Deletes every record before `sequence`, which must be the number of a stored record. */
  async purge(name: string, sequence: number): Promise<void> {
    // The server takes 0 or 1 to mean every record.
    if (sequence > 1) await this.#retry(name, () => this.manager.streams.purge(name, { seq: sequence }));
  }

  /** Deletes every record whose subject matches the filter. */
  async purgeSubject(name: string, filter: string, isWanted = ALWAYS): Promise<void> {
    await this.#retry(name, () => this.manager.streams.purge(name, { filter }), isWanted);
  }

  /** The subjects that match the filter and have records. */
  async subjects(name: string, filter: string, isWanted: IsWanted): Promise<string[]> {
    const ask = (): Promise<StreamInfo> => this.manager.streams.info(name, { subjects_filter: filter });
    return Object.keys((await this.#retry(name, ask, isWanted)).state.subjects ?? {});
  }

  /** Appends wherever the stream ends, and resolves with the record's sequence number. The record may be stored twice. */
  async appendAnywhere(
    name: string,
    record: Buffer,
    { subject = subjectOf(name), timeoutMs = ANSWER_TIMEOUT_MS, isWanted = ALWAYS } = {},
  ): Promise<number> {
    const append = async (): Promise<PubAck> => {
      await this.#guard.beforeAppend(record.length);
      return this.#client.publish(subject, record, { retries: 1, timeout: timeoutMs });
    };
    const { seq } = await this.#retry(name, append, isWanted);
    await this.#guard.afterAppend();
    return seq;
  }

  /**
   * Appends only directly after `last`. If `isWanted` turns false first, the append is abandoned, and may or may not be
   * stored.
   */
  async appendAfter(name: string, last: number, record: Buffer, isWanted = ALWAYS): Promise<AppendOutcome> {
    let attempts = 0;
    const outcome = await this.#retry(name, async (): Promise<AppendOutcome> => {
      await this.#guard.beforeAppend(record.length);
      if (!isWanted()) return 'abandoned';
      const timeout = attempts++ === 0 ? FIRST_APPEND_TIMEOUT_MS : ANSWER_TIMEOUT_MS;
      try {
        const expect = { lastSequence: last };
        await this.#client.publish(subjectOf(name), record, { expect, retries: 1, timeout });
        return 'stored';
      } catch (error) {
        if (!hasCode(error, Code.wrongLast, Code.wrongLastInFlight)) throw error;
        const found = await this.#askLeader(name, last + 1);
        if (found?.equals(record)) return 'stored';
        // The server's check counts writes that are not committed, and may never be.
        if (found === undefined && (await this.#info(name)).state.first_seq <= last + 1) throw error;
        return { rival: found && decodeRecord(found) };
      }
    });
    await this.#guard.afterAppend();
    return outcome;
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
    const records = await this.#replicas.read(name, first, most);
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
    const trustedFrom = isOfJournal ? 0 : performance.now() + NEWS_OF_TAKEOVER_MS;
    const read = async (): Promise<StreamRecord> => {
      const [supplied] = await replicas.read(name, place, 1);
      if (supplied !== undefined) return supplied;
      const { state } = await this.#info(name);
      const bytes = await this.#askLeader(name, place);
      const record = bytes && decodeRecord(bytes);
      if (record !== undefined) return record;
      if (typeof place === 'number' && state.last_seq < place) throw new Error('the leader is behind');
      if (isOfJournal && typeof place === 'number' && state.first_seq > place)
        throw new EjectedError(`the JetStream stream ${name} no longer has record ${place}`);
      if (performance.now() < trustedFrom) throw new Error('the leader denies the record');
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
      this.#stepDowns.get(name) ??
      this.#connection
        .request(`$JS.API.STREAM.LEADER.STEPDOWN.${name}`)
        .finally(() => this.#stepDowns.delete(name));
    this.#stepDowns.set(name, asking);
    return asking;
  }

  async #askLeader(name: string, place: RecordPlace): Promise<Buffer | undefined> {
    const found = await this.manager.streams
      .getMessage(name, typeof place === 'number' ? { seq: place } : { last_by_subj: place })
      .catch(ignoring(Code.noRecord));
    return found ? asBuffer(found.data) : undefined;
  }

  #info(name: string): Promise<StreamInfo> {
    return this.manager.streams.info(name);
  }

  /** Repeats `attempt` until it succeeds or throws one of the broker's own errors. */
  async #retry<Result>(stream: string, attempt: () => Promise<Result>, isWanted = ALWAYS): Promise<Result> {
    const backoff = new Backoff(RETRY_MS.first, RETRY_MS.longest);
    for (let [complainAt, denials] = [performance.now() + ANSWER_TIMEOUT_MS, 0]; ;) {
      this.#waiters.signal.throwIfAborted();
      if (!isWanted()) throw new MovedError('the journal');
      try {
        return await attempt();
      } catch (error) {
        if (error instanceof StorageError || error instanceof UsageError) throw error;
        denials = hasCode(error, Code.noStream) ? denials + 1 : 0;
        if (denials > MOST_DENIALS) throw new StorageError(`NATS has lost the JetStream stream ${stream}`);
        await this.#waiters.pause(backoff.next());
        if (performance.now() < complainAt) continue;
        // The client's words for "no responders" would send an operator looking for a setting.
        const cause = hasNoResponders(error) ? 'no leader' : describeError(error);
        this.#logger.warn({ stream, cause }, 'waiting for JetStream');
        complainAt = performance.now() + COMPLAIN_EVERY_MS;
      }
    }
  }
}

/** A stream's name cannot have dots. Its subject does, so that one wildcard grants all of a cluster's subjects. */
export const subjectOf = (stream: string): string => stream.replaceAll('_', '.');

export function managerFor(connection: NatsConnection): Promise<JetStreamManager> {
  return jetstreamManager(connection, { checkAPI: false, timeout: ANSWER_TIMEOUT_MS });
}

function faultOf(config: StreamConfig): string | undefined {
  if (config.num_replicas < REPLICAS) return `has fewer than ${REPLICAS} replicas`;
  if (config.storage !== 'file' || config.persist_mode === 'async') return 'is not synced to files';
  const hasLimit =
    Math.max(config.max_age, config.max_bytes, config.max_msgs, config.max_msgs_per_subject) > 0;
  return config.retention !== 'limits' || hasLimit ? 'drops records by itself' : undefined;
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  return error instanceof JetStreamApiError && codes.includes(error.code);
}

function hasNoResponders(error: unknown): boolean {
  return error instanceof Error && error.cause instanceof RequestError && error.cause.isNoResponders();
}

function ignoring(code: number): (error: unknown) => undefined {
  return (error) => {
    if (!hasCode(error, code)) throw error;
  };
}
