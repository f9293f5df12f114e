// A dry run for each action that destroys something. Each takes the rights of its action.
import { z } from '@hono/zod-openapi';
import type { Context, MiddlewareHandler } from 'hono';
import { checkUpgraded } from '../../broker/cluster/feature-level.ts';
import { parameterKey } from '../../broker/policies/federation.ts';
import { findSuperStream } from '../../broker/super-streams.ts';
import {
  CLIENTS,
  LINKS,
  previewClosing,
  previewLinkDeletion,
  previewLossOfAccess,
  previewVhostDeletion,
} from '../../insight/dry-runs/access.ts';
import { type DryRun, type Effect, EFFECT_KINDS, naming } from '../../insight/dry-runs/effect.ts';
import {
  previewDrop,
  previewPurge,
  previewReplay,
  previewSeek,
  previewUnsubscribe,
} from '../../insight/dry-runs/messages.ts';
import { CONTENTS, previewContract, previewDeletion } from '../../insight/dry-runs/topology.ts';
import { describeError } from '../../support/errors.ts';
import { checkRole } from '../authentication.ts';
import type { Env, HttpContext } from '../context.ts';
import { found, HttpError, notFound } from '../errors.ts';
import { onHeldNode, onQueueNode } from '../owners.ts';
import { administrator, policymaker } from '../rabbitmq/api.ts';
import { ownerFilter } from '../rabbitmq/connections.ts';
import { ownNameOf } from '../rabbitmq/exchanges.ts';
import { managed } from '../vhost-scope.ts';
import { component, defineRoute, json, type KeywayApi } from './api.ts';
import { HeldFilterQuery } from './held.ts';
import { Position, positionOf, streamOf } from './subscriptions.ts';

const Report = component('DryRun', {
  effects: z.array(
    z.object({
      kind: z.enum(EFFECT_KINDS),
      count: z.int().optional().describe('Never 0. Absent if it cannot be counted, as when a node is down'),
      names: z.array(z.string()).describe('The first 20'),
    }),
  ),
  bound: z
    .number()
    .optional()
    .describe("Keeps the action to what was counted: a purge's `before`, a seek's `position`, or `until`"),
});

export type DryRunJson = z.infer<typeof Report>;

const SeekQuery = z.object({
  position: z.preprocess((text) => (/^\d+$/.test(String(text)) ? Number(text) : text), Position),
});

const PurgeQuery = z.object({ before: z.coerce.number().int().min(0).optional() });
const ContractQuery = z.object({ patterns: z.string().describe('One on each line') });

type PathParameters = Readonly<Record<string, string>>;

