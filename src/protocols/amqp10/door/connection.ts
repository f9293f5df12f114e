import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import type { ConnectionDetails } from '../../../broker/connections.ts';
import { ChannelSlots } from '../../shared/channel-slots.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import { Descriptor } from '../codec/descriptors.ts';
import {
  EMPTY_FRAME,
  encodeFrame,
  FrameReader,
  FrameType,
  HEARTBEAT,
  LARGEST_FRAME,
} from '../codec/frames.ts';
import { TransferField } from '../codec/performatives.ts';
import { Amqp10Message } from '../format/amqp10-message.ts';
import type { ConnectionContext } from './context.ts';
import { Amqp10Error } from './errors.ts';
import { Handshake, IDLE_SECONDS } from './handshake.ts';
import { LinkSession } from './session.ts';

/** During an alarm a connection is read on until this much of its messages waits in memory. */
export const MOST_PARKED_BYTES = 1 << 20;

/** Cuts a client's input into frames, opens and closes the connection, and passes the other frames to their sessions. */
export class Amqp10Handler implements ProtocolHandler {
  readonly #connection: ClientConnection;
  readonly #frames: FrameReader;
  readonly #handshake: Handshake;
  readonly #sessions = new Map<number, LinkSession>();
  #context: ConnectionContext | undefined;
  #slots: ChannelSlots | undefined;
  /** The session of the latest frame, which the next frame is usually for too. */
  #current: LinkSession | undefined;
  #wakings = 0;
  #isBrokersFault = false;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
    this.#frames = new FrameReader(connection.transport.input, LARGEST_LOGIN_BYTES);
    this.#handshake = new Handshake(connection);
  }

  takeFrames(now: number): void {
    const connection = this.#connection;
    const frames = this.#frames;
    const context = this.#context;
    if (context === undefined || connection.state !== 'open') return this.#takeOutsideSessions();
    const { alarms } = connection.broker;
    context.now = now;
    while (connection.isReading && connection.state === 'open' && frames.next()) {
      const { kind } = frames;
      if (kind === EMPTY_FRAME) continue;
      if (frames.type !== FrameType.amqp)
        throw new Amqp10Error('connection:framing-error', `unexpected frame type ${frames.type}`);
      if (kind !== Descriptor.transfer) {
        // Parked messages are published before whatever would end their link.
        if (context.parkedBytes > 0 && kind >= Descriptor.detach) return this.#waitForStorage();
        if (kind === Descriptor.close) return this.#takeClose();
      }
      if (connection.waitIfBackedUp()) return frames.unread();
      const session = this.#current?.writer.channel === frames.channel ? this.#current : this.#findSession();
      if (session === undefined) continue;
      if (
        kind === Descriptor.transfer &&
        alarms.holdsPublisher(connection.throttle) &&
        this.#mustWait(session)
      )
        return this.#waitForStorage();
      session.takeFrame(frames);
      if (session.state === 'ended') this.#remove(session);
    }
  }

  endOfInput(): void {
    const { touched, message } = this.#context ?? {};
    for (let link; (link = touched?.pop()) !== undefined;) link.endOfInput();
    message?.clear();
  }

  /** One session may fill the socket again, so the sessions take turns at being woken first. */
  onRoom(): void {
    const sessions = [...this.#sessions.values()];
    const first = this.#wakings++;
    for (let turn = 0; turn < sessions.length; turn++) sessions[(first + turn) % sessions.length].wake();
  }

  isAwaitingConfirm(): boolean {
    return [...this.#sessions.values()].some((session) => session.hasPublishers);
  }

  sendBlocked(): void {
    for (const session of this.#sessions.values()) session.wake();
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const { mechanism, maxFrameSize: frameMax, channelMax, containerId, clientProperties } = this.#handshake;
    const channels = Array.from(this.#sessions.values(), (session) => session.describe());
    return {
      mechanism,
      heartbeatSeconds: IDLE_SECONDS,
      frameMax,
      channelMax,
      containerId,
      clientProperties,
      channels,
      describeSessions: () => Array.from(this.#sessions.values(), (session) => session.describeLinks()),
    };
  }

  dismiss(reason = "broker forced connection closure with reason 'shutdown'"): void {
    this.fail(new Amqp10Error('connection:forced', `Connection forced: ${reason}`));
  }

  fail(cause: unknown): void {
    const connection = this.#connection;
    const error = Amqp10Error.from(cause);
    const isInternal = error.condition === 'internal-error';
    const detail = isInternal && error.cause instanceof Error ? error.cause.stack : undefined;
    connection.logger[isInternal ? 'error' : 'info'](
      { reply: error.message, cause: detail },
      'closing a connection',
    );
    this.#isBrokersFault = error.isBrokersFault;
    if (this.#handshake.sendFailure(error)) connection.awaitGoodbye();
    else connection.end();
  }

  release(): void {
    for (const session of this.#sessions.values()) {
      session.release(!this.#isBrokersFault);
      this.#remove(session);
    }
  }

  /** For a transfer that the alarms would hold. Only a message of one frame can be parked. */
  #mustWait(session: LinkSession): boolean {
    const { broker, throttle } = this.#connection;
    const link = session.publisherOf(this.#frames);
    if (link === undefined) return false;
    if (link.transfers.isWithinMessage) return broker.alarms.holdsBody(throttle);
    const canPark =
      this.#context!.parkedBytes < MOST_PARKED_BYTES && !this.#frames.fields.boolean(TransferField.more);
    return broker.alarms.reason === undefined || !canPark;
  }

  #waitForStorage(): void {
    this.#frames.unread();
    this.#connection.waitForStorage();
  }

  /** Before the connection is open, and after the broker has closed it. */
  #takeOutsideSessions(): void {
    const connection = this.#connection;
    const frames = this.#frames;
    while (connection.isReading && this.#handshake.takeHeader() && frames.next()) {
      if (connection.state === 'closing') {
        if (frames.kind === Descriptor.close) connection.end();
      } else if (frames.kind !== EMPTY_FRAME)
        connection.waitFor(this.#handshake.take(frames).then((vhost) => this.#open(vhost)));
    }
  }

  #takeClose(): void {
    this.endOfInput();
    this.#connection.transport.outbox.write(encodeFrame(0, 'close'));
    this.#connection.end('client');
  }

  /** Gives `undefined` for a `begin`, which it carries out. */
  #findSession(): LinkSession | undefined {
    const { channel, kind } = this.#frames;
    const session = (this.#current = this.#sessions.get(channel));
    if (session !== undefined) return session;
    const { channelMax } = this.#handshake;
    if (kind !== Descriptor.begin)
      throw new Amqp10Error('illegal-state', `channel ${channel} has no session`);
    if (channel > channelMax)
      throw new Amqp10Error(
        'connection:framing-error',
        `channel ${channel} is above the limit of ${channelMax}`,
      );
    const begun = new LinkSession(this.#context!, channel, this.#frames.decode('begin'));
    const admitted = this.#slots!.add(begun.number);
    this.#sessions.set(channel, begun);
    if (admitted === undefined) begun.answerBegin();
    else this.#connection.waitFor(admitted.then(() => begun.answerBegin()));
    return undefined;
  }

  #remove(session: LinkSession): void {
    this.#sessions.delete(session.writer.channel);
    this.#slots!.remove(session.number);
    this.#current = undefined;
  }

  async #open(vhost: string | undefined): Promise<void> {
    const connection = this.#connection;
    if (vhost === undefined || connection.state !== 'opening') return;
    const { broker, transport } = connection;
    const { maxFrameSize, clientIdleMs, clientProperties } = this.#handshake;
    checkUpgraded(broker.cluster, 'used over AMQP 1.0');
    if (broker.vhosts.get(vhost) === undefined)
      throw new Amqp10Error('not-found', `vhost '${vhost}' not found`);
    const name = clientProperties.connection_name;
    await connection.open(typeof name === 'string' && name !== '' ? name.slice(0, 255) : undefined);
    if (connection.hasBegunClosing) return;
    const host = broker.openSession(connection.principal, vhost, connection);
    await host.admitted;
    if (connection.hasBegunClosing) return;
    const message = new Amqp10Message();
    this.#context = {
      connection,
      host,
      message,
      maxFrameSize,
      now: 0,
      unfinishedBytes: 0,
      parkedBytes: 0,
      touched: [],
    };
    this.#slots = new ChannelSlots(host, broker.connections);
    this.#frames.maxFrameSize = LARGEST_FRAME;
    this.#handshake.sendOpen();
    const beat = (): void => {
      if (clientIdleMs < Infinity) transport.outbox.writeIfIdle(HEARTBEAT);
    };
    // The gap between two frames may be two ticks.
    connection.keepAlive(IDLE_SECONDS, beat, Math.min(clientIdleMs / 4, IDLE_SECONDS * 500));
  }
}
