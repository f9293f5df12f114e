// The described lists of the protocol, as records. The paths of a message read and write their few fields in place.
import { MalformedError } from '../../../support/errors.ts';
import { Descriptor, descriptorOf } from './descriptors.ts';
import { Value } from './value.ts';

/** Each list's fields in order, up to the last that Keyway uses. */
const LISTS = {
  open: {
    containerId: 'string',
    hostname: 'string',
    maxFrameSize: 'uint',
    channelMax: 'ushort',
    idleTimeOut: 'uint',
    outgoingLocales: 'any',
    incomingLocales: 'any',
    offeredCapabilities: 'any',
    desiredCapabilities: 'any',
    properties: 'any',
  },
  begin: {
    remoteChannel: 'ushort',
    nextOutgoingId: 'uint',
    incomingWindow: 'uint',
    outgoingWindow: 'uint',
    handleMax: 'uint',
  },
  attach: {
    name: 'string',
    handle: 'uint',
    isReceiver: 'boolean',
    sendSettleMode: 'ubyte',
    receiveSettleMode: 'ubyte',
    source: 'any',
    target: 'any',
    unsettled: 'any',
    isIncomplete: 'boolean',
    initialDeliveryCount: 'uint',
    maxMessageSize: 'ulong',
    offeredCapabilities: 'any',
    desiredCapabilities: 'any',
    properties: 'any',
  },
  flow: {
    nextIncomingId: 'uint',
    incomingWindow: 'uint',
    nextOutgoingId: 'uint',
    outgoingWindow: 'uint',
    handle: 'uint',
    deliveryCount: 'uint',
    linkCredit: 'uint',
    available: 'uint',
    drain: 'boolean',
    echo: 'boolean',
    properties: 'any',
  },
  transfer: {
    handle: 'uint',
    deliveryId: 'uint',
    deliveryTag: 'binary',
    messageFormat: 'uint',
    settled: 'boolean',
    more: 'boolean',
    receiveSettleMode: 'ubyte',
    state: 'any',
    resume: 'boolean',
    aborted: 'boolean',
  },
  disposition: { isReceiver: 'boolean', first: 'uint', last: 'uint', settled: 'boolean', state: 'any' },
  detach: { handle: 'uint', closed: 'boolean', error: 'any' },
  end: { error: 'any' },
  close: { error: 'any' },
  error: { condition: 'symbol', description: 'string', info: 'any' },
  accepted: {},
  rejected: { error: 'any' },
  released: {},
  modified: { deliveryFailed: 'boolean', undeliverableHere: 'boolean', annotations: 'any' },
  source: {
    address: 'string',
    durable: 'uint',
    expiryPolicy: 'symbol',
    timeout: 'uint',
    dynamic: 'boolean',
    dynamicNodeProperties: 'any',
    distributionMode: 'symbol',
    filter: 'any',
    defaultOutcome: 'any',
    outcomes: 'any',
    capabilities: 'any',
  },
  target: {
    address: 'string',
    durable: 'uint',
    expiryPolicy: 'symbol',
    timeout: 'uint',
    dynamic: 'boolean',
    dynamicNodeProperties: 'any',
    capabilities: 'any',
  },
  deleteOnClose: {},
  saslMechanisms: { mechanisms: 'any' },
  saslInit: { mechanism: 'symbol', response: 'binary', hostname: 'string' },
  saslChallenge: { challenge: 'binary' },
  saslResponse: { response: 'binary' },
  saslOutcome: { code: 'ubyte' },
} as const;

interface FieldTypes {
  boolean: boolean;
  ubyte: number;
  ushort: number;
  uint: number;
  ulong: number;
  binary: Buffer;
  string: string;
  symbol: string;
  any: Value;
}

export type ListName = keyof typeof LISTS;

export type Fields<Name extends ListName> = {
  [Field in keyof (typeof LISTS)[Name]]?:
    | FieldTypes[(typeof LISTS)[Name][Field] & keyof FieldTypes]
    | undefined;
};

export const SettleMode = { unsettled: 0, settled: 1, mixed: 2 } as const;
export const ReceiveSettleMode = { first: 0, second: 1 } as const;
export const SaslCode = { ok: 0, refused: 1, temporary: 4 } as const;

const placesIn = <Name extends ListName>(name: Name): Record<keyof Fields<Name>, number> =>
  Object.fromEntries(Object.keys(LISTS[name]).map((field, place) => [field, place])) as never;

/** For a `ListReader`. */
export const FlowField = placesIn('flow');
export const TransferField = placesIn('transfer');
export const DispositionField = placesIn('disposition');

const unsigned =
  (bits: number) =>
  (value: Value): number | undefined => {
    const number = value.asInteger() ?? -1;
    return number >= 0 && number <= 2 ** bits - 1 ? number : undefined;
  };

const READERS: { [Type in keyof FieldTypes]: (value: Value) => FieldTypes[Type] | undefined } = {
  boolean: (value) => value.asBoolean(),
  ubyte: unsigned(8),
  ushort: unsigned(16),
  uint: unsigned(32),
  ulong: unsigned(64),
  binary: (value) => (value.type === 'binary' ? value.bytes : undefined),
  string: (value) => value.asText(),
  symbol: (value) => value.asText(),
  any: (value) => value,
};

/** A null field is absent. */
export function decode<Name extends ListName>(name: Name, list: Value): Fields<Name> {
  if (list.type !== 'list' || descriptorOf(list) !== Descriptor[name])
    throw new MalformedError(`expected ${name}`);
  const items = list.asItems()!;
  const fields: Record<string, unknown> = {};
  Object.entries<keyof FieldTypes>(LISTS[name]).forEach(([field, type], place) => {
    const item = items.at(place);
    if (item === undefined || item.type === 'null') return;
    fields[field] = READERS[type](item);
    if (fields[field] === undefined) throw new MalformedError(`${field} in ${name} must be of type ${type}`);
  });
  return fields as Fields<Name>;
}

export function encode<Name extends ListName>(name: Name, fields: Fields<Name> = {}): Value {
  const items = Object.entries<keyof FieldTypes>(LISTS[name]).map(([field, type]) => {
    const value = (fields as Record<string, unknown>)[field];
    return value === undefined || type === 'any' ? (value as Value | undefined) : Value[type](value as never);
  });
  return Value.list(items.slice(0, items.findLastIndex((item) => item !== undefined) + 1)).describedAs(
    Descriptor[name],
  );
}

export function required<Field>(value: Field | undefined, name: string): Field {
  if (value === undefined) throw new MalformedError(`the field ${name} is missing`);
  return value;
}
