import type { ChannelInfo } from '../../../broker/connections.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import { Receipt } from '../../../storage/log/destination.ts';
import { Wakeup } from '../../../support/clock.ts';
import { type ClientConsumer, type Holder, LAPSED, TIMEOUT_GRAIN_MS } from '../../shared/client-consumer.ts';
import { ConfirmQueue } from '../../shared/confirm-queue.ts';
import { Unacked } from '../../shared/unacked.ts';
import { Descriptor } from '../codec/descriptors.ts';
import { encodeFrame, type FrameReader } from '../codec/frames.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { DispositionField, type Fields, FlowField, required, TransferField } from '../codec/performatives.ts';
import { distance, unwrapped } from '../codec/serial.ts';
import { OPEN_WINDOW, TransferWriter } from '../codec/transfer-writer.ts';
import { MANAGEMENT_ADDRESS } from '../format/addresses.ts';
import { ConsumingLink } from './consuming-link.ts';
import type { ConnectionContext, SessionContext } from './context.ts';
import { Amqp10Error } from './errors.ts';
import { IncomingLink } from './incoming-link.ts';
import type { Link } from './link.ts';
import { ReplyLink, RequestLink } from './management-links.ts';
import { ACCEPT, type Settle, settlementOf } from './outcomes.ts';
import { PublishingLink } from './publishing-link.ts';

export const HANDLE_MAX = 4095;
const ABSENT = -1;

/** Reads one session's frames, and passes each to its link. The broker's end has the same channel as the client's. */
export class LinkSession implements SessionContext {
  /** `ending` while the session waits for the client to answer the broker's end. */
  state: 'open' | 'ending' | 'ended' = 'open';
  readonly context: ConnectionContext;
  readonly writer: TransferWriter;
  readonly number: number;
  readonly unsettled = new Unacked<Holder>();
  readonly #links = new Map<number, Link>();
  readonly #timeouts: Wakeup;
  /** The broker's settlements that wait until their acks are durable. */
  readonly #settlements: ConfirmQueue;
  /** The link of the latest transfer, which the next transfer is usually for too. */
  #current: IncomingLink | undefined;
  #wakings = 0;

  constructor(context: ConnectionContext, channel: number, begin: Fields<'begin'>) {
    const { broker, transport } = context.connection;
    this.context = context;
    this.number = channel + 1;
    this.writer = new TransferWriter(transport.outbox, channel, context.maxFrameSize);
    this.writer.nextIncomingId = required(begin.nextOutgoingId, 'next-outgoing-id');
    this.writer.setWindow(required(begin.incomingWindow, 'incoming-window'), 0);
    this.#timeouts = new Wakeup(broker.clock, () => this.#lapseOverdue());
    this.#settlements = new ConfirmQueue(transport.outbox, (error) => this.fail(error));
  }

  get hasPublishers(): boolean {
    return this.#attached(PublishingLink).length > 0;
  }

  answerBegin(): void {
    if (this.state !== 'open') return;
    this.writer.frame('begin', {
      remoteChannel: this.writer.channel,
      nextOutgoingId: 0,
      incomingWindow: OPEN_WINDOW,
      outgoingWindow: OPEN_WINDOW,
      handleMax: HANDLE_MAX,
    });
  }

  /** The link of a transfer, unless the transfer is a request of management or will be ignored. */
  publisherOf({ fields }: FrameReader): PublishingLink | undefined {
    const link = this.#links.get(fields.uint(TransferField.handle, ABSENT));
    return link instanceof PublishingLink && link.state === 'attached' ? link : undefined;
  }

  takeFrame(frame: FrameReader): void {
    const { kind } = frame;
    if (kind === Descriptor.end) return this.#takeEnd();
    if (this.state !== 'open') return;
    try {
      if (kind === Descriptor.transfer) this.#takeTransfer(frame);
      else if (kind === Descriptor.disposition) this.#takeDisposition(frame.fields);
      else if (kind === Descriptor.flow) this.#takeFlow(frame.fields);
      else if (kind === Descriptor.attach) this.#takeAttach(frame.decode('attach'));
      else if (kind === Descriptor.detach) this.#takeDetach(frame.decode('detach'));
      else throw new Amqp10Error('illegal-state', `unexpected performative 0x${kind.toString(16)}`);
    } catch (error) {
      this.fail(error);
    }
  }

