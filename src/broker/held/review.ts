// What a user can do with held messages. Only those who may read an exchange see what is held from it.
import { browse } from '../../delivery/browse.ts';
import type { Message } from '../../message/message.ts';
import { KeyCounts } from '../../routing/census/key-counts.ts';
import { PatternSet } from '../../routing/patterns.ts';
import type { Session } from '../session.ts';
import type { Bin, HoldReason } from './bin.ts';
import { type Progress, repeatsForOthers, replayBin, type Replayed } from './replay.ts';

/** A listing keeps more keys apart than the census does, since each row is something to act on. */
const MOST_IDS = 1000;

export interface HeldFilter {
  readonly exchange?: string;
  /** A topic pattern. */
  readonly key?: string;
  readonly reason?: HoldReason;
  readonly queue?: string;
}

export interface HeldRow {
  readonly exchange: string;
  readonly routingKey: string;
  readonly reason: HoldReason;
  readonly queue: string | undefined;
  readonly messages: number;
  readonly bytes: number;
  /** The routing key is a pattern that stands for many. */
  readonly isShape: boolean;
}

export async function listHeld(session: Session, filter: HeldFilter): Promise<HeldRow[]> {
  const rows: HeldRow[] = [];
  for (const bin of binsFor(session, filter)) {
    const { exchange, reason, queue } = bin;
    const counts = new KeyCounts(MOST_IDS);
    await eachChosen(session, bin, filter, (message) => {
      counts.add(message.addressBytes, message.keyStart, message.addressEnd, message.bodySize);
      return true;
    });
    for (const { key, ...count } of counts.list())
      rows.push({ exchange, routingKey: key, reason, queue, ...count });
  }
  return rows;
}

/** Shows each chosen message, bin by bin, until `visit` returns false. A message is valid only during its call. */
export async function showHeld(
  session: Session,
  filter: HeldFilter,
  visit: (message: Message, offset: number, bin: Bin) => boolean,
): Promise<void> {
  let wantsMore = true;
  for (const bin of binsFor(session, filter)) {
    if (wantsMore)
      await eachChosen(session, bin, filter, (message, offset) => (wantsMore = visit(message, offset, bin)));
  }
}

/** Resolves, once that is durable, with how many it dropped. */
export async function dropHeld(session: Session, filter: HeldFilter): Promise<number> {
  let dropped = 0;
  for (const bin of binsFor(session, filter)) {
    await eachChosen(session, bin, filter, (_message, offset) => {
      bin.log.keeper.ack(offset);
      dropped++;
      return true;
    });
    await bin.log.store.commit.synced();
  }
  return dropped;
}

/** It takes the right to write to wherever the messages would go: the exchange, or the one queue that they are for. */
export async function replayHeld(
  session: Session,
  filter: HeldFilter,
  progress: Progress,
  isWanted: (message: Message, offset: number) => boolean = () => true,
): Promise<Replayed> {
  const { rights, vhost } = session;
  const matching = binsFor(session, filter).filter((bin) => bin.size > 0);
  const isSkipped = (bin: Bin): boolean => filter.queue === undefined && repeatsForOthers(vhost, bin);
  const skipped = new Set(matching.filter(isSkipped).map(({ queue }) => queue!));
  // What was swept out of a queue is older than what it has missed since.
  const bins = matching
    .filter((bin) => !isSkipped(bin))
    .sort((a, b) => Number(b.reason === 'swept') - Number(a.reason === 'swept'));
  for (const { exchange, queue } of bins)
    rights.check('write', queue === undefined ? 'exchange' : 'queue', queue ?? exchange);
  const total = bins.reduce((count, bin) => count + bin.size, 0);
  const result: Replayed = { replayed: 0, kept: 0, full: [] };
  if (skipped.size > 0) result.skippedStreams = [...skipped];
  let done = 0;
  for (const bin of bins) {
    const isChosen = chooser(session, bin, filter);
    await replayBin(
      vhost,
      bin,
      (message, offset) => isChosen(message) && isWanted(message, offset),
      result,
      () => progress(++done, total),
    );
  }
  return result;
}

/** The bins that the user may see. Naming an exchange that the user may not read is refused. */
function binsFor({ vhost, rights }: Session, filter: HeldFilter): Bin[] {
  if (filter.exchange !== undefined) rights.check('read', 'exchange', filter.exchange);
  return vhost.held.bins.filter(({ exchange, reason, queue }) => {
    const isNamed =
      exchange === (filter.exchange ?? exchange) &&
      reason === (filter.reason ?? reason) &&
      queue === (filter.queue ?? queue);
    // Nobody can bind to the default exchange, so reading it says nothing of who may see a queue's messages.
    const isQueueReadable = exchange !== '' || queue === undefined || rights.allows('read', 'queue', queue);
    return isNamed && isQueueReadable && rights.allows('read', 'exchange', exchange);
  });
}

function eachChosen(
  session: Session,
  bin: Bin,
  filter: HeldFilter,
  visit: (message: Message, offset: number) => boolean,
): Promise<void> {
  const isChosen = chooser(session, bin, filter);
  return browse(bin.log, 0, (stored, offset) => !isChosen(stored.asAmqp()) || visit(stored.asAmqp(), offset));
}

function chooser({ vhost, user }: Session, bin: Bin, { key }: HeldFilter): (message: Message) => boolean {
  const wanted = key === undefined ? undefined : new PatternSet([key]);
  const readable = vhost.permissions.keyPattern(user, 'read', bin.exchange);
  return (message) =>
    wanted?.has(message.addressBytes, message.keyStart, message.addressEnd) !== false &&
    readable?.test(message.routingKey.toString()) !== false;
}
