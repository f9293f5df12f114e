import type { Act, Member } from './actions.ts';
import type { FailureDetector } from './failure-detector.ts';
import type { MembershipHistory } from './membership-history.ts';
import type { Revocations } from './revocations.ts';

/** The runs to mark as expelled in the topology, and the runs to remove from it. */
export interface Verdict {
  readonly toMark: readonly string[];
  readonly toTakeDown: readonly string[];
}

interface Parts {
  readonly detector: FailureDetector;
  readonly history: MembershipHistory;
  readonly revocations: Revocations;
  readonly act: Act;
}

/**
 * Gives up a silent node, but only once its `Lease` has lapsed and cannot be regained. The quick proof of that needs
 * half of the nodes: the topology marks the node as expelled, after which their echoes do not renew its lease. The slow
 * proof needs only JetStream, where the node's lease is revoked after its last renewal has run out.
 */
export class Expulsions {
  /** The other members. */
  others: readonly Member[] = [];
  readonly #parts: Parts;
  /** For each run that is marked, a sequence number of the topology by which the mark was durable. */
  readonly #markedBy = new Map<string, number>();
  #isAwaitingLock = false;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** Whether `decide` would act against a node that no other node has marked. */
  get isFirstToAccuse(): boolean {
    return this.others.some((member) => !member.isExpelled && this.#stepFor(member));
  }

  noteDurable(members: readonly Member[], sequence: number): void {
    const marked = members.flatMap(({ id, isExpelled }) => (isExpelled ? id : []));
    for (const id of this.#markedBy.keys()) if (!marked.includes(id)) this.#markedBy.delete(id);
    for (const id of marked) if (!this.#markedBy.has(id)) this.#markedBy.set(id, sequence);
  }

  tick(): void {
    const { detector, revocations } = this.#parts;
    for (const member of this.others) {
      const { id, isExpelled } = member;
      if (isExpelled || detector.stateOf(id) === undefined || !detector.hears(id))
        revocations.pursue(id, this.#isUnwanted(member));
    }
  }

  review(): void {
    const { detector, revocations, act } = this.#parts;
    for (const { id } of this.others) revocations.noteRenewal(id, detector.stateOf(id)?.renewal ?? 0);
    if (this.#isAwaitingLock || !this.others.some((member) => this.#stepFor(member))) return;
    this.#isAwaitingLock = true;
    act({ kind: 'expel' });
  }

  /** Call this with the topology lock, once for each `expel` action. */
  decide(): Verdict {
    const dueFor = (step: 'mark' | 'take-down'): string[] =>
      this.others.flatMap((member) => (this.#stepFor(member) === step ? member.id : []));
    this.#isAwaitingLock = false;
    return { toMark: dueFor('mark'), toTakeDown: dueFor('take-down') };
  }

  #isUnwanted({ id, isExpelled }: Member): boolean {
    return isExpelled || this.#parts.detector.isGone(id);
  }

  #stepFor(member: Member): 'mark' | 'take-down' | undefined {
    if (!this.#isUnwanted(member)) return undefined;
    const { detector, history, revocations } = this.#parts;
    const { id, isExpelled } = member;
    const state = detector.stateOf(id);
    if (state?.hasStopped || revocations.isRevoked(id)) return 'take-down';
    // A node that is still heard may hold a lease from an earlier membership than its last heartbeat shows.
    if (state === undefined || detector.hears(id)) return undefined;
    const markedBy = isExpelled ? (this.#markedBy.get(id) ?? Infinity) : 0;
    if (!history.deniesMajority(state.applied, detector.notHearing(id, markedBy))) return undefined;
    return isExpelled ? 'take-down' : 'mark';
  }
}