  /** One link may fill the window or the socket again, so the links take turns at being woken first. */
  wake(): void {
    if (this.state !== 'open') return;
    this.writer.resume();
    const links = [...this.#links.values()];
    const first = this.#wakings++;
    for (let turn = 0; turn < links.length; turn++) links[(first + turn) % links.length].wake();
  }

  watchTimeout(at: number): void {
    this.#timeouts.at(at);
  }

  fail(cause: unknown): void {
    const { connection, host } = this.context;
    const error = Amqp10Error.from(cause);
    if (error.scope === 'connection') return connection.fail(cause);
    if (this.state !== 'open') return;
    host.events.recordRefusal(requestOperation('session'), cause);
    connection.logger.info({ channel: this.writer.channel, reply: error.message }, 'ending a session');
    this.release(!error.isBrokersFault);
    this.state = 'ending';
    this.writer.frame('end', { error: error.toValue() });
  }

  release(isFailure: boolean): void {
    this.state = 'ended';
    this.#timeouts.stop();
    this.#settlements.clear();
    for (const link of this.#links.values()) {
      link.release(isFailure);
      link.silence();
    }
    this.#links.clear();
    this.#current = undefined;
  }

  describeLinks(): object {
    return {
      channel_number: this.writer.channel,
      handle_max: HANDLE_MAX,
      ...this.writer.describe(),
      outgoing_unsettled_deliveries: this.unsettled.size,
      incoming_links: this.#attached(PublishingLink).map((link) => link.describe()),
      outgoing_links: this.#attached(ConsumingLink).map((link) => link.describe()),
    };
  }

  describe(): ChannelInfo {
    const publishers = this.#attached(PublishingLink);
    return {
      number: this.number,
      isConfirming: publishers.length > 0,
      isTransactional: false,
      prefetch: 0,
      sharedPrefetch: 0,
      unacked: this.unsettled.size,
      unconfirmed: publishers.reduce((sum, { confirms }) => sum + confirms.unconfirmed, 0),
      uncommitted: 0,
      hasPublished: publishers.length > 0,
      consumers: this.#attached(ConsumingLink).flatMap(({ consumer }) => consumer?.info ?? []),
    };
  }

  #takeTransfer(frame: FrameReader): void {
    const handle = frame.fields.uint(TransferField.handle, ABSENT);
    this.writer.nextIncomingId++;
    const link = this.#current?.handle === handle ? this.#current : this.#incomingLinkAt(handle);
    // A client may go on sending until it has seen the broker's detach.
    if (link.state !== 'attached') return;
    try {
      link.transfers.take(frame);
    } catch (error) {
      link.fail(error);
    }
  }

