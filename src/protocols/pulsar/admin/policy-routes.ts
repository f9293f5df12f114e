import { type Context, Hono } from 'hono';
import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import { checkRoom } from '../../../broker/limits.ts';
import { ownRateOf } from '../../../broker/queues/topic-limits.ts';
import type { TopicSettings } from '../../../broker/topics/settings.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import type { Env } from '../../../http/context.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { checked, done, jsonBodyOf } from './bodies.ts';
import { flagOf } from './parameters.ts';
import { DISPATCH_RATE, type Level, type Policy, POLICY_TABLE, routesAt, valueOf } from './policy-table.ts';
import type { Scope } from './scope.ts';

/** Gets, sets and removes each policy, under a namespace's path or a topic's. */
export function policyRoutes(scope: Scope, level: Level): Hono<Env> {
  const read = (c: Context<Env>, row: Policy): unknown => {
    const topics = scope.observe(c);
    if (level === 'topic') scope.streams(c, topics);
    const name = level === 'topic' ? scope.name(c) : undefined;
    if (name && flagOf(c, 'applied')) return valueOf(row, appliedSettings(scope, c, topics)) ?? row.byDefault;
    // A topic with no strategy of its own has no value, though a namespace then has `UNDEFINED`.
    return (
      valueOf(row, topics.settingsOf(name)) ?? (name && row.key === 'compatibility' ? undefined : row.unset)
    );
  };
  const checkRights = (c: Context<Env>): void => {
    if (level === 'topic') return void scope.manage(c, 'configure');
    // A namespace's settings reach topics that the user may have no right to, so they take the tag that policies do.
    scope.checkRole(c, 'policymaker');
    if (!scope.isYetToBeMade(c)) scope.session(c);
  };
  const configure = (c: Context<Env>, changes: TopicSettings): Response => {
    checkEveryNodeFollows(scope, changes);
    if (level === 'topic') scope.streams(c, scope.manage(c, 'configure'));
    else if (c.req.method !== 'DELETE') scope.makeOnFirstUse(c);
    scope.session(c).vhost.topics.configure(level === 'topic' ? scope.name(c) : undefined, changes);
    return done(c);
  };
  const routes = new Hono<Env>();
  for (const { method, path, policies } of routesAt(level)) {
    const [first] = policies;
    routes
      .get(first.quotaType ? `/${path}Map` : `/${path}`, (c) => {
        const value = first.quotaType
          ? Object.fromEntries(policies.map((row) => [row.quotaType!, read(c, row)]))
          : read(c, first);
        // Admin clients expect an empty answer for a policy that has no value.
        return value === undefined ? done(c) : c.json(value);
      })
      .on(method, `/${path}`, async (c) => {
        checkRights(c);
        const row = chosenFrom(c, policies);
        const value =
          level === 'topic' && row.isInQuery ? queryValueOf(c, path, row) : await jsonBodyOf(c, row.body);
        return configure(c, { [row.key]: value });
      })
      .delete(`/${path}`, (c) => {
        checkRights(c);
        return configure(c, { [chosenFrom(c, policies).key]: undefined });
      });
  }
  return routes;
}

/** The dispatch rate of one subscription, which need not exist yet. Add these after any route that `:subscription` would hide. */
export function subscriptionRateRoutes(scope: Scope): Hono<Env> {
  const configure = (c: Context<Env>, topics: Topics, rate: TopicSettings['dispatchRate']): Response => {
    const [name, subscription] = [scope.name(c), c.req.param('subscription')!];
    scope.streams(c, topics);
    const rates =
      topics.settingsOf(name).ownDispatchRates?.filter((each) => each.subscription !== subscription) ?? [];
    if (rate !== undefined) {
      checkUpgraded(scope.broker.cluster, 'given a dispatch rate');
      checkRoom('subscriptions', rates.length, name.toString());
      rates.push({ subscription, rate });
    }
    topics.configure(name, { ownDispatchRates: rates.length > 0 ? rates : undefined });
    return done(c);
  };
  return new Hono<Env>()
    .get('/:subscription/dispatchRate', (c) => {
      const [topics, isApplied] = [scope.observe(c), flagOf(c, 'applied')];
      scope.streams(c, topics);
      const settings = isApplied ? appliedSettings(scope, c, topics) : topics.settingsOf(scope.name(c));
      const rate =
        ownRateOf(settings, c.req.param('subscription')) ??
        (isApplied ? settings.subscriptionDispatchRate : undefined);
      if (rate !== undefined) return c.json(DISPATCH_RATE.describe(rate));
      return isApplied ? c.json(DISPATCH_RATE.byDefault) : done(c);
    })
    .post('/:subscription/dispatchRate', async (c) =>
      configure(c, scope.manage(c, 'configure'), await jsonBodyOf(c, DISPATCH_RATE.body)),
    )
    .delete('/:subscription/dispatchRate', (c) => configure(c, scope.manage(c, 'configure'), undefined));
}

/** A node that has not been upgraded would ignore the newer policies. */
export function checkEveryNodeFollows({ broker }: Scope, changes: TopicSettings): void {
  const newer = POLICY_TABLE.find(({ key, isFirstLevel }) => !isFirstLevel && changes[key] !== undefined);
  if (newer !== undefined) checkUpgraded(broker.cluster, `given the policy ${newer.field[0]}`);
}

/** What the topic's streams really follow, which for a stream that AMQP declared is less than the namespace has. */
function appliedSettings(scope: Scope, c: Context<Env>, topics: Topics): TopicSettings {
  const name = scope.name(c);
  const [stream] = scope.streams(c, topics);
  const acked = topics.ackedLimitsOf(stream);
  const inUnits = (unit: number, amount = Infinity): number => (amount === Infinity ? -1 : amount / unit);
  const retention = {
    minutes: inUnits(60_000, acked?.afterAckMs),
    megabytes: inUnits(2 ** 20, acked?.ackedBytes),
  };
  return { ...topics.appliedTo(name, stream.definition.isTopic === true), retention };
}

function chosenFrom(c: Context<Env>, policies: readonly Policy[]): Policy {
  const type = c.req.query('backlogQuotaType') || policies[0].quotaType;
  const chosen = policies.find(({ quotaType }) => quotaType === type);
  if (chosen === undefined) throw preconditionFailed(`there is no backlogQuotaType '${type}' here`);
  return chosen;
}

/** Pulsar removes the policy if the parameter is missing, even when the value was sent in the body by mistake. */
function queryValueOf(c: Context<Env>, name: string, { body }: Policy): unknown {
  const text = c.req.query(name);
  if (!text) throw preconditionFailed(`the parameter '${name}' is missing`);
  return checked(body, Number(text), `the parameter '${name}'`);
}
