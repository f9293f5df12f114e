// What held messages say has gone wrong. No fix replays messages, since an old message can do harm.
import { ClusterQuery, type QueryingNode } from '../../broker/cluster/cluster-query.ts';
import { expiresAt } from '../../broker/held/expiration.ts';
import type { HeldLog, HoldReason } from '../../broker/held/held-log.ts';
import { planFor, repeatsForOthers, type ReplayContext } from '../../broker/held/replay.ts';
import type { Narrowing, NarrowingStep } from '../../broker/narrowing/narrowing.ts';
import type { Narrowings } from '../../broker/narrowing/narrowings.ts';
import { browse } from '../../delivery/reading/browse.ts';
import { type Message, MessageFlag } from '../../message/message.ts';
import { arrivalAt } from '../../storage/log/log-search.ts';
import { ageText } from '../../support/age-text.ts';
import { counted } from '../../support/counted.ts';
import { type DoctorCheck, command, type Finding, type HostName } from './finding.ts';
import { adviseOnUnreadable } from './unreadable-findings.ts';

/** A narrowed queue has gone quiet once it has received nothing for this long, while it went on missing messages. */
const QUIET_MS = 5 * 60_000;

type HeldHost = HostName & ReplayContext & { readonly narrowings: Narrowings };
type HeldNode = QueryingNode & { readonly vhosts: ReadonlyMap<string, HeldHost>; readonly startedAt: number };

/** The unroutable messages that one queue has missed. */
interface UnroutableMisses {
  messages: number;
  latest: number;
  hasUntagged: boolean;
}

/** Where a queue's log ends, and since when the queue is known to have received nothing. */
export interface Arrivals {
  readonly end: number;
  readonly lastAt: number;
  readonly quietSince: number;
}

/** The arrivals of the narrowed queues on each node, by queue name. */
export const ARRIVALS = new ClusterQuery('arrivals', ({ vhosts, startedAt }: HeldNode, vhost: string) =>
  (vhosts.get(vhost)?.narrowings.all ?? [])
    .filter(({ queue }) => queue.isHere)
    .map(({ queue: { name, log } }): [string, Arrivals] => [
      name,
      { end: log.end, lastAt: log.lastArrival, quietSince: Math.max(log.lastArrival, startedAt) },
    ]),
);

/** Run the checks in order: the unroutable messages come first, since a narrowed queue may have missed them. */
export async function heldChecks(node: HeldNode, vhost: HeldHost): Promise<DoctorCheck[]> {
  const arrivals = vhost.narrowings.all.length === 0 ? [] : await ARRIVALS.askAll(node, vhost.name);
  const examiner = new MissedExaminer(vhost, new Map(arrivals.flat()));
  const each = (reason: HoldReason, find: (heldLog: HeldLog) => ReturnType<DoctorCheck>): DoctorCheck[] =>
    vhost.held.logs
      .filter((heldLog) => heldLog.reason === reason)
      .map((heldLog) => async () => {
        try {
          return await find(heldLog);
        } catch (error) {
          return [unreadableFinding(vhost, heldLog, error)];
        }
      });
  return [
    ...each('unroutable', (heldLog) => examiner.findUnroutable(heldLog)),
    ...each('missed', (heldLog) => examiner.findMissed(heldLog)),
    ...each('poison', (heldLog) => findPoison(vhost, heldLog)),
    ...each('undelivered', (heldLog) => findUndelivered(node, vhost, heldLog)),
  ];
}

/** Examines unroutable and missed messages together, since a narrowed queue's losses may be held as either. */
class MissedExaminer {
  readonly #vhost: HeldHost;
  readonly #arrivals: ReadonlyMap<string, Arrivals>;
  readonly #misses = new Map<Narrowing, UnroutableMisses>();
  /** The pairs of queue and exchange, as JSON, that already have a `missed` finding. */
  readonly #reported = new Set<string>();

  constructor(vhost: HeldHost, arrivals: ReadonlyMap<string, Arrivals>) {
    this.#vhost = vhost;
    this.#arrivals = arrivals;
  }