  #takeDisposition(fields: ListReader): void {
    // The broker settles a publisher's messages first, so the publisher's own dispositions say nothing.
    const settle = fields.boolean(DispositionField.isReceiver) ? settlementOf(fields) : undefined;
    if (settle === undefined) return;
    const first = fields.uint(DispositionField.first, ABSENT);
    const last = fields.uint(DispositionField.last, first);
    if (first === ABSENT) required(undefined, 'first');
    const span = distance(first, last);
    if (span < 0)
      throw new Amqp10Error('invalid-field', `a disposition's last, ${last}, is before its first, ${first}`, {
        scope: 'session',
      });
    const from = unwrapped(first, this.writer.nextDeliveryId);
    if (fields.boolean(DispositionField.settled)) return this.unsettled.takeRange(from, from + span, settle);
    const state = fields.value(DispositionField.state);
    const answer = { isReceiver: false, first, last, settled: true, state };
    this.#settleFirst(from, from + span, settle, encodeFrame(this.writer.channel, 'disposition', answer));
  }

  /** A receiver that settles second forgets an accepted message at the broker's answer, so the ack must be durable by then. */
  #settleFirst(from: number, to: number, settle: Settle, answer: Buffer): void {
    const receipt = new Receipt();
    let hasAcks = false;
    this.unsettled.takeRange(from, to, (holder, offset) => {
      settle(holder, offset);
      if (settle !== ACCEPT || holder.handle === undefined) return;
      receipt.add(holder.handle.store);
      hasAcks = true;
    });
    const send = (): void => this.writer.outbox.write(answer);
    if (hasAcks) this.#settlements.add(receipt, send);
    else send();
  }

  #takeFlow(fields: ListReader): void {
    const { writer } = this;
    const hadRoom = writer.hasRoom();
    writer.setWindow(fields.uint(FlowField.incomingWindow, 0), fields.uint(FlowField.nextIncomingId, 0));
    if (fields.has(FlowField.handle)) {
      const link = this.#linkAt(fields.uint(FlowField.handle, ABSENT));
      if (link.state === 'attached') link.takeFlow(fields);
    } else if (fields.boolean(FlowField.echo)) writer.flow();
    if (!hadRoom) this.wake();
  }

  #takeAttach(request: Fields<'attach'>): void {
    const link = this.#createLink(request);
    if (link.handle > HANDLE_MAX)
      throw new Amqp10Error(
        'connection:framing-error',
        `handle ${link.handle} is above the limit of ${HANDLE_MAX}`,
      );
    if (this.#links.has(link.handle))
      throw new Amqp10Error(
        'session:handle-in-use',
        `handle ${link.handle} is already associated with a link`,
      );
    this.#links.set(link.handle, link);
    this.context.connection.waitFor(link.attach());
  }

  #createLink(request: Fields<'attach'>): Link {
    const { isReceiver, source, target, name } = request;
    const isManagement = (isReceiver ? source : target)?.asItems()?.at(0)?.asText() === MANAGEMENT_ADDRESS;
    if (isReceiver) return new (isManagement ? ReplyLink : ConsumingLink)(this, request);
    if (!isManagement) return new PublishingLink(this, request);
    return new RequestLink(this, request, () => this.#attached(ReplyLink).find((link) => link.name === name));
  }

  #takeDetach(detach: Fields<'detach'>): void {
    const link = this.#linkAt(required(detach.handle, 'handle'));
    this.#links.delete(link.handle);
    this.#current = undefined;
    link.takeDetach(detach);
  }

  #takeEnd(): void {
    if (this.state === 'open') this.writer.frame('end');
    this.release(true);
  }

  #linkAt(handle: number): Link {
    const link = this.#links.get(handle);
    if (link === undefined)
      throw new Amqp10Error('session:unattached-handle', `no link has the handle ${handle}`);
    return link;
  }

  #incomingLinkAt(handle: number): IncomingLink {
    const link = this.#linkAt(handle);
    if (link instanceof IncomingLink) return (this.#current = link);
    throw new Amqp10Error('illegal-state', `a transfer came from the receiver of link '${link.name}'`);
  }

  #attached<Kind extends Link>(kind: new (...all: never[]) => Kind): Kind[] {
    return [...this.#links.values()].filter(
      (link): link is Kind => link instanceof kind && link.state === 'attached',
    );
  }

  /** A message that has been held for too long goes back without counting as failed, and its link is detached. */
  #lapseOverdue(): void {
    const now = this.context.connection.broker.clock.now();
    const late = new Set<ClientConsumer | undefined>();
    const next = this.unsettled.lapseOverdue(now, ({ handle, consumer }, offset) => {
      late.add(consumer);
      handle!.requeue(offset, false);
      return { ...LAPSED, consumer };
    });
    this.#timeouts.at(Math.max(next, now + TIMEOUT_GRAIN_MS));
    for (const link of this.#attached(ConsumingLink)) {
      if (!late.has(link.consumer)) continue;
      const detail = `a delivery was not settled within the consumer timeout of ${link.consumer!.info.timeoutMs} ms`;
      link.fail(new Amqp10Error('link:detach-forced', detail));
    }
  }
}
