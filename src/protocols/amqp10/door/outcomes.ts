import type { ConsumerHandle } from '../../../delivery/consumer.ts';
import { MOST_RETURN_HEADER_BYTES } from '../../../delivery/return-headers.ts';
import { encodeTable, Field, type FieldTable } from '../../../message/field-table.ts';
import type { Holder } from '../../shared/client-consumer.ts';
import { Descriptor, descriptorAt } from '../codec/descriptors.ts';
import type { ListReader } from '../codec/list-reader.ts';
import { decode, DispositionField } from '../codec/performatives.ts';
import type { Value } from '../codec/value.ts';
import { tableFrom } from '../format/fields.ts';
import { Amqp10Error } from './errors.ts';

export type Settle = (holder: Holder, offset: number) => void;

const settler =
  (settle: (handle: ConsumerHandle, offset: number) => void): Settle =>
  ({ handle }, offset) =>
    handle && settle(handle, offset);

export const ACCEPT: Settle = ({ handle }, offset) => handle?.ack(offset);
const REJECT = settler((handle, offset) => handle.reject(offset));
const RELEASE = settler((handle, offset) => handle.requeue(offset, false));
/** The default outcome. */
const FAIL = settler((handle, offset) => handle.requeue(offset, true));

/** What a receiver's disposition does to each of its deliveries. There is nothing to do while they have no outcome. */
export function settlementOf(fields: ListReader): Settle | undefined {
  const { state, settled } = DispositionField;
  const kind = fields.has(state)
    ? descriptorAt(fields.bytes, fields.startOf(state), fields.endOf(state))
    : undefined;
  if (kind === Descriptor.accepted) return ACCEPT;
  if (kind === Descriptor.rejected) return REJECT;
  if (kind === Descriptor.released) return RELEASE;
  if (kind === Descriptor.modified) return modification(fields.value(state)!);
  if (kind === undefined || kind === Descriptor.received) return fields.boolean(settled) ? FAIL : undefined;
  throw invalid('a disposition has an unknown state');
}

function modification(state: Value): Settle {
  const { deliveryFailed = false, undeliverableHere, annotations } = decode('modified', state);
  const headers = annotations && headersOf(annotations);
  return settler((handle, offset) =>
    undeliverableHere ? handle.reject(offset, headers) : handle.requeue(offset, deliveryFailed, headers),
  );
}

function headersOf(annotations: Value): FieldTable | undefined {
  const headers = tableFrom(annotations);
  // A value can take nine times as many bytes in a header.
  if (Math.max(annotations.bytes.length, encodeTable(headers).length) > MOST_RETURN_HEADER_BYTES)
    throw invalid(`the annotations of an outcome may have at most ${MOST_RETURN_HEADER_BYTES} bytes`);
  for (const [name, value] of annotations.asRecord() ?? []) {
    if (!name.startsWith('x-')) throw invalid(`the annotation '${name}' does not begin with 'x-'`);
    // A header's own type for a time has no milliseconds.
    if (value.type === 'timestamp' && headers.has(name)) headers.set(name, new Field('l', value.bytes));
  }
  return headers.size > 0 ? headers : undefined;
}

function invalid(detail: string): Amqp10Error {
  return new Amqp10Error('invalid-field', detail, { scope: 'session' });
}