  async findUnroutable(heldLog: HeldLog): Promise<Finding[]> {
    const { exchange, reason, size, log, isExpected } = heldLog;
    if (isExpected || size === 0) return [];
    const narrowings = this.#vhost.narrowings.all.filter((each) => each.exchange === exchange);
    const mayExpire = [...log.index].some(({ flags }) => flags & MessageFlag.hasExpiration);
    const count = narrowings.length > 0 || mayExpire ? await this.#countWanted(heldLog, narrowings) : size;
    if (count === 0) return [];
    const detail = `The broker holds ${counted(count, 'message')} that reached no queue.${await oldestText(heldLog)} Look at them. Then bind a queue that matches and replay, or drop.`;
    const fix = command(this.#vhost, 'held show', [], { exchange, reason });
    return [{ kind: 'unroutable', subject: exchange, subjectKind: 'exchange', detail, fix }];
  }

  /** Most missed messages are the waste that narrowing is meant to shed. Untagged messages or a quiet queue are not. */
  async findMissed(heldLog: HeldLog): Promise<Finding[]> {
    const vhost = this.#vhost;
    const { exchange, reason, isExpected, log } = heldLog;
    const queue = vhost.queues.get(heldLog.queue!);
    if (queue === undefined) return [];
    const narrowing = vhost.narrowings.find(queue, exchange);
    const unroutable = isExpected ? undefined : narrowing && this.#misses.get(narrowing);
    const key = JSON.stringify([queue.name, exchange]);
    if (heldLog.size + (unroutable?.messages ?? 0) === 0 || this.#reported.has(key)) return [];
    const sample = await sampleOf(vhost, heldLog);
    const step = narrowing?.steps.at(-1);
    const latest = Math.max(log.lastArrival, unroutable?.latest ?? 0);
    const arrivals = this.#arrivals.get(queue.name);
    const isQuiet =
      step && arrivals && (hasHadNothing(arrivals, step) || latest - arrivals.quietSince > QUIET_MS);
    const hasUntagged = sample.isUntagged || unroutable?.hasUntagged === true;
    const isSuspect = step !== undefined && !isExpected && (isQuiet || hasUntagged);
    // Deliverable messages remain after an undo that was cut short, or after the application has bound again.
    if (!isSuspect && !sample.isDeliverable) return [];
    this.#reported.add(key);
    const messages = vhost.held
      .logsOf(queue.name)
      .filter((each) => each.reason === reason && each.exchange === exchange)
      .reduce((count, { size }) => count + size, unroutable?.messages ?? 0);
    const loss = `It has missed ${counted(messages, 'message')} since it lost a binding on exchange '${exchange}'`;
    const [detail, fix] = sample.isDeliverable
      ? [
          `${loss}. It is bound again, and they are still held.${await oldestText(heldLog)} Look at them, and then replay or drop.`,
          command(vhost, 'held show', [], { exchange, queue: queue.name, reason }),
        ]
      : [
          `${loss}, and ${hasUntagged ? 'some of them are untagged' : 'it has gone quiet'}.`,
          command(vhost, 'rebind', [queue.name, exchange], { undo: true, 'dry-run': true }),
        ];
    return [{ kind: 'missed', subject: queue.name, subjectKind: 'queue', exchange, detail, fix }];
  }

  /** Counts the messages that have neither expired nor a listed key, and notes which queues missed them. */
  async #countWanted(heldLog: HeldLog, narrowings: readonly Narrowing[]): Promise<number> {
    const { exchanges, router } = this.#vhost;
    const exchange = exchanges.get(heldLog.exchange);
    const now = heldLog.log.store.context.clock.now();
    const byTarget = new Map(narrowings.map((each) => [each.missedTarget, each]));
    let count = 0;
    await browse(heldLog.log, 0, (message, offset) => {
      if (expiresAt(message) <= now) return true;
      const plan = exchange && router.resolve(exchange, message);
      if (!plan?.isListed) count++;
      for (const target of plan?.missedTargets ?? []) {
        const narrowing = byTarget.get(target);
        const first = narrowing?.steps.at(0);
        if (first && narrowing?.missed?.isSince(first, heldLog, message, offset))
          this.#noteMiss(narrowing, message);
      }
      return true;
    });
    return count;
  }

  #noteMiss(narrowing: Narrowing, message: Message): void {
    const misses = this.#misses.get(narrowing) ?? { messages: 0, latest: 0, hasUntagged: false };
    if (misses.messages++ === 0) this.#misses.set(narrowing, misses);
    misses.latest = message.arrivedAt;
    misses.hasUntagged ||= isUntagged(message);
  }
}

