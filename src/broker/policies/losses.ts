// What a queue would lose if its settings changed. Nothing here changes the queue.
import type { AckedLimits } from '../../delivery/limits/acked-retention.ts';
import { type Trim, previewTrim } from '../../delivery/limits/trim-preview.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { offsetKeeping, offsetSince } from '../../storage/log/log-search.ts';
import {
  compactionSettings,
  deadLetterSettings,
  hasOwnRetention,
  integerOf,
  queueRules,
  retentionLimits,
  textOf,
} from '../arguments/settings.ts';
import type { Queue } from '../queues/queue.ts';

/** Each cause is a policy key, except `retention`, which is a setting of a Pulsar topic. */
export const LOSS_CAUSES = [
  'message-ttl',
  'max-length',
  'max-length-bytes',
  'delivery-limit',
  'dead-letter-strategy',
  'expires',
  'max-age',
  'retention',
  'compact',
] as const;

export const FATES = ['dropped', 'dead-lettered', 'held'] as const;

type Cause = (typeof LOSS_CAUSES)[number];

/** Messages that would leave a queue unacked. No message is in two losses. */
export interface Loss {
  readonly cause: Cause;
  /** Absent if the messages could not be counted, as when the queue is down. */
  readonly messages?: number | undefined;
  readonly fate: (typeof FATES)[number];
  /** Which messages would go, and what would become of them, in words. */
  readonly detail: string;
}

interface LossContext {
  readonly now: number;
  /** Reading a backlog stops at this time. */
  readonly deadline: number;
  /** The retention that applies to a stream while the stream has no limit on its age or size. */
  readonly ackedLimits: AckedLimits | undefined;
  readonly hasExchange: (name: string) => boolean;
}

export async function lossesOf(queue: Queue, settings: FieldTable, context: LossContext): Promise<Loss[]> {
  const { type } = queue;
  const losses = await (type === 'stream'
    ? streamLosses(queue, settings, context)
    : queueLosses(queue, type, settings, context));
  // An empty queue that expires is still deleted.
  return losses.filter(({ cause, messages }) => messages !== 0 || cause === 'expires');
}

async function queueLosses(
  queue: Queue,
  type: 'classic' | 'quorum',
  settings: FieldTable,
  { now, deadline, hasExchange }: LossContext,
): Promise<Loss[]> {
  const [old, rules] = [queueRules(type, queue.settings), queueRules(type, settings)];
  const deadLetters = deadLetterSettings(settings);
  const oldDeadLetters = deadLetterSettings(queue.settings);
  const isLowered = (key: string): boolean =>
    (integerOf(settings, `x-${key}`) ?? Infinity) < (integerOf(queue.settings, `x-${key}`) ?? Infinity);
  const dropsHead = (key: string): boolean =>
    !rules.refusesOverflow && (isLowered(key) || (old.refusesOverflow === true && settings.has(`x-${key}`)));
  const limit = (key: string): string => `${key} ${integerOf(settings, `x-${key}`)}`;

  const losses: Loss[] = [];
  const discard = (cause: Cause, messages: number | undefined, which: string): void => {
    const { exchange, holdsPoison } = deadLetters;
    if (exchange === undefined) {
      const fate = cause === 'delivery-limit' && holdsPoison ? 'held' : 'dropped';
      losses.push({ cause, messages, fate, detail: `${which}: ${fate}` });
    } else {
      const to = `to '${exchange}'${hasExchange(exchange) ? '' : ', which does not exist'}`;
      losses.push({ cause, messages, fate: 'dead-lettered', detail: `${which}: dead-lettered ${to}` });
    }
  };

  const trims: [Cause, keyof Trim, string][] = [];
  if (isLowered('message-ttl'))
    trims.push(['message-ttl', 'expired', `older than ${limit('message-ttl')} ms`]);
  if (dropsHead('max-length')) trims.push(['max-length', 'overLength', `beyond ${limit('max-length')}`]);
  if (dropsHead('max-length-bytes'))
    trims.push(['max-length-bytes', 'overBytes', `beyond ${limit('max-length-bytes')}`]);
  if (rules.deliveryLimit < old.deliveryLimit) {
    const which = `failed more often than delivery-limit ${rules.deliveryLimit}, at their next return or a restart`;
    trims.push(['delivery-limit', 'overDeliveryLimit', which]);
  }
  // An empty queue is passed over, since asking an unused queue for its subscription would make the subscription.
  if (trims.length > 0 && !(queue.isHere && queue.account.total === 0)) {
    const subscription = queue.subscriptions.at(0);
    const trim = subscription && (await previewTrim(subscription, rules, now, deadline));
    for (const [cause, part, which] of trims) discard(cause, trim?.[part], which);
  }

  const account = queue.isHere ? queue.account : undefined;
  const waitsForRoom = ({ atLeastOnce, exchange }: typeof deadLetters): boolean =>
    atLeastOnce && exchange !== undefined;
  if (waitsForRoom(oldDeadLetters) && !waitsForRoom(deadLetters)) {
    const fate = deadLetters.exchange === undefined ? 'dropped' : 'dead-lettered';
    const outcome = fate === 'dropped' ? fate : 'dead-lettered at most once, so a full queue drops them';
    const detail = `waiting to be dead-lettered: ${outcome}`;
    losses.push({ cause: 'dead-letter-strategy', messages: account?.deadLettering, fate, detail });
  }

  if (isLowered('expires') && queue.consumerCount === 0) {
    const isCounted = account !== undefined && losses.every(({ messages }) => messages !== undefined);
    losses.push({
      cause: 'expires',
      messages: isCounted
        ? losses.reduce((left, { messages }) => left - messages!, account.total)
        : undefined,
      fate: 'dropped',
      detail: `dropped with the queue, which has no consumer and is deleted once unused for ${integerOf(settings, 'x-expires')} ms`,
    });
  }
  return losses;
}

