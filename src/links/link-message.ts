import type { Field } from '../message/field-table.ts';
import { type ContentHandler, ContentReader } from '../protocols/amqp091/codec/content-reader.ts';
import type { FrameReader } from '../protocols/amqp091/codec/frame-reader.ts';
import { methodId } from '../protocols/amqp091/codec/methods.ts';
import {
  type HeaderChanges,
  Properties,
  type PropertyChanges,
} from '../protocols/amqp091/format/properties.ts';
import { copyBytes, getU64, NO_BYTES } from '../support/bytes/bytes.ts';
import { MalformedError } from '../support/errors.ts';

const DELIVER = methodId('basic.deliver');
const RETURN = methodId('basic.return');
/** The largest body that RabbitMQ can be set to take. */
const LARGEST_BODY = 512 << 20;

const CC_NAME = Buffer.from('CC');

const view = new Properties();
let serials = 0;

/** A message on its way across a link, in the bytes that it came in. It is kept until the destination confirms. */
export class LinkMessage {
  readonly serial = ++serials;
  /** The exchange and the routing key, each behind its length. */
  address = NO_BYTES;
  properties = NO_BYTES;
  body = NO_BYTES;
  /** The message in AMQP 1.0's encoding. While it has this, the three parts above are not in use. */
  sections: Buffer | undefined;
  tag = 0;
  isRedelivered = false;
  /** The message's offset, if the source is a stream. */
  offset: number | undefined;
  /** The message as the stream stores it, before the link's edits and conversions. */
  storedProperties = NO_BYTES;
  storedBody = NO_BYTES;
  /** An `abandoned` message will be redelivered by its source, so the link does not retry it. */
  state: 'unconfirmed' | 'confirmed' | 'abandoned' = 'unconfirmed';
  isReturned = false;
  /** The tag under which the destination's present channel last refused the message. */
  refusedAs: number | undefined;

  get size(): number {
    return this.properties.length + this.body.length + (this.sections?.length ?? 0);
  }

  get exchange(): Buffer {
    return this.address.subarray(1, 1 + this.address[0]);
  }

  get routingKey(): Buffer {
    return this.address.subarray(2 + this.address[0]);
  }

  /** The view is valid until the next call, on any message. */
  readProperties(): Properties {
    view.point(this.properties, 0, this.properties.length);
    view.check();
    return view;
  }

  /** Properties and headers that are not changed keep their bytes. */
  edit(changes: PropertyChanges, headers?: HeaderChanges): void {
    this.properties = this.readProperties().edited(changes, headers);
  }
}

/** The header changes that rename `CC`, which would otherwise route the message to its extra queues again. */
export function renameCc(message: LinkMessage): Map<string, Field | undefined> | undefined {
  const copies = message.readProperties().header(CC_NAME);
  return copies && new Map<string, Field | undefined>().set('CC', undefined).set('x-original-cc', copies);
}

/** Puts the deliveries or the returns of one channel together from their frames. */
export class LinkMessageReader implements ContentHandler {
  readonly #onMessage: (message: LinkMessage) => void;
  #message!: LinkMessage;
  readonly #content: ContentReader = new ContentReader(this);

  constructor(onMessage: (message: LinkMessage) => void) {
    this.#onMessage = onMessage;
  }

  /** Returns whether the frame was part of a message. */
  take(frame: FrameReader): boolean {
    return this.#content.take(frame) || this.#takeMethod(frame);
  }

  onHeader(bytes: Buffer, start: number, end: number, bodySize: number): void {
    if (end - start < 2) throw new MalformedError('a content header has no property flags');
    if (bodySize > LARGEST_BODY)
      throw new MalformedError(`a link carries no body of over ${LARGEST_BODY} bytes`);
    this.#message.properties = copyOf(bytes, start, end);
  }

  onBody(bytes: Buffer, start: number, end: number): void {
    this.#message.body = this.#content.handOver(bytes)
      ? bytes.subarray(start, end)
      : copyOf(bytes, start, end);
    this.#onMessage(this.#message);
  }

  #takeMethod({ methodId: id, bytes, start, end }: FrameReader): boolean {
    if (id !== DELIVER && id !== RETURN) return false;
    const message = (this.#message = new LinkMessage());
    // A delivery begins with the consumer's tag, and a return with a code and a text.
    let at = start + (id === DELIVER ? 4 : 6);
    at += 1 + bytes[at];
    if (id === DELIVER) {
      message.tag = getU64(bytes, at);
      message.isRedelivered = bytes[at + 8] !== 0;
      at += 9;
    }
    const keyAt = at + 1 + bytes[at];
    if (keyAt + 1 + bytes[keyAt] !== end)
      throw new MalformedError("a message's address does not fill its frame");
    message.address = copyOf(bytes, at, end);
    this.#content.begin();
    return true;
  }
}

function copyOf(bytes: Buffer, start: number, end: number): Buffer {
  const copy = Buffer.allocUnsafe(end - start);
  copyBytes(bytes, start, end, copy, 0);
  return copy;
}