export function addDryRunRoutes(api: KeywayApi, { broker }: HttpContext): void {
  for (const query of [CONTENTS, CLIENTS, LINKS]) query.answerOn(broker);
  const upgraded: MiddlewareHandler<Env> = (_c, next) => {
    try {
      checkUpgraded(broker.cluster, 'asked for a dry run');
    } catch (error) {
      throw new HttpError(503, 'not_upgraded', describeError(error));
    }
    return next();
  };
  const add = (
    path: string,
    middleware: MiddlewareHandler<Env>[],
    preview: (c: Context<Env>, parameters: PathParameters) => Promise<DryRun | Effect[]> | DryRun,
    query?: z.ZodObject,
  ): void => {
    const route = defineRoute({
      method: 'get',
      path: `/dry-runs/${path}`,
      summary: `Say what ${path.split('/')[0]} would do, and change nothing`,
      middleware: [upgraded, ...middleware],
      request: { query },
      responses: { 200: json('Only the effects that it would have', Report) },
    });
    api.openapi(route, async (c) => {
      const result = await preview(c, c.req.param());
      return c.json(Array.isArray(result) ? { effects: result } : result, 200);
    });
  };

  add('queue.delete/{vhost}/{name}', [], (c, { name }) => {
    const session = managed.session(c);
    return previewDeletion(broker, session.vhost, { queues: [session.queue(name, 'configure')] });
  });
  add('exchange.delete/{vhost}/{name}', [], (c, { name }) => {
    const session = managed.session(c);
    session.checkCanDeleteExchange(ownNameOf(name));
    return previewDeletion(broker, session.vhost, { exchanges: [session.exchange(name, 'configure')] });
  });
  add('super-stream.delete/{vhost}/{name}', [], async (c, { name }) => {
    const session = managed.session(c);
    const { queues, exchange } = findSuperStream(session, name);
    const deletion = { queues, exchanges: exchange ? [exchange] : [] };
    return [...naming('queues', queues), ...(await previewDeletion(broker, session.vhost, deletion))];
  });
  add(
    'contract.set/{vhost}/{name}',
    [policymaker],
    (c, { name }) =>
      previewContract(broker, managed.session(c), name, queryOf(c, ContractQuery).patterns.split('\n')),
    ContractQuery,
  );
  // All the bindings between two ends have the same effects, so the path has no key.
  add('binding.remove/{vhost}/{source}/{kind}/{destination}', [], (c, ends) => {
    const session = managed.session(c);
    const binding = [...session.exchange(ends.source, 'read').outgoing].find(
      ({ target }) => target.kind === ends.kind && target.name === ends.destination,
    );
    const { target } = found(binding);
    if (target.kind === 'queue') session.queue(target.name, 'write');
    else session.exchange(target.name, 'write');
    return previewDeletion(broker, session.vhost, { bindings: [binding!] });
  });

  add(
    'queue.purge/{vhost}/{name}',
    [onQueueNode],
    (c, { name }) => previewPurge(managed.session(c).queue(name, 'read'), queryOf(c, PurgeQuery).before),
    PurgeQuery,
  );
  add(
    'subscription.seek/{vhost}/{name}/{subscription}',
    [onQueueNode],
    (c, { subscription }) =>
      previewSeek(streamOf(c), subscription, positionOf(queryOf(c, SeekQuery).position, broker.clock)),
    SeekQuery,
  );
  add('subscription.delete/{vhost}/{name}/{subscription}', [onQueueNode], (c, { subscription }) =>
    previewUnsubscribe(streamOf(c), subscription),
  );
  add(
    'held.drop/{vhost}',
    [onHeldNode],
    (c) => previewDrop(managed.session(c), queryOf(c, HeldFilterQuery)),
    HeldFilterQuery,
  );
  add(
    'held.replay/{vhost}',
    [onHeldNode],
    (c) => previewReplay(managed.session(c), queryOf(c, HeldFilterQuery), broker.clock.now()),
    HeldFilterQuery,
  );

  add('connection.close/{name}', [], async (c, { name }) => {
    const effects = await previewClosing(broker, { name, user: ownerFilter(c, 'administrator') });
    if (effects.length > 0) return effects;
    if ((await previewClosing(broker, { name })).length > 0) checkRole(c, 'administrator');
    throw notFound();
  });
  add('user.delete/{user}', [administrator], (_c, { user }) =>
    previewLossOfAccess(broker, found(broker.users.get(user)).name),
  );
  add('permission.clear/{vhost}/{user}', [administrator], (c, { user }) =>
    previewLossOfAccess(broker, found(broker.users.get(user)).name, managed.vhost(c).name),
  );
  add('vhost.delete/{vhost}', [administrator], (c) => previewVhostDeletion(broker, managed.vhost(c)));
  add('parameter.clear/{component}/{vhost}/{name}', [policymaker], (c, given) => {
    const vhost = managed.vhost(c);
    const parameter = found(vhost.parameters.get(parameterKey(given.component, given.name)));
    return previewLinkDeletion(broker, vhost, parameter);
  });
}

function queryOf<Query>(c: Context<Env>, shape: z.ZodType<Query>): Query {
  return shape.parse(c.req.query());
}
