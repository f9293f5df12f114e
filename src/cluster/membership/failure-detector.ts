import type { NatsConnection } from '@nats-io/transport-node';
import type { NodeAddresses } from '../../broker/cluster/nodes.ts';
import type { Clock } from '../../support/clock.ts';
import { leaseTime } from './lease-clock.ts';

export const TICK_MS = 250;
/** Long enough to hear every running node. */
export const LISTEN_MS = 4 * TICK_MS;
/** Silence is counted in this node's own ticks, so that its own pause does not make other nodes seem silent. */
const SILENT_AFTER_TICKS = 12;
/** Outlasts a brief cut, during which a bid for the topology lock would wait in a socket and land as the cut heals. */
const ALONE_FOR_TICKS = 7000 / TICK_MS;
const BUSY_FOR_TICKS = 120_000 / TICK_MS;
const ITEMS_IN_A_LONG_TURN = 1000;

/** What a node tells the other nodes, at each tick and at each change. The field names are part of the wire format. */
export interface NodeState {
  /** The sequence number of the last record of the topology that the node has applied. */
  applied: number;
  /** The sequence number of the last renewal of the node's lease in JetStream. */
  renewal?: number;
  /** The node is waiting for the topology lock. */
  wantsPen: boolean;
  alarm: string | undefined;
  addresses: NodeAddresses | undefined;
  /** The node is about to begin a long turn, in which it sends no heartbeat. */
  isBusy: boolean;
  hasStopped: boolean;
}

interface Heartbeat extends NodeState {
  readonly id: string;
  /** By the sender's `leaseTime`. */
  readonly sentAt: number;
  /** The sender's machine time and broker time. Earlier releases leave them out. */
  readonly wallTime?: number;
  readonly brokerTime?: number;
  /** For each node that the sender hears, the `sentAt` of that node's latest heartbeat. */
  readonly echoes: Partial<Record<string, number>>;
}

/** How far this node's clocks are ahead of another node's, plus the time that its heartbeat took to come. */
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

