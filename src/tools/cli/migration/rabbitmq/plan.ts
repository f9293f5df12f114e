// Works out what a migration would do, with no change to either broker.
import { isDeepStrictEqual } from 'node:util';
import type { ImportJson, LossJson, OverviewJson, QueueJson, UserJson } from '../../../../http/answers.ts';
import type { ApiClient, Item } from '../../client/api.ts';
import { importFaultsOf } from '../../client/import.ts';
import { countedMessages } from '../../client/losses.ts';
import { listKeywayState } from './keyway-state.ts';
import { fingerprintOf, LEDGER, type MigrationLedger } from './ledger.ts';
import type { OriginBroker, Overview } from './origin.ts';
import { reviewPlugins } from './plugins.ts';
import type { Move } from './shovels.ts';

const LINK_COMPONENTS: readonly unknown[] = ['shovel', 'federation-upstream', 'federation-upstream-set'];
const QUEUES = '/queues?columns=vhost,name,type,consumers,arguments,effective_policy_definition';

export type Definitions = Record<string, Item[]>;

export interface MigrationPlan {
  readonly product: string;
  /** Only the definitions that are new or changed at the origin, since the others may have been edited on Keyway. */
  readonly definitions: Definitions;
  /** The ledger's `imported` after this import. */
  readonly imported: string;
  /** The origin's own links. They are imported last, since two brokers that ran them would each get every message. */
  readonly links: Item[];
  /** The links that run at the origin, whether or not Keyway supports them. */
  readonly runningThere: string[];
  readonly creates: Record<string, number>;
  readonly moves: Move[];
  /** Definitions and clients that Keyway does not support. */
  readonly unsupported: string[];
  /** State that Keyway supports, but that the migration does not carry over. */
  readonly leftBehind: string[];
  /** Messages that no shovel will move and that nobody chose to leave. They keep the migration from finishing. */
  readonly stranded: string[];
  /** Queues that have been deleted on Keyway, whose messages are meant to stay. */
  readonly abandoned: Pick<Move, 'vhost' | 'queue'>[];
  /** What the origin's policies would take out of the queues on Keyway. */
  readonly losses: readonly LossJson[];
  /** Queues that get no shovel yet, since with no consumer on Keyway they would drop the moved messages. */
  readonly waiting: Move[];
  readonly notes: string[];
}

