// A Raft group as its users see it. What is committed is never lost, and all else that was measured on NATS can happen:
// - A leader that loses its majority goes on taking proposals and answering reads, even after another is elected.
// - Its last proposals may be committed by the next leader, with no answer, or may vanish.
// - An election takes 4 to 9 s, and a server that comes back can cause another.
// - A server whose store is full takes no part.

const ELECTION_MS = [4000, 9000];
const HANDOVER_MS = [20, 150];
const SYNC_MS = [0.3, 5];
/** How long a leader lasts without its majority. */
const LOST_QUORUM_MS = 10_000;

export class RaftGroup {
  leader;
  /** What the leader has taken and not committed. A proposal's `apply()` gives its answer. */
  proposals = [];
  /** Leaders that do not know of a later election, each with the `snapshot` from which it answers. */
  deposed = new Map();
  /** Gives what a leader that is being deposed will go on seeing. */
  snapshot = () => undefined;
  #world;
  #election;
  #commit;
  #term = 0;

  constructor(world, members) {
    this.#world = world;
    this.members = members;
    this.leader = world.scheduler.random.pick(members);
    this.review();
  }

  /** The servers that take requests as leader. */
  get claimants() {
    const claimants = [...this.deposed.keys()];
    return this.leader === undefined ? claimants : [this.leader, ...claimants];
  }

  hasMajority(server) {
    const { network } = this.#world;
    const inTouch = this.members.filter((other) => !other.isFull && network.connects(server, other));
    return !server.isFull && 2 * inTouch.length > this.members.length;
  }

  propose(server, proposal) {
    if (server !== this.leader) return;
    this.proposals.push(proposal);
    this.#commitSoon();
  }

  /** Call this when a server or a link has changed. */
  review() {
    const { network } = this.#world;
    for (const server of this.deposed.keys())
      if (!server.process.isAlive || (this.leader && network.connects(server, this.leader)))
        this.deposed.delete(server);
    if (this.leader?.process.isAlive === false) this.leader = undefined;
    if (this.leader === undefined || !this.hasMajority(this.leader)) return this.#electAfter(ELECTION_MS);
    this.#cancelElection();
    this.#commitSoon();
  }

  /** A leader that is told to step down hands over at once. A leader that meets a higher term does not. */
  stepDown(isHandedOver, successor) {
    if (this.leader === undefined || !this.hasMajority(this.leader)) return;
    this.leader = undefined;
    this.#electAfter(isHandedOver ? HANDOVER_MS : ELECTION_MS, successor);
  }

  #commitSoon() {
    if (this.#commit !== undefined || this.proposals.length === 0) return;
    const { scheduler, overseer } = this.#world;
    const [term, count] = [this.#term, this.proposals.length];
    this.#commit = overseer.after(scheduler.between(...SYNC_MS), () => {
      this.#commit = undefined;
      if (this.leader === undefined || !this.hasMajority(this.leader)) return;
      if (term === this.#term)
        for (const { apply, answer } of this.proposals.splice(0, count)) answer(apply());
      this.#commitSoon();
    });
  }

  #cancelElection() {
    if (this.#election !== undefined) this.#election.task = undefined;
    this.#election = undefined;
  }

  #electAfter(range, successor) {
    const { scheduler, overseer } = this.#world;
    this.#election ??= overseer.after(scheduler.between(...range), () => this.#elect(successor));
  }

  #elect(successor) {
    const { scheduler, overseer } = this.#world;
    const [old, candidates] = [this.leader, this.members.filter((server) => this.hasMajority(server))];
    this.#election = undefined;
    if (candidates.length === 0) return this.#electAfter(ELECTION_MS);
    if (old !== undefined) {
      const view = { snapshot: this.snapshot() };
      this.deposed.set(old, view);
      const realize = () => this.deposed.get(old) === view && this.deposed.delete(old);
      overseer.after(scheduler.between(0, LOST_QUORUM_MS), realize);
    }
    const proposals = this.proposals.splice(0);
    for (const { apply } of proposals.slice(0, scheduler.random.below(proposals.length + 1))) apply();
    this.leader = candidates.find(({ name }) => name === successor) ?? scheduler.random.pick(candidates);
    this.deposed.delete(this.leader);
    this.#term++;
  }
}
