// All that relies on undocumented parts of Node. test/server/node-internals.test.ts fails if those parts change.
import { closeSync, openSync, writeSync } from 'node:fs';
import { IncomingMessage, type Server as HttpServer } from 'node:http';
import { Socket, type SocketConstructorOpts } from 'node:net';
import { devNull } from 'node:os';
import { TLSSocket, type TLSSocketOptions } from 'node:tls';
import { getSystemErrorName } from 'node:util';
import type { ClientCertificate } from '../../broker/access/client-certificate.ts';
import type { TlsSession } from '../../broker/listeners.ts';
import { READ_TARGET } from './input.ts';
import type { ServerTls } from './server-tls.ts';
import type { SocketLike } from './socket-like.ts';

const RETRY_CLOSE_MS = 1000;

/** Where a socket's reads go. */
export interface ReadTarget {
  readonly buffer: Buffer;
  callback(length: number): void;
}

/** libuv's side of a socket, which owns the descriptor. */
export interface Handle {
  readonly fd: number;
  readStop(): void;
  close(): void;
}

interface IpcPipe extends Handle {
  pendingHandle: Handle | undefined;
  open(fd: number): number;
  writeBuffer(request: object, bytes: Buffer, handle: Handle): number;
}

interface Bindings {
  pipe_wrap: { Pipe: new (type: number) => IpcPipe; constants: { IPC: number } };
  stream_wrap: { WriteWrap: new () => object };
}

type SocketWithHandle = Socket & { _handle: Handle | null };

/** The handles that `readPrefix` has read from. */
const prefixed = new WeakSet<Handle>();

export interface SocketOptions {
  readonly onread?: ReadTarget;
  readonly tls?: ServerTls | undefined;
  readonly allowHalfOpen?: boolean;
}

/**
 * Node allocates a buffer for each read, which at full speed keeps the garbage collector running all the time. The
 * remedy, `onread`, can be given only when a socket is made, so the accepted socket's handle moves to a new socket.
 */
export function adoptSocket(accepted: Socket, options: SocketOptions): Socket & SocketLike {
  return socketOn(takeHandle(accepted), options).on('close', () => accepted.destroy());
}

/** With `tls`, the socket is the server's side of TLS. */
export function socketOn(handle: Handle, { tls, ...options }: SocketOptions): Socket & SocketLike {
  if (tls !== undefined) return new SecureSocket(handle, tls, options);
  // A handle that has read into a given buffer can never again allocate its own, so the stream gets copies.
  const callback = (length: number): boolean => socket.push(Buffer.from(READ_TARGET.subarray(0, length)));
  if (prefixed.has(handle)) options.onread ??= { buffer: READ_TARGET, callback };
  const socket: PlainSocket = new PlainSocket({ handle, ...options } as SocketConstructorOpts);
  return socket;
}

/**
 * Reads the first bytes of a socket that was accepted paused, and leaves the rest with the kernel. `missingFrom` says how
 * many more to read, until it says 0 or throws. Resolves with `undefined` if the socket closes first.
 */
export function readPrefix(
  accepted: Socket,
  missingFrom: (start: Buffer) => number,
): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    const handle = takeHandle(accepted);
    let prefix = Buffer.alloc(0);
    let missing = missingFrom(prefix);
    const callback = (length: number, bytes: Buffer): boolean => {
      prefix = Buffer.concat([prefix, bytes.subarray(0, length)]);
      try {
        missing = missingFrom(prefix);
      } catch (error) {
        reject(error);
        return false;
      }
      if (missing > 0 || accepted.destroyed) return true;
      (accepted as SocketWithHandle)._handle = takeHandle(reader);
      prefixed.add(handle);
      resolve(prefix);
      return false;
    };
    const onread = { buffer: () => Buffer.allocUnsafe(missing), callback };
    const reader = new Socket({ handle, onread } as SocketConstructorOpts);
    reader.on('error', () => {}).on('close', () => resolve(void accepted.destroy()));
    accepted.once('close', () => reader.destroy());
  });
}

/** Node times an HTTP server's requests only once the server listens, and this server is given its sockets instead. */
export function enforceTimeouts(server: HttpServer): HttpServer {
  server.emit('listening');
  return server;
}

/**
 * Once a server listens for `upgrade`, Node gives it every request that offers one, such as each request of Java's client,
 * which offers HTTP/2. With this class for its requests, the server answers the unwanted offers in the ordinary way.
 */
export function upgradingOnly(isWanted: (request: IncomingMessage) => boolean): typeof IncomingMessage {
  return class extends IncomingMessage {
    /** Set by the base class's constructor, before a private field would exist. */
    declare offersUpgrade: boolean;

    get upgrade(): boolean {
      return this.offersUpgrade && (this.method === 'CONNECT' || isWanted(this));
    }

    set upgrade(isOffered: boolean) {
      this.offersUpgrade = isOffered;
    }
  };
}

class PlainSocket extends Socket implements SocketLike {
  /** Asking the handle costs a call into Node. */
  readonly #descriptor = (this as Socket as SocketWithHandle)._handle!.fd;

  /** A write through the stream costs several times as much as the system call's own wrapper. */
  tryWrite(bytes: Buffer, start: number, end: number): number {
    if (this.destroyed || this.writableCorked > 0 || this.writableLength > 0) return start;
    try {
      return start + writeSync(this.#descriptor, bytes, start, end - start);
    } catch {
      // The kernel's buffer is full, or the socket has an error, which an ordinary write will report.
      return start;
    }
  }
}

/** `TLSSocket` takes `onread` only if it is given no socket, so the handle comes in among the options. */
class SecureSocket extends TLSSocket implements SocketLike {
  declare readonly _tlsOptions: { readonly handle: Handle };
  declare readonly _handle: { verifyError(): Error | null };
  certificate: ClientCertificate | undefined;
  tlsSession: TlsSession | undefined;

