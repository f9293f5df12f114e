import { ByteWriter } from '../../../support/bytes/byte-writer.ts';
import {
  copyBytes,
  copyPart,
  copyWords,
  lastingCopy,
  putU32,
  putU64,
  setU64,
  wordsOf,
} from '../../../support/bytes/bytes.ts';
import { sharingOf, SMALLEST_SHARED_BYTES } from '../../../support/bytes/shared-bytes.ts';
import type { Outbox } from '../../shared/outbox.ts';
import { beginHeaderFrame, cutBody, framedSize, writeBody } from '../codec/content-writer.ts';
import { beginFrame, endFrame, METHOD_FRAME } from '../codec/frames.ts';
import { type Arguments, methodId, type MethodName, writeMethod } from '../codec/methods.ts';
import type { AmqpMessage } from '../format/amqp-message.ts';
import { HAS_COPY_KEYS } from '../format/flags.ts';
import type { AddedHeaders } from './added-headers.ts';

const ACK = methodId('basic.ack');
const NACK = methodId('basic.nack');
const CONFIRM_SIZE = 13;
const DELIVER = methodId('basic.deliver');
const GET_OK = methodId('basic.get-ok');
const RETURN = methodId('basic.return');
const NO_ROUTE = new ByteWriter().u16(312).shortText('NO_ROUTE').view();
const WITHOUT_BCC = new Map([['BCC', undefined]]);

/** Writes one connection's frames. A message's address and properties go out as the bytes that they came in. */
export class Sender {
  readonly outbox: Outbox;
  frameMax: number;

  constructor(outbox: Outbox, frameMax: number) {
    this.outbox = outbox;
    this.frameMax = frameMax;
  }

  method<Name extends MethodName>(channel: number, name: Name, values?: Partial<Arguments<Name>>): void {
    if (name === 'tx.commit-ok') this.outbox.needsLease = true;
    this.outbox.write(writeMethod(new ByteWriter(), channel, name, values).view());
  }

  confirm(channel: number, tag: number, multiple: boolean, isAck: boolean): void {
    const { outbox } = this;
    outbox.needsLease = true;
    const out = beginFrame(outbox, METHOD_FRAME, channel, CONFIRM_SIZE);
    const at = putU64(out, putU32(out, outbox.position, isAck ? ACK : NACK), tag);
    out[at] = multiple ? 1 : 0;
    endFrame(outbox, out, at + 1);
  }

  /** `head` is from `deliveryHead`. */
  deliver(channel: number, head: DataView, tag: number, redelivered: boolean, message: AmqpMessage): void {
    const { outbox } = this;
    const { keyBytes, addressStart, keyEnd } = message;
    outbox.needsLease = true;
    const headSize = head.byteLength;
    const out = beginFrame(outbox, METHOD_FRAME, channel, headSize + 9 + keyEnd - addressStart);
    const words = wordsOf(out);
    const at = setU64(words, copyWords(head, 0, headSize, words, outbox.position), tag);
    words.setUint8(at, redelivered ? 1 : 0);
    endFrame(outbox, out, copyPart(keyBytes, addressStart, keyEnd, out, at + 1));
  }

  getOk(
    channel: number,
    tag: number,
    redelivered: boolean,
    message: AmqpMessage,
    messageCount: number,
  ): void {
    this.outbox.needsLease = true;
    const payload = new ByteWriter().u32(GET_OK).u64(tag).u8(Number(redelivered));
    this.#methodFrame(channel, withAddress(payload, message).u32(messageCount));
  }

  returnUnroutable(channel: number, message: AmqpMessage): void {
    this.#methodFrame(channel, withAddress(new ByteWriter().u32(RETURN).bytes(NO_ROUTE), message));
    this.content(channel, message, undefined);
  }

  /** The header frame and the body frames that follow a method. */
  content(channel: number, message: AmqpMessage, added: AddedHeaders | undefined): void {
    if (message.flags & HAS_COPY_KEYS) {
      message = message.copy({ properties: message.properties.edited({}, WITHOUT_BCC) });
    }
    if (added !== undefined) message = added.makeRoomIn(message);
    const { outbox, frameMax } = this;
    const { properties, bodyBytes, bodyStart, bodyEnd, bodySize } = message;
    const size = added === undefined ? properties.size : properties.sizeWithHeaders(added.entries);
    const out = beginHeaderFrame(outbox, channel, size, bodySize);
    const propertiesEnd =
      added === undefined
        ? copyPart(properties.bytes, properties.start, properties.end, out, outbox.position)
        : properties.putWithHeaders(out, outbox.position, added.entries);
    endFrame(outbox, out, propertiesEnd);

    const sharing = bodySize >= SMALLEST_SHARED_BYTES ? sharingOf(bodyBytes) : undefined;
    if (sharing === undefined) return writeBody(outbox, channel, frameMax, bodyBytes, bodyStart, bodyEnd);
    const frames = cutBody(channel, frameMax, bodyBytes.subarray(bodyStart, bodyEnd));
    outbox.share(frames, framedSize(bodySize, frameMax), sharing);
  }

  #methodFrame(channel: number, { buffer, length }: ByteWriter): void {
    const out = beginFrame(this.outbox, METHOD_FRAME, channel, length);
    endFrame(this.outbox, out, copyBytes(buffer, 0, length, out, this.outbox.position));
  }
}

/** What every `basic.deliver` to one consumer begins with. */
export function deliveryHead(consumerTag: string): DataView {
  return new DataView(lastingCopy(new ByteWriter().u32(DELIVER).shortText(consumerTag).view()).buffer);
}

function withAddress(writer: ByteWriter, message: AmqpMessage): ByteWriter {
  return writer.bytes(message.keyBytes, message.addressStart, message.keyEnd);
}
