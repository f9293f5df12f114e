import { isUtf8 } from 'node:buffer';

/** What a selector computes with. `undefined` is SQL's null, and its truth value "unknown". */
export type Scalar = boolean | number | bigint | string | undefined;

/** The fields of a message that a selector can name, besides its application's own properties, in AMQP 1.0's order. */
export const SELECTOR_FIELDS = [
  'message_id',
  'user_id',
  'to',
  'subject',
  'reply_to',
  'correlation_id',
  'content_type',
  'content_encoding',
  'absolute_expiry_time',
  'creation_time',
  'group_id',
  'group_sequence',
  'reply_to_group_id',
] as const;

export type SelectorField = (typeof SELECTOR_FIELDS)[number];

/** A message as a selector sees it. */
export interface Selectable {
  readonly priority: number | undefined;
  selectorField(name: SelectorField): Scalar;
  selectorProperty(name: Buffer): Scalar;
}

/** Text and binary are one type. Bytes that are not UTF-8 get a prefix that no decoded text has. */
export function textScalar(bytes: Buffer): string {
  return isUtf8(bytes) ? bytes.toString() : `\ud800${bytes.toString('latin1')}`;
}

/** A `bigint` only if a number would round it. */
export function integerScalar(value: bigint): number | bigint {
  return Number.isSafeInteger(Number(value)) ? Number(value) : value;
}
