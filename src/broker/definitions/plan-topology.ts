// Plans exchanges, queues and bindings, by the same checks as a client's declarations.
import {
  EMPTY_TABLE,
  type FieldTable,
  type Json,
  tableFromJson,
  tableIdentity,
} from '../../message/field-table.ts';
import { RouteTable } from '../../routing/route.ts';
import type { Job } from '../../support/async/pacer.ts';
import type { RefusedError } from '../../support/errors.ts';
import { InequivalentError } from '../arguments/checks.ts';
import {
  checkQueueDefinition,
  checkSameQueue,
  type QueueDefinition,
  withDefaultType,
} from '../arguments/queue-arguments.ts';
import { checkNotReserved, checkRoom, checkRoomForQueue } from '../limits.ts';
import { TopicName } from '../topics/topic-name.ts';
import { EVENT_EXCHANGE, isEventExchange, PREDECLARED } from '../topology/built-in-exchanges.ts';
import { Exchange, type ExchangeDefinition } from '../topology/exchange.ts';
import { isDurableStream } from '../topology/stored-topology.ts';
import type { SectionEntry } from './document.ts';
import type { Path } from './faults.ts';
import type { StreamName } from './partition-subscriptions.ts';
import { at, type ImportPlan, perKey, type PlannedHost, refuseAt } from './plan.ts';

/** RabbitMQ's exchanges for its own log and events. Its exports name these exchanges, or bindings from them. */
const FEEDS = new Set(['amq.rabbitmq.log', EVENT_EXCHANGE.name]);

export function* planTopology(plan: ImportPlan): Job {
  const topologyOf = perKey((host: PlannedHost) => new TopologyPlan(plan, host));
  const topics = plan.document.keyway_topics.filter((topic) => topic.made_by_pulsar);
  const madeByPulsar = new Set(topics.map(({ vhost, name }) => JSON.stringify([vhost, name])));
  const isTopic = ({ vhost, name }: SectionEntry<'queues'>): boolean =>
    madeByPulsar.has(JSON.stringify([vhost, name]));
  yield* plan.each('exchanges', (entry) => topologyOf(plan.hostOf(entry)).addExchange(entry), locate);
  yield* plan.each(
    'queues',
    (entry) => topologyOf(plan.hostOf(entry)).addQueue(entry, isTopic(entry)),
    locate,
  );
  yield* plan.each('bindings', (entry) => topologyOf(plan.hostOf(entry)).addBinding(entry), locate);
}

/** One virtual host's part of a plan. */
class TopologyPlan {
  readonly #plan: ImportPlan;
  readonly #host: PlannedHost;
  readonly #place: string;
  readonly #routes = new RouteTable();
  /**
   * Stand-in exchanges, on which bindings are tried. A faulty exchange maps to undefined, so its bindings add no
   * faults.
   */
  readonly #exchanges = new Map<string, Exchange | undefined>();
  readonly #queues = new Set<string>();
  readonly #bindings = new Set<string>();

  constructor(plan: ImportPlan, host: PlannedHost) {
    this.#plan = plan;
    this.#host = host;
    this.#place = `vhost '${host.name}'`;
    for (const definition of PREDECLARED) this.#standIn(definition);
  }

  addExchange(entry: SectionEntry<'exchanges'>): void {
    const { name, type, durable, auto_delete: autoDelete, internal } = entry;
    if (isEventExchange(this.#host.name, name)) return;
    if (FEEDS.has(name)) return this.#leaveOut(`exchange '${name}'`);
    if (name === '') return;
    const existing = this.#exchange(name);
    const isBuiltIn = name.startsWith('amq.');
    if (existing === undefined && isBuiltIn)
      return this.#warn(`exchange '${name}' is left out: only the broker's own exchanges begin with 'amq.'`);
    if (existing === undefined) this.#exchanges.set(name, undefined);
    const definition = { name, type, durable, autoDelete, internal, arguments: argumentsOf(entry) };
    if (existing !== undefined)
      return this.#compare(() => existing.checkSame(definition), isBuiltIn || this.#plan.keepsExisting);
    this.#standIn(definition);
    this.#count('exchanges');
    this.#plan.steps.push(() => this.#host.get().addExchange(definition));
  }

  addQueue(entry: SectionEntry<'queues'>, isTopic: boolean): void {
    const { name, durable, auto_delete: autoDelete, type } = entry;
    const { live, settings } = this.#host;
    const existing = live?.queues.get(name);
    const subject = `queue '${name}' in ${this.#place}`;
    this.#queues.add(name);
    const declared = { name, durable, exclusive: false, autoDelete, arguments: argumentsOf(entry) };
    const definition = withDefaultType(declared, type ?? settings.defaultQueueType, type ?? existing?.type);
    if (existing?.owner !== undefined) refuseAt(['name'], `${subject} is exclusive to a connection`);
    if (existing !== undefined)
      return this.#compare(
        () => checkSameQueue(definition, existing.definition, subject),
        this.#plan.keepsExisting,
      );
    // Exports include the queues that a broker has named, so their reserved prefix is allowed.
    if (!name.startsWith('amq.gen-')) at(['name'], () => checkNotReserved('queue', name));
    this.#create(isTopic ? { ...definition, isTopic } : definition, subject);
  }

  addBinding(entry: SectionEntry<'bindings'>): void {
    const { source, destination_type: kind, destination, routing_key: key } = entry;
    // Every queue has this binding already.
    if (source === '' && kind === 'queue' && key === destination)
      return this.#checkEnd('destination', kind, destination);
    const isOfEvents = isEventExchange(this.#host.name, source);
    if (isOfEvents) this.#standIn(EVENT_EXCHANGE);
    else if (FEEDS.has(source))
      return this.#leaveOut(`the binding of ${kind} '${destination}' to '${source}'`);
    if (kind === 'exchange' && isEventExchange(this.#host.name, destination))
      refuseAt(['destination'], 'only the broker publishes to this exchange');
    const { live } = this.#host;
    const all = argumentsOf(entry);
    this.#checkEnd('source', 'exchange', source);
    this.#checkEnd('destination', kind, destination);
    const identity = JSON.stringify([source, kind, destination, key]) + tableIdentity(all);
    if (this.#bindings.has(identity)) return;
    this.#bindings.add(identity);
    const definition = { source, destinationType: kind, destination, key, arguments: all };
    if (live?.bindings.find(definition) !== undefined) return;
    const standIn = this.#exchange(source);
    standIn?.matcher.add({ target: standIn, key, arguments: all });
    this.#count('bindings');
    this.#plan.steps.push(() => {
      const vhost = this.#host.get();
      if (isOfEvents) vhost.ensureEventExchange();
      vhost.bindings.add(vhost.bindings.resolve(definition)!);
    });
  }

  #leaveOut(what: string): void {
    this.#warn(
      `${what} is left out: Keyway does not publish its log, and publishes its events in vhost '/' only`,
    );
  }

  #warn(warning: string): void {
    this.#plan.warnings.push(`${this.#place}: ${warning}`);
  }

