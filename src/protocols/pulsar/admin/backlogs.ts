// The routes that measure a subscription's backlog, or take messages out of it. Its consumers stay attached.
import { type Context, Hono } from 'hono';
import type { Topic } from '../../../broker/topics/topic.ts';
import type { Env } from '../../../http/context.ts';
import { outsideEdit } from '../../../http/edits.ts';
import type { Cursor } from '../../../storage/log/cursor.ts';
import { wallTime } from '../../../support/clock.ts';
import type { OpenEndedSet } from '../../../support/collections/open-ended-set.ts';
import { preconditionFailed } from '../../../support/errors.ts';
import { PulsarMessage } from '../format/pulsar-message.ts';
import { browseEntries } from '../topics/entries.ts';
import { apartLedgerOf, positionAtPublishTime } from '../topics/positions.ts';
import { done, jsonBodyOf } from './bodies.ts';
import { type GivenMessageId, isExcluded, MESSAGE_ID, offsetOf } from './message-ids.ts';
import { parameterOf, subscriptionIn, WHOLE_NUMBER } from './parameters.ts';
import { onNamespace, onPartitions } from './partitions.ts';
import type { Scope } from './scope.ts';

/** As in Pulsar, an analysis that reaches so many entries says that it was aborted, and the client may go on from there. */
const MOST_ANALYZED_ENTRIES = 10_000;

/** With no name, every durable subscription. */
type Chosen = string | undefined;

export function backlogRoutes(scope: Scope): Hono<Env> {
  const onTopicNode = scope.onTopicNode();
  const nameOf = (c: Context<Env>): Chosen => subscriptionIn(c.req.param());
  const clear = onPartitions(scope, 'clear-backlog', clearBacklog);
  const expire = onPartitions(scope, 'expire', async (topic, [name, time]: [Chosen, number]) => {
    const { offset } = await positionAtPublishTime(topic.queue.log, time);
    return change(topic, name, (cursor) => topic.queue.stream.evict(cursor, offset, 'expired'));
  });
  const expireByAge = async (c: Context<Env>): Promise<boolean[]> => {
    const topics = scope.manage(c, 'read');
    const time = wallTime(scope.broker.clock) - 1000 * parameterOf(c, 'seconds', WHOLE_NUMBER);
    return expire(c, topics, [nameOf(c), time]);
  };
  return (
    new Hono<Env>()
      .post('/subscription/:subscription/skip_all', outsideEdit, async (c) =>
        scope.doneIfSubscribed(c, await clear(c, scope.manage(c, 'read'), nameOf(c))),
      )
      // A query to all nodes may run twice, which would skip twice as many messages.
      .post('/subscription/:subscription/skip/:count', onTopicNode, async (c) => {
        const topic = scope.partition(c, scope.manage(c, 'read'), 'Skip messages');
        const { log, stream } = topic.queue;
        const offset = offsetAfter(
          scope.cursor(c, topic).unacked,
          parameterOf(c, 'count', WHOLE_NUMBER),
          log.end,
        );
        await change(topic, nameOf(c), (cursor) => stream.skipBelow(cursor, offset));
        return done(c);
      })
      .post('/subscription/:subscription/expireMessages/:seconds', outsideEdit, async (c) =>
        scope.doneIfSubscribed(c, await expireByAge(c)),
      )
      .post('/all_subscription/expireMessages/:seconds', outsideEdit, async (c) => {
        await expireByAge(c);
        return done(c);
      })
      .post('/subscription/:subscription/expireMessages', onTopicNode, async (c) => {
        const [topics, id] = [scope.manage(c, 'read'), await jsonBodyOf(c, MESSAGE_ID)];
        const topic = scope.partition(c, topics, 'Expire message at position');
        const { log, stream } = topic.queue;
        checkIsOf(topic, id);
        const offset = await offsetOf(log, id, !isExcluded(id));
        const wasFound = await change(topic, nameOf(c), (cursor) => stream.evict(cursor, offset, 'expired'));
        return scope.doneIfSubscribed(c, [wasFound]);
      })
      .post('/subscription/:subscription/analyzeBacklog', onTopicNode, async (c) => {
        const [topics, id] = [scope.manage(c, 'read'), await jsonBodyOf(c, MESSAGE_ID.nullish())];
        const topic = scope.partition(c, topics, 'Analyze backlog');
        const from = id ? await offsetOf(topic.queue.log, id, isExcluded(id)) : 0;
        return c.json(await analyze(topic, scope.cursor(c, topic), from));
      })
  );
}

