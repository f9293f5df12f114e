// The client's side of an AMQP connection: handshake, heartbeats, channels and calls.
// Messages are left to its users, who write frames and read them in place.
import { connect, type Socket } from 'node:net';
import { Field, tableOf } from '../../message/field-table.ts';
import { ByteWriter } from '../../support/byte-writer.ts';
import { describeError, MalformedError, UsageError } from '../../support/errors.ts';
import { Input } from '../input.ts';
import { FrameReader } from './frame-reader.ts';
import { beginFrame, endFrame, HEARTBEAT_FRAME, METHOD_FRAME, PROTOCOL_HEADER } from './frames.ts';
import { type Arguments, decodeMethod, type Method, type MethodName, writeMethod } from './methods.ts';

const DEFAULT_PORT = 5672;
const FRAME_MAX = 128 * 1024;
const READ_SIZE = 256 * 1024;
const HANDSHAKE_TIMEOUT_MS = 10_000;

const CLIENT_PROPERTIES = tableOf({
  product: 'Keyway',
  capabilities: Field.table(tableOf({ authentication_failure_close: true, consumer_cancel_notify: true })),
});

/** The methods that are answered by their own name and `-ok`. */
type Request = { [Name in MethodName]: `${Name}-ok` extends MethodName ? Name : never }[MethodName];
type Reply<Name extends Request> = Extract<Method, { name: `${Name}-ok` }>;

export interface ClientOptions {
  /** Told when an open connection or one of its channels ends, unless `close` or `signal` ended it. */
  onError: (error: Error) => void;
  /** Drops the connection, at any stage. */
  signal?: AbortSignal;
}

/** Takes what a channel is sent unasked: deliveries, confirms, returns. What it throws ends the connection. */
export interface ChannelListener {
  /** Returns whether it took the frame, whose bytes are overwritten by the next read. */
  onFrame(frame: FrameReader): boolean;
  /** Follows the frames of one socket read, so that they can be answered in one write. */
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
  listener: ChannelListener | undefined;
  readonly #awaited: { name: string; resolve: (method: Method) => void; reject: (error: Error) => void }[] =
    [];
  #ended: Error | undefined;

  constructor(client: AmqpClient, id: number) {
    this.client = client;
    this.id = id;
  }

