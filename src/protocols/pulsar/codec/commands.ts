// The commands of Pulsar's binary protocol, with the fields that Keyway uses.
import { MalformedError } from '../../../support/errors.ts';
import { Codec, type Decoded, type Encodable, KEY_VALUE, type FieldLayout } from './protobuf.ts';

const MESSAGE_ID = new Codec('MessageId', {
  ledger: [1, 'int64', 'required'],
  entry: [2, 'int64', 'required'],
  partition: [3, 'int32'],
  batchIndex: [4, 'int32'],
  /** A set bit is a message of the batch that is still unacked. */
  ackSet: [5, 'int64', 'repeated'],
});

const SCHEMA = new Codec('Schema', {
  name: [1, 'string'],
  data: [3, 'bytes'],
  type: [4, 'int32', 'required'],
  properties: [5, KEY_VALUE, 'repeated'],
});

const HASH_RANGE = new Codec('HashRange', { start: [1, 'int32', 'required'], end: [2, 'int32', 'required'] });
const KEY_SHARING = new Codec('KeySharing', {
  isSticky: [1, 'bool'],
  ranges: [3, HASH_RANGE, 'repeated'],
  allowsOutOfOrder: [4, 'bool'],
});
const AUTH_DATA = new Codec('AuthData', { authMethod: [1, 'string'], authData: [2, 'bytes'] });
const FEATURES = new Codec('Features', {
  renewsCredentials: [1, 'bool'],
  watchesTopics: [4, 'bool'],
  asksMetadataWithoutCreating: [5, 'bool'],
});

function required<const Kind extends 'int64' | 'string' | 'int32'>(
  field: number,
  kind: Kind,
): readonly [number, Kind, 'required'] {
  return [field, kind, 'required'];
}
const id = (field: number): readonly [number, 'int64', 'required'] => required(field, 'int64');
const failure = (
  field: number,
): { error: readonly [number, 'int32']; message: readonly [number, 'string'] } => ({
  error: [field, 'int32'],
  message: [field + 1, 'string'],
});

const ON_CONSUMER = { consumerId: id(1), requestId: id(2) } as const;
/** A transaction's id has two halves. The more significant half is the number of its coordinator. */
const transaction = (
  field: number,
): { leastBits: readonly [number, 'int64']; mostBits: readonly [number, 'int64'] } => ({
  leastBits: [field, 'int64'],
  mostBits: [field + 1, 'int64'],
});
const SUBSCRIPTION = new Codec('Subscription', { topic: required(1, 'string'), name: required(2, 'string') });
const ON_TRANSACTION = { requestId: id(1), ...transaction(2) } as const;
const TRANSACTION_ANSWER = { ...ON_TRANSACTION, ...failure(4) } as const;

