// What can be done to a broker. A door describes an operation by its action, and by fields named as in RabbitMQ's API.
import { tableToJson } from '../../message/field-table.ts';
import type { QueueDefinition } from '../arguments/queue-arguments.ts';
import type { Binding, BindingTarget, ExchangeDefinition } from '../topology/exchange.ts';

/** May be a request's whole body, secrets included. Only the fields that `ACTIONS` names are ever shown. */
export type Fields = Readonly<Record<string, unknown>>;

interface Description {
  /** Each `{field}` is replaced by the field's value. */
  readonly subject: string;
  /** The further fields that may be shown. */
  readonly facts: readonly string[];
  /** The routing key in RabbitMQ's event exchange, if RabbitMQ has such an event. */
  readonly routingKey: string | undefined;
}

const action = (subject: string, facts = '', routingKey?: string): Description => ({
  subject,
  facts: facts.match(/\S+/g) ?? [],
  routingKey,
});

const QUEUE = "queue '{name}'";
const EXCHANGE = "exchange '{name}'";
const BINDING = "binding of {destination_kind} '{destination_name}' to exchange '{source_name}'";
const SUBSCRIPTION = "subscription '{subscription}' of stream '{name}'";
const TOPIC = "topic '{name}'";
const USER = "user '{name}'";
const VHOST = "vhost '{name}'";
const POLICY = 'pattern definition priority apply-to queue';
const HELD = 'exchange key reason queue';

// prettier-ignore
export const ACTIONS = {
  'login': action('the {door} door', 'renewal'),
  'token.issue': action(USER, 'expiresInSeconds'),
  'user.set': action(USER, 'new tags password_change limits'),
  'user.delete': action(USER, '', 'user.deleted'),
  'user.limit.set': action(USER, 'limit value', 'user.limits.set'),
  'user.limit.clear': action(USER, 'limit', 'user.limits.cleared'),
  'permission.set': action("permissions of user '{user}'", 'configure write read', 'permission.created'),
  'permission.clear': action("permissions of user '{user}'", '', 'permission.deleted'),
  'topic.permission.set': action("topic permissions of user '{user}'", 'exchange write read', 'topic.permission.created'),
  'topic.permission.clear': action("topic permissions of user '{user}'", 'exchange', 'topic.permission.deleted'),
  'connection.close': action("connection '{name}'"),
  'connection.close_all': action("connections of user '{user}'"),
  'connection.close_many': action('connections', 'node limit closed'),
  'mqtt.session.delete': action("MQTT session '{client_id}'"),

  'vhost.set': action(VHOST, 'new description tags default_queue_type protected_from_deletion tracing limits'),
  'vhost.delete': action(VHOST, '', 'vhost.deleted'),
  'vhost.limit.set': action(VHOST, 'limit value', 'vhost.limits.set'),
  'vhost.limit.clear': action(VHOST, 'limit', 'vhost.limits.cleared'),
  'policy.set': action("policy '{name}'", POLICY, 'policy.set'),
  'policy.clear': action("policy '{name}'", '', 'policy.cleared'),
  'operator_policy.set': action("operator policy '{name}'", POLICY, 'policy.set'),
  'operator_policy.clear': action("operator policy '{name}'", '', 'operator.policy.cleared'),
  // A parameter's value is never shown: a link's has credentials, and a global parameter's may be anything.
  'parameter.set': action("{component} parameter '{name}'", '', 'parameter.set'),
  'parameter.clear': action("{component} parameter '{name}'", '', 'parameter.cleared'),
  'link.restart': action("link '{name}'"),

  'exchange.declare': action(EXCHANGE, 'type durable auto_delete internal arguments', 'exchange.created'),
  'exchange.delete': action(EXCHANGE, '', 'exchange.deleted'),
  'queue.declare': action(QUEUE, 'type durable auto_delete exclusive arguments', 'queue.created'),
  'queue.delete': action(QUEUE, 'messages', 'queue.deleted'),
  'binding.add': action(BINDING, 'routing_key arguments', 'binding.created'),
  'binding.remove': action(BINDING, 'routing_key arguments', 'binding.deleted'),
  'queue.rebind': action(QUEUE, 'exchange patterns force sweep applied'),
  'queue.rebind.undo': action(QUEUE, 'exchange restored removed'),
  'topic.create': action(TOPIC, 'setting value'),
  'topic.set': action(TOPIC, 'setting value'),
  'topic.delete': action(TOPIC),
  'topic.unload': action(TOPIC),
  'topic.terminate': action(TOPIC),
  'topic.offload': action(TOPIC),
  'namespace.unload': action('the namespace'),
  'schema.add': action(TOPIC, 'version'),
  'schema.delete': action(TOPIC),
  'namespace.set': action('the namespace', 'setting value'),
  'tenant.set': action("tenant '{tenant}'"),
  'tenant.delete': action("tenant '{tenant}'"),

  'queue.purge': action(QUEUE, 'messages'),
  'queue.get': action(QUEUE, 'ackmode messages'),
  'stream.compact': action("stream '{name}'", 'removed'),
  'subscription.create': action(SUBSCRIPTION),
  'subscription.set': action(SUBSCRIPTION, 'setting'),
  'subscription.seek': action(SUBSCRIPTION, 'position'),
  'subscription.expire': action(SUBSCRIPTION, 'seconds position'),
  'topic.expire': action(TOPIC, 'seconds'),
  'topic.truncate': action(TOPIC),
  'namespace.clear': action('the namespace', 'subscription'),
  'namespace.unsubscribe': action('the namespace', 'subscription'),
  'subscription.delete': action(SUBSCRIPTION, 'messages'),
  'transaction.abort': action('transaction {id}'),
  'held.replay': action('held messages', `${HELD} replayed`),
  'held.drop': action('held messages', `${HELD} dropped`),
  'storage.erase': action('all stored messages'),

  'definitions.import': action('definitions', 'created'),
  'definitions.export': action('definitions'),
  'backup.take': action('all definitions and messages', 'partial'),
  'restore.begin': action('a backup'),
  'restore.commit': action('a backup'),
  'restore.abandon': action('a backup'),
  'node.drain': action("node '{name}'"),
  'node.revive': action("node '{name}'"),
  'node.stop': action("node '{name}'"),
  'node.forget': action("node '{name}'"),
  'node.set': action("node '{name}'", 'log_level memory_limit disk_free_limit listeners_suspended'),
  'audit.off': action("node '{name}'"),

  /** Any other request: one that was refused, or a change that has no action of its own. */
  'request': action('{request}'),
};

