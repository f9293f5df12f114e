// The client's side of an AMQP 1.0 connection, which has one session. Messages are left to each link's listener.
import type { Duplex } from 'node:stream';
import type { AmqpUri } from '../../../support/amqp-uri.ts';
import { Deferred } from '../../../support/async/deferred.ts';
import { describeError, MalformedError } from '../../../support/errors.ts';
import { authorityOf } from '../../shared/addresses.ts';
import { type ClientOptions, type Dial, HANDSHAKE_TIMEOUT_MS } from '../../shared/dial.ts';
import { Heartbeat } from '../../shared/heartbeat.ts';
import { Input } from '../../shared/input.ts';
import { Outbox } from '../../shared/outbox.ts';
import { Descriptor } from '../codec/descriptors.ts';
import {
  AMQP_HEADER,
  EMPTY_FRAME,
  encodeFrame,
  FrameReader,
  HEARTBEAT,
  LARGEST_FRAME,
  SASL_HEADER,
  SMALLEST_FRAME_MAX,
} from '../codec/frames.ts';
import { type Fields, FlowField, type ListName, SaslCode, TransferField } from '../codec/performatives.ts';
import { OPEN_WINDOW, TransferWriter } from '../codec/transfer-writer.ts';
import { Value } from '../codec/value.ts';
import { ClientLink, endedBy, type LinkListener } from './client-link.ts';

const IDLE_SECONDS = 30;
const SHORTEST_TICK_MS = 25;
const MECHANISMS: Readonly<Record<string, string>> = { anon: 'ANONYMOUS', external: 'EXTERNAL' };

export class Amqp10Client {
  readonly #uri: AmqpUri;
  readonly #options: ClientOptions;
  readonly #address: string;
  readonly #socket: Duplex;
  readonly #outbox: Outbox;
  readonly #input = new Input();
  readonly #frames = new FrameReader(this.#input, LARGEST_FRAME);
  /** By this end's handle, and by the broker's. */
  readonly #links: ClientLink[] = [];
  readonly #attached = new Map<number, ClientLink>();
  readonly #abort = (): void => this.#end(new Error('the connection was dropped'));
  readonly #opened = new Deferred();
  readonly #closed = new Deferred();
  readonly #deadline: NodeJS.Timeout;
  #writer: TransferWriter | undefined;
  #heartbeat: Heartbeat | undefined;
  #awaitedHeader: Buffer | undefined = SASL_HEADER;
  #state: 'opening' | 'open' | 'closing' | 'closed' = 'opening';

  static async open(this: void, uri: AmqpUri, dial: Dial, options: ClientOptions): Promise<Amqp10Client> {
    options.signal?.throwIfAborted();
    const client = new Amqp10Client(uri, dial, options);
    await client.#opened.promise;
    return client;
  }