/** Each command's type, which is also the field that holds its body. */
export const COMMAND_TABLE = {
  connect: [
    2,
    {
      clientVersion: [1, 'string'],
      authData: [3, 'bytes'],
      protocolVersion: [4, 'int32'],
      authMethod: [5, 'string'],
      proxyToBroker: [6, 'string'],
      originalPrincipal: [7, 'string'],
      features: [10, FEATURES],
    },
  ],
  connected: [
    3,
    {
      serverVersion: [1, 'string'],
      protocolVersion: [2, 'int32'],
      maxMessageSize: [3, 'int32'],
      features: [4, FEATURES],
    },
  ],
  authChallenge: [36, { challenge: [2, AUTH_DATA], protocolVersion: [3, 'int32'] }],
  authResponse: [37, { response: [2, AUTH_DATA, 'required'] }],
  ping: [18, {}],
  pong: [19, {}],
  success: [13, { requestId: id(1) }],
  error: [14, { requestId: id(1), ...failure(2) }],

  partitions: [21, { topic: required(1, 'string'), requestId: id(2), mayCreate: [6, 'bool'] }],
  partitionsAnswer: [
    22,
    { partitions: [1, 'uint32'], requestId: id(2), hasFailed: [3, 'bool'], ...failure(4) },
  ],
  lookup: [23, { topic: required(1, 'string'), requestId: id(2) }],
  lookupAnswer: [
    24,
    {
      url: [1, 'string'],
      tlsUrl: [2, 'string'],
      outcome: [3, 'int32'],
      requestId: id(4),
      isAuthoritative: [5, 'bool'],
      ...failure(6),
      keepsServiceUrl: [8, 'bool'],
    },
  ],
  topics: [32, { requestId: id(1), namespace: required(2, 'string'), mode: [3, 'int32'] }],
  topicsAnswer: [
    33,
    { requestId: id(1), topics: [2, 'string', 'repeated'], isFiltered: [3, 'bool'], hasChanged: [5, 'bool'] },
  ],
  watchTopics: [
    64,
    { requestId: id(1), watcherId: id(2), namespace: required(3, 'string'), pattern: required(4, 'string') },
  ],
  watchTopicsAnswer: [
    65,
    { requestId: id(1), watcherId: id(2), topics: [3, 'string', 'repeated'], hash: [4, 'string'] },
  ],
  topicsChanged: [
    66,
    {
      watcherId: id(1),
      added: [2, 'string', 'repeated'],
      deleted: [3, 'string', 'repeated'],
      hash: [4, 'string'],
    },
  ],
  unwatchTopics: [67, { requestId: id(1), watcherId: id(2) }],

  producer: [
    5,
    {
      topic: required(1, 'string'),
      producerId: id(2),
      requestId: id(3),
      name: [4, 'string'],
      properties: [6, KEY_VALUE, 'repeated'],
      schema: [7, SCHEMA],
      epoch: [8, 'int64'],
      isNamedByUser: [9, 'bool'],
      accessMode: [10, 'int32'],
      topicEpoch: [11, 'int64'],
      initialSubscription: [13, 'string'],
    },
  ],
  producerSuccess: [
    17,
    {
      requestId: id(1),
      name: [2, 'string'],
      lastSequenceId: [3, 'int64'],
      schemaVersion: [4, 'bytes'],
      topicEpoch: [5, 'int64'],
      isReady: [6, 'bool'],
    },
  ],
  send: [
    6,
    {
      producerId: id(1),
      sequenceId: id(2),
      ...transaction(4),
      highestSequenceId: [6, 'int64'],
      isMarker: [8, 'bool'],
    },
  ],
  sendReceipt: [
    7,
    { producerId: id(1), sequenceId: id(2), messageId: [3, MESSAGE_ID], highestSequenceId: [4, 'int64'] },
  ],
  sendError: [8, { producerId: id(1), sequenceId: id(2), ...failure(3) }],
  closeProducer: [15, { producerId: id(1), requestId: id(2) }],

  subscribe: [
    4,
    {
      topic: required(1, 'string'),
      subscription: required(2, 'string'),
      type: required(3, 'int32'),
      consumerId: id(4),
      requestId: id(5),
      name: [6, 'string'],
      priorityLevel: [7, 'int32'],
      isDurable: [8, 'bool'],
      startId: [9, MESSAGE_ID],
      properties: [10, KEY_VALUE, 'repeated'],
      readsCompacted: [11, 'bool'],
      schema: [12, SCHEMA],
      startsAtEarliest: [13, 'bool'],
      mayCreate: [15, 'bool'],
      startSecondsAgo: [16, 'int64'],
      keySharing: [17, KEY_SHARING],
      subscriptionProperties: [18, KEY_VALUE, 'repeated'],
      epoch: [19, 'int64'],
    },
  ],
  flow: [11, { consumerId: id(1), permits: [2, 'uint32', 'required'] }],
  message: [
    9,
    {
      consumerId: id(1),
      messageId: [2, MESSAGE_ID],
      redeliveries: [3, 'uint32'],
      ackSet: [4, 'int64', 'repeated'],
      epoch: [5, 'int64'],
    },
  ],
  ack: [
    10,
    {
      consumerId: id(1),
      isCumulative: [2, 'bool'],
      messageIds: [3, MESSAGE_ID, 'repeated'],
      ...transaction(6),
      requestId: [8, 'int64'],
    },
  ],
  ackAnswer: [38, { consumerId: id(1), ...transaction(2), ...failure(4), requestId: [6, 'int64'] }],
  redeliver: [20, { consumerId: id(1), messageIds: [2, MESSAGE_ID, 'repeated'], epoch: [3, 'int64'] }],
  activeChange: [31, { consumerId: id(1), isActive: [2, 'bool'] }],
  endOfTopic: [27, { consumerId: id(1) }],
  seek: [28, { ...ON_CONSUMER, messageId: [3, MESSAGE_ID], publishTime: [4, 'int64'] }],
  lastId: [29, ON_CONSUMER],
  lastIdAnswer: [30, { lastId: [1, MESSAGE_ID], requestId: id(2), ackedUpTo: [3, MESSAGE_ID] }],
  consumerStats: [25, { requestId: id(1), consumerId: id(4) }],
  consumerStatsAnswer: [
    26,
    {
      requestId: id(1),
      ...failure(2),
      msgRateOut: [4, 'double'],
      msgThroughputOut: [5, 'double'],
      msgRateRedeliver: [6, 'double'],
      name: [7, 'string'],
      permits: [8, 'int64'],
      unacked: [9, 'int64'],
      isBlocked: [10, 'bool'],
      address: [11, 'string'],
      connectedSince: [12, 'string'],
      type: [13, 'string'],
      backlog: [15, 'int64'],
      messageAckRate: [16, 'double'],
    },
  ],
  unsubscribe: [12, { ...ON_CONSUMER, isForced: [3, 'bool'] }],
  closeConsumer: [16, ON_CONSUMER],

  getSchema: [34, { requestId: id(1), topic: required(2, 'string'), version: [3, 'bytes'] }],
  getSchemaAnswer: [35, { requestId: id(1), ...failure(2), schema: [4, SCHEMA], version: [5, 'bytes'] }],
  addSchema: [39, { requestId: id(1), topic: required(2, 'string'), schema: [3, SCHEMA, 'required'] }],
  addSchemaAnswer: [40, { requestId: id(1), ...failure(2), version: [4, 'bytes'] }],

  // Pulsar's own name for the timeout says seconds, but its clients send milliseconds.
  newTransaction: [50, { requestId: id(1), timeoutMs: [2, 'int64'], coordinator: [3, 'int64'] }],
  newTransactionAnswer: [51, TRANSACTION_ANSWER],
  addPartition: [52, { ...ON_TRANSACTION, topics: [4, 'string', 'repeated'] }],
  addPartitionAnswer: [53, TRANSACTION_ANSWER],
  addSubscription: [54, { ...ON_TRANSACTION, subscriptions: [4, SUBSCRIPTION, 'repeated'] }],
  addSubscriptionAnswer: [55, TRANSACTION_ANSWER],
  endTransaction: [56, { ...ON_TRANSACTION, aborts: [4, 'bool'] }],
  endTransactionAnswer: [57, TRANSACTION_ANSWER],
  coordinator: [62, { requestId: id(1), coordinator: [2, 'int64'] }],
  coordinatorAnswer: [63, { requestId: id(1), ...failure(2) }],
} as const satisfies Record<string, readonly [number, FieldLayout]>;

