import { randomUUID } from 'node:crypto';
import { encodeTable } from '../../message/field-table.ts';
import type { Message } from '../../message/message.ts';
import { hasWildcard } from '../../routing/patterns.ts';
import type { Clock } from '../../support/clock.ts';
import type { TopologyLock } from '../cluster/topology-lock.ts';
import type { HeldLog, LossListener } from '../held/held-log.ts';
import type { ReplayContext } from '../held/replay.ts';
import { Queue } from '../queues/queue.ts';
import type { Catalog, Catalogs } from '../topology/catalog.ts';
import type { Binding } from '../topology/exchange.ts';
import { exchangesReachedFrom } from '../topology/reachability.ts';
import { Narrowing, type NarrowingStep, WATCH_MS } from './narrowing.ts';
import { cameThrough } from './sweep.ts';

interface NarrowingContext extends ReplayContext {
  readonly name: string;
  readonly topologyLock: TopologyLock;
  readonly stored: { keeps(queue: Queue): boolean };
}

/**
 * A virtual host's queues that have lately lost bindings. Exchanges go by name, since they may be deleted and remade.
 */
export class Narrowings {
  readonly #vhost: NarrowingContext;
  readonly #clock: Clock;
  /** Keyed by `keyOf`. */
  readonly #stored: Catalog<readonly NarrowingStep[]>;
  readonly #all = new Map<string, Narrowing>();

  constructor(vhost: NarrowingContext, catalogs: Catalogs, clock: Clock) {
    this.#vhost = vhost;
    this.#clock = clock;
    this.#stored = catalogs.open('narrowings', vhost.name);
    this.#stored.onForeignChange = (key) => this.#reload(key);
    vhost.held.findLossListeners = (heldLog) => this.#lossListenersOf(heldLog);
  }