export type Action = keyof typeof ACTIONS;

/** Something that was done, or tried. */
export interface Operation {
  readonly action: Action;
  /** `fields.vhost` is the virtual host in which the subject is. */
  readonly fields: Fields;
  /** The subject is of a kind that clients make and drop all the time. */
  readonly isTemporary?: boolean;
}

export const requestOperation = (request: string): Operation => ({ action: 'request', fields: { request } });

interface DescribedQueue {
  readonly definition: QueueDefinition;
  readonly type: string;
}

function isShortLived({
  durable,
  autoDelete,
  exclusive,
  arguments: all,
}: BindingTarget['definition']): boolean {
  return !durable || autoDelete || exclusive === true || all.has('x-expires');
}

/** Destroying messages is not temporary, except in an exclusive queue, or by deleting an auto-delete queue. */
export function queueOperation(
  action: Action,
  { definition, type }: DescribedQueue,
  more: Fields = {},
): Operation {
  const { name, durable, exclusive, autoDelete, arguments: all } = definition;
  const isRoutine = !more.messages || exclusive || (autoDelete && action === 'queue.delete');
  return {
    action,
    fields: { ...more, name, type, durable, exclusive, auto_delete: autoDelete, arguments: tableToJson(all) },
    isTemporary: isShortLived(definition) && isRoutine,
  };
}

export function exchangeOperation(action: Action, definition: ExchangeDefinition): Operation {
  const { autoDelete, arguments: all } = definition;
  return {
    action,
    fields: { ...definition, auto_delete: autoDelete, arguments: tableToJson(all) },
    isTemporary: isShortLived(definition),
  };
}

/** A binding lasts no longer than either of its ends. */
export function bindingOperation(
  action: Action,
  { source, target, key, arguments: all }: Binding,
): Operation {
  const fields = {
    source_name: source.name,
    source_kind: source.kind,
    destination_kind: target.kind,
    destination_name: target.definition.name,
    routing_key: key,
    arguments: tableToJson(all),
  };
  return { action, fields, isTemporary: isShortLived(source.definition) || isShortLived(target.definition) };
}

/** What a user's entry, in a request or in definitions, does to the password. */
export function passwordChangeOf({ password, password_hash: hash }: Fields): Fields {
  const isCleared = password === '' || hash === '';
  return { password_change: password || hash ? 'set' : isCleared ? 'cleared' : undefined };
}
