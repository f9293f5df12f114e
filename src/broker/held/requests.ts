// What a user can do with held messages. A user sees only what is held from the exchanges that the user may read.
import { browse } from '../../delivery/reading/browse.ts';
import type { Message } from '../../message/message.ts';
import { KeyCounts } from '../../routing/census/key-counts.ts';
import { PatternSet } from '../../routing/patterns.ts';
import { pushTo } from '../../support/collections/push-to.ts';
import type { Rights } from '../access/rights.ts';
import { isEventExchange } from '../topology/built-in-exchanges.ts';
import type { HeldLog, HoldReason } from './held-log.ts';
import {
  repeatsForOthers,
  Replay,
  type ReplayContext,
  type ReplayOptions,
  type ReplayResult,
} from './replay.ts';

/** A listing keeps more keys apart than the census does, since an operator acts on each row. */
const MOST_IDS = 1000;

/** Told how far a long job has come. */
export type JobProgress = (done: number, total: number) => void;

/** The parts of a session that these requests use. */
export interface HeldRequester {
  readonly rights: Rights;
  readonly vhost: ReplayContext;
}

export interface HeldFilter {
  readonly exchange?: string;
  /** A topic pattern. */
  readonly key?: string;
  readonly reason?: HoldReason;
  readonly queue?: string;
  /** The latest arrival. */
  readonly until?: number;
}

interface HeldRow {
  readonly exchange: string;
  readonly routingKey: string;
  readonly reason: HoldReason;
  readonly queue: string | undefined;
  readonly messages: number;
  readonly bytes: number;
  /** The routing key is a pattern that stands for many keys. */
  readonly isShape: boolean;
}

interface ReplayReport extends ReplayResult {
  /** The streams whose poison messages stayed held, because the filter did not name the stream. */
  skippedStreams?: string[];
  /** The exchanges whose unheard broadcasts stayed held, because the filter did not name the exchange. */
  skippedExchanges?: string[];
}

export async function listHeld(requester: HeldRequester, filter: HeldFilter): Promise<HeldRow[]> {
  const rows: HeldRow[] = [];
  for (const variants of groupVariants(logsFor(requester, filter))) {
    const [{ exchange, reason, queue }] = variants;
    const counts = new KeyCounts(MOST_IDS);
    for (const heldLog of variants) {
      await browseChosen(requester, heldLog, filter, (message) => {
        counts.add(message.keyBytes, message.keyStart, message.keyEnd, message.bodySize);
        return true;
      });
    }
    for (const { key, ...count } of counts.list())
      rows.push({ exchange, routingKey: key, reason, queue, ...count });
  }
  return rows;
}

/** Visits the chosen messages, log by log, until `visit` returns false. A message is valid only during its visit. */
export async function browseHeld(
  requester: HeldRequester,
  filter: HeldFilter,
  visit: (message: Message, offset: number, heldLog: HeldLog) => boolean,
): Promise<void> {
  let wantsMore = true;
  for (const heldLog of logsFor(requester, filter)) {
    if (wantsMore)
      await browseChosen(
        requester,
        heldLog,
        filter,
        (message, offset) => (wantsMore = visit(message, offset, heldLog)),
      );
  }
}

/** Resolves with the number of messages dropped, once their removal is durable. */
export async function dropHeld(requester: HeldRequester, filter: HeldFilter): Promise<number> {
  let dropped = 0;
  for (const heldLog of logsFor(requester, filter)) {
    const recordLoss = heldLog.lossRecorder();
    await browseChosen(requester, heldLog, filter, (message, offset) => {
      heldLog.log.retained.ack(offset);
      recordLoss(message, offset);
      dropped++;
      return true;
    });
    await heldLog.log.store.commit.synced();
  }
  return dropped;
}

/** A replay takes the right to write to where the messages would go: their exchange, or the one queue that they are for. */
export function checkMayReplay(requester: HeldRequester, filter: HeldFilter): void {
  for (const heldLog of logsFor(requester, filter)) {
    const { exchange, queue, size } = heldLog;
    // Nobody may write to the event exchange, and a replay sends nothing there.
    if (queue === undefined && isEventExchange(requester.vhost.name, exchange)) continue;
    if (size > 0 && !isLeftOutOfReplay(requester.vhost, filter, heldLog))
      requester.rights.check('write', queue === undefined ? 'exchange' : 'queue', queue ?? exchange);
  }
}

