import type { Broker } from '../broker/broker.ts';
import { CUT_OFF } from '../broker/cluster/availability.ts';
import type { Cluster } from '../broker/cluster/cluster.ts';
import type { Answerer, Call } from '../broker/cluster/node-requests.ts';
import type { NodeAddresses, NodeStatus } from '../broker/cluster/nodes.ts';
import type { Replication } from '../broker/cluster/replication.ts';
import { byName } from '../support/collections/compare.ts';
import { EjectedError, MovedError, RefusedError, StorageError } from '../support/errors.ts';
import { type ForwardRequest, storeForwarded } from './forwarding/forwarded.ts';
import { offerUndelivered } from './forwarding/redelivery.ts';
import { queueAnswerers } from './forwarding/relay.ts';
import { Expulsions } from './membership/expulsions.ts';
import { type NodeState, TICK_MS } from './membership/failure-detector.ts';
import { Membership } from './membership/membership.ts';
import { chooseByName } from './metadata/balance.ts';
import { type OwnershipListener, OwnedJournals } from './metadata/owned-journals.ts';
import { ClusterPlacement } from './metadata/placement.ts';
import { homeOf, levelOf } from './metadata/registry.ts';
import type { NodeParts } from './parts.ts';

/** Longer than a cluster takes to get over a machine's loss. After that, clients are better off elsewhere. */
const LONGEST_CUT_OFF_TICKS = 15_000 / TICK_MS;
/** A node that JetStream serves renews its lease several times within this time. */
const RECENT_RENEWAL_MS = 5000;
const LEAVING_TIMEOUT_MS = 12_000;
const DETOUR_EVERY_TICKS = 2000 / TICK_MS;
const REDELIVER_EVERY_TICKS = 2000 / TICK_MS;

/** One run of one node of a cluster, from joining to leaving. */
export class ClusterNode implements Cluster, OwnershipListener {
  readonly node: string;
  readonly isShared = true;
  readonly requests = this;
  readonly control = this;
  readonly homeOf = homeOf;
  readonly placement: ClusterPlacement;
  readonly #parts: NodeParts;
  readonly #journals: OwnedJournals;
  readonly #listeners: (() => void)[] = [];
  /** The next three fields are set by `join`. */
  #broker!: Broker;
  #membership: Membership | undefined;
  #expulsions: Expulsions | undefined;
  #state: 'joining' | 'joined' | 'leaving' = 'joining';
  #othersAlarm: string | undefined;
  #toldBlockedReason: string | undefined;
  #ticks = 0;
  #cutOffTicks = 0;
  #wasParted = false;
  #isChangeDue = false;

  constructor(parts: NodeParts) {
    const { name, registry, detector } = parts;
    this.node = name;
    this.#parts = parts;
    this.#journals = new OwnedJournals(parts, this);
    this.placement = new ClusterPlacement({
      ...parts,
      journals: this.#journals,
      context: () => this.#broker,
    });
    registry.onChange = (journal) => this.#noteRegistryChange(journal);
    detector.onUpdate = () => this.#review();
    detector.onTick = () => this.#tick();
    this.#noteMembers();
  }

  get nodes(): NodeStatus[] {
    const { id, registry, detector } = this.#parts;
    return Array.from(registry.members.values(), (member) => {
      const { name, run, isDrained } = member;
      const addresses =
        run === undefined || run.owner === id ? undefined : detector.stateOf(run.owner)?.addresses;
      return { name, isRunning: run !== undefined, isDrained, featureLevel: levelOf(member), addresses };
    }).sort(byName);
  }

  get featureLevel(): number {
    return this.#parts.registry.level;
  }

  get replication(): Replication {
    return this.#parts.natsWatch.replication;
  }

  get isCutOff(): boolean {
    return this.#state !== 'joining' && !this.#parts.lease.isHeld;
  }

  get blockedReason(): string | undefined {
    return this.isCutOff ? CUT_OFF : this.#othersAlarm;
  }

  get leaseRenewal(): Promise<unknown> | undefined {
    return this.#parts.lease.leaseRenewal;
  }

  onMoved(journal: string): void {
    this.placement.review(journal);
    this.#noteChange();
  }

  consumersHaveFollowed(journal: string): Promise<unknown> {
    return Promise.all([
      this.placement.consumersHaveFollowed(journal),
      this.#parts.rpc.askAll('followed', journal),
    ]);
  }

