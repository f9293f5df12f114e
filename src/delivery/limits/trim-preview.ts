// Counts the messages that new rules would discard from a subscription, in the pump's order: expiry, then length.
import { type Message, MessageFlag } from '../../message/message.ts';
import { MalformedError, StorageError } from '../../support/errors.ts';
import { browse } from '../reading/browse.ts';
import type { Rules } from '../rules.ts';
import type { Subscription } from '../subscription.ts';

/** How many messages would go for each reason. No message is counted twice. */
export interface Trim {
  readonly expired: number;
  readonly overLength: number;
  /** Messages that go for the limit in bytes, after those that go for the length. */
  readonly overBytes: number;
  readonly overDeliveryLimit: number;
}

interface Amount {
  count: number;
  bytes: number;
}

/** Changes nothing. Gives `undefined` if the backlog had to be read, and could not be read by the deadline. */
export async function previewTrim(
  subscription: Subscription,
  rules: Rules,
  now: number,
  deadline: number,
): Promise<Trim | undefined> {
  const { log, cursor } = subscription;
  const { ready, delayed } = subscription.account;
  const { maxLength, maxBytes } = rules.refusesOverflow ? { maxLength: Infinity, maxBytes: Infinity } : rules;
  const overDelivered = new Set<number>();
  for (const [offset, { failures }] of cursor.attempts)
    if (failures > rules.deliveryLimit && failures <= subscription.rules.deliveryLimit)
      overDelivered.add(offset);
  const excessOf = (count: number): number => Math.max(0, Math.min(count, count + delayed - maxLength));
  const mayExceedBytes = log.index.bytes > maxBytes;
  const mayCountTwice = overDelivered.size > 0 && excessOf(ready) > 0;
  if (!rules.allExpire && !mayExceedBytes && !mayCountTwice)
    return { expired: 0, overLength: excessOf(ready), overBytes: 0, overDeliveryLimit: overDelivered.size };

  const isExpired = (message: Message): boolean =>
    message.arrivedAt + (rules.timeToLive?.(message) ?? Infinity) <= now;
  const levelOf = dropLevels(subscription, rules);
  const levels: (Amount | undefined)[] = [];
  const left: Amount = { count: 0, bytes: 0 };
  let expired = 0;
  const isRead = await readUntil(subscription, deadline, (message, offset) => {
    const isReady = subscription.isReady(offset);
    if (isExpired(message)) {
      // A message that waits for a retry expires when the retry is due.
      if (!isReady && (cursor.attemptsAt(offset)?.retryAt ?? 0) <= now) return;
      expired++;
      overDelivered.delete(offset);
    } else if (isReady) {
      add(left, 1, message.bodySize);
      add((levels[levelOf(message)] ??= { count: 0, bytes: 0 }), 1, message.bodySize);
    }
  });
  if (!isRead) return undefined;

  const unexpired = left.count;
  const overLength = excessOf(unexpired);
  const isOver = ({ count, bytes }: Amount): boolean => excessOf(count) > 0 || bytes > maxBytes;
  if (isOver(left) && (mayExceedBytes || mayCountTwice)) {
    // Whole levels go from the top down, and then the oldest messages of the level at which the limits are met.
    let last = levels.length - 1;
    for (; last > 0; last--) {
      const { count, bytes } = levels[last] ?? { count: 0, bytes: 0 };
      if (!isOver({ count: left.count - count, bytes: left.bytes - bytes })) break;
      add(left, -count, -bytes);
    }
    const isReadAgain = await readUntil(subscription, deadline, (message, offset) => {
      const level = levelOf(message);
      if (level < last || !subscription.isReady(offset) || isExpired(message)) return;
      if (level === last && !isOver(left)) return;
      if (level === last) add(left, -1, -message.bodySize);
      overDelivered.delete(offset);
    });
    if (!isReadAgain) return undefined;
  }
  const overBytes = Math.max(0, unexpired - left.count - overLength);
  return { expired, overLength, overBytes, overDeliveryLimit: overDelivered.size };
}

function add(amount: Amount, count: number, bytes: number): void {
  amount.count += count;
  amount.bytes += bytes;
}

/** A full queue drops its highest priority first, unless its keys take turns or have owners. */
function dropLevels({ log }: Subscription, { priorities, dispatch }: Rules): (message: Message) => number {
  const hasPriorities = priorities !== undefined && (log.flags & MessageFlag.hasPriority) !== 0;
  if (!hasPriorities || dispatch === 'fair' || dispatch === 'key-shared') return () => 0;
  return ({ priority = priorities.usual }) => Math.min(priority, priorities.highest);
}

/** Resolves with whether every message that the log keeps was visited. */
async function readUntil(
  { log }: Subscription,
  deadline: number,
  visit: (message: Message, offset: number) => void,
): Promise<boolean> {
  const { clock } = log.store.context;
  let isLate = false;
  try {
    await browse(log, log.start, (message, offset) => {
      visit(message, offset);
      return !(isLate = clock.now() > deadline);
    });
  } catch (error) {
    if (error instanceof MalformedError || error instanceof StorageError) return false;
    throw error;
  }
  return !isLate;
}