  send<Name extends MethodName>(name: Name, values?: Partial<Arguments<Name>>): void {
    const writer = new ByteWriter();
    writeMethod(writer, this.id, name, values);
    this.client.write(writer.view());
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

  /** For the client: hands over a method that no listener took. */
  answer(method: Method): void {
    if (this.#awaited[0]?.name !== method.name)
      throw new MalformedError(`the broker sent ${method.name} unasked`);
    this.#awaited.shift()?.resolve(method);
  }

  /** For the client: fails every call, waiting or to come. */
  end(reason: Error): void {
    this.#ended = reason;
    for (const { reject } of this.#awaited.splice(0)) reject(reason);
  }
}

export class AmqpClient {
  /** The largest frame that may be written, as negotiated. */
  frameMax = FRAME_MAX;

  readonly #options: ClientOptions;
  readonly #address: string;
  readonly #socket: Socket;
  readonly #input = new Input();
  readonly #frames = new FrameReader(this.#input, FRAME_MAX);
  readonly #control = new ClientChannel(this, 0);
  /** By id. A closed channel leaves a gap for the next one. */
  readonly #channels: (ClientChannel | undefined)[] = [this.#control];
  readonly #abort = (): void => this.#end(new Error('the connection was dropped'));
  #state: 'opening' | 'open' | 'closed' = 'opening';
  #timer: NodeJS.Timeout;

  /** Opens `amqp://user:password@host:port/vhost`. All but the host may be left out. */
  static async connect(url: string, options: ClientOptions): Promise<AmqpClient> {
    const { host, port, user, password, virtualHost } = parseAmqpUrl(url);
    options.signal?.throwIfAborted();
    const client = new AmqpClient(host, port, options);
    await client.#handshake(user, password, virtualHost).catch((error: Error) => {
      client.#end(error);
      throw error;
    });
    return client;
  }

  private constructor(host: string, port: number, options: ClientOptions) {
    this.#options = options;
    this.#address = `${host}:${port}`;
    const buffer = Buffer.allocUnsafe(READ_SIZE);
    const callback = (size: number): boolean => this.#read(buffer.subarray(0, size));
    this.#socket = connect({ host, port, noDelay: true, onread: { buffer, callback } })
      // A host with several addresses fails with a code but no message.
      .on('error', (error: NodeJS.ErrnoException) => this.#lose(error.code ?? error.message))
      .on('close', () => this.#lose('the other side hung up'));
    this.#timer = setTimeout(() => this.#lose('no answer to the handshake'), HANDSHAKE_TIMEOUT_MS);
    options.signal?.addEventListener('abort', this.#abort);
  }

  async openChannel(): Promise<ClientChannel> {
    if (this.#state === 'closed') throw new Error(`the connection to ${this.#address} is closed`);
    const gap = this.#channels.indexOf(undefined);
    const channel = new ClientChannel(this, gap === -1 ? this.#channels.length : gap);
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

  async close(): Promise<void> {
    if (this.#state !== 'closed') await this.#control.call('connection.close', { replyCode: 200 });
  }

  async #handshake(user: string, password: string, virtualHost: string): Promise<void> {
    const control = this.#control;
    this.write(PROTOCOL_HEADER);
    await control.expect('connection.start');
    const response = Buffer.from(`\0${user}\0${password}`);
    control.send('connection.start-ok', {
      properties: CLIENT_PROPERTIES,
      mechanism: 'PLAIN',
      response,
      locale: 'en_US',
    });
    const { channelMax, frameMax, heartbeat } = await control.expect('connection.tune');
    this.frameMax = Math.min(frameMax || FRAME_MAX, FRAME_MAX);
    control.send('connection.tune-ok', { channelMax, frameMax: this.frameMax, heartbeat });
    await control.call('connection.open', { virtualHost });
    if (this.#state === 'closed') throw new Error(`${this.#address} closed the connection as it opened`);
    this.#state = 'open';
    clearTimeout(this.#timer);
    if (heartbeat > 0) this.#keepAlive(heartbeat);
  }

  /** Beats twice in each period, and gives up on a broker that is silent for two. */
  #keepAlive(periodSeconds: number): void {
    const heartbeat = new ByteWriter();
    endFrame(heartbeat, beginFrame(heartbeat, HEARTBEAT_FRAME, 0));
    let bytesRead = 0;
    let silentBeats = 0;
    this.#timer = setInterval(() => {
      silentBeats = this.#socket.bytesRead === bytesRead ? silentBeats + 1 : 0;
      bytesRead = this.#socket.bytesRead;
      if (silentBeats === 4) this.#lose('its heartbeats stopped');
      else this.write(heartbeat.view());
    }, periodSeconds * 500);
  }

  #read(input: Buffer): boolean {
    const frames = this.#frames;
    const channels = this.#channels;
    try {
      this.#input.push(input);
      while (frames.next()) if (!channels[frames.channel]?.listener?.onFrame(frames)) this.#handle(frames);
      this.#input.keep();
      for (const channel of channels) channel?.listener?.onReadEnd();
    } catch (error) {
      if (this.#state === 'opening') this.#lose(`it does not speak AMQP 0-9-1 (${describeError(error)})`);
      else this.#fail(error as Error);
    }
    return true;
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
      this.#options.onError(error);
    } else {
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
    clearTimeout(this.#timer);
    this.#options.signal?.removeEventListener('abort', this.#abort);
    this.#socket.destroy();
    for (const channel of this.#channels) if (channel) this.#forget(channel, reason);
  }
}

function parseAmqpUrl(text: string): {
  host: string;
  port: number;
  user: string;
  password: string;
  virtualHost: string;
} {
  try {
    const url = new URL(text);
    if (url.protocol === 'amqp:' && url.hostname !== '') {
      return {
        host: url.hostname.replace(/^\[(.*)]$/, '$1'),
        port: Number(url.port || DEFAULT_PORT),
        user: decodeURIComponent(url.username || 'guest'),
        password: decodeURIComponent(url.username ? url.password : 'guest'),
        virtualHost: decodeURIComponent(url.pathname.slice(1)) || '/',
      };
    }
  } catch {
    // Reported below without the text, which may hold a password.
  }
  throw new UsageError('an AMQP URL looks like amqp://user:password@host:port/vhost');
}
