import type { StorageContext } from '../../storage/context.ts';
import { DurableMap } from '../../storage/durable-map.ts';
import type { Extent, Journal } from '../../storage/journal/journal.ts';
import { Deferred } from '../../support/async/deferred.ts';
import { describeError, EjectedError } from '../../support/errors.ts';
import type { StreamJournal } from '../jetstream/stream-journal.ts';
import type { MembershipDriver } from '../membership-driver.ts';
import type { FailureDetector } from '../membership/failure-detector.ts';
import type { Waiters } from '../waiters.ts';
import { UnsyncedChanges } from './unsynced-changes.ts';

/** Stored data calls the topology lock the pen. */
const LOCK_KEY = '["pen"]';
/** How long new edits give way to other nodes. Unlimited, an edit that awaits a later edit would never end. */
const LONGEST_DEFERENCE_MS = 500;

/** A rough size, for judging how long a chunk will take to apply. */
const BYTES_PER_ENTRY = 250;

interface LockEntry {
  readonly kind: 'pen';
  readonly holder: string;
}

export interface TopologyParts {
  readonly id: string;
  readonly context: StorageContext;
  readonly fail: (error: unknown) => void;
  readonly journal: StreamJournal;
  readonly detector: FailureDetector;
  readonly driver: MembershipDriver;
  readonly waiters: Waiters;
}

/**
 * The topology as all nodes share it. Every node follows its journal, and the holder of the topology lock may write to
 * it. The holder passes the lock, by a record in the journal, to a node whose heartbeat asks for it. Nodes seize the
 * lock from a silent holder by the same kind of record, and only one node can win, since appends are conditional.
 */
export class SharedTopology {
  /** These two are set by `open`. */
  map!: DurableMap;
  unsynced!: UnsyncedChanges;
  /** The nodes that must have applied a change before the change is answered. */
  audience: () => readonly string[] = () => [];
  /** Called within the last of several overlapping edits. */
  onLastEdit: () => void = () => {};
  readonly #parts: TopologyParts;
  readonly #unawaited = new Set<Promise<unknown>>();
  #waiting: { readonly since: number; readonly turn: Deferred }[] = [];
  #editing = 0;
  #isPassing = false;
  #isWorking = false;

  private constructor(parts: TopologyParts) {
    this.#parts = parts;
  }

