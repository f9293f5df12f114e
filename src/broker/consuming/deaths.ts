// The history that a dead letter carries in its `x-death` header: one entry for each queue and reason, newest first.
import type { DiscardReason } from '../../delivery/rules.ts';
import { Field, type FieldTable, tableOf } from '../../message/field-table.ts';
import { type Message, MessageProperty } from '../../message/message.ts';

type Cause<Value> = Readonly<Record<'reason' | 'queue' | 'exchange', Value>>;

const [FIRST, LAST] = ['first', 'last'].map((which): Cause<string> => ({
  reason: `x-${which}-death-reason`,
  queue: `x-${which}-death-queue`,
  exchange: `x-${which}-death-exchange`,
}));
const X_DEATH = Buffer.from('x-death');
const FIRST_EXCHANGE = Buffer.from(FIRST.exchange);
const FIRST_REASON = Buffer.from(FIRST.reason);
/** Older entries are dropped past this length, which is also the most that `recentDeaths` can count. */
const LONGEST_HISTORY = 255;

interface Death {
  readonly queue: string;
  readonly reason: DiscardReason;
  readonly time: number;
}

interface DeadLetter {
  readonly message: Message;
  /** Whether sending the dead letter to `queue` would close a loop in which no consumer rejects it. */
  wouldCycle(queue: string): boolean;
}

/** Adds a death to a message's history, and readdresses the message to `exchange` and `routingKey` if they are given. */
export function recordDeath(
  message: Message,
  death: Death,
  exchange?: string,
  routingKey?: Buffer,
): DeadLetter {
  const history = (message.header(X_DEATH)?.asArray() ?? []).flatMap((entry) => entry.asTable() ?? []);
  const place = history.findIndex(
    (entry) => textIn(entry, 'queue') === death.queue && textIn(entry, 'reason') === death.reason,
  );
  const cause = {
    reason: Field.text(death.reason),
    queue: Field.text(death.queue),
    exchange: Field.text(message.exchange),
  };
  const entry = place < 0 ? firstEntry(message, cause, death.time) : raiseCount(history.splice(place, 1)[0]);
  history.unshift(entry);
  history.splice(LONGEST_HISTORY);

  const headers = new Map<string, Field>();
  headers.set('x-death', Field.array(history.map((each) => Field.table(each))));
  for (const names of message.header(FIRST_REASON) === undefined ? [FIRST, LAST] : [LAST])
    headers.set(names.reason, cause.reason).set(names.queue, cause.queue).set(names.exchange, cause.exchange);
  const isRecent = place >= 0 && place < message.recentDeaths;
  const recentDeaths = isRecent ? message.recentDeaths : Math.min(message.recentDeaths + 1, history.length);
  const letter = message.annotate({ exchange, routingKey, headers, expiration: Infinity, recentDeaths });
  letter.arrivedAt = death.time;

  const recent = history.slice(0, recentDeaths);
  const rejection = recent.findIndex((each) => textIn(each, 'reason') === 'rejected');
  const unattended = rejection < 0 ? recent : recent.slice(0, rejection);
  return {
    message: letter,
    wouldCycle: (queue) => unattended.some((each) => textIn(each, 'queue') === queue),
  };
}

/** The exchange to which a message was published, before any death on this broker. */
export function originalExchangeOf(message: Message): string {
  return (
    (message.recentDeaths > 0 ? message.header(FIRST_EXCHANGE)?.asText() : undefined) ?? message.exchange
  );
}

function firstEntry(message: Message, { queue, reason, exchange }: Cause<Field>, time: number): FieldTable {
  const expiration = message.property(MessageProperty.expiration);
  return tableOf({
    ...(expiration && { 'original-expiration': Field.text(expiration) }),
    count: 1,
    reason,
    queue,
    time: Field.timestamp(time),
    exchange,
    'routing-keys': Field.array(
      [message.routingKey, ...message.visibleOtherKeys].map((key) => Field.text(key)),
    ),
  });
}

function raiseCount(entry: FieldTable): FieldTable {
  const count = Math.min(entry.get('count')?.asInteger() ?? 1, Number.MAX_SAFE_INTEGER - 1);
  return new Map(entry).set('count', Field.integer(count + 1));
}

function textIn(entry: FieldTable, name: string): string | undefined {
  return entry.get(name)?.asText();
}
