// A transaction's sends and acks as its journal's own log stores them, until the transaction ends.
import { LogReader } from '../../storage/log/log-reader.ts';
import type { Log } from '../../storage/log/log.ts';
import { MESSAGE_HEADER_SIZE, messageFlags, messageSpan, type Payload } from '../../storage/log/records.ts';
import { ByteReader } from '../../support/bytes/byte-reader.ts';
import { ByteWriter } from '../../support/bytes/byte-writer.ts';
import { OffsetSet } from '../../support/collections/offset-set.ts';
import { MalformedError } from '../../support/errors.ts';
import type { HeldTarget } from '../cluster/journals.ts';

/** In place of a message format's id, so that an operation can never pass for a message. */
const NO_FORMAT = 0;
const Kind = { send: 1, ack: 2 } as const;

export interface Send {
  /** The ids of logs, or the labels of held messages. */
  readonly targets: readonly (number | HeldTarget)[];
  /** The message as `writeRecord` writes it. */
  readonly record: Buffer;
  /** A later send with this key in the same transaction is a resend, and is dropped. */
  readonly resendKey?: string;
  /** For deduplication: the producer's highest sequence id in the message, in decimal, which the commit records. */
  readonly sequence?: { readonly producer: string; readonly last: string };
}

export interface Ack {
  readonly logId: number;
  readonly cursor: string;
  readonly offsets: OffsetSet;
}

export type Operation = Send | Ack;

export const isSend = (operation: Operation): operation is Send => 'record' in operation;

export function encodeOperation(id: number, operation: Operation, now: number): Payload {
  const writer = new ByteWriter().u8(NO_FORMAT).varint(id);
  if (isSend(operation)) {
    const { record, ...details } = operation;
    writer
      .u8(Kind.send)
      .longBytes(Buffer.from(JSON.stringify(details)))
      .bytes(record);
  } else {
    writer.u8(Kind.ack).varint(operation.logId).longBytes(Buffer.from(operation.cursor));
    operation.offsets.writeTo(writer);
  }
  return payloadOf(writer.view(), 0, 1, now);
}

/** The message of a send, which arrives in its logs at the commit. */
export function messageOf({ record }: Send, now: number): Payload {
  return payloadOf(
    record.subarray(MESSAGE_HEADER_SIZE),
    messageFlags(record, 0),
    messageSpan(record, 0),
    now,
  );
}

/** Reads the operations at these offsets, in order. */
export async function readOperations(
  log: Log,
  offsets: Iterable<number>,
  visit: (operation: Operation, offset: number, id: number) => void,
): Promise<void> {
  const reader = new LogReader(log);
  try {
    for (const offset of offsets) {
      while (!reader.seek(offset)) await reader.load(offset);
      const fields = new ByteReader(reader.bytes, reader.start + 1, reader.end);
      const id = fields.varint();
      visit(decodeOperation(fields, reader.end), offset, id);
    }
  } finally {
    reader.release();
  }
}

function decodeOperation(fields: ByteReader, end: number): Operation {
  const kind = fields.u8();
  if (kind === Kind.ack)
    return {
      logId: fields.varint(),
      cursor: fields.longBytes().toString(),
      offsets: OffsetSet.readFrom(fields),
    };
  if (kind !== Kind.send)
    throw new MalformedError(`a transaction has an operation of the unknown kind ${kind}`);
  return {
    ...(JSON.parse(fields.longBytes().toString()) as Omit<Send, 'record'>),
    // The block's buffer is valid only in this turn.
    record: Buffer.from(fields.buffer.subarray(fields.position, end)),
  };
}

function payloadOf(bytes: Buffer, flags: number, span: number, arrivedAt: number): Payload {
  return { storedSize: bytes.length, flags, span, arrivedAt, writeTo: (target, at) => target.set(bytes, at) };
}
