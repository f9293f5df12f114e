import type { Context } from 'hono';
import type { Broker } from '../../broker/broker.ts';
import type { Topic } from '../../broker/topics/topic.ts';
import type { Topics } from '../../broker/topics/topics.ts';
import { TopicName, vhostOfNamespace } from '../../broker/topics/topic-name.ts';
import type { VirtualHost } from '../../broker/virtual-host.ts';
import { RefusedError } from '../../support/errors.ts';

export const TOPIC_PATH = ':domain{persistent|non-persistent}/:tenant/:namespace/:topic';

/** Finds what a request's path names. */
export class Scope {
  readonly broker: Broker;

  constructor(broker: Broker) {
    this.broker = broker;
  }

  /** A namespace is made on first use. */
  vhost(c: Context): VirtualHost {
    const name = vhostOfNamespace(namespaceIn(c));
    return this.broker.vhosts.get(name) ?? this.broker.addVirtualHost(name, 'guest');
  }

  existingVhost(c: Context): VirtualHost {
    const vhost = this.broker.vhosts.get(vhostOfNamespace(namespaceIn(c)));
    if (vhost === undefined) throw new RefusedError('not-found', `there is no namespace ${namespaceIn(c)}`);
    return vhost;
  }

  topics(c: Context): Topics {
    return this.vhost(c).topics;
  }

  name(c: Context): TopicName {
    const {
      domain = 'persistent',
      tenant,
      namespace,
      topic,
    } = c.req.param() as Partial<Record<string, string>>;
    return TopicName.parse(`${domain}://${tenant}/${namespace}/${topic}`);
  }

  topic(c: Context): Topic {
    return this.topics(c).find(this.name(c)) ?? this.#missing(c);
  }

  /** A topic's partitions, or itself. */
  parts(c: Context): Topic[] {
    const parts = this.topics(c).partsOf(this.name(c));
    return parts.length > 0 ? parts : this.#missing(c);
  }

  /** The answer to a change, once that is durable. */
  async done(c: Context): Promise<Response> {
    await this.broker.synced();
    return c.body(null, 204);
  }

  #missing(c: Context): never {
    throw new RefusedError('not-found', `there is no topic ${this.name(c).toString()}`);
  }
}

function namespaceIn(c: Context): string {
  return `${c.req.param('tenant')}/${c.req.param('namespace')}`;
}