  static async open(parts: TopologyParts): Promise<SharedTopology> {
    const { context, journal, detector, driver, waiters } = parts;
    const topology = new SharedTopology(parts);
    const map = (topology.map = await DurableMap.open(context, topology.#asJournal()));
    topology.unsynced = new UnsyncedChanges(map);
    const noteLock = (value: unknown): void => {
      if ((value as LockEntry | undefined)?.kind === 'pen')
        driver.membership.lockHolder = (value as LockEntry).holder;
    };
    noteLock(map.get(LOCK_KEY));
    map.follow(({ after }) => noteLock(after));
    map.checkWritable = () => {
      if (topology.#editing > 0) return;
      const error = new EjectedError('the topology was changed outside an edit');
      context.onFailure(error);
      throw error;
    };
    waiters.signal.addEventListener('abort', () => {
      for (const { turn } of topology.#waiting.splice(0)) turn.reject(waiters.signal.reason);
    });
    detector.announce('applied', journal.last);
    return topology;
  }

  async edit<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    if (!this.#enter()) await this.#awaitTurn();
    try {
      return await change();
    } finally {
      this.#exit();
    }
  }

  editSoon(change: () => unknown): void {
    const edited = this.edit(change)
      .catch(this.#parts.fail)
      .finally(() => this.#unawaited.delete(edited));
    this.#unawaited.add(edited);
  }

  async synced(): Promise<void> {
    await Promise.all(this.#unawaited);
    await this.knownTo(this.audience);
  }

  syncedFor(key: string): Promise<void> {
    return this.unsynced.has(key) ? this.synced() : this.appliedBy(this.audience);
  }

  /** Resolves when all that this node has seen or written is durable, and each of `ids` has applied it or left. */
  async knownTo(ids: () => readonly string[]): Promise<void> {
    await this.map.commit.synced();
    await this.appliedBy(ids);
  }

  /** As `knownTo`, but leaves out this node's changes that are not durable yet. */
  async appliedBy(ids: () => readonly string[]): Promise<void> {
    const { id: own, journal, detector, waiters } = this.#parts;
    const { last } = journal;
    const isBehind = (id: string): boolean =>
      id !== own && (detector.stateOf(id)?.applied ?? 0) < last && this.audience().includes(id);
    await waiters.until(() => !ids().some(isBehind));
  }

  /**
   * Once all that this node has seen or written is durable, calls back with a sequence number that covers it. Callbacks
   * keep their order.
   */
  whenDurable(callback: (sequence: number) => void): void {
    // A failure is reported by the commit itself.
    this.map.commit.synced().then(
      () => callback(this.#parts.journal.last),
      () => {},
    );
  }

  /** Follows the journal, and takes or passes the lock, as the latest heartbeats require. */
  review(): void {
    const { detector, waiters, context } = this.#parts;
    if (this.#holds) {
      const isOverdue =
        this.#parts.context.clock.now() - (this.#waiting.at(0)?.since ?? Infinity) > LONGEST_DEFERENCE_MS;
      if (this.#nextContender() === undefined || (isOverdue && this.#editing > 0)) this.#admit();
    }
    detector.announce('wantsPen', this.#waiting.length > 0 && !this.#holds);
    if (this.#isWorking || waiters.signal.aborted) return;
    const step = this.#nextStep();
    if (step === undefined) return;
    this.#isWorking = true;
    step.then(
      () => {
        this.#isWorking = false;
        this.review();
        waiters.notify();
      },
      (error: unknown) => context.onFailure(new EjectedError(describeError(error), { cause: error })),
    );
  }

  get #holder(): string | undefined {
    return this.#parts.driver.membership.lockHolder;
  }

  get #holds(): boolean {
    return this.#holder === this.#parts.id && !this.#isPassing;
  }

  #nextStep(): Promise<void> | undefined {
    const { id, journal, detector } = this.#parts;
    const newest = Math.max(...detector.others.map(({ applied }) => applied));
    const isVacant = (): boolean => this.#holder === undefined || detector.isGone(this.#holder);
    if (newest > journal.last) return this.#holds ? this.#checkIsOwn(newest) : this.#follow(newest);
    if (!this.#holds)
      return this.#waiting.length > 0 && isVacant() ? this.#grantLock(id, isVacant) : undefined;
    const contender = this.#editing === 0 ? this.#nextContender() : undefined;
    return contender === undefined ? undefined : this.#pass(contender);
  }

  /** Nodes that want the lock take turns in the order of their ids. */
  #nextContender(): string | undefined {
    const contenders = this.#parts.detector.others.flatMap(({ id, wantsPen }) => (wantsPen ? id : [])).sort();
    return contenders.find((id) => id > this.#parts.id) ?? contenders.at(0);
  }

  async #pass(to: string): Promise<void> {
    this.#isPassing = true;
    await this.map.commit.synced();
    await this.#grantLock(to, () => true);
    this.#isPassing = false;
  }

  async #grantLock(holder: string, isWanted: () => boolean): Promise<void> {
    const { journal } = this.#parts;
    const chunk = DurableMap.chunkThatSets(LOCK_KEY, { kind: 'pen', holder } satisfies LockEntry);
    if (await journal.offer(chunk, isWanted)) await this.#follow(journal.last + 1);
  }

  async #follow(last: number): Promise<void> {
    const { id, journal, detector, driver } = this.#parts;
    // No edit may begin between a record that grants the lock and the end of the reading.
    this.#isPassing = true;
    for await (const { bytes } of journal.follow(last)) {
      await driver.excusePause(bytes.length / BYTES_PER_ENTRY);
      this.map.takeForeign(bytes);
    }
    this.#isPassing = false;
    detector.announce('applied', last);
    if (this.#holder === id) this.#admit();
  }

  /** While this node holds the lock, a record from another node means that the lock was seized. */
  async #checkIsOwn(sequence: number): Promise<void> {
    const { journal } = this.#parts;
    await journal.settled;
    if (sequence > journal.last) throw new EjectedError('another node has seized the topology');
  }

  #enter(): boolean {
    this.#parts.waiters.signal.throwIfAborted();
    const mayEnter = this.#holds && this.#waiting.length === 0 && this.#nextContender() === undefined;
    if (mayEnter) this.#editing++;
    return mayEnter;
  }

  #awaitTurn(): Promise<void> {
    const turn = new Deferred();
    this.#waiting.push({ since: this.#parts.context.clock.now(), turn });
    this.review();
    return turn.promise;
  }

  #admit(): void {
    this.#editing += this.#waiting.length;
    for (const { turn } of this.#waiting.splice(0)) turn.resolve();
  }

  #exit(): void {
    if (this.#editing === 1) this.onLastEdit();
    if (--this.#editing > 0) return;
    // A failure is reported by the commit itself.
    this.map.commit.synced().catch(() => {});
    this.review();
  }

  #asJournal(): Journal {
    const { journal, detector } = this.#parts;
    const announce = (): void => detector.announce('applied', journal.last);
    const trim = async (start: number, checkpoint: Extent): Promise<void> => {
      await this.knownTo(this.audience);
      const isNewest = (): boolean => checkpoint.to > (journal.checkpoint?.to ?? 0);
      await this.edit(() => (isNewest() ? journal.trim(start, checkpoint).then(announce) : undefined));
    };
    return {
      checkpoint: journal.checkpoint,
      append: (chunks) => journal.append(chunks).finally(announce),
      read: (extent) => journal.read(extent),
      scan: (from) => journal.scan(from),
      trim,
      close: () => journal.close(),
    };
  }
}