export async function replayHeld(
  requester: HeldRequester,
  filter: HeldFilter,
  progress: JobProgress,
): Promise<ReplayReport> {
  const { vhost } = requester;
  checkMayReplay(requester, filter);
  const matching = logsFor(requester, filter).filter(({ size }) => size > 0);
  const skipped = new Set(matching.filter((each) => isLeftOutOfReplay(vhost, filter, each)));
  const streams = [...skipped].filter(({ variant }) => variant !== 'broadcast');
  const broadcasts = [...skipped].filter(({ variant }) => variant === 'broadcast');
  // What a queue once had, or was once sent, is older than what the queue has missed since.
  const isOlder = ({ reason }: HeldLog): number => Number(reason === 'swept' || reason === 'undelivered');
  const logs = matching.filter((each) => !skipped.has(each)).sort((a, b) => isOlder(b) - isOlder(a));
  const choosers = new Map(logs.map((each) => [each, chooser(requester, each.exchange, filter)]));
  const report: ReplayReport = await replayInTurn(vhost, groupVariants(logs), progress, {
    isChosen: (heldLog, message) => choosers.get(heldLog)!(message),
  });
  if (streams.length > 0) report.skippedStreams = [...new Set(streams.map(({ queue }) => queue!))];
  if (broadcasts.length > 0) report.skippedExchanges = broadcasts.map(({ exchange }) => exchange);
  return report;
}

/** Some logs are replayed only if the filter names their stream or their exchange. */
export function isLeftOutOfReplay(vhost: ReplayContext, filter: HeldFilter, heldLog: HeldLog): boolean {
  // An old broadcast, such as Celery's `shutdown`, was never meant for today's listeners.
  if (heldLog.variant === 'broadcast') return filter.exchange === undefined;
  return filter.queue === undefined && repeatsForOthers(vhost, heldLog);
}

/** Replays one group of logs after another. The logs of a group are merged by arrival. */
export async function replayInTurn(
  context: ReplayContext,
  groups: readonly (readonly HeldLog[])[],
  progress: JobProgress,
  options: ReplayOptions & Required<Pick<ReplayOptions, 'isChosen'>>,
): Promise<ReplayResult> {
  const total = groups.flat().reduce((count, { size }) => count + size, 0);
  let done = 0;
  const replay = new Replay(context, {
    ...options,
    isChosen: (heldLog, message, offset) => {
      progress(++done, total);
      return options.isChosen(heldLog, message, offset);
    },
  });
  for (const group of groups) await replay.run(group);
  return replay.result;
}

/** Accepts the messages that match the filter's key and time, and that the user's topic permissions on the exchange allow. */
export function chooser(
  { rights }: HeldRequester,
  exchange: string,
  { key, until = Infinity }: HeldFilter = {},
): (message: Message) => boolean {
  const wanted = key === undefined ? undefined : new PatternSet([key]);
  const readable = rights.readableKeys(exchange);
  return (message) =>
    message.arrivedAt <= until &&
    wanted?.has(message.keyBytes, message.keyStart, message.keyEnd) !== false &&
    readable?.test(message.routingKey.toString()) !== false;
}

/** The matching logs that the user may see. A filter that names an exchange that the user may not read is refused. */
function logsFor({ vhost, rights }: HeldRequester, filter: HeldFilter): HeldLog[] {
  if (filter.exchange !== undefined) rights.check('read', 'exchange', filter.exchange);
  return vhost.held.logs.filter(({ exchange, reason, queue }) => {
    const isNamed =
      exchange === (filter.exchange ?? exchange) &&
      reason === (filter.reason ?? reason) &&
      queue === (filter.queue ?? queue);
    // Nobody can bind to the default exchange, so the right to read it gives no right to a queue's messages.
    const isQueueReadable = exchange !== '' || queue === undefined || rights.allows('read', 'queue', queue);
    return isNamed && isQueueReadable && rights.allows('read', 'exchange', exchange);
  });
}

/** Users see the logs whose labels differ only in their variant as one. */
function groupVariants(logs: readonly HeldLog[]): HeldLog[][] {
  const groups = new Map<string, HeldLog[]>();
  for (const each of logs) pushTo(groups, JSON.stringify([each.reason, each.exchange, each.queue]), each);
  return [...groups.values()];
}

function browseChosen(
  requester: HeldRequester,
  { log, exchange }: HeldLog,
  filter: HeldFilter,
  visit: (message: Message, offset: number) => boolean,
): Promise<void> {
  const isChosen = chooser(requester, exchange, filter);
  return browse(log, 0, (message, offset) => !isChosen(message) || visit(message, offset));
}
