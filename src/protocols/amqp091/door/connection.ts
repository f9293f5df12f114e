import type { ConnectionDetails } from '../../../broker/connections.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import { MalformedError } from '../../../support/errors.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import { hintFor } from '../../shared/sasl.ts';
import { FrameReader } from '../codec/frame-reader.ts';
import {
  BODY_FRAME,
  HEARTBEAT,
  HEARTBEAT_FRAME,
  LARGEST_FRAME,
  METHOD_FRAME,
  PROTOCOL_HEADER,
} from '../codec/frames.ts';
import { decodeMethod, methodId, methodNameOf } from '../codec/methods.ts';
import { PUBLISH } from './channel.ts';
import { Channels } from './channels.ts';
import type { ConnectionContext } from './context.ts';
import { AmqpError } from './errors.ts';
import { Handshake, SilentRefusal } from './handshake.ts';
import { Sender } from './sender.ts';

const OLDER_HEADER = Buffer.from('AMQP\x01\x01\x00\x09', 'latin1');
const CLOSE = methodId('connection.close');
const CLOSE_OK = methodId('connection.close-ok');
/** Just under what a full frame holds at the smallest `frame_max`. */
const LARGE_BODY_FRAME_BYTES = 4000;

/** Cuts a client's input into frames, handles those of channel 0, and passes the others to their channels. */
export class AmqpHandler implements ProtocolHandler {
  readonly #connection: ClientConnection;
  readonly #frames: FrameReader;
  readonly #sender: Sender;
  readonly #handshake: Handshake;
  #hasProtocolHeader = false;
  #context: ConnectionContext | undefined;
  #channels: Channels | undefined;
  /** What becomes of unacked deliveries at the end. They count as failed unless the broker is to blame. */
  #verdict: 'requeue' | 'fail' = 'fail';

  constructor(connection: ClientConnection) {
    this.#connection = connection;
    this.#frames = new FrameReader(connection.transport.input, LARGEST_LOGIN_BYTES);
    this.#sender = new Sender(connection.transport.outbox, LARGEST_FRAME);
    this.#handshake = new Handshake(connection, this.#sender);
  }

