// The state of QoS 2. A durable session keeps it in a note on its queue's log.
import type { Queue } from '../../../broker/queues/queue.ts';
import { ByteReader } from '../../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';

/** A log never forgets a note whose name begins with U+0001. */
const NOTE = '\x01mqtt packet ids';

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
  for (const offset of acks) queue.subscriptions[0].skip(offset);
  log.setNoteLater(NOTE, note);
  await log.store.synced();
}

/** Where a durable session's packet ids go. */
export interface PacketIdStore {
  /** If so, `store` has written by the time that it returns. */
  readonly isHere: boolean;
  store(note: string | undefined, acks: readonly number[]): Promise<void>;
}

/** The packet ids of one session's QoS 2 messages that are half way through their exchange. */
export class PacketIds {
  /** The client's messages that are stored, and that the client has not released. A resend of one of these is a duplicate. */
  readonly received: OffsetSet;
  /** The deliveries that the client has received and not completed. A resumed session is sent their PUBREL again. */
  readonly released: OffsetSet;
  readonly #store: PacketIdStore | undefined;
  #acks: number[] = [];
  #writing: Promise<void> | undefined;
  #nextWrite: Promise<void> | undefined;

  /** Without `store` the ids end with the connection. */
  constructor(store: PacketIdStore | undefined, note?: string) {
    const reader = note === undefined ? undefined : new ByteReader(Buffer.from(note, 'base64'));
    this.received = reader ? OffsetSet.readFrom(reader) : new OffsetSet();
    this.released = reader ? OffsetSet.readFrom(reader) : new OffsetSet();
    this.#store = store;
  }

  /** Whether `save` would write in this turn. */
  get savesAtOnce(): boolean {
    return this.#store?.isHere === true && (this.#writing ?? this.#nextWrite) === undefined;
  }

  /** The client has the message at `offset`, which must never be sent again. */
  release(packetId: number, offset: number): void {
    this.released.add(packetId);
    if (this.#store !== undefined) this.#acks.push(offset);
  }

  /** Resolves when the ids as they are now, or later ones, are durable. Writes to another node take turns. */
  save(): Promise<void> | undefined {
    if (this.#store === undefined) return undefined;
    if (this.savesAtOnce) return this.#write();
    return (this.#nextWrite ??= Promise.resolve(this.#writing).then(() => {
      this.#nextWrite = undefined;
      return (this.#writing = this.#write().then(() => void (this.#writing = undefined)));
    }));
  }

  #write(): Promise<void> {
    const writer = new ByteWriter();
    this.received.writeTo(writer);
    this.released.writeTo(writer);
    const isEmpty = this.received.size + this.released.size === 0;
    return this.#store!.store(isEmpty ? undefined : writer.view().toString('base64'), this.#acks.splice(0));
  }
}
