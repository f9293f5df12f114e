import type { Broker } from '../broker/broker.ts';
import { CUT_OFF } from '../broker/cluster/availability.ts';
import type { Cluster } from '../broker/cluster/cluster.ts';
import type { Answerer, Call } from '../broker/cluster/node-requests.ts';
import type { JournalChoices, NodeAddresses, NodeStatus } from '../broker/cluster/nodes.ts';
import type { Replication } from '../broker/cluster/replication.ts';
import { offerUndelivered, REDELIVER_EVERY_MS } from '../broker/held/redelivery.ts';
import { SHARED_JOURNAL } from '../storage/storage.ts';
import { byName } from '../support/collections/compare.ts';
import { MovedError, RefusedError, StorageError } from '../support/errors.ts';
import { type ForwardRequest, storeForwarded } from './forwarding/forwarded.ts';
import { queueAnswerers } from './forwarding/relay.ts';
import type { Membership } from './membership/membership.ts';
import { TICK_MS } from './membership/timing.ts';
import { AnnouncedQueues } from './metadata/announced-queues.ts';
import { chooseByName } from './metadata/balance.ts';
import { MemberEdits } from './metadata/member-edits.ts';
import { type OwnershipListener, OwnedJournals } from './metadata/owned-journals.ts';
import { ClusterPlacement } from './metadata/placement.ts';
import { homeJournalOf, homeOf, levelOf } from './metadata/registry.ts';
import type { NodeParts } from './parts.ts';

const LEAVING_TIMEOUT_MS = 12_000;
const REDELIVER_EVERY_TICKS = REDELIVER_EVERY_MS / TICK_MS;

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
  readonly #membership: Membership;
  /** The next two fields are set by `join`. */
  #broker!: Broker;
  #memberEdits!: MemberEdits;
  #othersAlarm: string | undefined;
  #toldBlockedReason: string | undefined;
  #ticks = 0;
  #isChangeDue = false;

  constructor(parts: NodeParts) {
    const { name, registry, driver } = parts;
    this.node = name;
    this.#parts = parts;
    this.#membership = driver.membership;
    this.#journals = new OwnedJournals(parts, this);
    this.placement = new ClusterPlacement({
      ...parts,
      journals: this.#journals,
      announcer: new AnnouncedQueues(parts, () => this.#broker),
      context: () => this.#broker,
    });
    registry.onChange = (journal) => this.#noteRegistryChange(journal);
    driver.onUpdate = () => this.#review();
    driver.onTick = () => this.#tick();
    driver.onExpel = () => this.#memberEdits.expel(this.#membership.expulsions);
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
    return this.#membership.phase !== 'joining' && !this.#parts.lease.isHeld;
  }

  get blockedReason(): string | undefined {
    return this.isCutOff ? CUT_OFF : this.#othersAlarm;
  }

  get leaseRenewal(): Promise<unknown> | undefined {
    return this.#parts.driver.leaseRenewal;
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
    const { waiters, topology, rpc, lease } = this.#parts;
    const journals = this.#journals;
    this.#broker = broker;
    topology.unsynced.vhostOf = ({ journal, id }) =>
      broker.logDirectory.at({ journal: journal === SHARED_JOURNAL ? homeJournalOf(this.node) : journal, id })
        ?.vhost.name;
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
    this.#memberEdits = new MemberEdits(this.#parts, broker.logDirectory, journals.creating);
    lease.renew();
    await this.#memberEdits.join();
    await topology.map.commit.synced();
    this.#membership.phase = 'joined';
    await this.placement.announcer.join();
    journals.begin(broker);
    this.#review();
    await waiters.until(() => lease.isHeld);
  }

  advertise(addresses: NodeAddresses): void {
    this.#parts.detector.announce('addresses', addresses);
  }

  async leave(): Promise<void> {
    const { waiters, logger } = this.#parts;
    if (this.#membership.phase !== 'joined' || waiters.signal.aborted) return;
    this.#membership.phase = 'leaving';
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

  async synced(): Promise<void> {
    await Promise.all([this.#parts.topology.synced(), this.placement.announcer.withdrawn()]);
  }

  syncedFor(key: string): Promise<void> {
    return this.#parts.topology.syncedFor(key);
  }

  excusePause(items: number): Promise<void> {
    return this.#parts.driver.excusePause(items);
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
    await this.#memberEdits.setDrained(node, isDrained);
    const inUse = [...this.#parts.registry.assignments.keys()].filter(
      (journal) => !this.#journals.isGarbage(journal),
    );
    await Promise.all(inUse.map((journal) => this.placement.forwarder(journal).reach()));
  }

  async forget(node: string): Promise<void> {
    await this.#memberEdits.forget(node);
    await this.synced();
  }

  reserveLogIds(highestId: number): JournalChoices {
    return this.placement.reserveLogIds(highestId);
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
    await this.#memberEdits.leave();
  }

  #noteRegistryChange(journal: string | undefined): void {
    const { registry } = this.#parts;
    if (journal !== undefined) this.#journals.review(journal);
    else this.#noteMembers();
    if (journal !== undefined && !registry.assignments.has(journal)) this.placement.review(journal);
    this.#noteChange();
  }

  #noteMembers(): void {
    const { registry, rpc, topology, storage } = this.#parts;
    const members = registry.running.map(({ run, isExpelled = false }) => ({ id: run.owner, isExpelled }));
    storage.context.replicaSpace.nodes = storage.context.clusterNodes = Math.max(1, members.length);
    rpc.setRunning(registry.runningIds);
    this.placement.announcer.dropThoseOfLostNodes();
    this.#membership.noteMembers(members);
    topology.whenDurable((sequence) => this.#membership.noteDurable(members, sequence));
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
    const { id, registry, topology, detector, waiters } = this.#parts;
    if (waiters.signal.aborted) return;
    this.#membership.review();
    if (this.#membership.phase === 'joined') {
      const alarmOf = (run: string): string | undefined =>
        run === id ? undefined : detector.stateOf(run)?.alarm;
      const alarmed = registry.running.find(({ run }) => alarmOf(run.owner));
      this.#othersAlarm =
        alarmed && `waiting for node '${alarmed.name}', which is ${alarmOf(alarmed.run.owner)}`;
      detector.announce('alarm', this.#broker.alarms.ownReason);
    }
    topology.review();
    waiters.notify();
    if (this.#toldBlockedReason !== (this.#toldBlockedReason = this.blockedReason)) this.#noteChange();
  }

  #tick(): void {
    const { rpc, logger } = this.#parts;
    rpc.tick();
    if (this.#membership.phase !== 'joined') return;
    const hasOwner = (journal: string): boolean => this.ownerOf(journal) !== undefined;
    if (++this.#ticks % REDELIVER_EVERY_TICKS === 0)
      offerUndelivered(this.#broker.vhosts.values(), hasOwner, logger);
  }
}