  async join(broker: Broker): Promise<void> {
    const { waiters, topology, rpc, lease, fail } = this.#parts;
    const journals = this.#journals;
    this.#broker = broker;
    this.#parts.natsWatch.onAssessed = () => broker.alarms.review();
    rpc.answer('forward', (forward: ForwardRequest, _call, bytes) =>
      storeForwarded(broker, journals.storeFor(forward), forward, bytes).catch((error: unknown) => {
        // This node is about to leave, and the sender turns to the next owner.
        throw error instanceof StorageError ? new MovedError(`journal ${forward.journal}`) : error;
      }),
    );
    rpc.answer('followed', (journal: string) => this.placement.consumersHaveFollowed(journal));
    for (const [kind, answerer] of Object.entries(queueAnswerers(broker.logDirectory, journals, this.#parts)))
      rpc.answer(kind, answerer);
    const membership = new Membership(this.#parts, broker.logDirectory, journals.creating);
    lease.keepRenewing().catch((error: unknown) => this.#state === 'leaving' || fail(error));
    await membership.join();
    await topology.map.commit.synced();
    this.#membership = membership;
    this.#expulsions = new Expulsions(this.#parts, (members) => membership.takeDown(members));
    this.#state = 'joined';
    journals.begin(broker);
    this.#review();
    await waiters.until(() => lease.isHeld);
  }

  advertise(addresses: NodeAddresses): void {
    this.#parts.detector.announce({ addresses });
  }

  async leave(): Promise<void> {
    const { waiters, logger } = this.#parts;
    if (this.#state !== 'joined' || waiters.signal.aborted) return;
    this.#state = 'leaving';
    const timeout = waiters.pause(LEAVING_TIMEOUT_MS).then(() => {
      logger.warn({}, 'stopping without handing over, since the cluster does not answer');
    });
    await Promise.race([this.#handOver(), timeout]);
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  edit<Result>(change: () => Result | Promise<Result>): Promise<Result> {
    return this.#parts.topology.edit(change);
  }

  editSoon(change: () => void): void {
    this.#parts.topology.editSoon(change);
  }

  synced(): Promise<void> {
    return this.#parts.topology.synced();
  }

  excusePause(items: number): Promise<void> {
    return this.#parts.detector.excusePause(items);
  }

  ownerOf(journal: string): string | undefined {
    const { registry } = this.#parts;
    const ownership = registry.ownershipOf(journal);
    return ownership && registry.nameOf(ownership.owner);
  }

  async reach(journal: string): Promise<string> {
    const { registry } = this.#parts;
    const ownership = await this.placement.forwarder(journal).reach();
    const node = ownership && registry.nameOf(ownership.owner);
    if (node !== undefined) return node;
    const home = homeOf(journal);
    throw home === undefined
      ? new MovedError(`journal ${journal}`)
      : new RefusedError('unavailable', `node '${home}' is down`);
  }

  chooseNode(name: string): string {
    return chooseByName(name, this.#parts.registry.eligible)?.name ?? this.node;
  }

  answer(kind: string, answerer: Answerer): void {
    this.#parts.rpc.answer(kind, answerer);
  }

  call<Part>(node: string, kind: string, request: unknown, bytes?: Buffer): Call<Part> {
    const { registry, rpc } = this.#parts;
    return rpc.call(registry.members.get(node)?.run?.owner ?? '', kind, request, bytes);
  }

  async askOthers<Answer>(kind: string, request?: unknown): Promise<Map<string, Answer>> {
    const { registry, rpc } = this.#parts;
    const { running } = registry;
    const answers = await rpc.askAll<Answer>(kind, request);
    return new Map(
      running.flatMap(({ name, run }) => (answers.has(run.owner) ? [[name, answers.get(run.owner)!]] : [])),
    );
  }

  async setDrained(node: string, isDrained: boolean): Promise<void> {
    await this.#membership!.setDrained(node, isDrained);
    const inUse = [...this.#parts.registry.assignments.keys()].filter(
      (journal) => !this.#journals.isGarbage(journal),
    );
    await Promise.all(inUse.map((journal) => this.placement.forwarder(journal).reach()));
  }

  async forget(node: string): Promise<void> {
    await this.#membership!.forget(node);
    await this.synced();
  }

  async replicatedJournals(): Promise<string[]> {
    const { registry, waiters } = this.#parts;
    const isGarbage = (journal: string): boolean =>
      registry.assignments.has(journal) && this.#journals.isGarbage(journal);
    const journals = [...registry.assignments.keys()];
    const garbage = journals.filter(isGarbage);
    await waiters.until(() => !garbage.some(isGarbage));
    return journals.filter((journal) => !garbage.includes(journal));
  }

  /** Forwarded messages are stored first, and this node closes its journals before other nodes are told to open them. */
  async #handOver(): Promise<void> {
    const { waiters, rpc } = this.#parts;
    await this.placement.flushed();
    await this.#journals.end();
    await waiters.until(() => rpc.isIdle);
    await this.#membership!.leave();
  }

  #noteRegistryChange(journal: string | undefined): void {
    const { registry, fail } = this.#parts;
    if (journal !== undefined) this.#journals.review(journal);
    else this.#noteMembers();
    if (journal !== undefined && !registry.assignments.has(journal)) this.placement.review(journal);
    if (this.#state === 'joined' && this.#isGivenUp())
      fail(new EjectedError('the other nodes have given this one up'));
    this.#noteChange();
  }

  #isGivenUp(): boolean {
    const { id, name, registry } = this.#parts;
    const member = registry.members.get(name);
    return member?.run?.owner !== id || member.isExpelled === true;
  }

  #noteMembers(): void {
    const { registry, rpc, topology, history, leaseRecords, storage } = this.#parts;
    const ids = registry.runningIds;
    storage.context.replicaSpace.nodes = Math.max(1, ids.length);
    rpc.setRunning(ids);
    topology.whenDurable((sequence) => {
      // Every node tries to delete the records of runs that have left. A record that stays does no harm.
      for (const id of history.current) if (!ids.includes(id)) leaseRecords.delete(id).catch(() => {});
      history.add(ids, sequence);
    });
  }

  /** Calls the listeners in a microtask, when the whole of a change is in place. */
  #noteChange(): void {
    if (this.#isChangeDue) return;
    this.#isChangeDue = true;
    queueMicrotask(() => {
      this.#isChangeDue = false;
      this.#review();
      for (const listener of this.#listeners) listener();
    });
  }

  #review(): void {
    const { id, registry, topology, detector, lease, waiters } = this.#parts;
    if (waiters.signal.aborted) return;
    if (!this.#isGivenUp()) lease.noteEchoes();
    if (this.#state === 'joined') {
      const alarmOf = (run: string): string | undefined =>
        run === id ? undefined : detector.stateOf(run)?.alarm;
      const alarmed = registry.running.find(({ run }) => alarmOf(run.owner));
      this.#othersAlarm =
        alarmed && `waiting for node '${alarmed.name}', which is ${alarmOf(alarmed.run.owner)}`;
      detector.announce({ alarm: this.#broker.alarms.ownReason });
    }
    this.#expulsions?.review();
    topology.review();
    waiters.notify();
    if (this.#toldBlockedReason !== (this.#toldBlockedReason = this.blockedReason)) this.#noteChange();
  }

  /**
   * NATS does not relay, so if the servers of two nodes have lost each other, the node with the higher id moves to a
   * third server.
   */
  #detourIfParted(): void {
    const { id, registry, detector } = this.#parts;
    const isParted = registry.runningIds.some(
      (other) => other < id && !detector.hears(other) && detector.isHeardByOthers(other),
    );
    if (isParted && this.#wasParted) detector.tryAnotherServer();
    this.#wasParted = isParted;
  }

  /** Whether the clients of this node, which has no lease, would do no better on another node. */
  #isOutageShared(): boolean {
    const { registry, detector, lease, revocations } = this.#parts;
    if (detector.others.some(([, { isBusy }]) => isBusy)) return true;
    // A node of a release without lease records serves without renewing.
    const isServing = ([id, { renewal }]: [string, NodeState]): boolean =>
      registry.nameOf(id) !== undefined &&
      (renewal === undefined || revocations.sinceRenewalMs(id) < RECENT_RENEWAL_MS);
    return lease.isEchoed && !detector.others.some(isServing);
  }

  #tick(): void {
    const { registry, topology, detector, rpc, lease, logger, fail } = this.#parts;
    rpc.tick();
    this.#expulsions?.tick();
    detector.retain(new Set([...registry.runningIds, topology.holder ?? '']));
    if (this.#state !== 'joined') return;
    this.#cutOffTicks = lease.isHeld || this.#isOutageShared() ? 0 : this.#cutOffTicks + 1;
    if (this.#cutOffTicks === LONGEST_CUT_OFF_TICKS) fail(new EjectedError(`the node is ${CUT_OFF}`));
    if (this.#ticks % DETOUR_EVERY_TICKS === 0) this.#detourIfParted();
    const hasOwner = (journal: string): boolean => this.ownerOf(journal) !== undefined;
    if (++this.#ticks % REDELIVER_EVERY_TICKS === 0)
      offerUndelivered(this.#broker.vhosts.values(), hasOwner, logger);
  }
}