/** These take the right to read every topic of the namespace. */
export function namespaceBacklogRoutes(scope: Scope): Hono<Env> {
  const clear = onNamespace(scope, 'clear-namespace-backlog', clearBacklog);
  const unsubscribe = onNamespace(scope, 'unsubscribe-namespace', async ({ queue }, name: string) => {
    if (queue.stream.find(name) !== undefined) await queue.unsubscribe(name);
  });
  const findUse = onNamespace(scope, 'namespace-subscription-use', ({ queue: { stream } }, name: string) => {
    const cursor = stream.find(name);
    return Boolean(cursor && stream.subscriptions.get(cursor)?.consumers.size);
  });
  const clearChosen = async (c: Context<Env>): Promise<Response> => {
    await clear(c, 'read', subscriptionIn(c.req.param()));
    return done(c);
  };
  return new Hono<Env>()
    .post('/clearBacklog', outsideEdit, clearChosen)
    .post('/clearBacklog/:subscription', outsideEdit, clearChosen)
    .post('/unsubscribe/:subscription', outsideEdit, async (c) => {
      const name = subscriptionIn(c.req.param())!;
      if ((await findUse(c, 'read', name)).includes(true))
        throw preconditionFailed('Subscription has active connected consumers');
      await unsubscribe(c, 'read', name);
      return done(c);
    });
}

/** Resolves, once the change is durable, with whether the topic has any such subscription. */
async function change(topic: Topic, name: Chosen, act: (cursor: Cursor) => void): Promise<boolean> {
  const { queue } = topic;
  queue.checkStillThere();
  const cursors = name === undefined ? queue.log.namedCursors : [queue.stream.find(name) ?? []].flat();
  for (const cursor of cursors) act(cursor);
  topic.announceEnd();
  await queue.log.store.synced();
  return cursors.length > 0;
}

function clearBacklog(topic: Topic, name: Chosen): Promise<boolean> {
  const { log, stream } = topic.queue;
  return change(topic, name, (cursor) => stream.skipBelow(cursor, log.end));
}

/** The lowest offset that has `count` of the members below it, or else `end`. */
function offsetAfter(members: OpenEndedSet, count: number, end: number): number {
  let offset = 0;
  while (count > 0 && offset < end) {
    const from = members.next(offset);
    offset = from + count;
    count -= members.countRange(from, offset);
  }
  return Math.min(offset, end);
}

/** An id of a later ledger stands for the topic's end, so an id of another topic could expire everything. */
function checkIsOf({ name, queue }: Topic, { ledgerId, entryId }: GivenMessageId): void {
  const isOwn = ledgerId === queue.log.id || ledgerId === apartLedgerOf(queue.log);
  if (!isOwn && ledgerId >= 0 && ledgerId <= Number.MAX_SAFE_INTEGER)
    throw preconditionFailed(`${ledgerId}:${entryId} is not the id of a message of ${name.toString()}`);
}

/** Keyway has no entry filters, so every message counts as accepted. */
async function analyze({ queue: { log } }: Topic, { unacked }: Cursor, from: number): Promise<object> {
  let [entries, messages, aborted] = [0, 0, false];
  let [firstMessageId, lastMessageId]: (string | undefined)[] = [];
  await browseEntries(log, unacked, from, (message, start, end) => {
    if ((aborted = entries === MOST_ANALYZED_ENTRIES)) return false;
    entries++;
    // An encrypted batch has one offset for all its messages.
    const isOneOffset = message instanceof PulsarMessage && message.span === 1;
    messages += isOneOffset ? message.count : unacked.countRange(start, end);
    lastMessageId = `${log.id}:${start}`;
    firstMessageId ??= lastMessageId;
    return true;
  });
  const accepted = { filterAcceptedEntries: entries, filterAcceptedMessages: messages };
  return { entries, messages, ...accepted, aborted, firstMessageId, lastMessageId };
}
