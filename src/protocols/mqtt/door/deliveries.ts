import type { ConsumerInfo } from '../../../broker/connections.ts';
import type { ConsumeRequest } from '../../../broker/consuming/consume-request.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Delivery } from '../../../delivery/consumer.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../../support/collections/offset-set.ts';
import { ClientConsumer, type Holder } from '../../shared/client-consumer.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { Packet, protocolError, Reason } from '../codec/packets.ts';
import { toMqtt } from '../format/convert.ts';
import { RECEIVE_MAXIMUM } from '../limits.ts';
import type { LiveSession } from '../sessions/live-session.ts';
import { OWN_IDS, ownIdOf } from '../sessions/packet-ids.ts';
import { shareQueueName } from '../sessions/queues.ts';
import { checkCanRead } from '../sessions/subscriptions.ts';
import type { ClientContext } from './context.ts';
import { address } from './matching.ts';
import { Envelope, type PacketSink, PublishWriter } from './publish-writer.ts';

const LAST_ID = 0xffff;
const ENVELOPE = new Envelope();

interface InFlight {
  holder: Holder;
  readonly offset: number;
  readonly qos: number;
}

/** A packet that waits for the client to settle an earlier delivery with the same id. */
class WaitingPacket implements PacketSink {
  position = 0;
  readonly packetId: number;
  readonly delivery: InFlight;
  readonly #writer = new ByteWriter();

  constructor(packetId: number, delivery: InFlight) {
    this.packetId = packetId;
    this.delivery = delivery;
  }

  get bytes(): Buffer {
    return this.#writer.buffer.subarray(0, this.position);
  }

  reserve(size: number): Buffer {
    return this.#writer.reserve(size);
  }

  writeRange(bytes: Buffer, start: number, end: number): void {
    this.#writer.length = this.position;
    this.position = this.#writer.bytes(bytes, start, end).length;
  }
}

/** Sends a client the messages of its session's queue and of its shared subscriptions, and takes its acknowledgements. */
export class Deliveries {
  readonly #client: ClientContext;
  readonly #outbox: Outbox;
  readonly #writer: PublishWriter;
  /** By the filter of a shared subscription, or `undefined` for the session's own queue. */
  readonly #consumers = new Map<string | undefined, ClientConsumer>();
  /** By packet id. A QoS 2 delivery moves on to `released` when the client has it. */
  readonly #inFlight = new Map<number, InFlight>();
  /** The session's `PacketIds.released`, once it has any use for them. */
  #released: OffsetSet | undefined;
  /** The session's `PacketIds.unanswered`, if earlier connections left any ids. */
  #unanswered: ReadonlyMap<number, number> | undefined;
  /** The latest offsets that the client has received at QoS 2, which a queue that has moved may deliver again. */
  #receivedOffsets: OffsetSet | undefined;
  #waiting: WaitingPacket | undefined;
  #lastSharedId = LAST_ID;
  readonly #releaseGrant: () => void;

