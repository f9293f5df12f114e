import { type Context, Hono } from 'hono';
import type { Topics } from '../../broker/topics/topics.ts';
import { TopicName, vhostOfNamespace } from '../../broker/topics/topic-name.ts';
import { describeError } from '../../support/errors.ts';
import type { Env, HttpContext } from '../context.ts';

const NAMESPACE = '/admin/v2/namespaces/:tenant/:namespace';
const TOPIC = '/admin/v2/:domain{persistent|non-persistent}/:tenant/:namespace/:topic';

/** Pulsar's admin routes for what its binary protocol cannot do. */
export function pulsarRoutes({ broker }: HttpContext): Hono<Env> {
  const topicsOf = (c: Context): Topics => {
    const name = vhostOfNamespace(`${c.req.param('tenant')}/${c.req.param('namespace')}`);
    return (broker.vhosts.get(name) ?? broker.addVirtualHost(name)).topics;
  };
  const nameOf = (c: Context): TopicName => {
    const { domain, tenant, namespace, topic } = c.req.param();
    return TopicName.parse(`${domain}://${tenant}/${namespace}/${topic}`);
  };
  const done = async (c: Context): Promise<Response> => {
    await broker.synced();
    return c.body(null, 204);
  };
  return new Hono<Env>()
    .onError((error, c) => c.json({ reason: describeError(error) }, 412))
    .post(`${NAMESPACE}/deduplication`, async (c) => {
      topicsOf(c).configure(undefined, { deduplication: (await c.req.json()) === true });
      return done(c);
    })
    .get(`${TOPIC}/partitions`, (c) => c.json({ partitions: topicsOf(c).partitionsOf(nameOf(c)) }))
    .on(['PUT', 'POST'], `${TOPIC}/partitions`, async (c) => {
      await topicsOf(c).setPartitions(nameOf(c), Number(await c.req.text()));
      return done(c);
    })
    .delete(`${TOPIC}/partitions`, (c) => {
      topicsOf(c).delete(nameOf(c));
      return done(c);
    });
}
