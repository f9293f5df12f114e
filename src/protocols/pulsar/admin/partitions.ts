import type { Context } from 'hono';
// A topic's partitions are on several nodes, so a request about the whole topic goes to every node.
import type { Right } from '../../../broker/access/permissions.ts';
import type { Broker } from '../../../broker/broker.ts';
import { ClusterQuery } from '../../../broker/cluster/cluster-query.ts';
import { checkUpgraded } from '../../../broker/cluster/feature-level.ts';
import { TopicName } from '../../../broker/topics/topic-name.ts';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Topics } from '../../../broker/topics/topics.ts';
import type { Env } from '../../../http/context.ts';
import { RefusedError } from '../../../support/errors.ts';
import type { Scope } from './scope.ts';

type Work<Detail, Result> = (topic: Topic, detail: Detail) => Result | Promise<Result>;

/** The kinds of work that nodes of the first feature level answer. */
const FIRST_KINDS = [
  'topic-use',
  'topic-stats',
  'unload',
  'subscriptions',
  'subscribe',
  'seek',
  'unsubscribe',
];

/** The function gives a result for each partition of the topic that the path names, in order, or for the topic itself. */
export function onPartitions<Detail, Result>(
  scope: Scope,
  kind: string,
  work: Work<Detail, Result>,
): (c: Context<Env>, topics: Topics, detail: Detail) => Promise<Result[]> {
  const ask = onTopics(scope, kind, work, (topics, vhost, stream: string) =>
    topics.partitionsHere(new TopicName(vhost, stream)),
  );
  return async (c, topics, detail) => {
    const { vhost, stream } = scope.name(c);
    return ask(vhost, stream, detail, scope.streams(c, topics).length);
  };
}

/** The function checks a right to every persistent topic of the namespace that the path names, and gives a result for each. */
export function onNamespace<Detail, Result>(
  scope: Scope,
  kind: string,
  work: Work<Detail, Result>,
): (c: Context<Env>, right: Right, detail: Detail) => Promise<Result[]> {
  const ask = onTopics(scope, kind, work, (topics, vhost, streams: string[]) =>
    streams.flatMap((stream) => topics.partitionsHere(topics.resolve(new TopicName(vhost, stream)))),
  );
  return async (c, right, detail) => {
    scope.checkRole(c, 'management');
    const session = scope.session(c);
    const names = session.vhost.topics.list().filter(({ isPersistent }) => isPersistent);
    for (const name of names) session.checkTopic(name, right);
    return ask(
      session.vhost.name,
      names.map(({ stream }) => stream),
      detail,
      names.length,
    );
  };
}

/** Each node does the work on the topics that `findHere` gives. The function throws unless there were `count` in all. */
function onTopics<Choice, Detail, Result>(
  { broker }: Scope,
  kind: string,
  work: Work<Detail, Result>,
  findHere: (topics: Topics, vhost: string, choice: Choice) => Topic[],
): (vhost: string, choice: Choice, detail: Detail, count: number) => Promise<Result[]> {
  const onOwn = (
    { vhosts }: Broker,
    [vhost, choice, detail]: [string, Choice, Detail],
  ): Promise<{ place: number; result: Result }[]> => {
    const topics = vhosts.get(vhost)?.topics;
    return Promise.all(
      (topics ? findHere(topics, vhost, choice) : []).map(async (topic) => ({
        place: topic.partition ?? 0,
        result: await work(topic, detail),
      })),
    );
  };
  const ask = new ClusterQuery(kind, onOwn).answerOn(broker);
  return async (vhost, choice, detail, count) => {
    if (!FIRST_KINDS.includes(kind)) checkUpgraded(broker.cluster, 'asked this');
    const done = (await ask([vhost, choice, detail])).flat();
    if (done.length < count)
      throw new RefusedError('unavailable', 'a topic is moving between nodes: try again');
    return done.sort((a, b) => a.place - b.place).map(({ result }) => result);
  };
}