export async function makePlan(
  origin: OriginBroker,
  api: ApiClient,
  ledger: MigrationLedger | undefined,
  isFinishing: boolean,
): Promise<MigrationPlan> {
  const [overview, own] = await Promise.all([
    origin.get<Overview>('/overview'),
    api.get<OverviewJson>('/overview'),
  ]);
  // Every node of one cluster reports the same name and listeners.
  const identityOf = ({ cluster_name, listeners }: Overview): unknown => [cluster_name, listeners];
  if (isDeepStrictEqual(identityOf(overview), identityOf(own)))
    throw new Error('--from and --url name the same broker');
  const notes: string[] = [];
  const all = await readDefinitions(origin, (await api.get<UserJson>('/whoami')).name, notes);
  const permitted = await origin.permittedVhosts(origin.amqpUser);
  const [there, here] = (await Promise.all([origin.get<Item[]>(QUEUES), api.get<QueueJson[]>(QUEUES)])).map(
    (queues) => new Map(queues.map((queue) => [keyOf(queue), queue])),
  );
  const versionsOf = (queue: Item): (Item | undefined)[] => [
    queue,
    there.get(keyOf(queue)),
    here.get(keyOf(queue)),
  ];
  const expires = (queue: Item): boolean =>
    versionsOf(queue).some((each) => settingOf(each, 'expires') !== undefined);

  // A queue with `expires` may have expired on Keyway while it waited for its clients, so it is imported again.
  const lapsed = new Set(all.queues.filter((each) => !here.has(keyOf(each)) && expires(each)).map(keyOf));
  const isOfLapsed = (section: string, entry: Item): boolean =>
    section === 'queues'
      ? lapsed.has(keyOf(entry))
      : entry.destination_type === 'queue' && lapsed.has(keyOf({ ...entry, name: entry.destination }));
  const before = new Set(ledger?.imported?.split(' '));
  const isDue = (section: string, entry: Item): boolean =>
    !before.has(fingerprintOf(section, entry)) || isOfLapsed(section, entry);
  const definitions: Definitions = Object.fromEntries(
    Object.entries(all).map(([section, entries]) => [
      section,
      entries.filter((each) => isDue(section, each)),
    ]),
  );
  const due = new Set(Object.values(definitions).flat());
  const unsupported: string[] = [];
  const { created, warnings, losses = [] } = await leaveOutFaults(api, definitions, unsupported);
  const accepted = new Set(Object.values(definitions).flat());
  const isRefused = (entry: Item): boolean => due.has(entry) && !accepted.has(entry);

  const uriOf = origin.amqpUris(overview);
  const [moves, waiting, leftBehind]: [Move[], Move[], string[]] = [[], [], []];
  const [stranded, abandoned]: [string[], MigrationPlan['abandoned']] = [[], []];
  const depths = new Map((await origin.depths()).map((depth) => [keyOf({ ...depth }), depth.messages]));
  for (const queue of all.queues) {
    const { vhost, name } = queue as { vhost: string; name: string };
    const { type = 'classic' } = (there.get(keyOf(queue)) ?? {}) as Partial<Move>;
    const messages = depths.get(keyOf(queue)) ?? undefined;
    const withMessages = `${describe('queues', queue)}, with ${countedMessages(messages)}`;
    const local = here.get(keyOf(queue));
    if (isRefused(queue)) {
      if (messages !== 0) stranded.push(`${withMessages}: it is unsupported`);
    } else if (queue.auto_delete === true) {
      // A shovel would be the queue's last consumer, so a broken connection would delete the queue and its messages.
      notes.push(`${describe('queues', queue)} deletes itself, so its messages stay`);
      if (messages !== 0) stranded.push(`${withMessages}: it deletes itself`);
    } else if (local === undefined && !accepted.has(queue)) {
      leftBehind.push(`${withMessages}: it has been deleted on Keyway`);
      abandoned.push({ vhost, queue: name });
    } else if (permitted.has(vhost)) {
      const isPerishable = type !== 'stream' && versionsOf(queue).some(dropsUnread);
      const waits = isPerishable && !isFinishing && !local?.consumers;
      (waits ? waiting : moves).push({ vhost, queue: name, type, messages, uri: uriOf(vhost), isPerishable });
    } else
      throw new Error(`user '${origin.amqpUser}' needs permissions in vhost '${vhost}' of ${origin.base}`);
  }
  const isKeyway = overview.product_name === 'Keyway';
  const vhosts = all.vhosts.map(({ name }) => String(name));
  if (isKeyway) {
    const { held, metadata } = await listKeywayState(origin, vhosts, moves);
    leftBehind.push(...held, ...metadata);
    stranded.push(...held);
  }
  for (const exchange of all.exchanges.filter(({ type }) => type === 'x-delayed-message'))
    notes.push(`messages that wait in ${describe('exchanges', exchange)} move only once they reach a queue`);
  const plugins = reviewPlugins(overview, own, (await origin.clients()).listed);
  unsupported.push(...plugins.unsupported);
  leftBehind.push(...plugins.leftBehind);

  const isLink = ({ component }: Item): boolean => LINK_COMPONENTS.includes(component);
  return {
    product: `${overview.product_name ?? 'RabbitMQ'} ${overview.product_version ?? ''}`.trim(),
    definitions: { ...definitions, parameters: definitions.parameters.filter((each) => !isLink(each)) },
    imported: Object.entries(all)
      .flatMap(([section, entries]) =>
        entries
          .filter((each) => !isRefused(each) && !isLink(each))
          .map((each) => fingerprintOf(section, each)),
      )
      .join(' '),
    links: definitions.parameters.filter(isLink),
    runningThere: all.parameters
      .filter((each) => isLink(each) && each.component !== 'federation-upstream-set')
      .map((each) => describe('parameters', each)),
    creates: created,
    moves,
    unsupported,
    leftBehind,
    stranded,
    abandoned,
    losses,
    waiting,
    notes: [...notes, ...warnings],
  };
}

