import { type Chunk, type Message, MOST_UNFINISHED } from '../message/message.ts';
import type { Cursor } from '../storage/log/cursor.ts';
import type { Log } from '../storage/log/log.ts';
import { OffsetSet } from '../support/collections/offset-set.ts';
import { joinChunks } from './reading/join-chunks.ts';
import type { ReadListener } from './reading/message-reader.ts';
import type { TimeSlice } from './time-slice.ts';

/** A message that has had no chunk for this long is taken for abandoned by its producer. */
const ABANDONED_AFTER_MS = 10 * 60_000;
/** Nothing tells of the ack that follows a dead letter. */
const LOOK_FOR_ACKS_EVERY_MS = 1000;

/** What a joiner needs of its backlog. */
interface JoinedBacklog {
  readonly log: Log;
  readonly cursor: Cursor;
  readonly hasDeliverable: boolean;
  take(offset: number, message: Message): void;
  restore(offset: number): void;
}

/**
 * Serves the consumers whose protocol has no chunks. Such a consumer gets a whole message at the offset of its last
 * chunk. The earlier chunks are set aside, unacked so that the log keeps them, and are acked when the last chunk is.
 */
export class ChunkJoiner {
  readonly #backlog: JoinedBacklog;
  readonly #listener: ReadListener;
  readonly #aside = new OffsetSet();
  /** The chunks set aside, by group until the last chunk has come up, and from then on by the last chunk's offset. */
  readonly #unfinished = new Map<string, { readonly offsets: number[]; readonly latestAt: number }>();
  readonly #finished = new Map<number, readonly number[]>();
  /** The latest join. It has no message until the chunks have been read, or if they do not make a message. */
  #join: { readonly offset: number; isDone: boolean; message?: Message | undefined } | undefined;

  constructor(backlog: JoinedBacklog, listener: ReadListener) {
    this.#backlog = backlog;
    this.#listener = listener;
  }

  get isLoading(): boolean {
    return this.#join?.isDone === false;
  }

  isAside(offset: number): boolean {
    return this.#aside.has(offset);
  }

  /** Takes a chunk that is not its message's last out of the backlog. */
  setAside(offset: number, message: Message, { group }: Chunk, now: number): void {
    const offsets = this.#unfinished.get(group)?.offsets ?? [];
    offsets.push(offset);
    this.#unfinished.delete(group);
    this.#unfinished.set(group, { offsets, latestAt: now });
    this.#aside.add(offset);
    this.#backlog.take(offset, message);
    if (this.#unfinished.size > MOST_UNFINISHED)
      this.#ack(this.#takeUnfinished(this.#unfinished.keys().next().value!));
  }

  /** The whole message that a last chunk ends, or that chunk if others are missing. Gives `undefined` while they are read. */
  join(offset: number, last: Message, chunk: Chunk): Message | undefined {
    if (this.#join?.offset === offset && this.#join.isDone) {
      const { message = last } = this.#join;
      this.#join = undefined;
      if (!this.#finished.has(offset)) this.#finished.set(offset, this.#takeUnfinished(chunk.group));
      return message;
    }
    if (!this.isLoading) void this.#load(offset, chunk);
    return undefined;
  }

  /** For a consumer that joins chunks itself. Returns whether earlier chunks of this chunk's message are ready again. */
  giveBack(offset: number, chunk: Chunk): boolean {
    const offsets = this.#finished.get(offset) ?? this.#takeUnfinished(chunk.group);
    this.#finished.delete(offset);
    for (const each of offsets) {
      this.#aside.delete(each);
      if (this.#backlog.cursor.unacked.has(each)) this.#backlog.restore(each);
    }
    return offsets.length > 0;
  }

  /** Acks the chunks of settled and of abandoned messages. */
  run(slice: TimeSlice): void {
    if (this.#join?.isDone && !this.#backlog.cursor.unacked.has(this.#join.offset)) this.#join = undefined;
    for (const [last, offsets] of this.#finished) {
      if (this.#backlog.cursor.unacked.has(last)) continue;
      this.#finished.delete(last);
      this.#ack(offsets);
    }
    if (this.#finished.size > 0) slice.wakeAt(slice.now + LOOK_FOR_ACKS_EVERY_MS);
    // The rest of a message may be further on in the backlog.
    if (this.#backlog.hasDeliverable) return;
    for (const [group, { latestAt }] of this.#unfinished) {
      if (latestAt + ABANDONED_AFTER_MS > slice.now) return slice.wakeAt(latestAt + ABANDONED_AFTER_MS);
      this.#ack(this.#takeUnfinished(group));
    }
  }

  async #load(offset: number, chunk: Chunk): Promise<void> {
    this.#join = { offset, isDone: false };
    try {
      this.#join = { offset, isDone: true, message: await joinChunks(this.#backlog.log, offset, chunk) };
    } catch (error) {
      this.#join = undefined;
      return this.#listener.onReadError(error);
    }
    this.#listener.onLoaded();
  }

  #takeUnfinished(group: string): readonly number[] {
    const offsets = this.#unfinished.get(group)?.offsets ?? [];
    this.#unfinished.delete(group);
    return offsets;
  }

  #ack(offsets: readonly number[]): void {
    for (const offset of offsets) {
      this.#aside.delete(offset);
      this.#backlog.cursor.ack(offset);
    }
  }
}
