// Works out what a migration would do, with no change to either broker.
import { isDeepStrictEqual } from 'node:util';
import { counted } from '../../support/counted.ts';
import { type Api, ApiError, type Item } from '../client/api.ts';
import type { Origin, Overview } from './origin.ts';

const LINK_COMPONENTS: readonly unknown[] = ['shovel', 'federation-upstream', 'federation-upstream-set'];

export type Definitions = Record<string, Item[]>;

export interface Move {
  readonly vhost: string;
  readonly queue: string;
  readonly type: string;
  readonly messages: number;
  readonly uri: string;
}

export interface Plan {
  readonly product: string;
  /** All that is imported at the start. */
  readonly definitions: Definitions;
  /** The origin's own links. They wait for the end, since two brokers that ran them would each get every message. */
  readonly links: Item[];
  readonly creates: Record<string, number>;
  readonly moves: Move[];
  /** What will not be there, or will not work, on Keyway. */
  readonly unsupported: string[];
  readonly notes: string[];
}

export async function makePlan(origin: Origin, api: Api): Promise<Plan> {
  const [overview, own] = await Promise.all([
    origin.get<Overview>('/overview'),
    api.get<Overview>('/overview'),
  ]);
  // Every node of a cluster gives the same.
  const identityOf = ({ cluster_name, listeners }: Overview): unknown => [cluster_name, listeners];
  if (isDeepStrictEqual(identityOf(overview), identityOf(own)))
    throw new Error('--from and --url name the same broker');
  const notes: string[] = [];
  const definitions = await readDefinitions(origin, (await api.get<{ name: string }>('/whoami')).name, notes);
  const permitted = new Set(
    (await origin.get<Item[]>('/permissions'))
      .filter(({ user }) => user === origin.amqpUser)
      .map(({ vhost }) => vhost),
  );
  const unsupported: string[] = [];
  const { created, warnings } = await leaveOutFaults(api, definitions, unsupported);
  const depths = new Map(
    (await origin.get<Item[]>('/queues?columns=vhost,name,type,messages')).map((queue) => [
      keyOf(queue),
      queue,
    ]),
  );

  const uriOf = origin.amqpUris(overview);
  const moves: Move[] = [];
  for (const queue of definitions.queues) {
    const { vhost, name } = queue as { vhost: string; name: string };
    const { type = 'classic', messages = 0 } = (depths.get(keyOf(queue)) ?? {}) as Partial<Move>;
    // A shovel would be its last consumer, and a broken connection would delete it with its messages.
    if (queue.auto_delete === true)
      notes.push(`${describe('queues', queue)} deletes itself, so its messages stay`);
    else if (permitted.has(vhost)) moves.push({ vhost, queue: name, type, messages, uri: uriOf(vhost) });
    else throw new Error(`user '${origin.amqpUser}' needs permissions in vhost '${vhost}' of ${origin.base}`);
  }
  for (const exchange of definitions.exchanges.filter(({ type }) => type === 'x-delayed-message'))
    notes.push(`messages that wait in ${describe('exchanges', exchange)} move only once they reach a queue`);
  const protocols = (await origin.clients())
    .map(({ protocol }) => protocol)
    .filter((each) => each && !/0-9/.test(each));
  for (const protocol of new Set(protocols))
    unsupported.push(
      `${counted(protocols.filter((each) => each === protocol).length, 'client')} of ${protocol}`,
    );

  const isLink = ({ component }: Item): boolean => LINK_COMPONENTS.includes(component);
  return {
    product: `${overview.product_name ?? 'RabbitMQ'} ${overview.product_version ?? ''}`.trim(),
    definitions: { ...definitions, parameters: definitions.parameters.filter((each) => !isLink(each)) },
    links: definitions.parameters.filter(isLink),
    creates: created,
    moves,
    unsupported,
    notes: [...notes, ...warnings],
  };
}

async function readDefinitions(origin: Origin, self: string, notes: string[]): Promise<Definitions> {
  const exported = Object.entries(await origin.get<Item>('/definitions')).filter(([, each]) =>
    Array.isArray(each),
  );
  const empty = {
    users: [],
    permissions: [],
    topic_permissions: [],
    parameters: [],
    queues: [],
    exchanges: [],
  };
  const definitions = { ...empty, ...Object.fromEntries(exported) } as Definitions;

  // RabbitMQ 4 leaves internal exchanges out of an export, but not their bindings.
  const known = new Set(definitions.exchanges.map(keyOf));
  for (const exchange of await origin.get<Item[]>('/exchanges')) {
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

/** Takes out what Keyway refuses, and then what depended on that, until a dry run passes. */
async function leaveOutFaults(
  api: Api,
  definitions: Definitions,
  unsupported: string[],
): Promise<{ created: Record<string, number>; warnings: string[] }> {
  for (;;) {
    try {
      return await api.post('/keyway/definitions?dry-run=true', definitions);
    } catch (error) {
      if (!(error instanceof ApiError) || !Array.isArray(error.body.errors)) throw error;
      const faulty = new Set<Item>();
      for (const { path, message } of error.body.errors as { path: string; message: string }[]) {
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

function keyOf({ vhost, name }: Item): string {
  return JSON.stringify([vhost, name]);
}

function describe(section: string, entry: Item): string {
  const { component, name, user, source, destination, vhost } = entry as Partial<Record<string, string>>;
  const kind = component ?? section.replace(/ies$/, 'y').replace(/s$/, '');
  const subject = source === undefined ? `'${name ?? user}'` : `from '${source}' to '${destination}'`;
  return `${kind} ${subject}${vhost === undefined ? '' : ` in vhost '${vhost}'`}`;
}
