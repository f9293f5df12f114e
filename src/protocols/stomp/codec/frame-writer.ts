import { isUtf8 } from 'node:buffer';
import { NO_BYTES } from '../../../support/bytes/bytes.ts';
import type { Outbox } from '../../shared/outbox.ts';
import type { SocketLike } from '../../shared/socket-like.ts';
import { headerLine, type Version } from './versions.ts';

const HEARTBEAT = Buffer.from('\n');
/** Clients that read by lines need the line break. */
const END_OF_FRAME = Buffer.from('\0\n');

/** Writes a connection's frames. Over WebSocket each frame is one message, which is text unless its body is not. */
export class FrameWriter {
  readonly outbox: Outbox;
  /** Until a version has been agreed, nothing is escaped that need not be. */
  version: Version = '1.0';
  readonly #stream: SocketLike;

  constructor(outbox: Outbox, stream: SocketLike) {
    this.outbox = outbox;
    this.#stream = stream;
  }

  /** Leaves out a header with no name or with a NUL, for which STOMP has no escape. */
  frame(command: string, headers: Iterable<readonly [string, string]>, body = NO_BYTES): void {
    const { outbox } = this;
    let head = `${command}\n`;
    for (const [name, value] of headers) {
      const line = headerLine(name, value, this.version);
      if (name !== '' && !line.includes('\0')) head += line;
    }
    head += body.length === 0 ? '\n' : `content-length:${body.length}\n\n`;
    const headSize = Buffer.byteLength(head);
    this.#stream.announceMessage?.(headSize + body.length + END_OF_FRAME.length, isUtf8(body));
    const out = outbox.reserve(headSize);
    outbox.position += out.write(head, outbox.position);
    outbox.writeRange(body, 0, body.length);
    outbox.write(END_OF_FRAME);
  }

  heartbeatIfIdle(): void {
    if (!this.outbox.hasWritten) this.#stream.announceMessage?.(HEARTBEAT.length, true);
    this.outbox.writeIfIdle(HEARTBEAT);
  }
}
