import type { Context, MiddlewareHandler } from 'hono';
import type { ContentfulStatusCode } from 'hono/utils/http-status';
import type { Right } from '../../../broker/access/permissions.ts';
import { hasRole, type Role } from '../../../broker/access/users.ts';
import type { Broker } from '../../../broker/broker.ts';
import type { Queue } from '../../../broker/queues/queue.ts';
import type { Session } from '../../../broker/session.ts';
import { noSuchTopic, type TopicName } from '../../../broker/topics/topic-name.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import type { Env } from '../../../http/context.ts';
import { onOwnerOf } from '../../../http/owners.ts';
import type { Cursor } from '../../../storage/log/cursor.ts';
import { RefusedError } from '../../../support/errors.ts';
import { vhostOfNamespace } from '../../../support/pulsar-names.ts';
import { topicNameIn } from '../topics/lookup.ts';
import { done } from './bodies.ts';
import { subscriptionIn } from './parameters.ts';

export const NAMESPACE_PATH = ':tenant/:namespace';
export const DOMAIN_PATH = `:domain{persistent|non-persistent}/${NAMESPACE_PATH}`;
export const TOPIC_PATH = `${DOMAIN_PATH}/:topic`;

/** A refusal that Pulsar answers with a status of its own, from which admin clients choose an exception's type. */
export class StatusError extends RefusedError {
  readonly status: ContentfulStatusCode;

  constructor(status: ContentfulStatusCode, message: string) {
    super('precondition-failed', message);
    this.status = status;
  }
}

export const notAllowed = (message: string): StatusError => new StatusError(405, message);

/** Finds what a request's path names, and checks the user's rights. A route checks them before it reads its body. */
export class Scope {
  readonly broker: Broker;

  constructor(broker: Broker) {
    this.broker = broker;
  }

  checkRole(c: Context<Env>, role: Role): void {
    if (!hasRole(c.var.principal, role))
      throw new RefusedError('access-refused', `user '${c.var.principal.name}' lacks the tag '${role}'`);
  }

  vhostName(c: Context<Env>): string {
    return vhostOfNamespace(`${c.req.param('tenant')}/${c.req.param('namespace')}`);
  }

  name(c: Context<Env>): TopicName {
    const params: Partial<Record<string, string>> = c.req.param();
    const { domain = 'persistent', tenant, namespace, topic } = params;
    return topicNameIn(this.broker, `${domain}://${tenant}/${namespace}/${topic}`);
  }

  /** Whether the namespace is missing, and this user may know that. */
  isYetToBeMade(c: Context<Env>): boolean {
    return !this.broker.vhosts.has(this.vhostName(c)) && hasRole(c.var.principal, 'administrator');
  }

  /** For a request that puts something in the namespace. A user who could not enter the namespace does not make it. */
  makeOnFirstUse(c: Context<Env>): void {
    const [vhost, { principal }] = [this.vhostName(c), c.var];
    if (!this.isYetToBeMade(c) || !principal.mayEnterNew(vhost)) return;
    this.broker.addVirtualHost(vhost, principal.user);
    this.broker.events.record(c.var.audit.actor, { action: 'vhost.set', fields: { name: vhost, new: true } });
  }

  /** Only an administrator learns whether a namespace exists without having a permission there. */
  session(c: Context<Env>): Session {
    const vhost = this.vhostName(c);
    const { principal } = c.var;
    if (this.isYetToBeMade(c)) throw new RefusedError('not-found', `Namespace does not exist: ${vhost}`);
    const host = this.broker.vhosts.get(vhost);
    if (host !== undefined && principal.mayEnter(host)) return this.broker.openSession(principal, vhost);
    throw new RefusedError(
      'access-refused',
      `access to namespace ${c.req.param('tenant')}/${c.req.param('namespace')} refused for user '${principal.name}'`,
    );
  }

  /** For facts that the binary protocol gives too. Takes any right to the topic, and no tag. */
  discover(c: Context<Env>): Topics {
    const session = this.session(c);
    session.checkTopic(this.name(c));
    return session.vhost.topics;
  }

  /** Takes the management tag, and the given right to the topic. With no right given, any right will do. */
  manage(c: Context<Env>, right?: Right, name = this.name(c)): Topics {
    this.checkRole(c, 'management');
    const session = this.session(c);
    session.checkTopic(name, right);
    return session.vhost.topics;
  }

  /** Like `manage`, for a request that makes its namespace on first use, once the request has proved valid. */
  checkMayAdd(c: Context<Env>, right: Right, name?: TopicName): void {
    if (!this.isYetToBeMade(c)) this.manage(c, right, name);
  }

  /** For figures and settings, which a monitoring user sees everywhere. */
  observe(c: Context<Env>): Topics {
    const vhost = this.broker.vhosts.get(this.vhostName(c));
    if (vhost !== undefined && hasRole(c.var.principal, 'monitoring')) return vhost.topics;
    this.checkRole(c, 'management');
    return c.req.param('topic') === undefined ? this.session(c).vhost.topics : this.discover(c);
  }

  topic(c: Context<Env>, topics: Topics): Topic {
    return topics.find(this.name(c)) ?? this.#missing(c);
  }

  /** Like `topic`, for a call that needs one stored log. `call` begins the refusal. */
  partition(c: Context<Env>, topics: Topics, call: string): Topic {
    const name = this.name(c);
    if (topics.partitionsOf(name) > 0)
      throw notAllowed(`${call} on a partitioned topic is not allowed: name one of its partitions`);
    if (!name.isPersistent) throw notAllowed(`${call} on a non-persistent topic is not allowed`);
    return this.topic(c, topics);
  }

  /** The cursor of the subscription that the path names. */
  cursor(c: Context<Env>, { queue }: Topic): Cursor {
    return queue.stream.find(subscriptionIn(c.req.param())!) ?? this.noSuchSubscription(c);
  }

  /** The answer to a change, given whether each partition had the subscription that the path names. */
  doneIfSubscribed(c: Context<Env>, wasFound: readonly boolean[]): Response {
    return wasFound.includes(true) ? done(c) : this.noSuchSubscription(c);
  }

  noSuchSubscription(c: Context<Env>): never {
    const subject = `Subscription ${subscriptionIn(c.req.param())}`;
    throw new RefusedError('not-found', `${subject} not found for topic ${this.name(c).toString()}`);
  }

  /** The streams of a topic or of its partitions, on whichever nodes they are. */
  streams(c: Context<Env>, topics: Topics): Queue[] {
    const streams = topics.streamsOf(this.name(c));
    return streams.length > 0 ? streams : this.#missing(c);
  }

  /** Has a request carried out on the node of its topic, or of the partition that `choose` gives. */
  onTopicNode(choose?: (topics: Topics, name: TopicName) => TopicName | undefined): MiddlewareHandler<Env> {
    return onOwnerOf((c) => {
      const name = this.name(c);
      const vhost = this.broker.vhosts.get(name.vhost);
      const chosen = vhost && choose ? choose(vhost.topics, name) : name;
      return chosen && vhost?.queues.get(chosen.stream)?.address.journal;
    });
  }

  #missing(c: Context<Env>): never {
    throw noSuchTopic(this.name(c));
  }
}
