// The requests of management over AMQP, with RabbitMQ's paths, bodies and statuses.
import { createHash } from 'node:crypto';
import { type Action, type Operation, requestOperation } from '../../../broker/events/actions.ts';
import { checkName, RESERVED_PREFIX } from '../../../broker/limits.ts';
import type { Depth, Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import type { BindingDefinition } from '../../../broker/topology/stored-topology.ts';
import { EMPTY_TABLE, type FieldTable, tableIdentity } from '../../../message/field-table.ts';
import { QueueLimitError, type Refusal, RefusedError } from '../../../support/errors.ts';
import type { ClientConnection } from '../../shared/client-connection.ts';
import { isReplyQueue } from '../../shared/direct-reply.ts';
import { hintFor } from '../../shared/sasl.ts';
import { Code } from '../codec/types.ts';
import { Value } from '../codec/value.ts';
import { decodeSegment, encodeSegment } from '../format/addresses.ts';
import { mapFrom } from '../format/fields.ts';
import { Amqp10Error } from './errors.ts';
import { BadRequest, readBody } from './management-body.ts';

export interface Request {
  readonly method: string;
  readonly target: string;
  readonly body: Value;
}

export interface Reply {
  readonly status: number;
  readonly body?: Value;
}

interface Client {
  readonly connection: ClientConnection;
  readonly host: Session;
}

/** `names` are the decoded groups of the route's pattern. */
type Handler = (client: Client, names: string[], request: Request) => Promise<Reply>;

const NO_CONTENT: Reply = { status: 204 };
const STATUSES: Partial<Record<Refusal, number>> = {
  'precondition-failed': 409,
  'not-found': 404,
  unavailable: 503,
};

const ROUTES: readonly (readonly [RegExp, Handler, Action?])[] = [
  [/^GET \/queues\/([^/?]*)$/, getQueue],
  [/^PUT \/queues\/([^/?]*)$/, putQueue, 'queue.declare'],
  [/^DELETE \/queues\/([^/?]*)$/, deleteQueue, 'queue.delete'],
  [/^DELETE \/queues\/([^/?]*)\/messages$/, purgeQueue, 'queue.purge'],
  [/^PUT \/exchanges\/([^/?]*)$/, putExchange, 'exchange.declare'],
  [/^DELETE \/exchanges\/([^/?]*)$/, deleteExchange, 'exchange.delete'],
  [/^GET \/bindings\?/, getBindings],
  [/^POST \/bindings$/, postBinding],
  [/^DELETE \/bindings\/src=([^;]*);dst([eq])=([^;]*);key=([^;]*);args=([\w-]*)$/, deleteBinding],
];

/** Calls `reply`, unless it rejects: as in RabbitMQ, a lack of rights ends the session. */
export async function carryOut(
  client: Client,
  request: Request,
  reply: (reply: Reply) => void,
): Promise<void> {
  const line = `${request.method} ${request.target}`;
  let operation: Operation = requestOperation(line);
  try {
    if (line === 'PUT /auth/tokens') return await renew(client.connection, request.body, reply);
    const [pattern, handle, action] = ROUTES.find(([each]) => each.test(line)) ?? [];
    if (handle === undefined) throw new BadRequest(`there is no request ${line}`, 404);
    const names = pattern!.exec(line)!.slice(1).map(decodeName);
    if (action !== undefined) operation = { action, fields: { name: names[0] } };
    reply(await handle(client, names, request));
  } catch (error) {
    client.host.events.recordRefusal(operation, error);
    if (error instanceof BadRequest)
      return reply({ status: error.status, body: Value.string(error.message) });
    if (!(error instanceof RefusedError)) throw error;
    if (error.refusal === 'access-refused') throw new Amqp10Error('unauthorized-access', error.message);
    const status = error instanceof QueueLimitError ? 403 : (STATUSES[error.refusal] ?? 400);
    reply({ status, body: Value.string(error.message) });
  }
}

function renew(connection: ClientConnection, token: Value, reply: (reply: Reply) => void): Promise<void> {
  return connection.renew(
    { user: connection.principal.name, password: token.bytes.toString() },
    {
      accept: () => reply(NO_CONTENT),
      refuse: (refusal) =>
        connection.fail(
          new Amqp10Error('unauthorized-access', `The new token was refused. ${hintFor(refusal)}`),
        ),
    },
  );
}

/** Any right on its name is enough to see a queue, even another connection's exclusive queue. */
async function getQueue(client: Client, [name]: string[]): Promise<Reply> {
  const { host } = client;
  const found = host.vhost.queues.get(name);
  if (isReplyQueue(host, name))
    return describeQueue(client, 200, found!, { messageCount: 0, consumerCount: 1 });
  if (found?.owner !== undefined) host.rights.check(undefined, 'queue', name);
  const queue = found?.owner === undefined ? host.queue(name) : found;
  return describeQueue(client, 200, queue, await queue.follow((current) => current.refresh()));
}

async function putQueue(client: Client, [name]: string[], { body }: Request): Promise<Reply> {
  const { host } = client;
  checkOwnName('queue', name);
  const fields = readBody(body, {
    durable: true,
    exclusive: false,
    auto_delete: false,
    arguments: EMPTY_TABLE,
  });
  const { auto_delete: autoDelete, ...definition } = fields;
  const status = host.vhost.queues.get(name) === undefined ? 201 : 200;
  const queue = await host.declareQueue({ ...definition, name, autoDelete });
  const depth = await queue.follow((current) => current.refresh());
  await host.vhost.syncedFor(queue);
  return describeQueue(client, status, queue, depth);
}

async function deleteQueue({ host }: Client, [name]: string[]): Promise<Reply> {
  const count = await host.deleteQueue(name, false, false);
  await host.vhost.synced();
  return countReply(count);
}

async function purgeQueue({ host }: Client, [name]: string[]): Promise<Reply> {
  return countReply(await host.purge(host.queue(name, 'read')));
}

async function putExchange({ host }: Client, [name]: string[], { body }: Request): Promise<Reply> {
  const defaults = {
    type: 'direct',
    durable: true,
    auto_delete: false,
    internal: false,
    arguments: EMPTY_TABLE,
  };
  const { auto_delete: autoDelete, ...definition } = readBody(body, defaults);
  const declare = (): boolean => host.declareExchange({ ...definition, name, autoDelete });
  // A repeat is only checked, and needs no lock on the topology.
  if (name !== '' && host.vhost.exchanges.get(name) !== undefined) declare();
  else {
    checkOwnName('exchange', name);
    await host.edit(declare).catch(asBadRequest);
  }
  await host.vhost.synced();
  return NO_CONTENT;
}

async function deleteExchange({ host }: Client, [name]: string[]): Promise<Reply> {
  checkOwnName('exchange', name);
  await host.edit(() => host.deleteExchange(name, false));
  await host.vhost.synced();
  return NO_CONTENT;
}

async function getBindings({ host }: Client, _names: string[], { target }: Request): Promise<Reply> {
  const query = new URLSearchParams(target.slice(target.indexOf('?')));
  const [source, queue, exchange, key] = ['src', 'dstq', 'dste', 'key'].map(
    (name) => query.get(name) ?? undefined,
  );
  const bindings = findBindings(host, bindingOf(source, queue, exchange, key)).map((binding) => {
    const ends = `src=${encodeSegment(binding.source)};dst${binding.destinationType[0]}=${encodeSegment(binding.destination)}`;
    const fields = {
      source: Value.string(binding.source),
      [`destination_${binding.destinationType}`]: Value.string(binding.destination),
      binding_key: Value.string(binding.key),
      arguments: mapFrom(binding.arguments, 'string'),
      location: Value.string(
        `/bindings/${ends};key=${encodeSegment(binding.key)};args=${hashOf(binding.arguments)}`,
      ),
    };
    return Value.record(fields, 'string');
  });
  return { status: 200, body: Value.list(bindings) };
}

async function postBinding({ host }: Client, _names: string[], { body }: Request): Promise<Reply> {
  const defaults = { source: '', destination_queue: '', destination_exchange: '', binding_key: '' };
  const fields = readBody(body, { ...defaults, arguments: EMPTY_TABLE });
  const ends = bindingOf(
    fields.source,
    fields.destination_queue,
    fields.destination_exchange,
    fields.binding_key,
  );
  const binding = { ...ends, arguments: fields.arguments };
  if (host.vhost.bindings.find(binding) !== undefined) host.bind(binding);
  else await host.edit(() => host.bind(binding)).catch(asBadRequest);
  await host.vhost.synced();
  return NO_CONTENT;
}

async function deleteBinding(
  { host }: Client,
  [source, kind, destination, key, hash]: string[],
): Promise<Reply> {
  const ends = bindingOf(source, kind === 'q' ? destination : undefined, destination, key);
  await host.edit(() => {
    for (const binding of findBindings(host, ends))
      if (hashOf(binding.arguments) === hash) host.unbind(binding);
  });
  await host.vhost.synced();
  return NO_CONTENT;
}

function bindingOf(source = '', queue = '', exchange = '', key = ''): BindingDefinition {
  const destination = queue || exchange;
  if (source === '' || destination === '')
    throw new BadRequest('operation not permitted on the default exchange', 403);
  if (Buffer.byteLength(key) > 255) throw new BadRequest('a binding key may have at most 255 bytes');
  return { source, destinationType: queue ? 'queue' : 'exchange', destination, key, arguments: EMPTY_TABLE };
}

/** The bindings with these ends and this key, whatever their arguments. */
function findBindings(host: Session, wanted: BindingDefinition): BindingDefinition[] {
  const { source, destinationType, destination, key } = host.checkBindable(wanted);
  const target = host.vhost[destinationType === 'queue' ? 'queues' : 'exchanges'].get(destination);
  return [...(target?.incoming ?? [])]
    .filter((binding) => binding.source.name === source && binding.key === key)
    .map((binding) => ({ ...wanted, arguments: binding.arguments }));
}

function hashOf(all: FieldTable): string {
  return all.size === 0
    ? ''
    : createHash('sha256').update(tableIdentity(all)).digest('base64url').slice(0, 16);
}

function describeQueue({ connection, host }: Client, status: number, queue: Queue, depth: Depth): Reply {
  const { cluster } = connection.broker;
  const { name, durable, exclusive, autoDelete, arguments: all } = queue.definition;
  const { journal } = queue.address;
  const home = cluster.homeOf(journal);
  const leader = cluster.ownerOf(journal) ?? home;
  const replicas = home === undefined ? cluster.nodes.map((node) => node.name) : [home];
  const fields = {
    name: Value.string(name),
    vhost: Value.string(host.vhost.name),
    type: Value.string(queue.type),
    durable: Value.boolean(durable),
    exclusive: Value.boolean(exclusive),
    auto_delete: Value.boolean(autoDelete),
    arguments: mapFrom(all, 'string'),
    message_count: Value.ulong(depth.messageCount),
    consumer_count: Value.uint(depth.consumerCount),
    leader: leader === undefined ? undefined : Value.string(leader),
    replicas: Value.array(
      Code.string32,
      replicas.map((node) => Value.string(node)),
    ),
  };
  return { status, body: Value.record(fields, 'string') };
}

function countReply(count: number): Reply {
  return { status: 200, body: Value.record({ message_count: Value.ulong(count) }, 'string') };
}

function decodeName(segment: string): string {
  const name = decodeSegment(segment);
  if (name === undefined) throw new BadRequest(`'${segment}' is not percent-encoded UTF-8`);
  return name;
}

function checkOwnName(kind: 'queue' | 'exchange', name: string): void {
  if (kind === 'exchange' && name === '')
    throw new BadRequest('operation not permitted on the default exchange', 403);
  if (name.startsWith(RESERVED_PREFIX))
    throw new BadRequest(`${kind} '${name}' starts with reserved prefix 'amq.'`, 403);
  checkName(kind, name);
}

function asBadRequest(error: unknown): never {
  const isBad = error instanceof RefusedError && ['not-found', 'precondition-failed'].includes(error.refusal);
  throw isBad ? new BadRequest(error.message) : error;
}
