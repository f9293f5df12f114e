import { preconditionFailed, QueueLimitError, RefusedError } from '../support/errors.ts';

export const MOST_PARTITIONS = 1024;

/** How many of each thing there may be. docs/reference/limits.md lists every limit. */
export const CAPACITY = {
  vhosts: 10_000,
  users: 100_000,
  policies: 1000,
  parameters: 10_000,
  queues: 200_000,
  exchanges: 200_000,
  bindings: 2_000_000,
  subscriptions: 10_000,
  /** Half of a log's notes, so that producers' sequence ids have the other half. */
  storedOffsets: 5000,
  /** Open at a time. */
  transactions: 50_000,
  transactionsOfUser: 10_000,
  /** Of one transaction in one journal. A commit holds those bytes in memory, and writes them in one turn. */
  transactionBytes: 256 << 20,
  /** The sends and acks of all the open transactions in one journal. */
  transactionOperations: 2_000_000,
  transactionOperationsOfUser: 1_000_000,
  connectionsPerPort: 65_536,
  /** On all ports together. A connection whose password is being checked does not count. */
  notLoggedIn: 10_000,
  /** On one node. Each link has two connections. */
  links: 10_000,
  /** The entries of an import that is applied in one turn. A larger import is applied in slices. */
  importedAtOnce: 2000,
  /** The entries of a slice. Few, because while V8 marks a large heap it charges that work to whatever allocates. */
  importSlice: 100,
  /** The new bindings of one exchange that an import makes in one turn, whatever the size of a slice. */
  boundAtOnce: 10_000,
};

/** The limits that are too large for a test to reach. A broker is given these, so that a test can lower them. */
export type Capacity = Readonly<
  Pick<
    typeof CAPACITY,
    | 'bindings'
    | 'connectionsPerPort'
    | 'notLoggedIn'
    | 'links'
    | 'importedAtOnce'
    | 'importSlice'
    | 'boundAtOnce'
    | 'transactions'
    | 'transactionsOfUser'
    | 'transactionBytes'
    | 'transactionOperations'
    | 'transactionOperationsOfUser'
  >
>;

/** Throws unless `place`, which has `count` things of this kind, has room for another. */
export function checkRoom(
  kind: keyof typeof CAPACITY,
  count: number,
  place: string,
  capacity: Partial<typeof CAPACITY> = CAPACITY,
): void {
  const most = capacity[kind] ?? CAPACITY[kind];
  if (count < most) return;
  throw preconditionFailed(`${place} has reached its limit of ${most} ${kind}`);
}

/** Throws unless a virtual host with `count` queues has room for another, under its own `max-queues` too. */
export function checkRoomForQueue(name: string, count: number, vhost: string, maxQueues = -1): void {
  checkRoom('queues', count, `vhost '${vhost}'`);
  if (maxQueues < 0 || count < maxQueues) return;
  throw new QueueLimitError(
    `cannot declare queue '${name}': queue limit in vhost '${vhost}' (${maxQueues}) is reached`,
  );
}

/** For names from HTTP, Pulsar or a file. An AMQP short string cannot be longer than 255 bytes anyway. */
export function checkName(kind: string, name: string): void {
  if (isName(name)) return;
  throw new RefusedError(
    'invalid-name',
    `the name of a ${kind} must have 1 to 255 bytes and no control characters`,
  );
}

export function isName(text: string): boolean {
  return text !== '' && Buffer.byteLength(text) <= 255 && !/\p{Cc}|\p{Cs}/u.test(text);
}

export const RESERVED_PREFIX = 'amq.';

export function checkNotReserved(kind: string, name: string): void {
  if (!name.startsWith(RESERVED_PREFIX)) return;
  throw new RefusedError('access-refused', `${kind} name '${name}' contains reserved prefix 'amq.*'`);
}
