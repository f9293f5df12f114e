// Plans what Pulsar topics have besides their streams: partitions, settings and schemas.
import { isDeepStrictEqual } from 'node:util';
import type { Job } from '../../support/async/pacer.ts';
import { hasOwnRetention } from '../arguments/settings.ts';
import { backlogRulesOf } from '../queues/topic-limits.ts';
import type { TopicSettings } from '../topics/settings.ts';
import { TopicName } from '../topics/topic-name.ts';
import type { SectionEntry } from './document.ts';
import { changedFields, type ImportPlan, type PlannedHost, refuseAt } from './plan.ts';

export function* planTopics(plan: ImportPlan): Job {
  const reconfigured = new Set<PlannedHost>();
  yield* plan.each('keyway_topics', (entry) => {
    const host = plan.hostOf(entry);
    const name = new TopicName(host.name, entry.name);
    const { settings } = entry;
    const live = host.live?.topics.allSettings.get(entry.name);
    const isQueue = host.live?.queues.get(entry.name) !== undefined;
    if (settings.partitions !== undefined) {
      const place = ['settings', 'partitions'];
      if (entry.name === '' || name.partition !== undefined || isQueue || plan.queuesOf(host).has(entry.name))
        refuseAt(place, `'${entry.name}' cannot have partitions: it is a namespace, a partition or a queue`);
      if (settings.partitions < (live?.partitions ?? 0))
        refuseAt(place, `topic '${entry.name}' has ${live?.partitions} partitions, and cannot lose any`);
    }
    const hadSchemas = planSchemas(plan, host, name, entry.schemas);
    if (live === undefined && !isQueue && !hadSchemas) plan.created.keyway_topics++;
    if (isDeepStrictEqual({ ...live }, { ...live, ...settings })) return;
    if (live !== undefined || isQueue)
      plan.noteReplaced('keyway_topics', changedFields({ ...live }, settings));
    if (plan.isDryRun && settings.retention !== undefined)
      noteShorterRetention(plan, host, name, settings.retention);
    if (plan.isDryRun) noteBacklogLosses(plan, host, name, settings);
    plan.steps.push(() => host.get().topics.storeSettings(name, settings));
    // A stream that the import makes follows its settings from the start.
    if (isQueue || !plan.queuesOf(host).has(entry.name)) reconfigured.add(host);
  });
  for (const host of reconfigured) plan.steps.push(() => host.get().topics.applySettings());
}

/** The time of each ack is not stored, so the streams that may lose messages are named without a count. */
function noteShorterRetention(
  plan: ImportPlan,
  { live, name: vhost }: PlannedHost,
  name: TopicName,
  { minutes, megabytes }: NonNullable<TopicSettings['retention']>,
): void {
  if (live === undefined) return;
  const { topics } = live;
  const inheritsRetention = (stream: TopicName): boolean =>
    stream.stream === name.stream ||
    (topics.settingsOf(stream).retention === undefined &&
      (stream.whole.stream === name.stream ||
        (name.stream === '' && topics.settingsOf(stream.whole).retention === undefined)));
  for (const stream of topics.list().filter(inheritsRetention)) {
    const queue = topics.streamOf(stream)!;
    const followsRetention = queue.definition.isTopic || stream.stream === name.stream;
    if (!followsRetention || hasOwnRetention(queue.settings)) continue;
    const { unsubscribedMs = Infinity, ackedBytes = Infinity } = topics.ackedLimitsOf(queue) ?? {};
    const isShorter = minutes >= 0 && minutes * 60_000 < unsubscribedMs;
    if (!isShorter && !(megabytes >= 0 && megabytes * 2 ** 20 < ackedBytes)) continue;
    const detail = `wanted by no subscription, and beyond a retention of ${minutes} minutes and ${megabytes} MB: dropped`;
    plan.retentionLosses.push({ vhost, queue: queue.name, cause: 'retention', fate: 'dropped', detail });
  }
}

/** Names the streams whose subscriptions may lose messages to a stricter TTL, quota or expiry. */
function noteBacklogLosses(
  plan: ImportPlan,
  { live, name: vhost }: PlannedHost,
  name: TopicName,
  changes: TopicSettings,
): void {
  if (
    live === undefined ||
    !(changes.messageTtlSeconds || changes.sizeQuota || changes.ageQuota || changes.subscriptionExpiryMinutes)
  )
    return;
  const { topics } = live;
  const changed = (each: TopicName | undefined): TopicSettings =>
    (each?.stream ?? '') === name.stream
      ? { ...topics.settingsOf(each), ...changes }
      : topics.settingsOf(each);
  for (const stream of topics.list()) {
    const inherits = topics.streamOf(stream)!.definition.isTopic === true;
    const [before, after] = [undefined, changed].map((settingsOf) =>
      lossBoundsOf(topics.appliedTo(stream, inherits, settingsOf)),
    );
    const note = (cause: 'message-ttl' | 'max-length-bytes' | 'expires', which: string): void =>
      void plan.retentionLosses.push({
        vhost,
        queue: stream.stream,
        cause,
        fate: 'dropped',
        detail: `${which}: dropped`,
      });
    if (after.ageMs < before.ageMs)
      note('message-ttl', `in a subscription's backlog for over ${after.ageMs / 1000} seconds`);
    if (after.bytes < before.bytes)
      note('max-length-bytes', `beyond a backlog quota of ${after.bytes} bytes`);
    if (after.idleMinutes < before.idleMinutes)
      note('expires', `in a subscription that has no consumer for ${after.idleMinutes} minutes`);
  }
}

function lossBoundsOf(settings: TopicSettings): { ageMs: number; bytes: number; idleMinutes: number } {
  const { ageMs = Infinity, bytes = Infinity } = backlogRulesOf(settings)?.evictsAt ?? {};
  return { ageMs, bytes, idleMinutes: settings.subscriptionExpiryMinutes || Infinity };
}

/** A schema history can only grow, since stored messages name its versions. Returns whether the topic had a history. */
function planSchemas(
  plan: ImportPlan,
  host: PlannedHost,
  name: TopicName,
  schemas: SectionEntry<'keyway_topics'>['schemas'],
): boolean {
  if (schemas.length > 0 && (name.stream === '' || name.partition !== undefined))
    refuseAt(['schemas'], 'schemas belong to a whole topic, not to a namespace or a partition');
  const history = host.live?.topics.schemas.historyOf(name) ?? [];
  schemas.forEach((schema, version) => {
    const live = history.at(version);
    if (live === undefined)
      plan.steps.push(() => host.get().topics.schemas.restore(name, { ...schema, version }));
    else if (live.type !== schema.type || live.data !== schema.data)
      refuseAt(['schemas', version], `topic '${name.stream}' has another schema as its version ${version}`);
  });
  return history.length > 0;
}
