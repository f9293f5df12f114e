import {
  JetStreamApiError,
  type JetStreamClient,
  type JetStreamManager,
  jetstreamManager,
  type PeerInfo,
  type StreamConfig,
} from '@nats-io/jetstream';
import { type NatsConnection, RequestError } from '@nats-io/transport-node';
import { REPLICAS } from '../../broker/cluster/replication.ts';
import { asBuffer } from '../../support/bytes/bytes.ts';
import {
  type AppendOptions,
  type RecordPlace,
  type RecordReader,
  type StoredRecord,
  type StreamApi,
  type StreamInfo,
  StreamRefusal,
} from '../transport.ts';
import { ANSWER_TIMEOUT_MS } from './jetstream.ts';
import { ReplicaReader } from './replica-reader.ts';

/** A follower that is further behind its leader, or silent for longer, might be slow to take the lead. */
const IN_STEP = { entries: 8, ms: 250 };

const REFUSALS = new Map<number, StreamRefusal['reason']>([
  [10059, 'no-stream'],
  [10071, 'wrong-last'],
  // The expected record is still being replicated.
  [10164, 'wrong-last'],
  [10074, 'not-clustered'],
]);

export function managerFor(connection: NatsConnection): Promise<JetStreamManager> {
  return jetstreamManager(connection, { checkAPI: false, timeout: ANSWER_TIMEOUT_MS });
}

/** JetStream's requests, through the NATS client. */
export class NatsStreams implements StreamApi {
  readonly #connection: NatsConnection;
  readonly #client: JetStreamClient;
  readonly #api: JetStreamManager['streams'];

  constructor(connection: NatsConnection, manager: JetStreamManager) {
    this.#connection = connection;
    this.#client = manager.jetstream();
    this.#api = manager.streams;
  }

  async add(name: string, subject: string, keepsLatestOnly: boolean): Promise<void> {
    const keeping = keepsLatestOnly ? { max_msgs_per_subject: 1 } : { allow_direct: true };
    await this.#api.add({ name, subjects: [subject], num_replicas: REPLICAS, ...keeping }).catch(translate);
  }

  async info(stream: string): Promise<StreamInfo> {
    const { config, state, cluster } = await this.#api.info(stream).catch(translate);
    const followers = cluster?.replicas ?? [];
    const near = followers.find(({ name }) => name === this.#connection.info?.server_name);
    return {
      firstSequence: state.first_seq,
      lastSequence: state.last_seq,
      fault: faultOf(config),
      keepsLatestOnly: config.max_msgs_per_subject > 0,
      nearFollower: followers.every(isInStep) ? near?.name : undefined,
    };
  }

  async subjects(stream: string, filter: string): Promise<string[]> {
    const { state } = await this.#api.info(stream, { subjects_filter: filter }).catch(translate);
    return Object.keys(state.subjects ?? {});
  }

  async askLeader(stream: string, place: RecordPlace): Promise<StoredRecord | undefined> {
    const query = typeof place === 'number' ? { seq: place } : { last_by_subj: place };
    const found = await this.#api.getMessage(stream, query).catch(translate);
    return found ? { sequence: found.seq, bytes: asBuffer(found.data) } : undefined;
  }

  append(subject: string, bytes: Buffer, { expect, timeoutMs }: AppendOptions): Promise<number> {
    return this.#client
      .publish(subject, bytes, { expect, retries: 1, timeout: timeoutMs })
      .then(({ seq }) => seq, translate);
  }

  async purge(stream: string, which: Parameters<StreamApi['purge']>[1]): Promise<void> {
    await this.#api.purge(stream, 'before' in which ? { seq: which.before } : which).catch(translate);
  }

  async delete(stream: string): Promise<void> {
    await this.#api.delete(stream).catch(translate);
  }

  async stepDown(stream: string, successor?: string): Promise<void> {
    const request = successor && JSON.stringify({ placement: { preferred: successor } });
    await this.#connection.request(`$JS.API.STREAM.LEADER.STEPDOWN.${stream}`, request);
  }

  newReader(recordBytes: number): RecordReader {
    return new ReplicaReader(this.#connection, recordBytes);
  }
}

/** `active` is the nanoseconds since the leader heard from the follower, which it does after each append. A lag of 0 is left out. */
function isInStep({ offline, active, lag = 0 }: Omit<PeerInfo, 'lag'> & { lag?: number }): boolean {
  return !offline && lag <= IN_STEP.entries && active > 0 && active < IN_STEP.ms * 1e6;
}

function faultOf(config: StreamConfig): string | undefined {
  if (config.num_replicas < REPLICAS) return `has fewer than ${REPLICAS} replicas`;
  if (config.storage !== 'file' || config.persist_mode === 'async') return 'is not synced to files';
  const hasLimit = Math.max(config.max_age, config.max_bytes, config.max_msgs) > 0;
  return config.retention !== 'limits' || hasLimit ? 'drops records by itself' : undefined;
}

function translate(error: Error): never {
  const reason = error instanceof JetStreamApiError ? REFUSALS.get(error.code) : undefined;
  if (reason !== undefined) throw new StreamRefusal(reason, error.message);
  // The client's words for "no responders" would send an operator looking for a setting.
  throw error.cause instanceof RequestError && error.cause.isNoResponders() ? new Error('no leader') : error;
}
