// The routes that read a topic's messages, and change nothing.
import { type Context, Hono } from 'hono';
import { z } from 'zod';
import type { Topic } from '../../../broker/topics/topic.ts';
import { browse, type Offsets } from '../../../delivery/reading/browse.ts';
import type { Env } from '../../../http/context.ts';
import type { Log } from '../../../storage/log/log.ts';
import { Pacer } from '../../../support/async/pacer.ts';
import { preconditionFailed, RefusedError } from '../../../support/errors.ts';
import { PULSAR_FORMAT } from '../format/format.ts';
import { browseEntries, startOfEntry } from '../topics/entries.ts';
import { apartLedgerOf, positionAtPublishTime } from '../topics/positions.ts';
import { entryResponse, keepHeaderCase } from './entry-response.ts';
import { lastMessageIdOf, messageIdOf } from './message-ids.ts';
import { parameterOf, WHOLE_NUMBER } from './parameters.ts';
import type { Scope } from './scope.ts';

/** Entries are not numbered, so finding the entry at a position takes a step for each entry before that position. */
const FURTHEST_POSITION = 100_000;
const POSITION = WHOLE_NUMBER.pipe(z.int().min(1).max(FURTHEST_POSITION)).default(1);
const END = z.enum(['earliest', 'latest']).default('latest');

export function browsingRoutes(scope: Scope): Hono<Env> {
  const onTopicNode = scope.onTopicNode();
  const readable = (c: Context<Env>, call: string): Topic =>
    scope.partition(c, scope.manage(c, 'read'), call);
  return new Hono<Env>()
    .get('/subscription/:subscription/position/:position', keepHeaderCase, onTopicNode, (c) => {
      const topic = readable(c, 'Peek messages');
      const { unacked } = scope.cursor(c, topic);
      return nthEntry(topic.queue.log, unacked, parameterOf(c, 'position', POSITION));
    })
    .get('/examinemessage', keepHeaderCase, onTopicNode, async (c) => {
      const { log } = readable(c, 'Examine messages').queue;
      const [end, position] = [
        parameterOf(c, 'initialPosition', END),
        parameterOf(c, 'messagePosition', POSITION),
      ];
      if (log.start >= log.durableEnd)
        throw preconditionFailed('Could not examine messages due to the total message is zero');
      const { unacked: kept } = log.retained;
      return end === 'earliest'
        ? nthEntry(log, kept, position)
        : nthEntry(log, kept, 1, await nthLastStart(log, position));
    })
    .get('/messageid/:time', onTopicNode, async (c) => {
      const topic = readable(c, 'Get message ID by timestamp');
      const { log } = topic.queue;
      const { offset } = await positionAtPublishTime(log, parameterOf(c, 'time', WHOLE_NUMBER));
      return c.json(messageIdOf(topic, await startOfEntry(log, log.nextKept(offset))));
    })
    .get('/lastMessageId', onTopicNode, async (c) =>
      c.json(await lastMessageIdOf(scope.topic(c, scope.observe(c)))),
    )
    .get('/ledger/:ledger/entry/:entry', keepHeaderCase, onTopicNode, async (c) => {
      const { log } = scope.topic(c, scope.manage(c, 'read')).queue;
      const [ledger, entry] = [Number(c.req.param('ledger')), Number(c.req.param('entry'))];
      let response: Response | undefined;
      const isApart = ledger === apartLedgerOf(log);
      if ((ledger === log.id || isApart) && Number.isSafeInteger(entry) && entry >= 0) {
        await browse(log, entry, (message, offset) => {
          const isInside =
            message.format === PULSAR_FORMAT && (isApart ? message.span > 1 : message.index > 0);
          if (offset === entry)
            response = entryResponse(message, ledger, entry, isInside ? message.index : undefined);
          return false;
        });
      }
      return response ?? noSuchMessage();
    });
}

/** Counts from 1, among the entries that have any of the offsets. */
async function nthEntry(log: Log, offsets: Offsets, position: number, from = 0): Promise<Response> {
  let response: Response | undefined;
  await browseEntries(log, offsets, from, (message, start) => {
    if (--position === 0) response = entryResponse(message, log.id, start);
    return position > 0;
  });
  return response ?? noSuchMessage();
}

async function nthLastStart(log: Log, position: number): Promise<number> {
  const pacer = new Pacer(log.store.context.clock);
  let start = log.durableEnd;
  for (let passed = 0; passed < position; passed++) {
    const last = log.retained.unacked.previous(start);
    start = last < 0 ? noSuchMessage() : await startOfEntry(log, last);
    if (pacer.step(16)) await pacer.pause();
  }
  return start;
}

function noSuchMessage(): never {
  throw new RefusedError('not-found', 'Message not found');
}