  private constructor(uri: AmqpUri, dial: Dial, options: ClientOptions) {
    this.#uri = uri;
    this.#options = options;
    this.#address = uri.host === '' ? 'this broker' : authorityOf(uri.host, uri.port);
    this.#socket = dial((bytes, length) => this.#read(bytes, length))
      .on('error', (error: NodeJS.ErrnoException) => this.#lose(error.code ?? error.message))
      .on('close', () => this.#lose('the other side hung up'));
    this.#outbox = new Outbox(this.#socket, () => this.#wake());
    const timeoutMs = Number(uri.query.connection_timeout) || HANDSHAKE_TIMEOUT_MS;
    this.#deadline = setTimeout(() => this.#lose('no answer to the handshake'), timeoutMs);
    options.signal?.addEventListener('abort', this.#abort);
    this.#outbox.write(SASL_HEADER);
  }

  /** Rejects if the broker refuses the link. If it detaches the link later, the connection fails. */
  async attach(request: Fields<'attach'>, listener: LinkListener): Promise<ClientLink> {
    if (this.#state !== 'open') throw new Error(`the connection to ${this.#address} is closed`);
    const link = new ClientLink(this.#writer!, this.#links.length, request, listener);
    this.#links.push(link);
    await link.attached.promise;
    return link;
  }

  /** Pauses or resumes the socket. While it is paused, TCP holds the broker back. */
  setReading(isReading: boolean): void {
    if (isReading !== this.#socket.isPaused()) return;
    if (isReading) this.#socket.resume();
    else this.#socket.pause();
  }

  /** The broker answers only after it has taken all that was sent before. */
  async close(): Promise<void> {
    if (this.#state === 'open') {
      this.#state = 'closing';
      this.#send('close');
      this.setReading(true);
    }
    await this.#closed.promise;
  }

  #read(bytes: Buffer, length: number): void {
    this.#heartbeat?.noteInput();
    try {
      this.#input.push(bytes, length);
      while (this.#state !== 'closed' && this.#takeHeader() && this.#frames.next())
        this.#takeFrame(this.#frames);
      this.#input.keep();
      if (this.#state === 'open') for (const link of this.#links) link.endOfRead();
    } catch (error) {
      if (this.#state === 'opening' && error instanceof MalformedError) this.#lose(describeError(error));
      else this.#fail(error as Error);
    }
  }

  /** Returns whether frames may follow. */
  #takeHeader(): boolean {
    if (this.#awaitedHeader === undefined) return true;
    const header = this.#input.take(this.#awaitedHeader.length);
    if (header === undefined) return false;
    if (!header.equals(this.#awaitedHeader)) throw new MalformedError('it does not speak AMQP 1.0 with SASL');
    this.#awaitedHeader = undefined;
    return true;
  }

  #takeFrame(frame: FrameReader): void {
    const { kind, fields } = frame;
    if (kind === EMPTY_FRAME) return;
    if (kind === Descriptor.close) {
      this.#send('close');
      throw endedBy(`${this.#address} closed the connection`, frame.decode('close'));
    }
    if (this.#state === 'opening') return this.#takeWhileOpening(frame);
    const writer = this.#writer!;
    if (kind === Descriptor.transfer) {
      writer.nextIncomingId++;
      this.#linkAt(fields.uint(TransferField.handle, -1)).transfers.take(frame);
    } else if (kind === Descriptor.disposition) for (const link of this.#links) link.takeDisposition(fields);
    else if (kind === Descriptor.flow) {
      writer.setWindow(fields.uint(FlowField.incomingWindow, 0), fields.uint(FlowField.nextIncomingId, 0));
      if (fields.has(FlowField.handle)) this.#linkAt(fields.uint(FlowField.handle, -1)).takeFlow(fields);
      this.#wake();
    } else if (kind === Descriptor.attach) {
      const answer = frame.decode('attach');
      const link = this.#links.find((each) => each.isAnsweredBy(answer));
      if (link === undefined) throw new MalformedError('the broker attached a link unasked');
      this.#attached.set(answer.handle ?? -1, link.takeAttach(answer));
    } else if (kind === Descriptor.detach) {
      const detach = frame.decode('detach');
      this.#linkAt(detach.handle ?? -1).takeDetach(endedBy(`${this.#address} detached the link`, detach));
    } else throw endedBy(`${this.#address} ended the session`, frame.decode('end'));
  }

  #takeWhileOpening(frame: FrameReader): void {
    const { user, password, host, vhost, query } = this.#uri;
    if (frame.kind === Descriptor.saslMechanisms) {
      const mechanism = MECHANISMS[(query.sasl ?? query.auth_mechanism ?? '').toLowerCase()] ?? 'PLAIN';
      this.#send('saslInit', {
        mechanism,
        response: Buffer.from(mechanism === 'PLAIN' ? `\0${user}\0${password}` : ''),
      });
    } else if (frame.kind === Descriptor.saslOutcome) {
      if (frame.decode('saslOutcome').code !== SaslCode.ok)
        throw new Error(`${this.#address} refused the login`);
      const { name = 'Keyway' } = this.#options;
      this.#outbox.write((this.#awaitedHeader = AMQP_HEADER));
      this.#send('open', {
        containerId: name,
        hostname: query.hostname ?? (vhost === '/' ? host : `vhost:${vhost}`),
        maxFrameSize: LARGEST_FRAME,
        idleTimeOut: IDLE_SECONDS * 1000,
        properties: Value.record({ product: Value.string('Keyway'), connection_name: Value.string(name) }),
      });
    } else if (this.#writer === undefined) this.#takeOpen(frame.decode('open'));
    else {
      const { incomingWindow = 0, nextOutgoingId = 0 } = frame.decode('begin');
      this.#writer.setWindow(incomingWindow, 0);
      this.#writer.nextIncomingId = nextOutgoingId;
      this.#state = 'open';
      clearTimeout(this.#deadline);
      this.#opened.resolve();
    }
  }

  #takeOpen({ maxFrameSize = Infinity, idleTimeOut }: Fields<'open'>): void {
    this.#writer = new TransferWriter(
      this.#outbox,
      0,
      Math.max(SMALLEST_FRAME_MAX, Math.min(maxFrameSize, LARGEST_FRAME)),
    );
    this.#send('begin', { nextOutgoingId: 0, incomingWindow: OPEN_WINDOW, outgoingWindow: OPEN_WINDOW });
    this.#heartbeat = new Heartbeat({
      seconds: IDLE_SECONDS,
      tickMs: Math.max(SHORTEST_TICK_MS, Math.min(idleTimeOut || Infinity, IDLE_SECONDS * 1000) / 4),
      beat: () => this.#outbox.writeIfIdle(HEARTBEAT),
      isListening: () => !this.#socket.isPaused(),
      onSilence: () => this.#lose('its heartbeats stopped'),
    });
  }

  #linkAt(handle: number): ClientLink {
    const link = this.#attached.get(handle);
    if (link === undefined) throw new MalformedError(`the broker used the unknown handle ${handle}`);
    return link;
  }

  #wake(): void {
    this.#writer?.resume();
    if (this.#state === 'open') for (const link of this.#links) link.wake();
  }

  #send<Name extends ListName>(name: Name, fields?: Fields<Name>): void {
    this.#outbox.write(encodeFrame(0, name, fields));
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
    if (this.#state === 'opening') this.#opened.reject(reason);
    this.#state = 'closed';
    this.#closed.resolve();
    clearTimeout(this.#deadline);
    this.#heartbeat?.stop();
    this.#options.signal?.removeEventListener('abort', this.#abort);
    this.#socket.destroy();
    for (const link of this.#links) link.attached.reject(reason);
  }
}
