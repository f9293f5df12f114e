// The client's side of an AMQP connection: handshake, heartbeats, channels and calls.
// Messages are left to the caller, which writes them to `outbox` and reads their frames in place.
import type { Duplex } from 'node:stream';
import { EMPTY_TABLE, Field, tableOf } from '../../../message/field-table.ts';
import { type AmqpUri, parseAmqpUri } from '../../../support/amqp-uri.ts';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { describeError, MalformedError, UsageError } from '../../../support/errors.ts';
import { authorityOf } from '../../shared/addresses.ts';
import { type ClientOptions, type Dial, dialOf, HANDSHAKE_TIMEOUT_MS } from '../../shared/dial.ts';
import { Heartbeat } from '../../shared/heartbeat.ts';
import { Input } from '../../shared/input.ts';
import { Outbox } from '../../shared/outbox.ts';
import { FrameReader } from '../codec/frame-reader.ts';
import {
  HEARTBEAT,
  HEARTBEAT_FRAME,
  LARGEST_FRAME,
  METHOD_FRAME,
  PROTOCOL_HEADER,
  SMALLEST_FRAME_MAX,
} from '../codec/frames.ts';
import { type Arguments, decodeMethod, type Method, type MethodName, writeMethod } from '../codec/methods.ts';

const CAPABILITIES = Field.table(
  tableOf({ authentication_failure_close: true, consumer_cancel_notify: true, 'connection.blocked': true }),
);

/** The methods that are answered by their own name and `-ok`. */
type Request = { [Name in MethodName]: `${Name}-ok` extends MethodName ? Name : never }[MethodName];
type Reply<Name extends Request> = Extract<Method, { name: `${Name}-ok` }>;

/** Takes a channel's deliveries, confirms and returns. An error that the listener throws ends the connection. */
export interface ChannelListener {
  /** Returns whether it took the frame, whose bytes are overwritten by the next read. */
  onFrame(frame: FrameReader): boolean;
  /** Called after the frames of one socket read, so that they can be answered in one write. */
  onReadEnd(): void;
}

/** The broker closed a channel or the connection. */
export class ClosedByBrokerError extends Error {
  readonly replyCode: number;

  constructor(what: string, { replyCode, replyText }: Arguments<'channel.close'>) {
    super(`${what}: ${replyCode} ${replyText}`);
    this.replyCode = replyCode;
  }
}

export class ClientChannel {
  readonly client: AmqpClient;
  readonly id: number;
  readonly onError: ClientOptions['onError'];
  listener: ChannelListener | undefined;
  readonly #awaited: { name: string; resolve: (method: Method) => void; reject: (error: Error) => void }[] =
    [];
  #ended: Error | undefined;

  constructor(client: AmqpClient, id: number, onError: ClientOptions['onError']) {
    this.client = client;
    this.id = id;
    this.onError = onError;
  }

