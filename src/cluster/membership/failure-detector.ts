import type { Act, Clocks, Heartbeat, NodeState } from './actions.ts';
import { ALONE_FOR_TICKS, BUSY_FOR_TICKS, SILENT_AFTER_TICKS } from './timing.ts';

/** The least by which this node's clocks are ahead of another node's, or behind them if negative. */
export interface ClockLead {
  readonly wallMs: number;
  readonly brokerMs: number;
}

/** What the latest heartbeats of a majority say about this node. */
export interface MajorityEcho {
  /** The majority has heard the heartbeat that this node sent at this time, or a later heartbeat. */
  readonly sentAt: number;
  /** The furthest that any node of the majority has followed the topology. */
  readonly applied: number;
}

interface Peer {
  heartbeat: Heartbeat | undefined;
  lead: ClockLead | undefined;
  /** The tick from which the node counts as silent. */
  silentFrom: number;
}

/** Makes heartbeats, and tells from the other nodes' heartbeats which are alive. Nodes are known by run id. */
export class FailureDetector {
  readonly #id: string;
  readonly #clocks: Clocks;
  readonly #act: Act;
  readonly #own: NodeState = {
    applied: 0,
    wantsPen: false,
    alarm: undefined,
    addresses: undefined,
    isBusy: false,
    hasStopped: false,
  };
  /** This node is among the peers, since it hears its own heartbeats. */
  readonly #peers = new Map<string, Peer>();
  #heard: Heartbeat[] | undefined;
  #ticks = 0;
  #hasHeardItself = false;
  #isSendDue = false;

  constructor(id: string, clocks: Clocks, act: Act) {
    this.#id = id;
    this.#clocks = clocks;
    this.#act = act;
  }

  /** The latest heartbeats of the other nodes that this node hears, whether or not they have joined. */
  get others(): readonly Heartbeat[] {
    return (this.#heard ??= this.#listHeard().filter(({ id }) => id !== this.#id));
  }

  /** The last record of the topology that is in force on this node. */
  get applied(): number {
    return this.#own.applied;
  }

  stateOf(id: string): Heartbeat | undefined {
    return this.#peers.get(id)?.heartbeat;
  }

  clockLeadOver(id: string): ClockLead | undefined {
    return this.hears(id) ? this.#peerOf(id).lead : undefined;
  }

  announce<Key extends keyof NodeState>(key: Key, value: NodeState[Key]): void {
    if (this.#own[key] === value) return;
    this.#own[key] = value;
    this.#send();
  }

  /** A node that has never been heard counts as heard for the usual time after the first call about it. */
  hears(id: string): boolean {
    return this.#ticks < this.#peerOf(id).silentFrom;
  }

  /** Whether the node is heard neither by this node nor by any node that this node hears. */
  isGone(id: string): boolean {
    if (id === this.#id || this.hears(id)) return false;
    const { heartbeat, silentFrom } = this.#peerOf(id);
    // A node that has lost all the others at once is probably cut off itself, and must not depose a healthy node.
    if (heartbeat?.hasStopped === false && this.others.length === 0)
      return this.#ticks >= silentFrom + ALONE_FOR_TICKS;
    return !this.isHeardByOthers(id);
  }

  isHeardByOthers(id: string): boolean {
    return !this.stateOf(id)?.hasStopped && this.others.some(({ echoes }) => id in echoes);
  }

  /** For a run that is known to have ended without saying so. */
  markStopped(id: string): void {
    this.hear({ ...this.#own, id, sentAt: 0, echoes: {}, applied: 0, hasStopped: true });
  }

  majorityEcho(ids: readonly string[]): MajorityEcho {
    const echoOf = (id: string): number => this.stateOf(id)?.echoes[this.#id] ?? -Infinity;
    const echoes = ids.map(echoOf).sort((a, b) => b - a);
    const sentAt = echoes.at(ids.length >>> 1) ?? -Infinity;
    let applied = 0;
    for (const id of ids)
      if (echoOf(id) >= sentAt) applied = Math.max(applied, this.stateOf(id)?.applied ?? 0);
    return { sentAt, applied };
  }

  /** The nodes, this node included, that have applied the topology up to `applied` and do not echo `silent`. */
  notHearing(silent: string, applied: number): Set<string> {
    const deniers = this.#listHeard().filter((each) => each.applied >= applied && !(silent in each.echoes));
    return new Set(deniers.map(({ id }) => id));
  }

  /** Forgets the silent nodes that are not `isWanted`. */
  retain(isWanted: (id: string) => boolean): void {
    for (const id of this.#peers.keys()) if (!this.hears(id) && !isWanted(id)) this.#peers.delete(id);
  }

  tick(): void {
    // A node that does not hear its own heartbeats has lost NATS, so the silence of other nodes tells it nothing.
    if (this.#hasHeardItself) this.#ticks++;
    this.#hasHeardItself = false;
    this.#heard = undefined;
    this.#send();
  }

  /** Call this as the heartbeat is published. */
  heartbeat(): Heartbeat {
    const clocks = this.#clocks;
    const echoes: Heartbeat['echoes'] = {};
    for (const { id, sentAt } of this.#listHeard()) echoes[id] = sentAt;
    this.#isSendDue = false;
    const [sentAt, wallTime, brokerTime] = [clocks.leaseTime(), clocks.wallTime(), clocks.brokerTime()];
    return Object.assign({ id: this.#id, sentAt, wallTime, brokerTime, echoes }, this.#own);
  }

  hear(heartbeat: Heartbeat): void {
    const { id, isBusy, hasStopped } = heartbeat;
    const peer = this.#peerOf(id);
    const before = peer.heartbeat;
    // A NATS server that has been frozen passes on old heartbeats.
    if (before?.hasStopped || (!hasStopped && heartbeat.sentAt < (before?.sentAt ?? 0))) return;
    if (before === undefined) this.#send();
    if (id === this.#id) this.#hasHeardItself = true;
    peer.heartbeat = heartbeat;
    peer.lead = this.#leadOver(heartbeat) ?? peer.lead;
    peer.silentFrom = hasStopped ? 0 : this.#ticks + (isBusy ? BUSY_FOR_TICKS : SILENT_AFTER_TICKS);
    this.#heard = undefined;
  }

  /** A late heartbeat looks like a slow clock. Its echo of this node shows the longest that it can have been on its way. */
  #leadOver({ wallTime, brokerTime, echoes }: Heartbeat): ClockLead | undefined {
    const [clocks, echo] = [this.#clocks, echoes[this.#id]];
    if (wallTime === undefined || brokerTime === undefined || echo === undefined) return undefined;
    const longestDelayMs = clocks.leaseTime() - echo;
    const least = (ms: number): number => (ms < 0 ? ms : Math.max(0, ms - longestDelayMs));
    return { wallMs: least(clocks.wallTime() - wallTime), brokerMs: least(clocks.brokerTime() - brokerTime) };
  }

  #listHeard(): Heartbeat[] {
    const heard: Heartbeat[] = [];
    for (const { heartbeat, silentFrom } of this.#peers.values())
      if (heartbeat !== undefined && this.#ticks < silentFrom) heard.push(heartbeat);
    return heard;
  }

  #peerOf(id: string): Peer {
    let peer = this.#peers.get(id);
    if (peer !== undefined) return peer;
    peer = { heartbeat: undefined, lead: undefined, silentFrom: this.#ticks + SILENT_AFTER_TICKS };
    this.#peers.set(id, peer);
    return peer;
  }

  #send(): void {
    if (!this.#isSendDue) this.#act({ kind: 'send-heartbeat' });
    this.#isSendDue = true;
  }
}