  get all(): Narrowing[] {
    return [...this.#all.values()];
  }

  find(queue: Queue, exchange: string): Narrowing | undefined {
    return this.#all.size === 0 ? undefined : this.#all.get(keyOf(queue, exchange));
  }

  /** Reloads the stored narrowings: all of them, or only those of a queue that has moved. */
  restore(queue?: Queue): void {
    const keys = queue && Array.from(queue.narrowedOn, (exchange) => keyOf(queue, exchange));
    for (const key of keys ?? this.#stored.items.keys()) this.#reload(key);
  }

  /** Notes a binding that was removed by any means but a rebind. */
  noteUnbound(binding: Binding): void {
    const { source, target, key } = binding;
    if (!(target instanceof Queue) || !target.isStored || source.routingType !== 'topic' || !hasWildcard(key))
      return;
    if (this.#vhost.queues.get(target.name) === target) this.record(target, source.name, [binding]);
  }

  noteBound({ source, target, key }: Binding): void {
    const narrowing = target instanceof Queue ? this.find(target, source.name) : undefined;
    if (narrowing?.noteBound(key)) this.#save(narrowing);
  }

  record(
    queue: Queue,
    exchange: string,
    lost: readonly Binding[],
    rebind?: { readonly added: readonly string[]; readonly listed: readonly string[] },
  ): void {
    const time = this.#clock.now();
    const narrowing = this.#ensure(queue, exchange);
    narrowing.add({
      isRebind: rebind !== undefined,
      lost: lost.map(({ key, arguments: all }) => ({
        key,
        arguments: encodeTable(all).toString('base64'),
        time,
      })),
      added: rebind?.added ?? [],
      waived: rebind?.listed ?? [],
      holdsListed: true,
      id: randomUUID(),
      queueEnd: queue.isHere ? queue.log.end : undefined,
      time,
    });
    this.#save(narrowing);
  }

  /** Forgets a step that has been undone. */
  dropStep(queue: string, exchange: string, { id }: NarrowingStep): void {
    const narrowing = this.#all.get(keyOf({ name: queue }, exchange));
    if (narrowing === undefined) return;
    narrowing.steps = narrowing.steps.filter((step) => step.id !== id);
    this.#save(narrowing);
  }

  /** When the first of the step's lost bindings stopped being watched, or undefined while all are watched. */
  watchEndedAt({ queue }: Narrowing, step: NarrowingStep): number | undefined {
    const end = step.lost.reduce(
      (first, { time }) => Math.min(first, time + (queue.isStored ? WATCH_MS : 0)),
      Infinity,
    );
    return end <= this.#clock.now() ? end : undefined;
  }

  /** The logs of unroutable messages that were published to the narrowed exchange, or to an exchange that feeds it. */
  unroutableLogsOf({ exchange }: Narrowing): HeldLog[] {
    return this.#vhost.held.logs.filter((heldLog) => this.#exchangesFedBy(heldLog).has(exchange));
  }

  /** Whether an unroutable message reached the narrowed exchange after the step began. */
  arrivedSince(
    { exchange, missed }: Narrowing,
    step: NarrowingStep,
    heldLog: HeldLog,
    message: Message,
    offset: number,
  ): boolean {
    const { exchanges, router } = this.#vhost;
    if (missed?.isSince(step, heldLog, message, offset) !== true) return false;
    return (
      heldLog.exchange === exchange || cameThrough(router, exchanges.get(heldLog.exchange), exchange, message)
    );
  }

  /** Whether an unroutable message would have reached the queue by a binding lost in `step`, or else in any step. */
  hasMissed(
    narrowing: Narrowing,
    heldLog: HeldLog,
    message: Message,
    offset: number,
    step?: NarrowingStep,
  ): boolean {
    return (step ? [step] : narrowing.steps).some(
      (each) =>
        narrowing.lostMatches(each, message) && this.arrivedSince(narrowing, each, heldLog, message, offset),
    );
  }

  /** Call this when an exchange has been made or deleted. */
  noteExchange(name: string): void {
    for (const narrowing of this.#all.values()) if (narrowing.exchange === name) this.#install(narrowing);
  }

  /** A stored queue takes its held messages with it, but for poison. Any other queue takes only the undelivered. */
  heldLogsDeletedWith({ name, isStored }: Queue): HeldLog[] {
    return this.#vhost.held
      .logsOf(name)
      .filter(({ reason }) => (isStored ? reason !== 'poison' : reason === 'undelivered'));
  }

  noteQueueRemoved(queue: Queue): void {
    for (const exchange of queue.narrowedOn)
      this.#save(Object.assign(this.find(queue, exchange)!, { steps: [] }));
    for (const heldLog of this.heldLogsDeletedWith(queue)) this.#vhost.held.remove(heldLog);
  }

  /** Ends the watches, and forgets the steps, whose time is over. */
  expire(): void {
    const now = this.#clock.now();
    for (const [key, narrowing] of this.#all) {
      if (narrowing.watchEndsAt <= now) this.#install(narrowing);
      if (narrowing.missed === undefined || narrowing.currentSteps(now).length === narrowing.steps.length)
        continue;
      this.#vhost.topologyLock.editSoon(() => {
        const current = this.#all.get(key);
        if (current !== undefined) this.#save(Object.assign(current, { steps: current.currentSteps(now) }));
      });
    }
  }

  #exchangesFedBy({ reason, exchange }: HeldLog): Set<string> {
    if (reason !== 'unroutable' || this.#all.size === 0) return new Set();
    const reached = exchangesReachedFrom(this.#vhost.exchanges, exchange);
    return new Set([exchange, ...reached.map(({ name }) => name)]);
  }

  #lossListenersOf(heldLog: HeldLog): [queue: string, listener: LossListener][] {
    const fed = this.#exchangesFedBy(heldLog);
    if (fed.size === 0) return [];
    return this.all
      .filter(({ exchange }) => fed.has(exchange))
      .map((narrowing) => [
        narrowing.queue.name,
        (message, offset) => {
          if (this.hasMissed(narrowing, heldLog, message, offset)) narrowing.missed?.noteLoss();
        },
      ]);
  }

  #ensure(queue: Queue, exchange: string): Narrowing {
    let narrowing = this.find(queue, exchange);
    if (narrowing === undefined) {
      this.#all.set(keyOf(queue, exchange), (narrowing = new Narrowing(queue, exchange, this.#vhost.held)));
      queue.narrowedOn = [...queue.narrowedOn, exchange];
    }
    return narrowing;
  }

  #reload(key: string): void {
    const [name, exchange] = JSON.parse(key) as [string, string];
    const [old, steps] = [this.#all.get(key), this.#stored.get(key)];
    const queue = this.#vhost.queues.get(name);
    if (old !== undefined) this.#forget(old);
    if (steps !== undefined && queue !== undefined)
      this.#install(Object.assign(this.#ensure(queue, exchange), { steps }));
  }

  #save(narrowing: Narrowing): void {
    const { queue, exchange, steps } = narrowing;
    const key = keyOf(queue, exchange);
    if (steps.length === 0) {
      this.#stored.delete(key);
      return this.#forget(narrowing);
    }
    this.#install(narrowing);
    if (this.#vhost.stored.keeps(queue)) this.#stored.set(key, steps);
  }

  #forget(narrowing: Narrowing): void {
    const { queue, exchange } = narrowing;
    this.#all.delete(keyOf(queue, exchange));
    queue.narrowedOn = queue.narrowedOn.filter((each) => each !== exchange);
    narrowing.close();
  }

  #install(narrowing: Narrowing): void {
    const exchange = this.#vhost.exchanges.get(narrowing.exchange);
    const canWatch = narrowing.queue.isStored && exchange?.matchesByKey === true;
    narrowing.install(canWatch ? exchange.matcher : undefined, this.#clock.now());
  }
}

function keyOf(queue: Pick<Queue, 'name'>, exchange: string): string {
  return JSON.stringify([queue.name, exchange]);
}