  takeFrames(now: number): void {
    const connection = this.#connection;
    const frames = this.#frames;
    const { alarms } = connection.broker;
    const { throttle } = connection;
    if (this.#context !== undefined) this.#context.now = now;
    else if (!this.#hasProtocolHeader && !this.#takeProtocolHeader()) return;
    while (connection.isReading && frames.next()) {
      const { type, channel } = frames;
      if (channel === 0 || type < METHOD_FRAME || type > BODY_FRAME || this.#channels === undefined) {
        this.#takeConnectionFrame();
        continue;
      }
      if (type === METHOD_FRAME) {
        if (frames.methodId === PUBLISH && alarms.holdsPublisher(throttle)) return this.#waitForStorage();
        if (connection.waitIfBackedUp()) return frames.unread();
      } else if (type === BODY_FRAME && frames.end - frames.start >= LARGE_BODY_FRAME_BYTES) {
        if (alarms.holdsBody(throttle)) return this.#waitForStorage();
      }
      const pending = this.#channels.takeFrame(frames);
      if (pending !== undefined) connection.waitFor(pending);
    }
  }

  endOfInput(): void {
    this.#channels?.endOfInput();
  }

  onRoom(): void {
    this.#channels?.wakeConsumers();
  }

  isAwaitingConfirm(): boolean {
    return this.#channels?.isAwaitingConfirm === true;
  }

  sendBlocked(reason: string | undefined): void {
    if (!this.#handshake.clientHas('connection.blocked')) return;
    if (reason === undefined) this.#sender.method(0, 'connection.unblocked');
    else this.#sender.method(0, 'connection.blocked', { reason });
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const { mechanism, heartbeatSeconds, frameMax, channelMax, clientProperties } = this.#handshake;
    const channels = this.#channels?.describe() ?? [];
    return { mechanism, heartbeatSeconds, frameMax, channelMax, clientProperties, channels };
  }

  dismiss(reason = "broker forced connection closure with reason 'shutdown'"): void {
    this.#verdict = 'requeue';
    this.fail(new AmqpError('CONNECTION_FORCED', reason));
  }

  fail(cause: unknown, failedMethod = 0): void {
    const connection = this.#connection;
    if (connection.hasBegunClosing) return;
    connection.recordRefusal(requestOperation(methodNameOf(failedMethod) ?? 'connection'), cause);
    const error = AmqpError.from(cause);
    const isInternal = error.code === 541;
    const detail = error.cause instanceof Error ? error.cause.stack : error.cause;
    connection.logger[isInternal ? 'error' : 'info'](
      { reply: error.message, cause: detail },
      'closing a connection',
    );
    if (error instanceof SilentRefusal || !this.#hasProtocolHeader) return connection.end();
    if (isInternal) this.#verdict = 'requeue';
    connection.awaitGoodbye();
    this.#sender.method(0, 'connection.close', error.closeArguments(failedMethod));
  }

  release(): void {
    this.#channels?.release(this.#verdict);
    this.#channels = undefined;
  }

  #waitForStorage(): void {
    this.#frames.unread();
    this.#connection.waitForStorage();
  }

  /** Returns whether frames may follow. */
  #takeProtocolHeader(): boolean {
    const header = this.#connection.transport.input.take(PROTOCOL_HEADER.length);
    if (header === undefined) return false;
    this.#hasProtocolHeader = header.equals(PROTOCOL_HEADER) || header.equals(OLDER_HEADER);
    if (this.#hasProtocolHeader) this.#handshake.begin();
    else if (!this.#connection.handOver(header)) {
      this.#sender.outbox.write(PROTOCOL_HEADER);
      this.#connection.end();
    }
    return this.#hasProtocolHeader;
  }

  /** Takes whatever is not an ordinary frame for a channel of an open connection. */
  #takeConnectionFrame(): void {
    const connection = this.#connection;
    const { type, channel, bytes, start, end, methodId: id } = this.#frames;
    const isClosing = connection.state === 'closing';
    if (channel === 0 && id === CLOSE_OK && isClosing) return connection.end();
    if (channel === 0 && id === CLOSE) {
      this.#sender.method(0, 'connection.close-ok');
      // A client may see the socket end before it has acted on `close-ok`, and take that for a failure.
      return connection.end('client');
    }
    if (isClosing || (type === HEARTBEAT_FRAME && channel === 0)) return;
    if (type !== HEARTBEAT_FRAME && (type < METHOD_FRAME || type > BODY_FRAME))
      throw new MalformedError(`unknown frame type ${type}`);
    if (type !== METHOD_FRAME)
      throw new AmqpError('UNEXPECTED_FRAME', `a frame of type ${type} cannot be on channel ${channel}`);
    const failedMethod = id === methodId('connection.start-ok') ? 0 : id;
    const handled = this.#takeConnectionMethod(channel, bytes, start, end);
    connection.waitFor(handled.catch((error: unknown) => this.fail(error, failedMethod)));
  }

  async #takeConnectionMethod(channel: number, bytes: Buffer, start: number, end: number): Promise<void> {
    const method = decodeMethod(bytes, start, end);
    if (this.#connection.state === 'open') {
      if (method.name !== 'connection.update-secret')
        throw new AmqpError('CHANNEL_ERROR', `unexpected method ${method.name} on channel 0`);
      return this.#updateSecret(method.secret.toString());
    }
    if (channel !== 0)
      throw new AmqpError(
        'COMMAND_INVALID',
        `${method.name} on channel ${channel} before the connection is open`,
      );
    const vhost = await this.#handshake.take(method);
    if (vhost !== undefined && this.#connection.state === 'opening') await this.#open(vhost);
  }

  #updateSecret(password: string): Promise<void> {
    return this.#connection.renew(
      { user: this.#connection.principal.name, password },
      {
        accept: () => this.#sender.method(0, 'connection.update-secret-ok'),
        refuse: (refusal) =>
          this.fail(
            new AmqpError('NOT_ALLOWED', `New secret was refused. ${hintFor(refusal)}`),
            methodId('connection.update-secret'),
          ),
      },
    );
  }

  async #open(vhost: string): Promise<void> {
    const connection = this.#connection;
    const { broker, logger, settings } = connection;
    const { frameMax, channelMax, heartbeatSeconds, clientProperties } = this.#handshake;
    const name = clientProperties.connection_name;
    await connection.open(typeof name === 'string' && name !== '' ? name.slice(0, 255) : undefined);
    if (connection.hasBegunClosing) return;
    const session = broker.openSession(connection.principal, vhost, connection);
    await session.admitted;
    if (connection.hasBegunClosing) return;
    this.#context = {
      session,
      sender: this.#sender,
      clock: broker.clock,
      logger,
      maxMessageSize: settings.maxMessageSize,
      takesCancelNotices: this.#handshake.clientHas('consumer_cancel_notify'),
      now: broker.clock.now(),
      uncommittedBytes: 0,
      fail: (error, id) => this.fail(error, id),
    };
    this.#channels = new Channels(this.#context, channelMax, broker.connections);
    this.#sender.method(0, 'connection.open-ok');
    // RabbitMQ lets a payload be as large as the whole frame should be, and some clients rely on that.
    this.#frames.maxPayloadSize = this.#sender.frameMax = frameMax;
    if (heartbeatSeconds > 0)
      connection.keepAlive(heartbeatSeconds, () => this.#sender.outbox.writeIfIdle(HEARTBEAT));
  }
}
