import type { ConsumerInfo } from '../../../broker/connections.ts';
import type { ConsumeRequest } from '../../../broker/consuming/consume-request.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Delivery } from '../../../delivery/consumer.ts';
import { EMPTY_TABLE } from '../../../message/field-table.ts';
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
import { Envelope, PublishWriter } from './publish-writer.ts';
import { WaitingPacket, WaitingPackets } from './waiting-packets.ts';

const LAST_ID = 0xffff;
const ENVELOPE = new Envelope();

interface InFlight {
  holder: Holder;
  readonly offset: number;
  readonly qos: number;
}

/** A packet that waits for the client to settle an earlier delivery with the same id. */
interface BlockedPacket {
  readonly packetId: number;
  readonly delivery: InFlight;
  readonly packet: WaitingPacket;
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
  /** The session's `PacketIds.unanswered`, once it has any use for them. */
  #unanswered: Map<number, number> | undefined;
  /** The latest offsets that the client has received at QoS 2, which a queue that has moved may deliver again. */
  #receivedOffsets: OffsetSet | undefined;
  #waiting: WaitingPackets | undefined;
  #blocked: BlockedPacket | undefined;
  #isFlushDue = false;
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
    else this.#settleSent(type, packetId, reason);
    this.#unblock(packetId);
    if (!hadRoom && this.#hasCredit()) this.wake();
  }

  /** Gives back what the client has not acknowledged. The result settles when the session's queue has heard of that. */
  release(saved: Promise<unknown> | undefined): Promise<unknown> | undefined {
    const handle = this.#consumers.get(undefined)?.handle;
    this.#releaseGrant();
    for (const consumer of this.#consumers.values()) consumer.cancel();
    for (const { holder, offset } of [
      ...this.#inFlight.values(),
      ...(this.#blocked ? [this.#blocked.delivery] : []),
    ])
      holder.handle!.requeue(offset, false);
    this.#inFlight.clear();
    this.#waiting = this.#blocked = undefined;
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
    return used < this.#client.terms.receiveMaximum && this.#blocked === undefined && !this.#waiting?.isFull;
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
    const isHalfSent = share === undefined && this.#unanswered?.get(ownId) === offset;
    if (!address(ENVELOPE, message, this.#client.session, share)) {
      // A client that has had the first half of a QoS 2 exchange keeps the id until it gets the second half.
      if (isHalfSent) this.#abandon(holder, ownId, offset);
      else holder.handle!.ack(offset);
      return;
    }
    // A client recognizes a resend only at QoS 2, whatever its subscription has become since.
    if (isHalfSent) ENVELOPE.qos = 2;
    const { qos } = ENVELOPE;
    const packetId = (ENVELOPE.packetId = qos === 0 ? 0 : share === undefined ? ownId : this.#nextSharedId());
    if ((this.#unanswered?.get(packetId) ?? offset) !== offset) this.#releaseStale(packetId);
    const isBlocked = qos > 0 && this.#isInUse(packetId);
    const mustWait = isBlocked || this.#mustStoreId(qos, offset) || this.#waiting?.isEmpty === false;
    const packet = mustWait ? new WaitingPacket() : undefined;
    ENVELOPE.isDuplicate = redelivered && qos > 0 && share === undefined;
    this.#outbox.needsLease = true;
    if (!this.#writer.write(packet ?? this.#outbox, message, ENVELOPE, time))
      return this.#dropTooLarge(holder, offset);
    if (isBlocked)
      return void (this.#blocked = { packetId, delivery: { holder, offset, qos }, packet: packet! });
    if (qos === 0) holder.handle!.ack(offset);
    else this.#inFlight.set(packetId, { holder, offset, qos });
    if (packet !== undefined) this.#sendInTurn(packet, qos, offset);
  }

  /**
   * A client keeps the id of a QoS 2 message until its PUBREL, so the id is stored before the message is sent. That also
   * makes the message durable, so no crash can give its offset, and thus its id, to another message.
   */
  #mustStoreId(qos: number, offset: number): boolean {
    return qos === 2 && this.#client.session.isDurable && this.#unanswered?.get(ownIdOf(offset)) !== offset;
  }

  #sendInTurn(packet: WaitingPacket, qos: number, offset: number): void {
    packet.awaitsStorage = this.#mustStoreId(qos, offset);
    (this.#waiting ??= new WaitingPackets(this.#outbox)).add(packet);
    if (!packet.awaitsStorage) return;
    const { acknowledgements, connection } = this.#client;
    this.#unanswered = acknowledgements.packetIds.unanswered;
    acknowledgements.packetIds.noteUnanswered(offset);
    acknowledgements.savePacketIds((isSaved) => {
      if (!isSaved || connection.hasBegunClosing) return;
      const hadRoom = this.#hasCredit();
      packet.awaitsStorage = false;
      this.#waiting?.sendReady();
      if (!hadRoom && this.#hasCredit()) this.wake();
    });
    this.#flushSoon();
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
    if (this.#isFlushDue) return;
    this.#isFlushDue = true;
    queueMicrotask(() => {
      this.#isFlushDue = false;
      if (!this.#client.connection.hasBegunClosing) this.#client.acknowledgements.flush();
    });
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

  #complete(packetId: number): void {
    if (this.#released?.delete(packetId)) this.#client.acknowledgements.savePacketIds();
  }

  #unblock(packetId: number): void {
    if (this.#blocked?.packetId !== packetId || this.#isInUse(packetId)) return;
    const { delivery, packet } = this.#blocked;
    this.#blocked = undefined;
    this.#inFlight.set(packetId, delivery);
    this.#sendInTurn(packet, delivery.qos, delivery.offset);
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
    if (isRefused && this.#unanswered?.delete(packetId)) this.#client.acknowledgements.savePacketIds();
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
