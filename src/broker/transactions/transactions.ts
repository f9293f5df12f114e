import { randomUUID } from 'node:crypto';
import { LogStore } from '../../storage/log/log-store.ts';
import { type Log, type LogHost, OWN_LOG } from '../../storage/log/log.ts';
import { SHARED_JOURNAL } from '../../storage/storage.ts';
import type { Clock } from '../../support/clock.ts';
import { asDamage, MovedError, preconditionFailed, RefusedError } from '../../support/errors.ts';
import type { Cluster } from '../cluster/cluster.ts';
import { checkUpgraded, FeatureLevel } from '../cluster/feature-level.ts';
import { JournalMethods } from '../cluster/journal-methods.ts';
import { isOpenHere } from '../cluster/journals.ts';
import { lastSequenceOf } from '../publishing/deduplication.ts';
import { Coordinator } from './coordinator.ts';
import { type Part, sizeOfTargets } from './part.ts';
import { Participant, type ParticipantContext, type PartRequest } from './participant.ts';
import type { PendingCommit } from './pending-commit.ts';
import { RecoveredParts } from './recovered-parts.ts';
import {
  describeEnd,
  isCommit,
  rolledBack,
  type TransactionContents,
  type TransactionRecord,
  type TransactionRequest,
  type TransactionStatus,
} from './status.ts';

/** For a transaction that the broker itself carries from its beginning to its commit. */
const PREPARING_TIMEOUT_MS = 30_000;

interface Context extends ParticipantContext {
  readonly clock: Clock;
  readonly cluster: Cluster;
  readonly storage: { readonly storeCount: number };
}

export type OpenTransaction = TransactionRecord & TransactionContents;

/** A part that takes operations until the end of this turn. */
export interface Joined {
  readonly participant: Participant;
  readonly part: Part;
}

type Methods = Pick<Coordinator, 'begin' | 'enlist' | 'claim' | 'end' | 'pauseCommits' | 'resumeCommits'> & {
  records(): TransactionRecord[];
  prepare(journal: string, id: number, owner: string, request: PartRequest): Promise<void>;
  endPart(journal: string, id: number, isCommitted: boolean): Promise<void>;
  contents(journal: string, ids: readonly number[]): TransactionContents[];
};
type Result<Name extends keyof Methods> = Promise<Awaited<ReturnType<Methods[Name]>>>;

/**
 * A node's way to transactions, which commit in two phases. The coordinator is in the journal of the held messages, and
 * each journal is a participant.
 */
export class Transactions {
  readonly #context: Context;
  readonly #participants = new WeakMap<LogHost, Participant>();
  readonly #owners: JournalMethods<Methods>;
  readonly #recovered = new RecoveredParts((...parameters) => this.#askCoordinator('claim', ...parameters));
  #coordinator: Coordinator | undefined;
  #isStopped = false;

  readonly #methods: Methods = {
    begin: (request) => this.#coordinatorHere().begin(request),
    enlist: (...parameters) => this.#coordinatorHere().enlist(...parameters),
    claim: (...parameters) => this.#coordinatorHere().claim(...parameters),
    end: (...parameters) => this.#coordinatorHere().end(...parameters),
    pauseCommits: (token) => this.#coordinatorHere().pauseCommits(token),
    resumeCommits: (token) => this.#coordinatorHere().resumeCommits(token),
    records: () => this.#coordinatorHere().records,
    prepare: async (journal, id, owner, request) => {
      const joined = await this.join(id, owner, journal, ({ participant, part }) => {
        participant.prepare(part, request);
        return participant.store.synced();
      });
      if (joined?.state !== 'open') throw preconditionFailed(describeEnd(id, joined));
    },
    endPart: (journal, id, isCommitted) => this.#participantOf(journal).end(id, isCommitted),
    contents: (journal, ids) => ids.map((id) => this.#participantOf(journal).contentsOf(id)),
  };

  constructor(context: Context) {
    this.#context = context;
    this.#owners = new JournalMethods(context, 'transactions', this.#methods);
  }

  /** Call this when a journal has been opened, before its queues are. */
  async recover(store: LogStore): Promise<void> {
    const log = store.logs.get(OWN_LOG);
    if (log === undefined || log.start === log.end) return;
    const { cluster } = this.#context;
    const journal = store.name === SHARED_JOURNAL ? cluster.placement.homeJournal : store.name;
    const participant = this.#addParticipant(journal, store);
    await participant.recover().catch((error: unknown) => {
      throw asDamage(error, `journal '${journal}'`);
    });
    this.#recovered.add(participant);
  }

