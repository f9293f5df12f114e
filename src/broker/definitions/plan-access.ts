// Plans virtual hosts, users and permissions.
import type { Job } from '../../support/async/pacer.ts';
import { Pattern } from '../../support/pattern.ts';
import { hashPublicPassword, NO_PASSWORD } from '../access/passwords.ts';
import { expandTopicPattern } from '../access/permissions.ts';
import { GUEST, hasRole, type UserDefinition } from '../access/users.ts';
import { checkPatternsAreReadable, checkProtectable } from '../cluster/feature-level.ts';
import { checkName, checkRoom } from '../limits.ts';
import { faultAt } from './faults.ts';
import { at, changedFields, perKey, type ImportPlan, type PlannedHost, refuseAt } from './plan.ts';
import { givenPasswordOf } from './shapes.ts';

/** An export writes these out for a virtual host that has none. */
const VHOST_DEFAULTS = { description: '', tags: [], defaultQueueType: 'classic', isProtected: false };

export function* planVhosts(plan: ImportPlan): Job {
  const { broker, created } = plan;
  yield* plan.each('vhosts', (entry) => {
    const { name } = entry;
    const host = plan.addHost(name);
    if (host.live === undefined) {
      at(['name'], () => checkName('vhost', name));
      checkRoom('vhosts', broker.vhosts.size + created.vhosts++, 'the broker');
      plan.steps.push(() => broker.addVirtualHost(name));
    }
    const { description = entry.description, tags = entry.tags } = entry.metadata ?? {};
    const defaultQueueType = entry.metadata?.default_queue_type ?? entry.default_queue_type;
    const isProtected = entry.metadata?.protected_from_deletion ?? entry.protected_from_deletion;
    at([], () => checkProtectable(broker.cluster, isProtected));
    const given = Object.entries({ description, tags, defaultQueueType, isProtected }).filter(
      ([, value]) => value !== undefined,
    );
    host.settings = { ...host.settings, ...Object.fromEntries(given) };
    const changed = host.live
      ? changedFields({ ...VHOST_DEFAULTS, ...host.live.settings }, host.settings)
      : [];
    if (changed.length > 0) plan.noteReplaced('vhosts', changed);
  });
}

export function* planUsers(plan: ImportPlan): Job {
  const { users } = plan.broker;
  const liveCount = users.all.length;
  const planned = new Map<string, UserDefinition>();
  yield* plan.each('users', (entry) => {
    const { name } = entry;
    at(['name'], () => checkName('user', name));
    const live = users.get(name);
    if (live === undefined) checkRoom('users', liveCount + plan.created.users++, 'the broker');
    if (live === undefined) plan.newUsers.add(entry);
    if (live === undefined && name === GUEST) {
      plan.warnings.push(
        `user '${GUEST}' is new to this broker: with its usual password, anyone on loopback has its rights`,
      );
    }
    const given = at(['password_hash'], () => givenPasswordOf(entry));
    // An import hashes passwords once they are checked. A quick hash stands in during the check, which applies nothing.
    const password = typeof given === 'string' ? hashPublicPassword(given) : given;
    const user: UserDefinition = {
      name,
      password: password ?? live?.password ?? NO_PASSWORD,
      tags: entry.tags ?? live?.tags ?? [],
      limits: entry.limits ?? live?.limits ?? {},
    };
    planned.set(name, user);
    const changed = changedFields(live ?? {}, user);
    if (changed.length === 0) return;
    if (live !== undefined) plan.noteReplaced('users', changed);
    plan.steps.push(() => users.set(user));
  });
  const lockout = users.findLockout(planned);
  if (lockout === undefined) return;
  plan.faults.push(faultAt(['users'], lockout));
  for (const entry of plan.document.users)
    if (hasRole(users.get(entry.name), 'administrator')) plan.refused.set(entry, lockout);
}

export function* planPermissions(plan: ImportPlan): Job {
  const namesInDocument = new Set(plan.document.users.map(({ name }) => name));
  const checkPattern = perKey((source: string) =>
    checkPatternsAreReadable(plan.broker.cluster, Pattern.check(source)),
  );
  const checkUser = (user: string): void => {
    if (!namesInDocument.has(user) && plan.broker.users.get(user) === undefined)
      refuseAt(['user'], `there is no user '${user}', in the broker or in the definitions`);
  };

  yield* plan.each('permissions', (entry) => {
    const { user, configure, write, read } = entry;
    const host = plan.hostOf(entry);
    checkUser(user);
    const permission = { configure, write, read };
    for (const [right, source] of Object.entries(permission)) at([right], () => checkPattern(source));
    plan.put('permissions', host.live?.permissions.all.get(user), permission, () =>
      host.get().permissions.set(user, permission),
    );
  });

  const liveOnTopics = perKey(
    ({ live }: PlannedHost) =>
      new Map(
        live?.permissions.allOnTopics.map((each) => [JSON.stringify([each.user, each.exchange]), each]),
      ),
  );
  yield* plan.each('topic_permissions', (entry) => {
    const { user, exchange, write, read } = entry;
    const host = plan.hostOf(entry);
    checkUser(user);
    for (const [right, source] of Object.entries({ write, read }))
      at([right], () => checkPattern(expandTopicPattern(source, user, host.name)));
    const live = liveOnTopics(host).get(JSON.stringify([user, exchange]));
    plan.put('topic_permissions', live, { user, exchange, write, read }, () =>
      host.get().permissions.setOnTopic(user, exchange, { write, read }),
    );
  });
}
