import type { Socket } from 'node:net';
import type { ClientCertificate } from '../../../broker/access/client-certificate.ts';
import type { TlsSession } from '../../../broker/listeners.ts';
import { describeError } from '../../../support/errors.ts';
import type { SocketLike, UpgradedStream } from '../socket-like.ts';
import { frameHeader, type FrameListener, FrameReader, OPCODE } from './frames.ts';

const STATUS = { normal: 1000, protocolError: 1002 };
/** How long a client that has said goodbye, or has broken the protocol, may take to read what is left. */
const LINGER_MS = 2000;

/** A message that has been announced and not yet written whole. */
interface OutgoingMessage {
  bytesLeft: number;
  opcode: number;
}

/** A WebSocket as a stream of bytes, with the back-pressure of its socket in both directions. */
export class WebSocketStream implements UpgradedStream, FrameListener {
  readonly isSecure: boolean;
  readonly certificate: ClientCertificate | undefined;
  readonly #socket: Socket;
  readonly #reader = new FrameReader(this);
  #announced: Set<OutgoingMessage> | undefined;
  #takeInput!: (bytes: Buffer) => void;
  #owedPong: Buffer | undefined;
  #isClosing = false;

  constructor(socket: Socket, isSecure: boolean, certificate: ClientCertificate | undefined) {
    this.#socket = socket;
    this.isSecure = isSecure;
    this.certificate = certificate;
  }

  get tlsSession(): TlsSession | undefined {
    return (this.#socket as SocketLike).tlsSession;
  }

  get destroyed(): boolean {
    return this.#socket.destroyed;
  }

  get writable(): boolean {
    return this.#socket.writable;
  }

  get writableLength(): number {
    return this.#socket.writableLength;
  }

  start(takeInput: (bytes: Buffer) => void): this {
    this.#takeInput = takeInput;
    this.#socket.on('data', (read: Buffer) => this.#read(read)).on('end', () => this.onGoodbye());
    return this;
  }

  announceMessage(size: number, isText: boolean): void {
    (this.#announced ??= new Set()).add({ bytesLeft: size, opcode: isText ? OPCODE.text : OPCODE.binary });
  }

  /** Bytes that belong to no announced message go as one binary message. */
  write(bytes: Buffer, done: Parameters<SocketLike['write']>[1]): void {
    const socket = this.#socket;
    socket.cork();
    let start = 0;
    for (const message of this.#announced ?? []) {
      const end = Math.min(bytes.length, start + message.bytesLeft);
      message.bytesLeft -= end - start;
      if (message.bytesLeft === 0) this.#announced!.delete(message);
      socket.write(frameHeader(message.opcode, message.bytesLeft === 0, end - start));
      socket.write(bytes.subarray(start, end), end === bytes.length ? done : undefined);
      message.opcode = OPCODE.continuation;
      start = end;
      if (start === bytes.length) break;
    }
    if (start < bytes.length) {
      socket.write(frameHeader(OPCODE.binary, true, bytes.length - start));
      socket.write(bytes.subarray(start), done);
    }
    socket.uncork();
  }

  cork(): void {
    this.#socket.cork();
  }

  uncork(): void {
    this.#socket.uncork();
  }

  end(status = STATUS.normal, reason = ''): void {
    const payload = Buffer.concat([Buffer.of(status >> 8, status), Buffer.from(reason)]);
    if (this.writable) this.#socket.end(controlFrame(OPCODE.close, payload));
  }

  destroy(): void {
    this.#socket.destroy();
  }

  pause(): void {
    this.#socket.pause();
  }

  resume(): void {
    this.#socket.resume();
  }

  on(event: 'close' | 'error', listener: () => void): void {
    this.#socket.on(event, listener);
  }

  once(event: 'close', listener: () => void): void {
    this.#socket.once(event, listener);
  }

  onData(bytes: Buffer): void {
    this.#takeInput(bytes);
  }

  /** A client that pings without reading gets an answer only to its latest ping, so that pongs do not pile up. */
  onPing(payload: Buffer): void {
    const wasOwed = this.#owedPong !== undefined;
    this.#owedPong = controlFrame(OPCODE.pong, payload);
    if (wasOwed) return;
    if (this.#socket.writableNeedDrain) this.#socket.once('drain', () => this.#sendPong());
    else this.#sendPong();
  }

  onGoodbye(): void {
    this.#close(STATUS.normal, '');
  }

  #read(read: Buffer): void {
    try {
      if (!this.#isClosing) this.#reader.push(read);
    } catch (error) {
      this.#close(STATUS.protocolError, describeError(error).slice(0, 100));
    }
  }

  #sendPong(): void {
    if (this.writable) this.#socket.write(this.#owedPong!);
    this.#owedPong = undefined;
  }

  /** The replies to this turn's input go first. */
  #close(status: number, reason: string): void {
    if (this.#isClosing) return;
    this.#isClosing = true;
    setImmediate(() => this.end(status, reason));
    setTimeout(() => this.destroy(), LINGER_MS).unref();
  }
}

function controlFrame(opcode: number, payload: Buffer): Buffer {
  return Buffer.concat([frameHeader(opcode, true, payload.length), payload]);
}