export type CommandName = keyof typeof COMMAND_TABLE;
export type CommandBody<Name extends CommandName> = Decoded<(typeof COMMAND_TABLE)[Name][1]>;
export type NewBody<Name extends CommandName> = Encodable<(typeof COMMAND_TABLE)[Name][1]>;
export type Command = {
  [Name in CommandName]: { readonly name: Name; readonly body: CommandBody<Name> };
}[CommandName];
export type MessageId = Decoded<typeof MESSAGE_ID.layout>;
export type WireSchema = Decoded<typeof SCHEMA.layout>;

const NAMES = Object.keys(COMMAND_TABLE) as CommandName[];
const NAME_BY_TYPE = new Map<number, CommandName>(NAMES.map((name) => [COMMAND_TABLE[name][0], name]));
const BODIES = NAMES.map(
  (name) =>
    [name, [COMMAND_TABLE[name][0], new Codec<FieldLayout>(`${name}Body`, COMMAND_TABLE[name][1])]] as const,
);

const ENVELOPE = new Codec<FieldLayout>('Command', {
  type: required(1, 'int32'),
  ...Object.fromEntries(BODIES),
});
/** A codec for each command, since an encoder looks at every field of its layout. */
const ENCODERS = Object.fromEntries(
  BODIES.map(([name, body]) => [
    name,
    new Codec<FieldLayout>(`${name}Command`, { type: required(1, 'int32'), body }),
  ]),
);

/** Gives only the type's number for a command that is not in the table. */
export function decodeCommand(bytes: Buffer, start: number, end: number): Command | number {
  const envelope = ENVELOPE.decode(bytes, start, end) as Record<string, unknown> & { type: number };
  const name = NAME_BY_TYPE.get(envelope.type);
  if (name === undefined) return envelope.type;
  const body = envelope[name] ?? (name === 'ping' || name === 'pong' ? {} : undefined);
  if (body === undefined) throw new MalformedError(`a command of type ${envelope.type} has no body`);
  return { name, body } as Command;
}

export function encodeCommand<Name extends CommandName>(name: Name, body: NewBody<Name>): Buffer {
  return ENCODERS[name].encode({ type: COMMAND_TABLE[name][0], body } as Encodable<FieldLayout>);
}