/** Sends heartbeats, and tells from the other nodes' heartbeats which are alive. Nodes are known by run id. */
export class FailureDetector {
  /** Called when a heartbeat has come, and at each tick. */
  onUpdate: () => void = () => {};
  onTick: () => void = () => {};
  readonly #connection: NatsConnection;
  readonly #subject: string;
  readonly #id: string;
  readonly #clock: Clock;
  readonly #own: NodeState = {
    applied: 0,
    wantsPen: false,
    alarm: undefined,
    addresses: undefined,
    isBusy: false,
    hasStopped: false,
  };
  readonly #heartbeats = new Map<string, Heartbeat & { readonly lead: ClockLead | undefined }>();
  readonly #silentFrom = new Map<string, number>();
  readonly #timer = setInterval(() => this.#tick(), TICK_MS);
  #ticks = 0;
  #excuses = 0;
  #hasHeardItself = false;
  #isSendDue = false;

  constructor(connection: NatsConnection, subject: string, id: string, clock: Clock) {
    this.#clock = clock;
    this.#connection = connection;
    this.#subject = subject;
    this.#id = id;
    connection.subscribe(subject, {
      callback: (error, message) => {
        if (error === null) this.#hear(message.json<Heartbeat>());
      },
    });
    this.#send();
  }

  /** The other nodes that this node hears, whether or not they have joined. */
  get others(): [id: string, state: NodeState][] {
    return [...this.#heartbeats].filter(([id]) => id !== this.#id && this.hears(id));
  }

  /** The last record of the topology that is in force on this node. */
  get applied(): number {
    return this.#own.applied;
  }

  stateOf(id: string): NodeState | undefined {
    return this.#heartbeats.get(id);
  }

  clockLeadOver(id: string): ClockLead | undefined {
    return this.hears(id) ? this.#heartbeats.get(id)?.lead : undefined;
  }

  announce(changes: Partial<NodeState>): void {
    const own = this.#own;
    if (Object.entries(changes).every(([key, value]) => own[key as keyof NodeState] === value)) return;
    Object.assign(own, changes);
    this.sendSoon();
  }

  /** Tells the other nodes that this node is busy until the caller's turn ends, and resolves once that is sent. */
  async excusePause(items: number): Promise<void> {
    if (items < ITEMS_IN_A_LONG_TURN) return;
    this.#excuses++;
    this.#send();
    await this.#connection.flush().catch(() => {});
    setImmediate(() => this.#excuses--);
  }

  sendSoon(): void {
    if (this.#isSendDue) return;
    this.#isSendDue = true;
    setImmediate(() => this.#send());
  }

  /** A node that has never been heard counts as heard for the usual time after the first call about it. */
  hears(id: string): boolean {
    if (!this.#silentFrom.has(id)) this.#silentFrom.set(id, this.#ticks + SILENT_AFTER_TICKS);
    return this.#ticks < this.#silentFrom.get(id)!;
  }

  /** Whether the node is heard neither by this node nor by any node that this node hears. */
  isGone(id: string): boolean {
    if (id === this.#id || this.hears(id)) return false;
    const heartbeat = this.#heartbeats.get(id);
    // A node that has lost all the others at once is probably cut off itself, and must not depose a healthy node.
    if (heartbeat?.hasStopped === false && this.others.length === 0)
      return this.#ticks >= this.#silentFrom.get(id)! + ALONE_FOR_TICKS;
    return !this.isHeardByOthers(id);
  }

  isHeardByOthers(id: string): boolean {
    if (this.#heartbeats.get(id)?.hasStopped) return false;
    return this.others.some(([other]) => id in this.#heartbeats.get(other)!.echoes);
  }

  /** For a run that is known to have ended without saying so. */
  markStopped(id: string): void {
    this.#hear({ ...this.#own, id, sentAt: 0, echoes: {}, applied: 0, hasStopped: true });
  }

  majorityEcho(ids: readonly string[]): MajorityEcho {
    const heartbeats = ids.map((id) => this.#heartbeats.get(id));
    const echoes = heartbeats
      .map((heartbeat) => heartbeat?.echoes[this.#id] ?? -Infinity)
      .sort((a, b) => b - a);
    const sentAt = echoes.at(ids.length >>> 1) ?? -Infinity;
    const counted = heartbeats.filter((heartbeat) => (heartbeat?.echoes[this.#id] ?? -Infinity) >= sentAt);
    return { sentAt, applied: Math.max(0, ...counted.map((heartbeat) => heartbeat?.applied ?? 0)) };
  }

  /** The nodes, this node included, that have applied the topology up to `applied` and do not echo `silent`. */
  notHearing(silent: string, applied: number): Set<string> {
    const doesNotHear = (heartbeat: Heartbeat): boolean =>
      this.hears(heartbeat.id) && heartbeat.applied >= applied && !(silent in heartbeat.echoes);
    return new Set([...this.#heartbeats.values()].filter(doesNotHear).map(({ id }) => id));
  }

  tryAnotherServer(): void {
    this.#connection.reconnect().catch(() => {});
  }

  /** Forgets the silent nodes, except those in `ids`. */
  retain(ids: ReadonlySet<string>): void {
    for (const id of this.#silentFrom.keys()) {
      if (ids.has(id) || this.hears(id)) continue;
      this.#silentFrom.delete(id);
      this.#heartbeats.delete(id);
    }
  }

  stop(): void {
    clearInterval(this.#timer);
    this.onUpdate = this.onTick = () => {};
    this.#own.hasStopped = true;
    this.#send();
  }

  #tick(): void {
    // A node that does not hear its own heartbeats has lost NATS, so the silence of other nodes tells it nothing.
    if (this.#hasHeardItself) this.#ticks++;
    this.#hasHeardItself = false;
    this.#send();
    this.onTick();
    this.onUpdate();
  }

  #send(): void {
    const heard = [...this.#heartbeats].filter(([id]) => this.hears(id));
    const echoes = Object.fromEntries(heard.map(([id, { sentAt }]) => [id, sentAt]));
    const heartbeat: Heartbeat = {
      ...this.#own,
      isBusy: this.#excuses > 0,
      id: this.#id,
      sentAt: leaseTime(),
      wallTime: Date.now(),
      brokerTime: this.#clock.now(),
      echoes,
    };
    this.#isSendDue = false;
    if (!this.#connection.isClosed()) this.#connection.publish(this.#subject, JSON.stringify(heartbeat));
  }

  #hear(heartbeat: Heartbeat): void {
    const { id, isBusy, hasStopped, wallTime, brokerTime = wallTime } = heartbeat;
    const silentFrom = this.#ticks + (isBusy ? BUSY_FOR_TICKS : SILENT_AFTER_TICKS);
    const before = this.#heartbeats.get(id);
    // A NATS server that has been frozen passes on old heartbeats.
    if (before?.hasStopped || (!hasStopped && heartbeat.sentAt < (before?.sentAt ?? 0))) return;
    if (before === undefined) this.sendSoon();
    if (id === this.#id) this.#hasHeardItself = true;
    const lead =
      wallTime === undefined
        ? undefined
        : { wallMs: Date.now() - wallTime, brokerMs: this.#clock.now() - brokerTime! };
    this.#heartbeats.set(id, { ...heartbeat, lead });
    this.#silentFrom.set(id, hasStopped ? 0 : silentFrom);
    this.onUpdate();
  }
}
