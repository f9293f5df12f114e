import { getU32 } from '../../../support/bytes/bytes.ts';
import { Code, endOf } from './types.ts';
import { Value } from './value.ts';

/** Each described type's number, and what its name has after `amqp:`. A peer may use either. */
const DESCRIBED = {
  open: [0x10, 'open:list'],
  begin: [0x11, 'begin:list'],
  attach: [0x12, 'attach:list'],
  flow: [0x13, 'flow:list'],
  transfer: [0x14, 'transfer:list'],
  disposition: [0x15, 'disposition:list'],
  detach: [0x16, 'detach:list'],
  end: [0x17, 'end:list'],
  close: [0x18, 'close:list'],
  error: [0x1d, 'error:list'],
  received: [0x23, 'received:list'],
  accepted: [0x24, 'accepted:list'],
  rejected: [0x25, 'rejected:list'],
  released: [0x26, 'released:list'],
  modified: [0x27, 'modified:list'],
  source: [0x28, 'source:list'],
  target: [0x29, 'target:list'],
  deleteOnClose: [0x2b, 'delete-on-close:list'],
  coordinator: [0x30, 'coordinator:list'],
  saslMechanisms: [0x40, 'sasl-mechanisms:list'],
  saslInit: [0x41, 'sasl-init:list'],
  saslChallenge: [0x42, 'sasl-challenge:list'],
  saslResponse: [0x43, 'sasl-response:list'],
  saslOutcome: [0x44, 'sasl-outcome:list'],
  header: [0x70, 'header:list'],
  deliveryAnnotations: [0x71, 'delivery-annotations:map'],
  messageAnnotations: [0x72, 'message-annotations:map'],
  properties: [0x73, 'properties:list'],
  applicationProperties: [0x74, 'application-properties:map'],
  data: [0x75, 'data:binary'],
  sequence: [0x76, 'amqp-sequence:list'],
  value: [0x77, 'amqp-value:*'],
  footer: [0x78, 'footer:map'],
} as const;

export type DescribedName = keyof typeof DESCRIBED;

export const Descriptor = Object.fromEntries(
  Object.entries(DESCRIBED).map(([name, [code]]) => [name, code]),
) as {
  readonly [Name in DescribedName]: (typeof DESCRIBED)[Name][0];
};

export const UNKNOWN_DESCRIPTOR = -1;

const BY_SYMBOL = new Map<string | undefined, number>(
  Object.values(DESCRIBED).map(([code, symbol]) => [`amqp:${symbol}`, code]),
);

/** The number of a value's descriptor, however that is written. */
export function descriptorOf({ descriptor }: Value): number {
  return descriptor === undefined ? UNKNOWN_DESCRIPTOR : numberOf(descriptor);
}

/** `descriptorOf` for the value at `at`, whose bounds have been checked. */
export function descriptorAt(bytes: Buffer, at: number, limit: number): number {
  if (bytes[at] !== Code.described) return UNKNOWN_DESCRIPTOR;
  if (bytes[at + 1] === Code.smallUlong) return bytes[at + 2];
  if (bytes[at + 1] === Code.ulong && getU32(bytes, at + 2) === 0) return getU32(bytes, at + 6);
  return numberOf(Value.read(bytes, at + 1, limit));
}

/** Where the described value at `at` goes on after its descriptor. */
export function afterDescriptor(bytes: Buffer, at: number, limit: number): number {
  return bytes[at + 1] === Code.smallUlong ? at + 3 : endOf(bytes, at + 1, limit);
}

function numberOf(descriptor: Value): number {
  return descriptor.asInteger() ?? BY_SYMBOL.get(descriptor.asText()) ?? UNKNOWN_DESCRIPTOR;
}