/** Describes the log's first untagged message or, if there is none, its first message. */
async function sampleOf(
  vhost: HeldHost,
  heldLog: HeldLog,
): Promise<{ isUntagged: boolean; isDeliverable: boolean }> {
  const { log } = heldLog;
  const sample = { isUntagged: false, isDeliverable: false };
  const take = (message: Message): false => {
    sample.isUntagged = isUntagged(message);
    sample.isDeliverable = planFor(vhost, heldLog, message) !== undefined;
    return false;
  };
  await browse(log, 0, take);
  for (const { first, end } of [...log.index].filter(isUntagged)) {
    if (sample.isUntagged) break;
    await browse(log, first, (message, offset) => (isUntagged(message) ? take(message) : offset < end));
  }
  return sample;
}

async function findPoison(vhost: HeldHost, heldLog: HeldLog): Promise<Finding[]> {
  const { exchange, queue, reason, size } = heldLog;
  if (size === 0 || queue === undefined) return [];
  const caution = repeatsForOthers(vhost, heldLog)
    ? ' A replay appends them to the stream, so every reader gets them again.'
    : '';
  const detail = `The broker holds ${counted(size, 'message')} that used up the delivery limit.${await oldestText(heldLog)} Look at them. Then mend the consumer and replay, or drop.${caution}`;
  const fix = command(vhost, 'held show', [], { exchange, queue, reason });
  return [{ kind: 'poison', subject: queue, subjectKind: 'queue', exchange, detail, fix }];
}

function findUndelivered({ cluster }: HeldNode, vhost: HeldHost, heldLog: HeldLog): Finding[] {
  const { exchange, queue, reason, size } = heldLog;
  if (size === 0 || queue === undefined) return [];
  const because = (cause: string, fix: string): Finding[] => {
    const detail = `The broker holds ${counted(size, 'message')} for it, since ${cause}.`;
    return [{ kind: 'undelivered', subject: queue, subjectKind: 'queue', exchange, detail, fix }];
  };
  const journal = vhost.queues.get(queue)?.address.journal;
  if (journal === undefined)
    return because('it has been deleted', command(vhost, 'held drop', [], { exchange, queue, reason }));
  if (cluster.ownerOf(journal) !== undefined)
    return because('it is full. They go to it as its consumers make room', command(vhost, 'lag', [queue]));
  const cause = `its node '${cluster.homeOf(journal)}' is down. They go to it when that is back`;
  return because(cause, command(vhost, 'cluster_status', []));
}

function unreadableFinding(vhost: HostName, { exchange, queue, reason }: HeldLog, error: unknown): Finding {
  const advice = adviseOnUnreadable(vhost, `held ${reason} messages`, error);
  return queue === undefined
    ? { ...advice, subject: exchange, subjectKind: 'exchange' }
    : { ...advice, subject: queue, subjectKind: 'queue', exchange };
}

async function oldestText({ log }: HeldLog): Promise<string> {
  const heldAt = await arrivalAt(log, log.start);
  if (heldAt === undefined) return '';
  return ` The oldest has been held for ${ageText(log.store.context.clock.now() - heldAt)}.`;
}

function isUntagged({ flags }: { readonly flags: number }): boolean {
  return (flags & MessageFlag.isUntagged) !== 0;
}

function hasHadNothing({ end, lastAt }: Arrivals, { queueEnd, time }: NarrowingStep): boolean {
  return queueEnd === undefined ? lastAt < time : end === queueEnd;
}
