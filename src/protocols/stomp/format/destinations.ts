// Destinations, and the exchanges and routing keys that they stand for. A slash within a name is written `%2F`.
import { RefusedError } from '../../../support/errors.ts';

const TOPIC_EXCHANGE = 'amq.topic';
const LONGEST_NAME = 255;
export const TEMP_QUEUE = '/temp-queue/';
const REPLY_QUEUE = '/reply-queue/';
const PREFIXES = ['/queue/', '/amq/queue/', '/topic/', '/exchange/', REPLY_QUEUE, TEMP_QUEUE];

export interface Destination {
  /** A `queue` is declared at its first use, and an `existing-queue` never is. For both, the key is the queue's name. */
  readonly kind: 'queue' | 'existing-queue' | 'topic' | 'exchange';
  readonly exchange: string;
  readonly key: string;
}

export function parseDestination(text: string): Destination {
  const destination = readDestination(text);
  if (destination === undefined) {
    const forms = '/queue/NAME, /amq/queue/NAME, /topic/KEY, /exchange/NAME/KEY or /reply-queue/NAME';
    throw new RefusedError(
      'invalid-name',
      `'${text}' is not a valid destination. Use ${forms}, with %2F for a slash in a name`,
    );
  }
  if ([destination.exchange, destination.key].some((name) => Buffer.byteLength(name) > LONGEST_NAME))
    throw new RefusedError('invalid-name', `a name in a destination may have at most ${LONGEST_NAME} bytes`);
  return destination;
}

function readDestination(text: string): Destination | undefined {
  const prefix = PREFIXES.find((each) => text.startsWith(each)) ?? '';
  const rest = text.slice(prefix.length);
  const [name, ...more] = rest.split('/').map((part) => part.replaceAll('%2F', '/'));
  if (name === '' || prefix === TEMP_QUEUE) return undefined;
  if (prefix === REPLY_QUEUE) return { kind: 'existing-queue', exchange: '', key: rest };
  if (prefix === '/exchange/' && more.length <= 1)
    return { kind: 'exchange', exchange: name, key: more.at(0) ?? '' };
  if (more.length > 0) return undefined;
  if (prefix === '/topic/') return { kind: 'topic', exchange: TOPIC_EXCHANGE, key: name };
  return { kind: prefix === '/amq/queue/' ? 'existing-queue' : 'queue', exchange: '', key: name };
}

export function formatDestination(exchange: string, key: string): string {
  if (exchange === '') return `/queue/${escapeName(key)}`;
  if (key === '') return `/exchange/${escapeName(exchange)}`;
  const prefix = exchange === TOPIC_EXCHANGE ? '/topic' : `/exchange/${escapeName(exchange)}`;
  return `${prefix}/${escapeName(key)}`;
}

/** A header cannot hold a NUL, and every message must have a destination. */
function escapeName(name: string): string {
  return name.replaceAll('/', '%2F').replaceAll('\0', '%00');
}

/** AMQP's clients name a queue where STOMP's name a destination. */
export function replyDestination(replyTo: string): string {
  return PREFIXES.some((prefix) => replyTo.startsWith(prefix)) ? replyTo : REPLY_QUEUE + replyTo;
}

/** The inverse of `replyDestination`. */
export function replyAddress(destination: string): string {
  return destination.startsWith(REPLY_QUEUE) ? destination.slice(REPLY_QUEUE.length) : destination;
}