async function streamLosses(
  stream: Queue,
  settings: FieldTable,
  { now, ackedLimits }: LossContext,
): Promise<Loss[]> {
  const [old, { maxAgeMs, maxBytes }] = [retentionLimits(stream.settings), retentionLimits(settings)];
  const log = stream.isHere ? stream.log : undefined;
  const olderThan = async (ms: number): Promise<number> =>
    ms === Infinity ? 0 : offsetSince(log!, now - ms + 1);
  const beyond = async (bytes: number): Promise<number> =>
    log!.index.bytes > bytes ? offsetKeeping(log!, bytes) : 0;

  /** Each function finds the offset below which the stream would keep nothing. */
  const cuts: [Cause, string, () => Promise<number>][] = [];
  if (maxAgeMs < old.maxAgeMs)
    cuts.push(['max-age', `older than max-age ${textOf(settings, 'x-max-age')}`, () => olderThan(maxAgeMs)]);
  if (maxBytes < old.maxBytes)
    cuts.push(['max-length-bytes', `beyond max-length-bytes ${maxBytes}`, () => beyond(maxBytes)]);
  if (hasOwnRetention(stream.settings) && !hasOwnRetention(settings) && ackedLimits !== undefined) {
    const { afterAckMs, ackedBytes, unsubscribedMs } = ackedLimits;
    const unwanted = async (): Promise<number> => {
      const floor = log!.namedCursors.reduce((low, { unacked }) => Math.min(low, unacked.first()), Infinity);
      const surplus = Math.min(await beyond(ackedBytes), floor);
      if (floor === Infinity) return Math.max(surplus, await olderThan(unsubscribedMs));
      return afterAckMs === Infinity ? surplus : floor;
    };
    cuts.push(['retention', "wanted by no subscription, once the topic's retention holds again", unwanted]);
  }

  const losses: Loss[] = [];
  let start = 0;
  for (const [cause, which, findCut] of cuts) {
    const cut = log && Math.max(start, Math.min(await findCut(), log.end));
    const messages = log?.retained.unacked.countRange(start, cut!);
    losses.push({ cause, messages, fate: 'dropped', detail: `${which}: dropped` });
    start = cut ?? 0;
  }
  return [...losses, ...compactionLosses(stream, settings)];
}

/** To count the superseded messages would take as long as to compact the stream. */
function compactionLosses(stream: Queue, settings: FieldTable): Loss[] {
  const [old, next] = [compactionSettings(stream.settings, 0), compactionSettings(settings, 0)];
  if (!next.compacts || (stream.isHere && stream.account.total === 0)) return [];
  const hasNewKeys = !old.compacts || String(old.keyHeader) !== String(next.keyHeader);
  if (!hasNewKeys && next.tombstoneAgeMs >= old.tombstoneAgeMs) return [];
  const which = hasNewKeys
    ? 'followed by a later message of the same key'
    : `tombstones older than tombstone-age ${textOf(settings, 'x-tombstone-age') ?? '1D'}`;
  return [{ cause: 'compact', fate: 'dropped', detail: `${which}: dropped` }];
}