  constructor(client: ClientContext) {
    const { connection, session } = client;
    this.#client = client;
    this.#outbox = connection.transport.outbox;
    this.#writer = new PublishWriter(client.terms);
    this.#releaseGrant = session.access.rights.hold(() => {
      for (const subscription of session.subscriptions) checkCanRead(session.access, subscription);
    }, connection.fail);
  }

  static requestFor({ clientId }: LiveSession): ConsumeRequest {
    return {
      name: clientId,
      prefetch: RECEIVE_MAXIMUM,
      autoAck: false,
      priority: 0,
      exclusive: false,
      isBounded: true,
    };
  }

  get unacked(): number {
    return this.#inFlight.size;
  }

  get consumers(): ConsumerInfo[] {
    return Array.from(this.#consumers.values(), ({ info }) => info);
  }

  resendReleases(): void {
    const { acknowledgements } = this.#client;
    this.#released = acknowledgements.packetIds.released;
    this.#unanswered = acknowledgements.packetIds.unanswered;
    for (const packetId of this.#released) acknowledgements.add(Packet.pubrel, packetId);
    acknowledgements.flush();
  }

  async consumeOwn(queue: Queue): Promise<void> {
    if (this.#client.session.queue !== queue && !queue.hasMoved) this.#noteEnded(queue.description);
    else await this.#consume(queue, undefined);
  }

  /** Consumes from the queues of the session's shared subscriptions, and from no others. */
  async followShares(): Promise<void> {
    const { session } = this.#client;
    for (const [share, consumer] of this.#consumers) {
      if (share === undefined || session.find(share) !== undefined) continue;
      consumer.cancel();
      this.#consumers.delete(share);
    }
    for (const { isShared, filter } of session.subscriptions)
      if (isShared && !this.#consumers.has(filter))
        await this.#consume(session.access.queue(shareQueueName(filter), 'read'), filter);
  }

  wake(): void {
    for (const consumer of this.#consumers.values()) consumer.handle?.wake();
  }

  /** Handles a PUBACK, PUBREC or PUBCOMP. An id that is not in use may be from the session's last connection. */
  settle(type: number, packetId: number, reason: number): void {
    const hadRoom = this.#hasCredit();
    if (type === Packet.pubcomp) this.#complete(packetId);
    else {
      this.#settleSent(type, packetId, reason);
      this.#sendWaiting(packetId);
    }
    if (!hadRoom && this.#hasCredit()) this.wake();
  }

  /** Call this as the connection ends, before the packet ids are saved for the last time. */
  noteUnanswered(): void {
    const { acknowledgements, session } = this.#client;
    if (!session.isDurable || session.queue === undefined) return;
    for (const { offset, qos } of this.#inFlight.values()) {
      if (qos !== 2) continue;
      acknowledgements.packetIds.noteUnanswered(offset);
      acknowledgements.savePacketIds();
    }
  }

  /** Gives back what the client has not acknowledged. The result settles when the session's queue has heard of that. */
  release(saved: Promise<unknown> | undefined): Promise<unknown> | undefined {
    const handle = this.#consumers.get(undefined)?.handle;
    this.#releaseGrant();
    for (const consumer of this.#consumers.values()) consumer.cancel();
    for (const { holder, offset } of [
      ...this.#inFlight.values(),
      ...(this.#waiting ? [this.#waiting.delivery] : []),
    ])
      holder.handle!.requeue(offset, false);
    this.#inFlight.clear();
    this.#waiting = undefined;
    if (handle === undefined || this.#client.session.queue?.isHere !== false) return saved;
    return Promise.resolve(saved).then(() => handle.store.synced());
  }

  async #consume(queue: Queue, share: string | undefined): Promise<void> {
    const { session, connection } = this.#client;
    if (connection.hasBegunClosing) return;
    const consumer: ClientConsumer = new ClientConsumer(
      session.access,
      queue,
      Deliveries.requestFor(session),
      EMPTY_TABLE,
      {
        channel: 0,
        unacked: {
          offsetsHeldBy: (isChosen) =>
            [...this.#inFlight.values()].filter(({ holder }) => isChosen(holder)).map(({ offset }) => offset),
        },
        hasRoom: () => this.#hasCredit() && this.#outbox.hasRoom(),
        sharedRoom: () => Infinity,
        send: (holder, delivery) => this.#send(holder, delivery, share),
        ended: (error) => {
          // The last member's own UNSUBSCRIBE deletes a group's queue.
          if (share !== undefined && session.find(share) === undefined) return;
          if (error === undefined) this.#noteEnded(queue.description);
          else connection.fail(error);
        },
      },
    );
    await consumer.attach();
    if (connection.hasBegunClosing) return consumer.cancel();
    this.#consumers.set(share, consumer);
    consumer.begin();
  }

  /** MQTT cannot tell a client that it has lost a subscription. A client that connects again finds no session. */
  #noteEnded(queue: string): void {
    this.#client.connection.close(`${queue} is deleted`);
  }

  #hasCredit(): boolean {
    const used = this.#inFlight.size + (this.#released?.size ?? 0);
    return used < this.#client.terms.receiveMaximum && this.#waiting === undefined;
  }

  #isInUse(packetId: number): boolean {
    return this.#inFlight.has(packetId) || this.#released?.has(packetId) === true;
  }

  #send(
    holder: Holder,
    { message: stored, offset, redelivered, time }: Delivery,
    share: string | undefined,
  ): void {
    const ownId = ownIdOf(offset);
    if (share === undefined && redelivered && this.#wasSent(holder, ownId, offset)) return;
    const message = toMqtt(stored);
    if (!address(ENVELOPE, message, this.#client.session, share)) {
      // A client that has had the first half of a QoS 2 exchange keeps the id until it gets the second half.
      if (share === undefined && redelivered && message.qos === 2) this.#abandon(holder, ownId, offset);
      else holder.handle!.ack(offset);
      return;
    }
    const { qos } = ENVELOPE;
    const packetId = (ENVELOPE.packetId = qos === 0 ? 0 : share === undefined ? ownId : this.#nextSharedId());
    if ((this.#unanswered?.get(packetId) ?? offset) !== offset) this.#releaseStale(packetId);
    const waiting =
      qos > 0 && this.#isInUse(packetId) ? new WaitingPacket(packetId, { holder, offset, qos }) : undefined;
    ENVELOPE.isDuplicate = redelivered && qos > 0 && share === undefined;
    this.#outbox.needsLease = true;
    if (!this.#writer.write(waiting ?? this.#outbox, message, ENVELOPE, time))
      this.#dropTooLarge(holder, offset);
    else if (qos === 0) holder.handle!.ack(offset);
    else if (waiting !== undefined) this.#waiting = waiting;
    else this.#inFlight.set(packetId, { holder, offset, qos });
  }

  /** For a redelivery after the session's queue has moved, which must not reach the same connection twice. */
  #wasSent(holder: Holder, packetId: number, offset: number): boolean {
    const sent = this.#inFlight.get(packetId);
    if (sent?.offset === offset) sent.holder = holder;
    else if (this.#receivedOffsets?.has(offset)) holder.handle!.ack(offset);
    else return false;
    return true;
  }

  /** Ends the exchange of a message that is no longer for the client, which may or may not have had it. */
  #abandon(holder: Holder, packetId: number, offset: number): void {
    if (this.#isInUse(packetId)) return holder.handle!.ack(offset);
    this.#release(holder, packetId, offset);
    this.#flushSoon();
  }

  /** The id's last message left the queue unanswered. A client that still holds the id would take the next for a duplicate. */
  #releaseStale(packetId: number): void {
    if (this.#isInUse(packetId)) return;
    const { acknowledgements } = this.#client;
    acknowledgements.packetIds.release(packetId);
    acknowledgements.savePacketIds();
    acknowledgements.add(Packet.pubrel, packetId);
    this.#flushSoon();
  }

  #flushSoon(): void {
    queueMicrotask(() => this.#client.connection.hasBegunClosing || this.#client.acknowledgements.flush());
  }

  /** As the specification requires. A rejected message is counted, and goes to the queue's dead-letter exchange if any. */
  #dropTooLarge(holder: Holder, offset: number): void {
    holder.handle!.reject(offset);
  }

  #nextSharedId(): number {
    do this.#lastSharedId = this.#lastSharedId === LAST_ID ? OWN_IDS + 1 : this.#lastSharedId + 1;
    while (this.#inFlight.has(this.#lastSharedId));
    return this.#lastSharedId;
  }

  /** The id is used again only once it is forgotten for good, or after a crash its PUBREL would release the next message. */
  #complete(packetId: number): void {
    if (!this.#released?.delete(packetId)) return;
    const { acknowledgements } = this.#client;
    if (this.#waiting?.packetId !== packetId) return acknowledgements.savePacketIds();
    acknowledgements.savePacketIds((isSaved) => isSaved && this.#sendWaiting(packetId));
  }

  #sendWaiting(packetId: number): void {
    if (this.#waiting?.packetId !== packetId || this.#isInUse(packetId)) return;
    const { delivery, bytes } = this.#waiting;
    this.#waiting = undefined;
    this.#inFlight.set(packetId, delivery);
    this.#outbox.needsLease = true;
    this.#outbox.write(bytes);
    this.wake();
  }

  #settleSent(type: number, packetId: number, reason: number): void {
    const sent = this.#inFlight.get(packetId);
    const isRefused = reason >= Reason.unspecifiedError;
    if (sent === undefined) {
      if (type !== Packet.pubrec || isRefused) return;
      const { acknowledgements, session } = this.#client;
      if (this.#released?.has(packetId)) acknowledgements.add(Packet.pubrel, packetId);
      // The last connection's message may be yet to be resent, and after a PUBREL the client would take it for a new one.
      else if (!session.isDurable) acknowledgements.add(Packet.pubrel, packetId, Reason.packetIdNotFound);
      return;
    }
    if ((type === Packet.pubrec) !== (sent.qos === 2))
      throw protocolError(`the acknowledgement of packet ${packetId} is not that of QoS ${sent.qos}`);
    this.#inFlight.delete(packetId);
    if (isRefused) sent.holder.handle!.reject(sent.offset);
    else if (type === Packet.puback) sent.holder.handle!.ack(sent.offset);
    else this.#release(sent.holder, packetId, sent.offset);
  }

  /** The PUBREL waits until the message is gone from the queue for good, and the id is stored in its place. */
  #release(holder: Holder, packetId: number, offset: number): void {
    const { acknowledgements } = this.#client;
    const offsets = (this.#receivedOffsets ??= new OffsetSet());
    offsets.add(offset);
    if (packetId === OWN_IDS) offsets.deleteRange(0, offset - OWN_IDS);
    this.#released = acknowledgements.packetIds.released;
    acknowledgements.packetIds.release(packetId, offset);
    // Without the stored id no PUBREL would ever follow, and a client may keep a message from its user until then.
    acknowledgements.savePacketIds((isSaved) =>
      isSaved ? holder.handle!.ack(offset) : holder.handle!.requeue(offset, false),
    );
    acknowledgements.add(Packet.pubrel, packetId);
  }
}
