import { Receipt } from '../../../storage/log/destination.ts';
import { putU16 } from '../../../support/bytes/bytes.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import { Packet, Reason, Version } from '../codec/packets.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import type { PacketIds } from '../sessions/packet-ids.ts';

const LARGEST_SIZE = 5;

// A batch has one small integer for each packet: the high half of its type, its reason and its packet id.
const pack = (type: number, reason: number, packetId: number): number =>
  ((type >> 4) << 24) | (reason << 16) | packetId;
const typeOf = (packed: number): number =>
  packed >> 24 === Packet.pubrel >> 4 ? Packet.pubrel : (packed >> 24) << 4;
const reasonOf = (packed: number): number => (packed >> 16) & 0xff;
const packetIdOf = (packed: number): number => packed & 0xffff;

/** Sends PUBACK, PUBREC, PUBREL and PUBCOMP in order, each once the messages and packet ids that it promises are durable. */
export class Acknowledgements {
  /** Its mark is the number of the next acknowledgement, by which a queue refuses a message. */
  readonly receipt = new Receipt(true);
  unsent = 0;
  readonly #connection: ClientConnection;
  readonly #version: Version;
  readonly #session: LiveSession;
  readonly #confirms: ConfirmQueue;
  readonly #openPacketIds: () => PacketIds;
  #packetIds: PacketIds | undefined;
  /** The ids of QoS 2 messages that have been routed, and are not known to be stored yet. */
  #routed: Set<number> | undefined;
  #batch: number[] = [];
  #hasChangedIds = false;
  #afterSave: ((isSaved: boolean) => void)[] | undefined;
  #saved: Promise<unknown> | undefined;

  constructor(
    connection: ClientConnection,
    version: Version,
    session: LiveSession,
    openPacketIds: () => PacketIds,
  ) {
    this.#connection = connection;
    this.#version = version;
    this.#session = session;
    this.#confirms = new ConfirmQueue(connection.transport.outbox, connection.fail);
    this.#openPacketIds = openPacketIds;
  }

  get packetIds(): PacketIds {
    return (this.#packetIds ??= this.#openPacketIds());
  }

  /** How many of the client's QoS 2 messages it has not released. */
  get unreleased(): number {
    return this.packetIds.received.size + (this.#routed?.size ?? 0);
  }

  /** Whether a QoS 2 message with this id has been routed already. */
  isDuplicate(packetId: number): boolean {
    return this.#routed?.has(packetId) === true || this.packetIds.received.has(packetId);
  }

  add(type: number, packetId: number, reason: number = Reason.success): void {
    this.#batch.push(pack(type, reason, packetId));
    this.receipt.mark++;
    this.unsent++;
  }

  /** For a QoS 2 message that has just been routed with the receipt. */
  noteRouted(packetId: number, reason: number): void {
    (this.#routed ??= new Set()).add(packetId);
    this.#hasChangedIds = true;
    this.add(Packet.pubrec, packetId, reason);
  }

  /**
   * Answers the client's PUBREL. The id must be forgotten for good first, or its next use could pass for a duplicate. An
   * unknown id is answered as a success: its PUBCOMP was lost, and a client that heard of a failure would publish again.
   */
  completeRelease(packetId: number): void {
    this.#routed?.delete(packetId);
    this.packetIds.received.delete(packetId);
    this.#hasChangedIds = true;
    this.add(Packet.pubcomp, packetId);
  }

  /** The packet ids are saved with this batch, and `then` is called when that has succeeded or failed. */
  savePacketIds(then?: (isSaved: boolean) => void): void {
    this.#hasChangedIds = true;
    if (then !== undefined) (this.#afterSave ??= []).push(then);
  }

  /** Call this in the turn of the batch's messages. */
  flush(): void {
    const batch = this.#batch;
    if (batch.length === 0 && !this.#hasChangedIds) return;
    const firstMark = this.receipt.mark - batch.length;
    const durable = this.#hasChangedIds ? this.#save(batch, firstMark) : this.receipt.take();
    this.#batch = [];
    this.#confirms.add({ take: () => durable }, () => this.#send(batch, firstMark));
  }

  /** Sends nothing more. The result settles when the packet ids have been saved. */
  close(): Promise<unknown> | undefined {
    this.flush();
    this.#confirms.clear();
    return this.#saved;
  }

  /**
   * An id is saved in the same turn as its message if both go to one journal. Otherwise the id waits for the message, so
   * that a crash can repeat the message but not lose it.
   */
  #save(batch: number[], firstMark: number): Promise<unknown> | undefined {
    const { packetIds, receipt } = this;
    const afterSave = this.#afterSave;
    const save = (isWithMessages: boolean): Promise<void> | undefined => {
      this.#noteRefusals(batch, firstMark);
      for (const packed of batch) {
        const isNew = typeOf(packed) === Packet.pubrec && this.#routed?.delete(packetIdOf(packed));
        if (isNew && reasonOf(packed) < Reason.unspecifiedError) packetIds.received.add(packetIdOf(packed));
      }
      return packetIds.save(isWithMessages);
    };
    this.#hasChangedIds = false;
    this.#afterSave = undefined;
    const ownLog = packetIds.savesAtOnce ? this.#session.queue!.handle : undefined;
    const stored = receipt.take(ownLog);
    const saved =
      stored === undefined
        ? save(batch.some((packed) => typeOf(packed) <= Packet.pubrec))
        : Promise.all([stored, ownLog?.store.synced()]).then(() => save(false));
    const finish = (isSaved: boolean): void => afterSave?.forEach((then) => then(isSaved));
    if (saved === undefined) finish(true);
    const done = saved?.then(
      () => finish(true),
      (error: unknown) => {
        finish(false);
        throw error;
      },
    );
    if (done !== undefined) this.#saved = Promise.allSettled([this.#saved, done]).then(() => {});
    return done;
  }

  #noteRefusals(batch: number[], firstMark: number): void {
    for (let index = 0; index < batch.length && this.receipt.hasRefusals; index++) {
      if (this.receipt.wasRefused(firstMark + index))
        batch[index] = pack(typeOf(batch[index]), Reason.quotaExceeded, packetIdOf(batch[index]));
    }
  }

  /** Before version 5 there are no reasons, so a refused message is not acknowledged at all. */
  #send(batch: number[], firstMark: number): void {
    const { outbox } = this.#connection.transport;
    const hasReasons = this.#version === Version.v5;
    const out = outbox.reserve(LARGEST_SIZE * batch.length);
    let [at, confirms] = [outbox.position, 0];
    this.#noteRefusals(batch, firstMark);
    for (const packed of batch) {
      const type = typeOf(packed);
      const reason = reasonOf(packed);
      if (type <= Packet.pubrec && reason < Reason.unspecifiedError) confirms++;
      else if (type <= Packet.pubrec && !hasReasons) continue;
      const hasReason = hasReasons && reason !== Reason.success;
      out[at] = type;
      out[at + 1] = hasReason ? 3 : 2;
      at = putU16(out, at + 2, packetIdOf(packed));
      if (hasReason) out[at++] = reason;
    }
    outbox.position = at;
    this.unsent -= batch.length;
    this.#session.access.publisher.intake.confirm += confirms;
  }
}
