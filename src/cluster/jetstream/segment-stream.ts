// Sealed segments in JetStream. docs/internals/cluster.md has the layout.
import { LRUCache } from 'lru-cache';
import { PageCache } from '../../storage/sealed/page-cache.ts';
import type { SegmentRead } from '../../storage/sealed/segment-store.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { Semaphore } from '../../support/async/semaphore.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { StorageError } from '../../support/errors.ts';
import type { RecordReader } from '../transport.ts';
import { type IsWanted, type JetStream, subjectOf } from './jetstream.ts';
import { encodeRecord } from './record.ts';

/** The stream of segments is named and watched like a journal with this name. */
export const SEGMENTS = 'segments';

const LARGEST_SLICE_BYTES = 256 << 10;
/** The journals' appends and the heartbeats share the connection, and queue behind these slices. */
const MOST_SLICES_IN_FLIGHT = 8;
/** Long, because a slice that is sent again is stored again. */
const SLICE_TIMEOUT_MS = 3000;
const PAGES = { pageBytes: 4 * LARGEST_SLICE_BYTES, budgetBytes: 32 << 20, pagesAhead: 4 };
const CACHED_TABLES = 1024;

/** Where a segment's slices are. A slice may have been stored twice, and only the copy named here counts. */
interface SliceTable {
  readonly sliceBytes: number;
  readonly sequences: readonly number[];
}

/**
 * The one stream that holds the sealed segments of all of a cluster's journals. A segment is cut into slices of one
 * size, and finished by a table of their sequence numbers. NATS keeps each subject in memory, so all of a segment's
 * slices share a subject. A segment's `key` is its journal's name, a dot and its own name.
 */
export class SegmentStream {
  readonly sliceBytes: number;
  /** Hold a slot while appending a slice. */
  readonly slots = new Semaphore(MOST_SLICES_IN_FLIGHT);
  readonly #jetStream: JetStream;
  readonly #name: string;
  /** Not the journals' reader, so that no takeover queues behind the reading of segments. */
  readonly #replicas: RecordReader;
  readonly #pages = new PageCache(PAGES);
  readonly #tables = new LRUCache<string, Promise<SliceTable>>({ max: CACHED_TABLES });
  readonly #fetches = new Map<Promise<unknown>, string>();

  constructor(jetStream: JetStream, name: string) {
    this.sliceBytes = Math.min(LARGEST_SLICE_BYTES, jetStream.recordBytes);
    this.#jetStream = jetStream;
    this.#name = name;
    this.#replicas = jetStream.newReader();
  }

  create(): Promise<void> {
    return this.#jetStream.create(this.#name, { subject: this.#subjectOf('>') });
  }

  /** Throws if the stream is missing, or could lose what is written to it. */
  async inspect(isWanted: IsWanted): Promise<void> {
    await this.#jetStream.inspect(this.#name, { isWanted });
  }

  /** Resolves with the slice's sequence number. The bytes are copied before this returns. */
  appendSlice(key: string, bytes: Buffer, isWanted: IsWanted): Promise<number> {
    return this.#append(`${key}.slices`, bytes, isWanted);
  }

  async finish(key: string, sequences: readonly number[], isWanted: IsWanted): Promise<void> {
    const table = new ByteWriter().varint(this.sliceBytes);
    for (const sequence of sequences) table.varint(sequence);
    await this.#append(`${key}.table`, table.view(), isWanted);
  }

  read(key: string, read: SegmentRead, isWanted: IsWanted): Promise<Buffer> {
    return this.#pages.read(key, read, (from, to) => {
      const fetching = this.#fetch(key, from, to, isWanted);
      this.#fetches.set(fetching, key);
      return fetching.finally(() => this.#fetches.delete(fetching));
    });
  }

  /** No read may meet a purged slice, which would look like a leader's damaged disk. */
  async remove(key: string, isWanted: IsWanted): Promise<void> {
    const removed = new Deferred<SliceTable>();
    removed.reject(new StorageError(`the sealed segment ${key} has been removed`));
    this.#tables.set(key, removed.promise);
    this.#pages.forget(key);
    await Promise.allSettled(
      [...this.#fetches].flatMap(([fetching, each]) => (each === key ? fetching : [])),
    );
    await this.#jetStream.purgeSubject(this.#name, this.#subjectOf(`${key}.*`), isWanted);
  }

  /** For a journal that is being deleted. */
  removeAllOf(journal: string): Promise<void> {
    return this.#jetStream.purgeSubject(this.#name, this.#subjectOf(`${journal}.>`));
  }

  /** The names of a journal's segments, finished or not. */
  async list(journal: string, isWanted: IsWanted): Promise<string[]> {
    const subjects = await this.#jetStream.subjects(this.#name, this.#subjectOf(`${journal}.>`), isWanted);
    return [...new Set(subjects.map((subject) => subject.split('.').at(-2)!))];
  }

  #append(suffix: string, bytes: Buffer, isWanted: IsWanted): Promise<number> {
    const { level } = this.#jetStream;
    const flags = { isFence: false, opens: true, closes: true };
    const pieces = [{ bytes, endsChunk: true }];
    const record = encodeRecord({ ...flags, level, epoch: 0, checkpoint: undefined, pieces });
    const options = { subject: this.#subjectOf(suffix), timeoutMs: SLICE_TIMEOUT_MS, isWanted };
    return this.#jetStream.appendAnywhere(this.#name, record, options);
  }

  async #fetch(key: string, from: number, to: number, isWanted: IsWanted): Promise<Buffer> {
    const { sliceBytes, sequences } = await this.#tableOf(key, isWanted);
    const first = Math.floor(from / sliceBytes);
    const reads = sequences.slice(first, Math.ceil(to / sliceBytes)).map((each) => this.#get(each, isWanted));
    const slices = await Promise.all(reads);
    slices[0] &&= slices[0].subarray(from - first * sliceBytes);
    // A view would keep the whole of the socket's buffer in memory.
    return Buffer.concat(slices, to - from);
  }

  #tableOf(key: string, isWanted: IsWanted): Promise<SliceTable> {
    let table = this.#tables.get(key);
    if (table !== undefined) return table;
    this.#tables.set(key, (table = this.#get(this.#subjectOf(`${key}.table`), isWanted).then(decodeTable)));
    table.catch(() => this.#tables.peek(key) === table && this.#tables.delete(key));
    return table;
  }

  async #get(place: number | string, isWanted: IsWanted): Promise<Buffer> {
    const { pieces } = await this.#jetStream.readOne(this.#name, place, {
      replicas: this.#replicas,
      isOfJournal: false,
      isWanted,
    });
    return pieces[0].bytes;
  }

  #subjectOf(suffix: string): string {
    return `${subjectOf(this.#name)}.${suffix}`;
  }
}

function decodeTable(bytes: Buffer): SliceTable {
  const reader = new ByteReader(bytes);
  const [sliceBytes, sequences] = [reader.varint(), [] as number[]];
  while (!reader.done) sequences.push(reader.varint());
  return { sliceBytes, sequences };
}
