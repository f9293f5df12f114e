import { CUT_OFF } from '../../broker/cluster/availability.ts';
import type { Act, Clocks, Heartbeat, LeaseAnswer, Member } from './actions.ts';
import { Expulsions } from './expulsions.ts';
import { FailureDetector } from './failure-detector.ts';
import { Lease } from './lease.ts';
import { MembershipHistory } from './membership-history.ts';
import { Revocations } from './revocations.ts';
import { DETOUR_EVERY_TICKS, LONGEST_CUT_OFF_TICKS, RECENT_RENEWAL_MS } from './timing.ts';

export type Phase = 'joining' | 'joined' | 'leaving';

/**
 * Who is in the cluster and who may serve, as one run of one node sees it. This is a state machine: ticks, heartbeats,
 * JetStream's answers and the topology's list of members go in, and actions come out. `MembershipDriver` does the I/O.
 */
export class Membership {
  phase: Phase = 'joining';
  /** The run that holds the topology lock. Its silence is remembered, even if it is not a member. */
  lockHolder: string | undefined;
  readonly detector: FailureDetector;
  readonly lease: Lease;
  readonly revocations: Revocations;
  readonly expulsions: Expulsions;
  readonly #id: string;
  readonly #act: Act;
  readonly #history = new MembershipHistory();
  #members: readonly Member[] = [];
  #ticks = 0;
  #cutOffTicks = 0;
  #wasParted = false;
  #hasBeenMember = false;

  constructor(id: string, clocks: Clocks, act: Act) {
    const [detector, revocations] = [new FailureDetector(id, clocks, act), new Revocations(clocks, act)];
    this.detector = detector;
    this.lease = new Lease(id, detector, clocks, act);
    this.revocations = revocations;
    this.expulsions = new Expulsions({ detector, revocations, history: this.#history, act });
    this.#id = id;
    this.#act = act;
  }

  tick(): void {
    this.detector.tick();
    // A joining node must remember that its earlier run has stopped, even before it has been told the members.
    if (this.phase !== 'joining') this.detector.retain((id) => id === this.lockHolder || this.#isMember(id));
    this.lease.tick();
    if (this.phase !== 'joining') this.expulsions.tick();
    if (this.phase !== 'joined') return;
    this.#cutOffTicks = this.lease.isHeld || this.#isOutageShared() ? 0 : this.#cutOffTicks + 1;
    if (this.#cutOffTicks === LONGEST_CUT_OFF_TICKS)
      this.#act({ kind: 'leave', cause: `the node is ${CUT_OFF}` });
    if (this.#ticks++ % DETOUR_EVERY_TICKS === 0) this.#detourIfParted();
  }

  hear(heartbeat: Heartbeat): void {
    this.detector.hear(heartbeat);
  }

  noteLeaseAnswer(answer: LeaseAnswer): void {
    (answer.run === this.#id ? this.lease : this.revocations).noteAnswer(answer);
  }

  /** Call this within each change to the topology's members. */
  noteMembers(members: readonly Member[]): void {
    const before = this.#members;
    this.#members = members;
    this.#hasBeenMember ||= this.#isMember(this.#id);
    this.expulsions.others = members.filter(({ id }) => id !== this.#id);
    for (const { id } of before) if (!this.#isMember(id)) this.revocations.forget(id);
    if (this.phase === 'joined' && !this.#isWanted())
      this.#act({ kind: 'leave', cause: 'the other nodes have given this one up' });
  }

  /** Call this for each `noteMembers`, in order, once record `sequence` of the topology has made the change durable. */
  noteDurable(members: readonly Member[], sequence: number): void {
    const ids = members.map(({ id }) => id);
    for (const run of this.#history.current) if (!ids.includes(run)) this.#act({ kind: 'delete-lease', run });
    this.#history.add(ids, sequence);
    this.expulsions.noteDurable(members, sequence);
  }

  /** Call this after any input, but not in the midst of a change to the topology. */
  review(): void {
    if (this.#isWanted()) this.lease.noteEchoes(this.#history.current);
    if (this.phase !== 'joining') this.expulsions.review();
  }

  /** Whether the topology has listed this run, or may do so once this node's own change is stored. */
  get hasBeenMember(): boolean {
    return this.#hasBeenMember;
  }

  #isMember(id: string): boolean {
    return this.#members.some((member) => member.id === id);
  }

  #isWanted(): boolean {
    return this.#members.some(({ id, isExpelled }) => id === this.#id && !isExpelled);
  }

  /** Whether the clients of this node, which has no lease, would do no better on another node. */
  #isOutageShared(): boolean {
    const { others } = this.detector;
    // A node of a release without lease records serves without renewing.
    const isServing = ({ id, renewal }: Heartbeat): boolean =>
      this.#isMember(id) &&
      (renewal === undefined || this.revocations.sinceRenewalMs(id) < RECENT_RENEWAL_MS);
    return others.some(({ isBusy }) => isBusy) || (this.lease.isEchoed && !others.some(isServing));
  }

  /**
   * NATS does not relay, so if the servers of two nodes have lost each other, the node with the higher id moves to a
   * third server.
   */
  #detourIfParted(): void {
    const { detector } = this;
    const isParted = this.#members.some(
      ({ id }) => id < this.#id && !detector.hears(id) && detector.isHeardByOthers(id),
    );
    if (isParted && this.#wasParted) this.#act({ kind: 'change-server' });
    this.#wasParted = isParted;
  }
}