async function readDefinitions(origin: OriginBroker, self: string, notes: string[]): Promise<Definitions> {
  const exported = Object.entries(await origin.get<Item>('/definitions')).filter(([, each]) =>
    Array.isArray(each),
  );
  const empty = {
    users: [],
    vhosts: [],
    global_parameters: [],
    permissions: [],
    topic_permissions: [],
    parameters: [],
    queues: [],
    exchanges: [],
  };
  const definitions = { ...empty, ...Object.fromEntries(exported) } as Definitions;
  definitions.global_parameters = definitions.global_parameters.filter(({ name }) => name !== LEDGER);

  // RabbitMQ 4 leaves internal exchanges out of an export, but not their bindings.
  const known = new Set(definitions.exchanges.map(keyOf));
  const columns = 'vhost,name,type,durable,auto_delete,internal,arguments';
  for (const exchange of await origin.get<Item[]>(`/exchanges?columns=${columns}`)) {
    if (
      exchange.internal === true &&
      !String(exchange.name).startsWith('amq.') &&
      !known.has(keyOf(exchange))
    )
      definitions.exchanges.push(exchange);
  }

  const has = (name: string): boolean => definitions.users.some((user) => user.name === name);
  if (has('guest') && self !== 'guest') {
    notes.push("user 'guest' is left out, since it would let anyone on loopback in");
    for (const section of ['users', 'permissions', 'topic_permissions'])
      definitions[section] = definitions[section].filter(({ user, name }) => (user ?? name) !== 'guest');
  }
  if (has(self)) notes.push(`user '${self}' keeps the password and tags that it has on Keyway`);
  definitions.users = definitions.users.filter(({ name }) => name !== self);
  return definitions;
}

/** Removes the entries that Keyway refuses, and then those that depended on them, until a dry run passes. */
async function leaveOutFaults(
  api: ApiClient,
  definitions: Definitions,
  unsupported: string[],
): Promise<ImportJson> {
  for (;;) {
    try {
      return await api.post('/keyway/definitions?dry-run=true', definitions);
    } catch (error) {
      const faulty = new Set<Item>();
      for (const { path, message } of importFaultsOf(error)) {
        const [, section, index, part] = /^(\w+)\[(\d+)]\.?(.*)$/s.exec(path) ?? [];
        if (section === undefined) throw error;
        const entry = definitions[section][Number(index)];
        faulty.add(entry);
        unsupported.push([describe(section, entry), part, message].filter(Boolean).join(': '));
      }
      for (const [section, entries] of Object.entries(definitions))
        definitions[section] = entries.filter((entry) => !faulty.has(entry));
    }
  }
}

/** Reads a queue's setting from its arguments or from its policy. */
function settingOf(queue: Item | undefined, key: string): unknown {
  const { arguments: all, effective_policy_definition: policy } = (queue ?? {}) as Partial<
    Record<string, Item>
  >;
  return all?.[`x-${key}`] ?? policy?.[key];
}

function dropsUnread(queue: Item | undefined): boolean {
  const limits = settingOf(queue, 'overflow') === 'reject-publish' ? [] : ['max-length', 'max-length-bytes'];
  return ['expires', 'message-ttl', ...limits].some((key) => settingOf(queue, key) !== undefined);
}

function keyOf({ vhost, name }: Item): string {
  return JSON.stringify([vhost, name]);
}

function describe(section: string, entry: Item): string {
  const { component, name, user, source, destination, vhost } = entry as Partial<Record<string, string>>;
  const kind = component ?? section.replace(/ies$/, 'y').replace(/s$/, '');
  const subject = source === undefined ? `'${name ?? user}'` : `from '${source}' to '${destination}'`;
  return `${kind} ${subject}${vhost === undefined ? '' : ` in vhost '${vhost}'`}`;
}
