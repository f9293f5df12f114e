import type { ConnectionDetails } from '../../../broker/connections.ts';
import { requestOperation } from '../../../broker/events/actions.ts';
import type { ClientConnection, ProtocolHandler } from '../../shared/client-connection.ts';
import { type Frame, FrameReader, type Head } from '../codec/frame-reader.ts';
import { FrameWriter } from '../codec/frame-writer.ts';
import { Client } from './client.ts';
import { StompError } from './errors.ts';
import { Handshake } from './handshake.ts';
import { Receipts } from './receipts.ts';

/** Cuts a client's input into frames, opens the connection, and ends it with an ERROR when a frame fails. */
export class StompHandler implements ProtocolHandler {
  readonly #connection: ClientConnection;
  readonly #frames: FrameReader;
  readonly #writer: FrameWriter;
  readonly #handshake: Handshake;
  #client: Client | undefined;
  /** The frame that is being carried out, which an error names. */
  #current: Head | undefined;
  /** Whether the body of the reader's frame has been waited for. */
  #isReadingBody = false;
  #error: StompError | undefined;

  constructor(connection: ClientConnection) {
    const { input, outbox, stream } = connection.transport;
    this.#connection = connection;
    this.#frames = new FrameReader(input);
    this.#writer = new FrameWriter(outbox, stream);
    this.#handshake = new Handshake(connection, this.#writer);
  }

  takeFrames(now: number): void {
    const connection = this.#connection;
    const { input } = connection.transport;
    if (connection.hasBegunClosing) return void input.take(input.size);
    while (connection.isReading && !connection.hasBegunClosing && !connection.waitIfBackedUp()) {
      const head = this.#frames.nextHead();
      if (head === undefined) return;
      if (head.command === 'SEND' && this.#client !== undefined && this.#mustWaitForStorage())
        return connection.waitForStorage();
      const frame = this.#frames.takeFrame();
      this.#isReadingBody = frame === undefined;
      if (frame === undefined) return;
      this.#current = head;
      const pending = this.#take(frame, now);
      if (pending === undefined) this.#current = undefined;
      else connection.waitFor(pending.then(this.#noteDone, this.#failFrame));
    }
  }

  endOfInput(): void {
    this.#client?.context.receipts.endBatch();
  }

  onRoom(): void {
    this.#client?.subscriptions.wake();
  }

  isAwaitingConfirm(): boolean {
    return (this.#client?.context.receipts.unconfirmed ?? 0) > 0;
  }

  describe(): Omit<ConnectionDetails, 'state'> {
    const { mechanism, receiveEveryMs } = this.#handshake;
    return {
      mechanism,
      heartbeatSeconds: Math.ceil(receiveEveryMs / 1000),
      frameMax: 0,
      channelMax: 0,
      clientProperties: { product: 'STOMP client' },
      channels: this.#client === undefined ? [] : [this.#client.describe()],
    };
  }

  dismiss(reason = 'the broker is stopping'): void {
    this.fail(new StompError('connection_forced', reason, { isBrokersFault: true }));
  }

  /** The receipts of earlier frames go before the ERROR, so that the client knows which of its messages are safe. */
  fail(cause: unknown): void {
    const connection = this.#connection;
    const error = (this.#error = StompError.from(cause));
    const receiptId = (this.#current ?? this.#frames.head)?.headers.get('receipt');
    const stack = error.cause instanceof Error ? error.cause.stack : undefined;
    const reply = `${error.summary}: ${error.message.slice(0, 500)}`;
    connection.logger[stack === undefined ? 'info' : 'error'](
      { reply, cause: stack },
      'closing a connection',
    );
    if (this.#client === undefined) return this.#sendError(error, receiptId);
    connection.awaitGoodbye();
    void this.#client.context.receipts.finish().then(() => this.#sendError(error, receiptId));
  }

  release(): void {
    this.#client?.release(this.#error?.isBrokersFault ? 'requeue' : 'fail');
  }

  #mustWaitForStorage(): boolean {
    const { broker, throttle } = this.#connection;
    return this.#isReadingBody ? broker.alarms.holdsBody(throttle) : broker.alarms.holdsPublisher(throttle);
  }

  #take(frame: Frame, now: number): Promise<void> | void {
    try {
      return this.#client === undefined ? this.#connect(frame) : this.#client.take(frame, now);
    } catch (error) {
      return this.#failFrame(error);
    }
  }

  async #connect(frame: Frame): Promise<void> {
    const [connection, writer] = [this.#connection, this.#writer];
    if (frame.command !== 'CONNECT' && frame.command !== 'STOMP')
      throw new StompError('Illegal command', 'You must log in using CONNECT first');
    const session = await this.#handshake.connect(frame);
    if (session === undefined) return;
    const { maxMessageSize } = connection.settings;
    const receipts = new Receipts(writer, session.publisher.intake, (error) => this.#failReceipt(error));
    const { sessionId } = this.#handshake;
    const context = { connection, session, sessionId, writer, receipts, maxMessageSize, uncommittedBytes: 0 };
    this.#client = new Client(context);
    this.#frames.open(writer.version, maxMessageSize);
  }

  readonly #noteDone = (): void => {
    this.#current = undefined;
  };

  readonly #failFrame = (error: unknown): void => {
    const operation = requestOperation(this.#current?.command ?? 'connection');
    this.#client?.context.session.events.recordRefusal(operation, error);
    this.#connection.fail(error);
  };

  /** This failure is of an earlier frame than any other that is being reported, and no receipts are left to wait for. */
  #failReceipt(cause: unknown): void {
    this.#connection.fail(cause);
    this.#sendError(StompError.from(cause), undefined);
  }

  #sendError({ summary, message, headers }: StompError, receiptId: string | undefined): void {
    if (this.#connection.state === 'ended') return;
    const all = { message: summary, ...(receiptId && { 'receipt-id': receiptId }), ...headers };
    this.#writer.frame(
      'ERROR',
      [...Object.entries(all), ['content-type', 'text/plain']],
      Buffer.from(message),
    );
    this.#connection.end();
  }
}
