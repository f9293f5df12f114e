import type { ConnectionDetails } from '../../../broker/connections.ts';
import { getU16, getU32 } from '../../../support/bytes/bytes.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { LARGEST_LOGIN_BYTES } from '../../shared/login-limits.ts';
import { Code, FrameReader, FrameWriter, Key, RESPONSE } from '../codec/frames.ts';
import { Commands } from './commands.ts';
import { codeOf, StreamError } from './errors.ts';
import { Handshake } from './handshake.ts';
import { highestVersionOf } from './requests.ts';

const LONGEST_REASON = 1000;

/** Cuts a client's input into frames, handles those that open and close the connection, and passes on the others. */
export class StreamHandler implements ProtocolHandler {
  readonly #connection: ClientConnection;
  readonly #handshake: Handshake;
  #commands: Commands | undefined;

  constructor(connection: ClientConnection) {
    this.#connection = connection;
    this.#handshake = new Handshake(connection);
  }

  takeFrames(now: number): void {
    while (this.#connection.isReading && this.#takeFrame(now));
  }

  endOfInput(): void {
    this.#commands?.endOfInput();
  }

  onRoom(): void {
    this.#commands?.consuming.wakeAll();
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const { mechanism, heartbeatSeconds, frameMax, clientProperties } = this.#handshake;
    const uses = this.#commands?.describe() ?? { channels: [] };
    return { mechanism, heartbeatSeconds, frameMax, channelMax: 0, clientProperties, ...uses };
  }

  /** Clients take a close command as final, but reconnect when the socket just closes, as it does in RabbitMQ. */
  dismiss(reason: string | undefined): void {
    if (reason !== undefined) this.#connection.logger.info({ cause: reason }, 'closing a stream connection');
    this.#connection.end();
  }

  fail(cause: unknown): void {
    const connection = this.#connection;
    const [code, reason] = [codeOf(cause), describeError(cause)];
    if (code === Code.unknownFrame || code === Code.frameTooLarge) {
      const close = new FrameWriter()
        .begin(Key.close)
        .u32(1)
        .u16(code)
        .string(reason.slice(0, LONGEST_REASON));
      connection.transport.outbox.write(close.end().view());
      connection.logger.info({ cause: reason }, 'closing a stream connection');
      // The Java client misses a close command if the socket's end comes with it.
      return connection.end('client');
    }
    if (code !== Code.internalError) return this.dismiss(reason);
    connection.logger.error(
      { cause: cause instanceof Error ? cause.stack : reason },
      'closing a stream connection',
    );
    connection.end();
  }

  release(): void {
    this.#commands?.client.release();
  }

  /** Returns false if the next frame is not all there. */
  #takeFrame(now: number): boolean {
    const connection = this.#connection;
    const { input } = connection.transport;
    const { bytes, position } = input;
    const commands = this.#commands;
    if (input.size < 4) return false;
    const size = getU32(bytes, position);
    const largest = commands === undefined ? LARGEST_LOGIN_BYTES : this.#handshake.frameMax;
    if (size > largest)
      throw new StreamError(
        Code.frameTooLarge,
        `a frame of ${size} bytes is larger than the limit of ${largest}`,
      );
    if (size < 4) throw new MalformedError('a frame has no command');
    if (input.size < 4 + size) return false;
    const key = getU16(bytes, position + 4);
    const version = getU16(bytes, position + 6);
    if (version < 1 || version > highestVersionOf(key))
      throw new MalformedError(`there is no version ${version} of the command 0x${key.toString(16)}`);
    const isPublish = key === Key.publish && commands !== undefined;
    if (isPublish && connection.broker.alarms.holdsPublisher(connection.throttle))
      connection.waitForStorage();
    if (!connection.isReading || connection.waitIfBackedUp()) return true;

    const end = (input.position = position + 4 + size);
    if (isPublish) commands.publishing.publish(version, bytes, position + 8, end, now);
    else {
      const pending = this.#handle(key, new FrameReader(bytes, position + 8, end));
      if (pending !== undefined) connection.waitFor(pending);
    }
    return true;
  }

  #handle(key: number, fields: FrameReader): Promise<unknown> | void {
    const handshake = this.#handshake;
    if (key === Key.heartbeat) return;
    if (key === Key.close) return this.#answerClose(fields.u32());
    if (key === Key.saslHandshake) return handshake.listMechanisms(fields);
    if (key === Key.saslAuthenticate) return handshake.authenticate(fields);
    if (this.#commands !== undefined) return this.#commands.handle(key, fields);
    if (key === Key.peerProperties) return handshake.exchangeProperties(fields);
    // Some clients send their values as a command, and others as an answer.
    if ((key & ~RESPONSE) === Key.tune) return handshake.tune(fields);
    if (key === Key.open) return this.#open(fields);
    throw new MalformedError(`the command 0x${key.toString(16)} came before the connection was open`);
  }

  async #open(fields: FrameReader): Promise<void> {
    const client = await this.#handshake.open(fields);
    this.#commands = client && new Commands(client);
  }

  #answerClose(correlationId: number): void {
    this.#connection.transport.outbox.write(
      new FrameWriter().answer(Key.close, correlationId, Code.ok).end().view(),
    );
    this.#connection.end('client');
  }
}