  #compare(checkSame: () => void, keepsExisting: boolean): void {
    try {
      checkSame();
    } catch (error) {
      if (!(keepsExisting && error instanceof InequivalentError)) throw error;
      this.#plan.warnings.push(`${error.message}. The current properties stay`);
    }
  }

  #create(definition: QueueDefinition, subject: string): void {
    const type = checkQueueDefinition(definition, false, subject);
    const { name: vhost, settings } = this.#host;
    checkRoomForQueue(definition.name, this.#host.counts.queues, vhost, settings.limits['max-queues']);
    this.#count('queues');
    const isStream = isDurableStream(definition, type);
    const model = isStream ? this.#modelFor(definition.name) : undefined;
    const modelKey = JSON.stringify(model);
    if (isStream) this.#plan.streams.add(JSON.stringify([vhost, definition.name]));
    if (model !== undefined) this.#plan.models.set(modelKey, model);
    this.#plan.steps.push((subscriptions) => {
      const whole = model ? { ...definition, firstSubscriptions: subscriptions.get(modelKey) } : definition;
      this.#host.get().addQueueNow({ definition: whole, type });
    });
  }

  /** For a new partition of a topic that exists: the first partition that the topic has. */
  #modelFor(stream: string): StreamName | undefined {
    const { name: vhost, live } = this.#host;
    const name = new TopicName(vhost, stream);
    const model = name.partition === undefined ? undefined : live?.topics.modelFor(name);
    return model && { vhost, stream: model.stream };
  }

  #checkEnd(end: 'source' | 'destination', kind: 'queue' | 'exchange', name: string): void {
    if (kind === 'exchange' && name === '') refuseAt([end], 'the default exchange takes no bindings');
    const live = this.#host.live?.[kind === 'queue' ? 'queues' : 'exchanges'];
    if (!(kind === 'queue' ? this.#queues : this.#exchanges).has(name) && live?.get(name) === undefined)
      refuseAt([end], `there is no ${kind} '${name}' in ${this.#place}, in the broker or in the definitions`);
    if (kind === 'queue' && this.#host.live?.queues.get(name)?.owner !== undefined)
      refuseAt([end], `queue '${name}' in ${this.#place} is exclusive to a connection`);
  }

  #exchange(name: string): Exchange | undefined {
    if (this.#exchanges.has(name)) return this.#exchanges.get(name);
    const live = this.#host.live?.exchanges.get(name);
    return live && this.#standIn(live.definition);
  }

  #standIn(definition: ExchangeDefinition): Exchange {
    const description = `exchange '${definition.name}' in ${this.#place}`;
    const exchange = Exchange.create(definition, description, this.#routes);
    exchange.checkReadableBy(this.#plan.broker.cluster);
    this.#exchanges.set(definition.name, exchange);
    return exchange;
  }

  #count(kind: 'exchanges' | 'queues' | 'bindings'): void {
    checkRoom(kind, this.#host.counts[kind]++, this.#place, this.#plan.broker.capacity);
    this.#plan.created[kind]++;
  }
}

function argumentsOf(entry: { arguments: Record<string, Json> }): FieldTable {
  if (Object.keys(entry.arguments).length === 0) return EMPTY_TABLE;
  return at(['arguments'], () => tableFromJson(entry.arguments));
}

/** The part of an entry that a refusal is about. */
function locate(refusal: RefusedError, entry: { arguments: Record<string, Json> }): Path {
  const { field } = refusal;
  if (field === undefined) return [];
  // A delayed exchange routes by the type that its argument names.
  if (field === 'type' && 'x-delayed-type' in entry.arguments && !(refusal instanceof InequivalentError))
    return ['arguments', 'x-delayed-type'];
  return field in entry ? [field] : ['arguments', field];
}
