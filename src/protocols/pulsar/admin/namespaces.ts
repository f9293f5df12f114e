import { type Context, Hono } from 'hono';
import { z } from 'zod';
import type { TopicName } from '../../../broker/topics/topic-name.ts';
import type { TopicSettings } from '../../../broker/topics/topics.ts';
import type { Env } from '../../../http/context.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { answerSetting, jsonBodyOf, describeRetention, done, RETENTION } from './bodies.ts';
import { CLUSTER } from './cluster.ts';
import { THRESHOLD } from './compaction.ts';
import { flagOf } from './parameters.ts';
import { POLICIES, STRATEGY } from './policies.ts';
import type { Scope } from './scope.ts';

const LIST_MODES = ['PERSISTENT', 'NON_PERSISTENT', 'ALL'];

export function namespaceRoutes(scope: Scope): Hono<Env> {
  const { broker } = scope;
  const settings = (c: Context<Env>): TopicSettings => scope.observe(c).settingsOf(undefined);
  /** A namespace's settings reach topics that the user may have no right to, so they take the tag that policies do. */
  const configure = (c: Context<Env>, changes: TopicSettings): Response => {
    scope.checkRole(c, 'policymaker');
    if (c.req.method !== 'DELETE') scope.makeOnFirstUse(c);
    scope.session(c).vhost.topics.configure(undefined, changes);
    return done(c);
  };
  return new Hono<Env>()
    .put('/', async (c) => {
      scope.checkRole(c, 'administrator');
      const policies = await jsonBodyOf(c, POLICIES.nullish());
      if (!scope.isYetToBeMade(c)) throw new RefusedError('in-use', 'Namespace already exists');
      const { topics } = broker.addVirtualHost(scope.vhostName(c), c.var.principal.user);
      if (policies) topics.configure(undefined, policies);
      return done(c);
    })
    .delete('/', (c) => {
      scope.checkRole(c, 'administrator');
      const vhost = broker.vhosts.get(scope.vhostName(c)) ?? scope.session(c).vhost;
      if (vhost.queues.size > 0 && !flagOf(c, 'force'))
        throw new RefusedError('in-use', 'Cannot delete non empty namespace: it has topics or queues');
      broker.removeVirtualHost(vhost);
      return done(c);
    })
    .get('/', (c) => {
      const own = settings(c);
      return c.json({
        replication_clusters: [CLUSTER],
        retention_policies: describeRetention(own),
        deduplicationEnabled: own.deduplication,
        compaction_threshold: own.compactionThreshold,
        schema_compatibility_strategy: own.compatibility,
      });
    })
    .get('/topics', (c) => {
      const mode = c.req.query('mode') ?? 'PERSISTENT';
      if (!LIST_MODES.includes(mode))
        throw preconditionFailed(`the parameter 'mode' must be one of ${LIST_MODES.join(', ')}`);
      const names = scope.session(c).vhost.topics.list();
      const wanted = names.filter((name) => mode !== (name.isPersistent ? 'NON_PERSISTENT' : 'PERSISTENT'));
      return c.json(wanted.map(String));
    })
    .get('/retention', (c) => answerSetting(c, describeRetention(settings(c))))
    .post('/retention', async (c) => configure(c, { retention: await jsonBodyOf(c, RETENTION) }))
    .delete('/retention', (c) => configure(c, { retention: undefined }))
    .get('/deduplication', (c) => answerSetting(c, settings(c).deduplication ?? null))
    .post('/deduplication', async (c) => configure(c, { deduplication: await jsonBodyOf(c, z.boolean()) }))
    .delete('/deduplication', (c) => configure(c, { deduplication: undefined }))
    .get('/compactionThreshold', (c) => answerSetting(c, settings(c).compactionThreshold ?? null))
    .put('/compactionThreshold', async (c) =>
      configure(c, { compactionThreshold: await jsonBodyOf(c, THRESHOLD) }),
    )
    .delete('/compactionThreshold', (c) => configure(c, { compactionThreshold: undefined }))
    .get('/schemaCompatibilityStrategy', (c) => c.json(settings(c).compatibility ?? 'UNDEFINED'))
    .put('/schemaCompatibilityStrategy', async (c) =>
      configure(c, { compatibility: await jsonBodyOf(c, STRATEGY) }),
    );
}

/** A namespace's persistent topics, or its non-persistent topics. */
export function domainRoutes(scope: Scope): Hono<Env> {
  const answer = (c: Context<Env>, names: TopicName[]): Response =>
    c.json(
      names.filter((name) => name.isPersistent === (c.req.param('domain') === 'persistent')).map(String),
    );
  return new Hono<Env>()
    .get('/', (c) => answer(c, scope.observe(c).list()))
    .get('/partitioned', (c) => answer(c, scope.observe(c).listPartitioned()));
}
