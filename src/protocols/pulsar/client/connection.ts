// A client of Pulsar's binary protocol that does one thing at a time. It reads only while it is asked for something,
// so a slow caller slows the broker down.
import { connect, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import { getU32, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import { hostOf } from '../../../support/url-host.ts';
import { VERSION } from '../../../support/version.ts';
import { Input } from '../../shared/input.ts';
import {
  type Command,
  type CommandBody,
  type CommandName,
  decodeCommand,
  encodeCommand,
  type NewBody,
} from '../codec/commands.ts';

const PROTOCOL_VERSION = 21;
const LARGEST_FRAME = 1 << 30;

export interface PulsarAddress {
  /** `pulsar://HOST:PORT` or `pulsar+ssl://HOST:PORT`. */
  readonly url: URL;
  /** The `HOST:PORT` of the broker behind `url`, if that is a proxy. */
  readonly proxyToBroker?: string;
  readonly authMethod: 'basic' | 'token';
  readonly authData: Buffer;
  /** The longest that the broker may keep a caller waiting. */
  readonly timeoutSeconds: number;
}

/** A command, and the entry that follows a `message`. */
export type Frame = Command & { readonly entry: Buffer };

export class PulsarConnection {
  readonly #address: PulsarAddress;
  readonly #socket: Socket;
  readonly #chunks: AsyncIterator<Buffer>;
  readonly #input = new Input();
  /** What came while a request waited for its answer. */
  readonly #early: Frame[] = [];
  #lastId = 0;
  /** When the broker began to send nothing but pings, which do not count as an answer. */
  #pingedSince: number | undefined;
  maxMessageSize = Infinity;

  static async open(address: PulsarAddress): Promise<PulsarConnection> {
    const connection = new PulsarConnection(address);
    const { authMethod, authData, proxyToBroker } = address;
    const versions = { clientVersion: `Keyway ${VERSION}`, protocolVersion: PROTOCOL_VERSION };
    connection.send('connect', { ...versions, authMethod, authData, proxyToBroker });
    const { name, body } = await connection.next();
    if (name !== 'connected') throw connection.#failure(`it answered a login with ${name}`);
    connection.maxMessageSize = body.maxMessageSize ?? Infinity;
    return connection;
  }

  private constructor(address: PulsarAddress) {
    const { protocol, port } = address.url;
    const host = hostOf(address.url);
    this.#address = address;
    this.#socket =
      protocol === 'pulsar+ssl:'
        ? connectTls({ host, port: Number(port || 6651), servername: isIP(host) ? undefined : host })
        : connect({ host, port: Number(port || 6650) });
    // The next read reports an error.
    this.#chunks = this.#socket
      .setNoDelay()
      .on('error', () => {})
      [Symbol.asyncIterator]();
  }

  /** An id for a producer or a consumer. */
  newId(): number {
    return ++this.#lastId;
  }

  send<Name extends CommandName>(name: Name, body: NewBody<Name>, entry = NO_BYTES): void {
    const command = encodeCommand(name, body);
    const socket = this.#socket;
    if (socket.writableCorked === 0) {
      socket.cork();
      setImmediate(() => socket.uncork());
    }
    socket.write(
      new ByteWriter()
        .u32(4 + command.length + entry.length)
        .longBytes(command)
        .view(),
    );
    if (entry.length > 0) socket.write(entry);
  }

  async request<Answer extends CommandName, Name extends CommandName>(
    name: Name,
    body: NewBody<Name>,
    answer: Answer,
  ): Promise<CommandBody<Answer>> {
    const requestId = this.newId();
    this.send(name, { ...body, requestId });
    for (;;) {
      const frame = await this.#read();
      if (frame.name === answer && 'requestId' in frame.body && frame.body.requestId?.equals(requestId))
        return frame.body as CommandBody<Answer>;
      this.#early.push(frame);
    }
  }

  /** The next command that answers no request. */
  async next(): Promise<Frame> {
    return this.#early.shift() ?? this.#read();
  }

  close(): void {
    this.#socket.destroy();
  }

  /** Throws, and closes the connection, if the broker refuses anything or closes a producer or consumer. */
  async #read(): Promise<Frame> {
    for (;;) {
      const frame = await this.#readFrame().catch((error: unknown) => {
        throw this.#failure(describeError(error));
      });
      if (frame === undefined) continue;
      if ('error' in frame.body && frame.body.error !== undefined)
        throw this.#failure(frame.body.message ?? `error ${frame.body.error}`);
      if (frame.name === 'closeProducer' || frame.name === 'closeConsumer')
        throw this.#failure('it unloaded the topic, or has an alarm');
      if (frame.name !== 'ping') return frame;
      this.send('pong', {});
    }
  }

  /** Gives `undefined` for a command that the codec does not know. */
  async #readFrame(): Promise<Frame | undefined> {
    const input = this.#input;
    while (input.size < 4) await this.#fill();
    const size = getU32(input.bytes, input.position);
    if (size < 4 || size > LARGEST_FRAME) throw new MalformedError("it does not speak Pulsar's protocol");
    while (input.size < 4 + size) await this.#fill();
    const bytes = Buffer.from(input.take(4 + size)!);
    const end = 8 + getU32(bytes, 4);
    const command = decodeCommand(bytes, 8, end);
    if (typeof command === 'number') return undefined;
    if (command.name !== 'ping') this.#pingedSince = undefined;
    else this.#pingedSince ??= performance.now();
    return { ...command, entry: bytes.subarray(end) };
  }

  async #fill(): Promise<void> {
    const { timeoutSeconds } = this.#address;
    const waited = this.#pingedSince === undefined ? 0 : performance.now() - this.#pingedSince;
    const timer = setTimeout(
      () => this.#socket.destroy(new Error(`silent for ${timeoutSeconds} s (see --timeout)`)),
      Math.max(0, timeoutSeconds * 1000 - waited),
    );
    const { done, value } = await this.#chunks.next().finally(() => clearTimeout(timer));
    if (done) throw new Error('it closed the connection');
    this.#input.push(value);
  }

  #failure(reason: string): Error {
    this.close();
    return new Error(`${this.#address.url.href}: ${reason}`);
  }
}
