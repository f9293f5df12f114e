import { getU16, NO_BYTES } from '../../../support/bytes/bytes.ts';
import { MalformedError } from '../../../support/errors.ts';
import { holdBytes } from '../../shared/input-limits.ts';
import { type ContentHandler, ContentReader } from '../codec/content-reader.ts';
import { BASIC_CLASS, CONTENT_PREFIX_SIZE, HEADER_FRAME, METHOD_FRAME } from '../codec/frames.ts';
import { AmqpMessage } from '../format/amqp-message.ts';
import { NO_PROPERTIES } from '../format/properties.ts';
import type { ConnectionContext } from './context.ts';
import { AmqpError } from './errors.ts';

/** Checks the parts of a channel's published message as they come, and points `message` at them. */
export class IncomingPublish implements ContentHandler {
  readonly message = new AmqpMessage();
  isMandatory = false;
  readonly content: ContentReader = new ContentReader(this);
  readonly #context: ConnectionContext;
  #pointsAtInput = false;

  constructor(context: ConnectionContext) {
    this.#context = context;
  }

  /** Takes the payload of a `basic.publish`: the method's id, two reserved bytes, the address and the flags. */
  takeMethod(bytes: Buffer, start: number, end: number): void {
    const { message } = this;
    message.pointAddress(bytes, start + 6);
    if (message.keyEnd !== end - 1)
      throw new MalformedError('the arguments of basic.publish do not fill their frame');
    const flags = bytes[end - 1];
    if (flags & 2) throw new AmqpError('NOT_IMPLEMENTED', 'immediate=true');
    this.isMandatory = (flags & 1) !== 0;
    this.content.begin();
    this.#pointsAtInput = true;
  }

  onHeader(bytes: Buffer, start: number, end: number, size: number): void {
    const classId = getU16(bytes, start - CONTENT_PREFIX_SIZE);
    if (classId !== BASIC_CLASS) {
      throw new AmqpError(
        'UNEXPECTED_FRAME',
        `expected content header for class 60, got one for class ${classId} instead`,
      );
    }
    const { message } = this;
    const { maxMessageSize } = this.#context;
    if (size > maxMessageSize) {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `message size ${size} is larger than configured max size ${maxMessageSize}`,
      );
    }
    message.properties.point(bytes, start, end);
    message.properties.check();
    this.#pointsAtInput = true;
  }

  onBody(bytes: Buffer, start: number, end: number): void {
    this.message.pointBody(bytes, start, end);
    this.message.arrivedAt = this.#context.now;
  }

  onBuffered(change: number): void {
    holdBytes(this.#context, change);
  }

  /** The input's bytes are about to be reused, so the parts of an unfinished message are copied. */
  endOfInput(): void {
    const { message, content } = this;
    content.releaseBuffer();
    if (content.expected === METHOD_FRAME) return message.clear();
    if (!this.#pointsAtInput) return;
    if (content.expected === HEADER_FRAME) message.properties.point(NO_PROPERTIES, 0, NO_PROPERTIES.length);
    message.pointBody(NO_BYTES, 0, 0);
    message.ownBytes();
    this.#pointsAtInput = false;
  }
}
