import type { LogAddress } from '../../broker/cluster/journals.ts';
import { ownJournalOf } from '../../storage/storage.ts';
import { RefusedError } from '../../support/errors.ts';
import type { NodeParts } from '../parts.ts';
import type { OwnedJournals } from './owned-journals.ts';

/**
 * Longer than an election. Other nodes cannot edit the topology meanwhile, so after a failure creation is refused for
 * as long again.
 */
const CREATION_TIMEOUT_MS = 15_000;

type Parts = Pick<NodeParts, 'id' | 'registry' | 'waiters' | 'clock'> & { readonly journals: OwnedJournals };

/**
 * Makes a journal for each new stream, at feature level 1: without sealed segments, a stream would keep a shared journal
 * from being trimmed. A journal is made and opened here before a stream names it, and stays here until the edit ends.
 */
export class DedicatedJournals {
  readonly #parts: Parts;
  readonly #spares: LogAddress[] = [];
  /** The journals that streams have taken in the edits under way, and the node that each is meant for. */
  readonly #taken = new Map<string, string>();
  #restUntil = 0;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  get spareCount(): number {
    return this.#spares.length;
  }

  async addSpare(): Promise<void> {
    const { id: owner, registry, waiters, journals, clock } = this.#parts;
    const refusal = new RefusedError('unavailable', 'JetStream cannot make a stream with three replicas now');
    if (clock.now() < this.#restUntil) throw refusal;
    const id = registry.takeLogIds();
    const journal = ownJournalOf(id);
    const deadline = clock.now() + CREATION_TIMEOUT_MS;
    const isOpen = (): boolean => journals.storeOf(journal) !== undefined;
    journals.creating.add(journal);
    registry.assign(journal, owner);
    await waiters.until(() => isOpen() || clock.now() > deadline);
    if (isOpen()) return void this.#spares.push({ journal, id });
    this.release(journal);
    this.#restUntil = clock.now() + CREATION_TIMEOUT_MS;
    throw refusal;
  }

  /** A stream must name the log in the same turn. */
  takeSpare(owner: string): LogAddress {
    const address = this.#spares.shift()!;
    this.#parts.journals.creating.delete(address.journal);
    this.#taken.set(address.journal, owner);
    return address;
  }

  /** Has the journal's owner delete a journal that no stream names. */
  release(journal: string): void {
    const { journals, waiters } = this.#parts;
    journals.creating.delete(journal);
    this.#taken.delete(journal);
    queueMicrotask(() => waiters.notify());
  }

  /** Call this within the last of several overlapping edits. */
  settle(): void {
    const { registry } = this.#parts;
    for (const { journal } of this.#spares.splice(0)) this.release(journal);
    for (const [journal, owner] of this.#taken) {
      const isEligible = registry.eligible.some(({ run }) => run.owner === owner);
      if (isEligible && owner !== registry.ownershipOf(journal)?.owner) registry.assign(journal, owner);
    }
    this.#taken.clear();
  }
}
