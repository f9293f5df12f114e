import { TEN_YEARS_MS } from '../broker/arguments/checks.ts';
import { Message, MessageFlag } from '../message/message.ts';
import { NO_PROPERTIES, type Properties, Property } from '../message/properties.ts';
import { ByteWriter } from '../support/byte-writer.ts';
import { getU16, getU64, NO_BYTES } from '../support/bytes.ts';
import { MalformedError } from '../support/errors.ts';
import {
  BASIC_CLASS,
  BODY_FRAME,
  CONTENT_PREFIX_SIZE,
  HEADER_FRAME,
  METHOD_FRAME,
} from '../wire/amqp/frames.ts';
import { AmqpError } from './errors.ts';
import type { Link } from './link.ts';

const PERSISTENT = 2;
const COPY_HEADERS = [Buffer.from('CC'), Buffer.from('BCC')];
/** On top of one message of the largest size. */
const MOST_UNCOMMITTED_BYTES = 256 << 20;

/** Counts bytes toward the limit on what one connection has sent and the broker cannot store yet. */
export function holdBytes(link: Link, bytes: number): void {
  if (link.uncommittedBytes + bytes > MOST_UNCOMMITTED_BYTES + link.maxMessageSize) {
    const detail = `open transactions and unfinished messages on one connection exceed ${MOST_UNCOMMITTED_BYTES} bytes`;
    throw new AmqpError('PRECONDITION_FAILED', detail);
  }
  link.uncommittedBytes += bytes;
}

/** Puts a channel's published message together from its frames, copying only a body that comes in several. */
export class Incoming {
  readonly message = new Message();
  isMandatory = false;
  /** The type of frame that must come next on the channel. */
  expected = METHOD_FRAME;
  readonly #link: Link;
  #pointsAtInput = false;
  #bodySize = 0;
  #bodyParts: ByteWriter | undefined;

  constructor(link: Link) {
    this.#link = link;
  }

  /** Takes the payload of a `basic.publish`: the method's id, two reserved bytes, the address and the flags. */
  takeMethod(bytes: Buffer, start: number, end: number): void {
    const { message } = this;
    message.pointAddress(bytes, start + 6);
    if (message.addressEnd !== end - 1)
      throw new MalformedError('the arguments of basic.publish do not fill their frame');
    const flags = bytes[end - 1];
    if (flags & 2) throw new AmqpError('NOT_IMPLEMENTED', 'immediate=true');
    this.isMandatory = (flags & 1) !== 0;
    this.expected = HEADER_FRAME;
    this.#pointsAtInput = true;
  }

  /** Returns whether the message is whole. */
  takeHeader(bytes: Buffer, start: number, end: number): boolean {
    if (end - start < CONTENT_PREFIX_SIZE) throw new MalformedError('a content header is cut short');
    const classId = getU16(bytes, start);
    if (classId !== BASIC_CLASS) {
      throw new AmqpError(
        'UNEXPECTED_FRAME',
        `expected content header for class 60, got one for class ${classId} instead`,
      );
    }
    const { message } = this;
    const { maxMessageSize } = this.#link;
    const size = getU64(bytes, start + 4);
    if (size > maxMessageSize) {
      throw new AmqpError(
        'PRECONDITION_FAILED',
        `message size ${size} is larger than configured max size ${maxMessageSize}`,
      );
    }
    message.properties.point(bytes, start + CONTENT_PREFIX_SIZE, end);
    message.properties.check();
    this.#bodySize = size;
    this.expected = BODY_FRAME;
    this.#pointsAtInput = true;
    return size === 0 && this.#finish(NO_BYTES, 0, 0);
  }

  /** Returns whether the message is whole. */
  takeBody(bytes: Buffer, start: number, end: number): boolean {
    if (this.#bodyParts === undefined && end - start === this.#bodySize)
      return this.#finish(bytes, start, end);
    const parts = (this.#bodyParts ??= new ByteWriter());
    if (parts.length + end - start > this.#bodySize) {
      throw new MalformedError('content body frame exceeds remaining content size');
    }
    holdBytes(this.#link, end - start);
    if (parts.bytes(bytes, start, end).length < this.#bodySize) return false;
    this.dropParts();
    return this.#finish(parts.buffer, 0, parts.length);
  }

  /** Checks the properties that the broker acts on, and notes which the whole message has. */
  inspect(): void {
    const { message } = this;
    const { properties } = message;
    let flags = properties.number(Property.deliveryMode) === PERSISTENT ? 0 : MessageFlag.transient;
    if (properties.has(Property.userId)) checkUser(properties.text(Property.userId), this.#link.session.user);
    if (properties.has(Property.expiration)) flags |= checkExpiration(properties.text(Property.expiration)!);
    if (properties.has(Property.priority)) flags |= MessageFlag.hasPriority;
    if (properties.has(Property.headers)) flags |= checkCopyKeys(properties);
    message.flags = flags;
    message.arrivedAt = this.#link.now;
  }

  /** The input's bytes are about to be reused, so what has come of a message is copied out of them. */
  endOfInput(): void {
    const { message } = this;
    if (this.expected === METHOD_FRAME) return message.clear();
    if (!this.#pointsAtInput) return;
    if (this.expected === HEADER_FRAME) message.properties.point(NO_PROPERTIES, 0, NO_PROPERTIES.length);
    message.pointBody(NO_BYTES, 0, 0);
    message.ownBytes();
    this.#pointsAtInput = false;
  }

  dropParts(): void {
    this.#link.uncommittedBytes -= this.#bodyParts?.length ?? 0;
    this.#bodyParts = undefined;
  }

  #finish(bytes: Buffer, start: number, end: number): boolean {
    this.message.pointBody(bytes, start, end);
    this.expected = METHOD_FRAME;
    return true;
  }
}

function checkUser(claimed: string | undefined, user: string): void {
  if (claimed === user) return;
  throw new AmqpError(
    'PRECONDITION_FAILED',
    `user_id property set to '${claimed}' but authenticated user was '${user}'`,
  );
}

function checkExpiration(text: string): number {
  const [, digits, leftover] = /^([+-]?\d+)(.*)$/s.exec(text) ?? [];
  const value = Number(digits);
  if (leftover === '' && value >= 0 && value <= TEN_YEARS_MS) return MessageFlag.hasExpiration;
  let fault = `{${value < 0 ? 'value_negative' : 'value_too_large'},${digits}}`;
  if (leftover !== '') fault = digits === undefined ? 'no_integer' : `{leftover_string,"${leftover}"}`;
  throw new AmqpError('PRECONDITION_FAILED', `invalid expiration '${text}': ${fault}`);
}

function checkCopyKeys(properties: Properties): number {
  let flag = 0;
  for (const name of COPY_HEADERS) {
    const header = properties.header(name);
    if (header === undefined) continue;
    if (header.tag !== 'A') {
      const fault = `{unacceptable_type_in_header,"${name.toString()}",${header.typeName}}`;
      throw new AmqpError('PRECONDITION_FAILED', `invalid message: ${fault}`);
    }
    flag = MessageFlag.hasCopyKeys;
  }
  return flag;
}
