import { readFile } from 'node:fs/promises';
import { counted } from '../../../../support/counted.ts';
import { UsageError } from '../../../../support/errors.ts';
import type { Context } from '../../client/command.ts';
import type { Output } from '../../client/output.ts';
import { withProgress } from '../../client/progress.ts';
import { checkConfirmed, type MigrationOptions, originEndpointOf } from '../options.ts';
import { PulsarAdmin } from './admin.ts';
import { type Brokers, howToBeginAgain } from './ledger.ts';
import { copyNamespace, finishNamespace, type Progress } from './namespace.ts';
import { makePlan, type NamespacePlan, readTopicStates } from './plan.ts';
import { digestOf, summaryOf, type TopicState } from './topic-state.ts';

export async function migrateFromPulsar(context: Context<MigrationOptions>): Promise<string | void> {
  const { api, out, options } = context;
  const brokers = { origin: await originOf(context), keyway: new PulsarAdmin(api.endpoint), api };
  const { base } = brokers.origin;
  if (base === brokers.keyway.base) throw new UsageError('--from names this broker');
  const { plans, finished } = await makePlan(brokers, options.namespace);
  for (const name of finished)
    out.warn(
      `${name} has been moved, and what Pulsar has taken since is not copied. ${howToBeginAgain(name)}`,
    );
  if (plans.length === 0) return `The migration from ${base} has finished.`;
  showPlan(out, base, plans);
  if (options.dryRun) return out.say('Nothing was changed.');
  const copying = plans.filter(({ stage }) => stage === 'copying');
  const mustBeIdle = options.finish && !options.force;
  if (plans.some(({ conflicts }) => conflicts.length > 0))
    throw new Error(
      'Keyway has some of these topics, with messages of its own: delete them on either broker',
    );
  if (mustBeIdle) for (const { topics } of copying) checkIdle(out, base, topics);
  for (const plan of plans) if (plan.stage === 'placed') checkCanResume(plan, options);
  await checkConfirmed(options);

  out.say(`Copied ${counted(await copyAll(context, brokers, copying), 'message')}.`);
  if (!options.finish)
    return "Keep clients on Pulsar, and run this again to copy what is new. To switch: stop the clients, run this with --finish, and start them with Keyway's address.";
  if (mustBeIdle) for (const plan of copying) await checkUnchanged(brokers, plan);
  for (const plan of plans) await finishNamespace(brokers, plan);
  return "The migration has finished. Start the clients with Keyway's address.";
}

async function originOf({ api, options }: Context<MigrationOptions>): Promise<PulsarAdmin> {
  const { from, fromTokenFile, serviceUrl } = options;
  const token = fromTokenFile && (await readFile(fromTokenFile, 'utf8')).trim();
  if (token !== undefined && !/^[!-~]+$/.test(token))
    throw new UsageError('--from-token-file must hold a token and nothing else, in UTF-8');
  if (serviceUrl !== undefined && !(URL.canParse(serviceUrl) && /^pulsar(\+ssl)?:\/\/[^/]/.test(serviceUrl)))
    throw new UsageError('--service-url must be as in pulsar://HOST:6650 or pulsar+ssl://HOST:6651');
  const endpoint = originEndpointOf(from, token, api.endpoint.timeoutSeconds);
  return new PulsarAdmin(endpoint, serviceUrl === undefined ? undefined : new URL(serviceUrl));
}

/** Resolves with the number of messages copied. A topic that fails holds up no other. */
async function copyAll(
  { out, options }: Context<MigrationOptions>,
  brokers: Brokers,
  plans: readonly NamespacePlan[],
): Promise<number> {
  const total = plans.reduce((sum, { topics }) => sum + topics.size, 0);
  const { messages, failures } = await withProgress(
    out,
    { label: 'Copying topics', total },
    async (setDone) => {
      let done = 0;
      const progress: Progress = { messages: 0, failures: [], topicDone: () => setDone(++done) };
      for (const plan of plans) await copyNamespace(brokers, plan, options.finish === true, progress);
      return progress;
    },
  );
  for (const failure of failures) out.warn(failure);
  if (failures.length === 0) return messages;
  throw new Error(
    `${counted(failures.length, 'topic')} could not be moved. A new run goes on from where this stopped`,
  );
}

/** Whatever a remaining client published or acked after the migration would stay at the origin. */
function checkIdle(out: Output, base: string, topics: ReadonlyMap<string, TopicState>): void {
  const lines = [...topics].flatMap(([topic, { activity }]) =>
    activity.map((each) => `${topic} still has ${each}`),
  );
  for (const line of lines) out.warn(line);
  if (lines.length > 0) throw new Error(`${base} is still in use: stop its clients, or pass --force`);
}

/** After an interrupted `--finish` nothing more is copied, though clients may have gone back to the origin. */
function checkCanResume({ name, topics, digest }: NamespacePlan, { finish, force }: MigrationOptions): void {
  if (!force && digest !== digestOf(topics))
    throw new Error(
      `${name} has changed on Pulsar since its last copy, and --force would finish without the changes. ${howToBeginAgain(name)}`,
    );
  if (!finish) throw new Error(`${name} has had its last copy: run this with --finish`);
}

/** A client may have come back, and even left again, while the topics were being copied. */
async function checkUnchanged({ origin }: Brokers, { name, topics }: NamespacePlan): Promise<void> {
  for (const [topic, state] of await readTopicStates(origin, name)) {
    if (summaryOf(state) !== summaryOf(topics.get(topic)))
      throw new Error(
        `${topic} changed while it was being moved: stop its clients and run this again, or pass --force`,
      );
  }
}

function showPlan(out: Output, base: string, plans: readonly NamespacePlan[]): void {
  const namespaces = plans.map(({ name, topics, policies, notes, conflicts }) => ({
    name,
    topics: topics.size,
    bytes: [...topics.values()].reduce((sum, { bytes }) => sum + bytes, 0),
    subscriptions: [...topics.values()].reduce((sum, { subscriptions }) => sum + subscriptions.length, 0),
    policies: policies.changes.map(({ description }) => description),
    leftBehind: policies.leftBehind,
    notes,
    conflicts,
  }));
  if (out.style.isJson) return out.json({ from: base, namespaces });
  out.line(`From Pulsar at ${base}:`);
  for (const { name, topics, bytes, subscriptions, policies, leftBehind, notes, conflicts } of namespaces) {
    out.line(
      `  ${name}: ${counted(topics, 'topic')} with ${counted(bytes, 'byte')}, ${counted(subscriptions, 'subscription')}`,
    );
    for (const policy of policies) out.line(`    set at --finish: ${policy}`);
    for (const note of notes) out.line(`    note: ${note}`);
    for (const each of leftBehind) out.line(`    left behind: ${each}`);
    for (const topic of conflicts) out.line(`    in the way: Keyway's own ${topic}, which has messages`);
  }
}