  /** Unless a certificate is required, a bad one fails only a login, which can say why. The client may have a password. */
  constructor(handle: Handle, tls: ServerTls, options: SocketOptions) {
    const { requiresCertificate } = tls;
    const { isCertificateLogin } = tls.options;
    const requestCert = requiresCertificate || isCertificateLogin;
    const tlsOptions = {
      isServer: true,
      secureContext: tls.context,
      requestCert,
      rejectUnauthorized: requiresCertificate,
    };
    super(undefined!, { handle, ...tlsOptions, ...options } as TLSSocketOptions);
    Object.assign(this, { connecting: false });
    // Outside a `tls.Server` only this event tells of a damaged record, and the socket would stay open.
    this.on('_tlsError', () => this.destroy());
    this.once('secure', () => {
      this.tlsSession = { protocol: this.getProtocol(), cipher: this.getCipher().standardName };
      const certificate = requestCert ? this.#readCertificate() : undefined;
      // `rejectUnauthorized` fails only a full handshake with no certificate: not a bad certificate, nor a resumed session.
      const fault = certificate === undefined ? 'the client showed none' : certificate.fault;
      if (requiresCertificate && fault !== undefined)
        this.destroy(new Error(`this port requires a certificate that tls-client-ca vouches for: ${fault}`));
      else if (isCertificateLogin) this.certificate = certificate;
    });
  }

  /** Only a `tls.Server` sets `authorized`. */
  #readCertificate(): ClientCertificate | undefined {
    const {
      subject,
      issuer,
      serialNumber,
      valid_from: validFrom,
      valid_to: validTo,
    } = this.getPeerCertificate();
    if (validTo === undefined) return undefined;
    return {
      names: [subject?.CN ?? []].flat(),
      subject: distinguishedName(subject),
      issuer: distinguishedName(issuer),
      serialNumber,
      validFrom: Date.parse(validFrom),
      expiresAt: Date.parse(validTo),
      fault: this._handle.verifyError()?.message,
    };
  }

  _wrapHandle(): unknown {
    const { _wrapHandle: wrap } = TLSSocket.prototype as unknown as {
      _wrapHandle: (...all: unknown[]) => unknown;
    };
    return wrap.call(this, null, this._tlsOptions.handle, false);
  }
}

/** Sends sockets over a Unix socket, as `child_process` does. */
export class HandleSender {
  readonly #accepted: Handle;
  readonly #pipe = newIpcPipe();

  /** Only a pipe that was made for IPC can carry handles, so such a pipe shares the accepted socket's descriptor. */
  constructor(accepted: Socket) {
    this.#accepted = takeHandle(accepted);
    this.#accepted.readStop();
    const status = this.#pipe.open(this.#accepted.fd);
    if (status !== 0) throw new Error(`cannot open a pipe for sockets: ${getSystemErrorName(status)}`);
  }

  /** The socket gives up its handle, which is closed here once the copy is on its way. */
  send(label: Buffer, socket: Socket, onFailure: () => void): void {
    const handle = takeHandle(socket);
    const oncomplete = (status: number): void => {
      handle.close();
      if (status !== 0) onFailure();
    };
    const request = Object.assign(new (binding('stream_wrap').WriteWrap)(), { label, oncomplete });
    const status = this.#pipe.writeBuffer(request, label, handle);
    if (status !== 0) process.nextTick(oncomplete, status);
  }

  close(): void {
    const { fd } = this.#accepted;
    this.#pipe.close();
    closeStaleHandle(this.#accepted, fd);
  }
}

/** Connects to a `HandleSender`. Each label is read into `label`, whose size all labels must have. */
export function receiveHandles(
  path: string,
  label: Buffer,
  onHandle: (handle: Handle | undefined) => void,
): Socket {
  const pipe = newIpcPipe();
  const callback = (): void => {
    const handle = pipe.pendingHandle;
    pipe.pendingHandle = undefined;
    onHandle(handle);
  };
  const options = { handle: pipe, onread: { buffer: label, callback }, pauseOnCreate: true };
  return new Socket(options as SocketConstructorOpts).connect(path).resume();
}

/**
 * Closing a handle closes its descriptor's number, which by now may belong to a file of the broker's. So the number
 * is first taken again for the null device. The kernel gives out the lowest free number.
 */
function closeStaleHandle(handle: Handle, fd: number): void {
  const opened: number[] = [];
  try {
    while ((opened.at(-1) ?? -1) < fd) opened.push(openSync(devNull, 'r'));
  } catch {
    // No descriptor is free at the moment.
  }
  if (opened.at(-1) === fd) handle.close();
  else setTimeout(closeStaleHandle, RETRY_CLOSE_MS, handle, fd).unref();
  for (const each of opened) if (each !== fd) closeSync(each);
}

function takeHandle(socket: Socket): Handle {
  const donor = socket as SocketWithHandle;
  const handle = donor._handle!;
  donor._handle = null;
  return handle;
}

function newIpcPipe(): IpcPipe {
  const { Pipe, constants } = binding('pipe_wrap');
  return new Pipe(constants.IPC);
}

function binding<Name extends keyof Bindings>(name: Name): Bindings[Name] {
  return (process as unknown as { binding(name: Name): Bindings[Name] }).binding(name);
}

/** The last part comes first, as RFC 4514 has it. */
function distinguishedName(parts: object = {}): string {
  return Object.entries(parts)
    .flatMap(([type, values]: [string, string | string[]]) =>
      [values].flat().map((value) => `${type}=${value}`),
    )
    .reverse()
    .join();
}
