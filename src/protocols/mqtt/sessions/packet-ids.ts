// The state of QoS 2. A durable session keeps it in a note on its queue's log.
import type { Queue } from '../../../broker/queues/queue.ts';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { unlessMoved } from '../../../support/errors.ts';

/** A log never forgets a note whose name begins with U+0001. */
const NOTE = '\x01mqtt packet ids';

/**
 * A message of the session's own queue has a packet id that follows from its offset. So a resend has the same id after a
 * reconnection, a restart or a move. The higher ids are for shared subscriptions.
 */
export const OWN_IDS = 0x7fff;
export const ownIdOf = (offset: number): number => 1 + (offset % OWN_IDS);

/** Runs on the queue's node. */
export async function loadPacketIds({ log }: Queue): Promise<string | undefined> {
  const note = log.note(NOTE);
  if (note !== undefined) await log.store.synced();
  return note;
}

/** Runs on the queue's node. The note and the acks become durable together, and with this turn's messages in that journal. */
export async function storePacketIds(
  queue: Queue,
  note: string | undefined,
  acks: readonly number[],
): Promise<void> {
  const { log } = queue;
  for (const offset of acks) queue.subscriptions[0].removals.skip(offset);
  log.setNoteLater(NOTE, note);
  await log.store.synced();
}

/** Where a durable session's packet ids go. */
export interface PacketIdStore {
  readonly isHere: boolean;
  /** Only if `isHere`. Has written by the time that it returns, and fails if the queue moves before the write is durable. */
  storeHere(note: string | undefined, acks: readonly number[]): Promise<void>;
  /** Follows the queue from node to node. */
  store(note: string | undefined, acks: readonly number[]): Promise<void>;
}

/** The packet ids of one session's QoS 2 messages that are half way through their exchange. */
export class PacketIds {
  /** The client's messages that are stored, and that the client has not released. A resend of one of these is a duplicate. */
  readonly received: OffsetSet;
  /** The deliveries that the client has received and not completed. A resumed session is sent their PUBREL again. */
  readonly released: OffsetSet;
  /** By packet id, the offsets of the deliveries that have had no PUBREC. The client may hold those ids. */
  readonly unanswered = new Map<number, number>();
  /** In a cluster: the client's messages with lower sequence numbers are in `received`, or have been released or refused. */
  recordedBelow = 0;
  readonly #store: PacketIdStore | undefined;
  #acks: number[] = [];
  #writing: Promise<void> | undefined;
  #nextWrite: Promise<void> | undefined;
  /** The latest write that went to the journal together with the client's messages. */
  #writeWithMessages: Promise<void> | undefined;

  /** Without `store` the ids end with the connection. */
  constructor(store: PacketIdStore | undefined, note?: string) {
    const reader = note === undefined ? undefined : new ByteReader(Buffer.from(note, 'base64'));
    this.received = reader ? OffsetSet.readFrom(reader) : new OffsetSet();
    this.released = reader ? OffsetSet.readFrom(reader) : new OffsetSet();
    if (reader?.done === false) for (const offset of OffsetSet.readFrom(reader)) this.noteUnanswered(offset);
    if (reader?.done === false) this.recordedBelow = reader.varint();
    this.#store = store;
  }

  /** Whether `save` would write in this turn. */
  get savesAtOnce(): boolean {
    return this.#store?.isHere === true && (this.#writing ?? this.#nextWrite) === undefined;
  }

  noteUnanswered(offset: number): void {
    this.unanswered.set(ownIdOf(offset), offset);
  }

  /** The client is to get a PUBREL. The message at `offset`, if one is given, must never be sent again. */
  release(packetId: number, offset?: number): void {
    this.released.add(packetId);
    this.unanswered.delete(packetId);
    if (this.#store !== undefined && offset !== undefined) this.#acks.push(offset);
  }

  /**
   * Resolves when the ids as they are now, or later ones, are durable. `isWithMessages`: the result also stands for this
   * turn's messages in the same journal. A move may lose those, so then no ids may follow the queue to its new node.
   */
  save(isWithMessages: boolean): Promise<void> | undefined {
    if (this.#store === undefined) return undefined;
    if (!this.savesAtOnce) return this.#saveInTurn();
    const acks = this.#acks.splice(0);
    const written = this.#store.storeHere(this.#toNote(), acks);
    if (isWithMessages) return (this.#writeWithMessages = written);
    return written.catch((error: unknown) => {
      unlessMoved(error);
      this.#acks.push(...acks);
      return this.#saveInTurn();
    });
  }

  /** Writes to another node take turns, and none follows a write that has failed. */
  #saveInTurn(): Promise<void> {
    return (this.#nextWrite ??= Promise.all([this.#writing, this.#writeWithMessages]).then(() => {
      this.#nextWrite = undefined;
      const written = this.#store!.store(this.#toNote(), this.#acks.splice(0));
      return (this.#writing = written.then(() => void (this.#writing = undefined)));
    }));
  }

  #toNote(): string | undefined {
    const { received, released, unanswered, recordedBelow } = this;
    if (received.size + released.size + unanswered.size + recordedBelow === 0) return undefined;
    const [writer, offsets] = [new ByteWriter(), new OffsetSet()];
    for (const offset of unanswered.values()) offsets.add(offset);
    for (const set of [received, released, offsets]) set.writeTo(writer);
    writer.varint(recordedBelow);
    return writer.view().toString('base64');
  }
}
