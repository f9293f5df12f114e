// What an import has changed, entry by entry, as the same actions that requests to the API would have been.
import { type Action, type Operation, type Fields, passwordChangeOf } from '../events/actions.ts';
import type { Actor } from '../events/events.ts';
import { OPERATOR_POLICY, type Section, SECTIONS } from './document.ts';
import type { ImportPlan } from './plan.ts';

const ACTIONS: Record<Section, Action> = {
  vhosts: 'vhost.set',
  users: 'user.set',
  permissions: 'permission.set',
  topic_permissions: 'topic.permission.set',
  policies: 'policy.set',
  parameters: 'parameter.set',
  global_parameters: 'parameter.set',
  exchanges: 'exchange.declare',
  queues: 'queue.declare',
  bindings: 'binding.add',
  keyway_topics: 'topic.set',
};

/** A file may have millions of entries in these sections. */
const BULK_SECTIONS: readonly Section[] = ['exchanges', 'queues', 'bindings', 'keyway_topics'];

/** Records an applied plan. Its queues and the like are not administration, which they could push out of the trail. */
export function recordPlan(plan: ImportPlan, actor: Actor, includesBulk: boolean): void {
  const { events } = plan.broker;
  for (const section of SECTIONS) {
    const isBulk = BULK_SECTIONS.includes(section);
    if (isBulk && !includesBulk) continue;
    const sectionActor = isBulk ? { ...actor, isAdministering: false } : actor;
    for (const entry of plan.document[section])
      if (!plan.withoutSteps.has(entry)) events.record(sectionActor, operationOf(plan, section, entry));
  }
  for (const { name, settings } of plan.reconfigured) {
    const fields = {
      ...settings,
      name,
      default_queue_type: settings.defaultQueueType,
      protected_from_deletion: settings.isProtected,
    };
    events.record(actor, { action: 'vhost.set', fields });
  }
}

function operationOf(plan: ImportPlan, section: Section, entry: Fields): Operation {
  const action = ACTIONS[section];
  if (section === 'vhosts') return { action, fields: { name: entry.name, new: true } };
  if (section === 'users')
    return { action, fields: { ...entry, ...passwordChangeOf(entry), new: plan.newUsers.has(entry) } };
  if (section === 'global_parameters') return { action, fields: { name: entry.name, component: 'global' } };
  const fields = { ...entry, vhost: plan.hostOf(entry).name };
  if (section === 'parameters' && entry.component === OPERATOR_POLICY)
    return { action: 'operator_policy.set', fields: { ...(entry.value as Fields), ...fields } };
  if (section !== 'bindings') return { action, fields };
  const { source, destination, destination_type: kind } = entry;
  return {
    action,
    fields: { ...fields, source_name: source, destination_name: destination, destination_kind: kind },
  };
}