  send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    this.client.write(writeMethod(new ByteWriter(), this.id, name, values).view());
  }

  /** Calls may overlap: their replies come in order. */
  async call<Name extends Request>(name: Name, values?: Partial<Arguments<Name>>): Promise<Reply<Name>> {
    if (!this.#ended) this.send(name, values);
    return this.expect(`${name}-ok` as MethodName) as Promise<Reply<Name>>;
  }

  expect<Name extends MethodName>(name: Name): Promise<Method<Name>> {
    return new Promise((resolve, reject) => {
      if (this.#ended) reject(this.#ended);
      else this.#awaited.push({ name, resolve: resolve as (method: Method) => void, reject });
    });
  }

  /** For `AmqpClient`: resolves the oldest call with a method that no listener took. */
  answer(method: Method): void {
    if (this.#awaited[0]?.name !== method.name)
      throw new MalformedError(`the broker sent ${method.name} unasked`);
    this.#awaited.shift()?.resolve(method);
  }

  /** For `AmqpClient`: fails every waiting and future call. */
  end(reason: Error): void {
    this.#ended = reason;
    for (const { reject } of this.#awaited.splice(0)) reject(reason);
  }
}

export class AmqpClient {
  /** The largest frame that may be written, as negotiated. */
  frameMax = LARGEST_FRAME;
  serverProperties = EMPTY_TABLE;
  /** The reason in `connection.blocked`, until the broker unblocks the connection. */
  blockedBy: string | undefined;
  /** Batches a turn's frames. Frames that are sent with `write` or `send` may overtake them. */
  readonly outbox: Outbox;

  readonly #options: ClientOptions;
  readonly #address: string;
  readonly #socket: Duplex;
  readonly #input = new Input();
  readonly #frames = new FrameReader(this.#input, LARGEST_FRAME);
  readonly #control = new ClientChannel(this, 0, () => {});
  /** By id. A closed channel leaves a gap, which the next new channel fills. */
  readonly #channels: (ClientChannel | undefined)[] = [this.#control];
  readonly #abort = (): void => this.#end(new Error('the connection was dropped'));
  #state: 'opening' | 'open' | 'closed' = 'opening';
  readonly #deadline: NodeJS.Timeout;
  #heartbeat: Heartbeat | undefined;

  /** Opens `amqp://user:password@host:port/vhost`. All but the host may be left out. */
  static async connect(url: string, options: ClientOptions): Promise<AmqpClient> {
    const uri = parseAmqpUri(url);
    if (uri.host === '') throw new UsageError('an AMQP URL looks like amqp://user:password@host:port/vhost');
    return AmqpClient.open(uri, await dialOf(uri), options);
  }

  static async open(this: void, uri: AmqpUri, dial: Dial, options: ClientOptions): Promise<AmqpClient> {
    options.signal?.throwIfAborted();
    const client = new AmqpClient(uri, dial, options);
    await client.#handshake(uri).catch((error: Error) => {
      client.#end(error);
      throw error;
    });
    return client;
  }

  private constructor({ host, port, query }: AmqpUri, dial: Dial, options: ClientOptions) {
    this.#options = options;
    this.#address = host === '' ? 'this broker' : authorityOf(host, port);
    this.#socket = dial((bytes, length) => this.#read(bytes, length))
      // A host with several addresses fails with a code but no message.
      .on('error', (error: NodeJS.ErrnoException) => this.#lose(error.code ?? error.message))
      .on('close', () => this.#lose('the other side hung up'));
    this.outbox = new Outbox(this.#socket, () => {});
    const timeoutMs = Number(query.connection_timeout) || HANDSHAKE_TIMEOUT_MS;
    this.#deadline = setTimeout(() => this.#lose('no answer to the handshake'), timeoutMs);
    options.signal?.addEventListener('abort', this.#abort);
  }

  /** If the broker closes this channel, `onError` is called in place of the client's `onError`. */
  async openChannel(onError = this.#options.onError): Promise<ClientChannel> {
    if (this.#state === 'closed') throw new Error(`the connection to ${this.#address} is closed`);
    const gap = this.#channels.indexOf(undefined);
    const channel = new ClientChannel(this, gap === -1 ? this.#channels.length : gap, onError);
    this.#channels[channel.id] = channel;
    await channel.call('channel.open');
    return channel;
  }

  /** Writes whole frames. Their bytes may be reused at once if it returns true, and otherwise after `onWritten`. */
  write(frames: Buffer, onWritten?: () => void): boolean {
    if (this.#state === 'closed') return false;
    this.#socket.write(frames, onWritten);
    return this.#socket.writableLength === 0;
  }

  /** Pauses or resumes the socket. While it is paused, TCP holds the broker back. */
  setReading(isReading: boolean): void {
    if (isReading !== this.#socket.isPaused()) return;
    if (isReading) this.#socket.resume();
    else this.#socket.pause();
  }

  async close(): Promise<void> {
    if (this.#state !== 'closed') await this.#control.call('connection.close', { replyCode: 200 });
  }

  async #handshake({ user, password, vhost, query }: AmqpUri): Promise<void> {
    const control = this.#control;
    const { name } = this.#options;
    this.write(PROTOCOL_HEADER);
    this.serverProperties = (await control.expect('connection.start')).properties;
    const isExternal = query.auth_mechanism?.toLowerCase() === 'external';
    control.send('connection.start-ok', {
      properties: tableOf({
        product: 'Keyway',
        capabilities: CAPABILITIES,
        ...(name && { connection_name: name }),
      }),
      mechanism: isExternal ? 'EXTERNAL' : 'PLAIN',
      response: Buffer.from(isExternal ? '' : `\0${user}\0${password}`),
      locale: 'en_US',
    });
    const offer = await control.expect('connection.tune');
    const heartbeat = Number(query.heartbeat ?? this.#options.heartbeat ?? offer.heartbeat);
    this.frameMax = Math.max(SMALLEST_FRAME_MAX, Math.min(offer.frameMax || LARGEST_FRAME, LARGEST_FRAME));
    control.send('connection.tune-ok', { channelMax: offer.channelMax, frameMax: this.frameMax, heartbeat });
    await control.call('connection.open', { virtualHost: vhost });
    if (this.#state === 'closed') throw new Error(`${this.#address} closed the connection as it opened`);
    this.#state = 'open';
    clearTimeout(this.#deadline);
    if (heartbeat > 0) this.#keepAlive(heartbeat);
  }

  #keepAlive(seconds: number): void {
    this.#heartbeat = new Heartbeat({
      seconds,
      beat: () => this.write(HEARTBEAT),
      isListening: () => !this.#socket.isPaused(),
      onSilence: () => this.#lose('its heartbeats stopped'),
    });
  }

  #read(bytes: Buffer, length: number): void {
    this.#heartbeat?.noteInput();
    const frames = this.#frames;
    const channels = this.#channels;
    try {
      this.#input.push(bytes, length);
      while (frames.next()) if (!channels[frames.channel]?.listener?.onFrame(frames)) this.#handle(frames);
      this.#input.keep();
      for (const channel of channels) channel?.listener?.onReadEnd();
    } catch (error) {
      if (this.#state === 'opening') this.#lose(`it does not speak AMQP 0-9-1 (${describeError(error)})`);
      else this.#fail(error as Error);
    }
  }

  #handle({ type, channel: id, bytes, start, end }: FrameReader): void {
    if (type === HEARTBEAT_FRAME || this.#state === 'closed') return;
    const channel = this.#channels[id];
    if (!channel || type !== METHOD_FRAME) {
      throw new MalformedError(`the broker sent a stray frame of type ${type} on channel ${id}`);
    }
    const method = decodeMethod(Buffer.from(bytes.subarray(start, end)), 0, end - start);
    if (method.name === 'connection.close') {
      channel.send('connection.close-ok');
      const what = this.#state === 'opening' ? 'refused the login' : 'closed the connection';
      this.#fail(new ClosedByBrokerError(`${this.#address} ${what}`, method));
    } else if (method.name === 'channel.close') {
      channel.send('channel.close-ok');
      const error = new ClosedByBrokerError(`${this.#address} closed a channel`, method);
      this.#forget(channel, error);
      channel.onError(error);
    } else if (method.name === 'connection.blocked') this.blockedBy = method.reason;
    else if (method.name === 'connection.unblocked') this.blockedBy = undefined;
    else {
      channel.answer(method);
      if (method.name === 'channel.close-ok') this.#forget(channel, new Error('the channel is closed'));
      if (method.name === 'connection.close-ok') this.#end(new Error('the connection is closed'));
    }
  }

  #forget(channel: ClientChannel, reason: Error): void {
    this.#channels[channel.id] = undefined;
    channel.end(reason);
  }

  #lose(why: string): void {
    const what = this.#state === 'opening' ? 'cannot connect to' : 'lost the connection to';
    this.#fail(new Error(`${what} ${this.#address}: ${why}`));
  }

  #fail(error: Error): void {
    const wasOpen = this.#state === 'open';
    this.#end(error);
    if (wasOpen) this.#options.onError(error);
  }

  #end(reason: Error): void {
    this.#state = 'closed';
    clearTimeout(this.#deadline);
    this.#heartbeat?.stop();
    this.#options.signal?.removeEventListener('abort', this.#abort);
    this.#socket.destroy();
    for (const channel of this.#channels) if (channel) this.#forget(channel, reason);
  }
}