  /** Call this when a journal may have come to this node or left it. */
  review(): void {
    this.#recovered.review();
    const store = this.#context.cluster.placement.journal(this.#coordinatorJournal);
    if (store === this.#coordinator?.store) return;
    this.#coordinator?.close();
    this.#coordinator = undefined;
    if (store instanceof LogStore && store.logs.has(OWN_LOG) && !this.#isStopped) this.#coordinatorHere();
  }

  stop(): void {
    this.#isStopped = true;
    this.#owners.stop();
    this.#recovered.stop();
    this.#coordinator?.close();
  }

  /** Resolves with the transaction's id. */
  begin(request: TransactionRequest): Promise<number> {
    checkUpgraded(this.#context.cluster, 'given a transaction');
    return this.#askCoordinator('begin', request);
  }

  /** See `Coordinator.enlist`. */
  enlist(id: number, owner: string, journals: readonly string[]): Result<'enlist'> {
    return this.#askCoordinator('enlist', id, owner, journals);
  }

  /** See `Coordinator.end`. If this rejects, the outcome is unknown. */
  end(id: number, owner: string | undefined, commits: boolean, reason?: string): Result<'end'> {
    return this.#askCoordinator('end', id, owner, commits, reason);
  }

  /** An operator's abort of anyone's transaction. */
  abortFor(operator: string, id: number): Result<'end'> {
    return this.end(id, undefined, false, `user '${operator}' ended it`);
  }

  /** Aborts the transactions that have sent to a log on this node, or else waits for their commits. */
  async endSendsTo(log: Log, reason: string): Promise<void> {
    const sending = [...(this.#participants.get(log.store)?.parts ?? [])].filter(({ sent }) =>
      sent.has(log.id),
    );
    await Promise.all(sending.map(({ id }) => this.end(id, undefined, false, reason)));
  }

  /** Like deduplication's `lastSequenceOf`, with the sequence ids that wait in open transactions. */
  lastSequenceOf(log: Log, producer: string): bigint {
    let last = lastSequenceOf(log, producer);
    for (const part of this.#participants.get(log.store)?.parts ?? [])
      if (part.lastSequenceOf(log.id, producer) > last) last = part.lastSequenceOf(log.id, producer);
    return last;
  }

  /** The transaction's part in a journal on this node, if the owner has joined that part and it is still open. */
  findJoined(id: number, owner: string, journal: string): Joined | undefined {
    const participant = this.#participantOf(journal);
    const part = participant.find(id);
    return part?.owner === owner && part.ending === undefined ? { participant, part } : undefined;
  }

  /** Calls `use` with the transaction's part in a journal on this node, if the status that this resolves with is `open`. */
  async join(
    id: number,
    owner: string,
    journal: string,
    use: (joined: Joined) => unknown,
  ): Promise<TransactionStatus | undefined> {
    let joined;
    while ((joined = this.findJoined(id, owner, journal)) === undefined) {
      // The part is made first, so that it hears of an end that overtakes the coordinator's answer.
      const participant = this.#participantOf(journal);
      const part = participant.partOf(id);
      try {
        const status = await this.enlist(id, owner, [journal]);
        if (status?.state !== 'open') return status;
        part.owner = owner;
        participant.charge(part, owner);
      } finally {
        participant.forgetIfUnused(part);
      }
    }
    await use(joined);
    return { state: 'open' };
  }

  /** False if every commit is atomic by itself, or if some node of the cluster could not take part in two phases. */
  get canSpanJournals(): boolean {
    const { cluster, storage } = this.#context;
    return cluster.isShared ? cluster.featureLevel !== FeatureLevel.first : storage.storeCount > 1;
  }

  /**
   * Whether a commit is atomic with no coordinator. Sends with acks are so only on this node's own disk, since elsewhere
   * a move may have given the acked messages to another consumer. Even there, a backup's cut would part them.
   */
  isAtomicAtOnce({ journals: [journal, other], sendCount, cursorCount }: PendingCommit): boolean {
    const { cluster } = this.#context;
    if (journal === undefined || other !== undefined) return other === undefined;
    if (!cluster.isShared || sendCount + cursorCount === 1) return true;
    if (journal === cluster.placement.homeJournal && this.#storeOf(journal).cuts.size === 0) return true;
    return cursorCount === 0 && isOpenHere(cluster, journal);
  }

  /**
   * Commits in all journals or in none. `check` may refuse the commit once the journals are prepared.
   * Nothing has been done after a refusal, unless that says that the outcome is unknown.
   */
  async commit(
    request: Omit<TransactionRequest, 'timeoutMs' | 'journals'>,
    pending: PendingCommit,
    check: () => void,
  ): Promise<void> {
    const [{ owner }, parts] = [request, pending.toParts()];
    const { cluster, capacity } = this.#context;
    // The door has bounded the messages, but not the number of queues that each reaches.
    for (const { sends } of parts.values())
      if (sends.reduce((bytes, send) => bytes + sizeOfTargets(send), 0) > capacity.transactionBytes)
        throw rolledBack(
          `its messages' lists of queues may have ${capacity.transactionBytes} bytes in one journal`,
        );
    // The routes must be durable, and the journals' owners must know of the queues.
    await cluster.synced();
    // An abort stays on record until the node is back, so a client that kept trying would use up the limit on transactions.
    const down = [...parts.keys()].find((journal) => this.#isDown(journal));
    if (down !== undefined) throw rolledBack(`node '${cluster.homeOf(down)}' is down`);
    const id = await this.begin({ ...request, timeoutMs: PREPARING_TIMEOUT_MS, journals: [...parts.keys()] });
    try {
      await Promise.all(
        Array.from(parts, ([journal, part]) =>
          this.#owners.call(journal, 'prepare', journal, id, owner, part),
        ),
      );
      check();
    } catch (error) {
      // If the coordinator cannot be told, the transaction times out.
      await this.end(id, owner, false).catch(unlessUnavailable);
      throw error instanceof RefusedError ? rolledBack(error.message) : error;
    }
    const status = await this.end(id, owner, true).catch(unlessUnavailable);
    if (status === undefined)
      throw new RefusedError(
        'unavailable',
        `the outcome of transaction ${id} is unknown: its coordinator has not answered`,
      );
    if (!isCommit(status)) throw rolledBack(describeEnd(id, status));
  }

  /** The transactions that have not ended, the oldest first, without what they have on a node that is down. */
  async list(): Promise<OpenTransaction[]> {
    const { cluster } = this.#context;
    if (cluster.featureLevel === FeatureLevel.first) return [];
    const records = await this.#askCoordinator('records');
    const open = records.map((record): OpenTransaction => ({ ...record, sends: [], acks: [] }));
    const addFrom = async (journal: string): Promise<void> => {
      if (this.#isGone(journal) || this.#isDown(journal)) return;
      const members = open.filter(({ journals }) => journals.includes(journal));
      const ids = members.map(({ id }) => id);
      for (const [index, { sends, acks }] of (
        await this.#owners.call(journal, 'contents', journal, ids)
      ).entries()) {
        for (const send of sends) members[index].sends.push(send);
        for (const ack of acks) members[index].acks.push(ack);
      }
    };
    await Promise.all(Array.from(new Set(records.flatMap(({ journals }) => journals)), addFrom));
    return open;
  }

  /** Runs `work` while each transaction is committed in all its journals or in none, apart from the `lagging` journals. */
  async betweenCommits<Value>(work: (lagging: readonly string[]) => Promise<Value>): Promise<Value> {
    const token = randomUUID();
    let wasPaused: boolean;
    let value: Value;
    try {
      value = await work(await this.#askCoordinator('pauseCommits', token));
    } finally {
      wasPaused = await this.#askCoordinator('resumeCommits', token);
    }
    if (!wasPaused) throw new MovedError("the transactions' coordinator");
    return value;
  }

  get #coordinatorJournal(): string {
    return this.#context.cluster.placement.heldJournal;
  }

  #askCoordinator<Name extends keyof Methods>(
    name: Name,
    ...parameters: Parameters<Methods[Name]>
  ): Result<Name> {
    return this.#owners.call(this.#coordinatorJournal, name, ...parameters);
  }

  readonly #endPart = async (journal: string, id: number, isCommitted: boolean): Promise<boolean> => {
    if (this.#isGone(journal)) return true;
    if (this.#isDown(journal)) return false;
    await this.#owners.call(journal, 'endPart', journal, id, isCommitted);
    return true;
  };

  /** Whether the journal has been deleted with its last queue, or forgotten with its node. */
  #isGone(journal: string): boolean {
    const { cluster, logDirectory } = this.#context;
    if (!cluster.isShared) return !(cluster.placement.journal(journal) instanceof LogStore);
    const home = cluster.homeOf(journal);
    if (home !== undefined) return !cluster.nodes.some(({ name }) => name === home);
    return cluster.ownerOf(journal) === undefined && logDirectory.countIn(journal) === 0;
  }

  #isDown(journal: string): boolean {
    const { cluster } = this.#context;
    return cluster.homeOf(journal) !== undefined && cluster.ownerOf(journal) === undefined;
  }

  #coordinatorHere(): Coordinator {
    const store = this.#storeOf(this.#coordinatorJournal);
    return (this.#coordinator ??= new Coordinator(store, this.#context.capacity, this.#endPart));
  }

  #participantOf(journal: string): Participant {
    const store = this.#storeOf(journal);
    return this.#participants.get(store) ?? this.#addParticipant(journal, store);
  }

  #addParticipant(journal: string, store: LogStore): Participant {
    const isServed = (): boolean =>
      !this.#isStopped && this.#context.cluster.placement.journal(journal) === store;
    const participant = new Participant(journal, store, this.#context, isServed);
    this.#participants.set(store, participant);
    return participant;
  }

  #storeOf(journal: string): LogStore {
    const store = this.#context.cluster.placement.journal(journal);
    if (store instanceof LogStore && !this.#isStopped) return store;
    throw new MovedError(`journal '${journal}'`);
  }
}

function unlessUnavailable(error: unknown): undefined {
  if (error instanceof RefusedError && error.refusal === 'unavailable') return undefined;
  throw error;
}
