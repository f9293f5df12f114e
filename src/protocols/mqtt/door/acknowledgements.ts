import { ExactlyOnceReceipt } from '../../../broker/publishing/exactly-once-receipt.ts';
import { putU16 } from '../../../support/bytes/bytes.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import { Packet, Reason, Version } from '../codec/packets.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import type { PacketIds } from '../sessions/packet-ids.ts';
import { Stamper } from '../sessions/stamper.ts';

const LARGEST_SIZE = 5;
/** In place of a reason that is not known yet: that of the last PUBREC with the same packet id. */
const AS_BEFORE = 0xff;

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
  readonly receipt = new ExactlyOnceReceipt();
  unsent = 0;
  readonly #connection: ClientConnection;
  readonly #version: Version;
  readonly #session: LiveSession;
  readonly #confirms: ConfirmQueue;
  readonly #openPacketIds: () => PacketIds;
  #packetIds: PacketIds | undefined;
  #stamper: Stamper | undefined;
  /** The QoS 2 messages that have been routed, and are not known to be stored yet: by id, any stamp's sequence number. */
  #routed: Map<number, number | undefined> | undefined;
  /** The ids whose last PUBREC was a refusal. */
  #refused: Set<number> | undefined;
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

  /** If a QoS 2 message with this id has been routed already, gives the same answer again and returns true. */
  answerIfDuplicate(packetId: number): boolean {
    if (this.packetIds.received.has(packetId)) this.add(Packet.pubrec, packetId);
    else if (this.#routed?.has(packetId)) this.add(Packet.pubrec, packetId, AS_BEFORE);
    else return false;
    return true;
  }

  add(type: number, packetId: number, reason: number = Reason.success): void {
    this.#batch.push(pack(type, reason, packetId));
    this.receipt.mark++;
    this.unsent++;
  }

  /** `route` routes a new QoS 2 message with the receipt, and gives the reason for its PUBREC. */
  receive(packetId: number, route: () => number): void {
    const stamp = this.#openStamper()?.stamp(packetId);
    this.receipt.expectExactlyOnce(stamp);
    const reason = route();
    (this.#routed ??= new Map()).set(packetId, stamp?.sequence);
    this.#hasChangedIds = true;
    this.add(Packet.pubrec, packetId, reason);
  }

  /**
   * Answers the client's PUBREL. The id must be forgotten for good first, or its next use could pass for a duplicate. An
   * unknown id is answered as a success: its PUBCOMP was lost, and a client that heard of a failure would publish again.
   */
  completeRelease(packetId: number): void {
    this.forget(packetId);
    this.add(Packet.pubcomp, packetId);
  }

  /** The next answer frees the id, so the next QoS 2 message with that id is a new message. */
  forget(packetId: number): void {
    this.#routed?.delete(packetId);
    this.packetIds.received.delete(packetId);
    this.#openStamper()?.noteUsed(packetId);
    this.#hasChangedIds = true;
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
    this.receipt.saveStamps();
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
    let recordedBelow = 0;
    const save = (isWithMessages: boolean): Promise<void> | undefined => {
      this.#noteRefusals(batch, firstMark);
      for (const packed of batch) {
        if (typeOf(packed) !== Packet.pubrec || reasonOf(packed) === AS_BEFORE) continue;
        const isNew = this.#routed?.delete(packetIdOf(packed));
        if (isNew && reasonOf(packed) < Reason.unspecifiedError) packetIds.received.add(packetIdOf(packed));
      }
      if (this.#stamper !== undefined)
        recordedBelow = packetIds.recordedBelow = this.#routed?.values().next().value ?? this.#stamper.next;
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
    const finish = (isSaved: boolean): void => {
      const stamper = isSaved ? this.#stamper : undefined;
      if (stamper !== undefined) stamper.recordedBelow = Math.max(stamper.recordedBelow, recordedBelow);
      for (const then of afterSave ?? []) then(isSaved);
    };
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

  /** On a single broker a message and its packet id are stored in one turn, and need no stamp. */
  #openStamper(): Stamper | undefined {
    const { isDurable, queue } = this.#session;
    const address = isDurable && this.#connection.broker.cluster.isShared ? queue?.address : undefined;
    if (address === undefined) return undefined;
    return (this.#stamper ??= new Stamper(
      `mqtt ${address.journal} ${address.id}`,
      this.packetIds.recordedBelow,
      this.#connection.broker.clock.now(),
    ));
  }

  #noteRefusals(batch: number[], firstMark: number): void {
    for (let index = 0; index < batch.length && this.receipt.hasRefusals; index++) {
      if (this.receipt.wasRefused(firstMark + index))
        batch[index] = pack(typeOf(batch[index]), Reason.quotaExceeded, packetIdOf(batch[index]));
    }
  }

  /** Call this for each PUBREC, in the order of sending. */
  #reasonOfPubrec(packed: number): number {
    const [packetId, reason] = [packetIdOf(packed), reasonOf(packed)];
    if (reason === AS_BEFORE) return this.#refused?.has(packetId) ? Reason.quotaExceeded : Reason.success;
    if (reason === Reason.quotaExceeded) (this.#refused ??= new Set()).add(packetId);
    else this.#refused?.delete(packetId);
    return reason;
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
      const reason = type === Packet.pubrec ? this.#reasonOfPubrec(packed) : reasonOf(packed);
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
